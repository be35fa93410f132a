//! What goes into the core and what comes out.

use crate::Fact;
use heddle_proto::control::{FromWorker, ToWorker, WorkerInfo};
use heddle_proto::plan::{EdgeId, JobPlan, OutputId};
use heddle_proto::status::State;
use heddle_proto::stream::{Checkpoint, CheckpointId, Rescale, StoredFile};
use heddle_proto::tenancy::{Quotas, TenantName};
use heddle_proto::{AttemptId, Failure, JobId, VertexId, WorkerId};
use std::collections::BTreeSet;
use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Higher than that of every earlier AM on the same store.
    pub epoch: u64,
    /// With 1, jobs share the central lane. With more, up to [`Config::MAX_JOB_LANES`], they are
    /// spread by id over that many lanes of their own.
    pub job_lanes: usize,
    /// A lane warns when its queue reaches this depth, and again at each doubling.
    pub deep_queue: usize,
    /// A lane warns when one event takes this long.
    pub slow_handler_ms: u64,
    /// How many transitions each job keeps. Those of tasks and attempts are dropped first.
    pub transitions: usize,
    /// How many ended attempts each job keeps. Those that succeeded are dropped first.
    pub attempts: usize,
    /// How many ended jobs are kept. The tenant that has the most loses its oldest first.
    pub ended_jobs: usize,
    /// A job is also forgotten this long after it ended.
    pub retain_ms: Option<u64>,
    /// How long recovered work waits for its worker to come back, before it is done again.
    pub reattach_ms: u64,
    /// The caller reports a dead worker as lost within this time.
    pub heartbeat_timeout_ms: u64,
    /// The folder that holds a [folder](Config::checkpoint_folder) for each streaming job, as
    /// workers reach it, with no trailing `/`.
    pub checkpoints: String,
    pub convoys: ConvoyPolicy,
}

/// When short attempts are given one slot together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvoyPolicy {
    /// How long a convoy should take.
    pub length_ms: u64,
    /// A convoy is only so large that every slot could have this many more like it.
    pub rounds_left: u64,
}

impl Default for ConvoyPolicy {
    fn default() -> Self {
        Self { length_ms: 8, rounds_left: 16 }
    }
}

impl Config {
    pub const MAX_JOB_LANES: usize = 62;

    /// Where a job's tasks keep their checkpoint files. The core never touches it. The caller
    /// [sweeps](Effect::Sweep) it, and deletes it once the job is [forgotten](Effect::JobForgotten).
    pub fn checkpoint_folder(&self, job: JobId) -> String {
        format!("{}/{job}", self.checkpoints)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            epoch: 1,
            convoys: ConvoyPolicy::default(),
            job_lanes: 1,
            deep_queue: 100_000,
            slow_handler_ms: 1_000,
            transitions: 10_000,
            attempts: 2_000,
            ended_jobs: 1_000,
            retain_ms: None,
            reattach_ms: 10_000,
            heartbeat_timeout_ms: 5_000,
            checkpoints: "checkpoints".to_owned(),
        }
    }
}

/// Chosen by the caller, to match an [`Effect::Reply`] with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// `job` is a fresh random id. The core checks the plan; the caller, that it has the blobs.
    /// The reply names the job, which is an earlier one if `token` has been seen before.
    Submit {
        request: RequestId,
        job: JobId,
        token: u128,
        plan: Arc<JobPlan>,
    },
    /// Like `Submit`, for a streaming job that starts from `checkpoint` and retains it at first.
    /// The caller has put its files in the new job's [folder](Config::checkpoint_folder), and deletes
    /// that unless the reply names `job`. State that does not fit the plan is refused with
    /// `STATE_MISMATCH`, unless `drop_state` is set.
    SubmitFrom {
        request: RequestId,
        job: JobId,
        token: u128,
        plan: Arc<JobPlan>,
        checkpoint: Arc<Checkpoint>,
        drop_state: bool,
    },
    /// Answered once the job is durably suspended and none of its attempts runs, so at once if it
    /// already is. A streaming job whose tasks all run first takes and commits a checkpoint that
    /// closes every file. A job that is stopping, has ended, or has decided its last commit refuses
    /// with `TOO_LATE`.
    Suspend {
        request: RequestId,
        job: JobId,
    },
    /// Answered once that is durable. A job that is not suspended refuses with `WRONG_STATE`, or with
    /// `TOO_LATE` if it has ended. Only a streaming job takes a `rescale`, or a `plan` other than its
    /// own. The core checks the plan as for `SubmitFrom`; the caller, that it has the blobs.
    Resume {
        request: RequestId,
        job: JobId,
        plan: Option<Arc<JobPlan>>,
        rescale: Vec<Rescale>,
        drop_state: bool,
    },
    /// Answered once the new plan has completed a checkpoint, or with its failure once the job has gone
    /// back to the old one. The core checks the plan as for `Resume`, and that the cluster has room
    /// for it. The `token` of the job's latest upgrade gives that one's outcome.
    Upgrade {
        request: RequestId,
        job: JobId,
        token: u128,
        plan: Arc<JobPlan>,
        drop_state: bool,
    },
    /// Asks for a checkpoint to keep as a savepoint: a new one that closes every file, or the latest
    /// of a job that is suspended or has ended. Answered by [`Effect::Save`], or else refused by an
    /// [`Effect::Reply`].
    Save {
        request: RequestId,
        job: JobId,
    },
    /// Succeeds for a job that is already stopping or killed. Any other job that has ended, or has
    /// decided to commit, refuses with `TOO_LATE`.
    Cancel {
        request: RequestId,
        job: JobId,
    },
    /// Forgets a job that has ended. Any other is refused with `STILL_RUNNING`.
    Delete {
        request: RequestId,
        job: JobId,
    },
    /// Fails the job over globally. One that is stopping, has ended, or has begun to commit an
    /// output refuses with `TOO_LATE`.
    Restart {
        request: RequestId,
        job: JobId,
    },
    /// Fails a job for its tenant's sake, unless it has decided its last commit. It has no answer.
    Expel {
        job: JobId,
        failure: Failure,
    },
    /// Replaces the weight, slots and memory that the tenant's plans give.
    Quotas {
        tenant: TenantName,
        quotas: Quotas,
    },
    /// The caller numbers workers, and never uses a number twice. An earlier worker with the same
    /// `instance` counts as lost.
    WorkerJoined {
        worker: WorkerId,
        info: WorkerInfo,
    },
    WorkerLost(WorkerId),
    /// The core ignores logs, usage, heartbeats and answers about state, which are the caller's.
    FromWorker {
        worker: WorkerId,
        message: FromWorker,
    },
    /// An error must mean that the fact is certainly not in the journal, and that every earlier one
    /// without a receipt is. A caller that cannot tell must exit, and leave the question to recovery.
    Journaled {
        receipt: Receipt,
        result: Result<(), Failure>,
    },
    Timer(Timer),
}

/// Work for the caller, to be started in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Drop the message if the worker is gone.
    Send { worker: WorkerId, message: ToWorker },
    /// Append the fact, after all earlier ones. If there is a receipt, answer with
    /// [`Input::Journaled`] once it is durable. See [`Fact::is_urgent`] for how soon.
    Journal { fact: Fact, receipt: Option<Receipt> },
    /// The one answer to an input that has a `request`.
    Reply { request: RequestId, result: Result<JobId, Failure> },
    /// Answer with [`Input::Timer`]. A late one does nothing, and [`Timer::topic`] says which need
    /// not be kept.
    StartTimer { after_ms: u64, timer: Timer },
    /// The job's status now shows this state, which is not an end.
    JobChanged(JobId, State),
    /// The job's status now shows it ended, and its output paths are free.
    JobEnded(JobId),
    /// The job is no longer known, so its logs, facts and checkpoint folder may be deleted.
    JobForgotten(JobId),
    /// The answer to [`Input::Save`], in place of a reply. The checkpoint's output is committed. Its
    /// files are in the job's folder until a later `Sweep`, which must wait until they are safe.
    Save { request: RequestId, job: JobId, checkpoint: Arc<Checkpoint> },
    /// Follows each committed checkpoint, and a streaming job's end. It needs no answer, and a later
    /// one for the same job makes it needless.
    Sweep(Sweep),
    /// For the AM's own log.
    Warn(Warning),
}

/// Which files of a job's [checkpoint folder](Config::checkpoint_folder) may be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    pub job: JobId,
    /// Oldest first.
    pub retained: Vec<Arc<Checkpoint>>,
    /// Of finished tasks, for checkpoints to come.
    pub spared: Vec<StoredFile>,
    /// Files that are named for a later checkpoint may be in use.
    pub up_to: CheckpointId,
}

impl Sweep {
    /// A test of whether the file with this name may be deleted, now or at any later time.
    pub fn garbage(&self) -> impl Fn(&str) -> bool {
        let listed = self.retained.iter().flat_map(|checkpoint| checkpoint.files());
        let kept: BTreeSet<_> = listed.chain(&self.spared).map(|file| file.name.as_str()).collect();
        move |name| {
            StoredFile::checkpoint_in(name).is_some_and(|id| id <= self.up_to)
                && !kept.contains(name)
        }
    }
}

/// Names a journal write. Hand it back unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) job: JobId,
    pub(crate) subject: Subject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Submission,
    Stop,
    /// For one output, or for all of the job's.
    Decision(Option<OutputId>),
    Commit,
    Restart,
    /// That a suspension begins or ends.
    Suspension,
    Upgrade,
    Number,
    Listing,
    Checkpoint,
    Release {
        vertex: VertexId,
        edge: EdgeId,
        number: u32,
    },
    End,
    Deletion(RequestId),
}

/// Names a wait. Hand it back unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub(crate) job: JobId,
    pub(crate) purpose: Purpose,
}

/// What a timer is about, within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Topic(Discriminant<Purpose>, VertexId, u32);

impl Timer {
    /// Present for the waits whose length a plan sets, which may be weeks. Such a timer is needless
    /// once a later one has the same job and topic, or the job has [ended](Effect::JobEnded).
    pub fn topic(&self) -> Option<(JobId, Topic)> {
        use Purpose::*;
        let (vertex, task) = match self.purpose {
            Retry { attempt, .. } => (attempt.task.vertex, attempt.task.index),
            RegionDelay { vertex, task, .. } => (vertex, task),
            Discover { vertex, .. } => (vertex, 0),
            DelayOver(_) | CheckpointDue(_) | CheckpointOverdue(_) | TrialOver(_) | SlotTimeout => {
                (0, 0)
            }
            RepeatCommit(_) | GiveUpCall(_) | Abandon | GiveUpKill(_) | Relax(_) | Announce(_)
            | WishDue | Regroup(_) | Reattach | HoldersAwaited | ReviewPlacement | Inspect
            | Expire | Rebalance => return None,
        };
        Some((self.job, Topic(discriminant(&self.purpose), vertex, task)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    RepeatCommit(OutputId),
    /// For the call with this number.
    GiveUpCall(u32),
    Abandon,
    /// For a local failover that began under this version.
    Retry {
        attempt: AttemptId,
        version: u32,
    },
    /// For the global failover to this version.
    DelayOver(u32),
    GiveUpKill(AttemptId),
    Relax(AttemptId),
    Announce(VertexId),
    /// These four name the time that they were set for.
    RegionDelay {
        vertex: VertexId,
        task: u32,
        at_ms: u64,
    },
    Discover {
        vertex: VertexId,
        at_ms: u64,
    },
    CheckpointDue(u64),
    CheckpointOverdue(u64),
    WishDue,
    /// For the request for slots with this number.
    Regroup(u64),
    Reattach,
    HoldersAwaited,
    ReviewPlacement,
    /// For the plan that began under this version.
    TrialOver(u32),
    SlotTimeout,
    Inspect,
    Expire,
    Rebalance,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    DeepQueue {
        lane: Lane,
        depth: usize,
    },
    SlowHandler {
        lane: Lane,
        event: &'static str,
        took_ms: u64,
    },
    /// Trouble that the job's outcome may not show, such as an abort that failed.
    Job {
        job: JobId,
        failure: Failure,
    },
}

/// A queue of events that are handled one at a time, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub(crate) u8);

impl Lane {
    /// Admission and scheduling, and every job unless jobs have lanes of their own.
    pub const CENTRAL: Self = Self(0);
    /// Progress reports, which are many and must not delay anything else.
    pub const PROGRESS: Self = Self(1);

    /// The lane's position in [`Core::lanes`](crate::Core::lanes).
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A set of lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes(u64);

impl Lanes {
    pub(crate) fn insert(&mut self, lane: Lane) {
        self.0 |= 1 << lane.0;
    }
}

impl Iterator for Lanes {
    type Item = Lane;

    fn next(&mut self) -> Option<Lane> {
        let lowest = (self.0 != 0).then(|| Lane(self.0.trailing_zeros() as u8))?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}

/// What came of one [`Core::run`](crate::Core::run).
#[derive(Debug, Default)]
#[must_use]
pub struct Turn {
    pub effects: Vec<Effect>,
    /// The lanes that now have events to run. They include this one if it has more.
    pub wake: Lanes,
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CENTRAL => f.write_str("the central lane"),
            Self::PROGRESS => f.write_str("the progress lane"),
            Self(number) => write!(f, "job lane {}", number - 1),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeepQueue { lane, depth } => write!(f, "{depth} events are waiting on {lane}"),
            Self::SlowHandler { lane, event, took_ms } => {
                write!(f, "the event `{event}` held up {lane} for {took_ms} ms")
            }
            // Escaped, because the text may come from a plugin.
            Self::Job { job, failure } => write!(f, "job {job}: {:?}", failure.to_string()),
        }
    }
}
