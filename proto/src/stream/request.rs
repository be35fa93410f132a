//! What clients ask of the AM about suspension, savepoints and state.

use super::CheckpointId;
use crate::JobId;
use crate::limits::NAME_BYTES;
use crate::plan::JobPlan;
use crate::status::SavepointStatus;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamRequest {
    /// Answered by `Done` once the job is durably suspended. A streaming job first takes and
    /// commits a checkpoint, if it can. A job that has ended refuses.
    Suspend(JobId),
    /// Answered by `Done` once that is durable. Only a streaming job takes a `plan` or `rescale`.
    Resume { job: JobId, plan: Option<Box<JobPlan>>, rescale: Vec<Rescale>, drop_state: bool },
    /// Answered by `Done` once the new plan has taken a checkpoint. Sending a `token` again gives the
    /// outcome of the upgrade that it started, if that is the job's latest.
    Upgrade { job: JobId, token: u128, plan: Box<JobPlan>, drop_state: bool },
    /// Like `Submit`. State that does not fit the plan is refused, unless `drop_state` is set.
    SubmitFrom { token: u128, plan: Box<JobPlan>, origin: Origin, drop_state: bool },
    /// Keeps a new checkpoint under a name, or the latest of a job that is not running.
    /// Answered by `Savepoints`, with that one.
    Save { job: JobId, name: String },
    /// Answered by `Savepoints`, oldest first.
    Savepoints,
    /// Answered by `Done`.
    DeleteSavepoint(String),
    /// Answered by `State`.
    ReadState { job: JobId, vertex: String, key: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rescale {
    /// Absent for every checkpointed vertex whose number of tasks no forward edge sets.
    pub vertex: Option<String>,
    pub tasks: u32,
}

/// Where a new job's state comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Savepoint(String),
    /// One that a job retains, by default its latest.
    Checkpoint {
        job: JobId,
        id: Option<CheckpointId>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamResponse {
    Savepoints(Vec<SavepointStatus>),
    /// A JSON object with a field for each table that has the key.
    State(String),
}

/// A name must do as that of a folder, and not read as a job's id.
pub fn check_savepoint_name(name: &str) -> Result<(), String> {
    // The admin names a tenant's as `TENANT:NAME`.
    let name = match name.split_once(':') {
        Some((tenant, name)) if crate::tenancy::check_tenant_name(tenant).is_ok() => name,
        _ => name,
    };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if !is_plain || name.starts_with(['.', '-']) || !(1..=NAME_BYTES).contains(&name.len()) {
        return Err(format!(
            "a savepoint's name is 1 to {NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`, and starts \
             with none of the last two"
        ));
    }
    match name.parse::<JobId>() {
        Ok(_) => Err("a savepoint's name cannot look like a job's id".to_owned()),
        Err(_) => Ok(()),
    }
}
