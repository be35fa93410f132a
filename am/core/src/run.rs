//! One live job: holds its machines, hands each its events, and records what they do.

mod history;
mod inspection;
mod machines;
mod status;
mod survey;

use crate::api::Subject;
use crate::event::{Event, InJob, Outbox};
use crate::jobs::Archive;
use crate::machine::{Context, JobEvent, Layout, Links};
use crate::progress::ProgressEvent;
use crate::scheduler::SchedulerEvent;
use crate::{Config, Effect, Ending, Receipt, Warning};
use heddle_proto::control::ToWorker;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{AttemptStatus, State, Transition};
use heddle_proto::stream::Checkpoint;
use heddle_proto::{AttemptId, Code, Failure, JobId};
use history::{Entity, Entry, History};
use machines::{Machines, Step};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Opening {
    pub(crate) job: JobId,
    pub(crate) token: u128,
    pub(crate) at_ms: u64,
    pub(crate) plan: Arc<JobPlan>,
    pub(crate) first: JobEvent,
}

pub(crate) struct Run {
    id: JobId,
    token: u128,
    submitted_at_ms: u64,
    ended_at_ms: Option<u64>,
    /// What users see. An end shows only once it is durable.
    shown: Option<State>,
    entered_at_ms: BTreeMap<State, u64>,
    config: Config,
    layout: Layout,
    links: Links,
    tasks_left: u32,
    machines: Machines,
    history: History,
    /// From before the job was last resumed.
    former_attempts: Vec<AttemptStatus>,
    events_handled: u64,
}

impl Run {
    pub(crate) fn new(opening: &Opening, config: &Config) -> Self {
        let layout = Layout::new(opening.plan.clone());
        let shown = matches!(opening.first, JobEvent::Recover(_)).then_some(State::Running);
        Self {
            id: opening.job,
            token: opening.token,
            submitted_at_ms: opening.at_ms,
            ended_at_ms: None,
            shown,
            entered_at_ms: shown.map(|state| (state, opening.at_ms)).into_iter().collect(),
            config: config.clone(),
            links: Links::new(opening.job, config.epoch, &layout),
            machines: Machines::new(&layout, config.attempts),
            tasks_left: layout.most_tasks_in_all(),
            layout,
            history: History::new(config.transitions),
            former_attempts: Vec::new(),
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
            // It is told to close the job with the others, once the end is durable.
            if let InJob::WorkerBack(contact) = event {
                self.links.open(&contact, out);
                out.tell(Event::Scheduler(SchedulerEvent::CloseJob(self.id)));
            }
            return;
        }
        if let InJob::Replan(plan) = event {
            return self.replan(plan, out);
        }
        self.events_handled += 1;
        let (id, name) = (self.events_handled, event.name());
        let mut cx = Context {
            job: self.id,
            now_ms: at_ms,
            submitted_at_ms: self.submitted_at_ms,
            config: &self.config,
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
        out.events.iter_mut().chain(&mut out.at_rest).for_each(|envelope| envelope.cause = latest);
        match self.machines.job.state() {
            Some(state) if state.has_ended() => self.end(at_ms, out),
            Some(state) if self.shown != Some(state) => {
                self.shown = Some(state);
                self.entered_at_ms.insert(state, at_ms);
                out.effects.push(Effect::JobChanged(self.id, state));
            }
            Some(_) | None => {}
        }
    }

    fn replan(&mut self, plan: Arc<JobPlan>, out: &mut Outbox) {
        self.former_attempts = self.attempts();
        let excess = self.former_attempts.len().saturating_sub(self.config.attempts / 2);
        self.former_attempts.drain(..excess);
        self.history.freeze(&self.layout.plan);
        self.layout = Layout::new(plan);
        self.tasks_left = self.layout.most_tasks_in_all();
        self.links.reopen(&self.layout, out);
        self.machines.replan(&self.layout);
        out.tell(Event::Scheduler(SchedulerEvent::ResetJob(self.id)));
        out.tell(Event::Scheduler(SchedulerEvent::enroll(self.id, &self.layout.plan)));
        out.tell(Event::job(self.id, JobEvent::Replan));
    }

    pub(crate) fn checkpoints(&self) -> Vec<Arc<Checkpoint>> {
        self.machines.job.stream().map(|stream| stream.retained().to_vec()).unwrap_or_default()
    }

    pub(crate) fn plan(&self) -> Arc<JobPlan> {
        self.layout.plan.clone()
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.machines.job.is_rejected()
    }

    pub(crate) fn is_running(&self, attempt: AttemptId) -> bool {
        self.machines.is_running(attempt)
    }

    pub(crate) fn close_on_workers(&mut self, out: &mut Outbox) {
        if self.layout.plan.stream.is_some() {
            self.links.send_to_all(&ToWorker::DropCopies(self.id), out);
        }
        self.links.close(out);
    }

    pub(crate) fn transitions(&self) -> Vec<Transition> {
        self.history.transitions(&self.layout.plan)
    }

    /// Absent until the job has ended.
    pub(crate) fn archive(&self) -> Option<Archive> {
        let status = self.status_as(self.machines.job.state()?, Some(self.ended_at_ms?), &[]);
        Some(Archive {
            status,
            transitions: self.transitions(),
            attempts: self.attempts(),
            checkpoints: self.checkpoints(),
        })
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
        out.tell(Event::Scheduler(SchedulerEvent::CloseJob(self.id)));
        out.tell(Event::Progress(ProgressEvent::CloseJob(self.id)));
        if let Some(archive) = self.archive() {
            let fact =
                archive.into_fact(self.token, Some(self.survey().into_profile(&[], now_ms).into()));
            let receipt = Some(Receipt { job: self.id, subject: Subject::End });
            out.effects.push(Effect::Journal { fact, receipt });
        }
    }
}
