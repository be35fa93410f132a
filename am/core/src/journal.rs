//! The facts that outlive an AM.
//!
//! They are stored, with every type inside them. `docs/development.md` says how those may change.

use heddle_proto::control::{KeyRange, Produced, Split, StagedFile, TaskInput};
use heddle_proto::plan::{EdgeId, JobPlan, OutputId};
use heddle_proto::status::{AttemptStatus, JobProfile, JobStatus, Transition};
use heddle_proto::stream::{Checkpoint, CheckpointId, SavedSource};
use heddle_proto::{AttemptId, Failure, JobId, VertexId};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Submitted {
        job: JobId,
        token: u128,
        at_ms: u64,
        plan: Arc<JobPlan>,
        /// The checkpoint of another job that it starts from.
        origin: Option<Arc<Checkpoint>>,
    },
    Vertex {
        job: JobId,
        vertex: VertexId,
        step: Step,
    },
    AttemptFailed(Arc<Mishap>),
    /// A global failover: every task must run again.
    Restarted {
        job: JobId,
        version: u32,
    },
    /// The job will not succeed, for this first cause.
    Stopping {
        job: JobId,
        ending: Ending,
    },
    /// The core panicked over this job. It ends in error, and its vertices' facts are not replayed.
    Quarantined {
        job: JobId,
    },
    /// These outputs will be committed, whatever happens.
    Decided {
        job: JobId,
        decisions: Vec<Decision>,
    },
    Committed {
        job: JobId,
        output: OutputId,
    },
    /// A checkpoint is complete, and its decisions will be committed, whatever happens. The failed
    /// attempts before it no longer count.
    Checkpointed {
        job: JobId,
        taken: Arc<Taken>,
    },
    /// The latest checkpoint's decisions have all been carried out.
    CheckpointCommitted {
        job: JobId,
    },
    /// A checkpoint may take this id. The id after that of a completed one needs no such fact.
    Numbered {
        job: JobId,
        id: CheckpointId,
    },
    /// It stands until a checkpoint completes.
    Listed {
        job: JobId,
        listing: Arc<Listing>,
    },
    Suspended {
        job: JobId,
        version: u32,
    },
    /// A streaming job starts afresh from its latest checkpoint, with this plan. A batch job, which
    /// has none here, goes on where it was.
    Resumed {
        job: JobId,
        plan: Option<Arc<JobPlan>>,
    },
    /// As for `Resumed`, in an upgrade or in going back on one.
    Upgraded {
        job: JobId,
        version: u32,
        plan: Arc<JobPlan>,
        revision: Arc<Revision>,
    },
    /// Stands alone: the job's earlier facts are no longer needed.
    Ended {
        token: u128,
        status: Box<JobStatus>,
        transitions: Vec<Transition>,
        attempts: Vec<AttemptStatus>,
        /// Those that it retains, oldest first.
        checkpoints: Vec<Arc<Checkpoint>>,
        /// For the caller to keep. The core never reads it back.
        profile: Option<Box<JobProfile>>,
    },
    /// None of the job's facts is needed any more.
    Deleted {
        job: JobId,
    },
}

/// What has been decided or done in one vertex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Producers divide their records into `partitions`. `inputs` come from the initializer.
    Sized {
        partitions: u32,
        inputs: Arc<[TaskInput]>,
    },
    /// The final parallelism.
    Settled {
        tasks: u32,
    },
    Bounded(Arc<Bounds>),
    /// The manager has let these tasks start.
    Allowed(Vec<Range<u32>>),
    Started {
        task: u32,
        attempt: u32,
        at_ms: u64,
    },
    /// Replaces the task's earlier winner. Where the two differ on an edge, this one fact also
    /// revokes every winner downstream of it, so that no prefix of the journal can mix the two.
    Won(Arc<Winner>),
    /// The winner's data is gone from these edges: one bit for each edge out of the vertex.
    Lost {
        task: u32,
        edges: u64,
    },
    /// The data that every winner so far wrote to the edge is about to be deleted.
    Released(EdgeId),
    /// The winner of this task of a region, or of every task, no longer counts. Nor does any winner
    /// downstream.
    Revoked(Option<u32>),
}

/// The attempt whose work counts as its task's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Winner {
    pub task: u32,
    pub attempt: u32,
    /// Of the worker that holds its edge data.
    pub instance: u64,
    pub started_at_ms: u64,
    pub ended_at_ms: u64,
    /// Its `edges` are in plan order, with none missing.
    pub produced: Produced,
}

/// A failed attempt that was charged to its task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mishap {
    pub attempt: AttemptId,
    pub at_ms: u64,
    pub failure: Failure,
    /// False if a sibling carried on, or the task failed for good.
    pub failed_over: bool,
}

/// How range edges divide keys among a vertex's tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub(crate) keys: Vec<Vec<u8>>,
    /// For each task after the first, the position in `keys` of the key that it starts at.
    pub(crate) starts: Vec<u32>,
}

/// Why a job does not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Failed(Failure),
    Killed,
    Error(Failure),
}

/// All that a committer needs to publish one output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub output: OutputId,
    pub files: Vec<StagedFile>,
    pub prepared: Vec<u8>,
}

/// A completed checkpoint, with what it commits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    pub checkpoint: Arc<Checkpoint>,
    pub decisions: Vec<Decision>,
    /// Every task had finished.
    pub last: bool,
    pub totals: Totals,
}

/// How a job's latest upgrade stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub token: u128,
    /// The plan before it, until a checkpoint completes.
    pub fallback: Option<Arc<JobPlan>>,
    /// Why the job went back.
    pub failure: Option<Failure>,
}

/// An input's first splits, where listing it again would give others, as a topic's latest offsets do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub vertex: String,
    pub source: Option<SavedSource>,
    pub splits: Vec<Split>,
}

/// Counts over a streaming job's whole life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub completed_checkpoints: u64,
    pub failed_checkpoints: u64,
    pub restarts: u32,
}

impl Fact {
    pub fn job(&self) -> JobId {
        match self {
            Self::Submitted { job, .. }
            | Self::Vertex { job, .. }
            | Self::Restarted { job, .. }
            | Self::Stopping { job, .. }
            | Self::Quarantined { job }
            | Self::Decided { job, .. }
            | Self::Committed { job, .. }
            | Self::Checkpointed { job, .. }
            | Self::CheckpointCommitted { job }
            | Self::Numbered { job, .. }
            | Self::Listed { job, .. }
            | Self::Suspended { job, .. }
            | Self::Resumed { job, .. }
            | Self::Upgraded { job, .. }
            | Self::Deleted { job } => *job,
            Self::AttemptFailed(mishap) => mishap.attempt.task.job,
            Self::Ended { status, .. } => status.id,
        }
    }

    /// Whether a job or a user waits for the write. Any other fact may wait for the next one, though
    /// not for long, with or without a receipt: work that it records is done again if it is lost.
    pub fn is_urgent(&self) -> bool {
        !matches!(
            self,
            Self::Vertex { .. } | Self::AttemptFailed(_) | Self::CheckpointCommitted { .. }
        )
    }
}

impl Winner {
    /// The edges on which the two cannot stand in for each other, by position.
    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = usize> {
        let pairs = self.produced.edges.iter().zip(&other.produced.edges).enumerate();
        pairs.filter(|(_, (a, b))| a.checksum != b.checksum).map(|(position, _)| position)
    }
}

impl Bounds {
    pub(crate) fn keys(&self, task: u32) -> KeyRange {
        let bound = |at: u32| Some(self.keys[*self.starts.get(at as usize)? as usize].clone());
        KeyRange {
            start: task.checked_sub(1).and_then(bound).unwrap_or_default(),
            end: bound(task),
        }
    }
}
