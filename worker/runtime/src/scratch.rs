//! A private folder below the worker's directory, for spills and side files.

use heddle_proto::{Code, Failure};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const PREFIX: &str = "heddle-scratch-";

/// Locked while its worker lives, which is how a later one tells what it may delete.
pub(crate) struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(crate) fn create(dir: &Path) -> Result<Self, Failure> {
        Self::replace_abandoned(dir).map_err(|error| {
            Failure::new(Code::WORKER_DISK, format!("cannot use {}: {error}", dir.display()))
                .fix("give `--dir` a folder that this user can write")
        })
    }

    fn replace_abandoned(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        for entry in fs::read_dir(dir)?.flatten() {
            let ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
            if ours && File::open(entry.path().join("lock")).is_ok_and(|f| f.try_lock().is_ok()) {
                // It may be another user's, or another worker may be removing it too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700));
        let path = builder.tempdir_in(dir)?.keep();
        // Named only once it is locked, so that it is never taken for abandoned.
        let lock = File::create(path.join("unlocked"))?;
        lock.lock()?;
        fs::rename(path.join("unlocked"), path.join("lock"))?;
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn remove(&self) {
        // What is left, the next worker to start here removes.
        let _ = fs::remove_dir_all(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starting_worker_removes_only_what_dead_workers_left() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("notes.txt"), "mine").unwrap();
        let live = Scratch::create(dir.path()).unwrap();
        let dead = Scratch::create(dir.path()).unwrap().path;
        assert!(dead.exists());
        Scratch::create(dir.path()).unwrap();
        assert!(live.path.exists() && !dead.exists() && dir.path().join("notes.txt").exists());
    }
}
