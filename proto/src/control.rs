//! The conversation between the AM and a worker.
//!
//! A worker opens one stream, sends [`Request::Join`](crate::client::Request::Join) and gets
//! [`Response::Joined`](crate::client::Response::Joined). From then on that stream carries
//! [`ToWorker`] one way and [`FromWorker`] the other, in order. When it breaks, the AM counts the
//! worker as lost. The worker stops its attempts and calls without a report, keeps the edge data of
//! those that had succeeded, and joins again under a new id.

use crate::evidence::Leads;
use crate::plan::{EdgeId, JobPlan, OutputId};
use crate::status::{Duty, Holder, LogLine, Metrics};
use crate::stream::{Deployment, FromStream, Holding, Restore, StreamCall, TaskSnapshot, ToStream};
use crate::tenancy::{TenantName, Use};
use crate::{AttemptId, BlobHash, CallId, Failure, Fence, JobId, VertexId, WorkerId};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// The host name that splits' locality hints are matched against.
    pub host: String,
    /// Where other workers fetch shuffle data, as `HOST:PORT`.
    pub address: String,
    pub slots: u32,
    /// Drawn at random when the worker starts, and so the same for as long as it keeps its data.
    pub instance: u64,
    /// The jobs for which it kept edge data from an earlier registration. For each, the AM sends
    /// `OpenJob` if it still counts on that data, and `CloseJob` if not.
    pub jobs: Vec<JobId>,
    /// Workers of one zone are likely to fail together.
    pub zone: Option<String>,
    pub duty: Duty,
    /// The keyed state that it has from earlier registrations.
    pub copies: Vec<(JobId, Vec<Holding>)>,
    /// The one whose jobs alone it runs. The AM takes this from its credential.
    pub tenant: Option<TenantName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    /// Precedes every other message about the job on this stream, `CloseJob` aside. Edge data that
    /// the worker kept stays. Locations that it was told on an earlier stream do not.
    OpenJob {
        job: JobId,
        fence: Fence,
        plan: Arc<JobPlan>,
    },
    /// The job has ended: drop its attempts, calls and shuffle data, and report nothing more.
    CloseJob(JobId),
    /// Answered by exactly one [`Report::ended`] entry.
    Launch(Box<Launch>),
    /// Stop the attempt. An attempt that is unknown or has ended is ignored.
    Kill(AttemptId),
    /// News of where a vertex's finished tasks left their edge output, oldest first. A worker is
    /// told each piece once, however many consumers it runs, so a launch need not list producers.
    Locations {
        job: JobId,
        vertex: VertexId,
        /// Shared, because every worker that reads the vertex is sent the same.
        updates: Arc<[LocationUpdate]>,
    },
    /// No task will read this edge's data again: delete it.
    Release {
        job: JobId,
        edge: EdgeId,
    },
    CommitAnswer {
        attempt: AttemptId,
        answer: CommitAnswer,
    },
    /// Run an initializer or committer, outside the task slots. Answered by exactly one
    /// [`FromWorker::CallEnded`].
    Call {
        id: CallId,
        call: Arc<Call>,
    },
    /// Stop a call early, if it is still running.
    CancelCall(CallId),
    /// Returns a [`FromWorker::Heartbeat`]. The AM's shell sends it, not its core.
    HeartbeatAnswer {
        sent_ms: u64,
    },
    Stream {
        job: JobId,
        message: ToStream,
    },
    /// The job has ended, so its keyed state is of no more use. It need not be open.
    DropCopies(JobId),
    /// Begin to drain, or cease to. It comes from the shell, and is answered by [`FromWorker::Duty`].
    Drain(bool),
    /// It comes from the shell, and is answered by [`FromWorker::Compiled`].
    Compile {
        query: u64,
        plugins: Vec<BlobHash>,
    },
    /// For a dedicated worker: the fingerprints that its peers may have, each with the time at which it
    /// expires. It comes from the shell.
    Peers(Vec<(Arc<str>, u64)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Report(Report),
    /// An attempt has written all its sinks' records and asks to finish as its task's winner.
    MayCommit(AttemptId),
    CallEnded {
        id: CallId,
        result: Result<CallOutput, Failure>,
    },
    Logs {
        job: JobId,
        lines: Vec<LogLine>,
    },
    /// Sent five times in each heartbeat timeout, with the worker's own clock. The AM cannot count
    /// the worker as lost until a timeout after the last one that it answered was sent, so until
    /// then, and no longer, the worker may change an output.
    Heartbeat {
        sent_ms: u64,
    },
    Stream(FromStream),
    /// Sent at each change. The worker keeps this, so that it outlasts an AM.
    Duty(Duty),
    Compiled {
        query: u64,
        result: Result<(), Failure>,
    },
    /// For the jobs whose use has changed.
    Usage(Vec<(JobId, Use)>),
}

/// Sent when an attempt ends, and regularly while any runs. `progress` is applied first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub progress: Vec<(AttemptId, Progress)>,
    pub ended: Vec<(AttemptId, Outcome)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// How much of the input has been read, from 0 to 1.
    pub fraction: f32,
    /// Totals since the attempt began, which for a restored attempt count on from its snapshots'.
    pub metrics: Metrics,
    /// Rises whenever the attempt does any work. It has stalled if this stands still, or no report
    /// comes, while it is not `waiting`.
    pub steps: u64,
    /// It is waiting for its plugin, for a producer's location, or for leave to commit. Or it is
    /// waiting for records to come, or for room on a pipelined edge.
    pub waiting: bool,
    /// For a checkpointed task that has splits.
    pub holder: Option<Holder>,
    /// How far such a task is behind the ends of its Kafka partitions.
    pub lag_records: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded(Box<Produced>),
    Failed(Failure),
    /// The attempt stopped because it could not read what `producer` had written.
    InputLost {
        producer: AttemptId,
        /// The producer's worker itself said that the data is gone or damaged. Otherwise that
        /// worker could not be reached, which may be the consumer's own trouble.
        certain: bool,
        failure: Failure,
    },
    /// The answer to [`ToWorker::Kill`].
    Killed,
    /// A pipelined edge to or from another worker broke, and no `Kill` came to explain it.
    /// The region must start again, though this attempt is not at fault.
    PeerLost(Failure),
    /// Like `Failed`, where the processor is to blame.
    PluginFailed {
        failure: Failure,
        leads: Arc<Leads>,
        /// It has come nearer to setting a record aside, so the task starts again at no cost.
        is_excused: bool,
    },
    /// It never started, since those before it in its [convoy](Launch::convoy) took too long.
    Returned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Produced {
    pub metrics: Metrics,
    /// One for each edge out of the vertex. That of a pipelined edge gives only `bytes`.
    pub edges: Vec<EdgeSummary>,
    pub staged: Vec<(OutputId, StagedFile)>,
    /// For the initializers that wait for this vertex.
    pub events: Vec<Vec<u8>>,
    /// From a checkpointed task, which asks no leave to commit and lists its files here and not in
    /// `staged`. It stands for the task in every checkpoint that the attempt did not answer.
    pub last: Option<Box<TaskSnapshot>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EdgeSummary {
    pub edge: EdgeId,
    pub bytes: u64,
    /// Covers every record and its partition, in any order. Two attempts of a task with the same
    /// checksum can stand in for each other.
    pub checksum: u64,
    /// For a range edge, evenly spaced keys in ascending order.
    pub samples: Vec<KeySample>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySample {
    /// The start of a key.
    pub key: Vec<u8>,
    /// How many bytes of records the sample stands for.
    pub weight: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    /// Relative to the output's path.
    pub path: String,
    pub vertex: VertexId,
    pub task: u32,
    pub size: u64,
    pub records: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    pub fence: Fence,
    /// How many tasks the vertex has.
    pub parallelism: u32,
    /// What to read of the vertex's own input.
    pub splits: Arc<[Split]>,
    /// For each edge into the vertex, in plan order, how many tasks its producer has. The attempt
    /// waits for [`ToWorker::Locations`] to name those that it needs.
    pub producers: Vec<u32>,
    /// For each edge out of the vertex, in plan order, how many tasks its consumer has.
    /// It is 1 where the route does not [partition at the producer], but for a pipelined broadcast.
    ///
    /// [partition at the producer]: crate::plan::Route::partitions_at_producer
    pub consumers: Vec<u32>,
    /// The partitions that this task reads from edges that partition at the producer: its own
    /// index alone, unless the vertex has fewer tasks than its producers were told.
    pub partitions: Range<u32>,
    /// The keys that this task reads from range edges.
    pub keys: KeyRange,
    /// Present if the vertex has a pipelined edge.
    pub deployment: Option<Arc<Deployment>>,
    /// Present if the vertex is checkpointed. Its splits are then in here, and not in `splits`.
    pub restore: Option<Restore>,
    /// Present if the task's processor has failed before.
    pub leads: Option<Arc<Leads>>,
    /// The job's attempts with the same number here share one slot, and run one after another.
    pub convoy: Option<u64>,
}

/// Keys from `start` up to but not including `end`, in byte order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    /// Absent for no upper bound.
    pub end: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Split {
    /// The records of a file that start in `start..end`. `path` is absolute.
    File {
        path: String,
        start: u64,
        end: u64,
        version: String,
    },
    Opaque {
        label: String,
        bytes: Vec<u8>,
    },
    Partition(Partition),
}

/// Part of a Kafka partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
    /// The first offset, or the earliest that there is.
    pub start: Option<i64>,
    /// The offset after the last.
    pub end: Option<i64>,
}

/// The input of one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskInput {
    pub splits: Arc<[Split]>,
    /// Hosts that are close to the data.
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocationUpdate {
    pub task: u32,
    /// Absent when the output that was announced earlier is no longer valid.
    pub location: Option<Location>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The number of the attempt that wrote the output.
    pub attempt: u32,
    pub worker: WorkerId,
    /// Tells that worker from a later process at the same address.
    pub instance: u64,
    pub address: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitAnswer {
    Yes,
    /// Another attempt holds the grant. The asker waits and asks again; it is killed if that wins.
    No,
    /// The AM does not yet know that this attempt runs.
    AskAgain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// `slots` is the cluster's total.
    Initialize {
        vertex: VertexId,
        slots: u32,
        /// What the vertices in the input's `after` sent, ordered by vertex, then task.
        events: Vec<InputEvent>,
        /// The input is followed, and has been listed before.
        again: bool,
    },
    /// Ask the vertex's manager what to do next.
    Manage {
        vertex: VertexId,
        view: ManagerView,
    },
    /// Safe to repeat, as it is after a restart.
    Setup(OutputId),
    /// Find which files that were staged under an earlier AM are no longer whole.
    Recover {
        output: OutputId,
        files: Vec<StagedFile>,
    },
    /// `files` are ordered by vertex, then task.
    Prepare {
        output: OutputId,
        files: Vec<StagedFile>,
    },
    Commit {
        output: OutputId,
        files: Vec<StagedFile>,
        prepared: Vec<u8>,
    },
    Abort(OutputId),
    Stream(StreamCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CallOutput {
    /// From `Initialize`. An input with a `limit` has already been merged into one task.
    Tasks(Vec<TaskInput>),
    /// From `Prepare`.
    Prepared(Vec<u8>),
    /// From `Manage`.
    Managed(ManagerOrders),
    /// From `Recover`: positions in its `files`.
    Missing(Vec<u32>),
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputEvent {
    pub vertex: VertexId,
    pub task: u32,
    pub payload: Vec<u8>,
}

/// What a vertex manager is told. It is called once every source has a final parallelism, and again
/// after a source's task or one of its own succeeds, until all its tasks are released. News that
/// arrives during a call makes one further call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerView {
    pub parallelism: u32,
    /// False once a task has been released, and where an input or a forward edge sets the number.
    pub resizable: bool,
    pub released: u32,
    pub succeeded: u32,
    /// The cluster's total.
    pub slots: u32,
    /// One for each edge into the vertex, in plan order.
    pub sources: Vec<SourceProgress>,
    /// What the last call returned. Empty at first, and perhaps again after an AM restarts.
    pub state: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceProgress {
    pub tasks: u32,
    pub succeeded: u32,
    /// What the tasks that succeeded wrote to the edge.
    pub bytes: u64,
}

/// A manager's answer, unchecked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerOrders {
    /// From 1 to the present parallelism. Applied before `release`.
    pub parallelism: Option<u32>,
    /// Tasks that may start. Naming one twice is harmless.
    pub release: Vec<Range<u32>>,
    pub state: Vec<u8>,
}

impl std::fmt::Display for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File { path, start, end, .. } => write!(f, "{path} (bytes {start}..{end})"),
            Self::Opaque { label, .. } => f.write_str(label),
            Self::Partition(Partition { topic, number, .. }) => {
                write!(f, "partition {number} of the topic `{topic}`")
            }
        }
    }
}
