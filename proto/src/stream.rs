//! What the AM and workers say about pipelined regions and checkpoints.
//!
//! A checkpoint goes like this:
//! 1. Once every checkpointed task is [`Ready`](FromStream::Ready) or has finished, the AM sends
//!    [`ToStream::Trigger`]. Barriers flow down the pipelined edges from the sources.
//! 2. Each task aligns its barriers, snapshots, passes the barrier on, writes its files to the store
//!    and only then answers. A task that finishes without answering is represented by its last
//!    snapshot. All answers precede the report of an attempt's end.
//! 3. The AM has each output prepared, journals the [`Checkpoint`], has the outputs committed, and
//!    sends [`ToStream::Completed`]. The next checkpoint starts after that.

mod checkpoint;
mod request;
mod standby;

pub use checkpoint::{
    Checkpoint, CheckpointId, SavedSource, SavedSplit, StoredFile, TaskSnapshot, VertexState,
    key_groups_of, owner_of,
};
pub use request::{Origin, Rescale, StreamRequest, StreamResponse, check_savepoint_name};
pub use standby::{Holding, Standby};

use crate::control::{Location, StagedFile};
use crate::evidence::Leads;
use crate::plan::OutputId;
use crate::{AttemptId, Failure, JobId, VertexId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One start of a region. Task `first + n` of each of its vertices runs in slot `n`.
///
/// The tasks of a region are launched in no certain order, so an end of a channel may be sought
/// before it exists. A channel is named by the job, fence, `number`, edge and the two tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// Never used twice in a job under one fence.
    pub number: u64,
    pub first: u32,
    /// Their `attempt` means nothing.
    pub slots: Vec<Location>,
}

/// What a checkpointed task starts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    /// The folder of the job's checkpoint files, as workers reach it.
    pub folder: Arc<str>,
    /// The job's latest.
    pub checkpoint: Option<CheckpointId>,
    /// How many tasks the vertex had then: 0 if the task starts afresh. A restored task reads no
    /// blocking input.
    pub tasks: u32,
    /// The task's own snapshot if the number of tasks is unchanged, and else all of them in order.
    /// Their `splits` and `staged` are left out. If all have `finished`, the task runs no plugin: it
    /// ends its outputs and succeeds, with the state that it was given.
    ///
    /// After a change of parallelism, task `n` takes over the metrics and unrolled files of the
    /// tasks whose index leaves the remainder `n`.
    pub snapshots: Vec<Arc<TaskSnapshot>>,
    /// The splits that the task has still to read.
    pub splits: Vec<SavedSplit>,
    /// More may come, by [`ToStream::Splits`], so the source never ends.
    pub more_splits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    pub checkpoint: CheckpointId,
    /// Close every output file, whatever its size and age, as a savepoint and a suspension need.
    pub roll: bool,
    /// Do nothing after it until [`ToStream::Proceed`], as the task is likely to be stopped. Its
    /// state then has nothing to undo.
    pub halt: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToStream {
    /// For every checkpointed attempt of the job. It is the barrier of a task's own source.
    Trigger(Barrier),
    /// The checkpoint will never complete. Tasks stop aligning it and ignore its barriers.
    Aborted(CheckpointId),
    /// The checkpoint is durable, and the files closed up to it are committed.
    Completed(CheckpointId),
    /// Tasks that halted at this checkpoint go on.
    Proceed(CheckpointId),
    /// All of the job's standbys that the worker is to keep, in place of those it was told before.
    Stand(Vec<Standby>),
    /// Newly found. Those that a checkpoint does not list are given out again after a restore.
    Splits { attempt: AttemptId, splits: Vec<SavedSplit> },
    /// From the AM's shell, not its core. Every worker answers with one [`FromStream::State`].
    /// With `of_standby` it reads that of this task, and no attempt.
    ReadState { query: u64, vertex: VertexId, key: String, of_standby: Option<u32> },
    /// For any one worker, to tell a Kafka input's group: its splits in a completed checkpoint.
    Acknowledge { vertex: VertexId, splits: Vec<SavedSplit> },
}

/// What a processor can ask of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// A checkpoint, without waiting for the interval.
    Commit,
    /// A suspension.
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromStream {
    /// The attempt is restored and has read its blocking inputs, so it can take a checkpoint.
    Ready(AttemptId),
    Wish(AttemptId, Wish),
    /// Replaces what is handed to the task's next attempt. It comes before the answer to a
    /// checkpoint that the leads count from.
    Leads(AttemptId, Arc<Leads>),
    Answer {
        attempt: AttemptId,
        checkpoint: CheckpointId,
        /// An error declines the checkpoint.
        result: Result<Box<TaskSnapshot>, Failure>,
    },
    /// A standby has caught up with a checkpoint.
    Holds(JobId, Holding),
    /// For the AM's shell. A JSON object with a field for each table that has the key, or `None` if
    /// no attempt on this worker owns the key.
    State {
        query: u64,
        result: Result<Option<String>, Failure>,
    },
}

/// A streaming job's calls to a committer. Each is answered as its batch namesake is.
///
/// `files` are those closed since the last completed checkpoint, ordered by vertex, then task, then
/// age. An output with none is not called, unless this is the `last` checkpoint: that of a job
/// whose tasks have all finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamCall {
    /// `continuing` if a checkpoint that the job starts from wrote to the same path, so that what
    /// is there is neither refused nor replaced. It is set in the other calls likewise.
    Setup { output: OutputId, continuing: bool },
    Prepare {
        output: OutputId,
        continuing: bool,
        checkpoint: CheckpointId,
        last: bool,
        files: Vec<StagedFile>,
    },
    Commit {
        output: OutputId,
        continuing: bool,
        checkpoint: CheckpointId,
        last: bool,
        files: Vec<StagedFile>,
        prepared: Vec<u8>,
    },
}

impl StreamCall {
    pub fn output(&self) -> OutputId {
        match *self {
            Self::Setup { output, .. }
            | Self::Prepare { output, .. }
            | Self::Commit { output, .. } => output,
        }
    }
}

/// Joins two answers to [`ToStream::ReadState`], from tasks that each hold some tables of the key.
pub fn merge_shown_state(one: String, other: String) -> String {
    match (one.strip_suffix('}'), other.strip_prefix('{')) {
        (Some(start), Some(end)) if start != "{" && end != "}" => format!("{start},{end}"),
        _ if one == "{}" => other,
        _ => one,
    }
}
