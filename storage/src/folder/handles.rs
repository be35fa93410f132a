//! Opens paths without following any link, so that a path which was checked is the one that is used.

use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

const FOLDER_MODE: Mode = Mode::from_raw_mode(0o777);

/// An absolute path with its links worked out, as far as they lead anywhere. It is only a guess at
/// what to open, since a link can appear at any time.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let mut known = path.ancestors().filter_map(|above| Some((above.canonicalize().ok()?, above)));
    let Some((real, above)) = known.next() else { return path.into() };
    let missing = path.strip_prefix(above).unwrap_or(path);
    heddle_proto::plan::without_dots(real.join(missing))
}

/// `path` is absolute, with no `..`. A link anywhere in it gives [`Errno::LOOP`].
pub(super) fn open_exactly(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    match fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Kernels before 5.6 lack the call, and some containers forbid it.
        Err(Errno::NOSYS | Errno::PERM) => open_by_steps(path, flags),
        opened => opened,
    }
}

fn open_by_steps(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let (mut names, mut folder) = (path.iter().peekable(), None);
    while let Some(name) = names.next() {
        let flags = if names.peek().is_some() { OFlags::PATH | OFlags::CLOEXEC } else { flags };
        let flags = flags | OFlags::NOFOLLOW;
        let opened = match &folder {
            Some(folder) => fs::openat(folder, name, flags, Mode::empty()),
            None => fs::open(name, flags, Mode::empty()),
        }?;
        if FileType::from_raw_mode(fs::fstat(&opened)?.st_mode) == FileType::Symlink {
            return Err(Errno::LOOP);
        }
        folder = Some(opened);
    }
    folder.ok_or(Errno::NOENT)
}

/// Opens a folder, first making it and up to `most - 1` of those above it. Also counts those.
pub(super) fn open_or_make(folder: &Path, most: usize) -> Result<(OwnedFd, usize)> {
    let (mut missing, mut above) = (Vec::new(), folder);
    let mut handle = loop {
        match (open_exactly(above, OFlags::PATH), above.parent().zip(above.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) if missing.len() < most => {
                missing.push(name);
                above = parent;
            }
            (opened, _) => break opened?,
        }
    };
    for name in missing.iter().rev() {
        match fs::mkdirat(&handle, *name, FOLDER_MODE) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error),
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        handle = fs::openat(&handle, *name, flags, Mode::empty())?;
    }
    Ok((handle, missing.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn neither_way_of_opening_follows_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().canonicalize().unwrap().join(name);
        std::fs::create_dir(path("folder")).unwrap();
        std::fs::write(path("folder/file"), "x").unwrap();
        symlink("folder", path("to-folder")).unwrap();
        symlink("file", path("folder/to-file")).unwrap();
        for open in [open_exactly, open_by_steps] {
            for flags in [OFlags::PATH, OFlags::RDONLY] {
                let errors = ["folder/file", "to-folder/file", "folder/to-file", "folder/none"]
                    .map(|name| open(&path(name), flags).err());
                assert_eq!(
                    errors,
                    [None, Some(Errno::LOOP), Some(Errno::LOOP), Some(Errno::NOENT)]
                );
            }
        }
    }
}
