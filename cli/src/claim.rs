//! Keeps two `heddle run`s from writing one output. In a cluster, the AM sees to that.
//!
//! A run locks its output folder exclusively and every folder above it shared, so outputs inside
//! one another clash too. The locks leave no file behind, and end with the process.

use heddle_proto::{Code, Failure};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A run that is ending removes the empty folders that it made, perhaps just as they are opened.
const TRIES: usize = 8;

/// When it is dropped, the folders that were made for it are removed if they are empty.
#[derive(Default)]
pub(crate) struct Claim {
    /// Each after the folders above it.
    held: Vec<Held>,
}

struct Held {
    path: PathBuf,
    lock: File,
    was_made: bool,
}

enum Obstacle {
    Locked(PathBuf),
    Io(io::Error),
}

impl Claim {
    /// The paths are absolute. With `sync`, the folders that it makes are durable.
    pub(crate) fn take<'a>(
        outputs: impl IntoIterator<Item = &'a Path>,
        sync: bool,
    ) -> Result<Self, Failure> {
        let mut claim = Self::default();
        outputs.into_iter().try_for_each(|output| claim.add(output))?;
        let made = claim.held.iter().filter(|held| sync && held.was_made);
        for parent in made.filter_map(|held| held.path.parent()) {
            File::open(parent).and_then(|folder| folder.sync_all()).map_err(|error| {
                Failure::new(Code::OUTPUT, format!("cannot sync {}: {error}", parent.display()))
            })?;
        }
        Ok(claim)
    }

    /// An output that cannot be made is left for the job to explain.
    fn add(&mut self, output: &Path) -> Result<(), Failure> {
        for _ in 0..TRIES {
            match self.lock_down_to(output) {
                Ok(()) => break,
                Err(Obstacle::Locked(folder)) => return Err(busy(output, &folder)),
                Err(Obstacle::Io(error)) if error.kind() == ErrorKind::NotFound => {}
                Err(Obstacle::Io(error)) => {
                    tracing::warn!("cannot lock {}: {error}", output.display());
                    break;
                }
            }
        }
        Ok(())
    }

    fn lock_down_to(&mut self, output: &Path) -> Result<(), Obstacle> {
        let output = without_links(output)?;
        for path in Vec::from_iter(output.ancestors()).into_iter().rev() {
            // Outputs share their upper folders, and open files are limited.
            if path != output && self.held.iter().any(|it| it.path == path && it.is_in_place()) {
                continue;
            }
            let was_made = fs::create_dir(path).is_ok();
            let lock = match File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path) {
                // Such as a `/home` that may be passed through but not listed.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => continue,
                opened => opened?,
            };
            match if path == output { lock.try_lock() } else { lock.try_lock_shared() } {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Err(Obstacle::Locked(path.into())),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            let held = Held { path: path.into(), lock, was_made };
            if !held.is_in_place() {
                return Err(io::Error::from(ErrorKind::NotFound).into());
            }
            self.held.push(held);
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for held in self.held.iter().rev().filter(|held| held.was_made && held.is_in_place()) {
            // It fails for a folder that holds anything.
            let _ = fs::remove_dir(&held.path);
        }
    }
}

impl Held {
    fn is_in_place(&self) -> bool {
        let identify = |found: fs::Metadata| (found.dev(), found.ino());
        let (locked, named) = (self.lock.metadata(), self.path.metadata());
        matches!((locked.map(identify), named.map(identify)), (Ok(a), Ok(b)) if a == b)
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Resolves the part of the path that exists.
fn without_links(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
            Ok(without_links(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

fn busy(output: &Path, locked: &Path) -> Failure {
    let (output, locked) = (output.display(), locked.display());
    let message = format!("cannot write `{output}` while another run writes in `{locked}`");
    Failure::new(Code::OUTPUT_BUSY, message)
        .fix("choose another output, or wait for the process that has locked that folder to end")
}
