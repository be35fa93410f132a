//! What a job's coordinator of checkpoints is told.

use crate::Decision;
use crate::scheduler::Roster;
use heddle_proto::control::Split;
use heddle_proto::plan::OutputId;
use heddle_proto::stream::{CheckpointId, Holding, TaskSnapshot, Wish};
use heddle_proto::{AttemptId, Failure, VertexId, WorkerId};
use std::sync::Arc;

pub(crate) enum StreamEvent {
    /// The vertex has this many tasks.
    Sized(VertexId, u32),
    /// All that the vertex's initializer now finds.
    Listed(VertexId, Vec<Split>),
    Launched(AttemptId, WorkerId),
    Ready(VertexId, u32),
    Wished(VertexId, u32, Wish),
    Answered {
        vertex: VertexId,
        task: u32,
        checkpoint: CheckpointId,
        result: Box<Result<Box<TaskSnapshot>, Failure>>,
    },
    Finished(VertexId, u32, Box<TaskSnapshot>),
    /// What the task has done since the latest checkpoint no longer counts.
    Left(VertexId, u32),

    Roster(Arc<Roster>),
    Holds(WorkerId, Vec<Holding>),
    /// Wait no longer for the workers that had the state under an earlier AM.
    HoldersAwaited,
    ReviewPlacement,
    Proceed(CheckpointId),

    /// These two name the time that they were set for.
    Due(u64),
    Overdue(u64),
    WishDue,
    Numbered(Result<(), Box<Failure>>),
    ListingRecorded(Result<(), Box<Failure>>),
    Prepared(Box<Result<Decision, Failure>>),
    Recorded(Result<(), Box<Failure>>),
    /// `settled` if the output takes no further call: it is complete, or its commit has failed.
    Published {
        output: OutputId,
        succeeded: bool,
        settled: bool,
    },
}
