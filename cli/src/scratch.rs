//! The scratch folder of `heddle run`, and those that runs which were killed have left.

use heddle_proto::{Code, Failure};
use std::fs::{self, DirEntry, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;

/// Hidden, so that it is no part of an input or output in the same folder.
const PREFIX: &str = ".heddle-run-";
/// Locked while the run lives. A file, because a folder's lock does not reach across NFS.
const LOCK: &str = "lock";
/// A younger folder that has no lock may be about to get one.
const UNLOCKED_GRACE: Duration = Duration::from_secs(3600);

/// Removed when it is dropped.
pub(crate) struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Also removes the scratch folders in `parent` whose runs have died.
    pub(crate) fn make(parent: &Path) -> Result<Self, Failure> {
        Self::try_make(parent).map_err(|error| {
            let message = format!("cannot make a scratch folder in {}: {error}", parent.display());
            Failure::new(Code::WORKER_DISK, message).fix("name another folder with --dir")
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    fn try_make(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let parent = parent.canonicalize()?;
        parent.to_str().ok_or_else(|| io::Error::other("its path is not valid UTF-8"))?;
        // It holds the job's data.
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
        // Locked before it has its name, so that no other run can find it free.
        let draft = folder.path().join("new-lock");
        let lock = File::create_new(&draft)?;
        if lock.try_lock().is_ok() {
            fs::rename(draft, folder.path().join(LOCK))?;
            sweep(&parent, folder.path(), lock.metadata()?.uid());
        }
        Ok(Self { folder, _lock: lock })
    }
}

fn sweep(parent: &Path, own: &Path, user: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.path() != own
            && is_abandoned(&entry, user).unwrap_or(false)
            && let Err(error) = fs::remove_dir_all(entry.path())
        {
            tracing::warn!("cannot remove {}: {error}", entry.path().display());
        }
    }
}

fn is_abandoned(entry: &DirEntry, user: u32) -> io::Result<bool> {
    let found = entry.metadata()?;
    if !found.is_dir() || found.uid() != user {
        return Ok(false);
    }
    match File::options().write(true).open(entry.path().join(LOCK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Ok(found.modified()?.elapsed().is_ok_and(|age| age > UNLOCKED_GRACE))
        }
        lock => Ok(lock?.try_lock().is_ok()),
    }
}
