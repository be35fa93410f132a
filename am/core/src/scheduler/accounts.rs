//! What each tenant holds and wants, and its fair share of the slots.
//!
//! A share is seldom a whole number. A tenant is owed the whole slots in it at every moment, and the
//! fraction over time: that goes to whoever has lately used the least for its weight.

use super::demand::{Load, Turn};
use heddle_proto::tenancy::{Quotas, TenantName};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

/// Use counts for a third as much after about this long.
const MEMORY_MS: f64 = 60_000.0;
/// Keeps rounding from turning a whole share into a little less or more.
const SLACK: f64 = 1e-6;

pub(super) type AccountId = usize;

/// The admin's jobs share one.
pub(super) const ADMIN: AccountId = 0;

#[derive(Default)]
pub(super) struct Account {
    pub(super) name: Option<TenantName>,
    pub(super) quotas: Quotas,
    /// Of its jobs that have requests.
    pub(super) turns: BTreeSet<Turn>,
    pub(super) load: Load,
    share: f64,
    /// The slots that it has held, as a mean that leans to the present.
    lately: f64,
    lately_at_ms: u64,
    /// Since when it has had less than it is owed.
    pub(super) short_since_ms: Option<u64>,
    /// A slot has been taken from another for it.
    pub(super) is_owed: bool,
}

pub(super) struct Accounts {
    all: Vec<Account>,
    by_name: BTreeMap<TenantName, AccountId>,
    /// Those that hold or want slots.
    active: BTreeSet<AccountId>,
}

/// Orders accounts with the most deserving first.
pub(super) type Standing = (u8, u64, u64);

impl Account {
    /// The quota that `slots` more, of `slot_memory` each, would pass.
    pub(super) fn obstacle(&self, slots: u32, slot_memory: u64) -> Option<&'static str> {
        let memory = self.load.memory + u64::from(slots) * slot_memory;
        if self.quotas.slots.is_some_and(|most| self.load.held + u64::from(slots) > most.into()) {
            return Some("slots");
        }
        self.quotas.memory.filter(|&most| memory > most).map(|_| "memory")
    }

    /// How many slots its quotas allow a job that has them all to itself.
    pub(super) fn most_slots(&self, slot_memory: u64) -> u32 {
        let by_memory = self.quotas.memory.map(|most| most / slot_memory.max(1));
        let by_memory = by_memory.and_then(|slots| slots.try_into().ok());
        self.quotas.slots.into_iter().chain(by_memory).min().unwrap_or(u32::MAX)
    }

    pub(super) fn whole_share(&self) -> u64 {
        (self.share + SLACK) as u64
    }

    pub(super) fn rounded_up_share(&self) -> u64 {
        (self.share - SLACK).ceil() as u64
    }

    /// For a request of `slots` at once.
    pub(super) fn standing(&self, slots: u32) -> Standing {
        let after = self.load.held + u64::from(slots);
        let class = match after {
            _ if after <= self.whole_share() || (self.is_owed && after == 1) => 0,
            _ if after <= self.rounded_up_share() => 1,
            _ => 2,
        };
        // Floats that are not negative are ordered as their bits are.
        (class, (self.lately / f64::from(self.quotas.weight)).to_bits(), self.load.held)
    }

    fn demand(&self) -> f64 {
        let all = self.load.held + self.load.wanted;
        self.quotas.slots.map_or(all, |most| all.min(most.into())) as f64
    }

    fn age(&mut self, now_ms: u64) {
        if now_ms > self.lately_at_ms {
            let kept = (-((now_ms - self.lately_at_ms) as f64) / MEMORY_MS).exp();
            self.lately = self.lately * kept + self.load.held as f64 * (1.0 - kept);
            self.lately_at_ms = now_ms;
        }
    }
}

impl Default for Accounts {
    fn default() -> Self {
        Self { all: vec![Account::default()], by_name: BTreeMap::new(), active: BTreeSet::new() }
    }
}

impl Accounts {
    pub(super) fn find(&self, name: &TenantName) -> Option<AccountId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn open(&mut self, name: TenantName, quotas: Quotas) -> AccountId {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.all.push(Account { name: Some(name), quotas, ..Account::default() });
            self.all.len() - 1
        })
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (AccountId, &Account)> {
        self.active.iter().map(|&id| (id, &self.all[id]))
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = (AccountId, &Account)> {
        self.active().filter(|(_, account)| !account.turns.is_empty())
    }

    pub(super) fn are_several_active(&self) -> bool {
        self.active.len() > 1
    }

    /// Follows a change in one of the account's jobs.
    pub(super) fn replace(&mut self, id: AccountId, before: Load, after: Load, now_ms: u64) {
        let account = &mut self.all[id];
        let was_active = account.load != Load::default();
        account.age(now_ms);
        account.load = account.load.replacing(before, after);
        if after.held > before.held && std::mem::take(&mut account.is_owed) {
            account.short_since_ms = None;
        }
        if account.load == Load::default() {
            (account.short_since_ms, account.is_owed) = (None, false);
            self.active.remove(&id);
        } else if !was_active {
            self.active.insert(id);
        }
    }

    /// Shares the slots out by weight. What one does not want is shared among the rest.
    pub(super) fn divide(&mut self, slots: u32, now_ms: u64) {
        let thirst = |account: &Account| account.demand() / f64::from(account.quotas.weight);
        let mut ids = Vec::from_iter(self.active.iter().copied());
        ids.sort_by(|&a, &b| thirst(&self.all[a]).total_cmp(&thirst(&self.all[b])));
        let mut weights: f64 = ids.iter().map(|&id| f64::from(self.all[id].quotas.weight)).sum();
        let mut left = f64::from(slots);
        for id in ids {
            let account = &mut self.all[id];
            let weight = f64::from(account.quotas.weight);
            account.share = account.demand().min(left * weight / weights);
            account.age(now_ms);
            (left, weights) = (left - account.share, weights - weight);
        }
    }
}

impl Index<AccountId> for Accounts {
    type Output = Account;

    fn index(&self, id: AccountId) -> &Account {
        &self.all[id]
    }
}

impl IndexMut<AccountId> for Accounts {
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.all[id]
    }
}
