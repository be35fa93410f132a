//! What a vertex's winning attempts left behind.

use heddle_proto::control::{Location, LocationUpdate, StagedFile};
use heddle_proto::plan::OutputId;
use heddle_proto::status::Metrics;
use std::collections::BTreeSet;

struct Finished {
    location: Location,
    metrics: Metrics,
    staged: Vec<(OutputId, StagedFile)>,
}

#[derive(Default)]
struct Slot {
    finished: Option<Box<Finished>>,
    /// The length of `changes` just after this task's latest.
    changed_at: usize,
}

#[derive(Default)]
pub(crate) struct Results {
    tasks: Vec<Slot>,
    finished: u32,
    metrics: Metrics,
    /// Finished tasks whose edge output went with their worker.
    gone: BTreeSet<u32>,
    /// The tasks whose location has changed, in order. Each worker has a cursor into this.
    changes: Vec<u32>,
}

impl Results {
    pub(super) fn new(tasks: u32) -> Self {
        Self { tasks: (0..tasks).map(|_| Slot::default()).collect(), ..Self::default() }
    }

    pub(super) fn finished(&self) -> u32 {
        self.finished
    }

    pub(super) fn has_ever_finished(&self, task: u32) -> bool {
        self.tasks[task as usize].changed_at > 0
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// In the order of their tasks.
    pub(super) fn staged(&self) -> Vec<(OutputId, StagedFile)> {
        let finished = self.tasks.iter().filter_map(|slot| slot.finished.as_ref());
        finished.flat_map(|finished| finished.staged.iter().cloned()).collect()
    }

    pub(crate) fn location(&self, task: u32) -> Option<&Location> {
        let finished = self.tasks.get(task as usize)?.finished.as_ref()?;
        (!self.gone.contains(&task)).then_some(&finished.location)
    }

    /// Moves `cursor` to the end, and gives the present location of each task that has changed
    /// since. No worker is ever told a location that has been replaced.
    pub(crate) fn news(&self, cursor: &mut usize) -> impl Iterator<Item = LocationUpdate> {
        let start = std::mem::replace(cursor, self.changes.len());
        (self.changes[start..].iter().zip(start + 1..))
            .filter(|&(&task, length)| self.tasks[task as usize].changed_at == length)
            .map(|(&task, _)| LocationUpdate { task, location: self.location(task).cloned() })
    }

    pub(super) fn add(
        &mut self,
        task: u32,
        location: Location,
        metrics: Metrics,
        staged: Vec<(OutputId, StagedFile)>,
    ) {
        self.remove(task);
        self.metrics.add(&metrics);
        self.finished += 1;
        self.tasks[task as usize].finished = Some(Box::new(Finished { location, metrics, staged }));
        self.changed(task);
    }

    /// Returns whether the task had finished.
    pub(super) fn remove(&mut self, task: u32) -> bool {
        let Some(finished) = self.tasks[task as usize].finished.take() else { return false };
        self.metrics.subtract(&finished.metrics);
        self.finished -= 1;
        self.gone.remove(&task);
        self.changed(task);
        true
    }

    /// Returns whether that attempt's output was the task's current one.
    pub(super) fn mark_gone(&mut self, task: u32, attempt: u32) -> bool {
        let current = self.location(task).is_some_and(|location| location.attempt == attempt);
        if current {
            self.gone.insert(task);
            self.changed(task);
        }
        current
    }

    pub(super) fn take_gone(&mut self) -> BTreeSet<u32> {
        std::mem::take(&mut self.gone)
    }

    fn changed(&mut self, task: u32) {
        self.changes.push(task);
        self.tasks[task as usize].changed_at = self.changes.len();
    }
}
