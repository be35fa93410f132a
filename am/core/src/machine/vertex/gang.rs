//! A vertex's side of its regions, and of the checkpoints that stand in for its input.

use super::{Context, Layout, Sources, Vertex, VertexEvent};
use crate::machine::RegionEvent;
use heddle_proto::plan::{EdgePlan, Route};
use std::ops::Range;

/// The tasks of a vertex that are in one region: the one with this index, or all.
pub(crate) type Span = Option<u32>;

/// Counts of tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub(crate) tasks: u32,
    /// They are meant to be running.
    pub(crate) working: u32,
    /// They are working, or their attempts are still ending.
    pub(crate) busy: u32,
    pub(crate) won: u32,
    /// They do not have to run.
    pub(crate) done: u32,
}

impl std::ops::Add for Standing {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tasks: self.tasks + other.tasks,
            working: self.working + other.working,
            busy: self.busy + other.busy,
            won: self.won + other.won,
            done: self.done + other.done,
        }
    }
}

impl Vertex {
    pub(crate) fn tasks_in(&self, span: Span) -> Range<u32> {
        span.map_or(0..self.tasks(), |task| task..task + 1)
    }

    pub(crate) fn standing(&self, span: Span) -> Standing {
        if self.retired {
            return Standing::default();
        }
        let (working, busy) = self.roster.count(span);
        let (won, done) = match span {
            None => (self.results.won(), self.results.done()),
            Some(task) => (self.results.has_won(task).into(), self.has_done(task).into()),
        };
        Standing { tasks: self.tasks_in(span).len() as u32, working, busy, won, done }
    }

    pub(crate) fn has_done(&self, task: u32) -> bool {
        !self.results.must_run(task)
    }

    /// Whether all that its regions wait for alike is there. A region never starts early, since it
    /// would hold many slots that its producers may need.
    pub(crate) fn can_deploy(&self, vertices: &[Self], layout: &Layout) -> bool {
        let sources = Sources::of(self.id, vertices, layout);
        self.can_launch(sources, |id| &vertices[id as usize], layout)
            && self.is_fed(vertices, layout)
            && self.is_listed(sources, layout)
    }

    /// Whether what these tasks alone read can be fetched.
    pub(crate) fn is_forwarded(&self, span: Span, vertices: &[Self], layout: &Layout) -> bool {
        let sources = Sources::of(self.id, vertices, layout);
        self.restored.is_some()
            || span.map_or_else(|| sources.forward_all(), |task| sources.forward(task))
    }

    /// Whether it has yet to read what `task` of the edge's producer stored.
    pub(super) fn wants(&self, edge: &EdgePlan, task: u32) -> bool {
        if edge.pipelined || self.has_no_use_for_stored_data() {
            false
        } else if edge.route == Route::Forward {
            self.results.must_run(task)
        } else {
            !self.is_done()
        }
    }

    pub(super) fn has_no_use_for_stored_data(&self) -> bool {
        self.retired || self.restored.is_some()
    }

    pub(super) fn report_to_regions(&mut self, cx: &mut Context) {
        cx.tell_regions(RegionEvent::Changed(self.id, self.roster.take_unsure()));
    }

    pub(super) fn take_saved(&mut self, tasks: Option<u32>, listed: bool, cx: &mut Context) {
        self.restored = tasks;
        self.listing.iter_mut().filter(|_| listed).for_each(|listing| listing.restore());
        (0..self.tasks()).for_each(|task| self.roster.consider(task));
        self.tell_sources(|| VertexEvent::DemandChanged(None), cx);
    }

    pub(super) fn retire(&mut self, cx: &mut Context) {
        self.retired = true;
        self.recall_all("a checkpoint has made it needless", cx);
        (0..self.tasks()).for_each(|task| self.roster.consider(task));
        // Its neighbours may still run, and their launches name these.
        self.partitions.get_or_insert(1);
        if self.parallelism.is_none() {
            self.make_tasks(0, cx);
        }
        self.tell_sources(|| VertexEvent::DemandChanged(None), cx);
    }
}
