//! Gives the free slots to the requests that deserve them most.

use super::Scheduler;
use super::accounts::{ADMIN, AccountId};
use super::demand::Turn;
use super::groups::Prospect;
use crate::event::{Envelope, Event, Outbox};
use crate::machine::AttemptEvent;
use heddle_proto::JobId;
use std::collections::BTreeMap;
use std::ops::Bound;

/// For each account, the last of its jobs that could use no free slot.
type Passed = BTreeMap<AccountId, Turn>;

impl Scheduler {
    /// A grant only moves its job back in line, so one that can use no free slot is passed once.
    pub(super) fn grant_all(&mut self, out: &mut Outbox) {
        if self.accounts.are_several_active() {
            self.accounts.divide(self.workers.total_slots(), self.now_ms);
        }
        let mut passed = Passed::new();
        self.is_saving = false;
        while self.workers.has_free_slot()
            && let Some((account, turn @ (.., job))) = self.next_turn(&passed)
        {
            match self.grant_group(job, out) {
                Prospect::Granted => {}
                Prospect::InTime if self.may_save(account, self.jobs[&job].next_slots()) => {
                    return self.is_saving = true;
                }
                _ if self.grant_one(job, out).is_some() => {}
                Prospect::InTime | Prospect::Remote => _ = passed.insert(account, turn),
            }
        }
    }

    /// Free slots are kept for a group only if that takes none from another tenant's share.
    pub(super) fn may_save(&self, id: AccountId, slots: u32) -> bool {
        let account = &self.accounts[id];
        self.accounts.waiting().all(|(other, _)| other == id)
            || account.load.held + u64::from(slots) <= account.whole_share()
    }

    /// Whether the account holds slots that can be taken back.
    pub(super) fn has_borrowed(&self, id: AccountId) -> bool {
        let account = &self.accounts[id];
        id != ADMIN
            && self.accounts.are_several_active()
            && account.load.held > account.whole_share()
    }

    fn next_turn(&self, passed: &Passed) -> Option<(AccountId, Turn)> {
        let firsts = self.accounts.waiting().filter_map(|(id, account)| {
            let after = passed.get(&id).map_or(Bound::Unbounded, Bound::Excluded);
            let &turn = account.turns.range((after, Bound::Unbounded)).next()?;
            Some((account.standing(self.jobs[&turn.3].next_slots()), id, turn))
        });
        firsts.min().map(|(_, id, turn)| (id, turn))
    }

    fn grant_one(&mut self, job: JobId, out: &mut Outbox) -> Option<()> {
        let demand = self.jobs.get(&job)?;
        if self.accounts[demand.account].obstacle(1, demand.slot_memory).is_some() {
            return None;
        }
        let (rank, worker) = demand.choose(&self.workers)?;
        let size = demand.queue.backlog(rank).and_then(|backlog| {
            demand.convoys.next_size(backlog, self.workers.total_slots(), self.convoys)
        });
        self.grants += 1;
        let (grant, now_ms, places) = (self.grants, self.now_ms, self.workers.places_of(worker));
        let granted = self.edit(job, out, |demand| {
            demand.hold(worker, grant);
            let mut granted = vec![demand.queue.take(rank)?];
            if let Some(size) = size {
                let followers = std::iter::from_fn(|| demand.queue.take_follower(rank, &places));
                granted.extend(followers.take(size as usize - 1));
                demand.convoys.start(grant, granted[0].0.task.vertex, granted.len() as u64, now_ms);
            }
            Some(granted)
        })?;
        let (contact, convoy) = (self.workers.occupy(worker, job), size.map(|_| grant));
        for (attempt, cause) in granted {
            let event = Event::attempt(attempt, AttemptEvent::Granted(contact.clone(), convoy));
            out.events.push(Envelope { event, cause });
        }
        Some(())
    }
}
