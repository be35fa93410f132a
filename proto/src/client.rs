//! Requests to the AM. Each has a stream of its own, and any can be answered with
//! [`Response::Refused`]. An AM that does not lead refuses them all with `NOT_LEADER`.

use crate::control::WorkerInfo;
use crate::plan::JobPlan;
use crate::status::{
    AttemptStatus, Explanation, JobChange, JobProfile, JobStatus, LogLine, Transition, WorkerStatus,
};
use crate::stream::{StreamRequest, StreamResponse};
use crate::tenancy::{AuditEntry, Tenant, TenantChange, TenantName, TenantUsage};
use crate::{BlobHash, Failure, JobId, WorkerId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Workers only. Answered by `Joined`; see [`control`](crate::control).
    Join(WorkerInfo),
    /// Workers only. Answered by `Blob`, which the blob's raw bytes follow.
    GetBlob(BlobHash),
    /// Answered by `MissingBlobs`.
    FindBlobs(Vec<BlobHash>),
    /// Followed by `size` raw bytes. Answered by `Done`.
    PutBlob {
        hash: BlobHash,
        size: u64,
    },
    /// Answered by `Submitted` once the job is durable. The plan's blobs must have been put.
    /// Sending a `token` again gives the job that it started.
    Submit {
        token: u128,
        plan: Box<JobPlan>,
    },
    /// Answered by `Jobs`, oldest first.
    Jobs,
    /// Answered by `Workers`.
    Workers,
    /// Answered by `Status`.
    Status(JobId),
    /// Answered by a `Status` at once, then one about every 100 ms if it has changed. The last,
    /// sent without delay, shows the job ended.
    Watch(JobId),
    /// Answered by `Done` once the request is durable.
    Cancel(JobId),
    /// Answered by any number of `Logs`, then `Done`: at once, or with `follow` when the job ends.
    Logs {
        job: JobId,
        follow: bool,
    },
    /// Answered by any number of `Events`, then `Done`.
    Events(JobId),
    /// Answered by any number of `Attempts`, then `Done`.
    Attempts(JobId),
    /// Forgets a job that has ended. Answered by `Done` once that is durable.
    Delete(JobId),
    /// Fails the job over globally: all its tasks run again. Answered by `Done`.
    Restart(JobId),
    Stream(StreamRequest),
    /// Workers only. Followed by `size` raw bytes, and answered by `Done`. It takes the place of any
    /// earlier bundle of the `VERTEX/TASK`.
    PutBundle {
        job: JobId,
        task: String,
        size: u64,
    },
    /// Answered by `Blob`, which the bundle's raw bytes follow.
    GetBundle {
        job: JobId,
        task: String,
    },
    /// Answered by `Done` once the worker has been told. `Workers` shows how it gets on.
    Drain {
        worker: WorkerId,
        undo: bool,
    },
    /// Answered by `Done`, which shows that this AM leads and accepts the credential.
    Probe,
    /// Answered by `Tenants`, by name.
    Tenants,
    ChangeTenant(TenantName, Box<TenantChange>),
    /// Answered by `Usage`.
    Usage,
    /// Answered by any number of `Audit`, then `Done`: the `last` entries, oldest first.
    Audit {
        tenant: Option<TenantName>,
        last: u32,
    },
    /// Answered by `Profile`, which may be a second or so old.
    Profile(JobId),
    /// Answered by `Why`. Without a `transition`, its chain is what led to the job's state.
    Why {
        job: JobId,
        transition: Option<u64>,
    },
    /// Answered by `Changes` at once, with none, and then whenever jobs change their state.
    Changes,
    /// Answered by `SignedIn`.
    SignIn {
        valid_ms: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Refused(Failure),
    Done,
    /// No job may use the `store`, or the keys beside the AM's `identity` file.
    Joined {
        worker: WorkerId,
        epoch: u64,
        heartbeat_timeout_ms: u64,
        store: String,
        identity: Option<String>,
    },
    Blob {
        size: u64,
    },
    MissingBlobs(Vec<BlobHash>),
    Submitted(JobId),
    Jobs(Vec<JobStatus>),
    Workers(Vec<WorkerStatus>),
    Status(Box<JobStatus>),
    Logs(Vec<LogLine>),
    Events(Vec<Transition>),
    Attempts(Vec<AttemptStatus>),
    Stream(StreamResponse),
    Tenants(Vec<Tenant>),
    Usage(Vec<TenantUsage>),
    Audit(Vec<AuditEntry>),
    Profile(Arc<JobProfile>),
    Why(Explanation),
    Changes(Vec<JobChange>),
    SignedIn(Ticket),
}

/// Lets its holder use the HTTP API as the identity that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// Where the AM serves HTTP.
    pub url: String,
    pub token: String,
    pub expires_at_ms: u64,
}

impl Ticket {
    pub const LONGEST: std::time::Duration = std::time::Duration::from_secs(366 * 86_400);

    /// To a `page` of the UI. A browser sends what follows the `#` to no server.
    pub fn link(&self, page: &str) -> String {
        format!("{}/#/{page}?token={}", self.url, self.token)
    }
}
