//! Keyed state, timers and checkpoint files: the host's side of `state` and `timers` in
//! `wit/stream.wit`.
//!
//! Everything here is synchronous. A worker has one [`Store`], and each checkpointed task a
//! [`TaskState`], fresh or [restored](Store::restore). At a barrier the task's thread calls
//! [`TaskState::freeze`], and any other thread then calls [`Frozen::write`]. State that is left
//! from an earlier attempt, or kept as a standby, can [catch up](TaskState::catch_up) instead.
//!
//! Each [`Failure`](heddle_proto::Failure) has one of these codes:
//!
//! | Code | Meaning |
//! |---|---|
//! | `BROKEN_CONTRACT` | The guest's call is invalid. Nothing was changed. |
//! | `STATE_MISMATCH` | Restored state does not fit the job. Fatal. |
//! | `CHECKPOINT` | The checkpoint folder failed. Fatal if a file is damaged or missing. |
//! | `WORKER_DISK` | The local store failed. The task must fail too. |
//! | `CANCELLED` | The caller's `cancelled` said so. |

mod checkpoint;
mod kept;
mod key;
mod live;
mod record;
mod show;
mod store;
mod task;

pub use checkpoint::{Frozen, Restored, RestoredTail};
pub use kept::Kept;
pub use show::parse_cell;
pub use store::Store;
pub use task::TaskState;

use heddle_proto::batch::{ColumnBuf, Encoding};
use heddle_proto::stream::{CheckpointId, StoredFile};
use heddle_proto::{Code, Failure};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

/// The expiry time of an entry that never expires.
pub const NEVER: i64 = i64::MAX;

/// The key group of a key. Stored state relies on this never changing.
#[inline]
pub fn key_group(key: &[u8], key_groups: u32) -> u32 {
    ((u128::from(xxhash_rust::xxh3::xxh3_64(key)) * u128::from(key_groups)) >> 64) as u32
}

/// The share of a vertex's keys that one task holds.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyGroups {
    /// The job's number of key groups.
    pub count: u32,
    pub owned: Range<u32>,
}

impl KeyGroups {
    pub fn of_task(task: u32, count: u32, tasks: u32) -> Self {
        Self { count, owned: heddle_proto::stream::key_groups_of(task, count, tasks) }
    }
}

/// What a table was made with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: String,
    pub kind: String,
    pub keys: Encoding,
    pub subkeys: Encoding,
    pub values: Encoding,
}

/// `state.entries`.
#[derive(Clone, Debug, Default)]
pub struct Entries {
    pub subkeys: ColumnBuf,
    pub values: ColumnBuf,
    pub expires_at: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    Event,
    Processing,
}

impl Clock {
    pub fn from_code(code: u8) -> Result<Self, Failure> {
        match code {
            0 => Ok(Self::Event),
            1 => Ok(Self::Processing),
            _ => Err(invalid(format!("named the clock {code}, which is unknown"))),
        }
    }
}

/// `timers.due`.
#[derive(Clone, Debug, Default)]
pub struct Due {
    pub keys: ColumnBuf,
    pub tags: ColumnBuf,
    pub times: Vec<i64>,
}

/// What a checkpoint holds besides tables and timers.
#[derive(Debug, Default)]
pub struct Freeze {
    /// The files are named for it.
    pub checkpoint: CheckpointId,
    /// The processing time. Entries that have expired by then may be left out.
    pub now: i64,
    /// What the guest's `snapshot` returned, or `None` if the task has finished.
    pub own_state: Option<Vec<u8>>,
    /// Every tail that the task has now. One that is left out is dropped.
    pub tails: Vec<Tail>,
}

/// An output file that is still being written. Only bytes that no earlier checkpoint of this
/// [`TaskState`] holds need be stored, so the file must only ever grow.
#[derive(Clone, Debug)]
pub struct Tail {
    /// Never used for another file by this [`TaskState`].
    pub name: String,
    /// The caller's own, returned by a restore.
    pub metadata: Vec<u8>,
    /// Open for reading. It is read by position, from the thread that writes the checkpoint.
    pub file: Arc<File>,
    /// How much of it, from its start, belongs to the checkpoint.
    pub length: u64,
}

/// The fields of a `TaskSnapshot` that this crate fills.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub files: Vec<StoredFile>,
    pub manifest: Vec<u8>,
    pub written_bytes: u64,
    /// It holds no entry, timer or tail.
    pub is_empty: bool,
}

fn invalid(what: impl std::fmt::Display) -> Failure {
    Failure::new(Code::BROKEN_CONTRACT, format!("the plugin {what}"))
}

fn stop_if(cancelled: &dyn Fn() -> bool) -> Result<(), Failure> {
    if cancelled() { Err(Failure::new(Code::CANCELLED, "the task was stopped")) } else { Ok(()) }
}
