//! Takes lent slots back, when a tenant has gone without its share for a while.

use super::accounts::{ADMIN, Account, AccountId};
use super::{Scheduler, Shares};
use crate::api::Purpose;
use crate::event::{Event, InJob, Outbox};
use crate::limits::{PREEMPT_AFTER_MS, REBALANCE_MS};
use heddle_proto::JobId;
use heddle_proto::tenancy::{Quotas, TenantName};
use std::cmp::Reverse;
use std::collections::BTreeMap;

impl Scheduler {
    pub(super) fn rebalance_soon(&mut self, out: &mut Outbox) {
        let is_kept_for_tenant = |job| self.account_of(job) != ADMIN;
        let is_shared = || {
            self.accounts.are_several_active()
                || self.reservations.keys().copied().any(is_kept_for_tenant)
        };
        if !self.rebalance_due && is_shared() && self.accounts.waiting().next().is_some() {
            self.rebalance_due = true;
            // The timer is no one job's.
            out.start_timer(JobId(0), REBALANCE_MS, Purpose::Rebalance);
        }
    }

    pub(super) fn rebalance(&mut self, out: &mut Outbox) {
        self.rebalance_due = false;
        self.accounts.divide(self.workers.total_slots(), self.now_ms);
        let (mut whole, mut parts) = (0, 0);
        for id in Vec::from_iter(self.accounts.active().map(|(id, _)| id)) {
            let missing = self.missing(&self.accounts[id]);
            let account = &mut self.accounts[id];
            let since_ms = account.short_since_ms.take().unwrap_or(self.now_ms);
            if missing == 0 {
                continue;
            }
            let is_due = self.now_ms >= since_ms + PREEMPT_AFTER_MS;
            account.short_since_ms = Some(if is_due { self.now_ms } else { since_ms });
            if is_due && account.whole_share() > 0 {
                whole += missing;
            } else if is_due && self.take_back(1, Account::rounded_up_share, parts, out) {
                self.accounts[id].is_owed = true;
                parts += 1;
            }
        }
        if whole > 0 && !self.drop_tenants_reservations(out) {
            let wanted = whole.saturating_sub(self.workers.free_slots());
            self.take_back(wanted, Account::whole_share, parts, out);
        }
    }

    /// How many slots of its share the account lacks, and would certainly take.
    fn missing(&self, account: &Account) -> u64 {
        let room = account.whole_share().max(1).saturating_sub(account.load.held);
        let jobs = account.turns.iter().filter_map(|turn| self.jobs.get(&turn.3));
        // One that is choosy about workers could let the slot pass, again and again.
        let wanted = jobs.filter(|demand| demand.blacklist.is_empty()).map(|demand| {
            let allowed = |slots: u64| {
                slots <= room && account.obstacle(slots as u32, demand.slot_memory).is_none()
            };
            match demand.groups.is_empty() {
                true => (1..=demand.queue.plain_requests()).take_while(|&it| allowed(it)).last(),
                false => Some(demand.next_slots().into()).filter(|&slots| allowed(slots)),
            }
        });
        wanted.flatten().max().unwrap_or(0)
    }

    /// Takes up to `slots` from the tenants that are furthest over `share`, after the `taken` that
    /// are on their way. Returns whether there were any.
    fn take_back(
        &self,
        slots: u64,
        share: fn(&Account) -> u64,
        taken: u64,
        out: &mut Outbox,
    ) -> bool {
        let tenants = self.accounts.active().filter(|&(id, _)| id != ADMIN);
        let borrowed = tenants.flat_map(|(id, account)| {
            (1..=account.load.held.saturating_sub(share(account))).map(move |over| (over, id))
        });
        let mut borrowed = Vec::from_iter(borrowed);
        borrowed.sort_unstable_by_key(|&slot| Reverse(slot));
        let mut counts = BTreeMap::<AccountId, u64>::new();
        for (_, id) in borrowed.into_iter().skip(taken as usize).take(slots as usize) {
            *counts.entry(id).or_default() += 1;
        }
        counts.iter().for_each(|(&id, &slots)| self.preempt(id, slots, out));
        !counts.is_empty()
    }

    /// Batch work goes before streams, and the least urgent and latest first.
    fn preempt(&self, account: AccountId, mut slots: u64, out: &mut Outbox) {
        let jobs = self.jobs.iter().filter(|(_, it)| it.account == account && it.total_held > 0);
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by_key(|(_, it)| (it.is_endless, it.policy.priority, Reverse(it.last_grant)));
        for (&job, demand) in jobs {
            let taken = slots.min(demand.total_held.into());
            if taken > 0 {
                out.tell(Event::Job(job, InJob::Preempt(taken as u32)));
            }
            slots -= taken;
        }
    }

    /// Those that keep a tenant over its share. Returns whether there were any.
    fn drop_tenants_reservations(&mut self, out: &mut Outbox) -> bool {
        let excessive = self.reservations.iter().filter(|&(&job, reservation)| {
            let (id, spare) = (self.account_of(job), reservation.spare.values().sum::<u32>());
            let Account { load, .. } = self.accounts[id];
            let share =
                if load.held + load.wanted > 0 { self.accounts[id].whole_share() } else { 0 };
            id != ADMIN && spare > 0 && load.held + u64::from(spare) > share
        });
        let jobs = Vec::from_iter(excessive.map(|(&job, _)| job));
        jobs.iter().for_each(|&job| self.reserve(job, Shares::new(), out));
        !jobs.is_empty()
    }

    pub(super) fn set_quotas(&mut self, tenant: &TenantName, quotas: Quotas, out: &mut Outbox) {
        let Some(id) = self.accounts.find(tenant) else { return };
        self.accounts[id].quotas = quotas;
        let load = self.accounts[id].load;
        let by_slots = quotas.slots.map(|most| load.held.saturating_sub(most.into()));
        let mean_memory = load.memory.checked_div(load.held).unwrap_or(0).max(1);
        let by_memory =
            quotas.memory.map(|it| load.memory.saturating_sub(it).div_ceil(mean_memory));
        self.preempt(id, by_slots.max(by_memory).unwrap_or(0), out);
    }
}
