//! The facts that outlive an AM.

use heddle_proto::control::StagedFile;
use heddle_proto::plan::{JobPlan, OutputId};
use heddle_proto::status::{JobStatus, Transition};
use heddle_proto::{Failure, JobId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Stored with every run of facts. It must rise when the encoding of a [`Fact`], or of anything
/// inside one, changes.
pub const JOURNAL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Submitted {
        job: JobId,
        token: u128,
        at_ms: u64,
        plan: Arc<JobPlan>,
    },
    /// The job will not succeed, for this first cause.
    Stopping {
        job: JobId,
        ending: Ending,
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
    /// Stands alone: the job's earlier facts are no longer needed.
    Ended {
        token: u128,
        status: Box<JobStatus>,
        transitions: Vec<Transition>,
    },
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

impl Fact {
    pub fn job(&self) -> JobId {
        match self {
            Self::Submitted { job, .. }
            | Self::Stopping { job, .. }
            | Self::Decided { job, .. }
            | Self::Committed { job, .. } => *job,
            Self::Ended { status, .. } => status.id,
        }
    }
}
