//! What a vertex's winning attempts left behind, and which tasks must therefore run.

use crate::Winner;
use crate::footprint::Footprint;
use heddle_proto::control::{Location, StagedFile};
use heddle_proto::plan::OutputId;
use heddle_proto::status::Metrics;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Where a winner's edge data is.
pub(super) enum Holder {
    Here(Location),
    /// With a worker of an earlier AM, which is expected back.
    Awaited,
    Away,
}

/// A winner outlives its data, so that a rerun can be compared with it.
struct Kept {
    winner: Arc<Winner>,
    holder: Holder,
    /// The edges whose data has been deleted or damaged, as bits.
    lost: u64,
    unstaged: bool,
}

#[derive(Default)]
struct Slot {
    kept: Option<Box<Kept>>,
    /// The winner that the totals count. Without one, the task has to run.
    done: Option<Arc<Winner>>,
    located: bool,
}

/// What [`Results::refresh`] found to be different.
pub(super) struct Change {
    pub(super) done: bool,
    pub(super) located: bool,
}

pub(super) struct Results {
    tasks: Vec<Slot>,
    won: u32,
    done: u32,
    located: u32,
    metrics: Metrics,
    /// Something has been taken from `metrics` that cannot be subtracted.
    metrics_are_stale: bool,
    /// What all winners wrote to each edge.
    bytes: Vec<u64>,
    /// Of all winners' reports.
    pub(super) footprint: usize,
    /// The tasks whose winners lack some of their data.
    incomplete: BTreeSet<u32>,
    /// Those whose data a worker could bring back, by its instance.
    absent: BTreeSet<(u64, u32)>,
}

impl Results {
    pub(super) fn new(tasks: u32, edges: usize) -> Self {
        Self {
            tasks: (0..tasks).map(|_| Slot::default()).collect(),
            won: 0,
            done: 0,
            located: 0,
            metrics: Metrics::default(),
            metrics_are_stale: false,
            bytes: vec![0; edges],
            footprint: 0,
            incomplete: BTreeSet::new(),
            absent: BTreeSet::new(),
        }
    }

    pub(super) fn won(&self) -> u32 {
        self.won
    }

    pub(super) fn done(&self) -> u32 {
        self.done
    }

    pub(super) fn located(&self) -> u32 {
        self.located
    }

    pub(super) fn is_located(&self) -> bool {
        self.located as usize == self.tasks.len()
    }

    pub(super) fn dead_letters(&self) -> u64 {
        self.metrics.dead_letters
    }

    pub(super) fn metrics(&self) -> Metrics {
        if !self.metrics_are_stale {
            return self.metrics.clone();
        }
        let mut metrics = Metrics::default();
        let winners = self.tasks.iter().filter_map(|slot| slot.done.as_ref());
        winners.for_each(|winner| metrics.add(&winner.produced.metrics));
        metrics
    }

    pub(super) fn has_won(&self, task: u32) -> bool {
        self.tasks.get(task as usize).is_some_and(|slot| slot.kept.is_some())
    }

    pub(super) fn bytes(&self, position: usize) -> u64 {
        self.bytes[position]
    }

    pub(super) fn all_edges(&self) -> u64 {
        u64::MAX.unbounded_shr(u64::BITS - self.bytes.len() as u32)
    }

    pub(super) fn must_run(&self, task: u32) -> bool {
        self.tasks.get(task as usize).is_none_or(|slot| slot.done.is_none())
    }

    /// Absent while the task must run, since its consumers are then to wait for the new data.
    pub(super) fn location(&self, task: u32) -> Option<&Location> {
        let slot = self.tasks.get(task as usize).filter(|slot| slot.located)?;
        match &slot.kept.as_ref()?.holder {
            Holder::Here(location) => Some(location),
            Holder::Awaited | Holder::Away => None,
        }
    }

    /// In the order of their tasks.
    pub(super) fn winners(&self) -> impl Iterator<Item = &Winner> {
        self.tasks.iter().filter_map(|slot| Some(&*slot.kept.as_ref()?.winner))
    }

    pub(super) fn staged(&self) -> Vec<(OutputId, StagedFile)> {
        self.winners().flat_map(|winner| winner.produced.staged.iter().cloned()).collect()
    }

    pub(super) fn incomplete(&self) -> Vec<u32> {
        self.incomplete.iter().copied().collect()
    }

    pub(super) fn is_incomplete(&self, task: u32) -> bool {
        self.incomplete.contains(&task)
    }

    /// The winners whose data the worker with this instance may still have.
    pub(super) fn absent_with(&self, instance: u64) -> impl Iterator<Item = &Winner> {
        let tasks = self.absent.range((instance, 0)..=(instance, u32::MAX));
        let kept = tasks.filter_map(|&(_, task)| self.tasks[task as usize].kept.as_ref());
        kept.filter(|kept| kept.lost != self.all_edges()).map(|kept| &*kept.winner)
    }

    pub(super) fn awaits_a_worker(&self) -> bool {
        let mut kept =
            self.absent.iter().filter_map(|&(_, task)| self.tasks[task as usize].kept.as_ref());
        kept.any(|kept| matches!(kept.holder, Holder::Awaited) && kept.lost != self.all_edges())
    }

    /// Returns the winner that it replaces.
    pub(super) fn keep(
        &mut self,
        winner: Arc<Winner>,
        holder: Holder,
        lost: u64,
    ) -> Option<Arc<Winner>> {
        let (task, earlier) = (winner.task, self.revoke(winner.task));
        self.won += 1;
        self.footprint += winner.produced.footprint();
        for (total, edge) in self.bytes.iter_mut().zip(&winner.produced.edges) {
            *total = total.wrapping_add(edge.bytes);
        }
        self.tasks[task as usize].kept =
            Some(Box::new(Kept { winner, holder, lost, unstaged: false }));
        self.edit(task, |_| ());
        earlier
    }

    pub(super) fn revoke(&mut self, task: u32) -> Option<Arc<Winner>> {
        let Kept { winner, .. } = *self.tasks.get_mut(task as usize)?.kept.take()?;
        self.won -= 1;
        self.footprint -= winner.produced.footprint();
        for (total, edge) in self.bytes.iter_mut().zip(&winner.produced.edges) {
            *total = total.wrapping_sub(edge.bytes);
        }
        self.incomplete.remove(&task);
        self.absent.remove(&(winner.instance, task));
        Some(winner)
    }

    /// Returns whether that attempt is the task's winner, and had data left.
    pub(super) fn move_data(&mut self, task: u32, attempt: u32, holder: Holder) -> bool {
        let all = self.all_edges();
        let moved = self.edit(task, |kept| {
            (kept.winner.attempt == attempt).then(|| {
                kept.holder = holder;
                kept.lost != all
            })
        });
        moved == Some(Some(true))
    }

    pub(super) fn lose(&mut self, task: u32, edges: u64) {
        self.edit(task, |kept| kept.lost |= edges);
    }

    pub(super) fn unstage(&mut self, task: u32) {
        self.edit(task, |kept| kept.unstaged = true);
    }

    pub(super) fn stop_awaiting(&mut self) {
        for &(_, task) in &self.absent {
            self.tasks[task as usize].kept.iter_mut().for_each(|kept| kept.holder = Holder::Away);
        }
    }

    /// Works out again whether the task must run, given the edges on which it is `wanted`.
    pub(super) fn refresh(&mut self, task: u32, wanted: u64) -> Option<Change> {
        let slot = self.tasks.get_mut(task as usize)?;
        let serving = slot.kept.as_ref().filter(|kept| {
            let missing = if matches!(kept.holder, Holder::Away) { u64::MAX } else { kept.lost };
            !kept.unstaged && missing & wanted == 0
        });
        let located = serving.is_some_and(|kept| matches!(kept.holder, Holder::Here(_)));
        let change = Change {
            done: serving.is_some() != slot.done.is_some(),
            located: located != slot.located,
        };
        if change.done {
            if let Some(winner) = slot.done.take() {
                let taken = &winner.produced.metrics;
                self.metrics.subtract(taken);
                self.metrics_are_stale |=
                    taken.watermark.is_some() || !taken.accumulators.is_empty();
                self.done -= 1;
            } else if let Some(kept) = serving {
                self.metrics.add(&kept.winner.produced.metrics);
                self.done += 1;
                slot.done = Some(kept.winner.clone());
            }
        }
        self.located = self.located + u32::from(located) - u32::from(slot.located);
        slot.located = located;
        Some(change)
    }

    fn edit<T>(&mut self, task: u32, change: impl FnOnce(&mut Kept) -> T) -> Option<T> {
        let kept = self.tasks.get_mut(task as usize)?.kept.as_mut()?;
        let result = change(kept);
        let is_here = matches!(kept.holder, Holder::Here(_));
        include(&mut self.absent, (kept.winner.instance, task), !is_here);
        include(&mut self.incomplete, task, !is_here || kept.lost != 0);
        Some(result)
    }
}

fn include<T: Ord>(set: &mut BTreeSet<T>, item: T, included: bool) {
    if included {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
