//! A vertex: finds its parallelism, starts its tasks, and keeps its output until it has been read.
//!
//! Its tasks start once every source has succeeded. Output that is lost is made again only while a
//! consumer wants it. A guest may write something else the second time, so a source that runs any
//! task again restarts the whole of every consumer.

mod bounds;
mod ports;
mod results;
mod view;

use super::calls::{CallResult, Owner};
use super::task::Success;
use super::{CallEvent, Context, End, Illegal, JobEvent, Layout, TaskEvent};
use crate::event::{Event, InJob};
use crate::limits;
use bounds::Sketch;
use heddle_proto::control::{Call, CallOutput, TaskInput};
use heddle_proto::plan::{EdgeId, Route};
use heddle_proto::{Code, Failure, VertexId};
use ports::{Consumers, Sources};
pub(super) use results::Results;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its parallelism is not known yet.
    Initializing,
    /// For the job to start, for its sources, or for the parallelism of its consumers.
    Waiting,
    Running,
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
    Initialize {
        slots: u32,
    },
    InitializerEnded(CallResult),
    /// Every output has been set up.
    Start,
    /// An earlier AM saw the vertex succeed.
    Recover,
    /// Answered by [`JobEvent::VertexStopped`], unless the vertex has already sent that.
    Kill,

    SourceSized(EdgeId, u32),
    /// The source has succeeded, and all its output on the edge can be read.
    SourceReady(EdgeId, Sketch),
    SourceReopened(EdgeId),
    ConsumerSized(EdgeId, u32),
    ConsumerFinished(EdgeId),
    /// Answered by `SourceReady`, after whatever reruns that takes.
    ConsumerReopened(EdgeId),

    TaskSucceeded(u32, Box<Success>),
    TaskReopened(u32),
    TaskFailed(Box<Failure>),
    TaskStopped,
    OutputGone {
        task: u32,
        attempt: u32,
    },
    /// Deferred, so that workers hear of many lost outputs in one message.
    AnnounceLosses,
}

pub(crate) struct Vertex {
    id: VertexId,
    state: State,
    parallelism: Option<u32>,
    /// Empty for a vertex without an input.
    inputs: Vec<TaskInput>,
    sources: Sources,
    consumers: Consumers,
    results: Results,
    /// The tasks to schedule when the vertex next may run.
    unscheduled: Vec<u32>,
    may_start: bool,
    announcement_queued: bool,
    started_at_ms: Option<u64>,
    ended_at_ms: Option<u64>,
}

impl Vertex {
    pub(crate) fn new(id: VertexId, layout: &Layout) -> Self {
        Self {
            id,
            state: State::Initializing,
            parallelism: None,
            inputs: Vec::new(),
            sources: Sources::new(id, layout),
            consumers: Consumers::new(id, layout),
            results: Results::default(),
            unscheduled: Vec::new(),
            may_start: false,
            announcement_queued: false,
            started_at_ms: None,
            ended_at_ms: None,
        }
    }

    pub(crate) fn handle(&mut self, event: VertexEvent, cx: &mut Context) -> Result<(), Illegal> {
        use {State::*, VertexEvent::*};
        match (self.state, event) {
            (Initializing, Initialize { slots }) => self.initialize(slots, cx),
            (Initializing, InitializerEnded(result)) => self.take_splits(*result, cx)?,
            (Initializing, Recover) => self.state = Stopped(End::Succeeded),
            (Initializing | Waiting, Start) => self.may_start = true,

            // A vertex with no tasks succeeds without waiting, so it can hear these at any time.
            (Initializing | Waiting | Running | Succeeded, SourceSized(edge, tasks)) => {
                self.source_sized(edge, tasks, cx)?;
            }
            (Initializing | Waiting | Running | Succeeded, SourceReady(edge, samples)) => {
                self.sources.set_ready(edge, samples)?;
            }
            (Initializing | Waiting | Running | Succeeded, SourceReopened(edge)) => {
                self.sources.set_unready(edge)?;
                self.restart_all(cx);
                if self.state == Running {
                    self.state = Waiting;
                }
            }
            (Initializing | Waiting | Running | Succeeded, ConsumerSized(edge, tasks)) => {
                self.consumers.set_size(edge, tasks)?;
            }
            (Initializing | Waiting | Running | Succeeded, ConsumerFinished(edge)) => {
                self.consumers.set_finished(edge, self.state == Succeeded, cx)?;
            }
            (Waiting | Running | Succeeded, ConsumerReopened(edge)) => {
                self.supply_again(edge, cx)?
            }

            (Running, TaskSucceeded(task, success)) => {
                let Success { location, produced } = *success;
                if !self.results.has_ever_finished(task) {
                    self.consumers.add_samples(produced.edges);
                }
                self.results.add(task, location, produced.metrics, produced.staged);
            }
            (Waiting | Running | Succeeded, TaskReopened(task)) => self.rerun(task, cx),
            (Waiting | Running | Succeeded, OutputGone { task, attempt }) => {
                if self.results.mark_gone(task, attempt) && self.consumers.want_output() {
                    self.rerun(task, cx);
                }
            }
            (Waiting | Running | Succeeded, AnnounceLosses) => {
                self.announcement_queued = false;
                for worker in cx.links.readers(self.id) {
                    cx.links.catch_up(worker, self.id, &self.results, cx.out);
                }
            }

            (Waiting | Running | Succeeded, TaskFailed(failure)) => self.fail(*failure, cx),
            (Initializing | Waiting | Running, Kill) => self.stop(End::Killed, cx),
            (Succeeded, Kill) => self.finish_stopping(End::Succeeded, cx),
            (Stopping { end, tasks_left: 1 }, TaskStopped) => self.finish_stopping(end, cx),
            (Stopping { end, tasks_left }, TaskStopped) => {
                self.state = Stopping { end, tasks_left: tasks_left - 1 };
            }
            (
                Stopping { .. } | Stopped(_),
                Initialize { .. }
                | InitializerEnded(_)
                | Start
                | Kill
                | SourceSized(..)
                | SourceReady(..)
                | SourceReopened(_)
                | ConsumerSized(..)
                | ConsumerFinished(_)
                | ConsumerReopened(_)
                | TaskSucceeded(..)
                | TaskReopened(_)
                | TaskFailed(_)
                | OutputGone { .. }
                | AnnounceLosses,
            ) => {}

            (Waiting | Running | Succeeded, Initialize { .. } | InitializerEnded(_))
            | (Waiting | Running | Succeeded | Stopping { .. } | Stopped(_), Recover)
            | (Running | Succeeded, Start)
            | (Initializing | Waiting | Succeeded, TaskSucceeded(..))
            | (Initializing | Waiting | Running | Succeeded | Stopped(_), TaskStopped)
            | (
                Initializing,
                ConsumerReopened(_)
                | TaskReopened(_)
                | TaskFailed(_)
                | OutputGone { .. }
                | AnnounceLosses,
            ) => return Err(Illegal),
        }
        self.go_on(cx);
        Ok(())
    }

    fn go_on(&mut self, cx: &mut Context) {
        let tasks = self.tasks();
        if self.state == State::Waiting
            && self.may_start
            && (tasks == 0 || (self.sources.are_ready() && self.consumers.are_sized()))
        {
            self.sources.choose_bounds(tasks);
            self.started_at_ms.get_or_insert(cx.now_ms);
            self.state = State::Running;
        }
        if self.state != State::Running {
            return;
        }
        for task in std::mem::take(&mut self.unscheduled) {
            cx.tell_task(self.id, task, TaskEvent::Schedule);
        }
        if self.results.finished() == tasks {
            self.state = State::Succeeded;
            self.ended_at_ms = Some(cx.now_ms);
            self.sources.finish(cx);
            self.consumers.supply_all(cx);
            cx.tell_job(JobEvent::VertexSucceeded(self.id, self.results.staged()));
        }
    }

    fn initialize(&mut self, slots: u32, cx: &mut Context) {
        let plan = cx.layout.plan.vertex(self.id);
        if plan.input.is_some() {
            cx.tell_calls(CallEvent::Start(Arc::new(Call::Initialize {
                vertex: self.id,
                slots,
                events: Vec::new(),
            })));
        } else if cx.layout.sources(self.id, Route::Forward).next().is_none() {
            self.size(plan.parallelism.unwrap_or(slots), cx);
        }
    }

    fn take_splits(
        &mut self,
        result: Result<CallOutput, Failure>,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        match result {
            Ok(CallOutput::Tasks(inputs)) => {
                let fewest = u32::from(cx.layout.needs_a_task(self.id));
                self.inputs = inputs;
                self.size(fewest.max(self.inputs.len() as u32), cx);
            }
            Ok(
                CallOutput::Prepared(_)
                | CallOutput::Done
                | CallOutput::Managed(_)
                | CallOutput::Missing(_),
            ) => return Err(Illegal),
            Err(failure) => {
                let name = &cx.layout.plan.vertex(self.id).name;
                self.fail(failure.within(format!("the input of vertex `{name}`")), cx);
            }
        }
        Ok(())
    }

    fn source_sized(&mut self, edge: EdgeId, tasks: u32, cx: &mut Context) -> Result<(), Illegal> {
        self.sources.set_size(edge, tasks)?;
        let plan = &cx.layout.plan;
        match self.parallelism {
            None if plan.edge(edge).route == Route::Forward => self.size(tasks, cx),
            Some(own) if plan.edge(edge).route == Route::Forward && own != tasks => {
                let (name, source) =
                    (&plan.vertex(self.id).name, &plan.vertex(plan.edge(edge).from).name);
                let message = format!(
                    "the forward edges into vertex `{name}` disagree: `{source}` has {tasks} tasks \
                     and another producer has {own}"
                );
                let fix = "give the producers the same parallelism, or use another route";
                self.fail(Failure::new(Code::BAD_JOB, message).fix(fix).fatal(), cx);
            }
            None | Some(_) => {}
        }
        Ok(())
    }

    fn size(&mut self, tasks: u32, cx: &mut Context) {
        let Some(left) = cx.tasks_left.checked_sub(tasks) else {
            let (name, most) = (&cx.layout.plan.vertex(self.id).name, limits::TASKS_PER_JOB);
            let message = format!("vertex `{name}` would bring the job to more than {most} tasks");
            let fix = "lower `parallelism`, or divide the input into larger splits";
            return self.fail(Failure::new(Code::LIMIT, message).fix(fix).fatal(), cx);
        };
        *cx.tasks_left = left;
        self.parallelism = Some(tasks);
        self.results = Results::new(tasks);
        self.unscheduled = (0..tasks).collect();
        self.sources.announce_size(tasks, cx);
        self.consumers.announce_size(tasks, cx);
        cx.note(format!("parallelism {tasks}"));
        self.state = State::Waiting;
    }

    fn supply_again(&mut self, edge: EdgeId, cx: &mut Context) -> Result<(), Illegal> {
        if self.consumers.set_wanted(edge)? {
            self.restart_all(cx);
        }
        for task in self.results.take_gone() {
            self.rerun(task, cx);
        }
        if self.state == State::Succeeded {
            self.consumers.supply(edge, cx)?;
        }
        Ok(())
    }

    fn rerun(&mut self, task: u32, cx: &mut Context) {
        if self.results.remove(task) {
            cx.tell_task(self.id, task, TaskEvent::Reset);
            self.unscheduled.push(task);
            self.reopen(cx);
        }
    }

    fn restart_all(&mut self, cx: &mut Context) {
        let tasks = self.tasks();
        if self.unscheduled.len() == tasks as usize {
            return;
        }
        for task in 0..tasks {
            self.results.remove(task);
            cx.tell_task(self.id, task, TaskEvent::Reset);
        }
        self.unscheduled = (0..tasks).collect();
        self.reopen(cx);
    }

    fn reopen(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.announcement_queued, true) {
            let event = InJob::Vertex(self.id, VertexEvent::AnnounceLosses);
            cx.out.deferred.push(Event::Job(cx.job, event));
        }
        if self.state == State::Succeeded {
            self.state = State::Waiting;
            self.ended_at_ms = None;
            cx.tell_job(JobEvent::VertexReopened(self.id));
            self.consumers.withdraw(cx);
            self.sources.ask_again(cx);
        }
    }

    fn fail(&mut self, failure: Failure, cx: &mut Context) {
        cx.fail_job(failure);
        self.stop(End::Failed, cx);
    }

    fn stop(&mut self, end: End, cx: &mut Context) {
        if self.state == State::Initializing {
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
}
