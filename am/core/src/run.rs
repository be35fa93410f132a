//! One live job: holds its machines, hands each its events, and records what they do.

mod history;
mod status;

use crate::api::Subject;
use crate::event::{Event, InJob, Outbox};
use crate::jobs::Archive;
use crate::machine::{
    Attempt, AttemptEvent, CallEvent, Calls, Context, Illegal, Job, JobEvent, Layout, Links,
    Output, Task, Vertex,
};
use crate::progress::ProgressEvent;
use crate::scheduler::SchedulerEvent;
use crate::{Config, Effect, Ending, Receipt, Warning, limits};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{State, Transition};
use heddle_proto::{AttemptId, Code, Failure, Fence, JobId, TaskId, VertexId};
use history::{Entity, Entry, History};
use status::Tally;
use std::sync::Arc;

pub(crate) struct Opening {
    pub(crate) job: JobId,
    pub(crate) token: u128,
    pub(crate) at_ms: u64,
    pub(crate) plan: Arc<JobPlan>,
    pub(crate) first: JobEvent,
}

#[derive(Default)]
struct TaskCell {
    task: Task,
    attempts: Vec<Attempt>,
}

struct Machines {
    job: Job,
    vertices: Vec<Vertex>,
    /// By vertex, then index. They are made when their vertex first speaks to them.
    tasks: Vec<Vec<TaskCell>>,
    outputs: Vec<Output>,
    calls: Calls,
    tallies: Vec<Tally>,
}

pub(crate) struct Run {
    id: JobId,
    token: u128,
    submitted_at_ms: u64,
    ended_at_ms: Option<u64>,
    /// What users see. An end shows only once it is durable.
    shown: Option<State>,
    layout: Layout,
    links: Links,
    tasks_left: u32,
    machines: Machines,
    history: History,
    events_handled: u64,
}

/// What one event did to one machine.
struct Step {
    entity: Entity,
    from: &'static str,
    to: &'static str,
    result: Result<(), Illegal>,
}

impl Run {
    pub(crate) fn new(opening: &Opening, config: &Config) -> Self {
        let layout = Layout::new(opening.plan.clone());
        let vertices = 0..layout.plan.vertices.len() as u32;
        let machines = Machines {
            job: Job::new(&layout),
            vertices: vertices.clone().map(|id| Vertex::new(id, &layout)).collect(),
            tasks: vertices.clone().map(|_| Vec::new()).collect(),
            outputs: (0..layout.plan.outputs.len() as u32).map(Output::new).collect(),
            calls: Calls::default(),
            tallies: vertices.map(|_| Tally::default()).collect(),
        };
        let fence = Fence { epoch: config.epoch, version: 0 };
        Self {
            id: opening.job,
            token: opening.token,
            submitted_at_ms: opening.at_ms,
            ended_at_ms: None,
            shown: matches!(opening.first, JobEvent::Recover(_)).then_some(State::Running),
            links: Links::new(opening.job, fence, opening.plan.clone()),
            layout,
            tasks_left: limits::TASKS_PER_JOB,
            machines,
            history: History::new(config.transitions),
            events_handled: 0,
        }
    }

    pub(crate) fn handle(
        &mut self,
        event: InJob,
        cause: Option<u64>,
        at_ms: u64,
        out: &mut Outbox,
    ) {
        if self.ended_at_ms.is_some() && !matches!(event, InJob::Job(_)) {
            return;
        }
        self.events_handled += 1;
        let (id, name) = (self.events_handled, event.name());
        let mut cx = Context {
            job: self.id,
            now_ms: at_ms,
            submitted_at_ms: self.submitted_at_ms,
            layout: &self.layout,
            links: &mut self.links,
            tasks_left: &mut self.tasks_left,
            out,
            detail: None,
        };
        let step = self.machines.step(event, &mut cx);
        let detail = cx.detail;
        let mut latest = cause;
        if let Some(Step { entity, from, to, result }) = step {
            if result.is_err() {
                self.report_illegal(entity, from, name, out);
            }
            if from != to {
                self.history.add(Entry { id, cause, at_ms, entity, event: name, from, to, detail });
                latest = Some(id);
            }
        }
        out.events.iter_mut().for_each(|envelope| envelope.cause = latest);
        match self.machines.job.state() {
            Some(state) if state.has_ended() => self.end(at_ms, out),
            state => self.shown = state,
        }
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.machines.job.is_rejected()
    }

    pub(crate) fn is_running(&self, AttemptId { task, number }: AttemptId) -> bool {
        let tasks = self.machines.tasks.get(task.vertex as usize);
        let cell = tasks.and_then(|tasks| tasks.get(task.index as usize));
        cell.and_then(|cell| cell.attempts.get(number as usize)).is_some_and(Attempt::has_slot)
    }

    pub(crate) fn transitions(&self) -> Vec<Transition> {
        self.history.transitions(&self.layout.plan)
    }

    /// Absent until the job has ended.
    pub(crate) fn archive(&self) -> Option<Archive> {
        let status = self.status_as(self.machines.job.state()?, Some(self.ended_at_ms?));
        Some(Archive { status, transitions: self.transitions(), attempts: Vec::new() })
    }

    fn report_illegal(&self, entity: Entity, state: &str, event: &str, out: &mut Outbox) {
        let entity = entity.describe(&self.layout.plan);
        let failure =
            Failure::new(Code::INTERNAL, format!("{entity} got the event `{event}` while {state}"))
                .fix("this is a fault in Heddle; report it with the output of `heddle events`");
        out.effects.push(Effect::Warn(Warning::Job { job: self.id, failure: failure.clone() }));
        out.tell(Event::job(self.id, JobEvent::Stop(Box::new(Ending::Error(failure)))));
    }

    fn end(&mut self, now_ms: u64, out: &mut Outbox) {
        if self.ended_at_ms.is_some() {
            return;
        }
        self.ended_at_ms = Some(now_ms);
        self.links.close(out);
        out.tell(Event::Scheduler(SchedulerEvent::CloseJob(self.id)));
        out.tell(Event::Progress(ProgressEvent::CloseJob(self.id)));
        if let Some(archive) = self.archive() {
            let fact = archive.into_fact(self.token);
            let receipt = Some(Receipt { job: self.id, subject: Subject::End });
            out.effects.push(Effect::Journal { fact, receipt });
        }
    }
}

impl Machines {
    /// Returns nothing for an event whose id is stale, or that no single machine answers for.
    fn step(&mut self, event: InJob, cx: &mut Context) -> Option<Step> {
        match event {
            InJob::Job(event) => {
                let from = self.job.state_name();
                let result = self.job.handle(event, cx);
                Some(Step { entity: Entity::Job, from, to: self.job.state_name(), result })
            }
            InJob::Vertex(id, event) => {
                let vertex = self.vertices.get_mut(id as usize)?;
                let from = vertex.state_name();
                let result = vertex.handle(event, cx);
                Some(Step { entity: Entity::Vertex(id), from, to: vertex.state_name(), result })
            }
            InJob::Task { vertex, index, event } => {
                let tasks = self.tasks.get_mut(vertex as usize)?;
                let count = self.vertices[vertex as usize].parallelism()?;
                tasks.resize_with(count as usize, TaskCell::default);
                let task = &mut tasks.get_mut(index as usize)?.task;
                let from = task.state_name();
                let result = task.handle(TaskId { job: cx.job, vertex, index }, event, cx);
                let entity = Entity::Task(vertex, index);
                Some(Step { entity, from, to: task.state_name(), result })
            }
            InJob::Attempt { vertex, index, number, event } => {
                self.step_attempt(vertex, index, number, event, cx)
            }
            InJob::Output(id, event) => {
                let output = self.outputs.get_mut(id as usize)?;
                let from = output.state_name();
                let result = output.handle(event, cx);
                Some(Step { entity: Entity::Output(id), from, to: output.state_name(), result })
            }
            InJob::Call(event) => {
                self.calls.handle(event, cx);
                None
            }
            InJob::WorkerLost(worker) => {
                for attempt in cx.links.remove(worker) {
                    cx.tell_attempt(attempt, AttemptEvent::WorkerLost);
                }
                cx.tell_calls(CallEvent::WorkerLost(worker));
                None
            }
            InJob::EndRecorded(_) => None,
        }
    }

    fn step_attempt(
        &mut self,
        vertex: VertexId,
        index: u32,
        number: u32,
        event: AttemptEvent,
        cx: &mut Context,
    ) -> Option<Step> {
        let attempts = &mut self.tasks.get_mut(vertex as usize)?.get_mut(index as usize)?.attempts;
        if matches!(event, AttemptEvent::Schedule { .. }) && number as usize == attempts.len() {
            // Most tasks have one attempt, and a plain push would make room for four.
            attempts.reserve_exact(1);
            attempts.push(Attempt::default());
        }
        let attempt = attempts.get_mut(number as usize)?;
        let id = AttemptId { task: TaskId { job: cx.job, vertex, index }, number };
        let before = attempt.state();
        let result = attempt.handle(id, event, &self.vertices, cx);
        let after = attempt.state();
        self.tallies[vertex as usize].count(before, after);
        let entity = Entity::Attempt(vertex, index, number);
        Some(Step { entity, from: before.into(), to: after.into(), result })
    }
}
