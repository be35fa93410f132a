//! The signatures, ahead of their bodies.
#![expect(unused_variables)]

use crate::{Clock, Due, Entries, Freeze, KeyGroups, Table, Written};
use heddle_proto::Failure;
use heddle_proto::batch::Column;
use heddle_proto::stream::TaskSnapshot;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

/// A worker's local folder and memory budget, shared by its tasks. Clones share them too.
#[derive(Clone)]
pub struct Store;

impl Store {
    /// Touches no disk: `folder` is made when state first outgrows memory. 256 MiB is a good budget.
    pub fn new(folder: PathBuf, memory_bytes: u64) -> Self {
        unimplemented!()
    }

    /// Empty state, whose checkpoints go to `folder` (`Restore::folder`).
    pub fn fresh(&self, folder: &str, groups: KeyGroups) -> TaskState {
        unimplemented!()
    }

    /// Loads the owned key groups from `Restore::snapshots`, which may be empty. Blocks for long.
    pub fn restore(
        &self,
        folder: &str,
        snapshots: &[Arc<TaskSnapshot>],
        groups: KeyGroups,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(TaskState, Restored), Failure> {
        unimplemented!()
    }
}

/// What the snapshots hold besides keyed state. `snapshot` is a position in the slice that was
/// restored. It is `Send + Sync`, and reads the folder on demand.
pub struct Restored;

pub struct RestoredTail {
    pub name: String,
    pub metadata: Vec<u8>,
    pub length: u64,
}

impl Restored {
    /// `Freeze::own_state`, or `None` if there is no such snapshot.
    pub fn own_state(&self, snapshot: usize) -> Result<Option<Vec<u8>>, Failure> {
        unimplemented!()
    }
    pub fn tails(&self, snapshot: usize) -> Vec<RestoredTail> {
        unimplemented!()
    }
    /// A failure of `to` is an `OUTPUT`.
    pub fn copy_tail(
        &self,
        snapshot: usize,
        name: &str,
        to: &mut dyn Write,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Failure> {
        unimplemented!()
    }
}

/// One task's tables and timers. It is `Send`.
pub struct TaskState;

impl TaskState {
    /// The inner error is for the guest: the restored table was made otherwise.
    pub fn open(&mut self, table: Table) -> Result<Result<u32, String>, Failure> {
        unimplemented!()
    }
    pub fn is_empty(&self, table: u32) -> Result<bool, Failure> {
        unimplemented!()
    }
    pub fn get(
        &self,
        table: u32,
        keys: Column,
        subkeys: Column,
        now: i64,
    ) -> Result<Entries, Failure> {
        unimplemented!()
    }
    pub fn scan(
        &self,
        table: u32,
        key: &[u8],
        start: &[u8],
        limit: u32,
        now: i64,
    ) -> Result<Entries, Failure> {
        unimplemented!()
    }
    pub fn put(
        &mut self,
        table: u32,
        keys: Column,
        subkeys: Column,
        values: Column,
        expires_at: &[i64],
        now: i64,
    ) -> Result<(), Failure> {
        unimplemented!()
    }
    pub fn clear(&mut self, table: u32, keys: Column) -> Result<(), Failure> {
        unimplemented!()
    }
    pub fn set_timers(
        &mut self,
        clock: Clock,
        keys: Column,
        tags: Column,
        times: &[i64],
    ) -> Result<(), Failure> {
        unimplemented!()
    }
    pub fn cancel_timers(
        &mut self,
        clock: Clock,
        keys: Column,
        tags: Column,
        times: &[i64],
    ) -> Result<(), Failure> {
        unimplemented!()
    }
    pub fn take_due(&mut self, clock: Clock, until: i64, limit: u32) -> Result<Due, Failure> {
        unimplemented!()
    }
    pub fn earliest_timer(&self, clock: Clock) -> Option<i64> {
        unimplemented!()
    }
    /// A JSON object with a field for each table that has the key, or `None` if it is another task's.
    pub fn show(&self, key: &str, now: i64) -> Result<Option<String>, Failure> {
        unimplemented!()
    }
    pub fn freeze(&mut self, freeze: Freeze) -> Result<Frozen, Failure> {
        unimplemented!()
    }
}

/// A checkpoint to be written. It is `Send + 'static`, and may be dropped, or outlive its task.
pub struct Frozen;

impl Frozen {
    /// Write a task's checkpoints in order: one fails if a later one has been written.
    pub fn write(self, cancelled: &dyn Fn() -> bool) -> Result<Written, Failure> {
        unimplemented!()
    }
}

impl Clock {
    pub fn from_code(code: u8) -> Result<Self, Failure> {
        unimplemented!()
    }
}
