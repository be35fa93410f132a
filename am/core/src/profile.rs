//! Boils a job's attempts down to its profile. Only copying them needs the job's lane.

use crate::progress::Reading;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{
    Bar, Graph, JobProfile, Load, Setback, Spread, State, VertexProfile, WorkerTimeline,
};
use heddle_proto::{AttemptId, WorkerId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

/// About how many bars a timeline has at most, besides those of attempts that did not succeed.
const BARS: u64 = 5_000;
const BUCKETS: usize = 24;

pub(crate) struct Survey {
    pub(crate) plan: Arc<JobPlan>,
    /// With only `queued_tasks`, and the `load` of those that have succeeded.
    pub(crate) vertices: Vec<VertexProfile>,
    /// Those of current tasks come first, in the order of their ids.
    pub(crate) stints: Vec<Stint>,
    pub(crate) setbacks: Vec<Setback>,
}

/// An attempt that has had a slot.
pub(crate) struct Stint {
    pub(crate) id: AttemptId,
    pub(crate) worker: Option<WorkerId>,
    pub(crate) state: State,
    pub(crate) started_at_ms: u64,
    pub(crate) ended_at_ms: Option<u64>,
    pub(crate) records: u64,
    /// It runs, or is its task's winner.
    pub(crate) is_current: bool,
}

impl Survey {
    /// `readings` are in the order of their attempts.
    pub(crate) fn into_profile(mut self, readings: &[Reading], now_ms: u64) -> JobProfile {
        let gangs = self.plan.gangs();
        let current = &self.stints[..self.stints.partition_point(|stint| stint.is_current)];
        for of_vertex in current.chunk_by(|a, b| a.id.task.vertex == b.id.task.vertex) {
            let id = of_vertex[0].id.task.vertex;
            let (vertex, is_piped) = (&mut self.vertices[id as usize], gangs.of(id).has_regions());
            let (mut records, mut durations, mut recent) =
                (Vec::new(), Vec::new(), Load::default());
            for stint in
                of_vertex.chunk_by(|a, b| a.id.task == b.id.task).map(|siblings| &siblings[0])
            {
                let found =
                    readings.binary_search_by_key(&stint.id, |reading| reading.attempt).ok();
                let reading =
                    found.map(|at| &readings[at]).filter(|_| stint.state == State::Running);
                let took_ms =
                    stint.ended_at_ms.unwrap_or(now_ms).saturating_sub(stint.started_at_ms);
                durations.push((took_ms, stint.id.task.index));
                records.push((reading.map_or(stint.records, |it| it.records), stint.id.task.index));
                if let Some(reading) = reading {
                    vertex.load = vertex.load.combine(reading.whole, u64::saturating_add);
                    recent = recent.combine(reading.recent, u64::saturating_add);
                    let holders = vertex.holder.take().into_iter().chain(reading.holder.clone());
                    vertex.holder = holders.reduce(|a, b| a.or_earlier(b));
                }
            }
            if is_piped && recent.running_ms > 0 {
                vertex.load = recent;
            }
            (vertex.records, vertex.duration_ms) = (spread(records), spread(durations));
        }
        JobProfile {
            at_ms: now_ms,
            graph: Graph::of(&self.plan),
            timeline: timeline(&self.stints, now_ms),
            vertices: self.vertices,
            setbacks: self.setbacks,
        }
    }
}

/// Of amounts, each with its task.
fn spread(mut amounts: Vec<(u64, u32)>) -> Spread {
    let Some(&(max, max_task)) = amounts.iter().max() else { return Spread::default() };
    let (mut histogram, mut total, mut min) = (vec![0; BUCKETS], 0u64, max);
    for &(amount, _) in &amounts {
        histogram[(u128::from(amount) * BUCKETS as u128 / (u128::from(max) + 1)) as usize] += 1;
        (total, min) = (total.saturating_add(amount), min.min(amount));
    }
    let (tasks, middle) = (amounts.len() as u32, (amounts.len() - 1) / 2);
    let median = amounts.select_nth_unstable(middle).1.0;
    Spread { tasks, total, min, median, max, max_task, histogram }
}

fn timeline(stints: &[Stint], now_ms: u64) -> Vec<WorkerTimeline> {
    let mut by_worker = BTreeMap::<WorkerId, Vec<Bar>>::new();
    for &Stint { id, worker, state, started_at_ms, ended_at_ms, .. } in stints {
        let Some(worker) = worker else { continue };
        let (task, ended_at_ms) = (id.task, ended_at_ms.unwrap_or(now_ms).max(started_at_ms));
        let bar = Bar {
            vertex: task.vertex,
            task: task.index,
            attempts: 1,
            state,
            started_at_ms,
            ended_at_ms,
        };
        by_worker.entry(worker).or_default().push(bar);
    }
    let lanes = |(worker, bars)| WorkerTimeline { worker, lanes: lanes(bars) };
    let mut workers = Vec::from_iter(by_worker.into_iter().map(lanes));
    if stints.len() as u64 > BARS {
        let spans = workers
            .iter()
            .flat_map(|worker| &worker.lanes)
            .filter_map(|lane| Some(lane.last()?.ended_at_ms - lane.first()?.started_at_ms));
        let grain_ms = spans.fold(stints.len() as u64, u64::saturating_add).div_ceil(BARS);
        for lane in workers.iter_mut().flat_map(|worker| &mut worker.lanes) {
            coarsen(lane, grain_ms);
        }
    }
    workers
}

/// A bar takes in those after it that end within `grain_ms` of its start. A long attempt, or a long
/// pause, is therefore never hidden.
fn coarsen(lane: &mut Vec<Bar>, grain_ms: u64) {
    lane.dedup_by(|bar, last| {
        let fits = (last.state, bar.state) == (State::Succeeded, State::Succeeded)
            && (bar.ended_at_ms - last.started_at_ms).max(last.attempts.into()) < grain_ms;
        if fits {
            (last.ended_at_ms, last.attempts) = (bar.ended_at_ms, last.attempts + 1);
        }
        fits
    });
    lane.shrink_to_fit();
}

fn lanes(mut bars: Vec<Bar>) -> Vec<Vec<Bar>> {
    bars.sort_unstable_by_key(|bar| (bar.started_at_ms, bar.ended_at_ms, bar.vertex, bar.task));
    let (mut lanes, mut busy, mut free) =
        (Vec::<Vec<Bar>>::new(), BinaryHeap::new(), BinaryHeap::new());
    for bar in bars {
        while let Some(&Reverse((_, lane))) =
            busy.peek().filter(|Reverse((end, _))| *end <= bar.started_at_ms)
        {
            busy.pop();
            free.push(Reverse(lane));
        }
        let Reverse(lane) = free.pop().unwrap_or_else(|| {
            lanes.push(Vec::new());
            Reverse(lanes.len() - 1)
        });
        // One that runs keeps its lane, though it ends at the present.
        let until_ms = if bar.state == State::Running { u64::MAX } else { bar.ended_at_ms };
        busy.push(Reverse((until_ms, lane)));
        lanes[lane].push(bar);
    }
    lanes
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::{JobId, TaskId};

    #[test]
    fn a_timeline_of_many_attempts_has_few_bars_and_loses_no_attempt_or_failure() {
        for took_ms in [0, 1, 700] {
            let stint = |index: u32| Stint {
                id: AttemptId { task: TaskId { job: JobId(1), vertex: 0, index }, number: 0 },
                worker: Some(WorkerId(index % 2)),
                state: if index == 50_000 { State::Failed } else { State::Succeeded },
                started_at_ms: u64::from(index / 8) * took_ms,
                ended_at_ms: Some(u64::from(index / 8 + 1) * took_ms),
                records: 0,
                is_current: true,
            };
            let workers = timeline(&Vec::from_iter((0..100_000).map(stint)), 0);
            let lanes = Vec::from_iter(workers.iter().flat_map(|worker| &worker.lanes));
            let bars = || lanes.iter().copied().flatten();
            assert!(
                lanes.len() <= 8 && bars().count() as u64 <= 2 * BARS,
                "{} bars",
                bars().count()
            );
            assert_eq!(bars().map(|bar| bar.attempts).sum::<u32>(), 100_000);
            assert!(
                bars().any(|bar| (bar.state, bar.task, bar.attempts) == (State::Failed, 50_000, 1))
            );
            assert!(
                lanes.iter().all(|lane| lane.is_sorted_by(|a, b| a.ended_at_ms <= b.started_at_ms))
            );
        }
    }

    #[test]
    fn short_attempts_hide_neither_a_straggler_nor_a_pause_and_gaps_add_no_bars() {
        let (straggler, after_pause, mut now_ms) = (30_001, 60_001, 0);
        let stints = (0..100_000).map(|index| {
            let started_at_ms = now_ms + if index == after_pause { 600_000 } else { 50 };
            now_ms = started_at_ms + if index == straggler { 600_000 } else { 1 };
            Stint {
                id: AttemptId { task: TaskId { job: JobId(1), vertex: 0, index }, number: 0 },
                worker: Some(WorkerId(0)),
                state: State::Succeeded,
                started_at_ms,
                ended_at_ms: Some(now_ms),
                records: 0,
                is_current: true,
            }
        });
        let workers = timeline(&Vec::from_iter(stints), 0);
        let bars = &workers[0].lanes[0];
        assert!(bars.len() as u64 <= 2 * BARS, "{} bars", bars.len());
        let long = bars.iter().filter(|bar| bar.ended_at_ms - bar.started_at_ms >= 600_000);
        assert_eq!(Vec::from_iter(long.map(|bar| (bar.task, bar.attempts))), [(straggler, 1)]);
    }
}
