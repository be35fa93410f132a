//! What a machine can see and say while it handles an event.

use super::{
    AttemptEvent, CallEvent, JobEvent, Layout, Links, OutputEvent, RegionEvent, StreamEvent,
    TaskEvent, VertexEvent,
};
use crate::api::{Purpose, Subject};
use crate::event::{Event, InJob, Outbox};
use crate::scheduler::SchedulerEvent;
use crate::{Config, Effect, Ending, Fact, Receipt, Step, Warning};
use heddle_proto::control::ToWorker;
use heddle_proto::plan::OutputId;
use heddle_proto::{AttemptId, Failure, JobId, TaskId, VertexId, WorkerId};

pub(crate) struct Context<'a> {
    pub(crate) job: JobId,
    pub(crate) now_ms: u64,
    pub(crate) submitted_at_ms: u64,
    pub(crate) config: &'a Config,
    pub(crate) layout: &'a Layout,
    pub(crate) links: &'a mut Links,
    /// How many more tasks the job may have.
    pub(crate) tasks_left: &'a mut u32,
    pub(crate) out: &'a mut Outbox,
    /// Logged with the transition, if the event makes one.
    pub(crate) detail: Option<Detail>,
}

pub(crate) enum Detail {
    Worker(WorkerId),
    Text(String),
}

impl Context<'_> {
    pub(super) fn tell_job(&mut self, event: JobEvent) {
        self.tell(InJob::Job(event));
    }

    pub(crate) fn tell_vertex(&mut self, vertex: VertexId, event: VertexEvent) {
        self.tell(InJob::Vertex(vertex, event));
    }

    pub(crate) fn tell_task(&mut self, vertex: VertexId, index: u32, event: TaskEvent) {
        self.tell(InJob::Task { vertex, index, event });
    }

    pub(crate) fn tell_attempt(&mut self, attempt: AttemptId, event: AttemptEvent) {
        self.out.tell(Event::attempt(attempt, event));
    }

    pub(super) fn tell_output(&mut self, output: OutputId, event: OutputEvent) {
        self.tell(InJob::Output(output, event));
    }

    pub(super) fn tell_regions(&mut self, event: RegionEvent) {
        self.tell(InJob::Regions(event));
    }

    pub(super) fn tell_stream(&mut self, event: StreamEvent) {
        self.tell_job(JobEvent::Stream(event));
    }

    pub(crate) fn tell_calls(&mut self, event: CallEvent) {
        self.tell(InJob::Call(event));
    }

    pub(crate) fn tell_scheduler(&mut self, event: SchedulerEvent) {
        self.out.tell(Event::Scheduler(event));
    }

    /// The review comes after every consequence of the present input, and before the next input.
    pub(super) fn review_at_rest(&mut self, review: InJob) {
        self.out.at_rest.push(Event::Job(self.job, review).into());
    }

    pub(crate) fn attempt(&self, vertex: VertexId, index: u32, number: u32) -> AttemptId {
        AttemptId { task: TaskId { job: self.job, vertex, index }, number }
    }

    pub(super) fn fail_job(&mut self, failure: Failure) {
        self.explain(&failure);
        self.tell_job(JobEvent::Stop(Box::new(Ending::Failed(failure))));
    }

    pub(crate) fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.links.send(worker, message, self.out);
    }

    pub(super) fn journal(&mut self, subject: Subject, fact: Fact) {
        let receipt = Some(Receipt { job: self.job, subject });
        self.out.effects.push(Effect::Journal { fact, receipt });
    }

    /// For a fact that nothing waits for.
    pub(super) fn journal_aside(&mut self, fact: Fact) {
        self.out.effects.push(Effect::Journal { fact, receipt: None });
    }

    pub(super) fn journal_step(&mut self, vertex: VertexId, step: Step) {
        self.journal_aside(Fact::Vertex { job: self.job, vertex, step });
    }

    pub(super) fn start_timer(&mut self, after_ms: u64, purpose: Purpose) {
        self.out.start_timer(self.job, after_ms, purpose);
    }

    pub(super) fn warn(&mut self, failure: Failure) {
        self.explain(&failure);
        self.out.effects.push(Effect::Warn(Warning::Job { job: self.job, failure }));
    }

    pub(super) fn explain(&mut self, failure: &Failure) {
        self.note(format!("{}: {}", failure.code, failure.message));
    }

    pub(super) fn note(&mut self, text: String) {
        self.detail = Some(Detail::Text(text));
    }

    pub(super) fn tell(&mut self, event: InJob) {
        self.out.tell(Event::Job(self.job, event));
    }
}
