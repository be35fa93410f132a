//! What a worker's tasks share: a folder, a cache of blocks and a budget of memory.

use crate::checkpoint::{Checkpoints, Mark, Restored};
use crate::live::Live;
use crate::{KeyGroups, TaskState};
use heddle_proto::stream::TaskSnapshot;
use heddle_proto::{Code, Failure};
use lsm_tree::{Cache, DescriptorTable};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tempfile::TempDir;

const OPEN_FILES: usize = 256;

/// A worker's local folder and memory budget, shared by its tasks. Clones share them too.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    /// Half is for tasks, a quarter for the cache, and the rest for what is on its way to a disk.
    budget: u64,
    used: AtomicU64,
    /// The tasks that use any.
    users: AtomicU64,
    caches: OnceLock<(Arc<Cache>, Arc<DescriptorTable>)>,
}

impl Store {
    /// Touches no disk: `folder` is made when state first outgrows memory. 256 MiB is a good budget.
    pub fn new(folder: PathBuf, memory_bytes: u64) -> Self {
        let (used, users, caches) = Default::default();
        Self(Arc::new(Shared { folder, budget: memory_bytes, used, users, caches }))
    }

    /// Empty state, whose checkpoints go to `folder` (`Restore::folder`). That must exist by then.
    pub fn fresh(&self, folder: &str, groups: KeyGroups) -> TaskState {
        let live = Live::new(self.clone(), groups.owned.len());
        let marks = vec![Some(Mark::default()); groups.owned.len()];
        TaskState::new(groups, live, Checkpoints::new(folder, marks))
    }

    /// Loads the owned key groups from `Restore::snapshots`, which may be empty. Blocks for long.
    pub fn restore(
        &self,
        folder: &str,
        snapshots: &[Arc<TaskSnapshot>],
        groups: KeyGroups,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(TaskState, Restored), Failure> {
        let mut task = self.fresh(folder, groups);
        let restored = task.catch_up(folder, 0, snapshots, cancelled)?;
        Ok((task, restored))
    }

    /// The memory that tasks may hold together.
    pub(crate) fn pool(&self) -> u64 {
        self.0.budget / 2
    }

    pub(crate) fn folder(&self) -> Result<&Path, Failure> {
        std::fs::create_dir_all(&self.0.folder).map_err(|error| self.failed(error))?;
        Ok(&self.0.folder)
    }

    pub(crate) fn new_folder(&self) -> Result<TempDir, Failure> {
        TempDir::with_prefix_in("state-", self.folder()?).map_err(|error| self.failed(error))
    }

    pub(crate) fn caches(&self) -> (Arc<Cache>, Arc<DescriptorTable>) {
        let make = || {
            let blocks = Cache::with_capacity_bytes(self.0.budget / 4);
            (Arc::new(blocks), Arc::new(DescriptorTable::new(OPEN_FILES)))
        };
        self.0.caches.get_or_init(make).clone()
    }

    pub(crate) fn failed(&self, error: impl Display) -> Failure {
        let folder = self.0.folder.display();
        Failure::new(Code::WORKER_DISK, format!("cannot keep state in {folder}: {error}"))
            .fix("free some space there, or give the worker another `--dir`")
    }
}

/// One task's part of the budget.
pub(crate) struct Charge {
    store: Store,
    bytes: u64,
}

impl Charge {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, bytes: 0 }
    }

    /// Records what the task holds now, and says whether it should give some up. A task may hold
    /// more than an equal share for as long as the others leave room.
    pub(crate) fn set(&mut self, bytes: u64) -> bool {
        let Shared { used, users, .. } = &*self.store.0;
        let before = std::mem::replace(&mut self.bytes, bytes);
        // Both wrap, so adding a difference subtracts too.
        used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        users.fetch_add(u64::from(bytes > 0).wrapping_sub(u64::from(before > 0)), Relaxed);
        let pool = self.store.pool();
        used.load(Relaxed) > pool && bytes > pool / users.load(Relaxed).max(1)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
