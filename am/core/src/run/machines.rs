//! A job's state machines, and which of them each event is for.

use super::history::Entity;
use super::status::Tally;
use crate::event::InJob;
use crate::machine::{
    Attempt, AttemptEvent, AttemptState, CallEvent, Calls, Context, Illegal, Job, Layout,
    Neighbours, Output, Regions, Task, Vertex, VertexEvent,
};
use crate::scheduler::{Contact, SchedulerEvent};
use heddle_proto::control::ToWorker;
use heddle_proto::{AttemptId, TaskId};
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct TaskCell {
    task: Task,
    /// Those that have not ended, and the latest to succeed.
    pub(super) attempts: Vec<Attempt>,
}

pub(super) struct Machines {
    pub(super) job: Job,
    pub(super) vertices: Vec<Vertex>,
    /// By vertex, then index. They are made when their vertex first speaks to them.
    pub(super) tasks: Vec<Vec<TaskCell>>,
    pub(super) outputs: Vec<Output>,
    calls: Calls,
    pub(super) regions: Regions,
    pub(super) tallies: Vec<Tally>,
    /// The latest attempts that no event can change any more.
    pub(super) retired: VecDeque<Attempt>,
    pub(super) attempts_kept: usize,
}

/// What one event did to one machine.
pub(super) struct Step {
    pub(super) entity: Entity,
    pub(super) from: &'static str,
    pub(super) to: &'static str,
    pub(super) result: Result<(), Illegal>,
}

impl Machines {
    pub(super) fn new(layout: &Layout, attempts_kept: usize) -> Self {
        let vertices = 0..layout.plan.vertices.len() as u32;
        Self {
            job: Job::new(layout),
            vertices: vertices.clone().map(|id| Vertex::new(id, layout)).collect(),
            tasks: vertices.clone().map(|_| Vec::new()).collect(),
            outputs: (0..layout.plan.outputs.len() as u32).map(Output::new).collect(),
            calls: Calls::default(),
            regions: Regions::new(layout),
            tallies: vertices.map(|_| Tally::default()).collect(),
            retired: VecDeque::new(),
            attempts_kept,
        }
    }

    /// For a streaming job that is resumed with the plan in `layout`.
    pub(super) fn replan(&mut self, layout: &Layout) {
        let former = std::mem::replace(self, Self::new(layout, self.attempts_kept));
        (self.job, self.regions) = (former.job.successor(layout), former.regions.successor(layout));
        self.calls = former.calls;
        self.calls.forget_all();
    }

    pub(super) fn is_running(&self, id: AttemptId) -> bool {
        let tasks = self.tasks.get(id.task.vertex as usize);
        let cell = tasks.and_then(|tasks| tasks.get(id.task.index as usize));
        cell.is_some_and(|cell| cell.attempts.iter().any(|it| it.id() == id && it.is_running()))
    }

    /// Returns nothing for an event whose id is stale, or that no single machine answers for.
    pub(super) fn step(&mut self, event: InJob, cx: &mut Context) -> Option<Step> {
        match event {
            InJob::Job(event) => {
                let from = self.job.state_name();
                let result = self.job.handle(event, cx);
                return Some(Step { entity: Entity::Job, from, to: self.job.state_name(), result });
            }
            InJob::Vertex(id, event) => {
                let (vertex, others) = Neighbours::around(id, &mut self.vertices)?;
                let (entity, from) = (Entity::Vertex(id), vertex.state_name());
                let result = vertex.handle(event, &others, cx);
                return Some(Step { entity, from, to: vertex.state_name(), result });
            }
            InJob::Task { vertex, index, event } => {
                let tasks = self.tasks.get_mut(vertex as usize)?;
                let count = self.vertices[vertex as usize].parallelism()?;
                tasks.resize_with(count as usize, TaskCell::default);
                let TaskCell { task, attempts } = tasks.get_mut(index as usize)?;
                let (from, was_delayed) = (task.state_name(), task.is_delayed());
                let id = TaskId { job: cx.job, vertex, index };
                let result = task.handle(id, event, attempts, cx);
                self.tallies[vertex as usize].count_task(was_delayed, task.is_delayed());
                let entity = Entity::Task(vertex, index);
                return Some(Step { entity, from, to: task.state_name(), result });
            }
            InJob::Attempt { vertex, index, number, event } => {
                return self.step_attempt(cx.attempt(vertex, index, number), event, cx);
            }
            InJob::Output(id, event) => {
                let output = self.outputs.get_mut(id as usize)?;
                let (entity, from) = (Entity::Output(id), output.state_name());
                let result = output.handle(event, cx);
                return Some(Step { entity, from, to: output.state_name(), result });
            }
            InJob::Call(event) => self.calls.handle(event, cx),
            InJob::Regions(event) => {
                self.regions.handle(event, &self.vertices, self.job.stream(), cx)
            }
            InJob::WorkerLost(worker) => {
                for attempt in cx.links.attempts_on(worker) {
                    cx.tell_attempt(attempt, AttemptEvent::WorkerLost);
                }
                cx.links.remove(worker);
                cx.tell_calls(CallEvent::WorkerLost(worker));
            }
            InJob::WorkerBack(contact) => self.take_back(&contact, cx),
            InJob::Blacklisted(worker) => {
                for attempt in cx.links.attempts_on(worker) {
                    cx.tell_attempt(attempt, AttemptEvent::Kill("its worker was blacklisted"));
                }
            }
            InJob::Preempt(slots) => self.give_back(slots, cx),
            InJob::Inspected(sightings) => self.act_on(sightings, cx),
            InJob::Replan(_) | InJob::EndRecorded(_) => {}
        }
        None
    }

    fn take_back(&self, contact: &Contact, cx: &mut Context) {
        for (id, _) in (0..).zip(&self.vertices).filter(|(_, it)| it.misses(contact.instance)) {
            cx.links.open(contact, cx.out);
            cx.tell_vertex(id, VertexEvent::WorkerBack(contact.clone()));
        }
        if cx.links.contact(contact.worker).is_none() {
            cx.out.send(contact.worker, ToWorker::CloseJob(cx.job));
        }
    }

    fn step_attempt(
        &mut self,
        id: AttemptId,
        event: AttemptEvent,
        cx: &mut Context,
    ) -> Option<Step> {
        use AttemptState::{Failed, Killed, Succeeded};
        let TaskId { vertex, index, .. } = id.task;
        let TaskCell { task, attempts } =
            self.tasks.get_mut(vertex as usize)?.get_mut(index as usize)?;
        let mut position = attempts.iter().position(|attempt| attempt.id() == id);
        if position.is_none() {
            if let AttemptEvent::Schedule(_) | AttemptEvent::Recover(_) = event {
                position = Some(attempts.len());
                // Most tasks have one attempt, and a plain push would make room for four.
                attempts.reserve_exact(1);
                attempts.push(Attempt::new(id));
            } else if let AttemptEvent::Granted(slot, convoy) = &event {
                // A grant can cross a kill.
                cx.tell_scheduler(SchedulerEvent::vacate(cx.job, slot.worker, *convoy));
            } else if let AttemptEvent::MayCommit(worker) = event
                && task.has_made(id.number)
            {
                cx.send(worker, ToWorker::Kill(id));
            }
        }
        let attempt = &mut attempts[position?];
        let before = attempt.state();
        let result = attempt.handle(event, &self.vertices, cx);
        let after = attempt.state();
        self.tallies[vertex as usize].count_attempt(before, attempt);

        let is_over = |it: &mut Attempt| match it.state() {
            Succeeded => after == Succeeded && it.id() != id,
            state => matches!(state, Failed | Killed),
        };
        for attempt in attempts.extract_if(.., is_over) {
            attempt.worker().into_iter().for_each(|worker| cx.links.let_go(worker, attempt.id()));
            self.retired.push_back(attempt);
            if self.retired.len() > self.attempts_kept {
                self.retired.pop_front();
            }
        }
        let entity = Entity::Attempt(vertex, index, id.number);
        Some(Step { entity, from: before.into(), to: after.into(), result })
    }
}
