//! What one job wants of the cluster, and what it holds.

use super::Group;
use super::accounts::AccountId;
use super::convoys::Convoys;
use super::queue::{Queue, Rank};
use super::workers::Workers;
use heddle_proto::plan::JobPolicy;
use heddle_proto::{JobId, WorkerId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Orders jobs with the most deserving first.
pub(super) type Turn = (Reverse<i32>, u32, u64, JobId);

/// What counts towards a tenant's share and quotas.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) held: u64,
    /// Of the slots that are held.
    pub(super) memory: u64,
    pub(super) wanted: u64,
}

#[derive(Default)]
pub(super) struct Demand {
    pub(super) account: AccountId,
    pub(super) slot_memory: u64,
    pub(super) policy: JobPolicy,
    pub(super) queue: Queue,
    pub(super) convoys: Convoys,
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

impl Load {
    pub(super) fn replacing(self, before: Self, after: Self) -> Self {
        Self {
            held: self.held - before.held + after.held,
            memory: self.memory - before.memory + after.memory,
            wanted: self.wanted - before.wanted + after.wanted,
        }
    }
}

impl Demand {
    /// Groups are taken to be as large as the first, which spares a walk over them.
    pub(super) fn load(&self) -> Load {
        let held = u64::from(self.total_held);
        let wanted =
            self.queue.len() + self.groups.len() as u64 * u64::from(self.next_slots().max(1));
        Load { held, memory: held * self.slot_memory, wanted }
    }

    /// How many slots its next grant is of.
    pub(super) fn next_slots(&self) -> u32 {
        self.groups.values().next().map_or(1, |(group, _)| group.slots)
    }

    pub(super) fn turn(&self, job: JobId) -> Option<Turn> {
        let turn = (Reverse(self.policy.priority), self.total_held, self.last_grant, job);
        self.wants_slots().then_some(turn)
    }

    pub(super) fn hold(&mut self, worker: WorkerId, grant: u64) {
        *self.held.entry(worker).or_default() += 1;
        self.total_held += 1;
        self.last_grant = grant;
    }

    pub(super) fn wants_slots(&self) -> bool {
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
