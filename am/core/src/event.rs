//! Events: the only way that anything in the core changes.

use crate::admission::AdmissionEvent;
use crate::api::Purpose;
use crate::machine::{
    AttemptEvent, CallEvent, JobEvent, OutputEvent, RegionEvent, TaskEvent, VertexEvent,
};
use crate::progress::{ProgressEvent, Sighting};
use crate::run::Opening;
use crate::scheduler::{Contact, SchedulerEvent};
use crate::{Effect, RequestId, Timer};
use heddle_proto::control::ToWorker;
use heddle_proto::plan::{JobPlan, OutputId};
use heddle_proto::{AttemptId, Failure, JobId, VertexId, WorkerId};
use std::sync::Arc;

pub(crate) enum Event {
    Admission(AdmissionEvent),
    Scheduler(SchedulerEvent),
    Progress(ProgressEvent),
    /// Creates the job's machines.
    Open(Box<Opening>),
    /// Drops an ended job, and then answers the request for that.
    Forget(JobId, Option<RequestId>),
    Job(JobId, InJob),
}

/// An event for one of a job's machines.
pub(crate) enum InJob {
    Job(JobEvent),
    Vertex(VertexId, VertexEvent),
    Task {
        vertex: VertexId,
        index: u32,
        event: TaskEvent,
    },
    Attempt {
        vertex: VertexId,
        index: u32,
        number: u32,
        event: AttemptEvent,
    },
    Output(OutputId, OutputEvent),
    Call(CallEvent),
    Regions(RegionEvent),
    /// Replaces the machines of a streaming job that runs nothing with those for this plan.
    Replan(Arc<JobPlan>),
    WorkerLost(WorkerId),
    /// A worker has joined with edge data from an earlier registration.
    WorkerBack(Contact),
    /// The worker's attempts must move to others.
    Blacklisted(WorkerId),
    /// This many of the job's slots were lent, and are wanted back.
    Preempt(u32),
    Inspected(Vec<Sighting>),
    /// The journal has answered for the job's last fact.
    EndRecorded(Result<(), Box<Failure>>),
}

pub(crate) struct Envelope {
    pub(crate) event: Event,
    /// The latest transition of the same job in the chain that led here.
    pub(crate) cause: Option<u64>,
}

/// What a handler has to say.
#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) events: Vec<Envelope>,
    /// These wait until the lane has no other consequence of its present input left.
    pub(crate) at_rest: Vec<Envelope>,
    /// These wait behind the lane's inputs, so that one of them can answer for many.
    pub(crate) deferred: Vec<Event>,
    pub(crate) effects: Vec<Effect>,
}

impl Event {
    pub(crate) fn attempt(id: AttemptId, event: AttemptEvent) -> Self {
        let (vertex, index, number) = (id.task.vertex, id.task.index, id.number);
        Self::Job(id.task.job, InJob::Attempt { vertex, index, number, event })
    }

    pub(crate) fn job(job: JobId, event: JobEvent) -> Self {
        Self::Job(job, InJob::Job(event))
    }

    pub(crate) fn culprit(&self) -> Option<JobId> {
        match self {
            Self::Job(job, _) => Some(*job),
            Self::Open(opening) => Some(opening.job),
            Self::Admission(_) | Self::Scheduler(_) | Self::Progress(_) | Self::Forget(..) => None,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Admission(event) => event.into(),
            Self::Scheduler(event) => event.into(),
            Self::Progress(event) => event.into(),
            Self::Open(_) => "open",
            Self::Forget(..) => "forget",
            Self::Job(_, event) => event.name(),
        }
    }
}

impl InJob {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Job(event) => event.into(),
            Self::Vertex(_, event) => event.into(),
            Self::Task { event, .. } => event.into(),
            Self::Attempt { event, .. } => event.into(),
            Self::Output(_, event) => event.into(),
            Self::Call(event) => event.into(),
            Self::Regions(event) => event.into(),
            Self::Replan(_) => "replan",
            Self::WorkerLost(_) => "worker-lost",
            Self::WorkerBack(_) => "worker-back",
            Self::Blacklisted(_) => "blacklisted",
            Self::Preempt(_) => "preempt",
            Self::Inspected(_) => "inspected",
            Self::EndRecorded(_) => "end-recorded",
        }
    }
}

impl From<Event> for Envelope {
    fn from(event: Event) -> Self {
        Self { event, cause: None }
    }
}

impl Outbox {
    pub(crate) fn tell(&mut self, event: Event) {
        self.events.push(event.into());
    }

    pub(crate) fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.effects.push(Effect::Send { worker, message });
    }

    pub(crate) fn start_timer(&mut self, job: JobId, after_ms: u64, purpose: Purpose) {
        self.effects.push(Effect::StartTimer { after_ms, timer: Timer { job, purpose } });
    }

    pub(crate) fn reply(&mut self, request: RequestId, result: Result<JobId, Failure>) {
        self.effects.push(Effect::Reply { request, result });
    }
}
