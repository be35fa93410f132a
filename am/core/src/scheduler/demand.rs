//! What one job wants of the cluster, and what it holds.

use super::Group;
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
    /// By number, each with the cause of its request.
    pub(super) groups: BTreeMap<u64, (Group, Option<u64>)>,
    /// It has been granted a group that may never end.
    pub(super) is_endless: bool,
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
        self.wants_slots().then_some(turn)
    }

    pub(super) fn hold(&mut self, worker: WorkerId, grant: u64) {
        *self.held.entry(worker).or_default() += 1;
        self.total_held += 1;
        self.last_grant = grant;
    }

    fn wants_slots(&self) -> bool {
        !self.queue.is_empty() || !self.groups.is_empty()
    }

    /// Whether it wants a slot or a worker, and holds nothing.
    pub(super) fn is_starved(&self) -> bool {
        let wants = self.wants_slots() || self.wants_size || !self.calls.is_empty();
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
