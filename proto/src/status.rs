//! What users are shown. These types are also the `--json` output, so their field names are public.

mod accumulator;
mod profile;
mod stream;

pub use accumulator::Accumulator;
pub use profile::{
    Bar, Explanation, Finding, Graph, GraphEdge, GraphVertex, Holder, JobChange, JobProfile, Load,
    Setback, Spread, VertexProfile, WorkerTimeline,
};
pub use stream::{CheckpointState, CheckpointStatus, SavepointStatus, StandbyStatus, StreamStatus};

use crate::tenancy::TenantName;
use crate::{Failure, JobId, WorkerId, limits};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub name: String,
    pub state: State,
    /// Milliseconds since the Unix epoch, like every field that ends in `_at_ms`.
    pub submitted_at_ms: u64,
    pub ended_at_ms: Option<u64>,
    /// What the job needs before it can go on, such as "a worker to join".
    pub waiting_for: Option<String>,
    /// The first cause of a job that did not, or will not, succeed.
    pub failure: Option<Failure>,
    pub vertices: Vec<VertexStatus>,
    /// The folders that the job writes.
    pub outputs: Vec<OutputStatus>,
    pub priority: i32,
    /// The global version, which rises at each global failover and when the job is stopped.
    pub version: u32,
    /// How many failovers, local or global, the restart strategy has counted.
    pub restarts: u32,
    /// When the job last entered each state that it has been in.
    pub entered_at_ms: BTreeMap<State, u64>,
    /// The distinct causes of failed attempts, the earliest first, up to a limit.
    pub causes: Vec<Cause>,
    /// The workers that this job's tasks avoid.
    pub blacklisted: Vec<WorkerId>,
    /// Present for a streaming job.
    pub stream: Option<StreamStatus>,
    /// Absent for the admin's jobs.
    pub tenant: Option<TenantName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// As it first occurred.
    pub failure: Failure,
    pub attempts: u32,
}

/// One attempt in a job's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptStatus {
    pub vertex: String,
    pub task: u32,
    pub attempt: u32,
    pub state: String,
    pub worker: Option<WorkerId>,
    /// It was started beside a straggler.
    pub speculative: bool,
    /// When it entered each state that it has been in.
    pub entered_at_ms: BTreeMap<String, u64>,
    /// Why it failed or was killed.
    pub reason: Option<String>,
}

/// The state of a job or a vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// A vertex that has not been given tasks yet.
    Initializing,
    Running,
    /// A job whose attempts are being stopped, or that is waiting, before all its tasks run again.
    Restarting,
    Committing,
    /// A job that is taking its last checkpoint, or stopping its attempts, to be `suspended`.
    Suspending,
    /// A job that runs nothing until it is resumed. It keeps its outputs and checkpoints.
    Suspended,
    /// A job that is changing its plan, until the new one has taken a checkpoint.
    Upgrading,
    /// On its way to `failed`, `killed` or `error`.
    Stopping,
    Succeeded,
    Failed,
    Killed,
    /// Ended by a fault in Heddle itself.
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VertexStatus {
    pub name: String,
    pub state: State,
    /// Absent until it is decided.
    pub parallelism: Option<u32>,
    pub running_tasks: u32,
    pub succeeded_tasks: u32,
    pub failed_attempts: u32,
    pub killed_attempts: u32,
    pub speculative_attempts: u32,
    /// From 0 to 1.
    pub progress: f32,
    pub started_at_ms: Option<u64>,
    pub ended_at_ms: Option<u64>,
    /// Over one attempt of each task: the winner, or else one that is running.
    pub metrics: Metrics,
    /// How far a stream's running tasks are behind the ends of their Kafka partitions.
    pub input_lag_records: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputStatus {
    pub path: String,
    pub committed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metrics {
    pub records_in: u64,
    pub bytes_in: u64,
    pub records_out: u64,
    pub bytes_out: u64,
    /// Shuffle data read from the same worker.
    pub local_bytes: u64,
    /// Shuffle data received from other workers, as it travelled.
    pub remote_bytes: u64,
    /// Shuffle data written to disk.
    pub spilled_bytes: u64,
    /// How much mail the task's mailbox ran, and how long that mail had waited.
    pub mails: u64,
    pub mail_wait_us: u64,
    pub max_mail_wait_us: u64,
    /// The plugin's own counters.
    pub counters: BTreeMap<String, i64>,
    pub accumulators: BTreeMap<String, Accumulator>,
    /// How long the task waited for room on pipelined edges.
    pub blocked_ms: u64,
    /// A checkpointed task's watermark, once it has one. For a vertex, the least of its tasks'.
    pub watermark: Option<i64>,
    /// The records that went to the vertex's dead-letter output.
    pub dead_letters: u64,
    /// Since its plugin was opened. Of that it used `cpu_ms`, and waited `idle_ms` for input.
    pub running_ms: u64,
    pub cpu_ms: u64,
    pub idle_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub id: WorkerId,
    pub host: String,
    pub address: String,
    pub slots: u32,
    pub busy_slots: u32,
    pub joined_at_ms: u64,
    pub zone: Option<String>,
    pub state: Duty,
    /// The one that it is dedicated to.
    pub tenant: Option<TenantName>,
}

/// Only a worker that is serving is given tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    #[default]
    Serving,
    /// Its streaming tasks move once others have room for them.
    Draining,
    /// It is about to exit, so they stop at a checkpoint even if none has.
    Leaving,
    /// It runs nothing, and holds no data that is still to be read.
    Drained,
}

impl Duty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Leaving => "leaving",
            Self::Drained => "drained",
        }
    }
}

/// One change of state, with the event that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transition {
    /// The number of the event.
    pub id: u64,
    /// The latest earlier transition in the chain of events that led to this one, by its `id`.
    /// Absent where the chain began outside the AM, as a submission or a worker's report does.
    pub cause: Option<u64>,
    pub at_ms: u64,
    /// `job`, `vertex NAME`, `task NAME/3`, `attempt NAME/3.0` or `output PATH`.
    pub entity: String,
    pub event: String,
    pub from: String,
    pub to: String,
    /// More about the event, such as the worker or the failure.
    pub detail: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    pub at_ms: u64,
    pub level: Level,
    /// `VERTEX/TASK.ATTEMPT`, or the initializer or committer that wrote it.
    pub source: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warning,
    Error,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Killed | Self::Error)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Initializing => "initializing",
            Self::Running => "running",
            Self::Restarting => "restarting",
            Self::Committing => "committing",
            Self::Suspending => "suspending",
            Self::Suspended => "suspended",
            Self::Upgrading => "upgrading",
            Self::Stopping => "stopping",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
            Self::Error => "error",
        }
    }
}

impl Metrics {
    /// Counters past [`limits::COUNTERS`] names are left out.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::wrapping_add, i64::wrapping_add);
        self.max_mail_wait_us = self.max_mail_wait_us.max(other.max_mail_wait_us);
        self.watermark = self.watermark.into_iter().chain(other.watermark).min();
        for (name, theirs) in &other.accumulators {
            if let Some(mine) = self.accumulators.get_mut(name) {
                mine.merge(theirs);
            } else if self.accumulators.len() < limits::ACCUMULATORS {
                self.accumulators.entry(name.clone()).or_default().merge(theirs);
            }
        }
    }

    /// Takes back an earlier [`add`](Self::add). The maximum, the watermark and the accumulators
    /// cannot be taken back, and stay.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::wrapping_sub, i64::wrapping_sub);
    }

    fn combine(&mut self, other: &Self, total: fn(u64, u64) -> u64, count: fn(i64, i64) -> i64) {
        for (mine, theirs) in [
            (&mut self.records_in, other.records_in),
            (&mut self.bytes_in, other.bytes_in),
            (&mut self.records_out, other.records_out),
            (&mut self.bytes_out, other.bytes_out),
            (&mut self.local_bytes, other.local_bytes),
            (&mut self.remote_bytes, other.remote_bytes),
            (&mut self.spilled_bytes, other.spilled_bytes),
            (&mut self.blocked_ms, other.blocked_ms),
            (&mut self.dead_letters, other.dead_letters),
            (&mut self.running_ms, other.running_ms),
            (&mut self.cpu_ms, other.cpu_ms),
            (&mut self.idle_ms, other.idle_ms),
            (&mut self.mails, other.mails),
            (&mut self.mail_wait_us, other.mail_wait_us),
        ] {
            *mine = total(*mine, theirs);
        }
        for (name, &amount) in &other.counters {
            if let Some(mine) = self.counters.get_mut(name) {
                *mine = count(*mine, amount);
            } else if self.counters.len() < limits::COUNTERS {
                self.counters.insert(name.clone(), count(0, amount));
            }
        }
    }
}
