//! What users are shown of checkpoints and savepoints.

use crate::stream::CheckpointId;
use crate::tenancy::TenantName;
use crate::{Failure, JobId, WorkerId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamStatus {
    pub completed_checkpoints: u64,
    pub failed_checkpoints: u64,
    /// The checkpoint whose output is being committed. In a job that has ended, that was cut short.
    pub committing: Option<CheckpointId>,
    /// The checkpoint that tasks were last restored from.
    pub restored_from: Option<CheckpointId>,
    /// The checkpoints whose files are kept, oldest first.
    pub retained: Vec<CheckpointId>,
    /// The latest few, oldest first.
    pub checkpoints: Vec<CheckpointStatus>,
    pub standbys: Vec<StandbyStatus>,
    /// Why tasks or standbys are not where they should be.
    pub warnings: Vec<String>,
    /// Why the latest upgrade was taken back, if it was.
    pub upgrade_failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandbyStatus {
    pub vertex: String,
    pub task: u32,
    pub worker: WorkerId,
    /// The task is to move there.
    pub warming_up: bool,
    /// Absent until it has loaded one.
    pub checkpoint: Option<CheckpointId>,
    /// The id of the latest checkpoint, less that of its own.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointStatus {
    pub id: CheckpointId,
    pub state: CheckpointState,
    pub started_at_ms: u64,
    /// Until it was durable, or given up. Absent while it is pending.
    pub duration_ms: Option<u64>,
    /// What it wrote to the store.
    pub written_bytes: u64,
    /// All that a restore would read, which earlier checkpoints wrote in part.
    pub total_bytes: u64,
    /// The longest that a task waited between its first barrier and its last.
    pub alignment_ms: u64,
    /// As `VERTEX/TASK`: the task that answered last, or the first in plan order that has not.
    pub slowest_task: Option<String>,
    /// Why it failed or was aborted.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckpointState {
    Pending,
    Completed,
    /// A task declined it, or it ran out of time.
    Failed,
    /// Given up because of a failover or a stop.
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavepointStatus {
    pub name: String,
    pub job: JobId,
    pub job_name: String,
    pub checkpoint: CheckpointId,
    pub taken_at_ms: u64,
    pub bytes: u64,
    /// Absent for the admin's.
    pub tenant: Option<TenantName>,
}
