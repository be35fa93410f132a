//! The `storage` interface on a folder of the worker's file system.

use heddle_data::file_version;
use heddle_sandbox::{Entry, Storage};
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const PATH_BYTES: usize = 4_096;

/// Asked before every change.
pub(super) type Permit = Box<dyn Fn() -> Result<(), String> + Send>;

pub(super) struct Folder {
    root: PathBuf,
    /// Absent for an input.
    permit: Option<Permit>,
    /// Files and folders that changed since the last sync. Absent where nothing is synced.
    unsynced: Option<BTreeSet<PathBuf>>,
}

/// Joins a guest's path to its root, if it stays below it.
pub(super) fn below(root: &Path, path: &str) -> Result<PathBuf, String> {
    if path.is_empty() {
        return Ok(root.into());
    }
    if path.len() > PATH_BYTES {
        return Err(format!("a path of {} bytes is over the limit of {PATH_BYTES}", path.len()));
    }
    if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        return Err(format!("the path {path:?} must be relative, with no `.`, `..` or empty name"));
    }
    Ok(root.join(path))
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> String + 'a {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

fn entry(name: String, found: &Metadata) -> Entry {
    let size = if found.is_dir() { 0 } else { found.len() };
    Entry { name, is_folder: found.is_dir(), size, version: file_version(found) }
}

impl Folder {
    pub(super) fn read_only(root: PathBuf) -> Self {
        Self { root, permit: None, unsynced: None }
    }

    pub(super) fn writable(root: PathBuf, sync: bool, permit: Permit) -> Self {
        // The root counts as changed, as an interrupted call may have left it unsynced.
        Self { unsynced: sync.then(|| [root.clone()].into()), root, permit: Some(permit) }
    }

    /// An input's links are followed. An output's are files, so overwriting deletes only the link.
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        if self.permit.is_some() && path != self.root {
            path.symlink_metadata()
        } else {
            path.metadata()
        }
    }

    /// Checks a path that is about to change, and notes the folders above it for the next sync.
    fn changing(&mut self, path: &str) -> Result<PathBuf, String> {
        self.permit.as_ref().ok_or("an initializer can only read")?()?;
        if path.is_empty() {
            return Err(format!("{} itself cannot be changed", self.root.display()));
        }
        let target = below(&self.root, path)?;
        for folder in target.ancestors().skip(1).take(path.split('/').count()) {
            if folder != self.root && folder.is_symlink() {
                return Err(format!("cannot write through the link {}", folder.display()));
            }
            self.note(folder);
        }
        Ok(target)
    }

    fn note(&mut self, changed: &Path) {
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.insert(changed.into());
        }
    }

    /// Turns "not found" into `None`, unless the path passes through something that is there, and
    /// that an input would silently lose.
    fn if_present<T>(&self, path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
        let found = unless_missing(result)?;
        if found.is_some() || self.permit.is_some() {
            return Ok(found);
        }
        let problem = match path.ancestors().take_while(|above| !above.exists()).last() {
            Some(link) if link.is_symlink() => {
                format!("the link {} leads nowhere; mend or remove it", link.display())
            }
            Some(name) if is_misspelled(name) => not_utf8(name),
            _ => return Ok(None),
        };
        Err(io::Error::other(problem))
    }

    fn check_no_loop(&self, folder: &Path) -> Result<(), String> {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let Some(this) = identity(folder) else { return Ok(()) };
        let mut above = folder.ancestors().skip(1).take_while(|path| path.starts_with(&self.root));
        match above.find(|path| identity(path) == Some(this)) {
            Some(same) => Err(format!("{} links back to {}", folder.display(), same.display())),
            None => Ok(()),
        }
    }
}

/// Whether the last name is how a listing spells one that is not UTF-8.
fn is_misspelled(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let neighbours = || path.parent().and_then(|folder| folder.read_dir().ok()).into_iter();
    name.contains(char::REPLACEMENT_CHARACTER)
        && neighbours().flatten().flatten().any(|it| it.file_name().to_string_lossy() == name)
}

fn not_utf8(path: &Path) -> String {
    format!("the name of {} is not UTF-8; rename it", path.display())
}

/// Asks for the wrong kind of removal, which cannot succeed. Linux checks permissions, the sticky
/// bit, file attributes and the mount before it objects to the kind.
fn probe_removal(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_dir() && found.dev() != path.parent().unwrap_or(path).metadata()?.dev() {
        return Err(io::Error::other("it is a mount point"));
    }
    let (probed, wrong_kind) = match found.is_dir() {
        true if cfg!(target_os = "linux") => (fs::remove_file(path), ErrorKind::IsADirectory),
        true => return Ok(()),
        false => (fs::remove_dir(path), ErrorKind::NotADirectory),
    };
    probed.or_else(|error| if error.kind() == wrong_kind { Ok(()) } else { Err(error) })
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

impl Storage for Folder {
    fn stat(&mut self, path: &str) -> Result<Option<Entry>, String> {
        let target = below(&self.root, path)?;
        let found =
            self.if_present(&target, self.metadata(&target)).map_err(cannot("read", &target))?;
        Ok(found.map(|found| entry(path.rsplit('/').next().unwrap_or(path).into(), &found)))
    }

    fn list_folder(&mut self, path: &str, hidden: bool) -> Result<Vec<Entry>, String> {
        let folder = below(&self.root, path)?;
        self.check_no_loop(&folder)?;
        let listing =
            self.if_present(&folder, fs::read_dir(&folder)).map_err(cannot("list", &folder))?;
        let mut entries = Vec::new();
        for listed in listing.into_iter().flatten() {
            let listed = listed.map_err(cannot("list", &folder))?;
            let (name, path) = (listed.file_name(), listed.path());
            if !hidden && matches!(name.as_encoded_bytes().first(), Some(b'_' | b'.')) {
                continue;
            }
            let (is_utf8, name) = (name.to_str().is_some(), name.to_string_lossy().into_owned());
            match self.metadata(&path) {
                Ok(found) if is_utf8 => entries.push(entry(name, &found)),
                Ok(_) if self.permit.is_some() => return Err(not_utf8(&path)),
                Err(error) if is_missing(&error) && !path.is_symlink() => {}
                Err(error) if !path.is_symlink() => return Err(cannot("read", &path)(error)),
                // An input may never select it, so the error waits until its path is used.
                found => {
                    let is_folder = found.is_ok_and(|found| found.is_dir());
                    entries.push(Entry { name, is_folder, size: 0, version: String::new() });
                }
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        // Otherwise the path of a bad name would lead to its look-alike.
        let mut twins = entries.windows(2).filter(|pair| pair[0].name == pair[1].name);
        if let Some(path) =
            twins.find_map(|pair| Some(folder.join(&pair[0].name)).filter(|it| it.exists()))
        {
            return Err(not_utf8(&path));
        }
        Ok(entries)
    }

    fn read(&mut self, path: &str, offset: u64, length: u32) -> Result<Vec<u8>, String> {
        let target = below(&self.root, path)?;
        let read = || {
            if !self.metadata(&target)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let (mut file, mut bytes) = (File::open(&target)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(length.into()).read_to_end(&mut bytes).map(|_| bytes)
        };
        read().map_err(cannot("read", &target))
    }

    fn write(&mut self, path: &str, bytes: &[u8]) -> Result<(), String> {
        let target = self.changing(path)?;
        self.note(&target);
        // Removed first, so that a link or a pipe is replaced instead of written through.
        make_parent(&target)
            .and_then(|()| unless_missing(fs::remove_file(&target)))
            .and_then(|_| File::create_new(&target)?.write_all(bytes))
            .map_err(cannot("write", &target))
    }

    fn append(&mut self, path: &str, bytes: &[u8]) -> Result<(), String> {
        let target = self.changing(path)?;
        self.note(&target);
        let append = || match self.metadata(&target)?.is_file() {
            true => File::options().append(true).open(&target)?.write_all(bytes),
            false => Err(io::Error::other("it is not a regular file")),
        };
        append().map_err(cannot("append to", &target))
    }

    fn rename(&mut self, source: &str, target: &str) -> Result<(), String> {
        let (source, target) = (self.changing(source)?, self.changing(target)?);
        if self.unsynced.as_mut().is_some_and(|unsynced| unsynced.remove(&source)) {
            // The new name must not reach the disk before the contents do.
            let synced = File::open(&source).and_then(|file| file.sync_all());
            synced.map_err(cannot("sync", &source))?;
        }
        make_parent(&target).and_then(|()| fs::rename(&source, &target)).map_err(|error| {
            format!("cannot move {} to {}: {error}", source.display(), target.display())
        })
    }

    fn remove(&mut self, path: &str) -> Result<(), String> {
        let target = self.changing(path)?;
        let remove = || match self.metadata(&target)?.is_dir() {
            true => fs::remove_dir_all(&target),
            false => fs::remove_file(&target),
        };
        unless_missing(remove()).map(drop).map_err(cannot("remove", &target))
    }

    fn remove_if_empty(&mut self, path: &str) -> Result<(), String> {
        let target = self.changing(path)?;
        match unless_missing(fs::remove_dir(&target)) {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => {
                Err(cannot("remove", &target)(error))
            }
            _ => Ok(()),
        }
    }

    fn check_removable(&mut self, path: &str) -> Result<(), String> {
        let target = self.changing(path)?;
        unless_missing(probe_removal(&target)).map(drop).map_err(cannot("remove", &target))
    }

    fn sync(&mut self) -> Result<(), String> {
        // Deepest first, so that a file is whole before its folder names it.
        for path in self.unsynced.as_mut().map(std::mem::take).into_iter().flatten().rev() {
            let synced = File::open(&path).and_then(|file| file.sync_all());
            unless_missing(synced).map_err(cannot("sync", &path))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{PermissionsExt, symlink};

    #[test]
    fn no_path_leads_out_of_the_root_and_an_initializer_cannot_write() {
        let dir = tempfile::tempdir().unwrap();
        let mut folder = Folder::writable(dir.path().join("root"), true, Box::new(|| Ok(())));
        for path in ["../x", "a/../../x", "./x", "a//x", dir.path().join("x").to_str().unwrap()] {
            assert!(folder.write(path, b"").is_err() && folder.stat(path).is_err(), "{path}");
        }
        assert!(folder.remove("").is_err());
        assert!(Folder::read_only(dir.path().into()).write("x", b"").is_err());
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_link_in_an_output_is_removed_without_touching_its_target() {
        let [root, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(elsewhere.path().join("kept"), "x").unwrap();
        symlink(&elsewhere, root.path().join("link")).unwrap();
        let mut folder = Folder::writable(root.path().into(), true, Box::new(|| Ok(())));
        assert!(!folder.list_folder("", false).unwrap()[0].is_folder);
        assert!(folder.remove("link/kept").is_err());
        folder.remove("link").unwrap();
        folder.sync().unwrap();
        assert!(elsewhere.path().join("kept").exists() && !root.path().join("link").exists());
    }

    #[test]
    fn a_fenced_worker_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("part"), "x").unwrap();
        let mut folder = Folder::writable(root.path().into(), true, Box::new(|| Err("no".into())));
        let changes =
            [folder.remove("part"), folder.rename("part", "b"), folder.write("part", b"")];
        assert!(changes.iter().all(Result::is_err));
        assert_eq!(folder.read("part", 0, 9).unwrap(), b"x");
    }

    #[test]
    fn an_input_that_links_back_to_itself_is_refused() {
        let root = tempfile::tempdir().unwrap();
        symlink(&root, root.path().join("again")).unwrap();
        let mut folder = Folder::read_only(root.path().into());
        assert!(folder.list_folder("", false).unwrap()[0].is_folder);
        assert!(folder.list_folder("again", false).unwrap_err().contains("links back"));
    }

    #[test]
    fn a_bad_entry_of_an_input_fails_only_when_its_path_is_used() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &[u8]| root.path().join(OsStr::from_bytes(name));
        symlink("nowhere", path(b"broken")).unwrap();
        symlink("circle", path(b"circle")).unwrap();
        fs::write(path(b"file\xff"), "x").unwrap();
        fs::create_dir(path(b"folder\xff")).unwrap();
        let mut folder = Folder::read_only(root.path().into());
        let listed = folder.list_folder("", false).unwrap();
        let causes = ["leads nowhere", "symbolic links", "not UTF-8", "not UTF-8"];
        assert_eq!(listed.len(), causes.len());
        for (Entry { name, size, .. }, cause) in listed.iter().zip(causes) {
            let errors = [
                folder.stat(name).unwrap_err(),
                folder.stat(&format!("{name}/below")).unwrap_err(),
                folder.list_folder(name, false).unwrap_err(),
            ];
            assert!(*size == 0 && errors.iter().all(|error| error.contains(cause)), "{errors:?}");
        }
        assert!(folder.stat("absent/\u{fffd}").unwrap().is_none());
        fs::write(path("file\u{fffd}".as_bytes()), "").unwrap();
        assert!(folder.list_folder("", false).unwrap_err().contains("not UTF-8"));
    }

    /// Permissions do not hold back root, but attributes do.
    fn protect(folder: &Path, on: bool) {
        if rustix::process::geteuid().is_root() {
            let folder = File::open(folder).unwrap();
            let mut flags = ioctl_getflags(&folder).unwrap();
            flags.set(IFlags::IMMUTABLE, on);
            ioctl_setflags(&folder, flags).unwrap();
        } else {
            let mode = if on { 0o555 } else { 0o755 };
            fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
        }
    }

    #[test]
    fn what_cannot_be_removed_is_found_without_removing_anything() {
        let root = tempfile::tempdir().unwrap();
        let old = root.path().join("old");
        fs::create_dir_all(old.join("empty")).unwrap();
        fs::write(old.join("part"), "x").unwrap();
        symlink("empty", old.join("link")).unwrap();
        let mut folder = Folder::writable(root.path().into(), false, Box::new(|| Ok(())));
        let mut check = || {
            ["old/empty", "old/part", "old/link", "absent"]
                .map(|path| folder.check_removable(path).is_ok())
        };
        protect(&old, true);
        let while_protected = check();
        protect(&old, false);
        assert_eq!((while_protected, check()), ([false, false, false, true], [true; 4]));
        assert_eq!(old.read_dir().unwrap().count(), 3);
    }
}
