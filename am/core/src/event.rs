//! Events: the only way that anything in the core changes.

use crate::admission::AdmissionEvent;
use crate::machine::{AttemptEvent, CallEvent, JobEvent, OutputEvent, TaskEvent, VertexEvent};
use crate::progress::ProgressEvent;
use crate::run::Opening;
use crate::scheduler::SchedulerEvent;
use crate::{Effect, RequestId};
use heddle_proto::plan::OutputId;
use heddle_proto::{AttemptId, Failure, JobId, VertexId, WorkerId};

pub(crate) enum Event {
    Admission(AdmissionEvent),
    Scheduler(SchedulerEvent),
    Progress(ProgressEvent),
    /// Creates the job's machines.
    Open(Box<Opening>),
    /// Drops an ended job.
    Forget(JobId),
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
    WorkerLost(WorkerId),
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
            Self::Admission(_) | Self::Scheduler(_) | Self::Progress(_) | Self::Forget(_) => None,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Admission(event) => event.into(),
            Self::Scheduler(event) => event.into(),
            Self::Progress(event) => event.into(),
            Self::Open(_) => "open",
            Self::Forget(_) => "forget",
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
            Self::WorkerLost(_) => "worker-lost",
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

    pub(crate) fn reply(&mut self, request: RequestId, result: Result<JobId, Failure>) {
        self.effects.push(Effect::Reply { request, result });
    }
}
