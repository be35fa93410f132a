//! The `storage` interface on an input's or output's root.

use super::walk::Walk;
use crate::meter::Meter;
use heddle_proto::Failure;
use heddle_sandbox::{Entry, Storage};
use heddle_storage::{Root, bound_path};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// How many changes to a bucket are gathered, to be sent together.
const QUEUED: usize = 64;
/// Once the names of what is unsynced take this much, it is synced early.
const UNSYNCED_BYTES: usize = 16 << 20;

/// Asked before every change.
pub(super) type Permit = Box<dyn Fn() -> Result<(), String> + Send>;

pub(super) struct Folder {
    root: Root,
    permit: Permit,
    /// What the guest writes counts as output there.
    pub meter: Arc<Meter>,
    /// Files and folders that changed since the last sync. Absent where nothing is synced.
    unsynced: Option<BTreeSet<String>>,
    unsynced_bytes: usize,
    /// What is known of some paths until the next change.
    known: HashMap<String, Option<heddle_storage::Entry>>,
    walk: Walk,
    /// At most one of these holds anything, and the order within it does not matter.
    moves: Vec<(String, String)>,
    removals: Vec<String>,
}

fn text(failure: Failure) -> String {
    failure.message
}

fn for_guest(found: heddle_storage::Entry) -> Entry {
    let heddle_storage::Entry { name, is_folder, size, version } = found;
    Entry { name, is_folder, size, version }
}

impl Folder {
    pub(super) fn read_only(root: Root) -> Self {
        Self::writable(root, false, Box::new(|| Ok(())))
    }

    pub(super) fn writable(root: Root, sync: bool, permit: Permit) -> Self {
        // The root counts as changed, as an interrupted call may have left it unsynced.
        let unsynced = (sync && !root.is_bucket()).then(|| [String::new()].into());
        let (meter, known, walk, moves, removals) = Default::default();
        Self { root, permit, meter, unsynced, unsynced_bytes: 0, known, walk, moves, removals }
    }

    /// Asks a bucket about all of these at once, since the guest will ask about one after another.
    pub(super) fn look_ahead(&mut self, paths: &[&str]) -> Result<(), Failure> {
        if self.root.is_bucket() {
            let found = self.root.stat_all(paths)?;
            self.known.extend(paths.iter().map(|&path| path.to_owned()).zip(found));
        }
        Ok(())
    }

    /// Gives the root once every queued change has been made.
    fn settled(&mut self) -> Result<&Root, String> {
        if !self.moves.is_empty() || !self.removals.is_empty() {
            (self.permit)()?;
            self.root.rename_all(&std::mem::take(&mut self.moves)).map_err(text)?;
            self.root.remove_all(&std::mem::take(&mut self.removals)).map_err(text)?;
        }
        Ok(&self.root)
    }

    /// Checks that a change may be made, and notes the folders above its paths for the next sync.
    fn changing(&mut self, paths: &[&str]) -> Result<(), String> {
        (self.permit)()?;
        if self.unsynced_bytes > UNSYNCED_BYTES {
            self.sync()?;
        }
        self.known.clear();
        self.walk = Walk::default();
        for path in paths {
            heddle_storage::check_relative(path)?;
            path.match_indices('/').for_each(|(at, _)| self.note(&path[..at]));
        }
        self.note("");
        Ok(())
    }

    fn note(&mut self, changed: &str) {
        if self.unsynced.as_mut().is_some_and(|unsynced| unsynced.insert(changed.into())) {
            self.unsynced_bytes += size_of::<String>() + changed.len();
        }
    }
}

impl Storage for Folder {
    fn stat(&mut self, path: &str) -> Result<Option<Entry>, String> {
        let found = match self.known.get(path) {
            Some(found) => found.clone(),
            None => self.settled()?.stat(path).map_err(text)?,
        };
        Ok(found.map(for_guest))
    }

    fn list_folder(&mut self, path: &str, hidden: bool) -> Result<Vec<Entry>, String> {
        let listed = match self.settled()?.is_bucket() && !hidden {
            true => self.walk.list(path, |folders| self.root.list_all(folders, false)),
            false => self.root.list(path, hidden),
        };
        Ok(listed.map_err(text)?.into_iter().map(for_guest).collect())
    }

    fn read(&mut self, path: &str, offset: u64, length: u32) -> Result<Vec<u8>, String> {
        let root = self.settled()?;
        let missing = || format!("cannot read {}: it does not exist", root.whole(path));
        let file = root.open(path, "").map_err(text)?.ok_or_else(missing)?;
        file.read(offset..offset.saturating_add(length.into())).map(Vec::from).map_err(text)
    }

    fn write(&mut self, path: &str, bytes: &[u8]) -> Result<(), String> {
        self.changing(&[path])?;
        self.meter.output_bytes.add(bytes.len());
        self.settled()?.write(path, bytes).map(|()| self.note(path)).map_err(text)
    }

    fn append(&mut self, path: &str, bytes: &[u8]) -> Result<(), String> {
        self.changing(&[path])?;
        self.meter.output_bytes.add(bytes.len());
        self.settled()?.append(path, bytes).map(|()| self.note(path)).map_err(text)
    }

    fn rename(&mut self, source: &str, target: &str) -> Result<(), String> {
        self.changing(&[source, target])?;
        if self.unsynced.as_mut().is_some_and(|unsynced| unsynced.remove(source)) {
            // The new name must not reach the disk before the contents do.
            self.root.sync(source).map_err(text)?;
        }
        let can_wait = self.root.is_bucket() && bound_path(source).is_some();
        if !can_wait || !self.removals.is_empty() || self.moves.len() >= QUEUED {
            self.settled()?;
        }
        self.moves.push((source.into(), target.into()));
        if can_wait { Ok(()) } else { self.settled().map(drop) }
    }

    fn remove(&mut self, path: &str) -> Result<(), String> {
        self.changing(&[path])?;
        if !self.moves.is_empty() || self.removals.len() >= QUEUED {
            self.settled()?;
        }
        self.removals.push(path.into());
        if self.root.is_bucket() { Ok(()) } else { self.settled().map(drop) }
    }

    fn remove_if_empty(&mut self, path: &str) -> Result<(), String> {
        self.changing(&[path])?;
        self.root.remove_if_empty(path).map_err(text)
    }

    fn check_removable(&mut self, path: &str) -> Result<(), String> {
        (self.permit)()?;
        self.root.check_removable(path).map_err(text)
    }

    fn sync(&mut self) -> Result<(), String> {
        self.settled()?;
        self.unsynced_bytes = 0;
        let unsynced = self.unsynced.as_mut().map(std::mem::take).into_iter().flatten();
        // Deepest first, so that a file is whole before its folder names it.
        unsynced.rev().try_for_each(|path| self.root.sync(&path)).map_err(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::Code;

    #[test]
    fn the_names_that_wait_to_be_synced_are_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let reach = heddle_storage::Reach::of_cluster();
        let root = reach.output(dir.path().to_str().unwrap(), Code::OUTPUT).unwrap();
        let mut folder = Folder::writable(root, true, Box::new(|| Ok(())));
        for number in 0..20 {
            folder.remove(&format!("{number}{}", "/d".repeat(1_900))).unwrap();
        }
        assert!(folder.unsynced.unwrap().iter().map(String::len).sum::<usize>() < 24 << 20);
    }

    #[test]
    fn what_a_committer_writes_counts_as_output() {
        let (dir, meters) = (tempfile::tempdir().unwrap(), crate::meter::Meters::default());
        let reach = heddle_storage::Reach::of_cluster();
        let root = reach.output(dir.path().to_str().unwrap(), Code::OUTPUT).unwrap();
        let mut folder = Folder::writable(root, false, Box::new(|| Ok(())));
        folder.meter = meters.of(heddle_proto::JobId(1));
        folder.write("index", b"abc").and_then(|()| folder.append("index", b"de")).unwrap();
        assert_eq!(meters.report()[0].1.output_bytes, 5);
    }

    #[test]
    fn a_fenced_worker_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("part"), "x").unwrap();
        let reach = heddle_storage::Reach::of_cluster();
        let root = reach.output(dir.path().to_str().unwrap(), Code::OUTPUT).unwrap();
        let mut folder = Folder::writable(root, true, Box::new(|| Err("no".into())));
        let changes =
            [folder.remove("part"), folder.rename("part", "b"), folder.write("part", b"")];
        assert!(changes.iter().all(Result::is_err));
        assert_eq!(folder.read("part", 0, 9).unwrap(), b"x");
    }
}
