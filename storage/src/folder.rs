//! A root on the worker's file system.
//!
//! A path is judged by its name, with its links worked out, and then opened in a way that follows no
//! link. Changes are made through the handle of the folder that was opened so.

mod handles;
mod removal;
#[cfg(test)]
mod tests;

pub(crate) use handles::real_path;

use crate::file::{Contents, Target, changed};
use crate::reach::{Rules, not_granted};
use crate::reserved::refusal;
use crate::{Entry, Label, NewFile, Place, Result, Source, is_hidden, last_name};
use cap_std::fs::Dir;
use handles::{open_exactly, open_or_make};
use heddle_proto::{Code, Failure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FILE_MODE: Mode = Mode::from_raw_mode(0o666);
/// Opening a pipe could otherwise block for ever.
const GENTLY: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

pub(crate) struct Folder {
    label: Label,
    rules: Arc<Rules>,
    real: PathBuf,
    /// The grant that it was opened under. No other need be asked for what is below this.
    grant: PathBuf,
    is_output: bool,
}

pub(crate) fn version_of(found: &Stat) -> String {
    format!("{:x}-{:x}.{:x}", found.st_size, found.st_mtime, found.st_mtime_nsec)
}

fn kind(found: &Stat) -> FileType {
    FileType::from_raw_mode(found.st_mode)
}

fn entry(name: String, found: &Stat) -> Entry {
    let is_folder = kind(found).is_dir();
    let size = if is_folder { 0 } else { found.st_size as u64 };
    Entry { name, is_folder, size, version: version_of(found) }
}

fn unless_missing<T>(
    result: std::result::Result<T, impl Into<io::Error>>,
) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn names_in(folder: OwnedFd) -> io::Result<Vec<std::ffi::OsString>> {
    let entries = Dir::from_std_file(folder.into()).entries()?;
    entries.map(|entry| entry.map(|entry| entry.file_name())).collect()
}

fn not_utf8(whole: &str) -> Failure {
    Failure::new(Code::INPUT, format!("the name of {whole} is not UTF-8; rename it")).fatal()
}

fn create_in(folder: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, FILE_MODE)?.into())
}

impl Folder {
    pub(crate) fn new(
        label: Label,
        rules: Arc<Rules>,
        real: PathBuf,
        grant: PathBuf,
        is_output: bool,
    ) -> Self {
        Self { label, rules, real, grant, is_output }
    }

    fn named(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.real.clone() } else { self.real.join(path) }
    }

    fn is_reserved(&self, real: &Path) -> bool {
        self.rules.reserved.as_ref().is_some_and(|reserved| reserved.holds(real))
    }

    fn cannot<'a>(&'a self, verb: &'a str, path: &'a str) -> impl Fn(io::Error) -> Failure + 'a {
        move |error| match Errno::from_io_error(&error) {
            Some(Errno::LOOP) => {
                self.label.cannot(verb, path, "an output's links are not followed")
            }
            _ => self.label.cannot(verb, path, error),
        }
    }

    /// Gives a handle that serves only to name what the path leads to, and where that is.
    fn find(&self, path: &str) -> Result<Option<(OwnedFd, PathBuf)>> {
        let mut real = self.named(path);
        if self.is_reserved(&real) {
            return Err(refusal(&self.label.whole(path)));
        }
        let is_granted = real.starts_with(&self.grant);
        let mut opened =
            if is_granted { open_exactly(&real, OFlags::PATH) } else { Err(Errno::LOOP) };
        if !self.is_output && matches!(opened, Err(Errno::LOOP)) {
            real = real_path(&real);
            let may_read =
                real.starts_with(&self.grant) || self.rules.grant_over(&real, false).is_some();
            if may_read && self.is_reserved(&real) {
                return Err(refusal(&self.label.whole(path)));
            } else if may_read {
                opened = open_exactly(&real, OFlags::PATH);
            }
            match opened {
                // One message for both, so that it does not tell what exists outside.
                Err(Errno::LOOP) if is_granted => return Err(self.stray_link(path)),
                Err(Errno::LOOP) => return Err(not_granted("read", &self.label.whole(path))),
                _ => {}
            }
        }
        match unless_missing(opened).map_err(self.cannot("read", path))? {
            None if !self.is_output => self.check_spelling(path).map(|()| None),
            found => Ok(found.map(|handle| (handle, real))),
        }
    }

    fn stray_link(&self, path: &str) -> Failure {
        let message = format!(
            "a link in {} leads nowhere, or out of what the job may read; mend or remove it, or \
             make its target an input",
            self.label.whole(path)
        );
        Failure::new(Code::NOT_GRANTED, message).fatal()
    }

    /// A name that is not UTF-8 is listed with U+FFFD, and must not then pass for a missing one.
    fn check_spelling(&self, path: &str) -> Result<()> {
        let Some(at) = path.find(char::REPLACEMENT_CHARACTER) else { return Ok(()) };
        let listed = &path[..path[at..].find('/').map_or(path.len(), |length| at + length)];
        let (folder, name) = listed.rsplit_once('/').unwrap_or(("", listed));
        let names = self.find(folder)?.and_then(|(folder, _)| names_in(folder).ok());
        let is_it = |it: &std::ffi::OsString| it.to_str().is_none() && it.to_string_lossy() == name;
        match names.iter().flatten().any(is_it) {
            true => Err(not_utf8(&self.label.whole(listed))),
            false => Ok(()),
        }
    }

    fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let name = last_name(path).to_owned();
        if path.is_empty() && !self.real.starts_with(&self.grant) {
            // The folder of an input that is one file.
            return Ok(Some(Entry { name, is_folder: true, size: 0, version: String::new() }));
        }
        let found = if self.is_output && !path.is_empty() {
            if self.is_reserved(&self.named(path)) {
                return Err(refusal(&self.label.whole(path)));
            }
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let Some((folder, _)) = self.find(folder)? else { return Ok(None) };
            fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)
        } else {
            let Some((handle, _)) = self.find(path)? else { return Ok(None) };
            fs::fstat(handle)
        };
        let found = unless_missing(found).map_err(self.cannot("read", path))?;
        Ok(found.map(|found| entry(name, &found)))
    }

    fn check_no_loop(&self, folder: &str, real: &Path) -> Result<()> {
        let above = folder.rmatch_indices('/').map(|(at, _)| &folder[..at]).chain([""]);
        for above in above.filter(|_| real != self.named(folder)) {
            if real_path(&self.named(above)) == real {
                let same = self.label.whole(above);
                return Err(self.label.cannot(
                    "list",
                    folder,
                    format_args!("it links back to {same}"),
                ));
            }
        }
        Ok(())
    }

    /// Runs `change` on a name in its folder, of which and above which up to `made` may be made.
    fn change<T>(
        &self,
        path: &str,
        made: usize,
        change: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<T>,
    ) -> Result<io::Result<T>> {
        let real = self.named(path);
        let reserved = self.rules.reserved.as_ref();
        if reserved.is_some_and(|it| it.holds(&real) || it.is_at_or_below(&real)) {
            return Err(refusal(&self.label.whole(path)));
        }
        let opened = open_or_make(real.parent().unwrap_or(&real), made).map_err(io::Error::from);
        Ok(opened.and_then(|(folder, _)| change(&folder, last_name(path).as_ref())))
    }

    /// For a change that a missing path makes needless.
    fn undo(
        &self,
        path: &str,
        change: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>,
    ) -> Result<()> {
        unless_missing(self.change(path, 0, change)?).map(drop).map_err(self.cannot("remove", path))
    }

    /// How many of the root and the folders above it are within the grant. The admin's job may make
    /// any, as it may name any.
    fn own_depth(&self) -> usize {
        match self.rules.is_tenant {
            true => self.real.ancestors().take_while(|it| it.starts_with(&self.grant)).count(),
            false => usize::MAX,
        }
    }

    fn depth_of(&self, path: &str) -> usize {
        path.matches('/').count().saturating_add(self.own_depth())
    }
}

impl Place for Folder {
    fn stat_all(&self, paths: &[&str]) -> Result<Vec<Option<Entry>>> {
        paths.iter().map(|path| self.stat(path)).collect()
    }

    fn list(&self, folder: &str, hidden: bool) -> Result<Vec<Entry>> {
        let Some((handle, real)) = self.find(folder)? else { return Ok(Vec::new()) };
        self.check_no_loop(folder, &real)?;
        let names = unless_missing(handle.try_clone().and_then(names_in));
        let below = |name: &str| format!("{folder}/{name}").trim_start_matches('/').to_owned();
        let mut entries = Vec::new();
        for raw in names.map_err(self.cannot("list", folder))?.into_iter().flatten() {
            if !hidden && is_hidden(raw.as_encoded_bytes()) {
                continue;
            }
            let name = raw.to_string_lossy().into_owned();
            let found = unless_missing(fs::statat(&handle, &raw, AtFlags::SYMLINK_NOFOLLOW));
            let Some(found) = found.map_err(self.cannot("list", folder))? else { continue };
            let unusable =
                |name, is_folder| Entry { name, is_folder, size: 0, version: String::new() };
            entries.push(match raw.to_str() {
                None if self.is_output => return Err(not_utf8(&self.label.whole(&below(&name)))),
                None => unusable(name, kind(&found).is_dir()),
                Some(_) if self.is_reserved(&real.join(&raw)) => unusable(name, false),
                Some(_) if kind(&found).is_symlink() && !self.is_output => {
                    self.stat(&below(&name)).ok().flatten().unwrap_or_else(|| unusable(name, false))
                }
                Some(_) => entry(name, &found),
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        // Otherwise the path of a bad name would lead to its look-alike.
        let exists = |name: &str| fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
        match entries.windows(2).find(|it| it[0].name == it[1].name && exists(&it[0].name)) {
            Some(twins) => Err(not_utf8(&self.label.whole(&below(&twins[0].name)))),
            None => Ok(entries),
        }
    }

    fn open(&self, path: &str, version: &str) -> Result<Option<Source>> {
        let Some((handle, real)) = self.find(path)? else { return Ok(None) };
        let label = self.label.of_file(path);
        let open = || {
            // Asked first, since opening a device can do something.
            if !kind(&fs::fstat(handle)?).is_file() {
                return Ok(None);
            }
            let file = open_exactly(&real, OFlags::RDONLY | GENTLY)?;
            let is_of_system = fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC;
            let found = fs::fstat(&file)?;
            Ok((kind(&found).is_file() && !is_of_system).then_some((file, found)))
        };
        let Some((file, found)) = open().map_err(self.cannot("read", path))? else {
            return Err(self.label.cannot("read", path, "it is not a regular file").fatal());
        };
        if !version.is_empty() && version != version_of(&found) {
            return Err(changed(&label.name));
        }
        let file = Contents::File(file.into());
        Ok(Some(Source::new(label, found.st_size as u64, version_of(&found), file)))
    }

    fn create(&self, path: &str) -> Result<NewFile> {
        let made = path.matches('/').count().saturating_sub(1);
        let file = self.change(path, made, create_in)?.map_err(self.cannot("write", path))?;
        Ok(NewFile::new(self.label.of_file(path), Target::File(file.into())))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let written = self.change(path, self.depth_of(path), |folder, name| {
            // Removed first, so that a link or a pipe is replaced instead of written through.
            unless_missing(fs::unlinkat(folder, name, AtFlags::empty()))?;
            create_in(folder, name)?.write_all(bytes)
        });
        written?.map_err(self.cannot("write", path))
    }

    fn append(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let appended = self.change(path, 0, |folder, name| {
            if !kind(&fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?).is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | GENTLY;
            File::from(fs::openat(folder, name, flags, Mode::empty())?).write_all(bytes)
        });
        appended?.map_err(self.cannot("append to", path))
    }

    fn rename_all(&self, moves: &[(String, String)]) -> Result<()> {
        moves.iter().try_for_each(|(source, target)| {
            let verb = format!("move {} to", self.label.whole(source));
            let from = self.change(source, 0, |folder, _| folder.try_clone())?;
            let from = from.map_err(self.cannot(&verb, target))?;
            let moved = self.change(target, self.depth_of(target), |folder, name| {
                Ok(fs::renameat(from, last_name(source), folder, name)?)
            });
            moved?.map_err(self.cannot(&verb, target))
        })
    }

    /// Only for a file that never changes, so a link will do where the file system has them.
    fn copy(&self, source: &str, target: &str) -> Result<()> {
        let from = self.change(source, 0, |folder, _| folder.try_clone())?;
        let copied = self.change(target, 0, |folder, name| {
            let (from, source) = (from?, last_name(source));
            if fs::linkat(&from, source, folder, name, AtFlags::empty()).is_ok() {
                return Ok(());
            }
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | GENTLY;
            let mut original = File::from(fs::openat(from, source, flags, Mode::empty())?);
            let mut copy = create_in(folder, name)?;
            io::copy(&mut original, &mut copy).and_then(|_| copy.sync_all())
        });
        copied?.map_err(self.cannot("copy", source))
    }

    fn remove_all(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| self.undo(path, removal::remove_tree))
    }

    fn remove_if_empty(&self, folder: &str) -> Result<()> {
        self.undo(folder, |above, name| match fs::unlinkat(above, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY) => Ok(()),
            removed => Ok(removed?),
        })
    }

    /// Asks for the wrong kind of removal, which cannot succeed. Linux checks permissions, the sticky
    /// bit, file attributes and the mount before it objects to the kind.
    fn check_removable(&self, path: &str) -> Result<()> {
        self.undo(path, |folder, name| {
            let found = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let is_folder = kind(&found).is_dir();
            if is_folder && found.st_dev != fs::fstat(folder)?.st_dev {
                return Err(io::Error::other("it is a mount point"));
            }
            let wrong = if is_folder { AtFlags::empty() } else { AtFlags::REMOVEDIR };
            match fs::unlinkat(folder, name, wrong) {
                Err(Errno::ISDIR | Errno::NOTDIR) => Ok(()),
                probed => Ok(probed?),
            }
        })
    }

    fn make(&self, folder: &str, sync: bool) -> Result<usize> {
        let make = || {
            let (_, missing) = open_or_make(&self.real, self.own_depth())?;
            open_or_make(&self.named(folder), 1)?;
            for changed in self.real.ancestors().take(if sync { missing + 1 } else { 0 }) {
                fs::fsync(open_exactly(changed, OFlags::RDONLY | GENTLY)?)?;
            }
            Ok(missing)
        };
        make().map_err(self.cannot("write to", ""))
    }

    fn unmake(&self, count: usize) {
        let mut made = self.real.ancestors().take(count.min(self.own_depth()));
        let _ = made.try_for_each(|folder| {
            let (above, name) = folder.parent().zip(folder.file_name()).ok_or(Errno::NOENT)?;
            fs::unlinkat(open_exactly(above, OFlags::PATH)?, name, AtFlags::REMOVEDIR)
        });
    }

    fn sync(&self, path: &str) -> Result<()> {
        let synced = open_exactly(&self.named(path), OFlags::RDONLY | GENTLY).and_then(fs::fsync);
        unless_missing(synced).map(drop).map_err(self.cannot("sync", path))
    }
}
