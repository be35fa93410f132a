//! Requests for several slots at once, which are granted whole or not at all.

use super::workers::Usable;
use super::{Demand, Place, Scheduler};
use crate::Ending;
use crate::event::{Envelope, Event, InJob, Outbox};
use crate::machine::{JobEvent, RegionEvent};
use heddle_proto::units::format_size;
use heddle_proto::{Failure, JobId, WorkerId};

/// For each slot of a group, or for none, the workers that it would like, the best first.
pub(crate) type Wishes = Vec<Vec<WorkerId>>;

pub(crate) struct Group {
    pub(crate) slots: u32,
    /// Its slots may never be given back.
    pub(crate) endless: bool,
    pub(crate) wishes: Wishes,
}

/// How a job's first group fares.
pub(super) enum Prospect {
    Granted,
    /// It fits once slots that are sure to be given back are, so no later request may take them.
    InTime,
    /// There is none, or it needs more workers or a higher quota.
    Remote,
}

impl Scheduler {
    pub(super) fn grant_group(&mut self, job: JobId, out: &mut Outbox) -> Prospect {
        let Some(demand) = self.jobs.get(&job) else { return Prospect::Remote };
        let Some((&number, &(ref group, cause))) = demand.groups.first_key_value() else {
            return Prospect::Remote;
        };
        if self.accounts[demand.account].obstacle(group.slots, demand.slot_memory).is_some() {
            return Prospect::Remote;
        }
        let mut avoided = demand.blacklist.clone();
        if !avoided.is_empty()
            && (!demand.heeds_blacklist(&self.workers)
                || self.room(&|worker| !avoided.contains(&worker)) < group.slots.into())
        {
            avoided.clear();
        }
        let usable: Usable = &|worker| !avoided.contains(&worker);
        if !self.workers.has_free_slots(group.slots, usable) {
            let fits = self.room(usable) >= group.slots.into();
            return if fits { Prospect::InTime } else { Prospect::Remote };
        }
        let (mut seats, is_endless) = (vec![None; group.slots as usize], group.endless);
        for rank in 0..group.wishes.iter().map(Vec::len).max().unwrap_or(0) {
            for (seat, wishes) in seats.iter_mut().zip(&group.wishes).filter(|it| it.0.is_none()) {
                let wished = wishes.get(rank).map(|&worker| Place::Worker(worker));
                let free = wished.and_then(|place| self.workers.free_at(&place, usable));
                *seat = free.map(|worker| self.workers.occupy(worker, job));
            }
        }
        for seat in seats.iter_mut().filter(|seat| seat.is_none()) {
            let emptiest = self.workers.free(usable).next();
            *seat = emptiest.map(|worker| self.workers.occupy(worker, job));
        }
        let contacts: Vec<_> = seats.into_iter().flatten().collect();
        if is_endless {
            self.publish_soon(out);
        }
        self.grants += 1;
        let grant = self.grants;
        self.edit(job, out, |demand| {
            demand.groups.remove(&number);
            demand.is_endless |= is_endless;
            contacts.iter().for_each(|contact| demand.hold(contact.worker, grant));
        });
        let event = Event::Job(job, InJob::Regions(RegionEvent::Granted(number, contacts)));
        out.events.push(Envelope { event, cause });
        Prospect::Granted
    }

    pub(super) fn refuse_if_over_quota(&self, job: JobId, slots: u32, out: &mut Outbox) {
        let Some(&(account, slot_memory)) = self.enrolled.get(&job) else { return };
        let account = &self.accounts[account];
        let Some(tenant) =
            account.name.as_ref().filter(|_| slots > account.most_slots(slot_memory))
        else {
            return;
        };
        let problem = format!("the job needs {slots} slots at once");
        let refusal = match (account.quotas.slots, account.quotas.memory) {
            (Some(most), _) if slots > most => Failure::over_quota(tenant, "slots", most, problem),
            (_, most) => {
                let problem = format!("{problem}, of {} each", format_size(slot_memory));
                Failure::over_quota(tenant, "memory", format_size(most.unwrap_or(0)), problem)
            }
        };
        out.tell(Event::job(job, JobEvent::Stop(Box::new(Ending::Failed(refusal)))));
    }

    /// Says what is lacking, if the job has a group that no waiting can make room for.
    pub(super) fn shortage(&self, demand: &Demand) -> Option<String> {
        let (Group { slots, .. }, _) = *demand.groups.values().next()?;
        let (total, room) = (self.workers.slots(&|_| true), self.room(&|_| true));
        let plural = if slots == 1 { "" } else { "s" };
        let wanted = format!("{slots} slot{plural} at once, for tasks that run together");
        if total < slots.into() {
            Some(format!("{wanted}, and the cluster has {total}"))
        } else {
            let held = total - room;
            (room < slots.into()).then(|| {
                format!("{wanted}, and streaming jobs hold {held} of the cluster's {total}")
            })
        }
    }

    /// The slots that are free, or will be.
    fn room(&self, usable: Usable) -> u64 {
        let kept = self.jobs.values().filter(|it| it.is_endless && !self.has_borrowed(it.account));
        let held = kept.flat_map(|it| &it.held);
        let held = held.chain(self.spare_slots());
        let held = held.filter(|&(&worker, _)| usable(worker) && self.workers.is_serving(worker));
        let held = held.map(|(_, &slots)| u64::from(slots));
        self.workers.slots(usable).saturating_sub(held.sum())
    }
}
