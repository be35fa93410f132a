//! Acts on how a job's attempts are getting on: fails those that stall, copies those that straggle,
//! and takes slots back from those that wait for work which has none, or that were only lent theirs.

use super::machines::Machines;
use crate::limits::SPECULATION_MS;
use crate::machine::{AttemptEvent, AttemptState, Context, TaskEvent, VertexEvent};
use crate::progress::{Sighting, Sign};
use heddle_proto::{AttemptId, TaskId};
use std::cmp::Reverse;
use std::collections::BTreeSet;

const PREEMPTED: &str = "it waited for input, and other tasks needed its slot";
const LENT: &str = "its tenant had more than its share or quota of the slots";

impl Machines {
    /// Stops the attempts that have the least to lose. A region loses all its tasks with any one.
    pub(super) fn give_back(&self, slots: u32, cx: &mut Context) {
        let attempts = self.tasks.iter().flatten().flat_map(|cell| &cell.attempts);
        let mut holders = Vec::from_iter(attempts.filter(|it| it.state().has_slot()));
        holders.sort_by_key(|it| {
            let is_ganged = cx.layout.is_ganged(it.id().task.vertex);
            (it.is_running(), !it.is_speculative(), is_ganged, Reverse(it.started_at_ms()))
        });
        // A convoy frees its one slot only if all of it stops.
        let mut freed = BTreeSet::new();
        for attempt in holders {
            let slot = attempt.convoy().ok_or(attempt.id());
            if freed.len() < slots as usize || freed.contains(&slot) {
                freed.insert(slot);
                cx.tell_attempt(attempt.id(), AttemptEvent::Kill(LENT));
            }
        }
    }

    /// `sightings` are in the order of their attempts.
    pub(super) fn act_on(&self, mut sightings: Vec<Sighting>, cx: &mut Context) {
        sightings.retain(|sighting| self.is_running(sighting.attempt));
        for sighting in sightings.iter().filter(|it| matches!(it.sign, Sign::Stalled)) {
            cx.tell_attempt(sighting.attempt, AttemptEvent::Stalled);
        }
        for siblings in sightings.chunk_by(|a, b| a.attempt.task.vertex == b.attempt.task.vertex) {
            self.speculate(siblings, cx);
        }
        let waiting = sightings.iter().filter(|it| matches!(it.sign, Sign::Waiting));
        self.make_room(waiting.map(|sighting| sighting.attempt).rev(), cx);
    }

    /// For the attempts of one vertex.
    fn speculate(&self, sightings: &[Sighting], cx: &mut Context) {
        let id = sightings[0].attempt.task.vertex;
        let (vertex, tally) = (&self.vertices[id as usize], &self.tallies[id as usize]);
        let Some(usual_ms) = vertex.usual_ms() else { return };
        let stragglers = sightings.iter().filter_map(|sighting| {
            let Sign::Working { for_ms, left_ms } = sighting.sign else { return None };
            let index = sighting.attempt.task.index;
            let attempts = self.tasks[id as usize][index as usize].attempts.iter();
            // The margins keep a noisy guess from wasting a slot.
            let is_worth_it = for_ms >= SPECULATION_MS.max(usual_ms / 2)
                && left_ms >= usual_ms + SPECULATION_MS.max(usual_ms / 2)
                && attempts.filter(|it| it.state() != AttemptState::Succeeded).count() == 1
                && vertex.feeds_task(index, &self.vertices, cx.layout);
            is_worth_it.then_some((Reverse(left_ms), sighting.attempt, sighting.worker))
        });
        let mut stragglers: Vec<_> = stragglers.collect();
        stragglers.sort_unstable();
        let most = (vertex.parallelism().unwrap_or(0) / 100).max(tally.running / 10).max(10);
        stragglers.truncate(most.saturating_sub(tally.live_copies) as usize);
        for (_, AttemptId { task, number }, worker) in stragglers {
            cx.tell_task(id, task.index, TaskEvent::Speculate(number, worker));
        }
    }

    /// `waiting` has the last vertices first.
    fn make_room(&self, waiting: impl Iterator<Item = AttemptId>, cx: &mut Context) {
        let layout = cx.layout;
        let is_hungry = |TaskId { vertex, index, .. }| {
            !self.vertices[vertex as usize].feeds_task(index, &self.vertices, layout)
        };
        let could_run = self.vertices.iter().zip(&self.tallies);
        let could_run =
            could_run.filter(|(it, tally)| tally.queued > 0 && it.is_fed(&self.vertices, layout));
        let wanted: u32 = could_run.map(|(_, tally)| tally.queued).sum();
        let mut yielded = None;
        for attempt in waiting.filter(|attempt| is_hungry(attempt.task)).take(wanted as usize) {
            let vertex = attempt.task.vertex;
            cx.tell_attempt(attempt, AttemptEvent::Kill(PREEMPTED));
            if yielded.replace(vertex) == Some(vertex) {
                continue;
            }
            cx.tell_vertex(vertex, VertexEvent::Yield);
            // Or the slot would go to the next attempt of the same vertex.
            for other in self.tasks[vertex as usize].iter().flat_map(|cell| &cell.attempts) {
                if other.state() == AttemptState::Queued && is_hungry(other.id().task) {
                    cx.tell_attempt(other.id(), AttemptEvent::Kill(PREEMPTED));
                }
            }
        }
    }
}
