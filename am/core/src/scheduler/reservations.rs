//! Slots that are kept for a streaming job while it moves or is upgraded, so that no other job takes
//! them between its old tasks and its new ones.

use super::groups::Prospect;
use super::{Place, Scheduler};
use crate::event::Outbox;
use heddle_proto::{JobId, WorkerId};
use std::collections::BTreeMap;

/// A number of slots for each worker.
pub(crate) type Shares = BTreeMap<WorkerId, u32>;

pub(super) struct Reservation {
    /// In use or not.
    wanted: Shares,
    /// What it has of that and does not use.
    pub(super) spare: Shares,
}

impl Scheduler {
    /// Replaces the job's reservation.
    pub(super) fn reserve(&mut self, job: JobId, wanted: Shares, out: &mut Outbox) {
        self.free_spares(job);
        let had_one = match wanted.is_empty() {
            true => self.reservations.remove(&job),
            false => self.reservations.insert(job, Reservation { wanted, spare: Shares::new() }),
        };
        if self.take_spares(job).is_some() || had_one.is_some() {
            self.publish_soon(out);
        }
    }

    /// After every event, and so before any matching.
    pub(super) fn serve_reservations(&mut self, out: &mut Outbox) {
        for job in Vec::from_iter(self.reservations.keys().copied()) {
            let before = self.free_spares(job);
            let demand = self.jobs.get(&job);
            let has_group = demand.is_some_and(|demand| !demand.groups.is_empty());
            let runs_a_batch = demand.is_some_and(|demand| {
                !demand.queue.is_empty() || demand.groups.values().any(|(group, _)| !group.endless)
            });
            // Kept slots would be of no use to it, and two jobs could each keep what the other lacks.
            if runs_a_batch || (has_group && matches!(self.grant_group(job, out), Prospect::Remote))
            {
                self.reserve(job, Shares::new(), out);
            } else if self.take_spares(job) != Some(&before) {
                self.publish_soon(out);
            }
        }
    }

    fn free_spares(&mut self, job: JobId) -> Shares {
        let spare = self.reservations.get_mut(&job).map(|it| std::mem::take(&mut it.spare));
        spare.iter().flatten().for_each(|(&worker, &slots)| self.workers.vacate(worker, slots));
        spare.unwrap_or_default()
    }

    fn take_spares(&mut self, job: JobId) -> Option<&Shares> {
        let Reservation { wanted, spare } = self.reservations.get_mut(&job)?;
        for (&worker, &slots) in &*wanted {
            let held = self.jobs.get(&job).and_then(|demand| demand.held.get(&worker).copied());
            for _ in held.unwrap_or(0)..slots {
                if self.workers.free_at(&Place::Worker(worker), &|_| true).is_some() {
                    self.workers.set_aside(worker);
                    *spare.entry(worker).or_default() += 1;
                }
            }
        }
        Some(spare)
    }

    pub(super) fn spare_slots(&self) -> impl Iterator<Item = (&WorkerId, &u32)> {
        self.reservations.values().flat_map(|reservation| &reservation.spare)
    }
}
