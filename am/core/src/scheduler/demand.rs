//! What one job wants of the cluster, and what it holds.

use super::queue::{Queue, Rank};
use super::workers::Workers;
use heddle_proto::plan::JobPolicy;
use heddle_proto::{JobId, WorkerId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Orders jobs with the most deserving first.
pub(super) type Turn = (Reverse<i32>, u32, u64, JobId);

#[derive(Default)]
pub(super) struct Demand {
    pub(super) policy: JobPolicy,
    pub(super) queue: Queue,
    /// Every worker that the job has been given, with the slots that it holds there.
    pub(super) held: BTreeMap<WorkerId, u32>,
    pub(super) total_held: u32,
    pub(super) last_grant: u64,
    /// Of those that are still in the cluster.
    pub(super) blacklist: BTreeSet<WorkerId>,
    /// These two wait for the first worker.
    pub(super) wants_size: bool,
    pub(super) calls: Vec<(u32, Box<[WorkerId]>, Option<u64>)>,
    pub(super) starved_since_ms: Option<u64>,
    pub(super) timer_runs: bool,
}

impl Demand {
    pub(super) fn turn(&self, job: JobId) -> Option<Turn> {
        let turn = (Reverse(self.policy.priority), self.total_held, self.last_grant, job);
        (!self.queue.is_empty()).then_some(turn)
    }

    /// Whether it wants a slot or a worker, and holds nothing.
    pub(super) fn is_starved(&self) -> bool {
        let wants = !self.queue.is_empty() || self.wants_size || !self.calls.is_empty();
        wants && self.total_held == 0
    }

    pub(super) fn heeds_blacklist(&self, workers: &Workers) -> bool {
        self.blacklist.len() * 100 < workers.count() * self.policy.blacklist.ignore_percent as usize
    }

    pub(super) fn choose(&self, workers: &Workers) -> Option<(Rank, WorkerId)> {
        let heeds = self.heeds_blacklist(workers);
        self.queue.choose(workers, &|worker| !heeds || !self.blacklist.contains(&worker))
    }
}
