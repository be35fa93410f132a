//! Which of a vertex's tasks start, and when.

use super::{Context, Illegal, Layout, Neighbours, Sources, Span, State, TaskEvent, Vertex};
use crate::Winner;
use heddle_proto::VertexId;
use heddle_proto::plan::{Route, SlowStart};
use std::collections::{BTreeSet, VecDeque};

/// How many of the latest winners set the time that a task usually takes.
const TIMED_WINNERS: usize = 31;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Resting,
    Working,
    /// It has won or been recalled, and its attempts are ending.
    Leaving,
}

#[derive(Default)]
pub(super) struct Roster {
    duties: Vec<Duty>,
    /// How many are not resting.
    busy: u32,
    working: u32,
    /// Tasks for which something has changed since the last review.
    unsure: Vec<u32>,
    /// Tasks that wait only for what all of the vertex's tasks wait for.
    lined_up: BTreeSet<u32>,
    /// Starting early has already cost work, so tasks now wait for their whole input.
    patient: bool,
    /// Since when the whole input has been there.
    fed_at_ms: Option<u64>,
    durations_ms: VecDeque<u64>,
}

impl Roster {
    pub(super) fn enrol(&mut self, tasks: u32) {
        self.duties = vec![Duty::Resting; tasks as usize];
        self.unsure = (0..tasks).collect();
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.busy == 0
    }

    pub(super) fn consider(&mut self, task: u32) {
        self.unsure.extend(Some(task).filter(|&task| (task as usize) < self.duties.len()));
    }

    pub(super) fn take_unsure(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.unsure)
    }

    /// How many are working, and how many are not resting.
    pub(super) fn count(&self, span: Span) -> (u32, u32) {
        let Some(task) = span else { return (self.working, self.busy) };
        let duty = self.duties.get(task as usize).copied().unwrap_or(Duty::Resting);
        ((duty == Duty::Working).into(), (duty != Duty::Resting).into())
    }

    pub(super) fn be_patient(&mut self) {
        self.patient = true;
    }

    /// Returns whether the task was working.
    pub(super) fn recall(&mut self, task: u32) -> bool {
        let working = self.duties.get_mut(task as usize).filter(|duty| **duty == Duty::Working);
        let was_working = working.map(|duty| *duty = Duty::Leaving).is_some();
        self.working -= u32::from(was_working);
        was_working
    }

    pub(super) fn succeeded(&mut self, winner: &Winner) -> Result<(), Illegal> {
        self.time(winner);
        if self.recall(winner.task) { Ok(()) } else { Err(Illegal) }
    }

    pub(super) fn rested(&mut self, task: u32) -> Result<(), Illegal> {
        let duty = self.duties.get_mut(task as usize).filter(|duty| **duty != Duty::Resting);
        let duty = std::mem::replace(duty.ok_or(Illegal)?, Duty::Resting);
        self.working -= u32::from(duty == Duty::Working);
        self.busy -= 1;
        self.consider(task);
        Ok(())
    }

    /// Waiting for input is left out.
    pub(super) fn time(&mut self, winner: &Winner) {
        let began_ms = winner.started_at_ms.max(self.fed_at_ms.unwrap_or(0));
        self.durations_ms.truncate(TIMED_WINNERS - 1);
        self.durations_ms.push_front(winner.ended_at_ms.saturating_sub(began_ms));
    }

    /// The median, or the shorter of the two in the middle.
    pub(super) fn usual_ms(&self) -> Option<u64> {
        let mut durations = Vec::from(self.durations_ms.clone());
        let middle = durations.len().checked_sub(1)? / 2;
        Some(*durations.select_nth_unstable(middle).1)
    }
}

impl Vertex {
    pub(super) fn direct_tasks(&mut self, sources: Sources, others: &Neighbours, cx: &mut Context) {
        for task in self.roster.take_unsure() {
            if self.is_due(task, sources) {
                self.roster.lined_up.insert(task);
            } else if !self.results.must_run(task) && self.roster.recall(task) {
                cx.tell_task(self.id, task, TaskEvent::Spare);
            }
        }
        let fed = sources.feed_all();
        self.roster.fed_at_ms = fed.then(|| self.roster.fed_at_ms.unwrap_or(cx.now_ms));
        let consumer = |id| others.consumer(id);
        if self.roster.lined_up.is_empty() || !self.can_launch(sources, consumer, cx.layout) {
            return;
        }
        let limit = if fed { self.tasks() } else { self.early_tasks(sources, cx) };
        while let Some(task) = self.roster.lined_up.first().copied().filter(|&task| task < limit) {
            self.roster.lined_up.pop_first();
            if self.is_due(task, sources) {
                self.start_task(task, cx);
            }
        }
    }

    pub(super) fn start_task(&mut self, task: u32, cx: &mut Context) {
        self.roster.duties[task as usize] = Duty::Working;
        self.roster.busy += 1;
        self.roster.working += 1;
        self.outlets.fill();
        self.state = State::Running;
        self.started_at_ms.get_or_insert(cx.now_ms);
        cx.tell_task(self.id, task, TaskEvent::Schedule);
    }

    fn is_due(&self, task: u32, sources: Sources) -> bool {
        self.roster.duties[task as usize] == Duty::Resting
            && self.results.must_run(task)
            && self.manager.as_ref().is_none_or(|manager| manager.has_released(task))
            && sources.forward(task)
    }

    /// Whether all that a launch must say is known.
    pub(super) fn can_launch<'a>(
        &self,
        sources: Sources,
        consumer: impl Fn(VertexId) -> &'a Self,
        layout: &Layout,
    ) -> bool {
        let edges = layout.edges_from(self.id).iter().map(|&edge| layout.plan.edge(edge));
        let needs_bounds = self.restored.is_none() && sources.by(Route::Range).next().is_some();
        let mut dividing = edges.filter(|edge| edge.route.partitions_at_producer());
        self.may_start
            && sources.are_settled()
            && (self.bounds.is_some() || !needs_bounds)
            && dividing.all(|edge| consumer(edge.to).partitions.is_some())
    }

    /// How many tasks may start while some of their input is still being made.
    fn early_tasks(&self, sources: Sources, cx: &Context) -> u32 {
        if self.roster.patient {
            return 0;
        }
        if self.manager.is_some() {
            return self.tasks();
        }
        let SlowStart { min, max } = cx.layout.plan.vertex(self.id).policy.slow_start;
        match sources.least_share(|producer| producer.results.located()) {
            Some(share) if share >= max => self.tasks(),
            Some(share) if share > min => {
                (self.tasks() as f32 * (share - min) / (max - min)).ceil() as u32
            }
            Some(_) | None => 0,
        }
    }
}
