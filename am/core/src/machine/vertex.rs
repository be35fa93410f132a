//! A vertex: finds its parallelism, starts its tasks, and keeps its output until it has been read.
//!
//! Events record what has happened, and pass on at once whatever that makes stale or needed. Every
//! choice waits for the review that follows them, when the whole job is at rest again.

mod bounds;
mod gang;
mod lineage;
mod listing;
mod manager;
mod outlets;
mod results;
mod roster;
mod sizing;
mod sources;
mod view;

use super::calls::{CallResult, Owner};
use super::{CallEvent, Context, End, Illegal, JobEvent, Layout, TaskEvent};
use crate::event::InJob;
use crate::ledger::VertexPast;
use crate::scheduler::Contact;
use crate::{Bounds, Winner};
pub(super) use gang::{Span, Standing};
use heddle_proto::control::{CallOutput, Location, TaskInput};
use heddle_proto::plan::EdgeId;
use heddle_proto::{Failure, VertexId};
use listing::Listing;
use manager::Manager;
use outlets::Outlets;
use results::Results;
use roster::Roster;
use sources::Sources;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its parallelism is not final yet.
    Initializing,
    /// For the job to start, for its sources, or for the parallelism of its consumers.
    Waiting,
    Running,
    /// No task has to run, and no attempt does.
    Succeeded,
    Stopping {
        end: End,
        tasks_left: u32,
    },
    Stopped(End),
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum VertexEvent {
    /// Consumers are recovered before their sources.
    Recover(Box<VertexPast>),
    Initialize {
        slots: u32,
    },
    CallEnded(CallResult),
    /// Every output has been set up.
    Start,
    /// Discard all work and wait for `Start`. Answered by [`JobEvent::VertexAtRest`].
    Restart,
    /// End every attempt, keep the winners, and wait for `Start`. Answered by
    /// [`JobEvent::VertexPaused`].
    Pause,
    /// Answered by [`JobEvent::VertexStopped`], unless the vertex has already sent that.
    Kill,
    Review,

    /// What this task read, or what every task read, no longer counts.
    InputChanged(Option<u32>),
    /// A consumer has begun or ceased to need this task's output, or every task's.
    DemandChanged(Option<u32>),
    /// This task's producer on a forward edge can now be read.
    InputLocated(u32),
    /// Start no more tasks before their input is complete.
    Yield,

    /// These tasks are to have attempts, for which their region finds slots.
    Deploy(Span),
    /// Their region must start again.
    Recall(Span),
    /// A checkpoint holds the state of this many tasks, if any, and perhaps the input's splits.
    Saved {
        tasks: Option<u32>,
        listed: bool,
    },
    /// A checkpoint holds all that the vertex was for, so none of its tasks has to run any more.
    Retire,
    /// The time that was set for listing a followed input again.
    Discover(u64),

    TaskSucceeded(Box<Success>),
    /// None of the task's attempts is left. It answers each `Schedule` once.
    TaskRested(u32),
    TaskFailed(Box<Failure>),
    TaskStopped,

    /// The worker that holds this attempt's edge data was lost, though it may come back.
    OutputGone {
        task: u32,
        attempt: u32,
    },
    OutputSpoiled(u32),
    StagedFileMissing(u32),
    WorkerBack(Contact),
    /// Wait no longer for the workers of an earlier AM.
    ReattachmentOver,
    ReleaseRecorded {
        edge: EdgeId,
        number: u32,
        durable: bool,
    },
    Announce,
}

pub(crate) struct Success {
    pub(super) winner: Winner,
    pub(super) location: Location,
}

/// Every vertex of a job but the one that is handling an event.
pub(crate) struct Neighbours<'a> {
    before: &'a [Vertex],
    after: &'a [Vertex],
}

pub(crate) struct Vertex {
    id: VertexId,
    state: State,
    /// The cluster's, once it has any.
    slots: Option<u32>,
    /// How many parts producers divide their records into. It may end up with fewer tasks.
    partitions: Option<u32>,
    parallelism: Option<u32>,
    /// Empty for a vertex without an input.
    inputs: Arc<[TaskInput]>,
    /// Chosen once, so that every attempt of a task reads the same keys.
    bounds: Option<Arc<Bounds>>,
    manager: Option<Manager>,
    results: Results,
    roster: Roster,
    outlets: Outlets,
    may_start: bool,
    restarting: bool,
    paused: bool,
    /// The job waits to hear that it has paused.
    pausing: bool,
    /// How many tasks it has in the checkpoint that it starts from. It then reads no blocking edge.
    restored: Option<u32>,
    retired: bool,
    /// Present for a checkpointed vertex with an input.
    listing: Option<Listing>,
    /// Its initializer or manager has been called, and has not answered.
    calling: bool,
    review_queued: bool,
    /// Its consumers have yet to hear that it has changed.
    has_news: bool,
    started_at_ms: Option<u64>,
    ended_at_ms: Option<u64>,
}

impl<'a> Neighbours<'a> {
    pub(crate) fn around(id: VertexId, all: &'a mut [Vertex]) -> Option<(&'a mut Vertex, Self)> {
        let (before, rest) = all.split_at_mut_checked(id as usize)?;
        let (vertex, after) = rest.split_first_mut()?;
        Some((vertex, Self { before, after }))
    }

    /// Absent for the vertex that is handling the event.
    fn get(&self, id: VertexId) -> Option<&'a Vertex> {
        let after = || self.after.get((id as usize).checked_sub(self.before.len() + 1)?);
        self.before.get(id as usize).or_else(after)
    }

    fn consumer(&self, id: VertexId) -> &'a Vertex {
        &self.after[id as usize - self.before.len() - 1]
    }
}

impl Vertex {
    pub(crate) fn new(id: VertexId, layout: &Layout) -> Self {
        let edges = layout.edges_from(id).len();
        Self {
            id,
            state: State::Initializing,
            slots: None,
            partitions: None,
            parallelism: None,
            inputs: Arc::default(),
            bounds: None,
            manager: layout.plan.vertex(id).manager.as_ref().map(|_| Manager::default()),
            results: Results::new(0, edges),
            roster: Roster::default(),
            outlets: Outlets::new(edges),
            may_start: false,
            restarting: false,
            paused: false,
            pausing: false,
            restored: None,
            retired: false,
            listing: Listing::of(id, layout),
            calling: false,
            review_queued: false,
            has_news: false,
            started_at_ms: None,
            ended_at_ms: None,
        }
    }

    pub(crate) fn handle(
        &mut self,
        event: VertexEvent,
        others: &Neighbours,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use {State::*, VertexEvent::*};
        match (self.state, event) {
            (Stopping { end, tasks_left: 1 }, TaskStopped) => self.finish_stopping(end, cx),
            (Stopping { end, tasks_left }, TaskStopped) => {
                self.state = Stopping { end, tasks_left: tasks_left - 1 };
            }
            (Stopped(_), TaskStopped) => return Err(Illegal),
            (Stopping { .. } | Stopped(_), _) => {}
            (_, Review) => self.review(others, cx),
            (_, event) => {
                let was_done = self.is_done() || matches!(event, Recover(_));
                let wanted_input = !self.is_done();
                self.record(event, others, cx)?;
                if was_done && !self.is_done() {
                    self.reopen(cx);
                }
                if wanted_input == self.is_done() {
                    self.tell_sources(|| DemandChanged(None), cx);
                }
                if !std::mem::replace(&mut self.review_queued, true) {
                    cx.review_at_rest(InJob::Vertex(self.id, Review));
                }
            }
        }
        Ok(())
    }

    fn record(
        &mut self,
        event: VertexEvent,
        others: &Neighbours,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use VertexEvent::*;
        match event {
            Recover(past) => self.recover(*past, others, cx),
            Initialize { slots } => self.slots = Some(slots),
            CallEnded(result) => self.call_ended(*result, cx)?,
            Start => (self.may_start, self.paused) = (true, false),
            Pause => self.pause(cx),
            Restart => {
                (self.may_start, self.restarting) = (false, true);
                self.discard(None, "the job restarted", others, cx);
                if self.state != State::Initializing {
                    (self.state, self.ended_at_ms) = (State::Waiting, None);
                }
            }
            Kill if self.is_done() && self.roster.is_at_rest() => {
                self.finish_stopping(End::Succeeded, cx);
            }
            Kill => self.stop(End::Killed, cx),

            Deploy(span) => self.tasks_in(span).for_each(|task| self.start_task(task, cx)),
            Recall(span) => {
                self.roster.consider(span.unwrap_or(0));
                self.discard(span, "its region starts again", others, cx);
            }
            Saved { tasks, listed } => self.take_saved(tasks, listed, cx),
            Retire => self.retire(cx),
            Discover(at_ms) => self.listing.iter_mut().for_each(|listing| listing.wake(at_ms)),

            // Its region sees to pipelined edges.
            InputChanged(_) if self.restored.is_some() => {}
            InputChanged(task) => {
                self.roster.be_patient();
                self.discard(task, "a producer ran again and wrote other data", others, cx);
            }
            DemandChanged(Some(task)) => self.refresh([task], others, cx),
            DemandChanged(None) => self.refresh(self.results.incomplete(), others, cx),
            InputLocated(task) => self.roster.consider(task),
            Yield => self.roster.be_patient(),

            TaskSucceeded(success) => self.accept(*success, others, cx)?,
            TaskRested(task) => self.roster.rested(task)?,
            TaskFailed(failure) => self.fail(*failure, cx),

            OutputGone { task, attempt } => self.lose_holder(task, attempt, others, cx),
            OutputSpoiled(task) => self.spoil(task, others, cx),
            StagedFileMissing(task) => {
                self.results.unstage(task);
                self.refresh([task], others, cx);
            }
            WorkerBack(contact) => self.reattach(&contact, others, cx),
            ReattachmentOver => {
                self.results.stop_awaiting();
                self.refresh(self.results.incomplete(), others, cx);
            }
            ReleaseRecorded { edge, number, durable } => {
                self.outlets.recorded(self.id, edge, number, durable, cx);
            }
            Announce => cx.links.announce_now(self.id, cx.out),
            Review | TaskStopped => return Err(Illegal),
        }
        Ok(())
    }

    fn review(&mut self, others: &Neighbours, cx: &mut Context) {
        self.review_queued = false;
        let sources = Sources::of(self.id, others.before, cx.layout);
        if let Err(failure) = self.prepare(sources, cx) {
            return self.fail(failure, cx);
        }
        cx.links.announce_soon(self.id, self.results.is_located(), cx.out);
        if cx.layout.is_ganged(self.id) {
            self.report_to_regions(cx);
        } else if !self.retired {
            self.direct_tasks(sources, others, cx);
        }

        let at_rest = self.roster.is_at_rest();
        if at_rest && std::mem::take(&mut self.restarting) {
            cx.tell_job(JobEvent::VertexAtRest);
        }
        if at_rest && std::mem::take(&mut self.pausing) {
            cx.tell_job(JobEvent::VertexPaused);
        }
        // Until its whole gang is done, another's failure can undo its work.
        let mates = cx.layout.gangs.of(self.id).vertices.iter().filter_map(|&id| others.get(id));
        let is_done = self.is_done() && mates.clone().all(Self::is_done);
        if at_rest && self.may_start && is_done && self.state != State::Succeeded {
            for mate in mates.filter(|mate| mate.state != State::Succeeded) {
                cx.tell_vertex(mate.id, VertexEvent::Review);
            }
            self.state = State::Succeeded;
            self.started_at_ms.get_or_insert(cx.now_ms);
            self.ended_at_ms = Some(cx.now_ms);
            self.tell_sources(|| VertexEvent::Review, cx);
            cx.tell_job(JobEvent::VertexSucceeded(self.id, self.results.staged()));
        }
        if self.state == State::Succeeded {
            self.release_what_was_read(others, cx);
        }
        if std::mem::take(&mut self.has_news) {
            for &follower in cx.layout.followers(self.id) {
                cx.tell_vertex(follower, VertexEvent::Review);
            }
        }
    }

    /// Works out what its tasks must be told.
    fn prepare(&mut self, sources: Sources, cx: &mut Context) -> Result<(), Failure> {
        if !self.retired {
            self.find_size(sources, cx)?;
            self.consult_manager(sources, cx)?;
            self.discover(sources, cx)?;
            self.choose_bounds(sources, cx);
        }
        Ok(())
    }

    fn pause(&mut self, cx: &mut Context) {
        (self.may_start, self.paused, self.pausing) = (false, true, true);
        self.recall_all("the job was suspended", cx);
    }

    fn recall_all(&mut self, reason: &'static str, cx: &mut Context) {
        for task in 0..self.tasks() {
            if self.roster.recall(task) {
                cx.tell_task(self.id, task, TaskEvent::Reset(reason));
            }
        }
    }

    fn call_ended(
        &mut self,
        result: Result<CallOutput, Failure>,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        self.calling = false;
        let vertex = cx.layout.plan.vertex(self.id);
        let listing = vertex.input.is_some() && self.parallelism.is_none();
        let listing = listing || self.listing.is_some();
        let taken = match result {
            _ if self.retired => Ok(()),
            Ok(CallOutput::Tasks(inputs)) if self.listing.is_some() => {
                self.pass_on_listing(inputs, cx);
                Ok(())
            }
            Err(failure) if self.listing.is_some() => self.list_again_after(failure, cx),
            Ok(CallOutput::Tasks(inputs)) => self.take_splits(inputs, cx),
            Ok(CallOutput::Managed(orders)) => self.obey(orders, cx),
            Ok(CallOutput::Prepared(_) | CallOutput::Done | CallOutput::Missing(_)) => {
                return Err(Illegal);
            }
            Err(failure) => Err(failure),
        };
        if let Err(failure) = taken {
            let part = if listing { "input" } else { "manager" };
            self.fail(failure.within(format!("the {part} of vertex `{}`", vertex.name)), cx);
        }
        Ok(())
    }

    fn reopen(&mut self, cx: &mut Context) {
        if self.state == State::Succeeded {
            (self.state, self.ended_at_ms) = (State::Running, None);
        }
        cx.tell_job(JobEvent::VertexReopened(self.id));
    }

    fn tell_sources(&self, event: impl Fn() -> VertexEvent, cx: &mut Context) {
        for &edge in cx.layout.edges_into(self.id) {
            cx.tell_vertex(cx.layout.plan.edge(edge).from, event());
        }
    }

    fn fail(&mut self, failure: Failure, cx: &mut Context) {
        cx.fail_job(failure);
        self.stop(End::Failed, cx);
    }

    fn stop(&mut self, end: End, cx: &mut Context) {
        if self.calling {
            cx.tell_calls(CallEvent::Cancel(Owner::Vertex(self.id)));
        }
        self.ended_at_ms = None;
        let tasks_left = self.tasks();
        if tasks_left == 0 {
            return self.finish_stopping(end, cx);
        }
        (0..tasks_left).for_each(|task| cx.tell_task(self.id, task, TaskEvent::Kill));
        self.state = State::Stopping { end, tasks_left };
    }

    fn finish_stopping(&mut self, end: End, cx: &mut Context) {
        self.state = State::Stopped(end);
        self.ended_at_ms.get_or_insert(cx.now_ms);
        cx.tell_job(JobEvent::VertexStopped);
    }

    fn tasks(&self) -> u32 {
        self.parallelism.unwrap_or(0)
    }

    /// Whether no task has to run, so that the vertex needs none of its input.
    fn is_done(&self) -> bool {
        self.retired || self.parallelism == Some(self.results.done())
    }

    /// Whether every task has had a winner, even if some of their data is gone.
    fn has_all_winners(&self) -> bool {
        self.parallelism == Some(self.results.won())
    }
}
