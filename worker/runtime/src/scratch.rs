//! A private folder that goes with its process, or else with the next that makes one beside it.

use std::fs::{self, DirEntry, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;

/// Locked while its process lives. A file, because a folder's lock does not reach across NFS.
const LOCK: &str = "lock";
/// A younger folder that has no lock may be about to get one.
const UNLOCKED_GRACE: Duration = Duration::from_secs(3600);

/// Removed when it is dropped.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// First removes those in `parent` with this `prefix` that the same user's dead processes left.
    pub fn make(parent: &Path, prefix: &str) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let parent = parent.canonicalize()?;
        sweep(&parent, prefix);
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)?;
        // Locked before it has its name, so that no other process can find it free.
        let draft = folder.path().join("new-lock");
        let lock = File::create_new(&draft)?;
        if lock.try_lock().is_ok() {
            fs::rename(draft, folder.path().join(LOCK))?;
        }
        Ok(Self { folder, _lock: lock })
    }

    /// Absolute, and with no links.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// For one that is shared, and so may not be dropped before the process exits.
    pub(crate) fn remove(&self) {
        // What is left, the next to start here removes.
        let _ = fs::remove_dir_all(self.path());
    }
}

fn sweep(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && is_abandoned(&entry).unwrap_or(false)
            && let Err(error) = fs::remove_dir_all(entry.path())
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", entry.path().display());
        }
    }
}

fn is_abandoned(entry: &DirEntry) -> io::Result<bool> {
    let found = entry.metadata()?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Ok(false);
    }
    match File::options().write(true).open(entry.path().join(LOCK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Ok(found.modified()?.elapsed().is_ok_and(|age| age > UNLOCKED_GRACE))
        }
        lock => Ok(lock?.try_lock().is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_dead_processes_left_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let make = || Scratch::make(parent.path(), "scratch-").unwrap();
        let (live, notes) = (make(), parent.path().join("scratch-notes.txt"));
        fs::write(&notes, "mine").unwrap();
        let dead = parent.path().join("scratch-dead");
        fs::create_dir(&dead).unwrap();
        make();
        assert!(dead.exists(), "it may have been about to get its lock");
        File::create(dead.join(LOCK)).unwrap();
        make();
        assert!(live.path().exists() && notes.exists() && !dead.exists());
    }
}
