//! The cluster's workers, indexed by their free slots.

use super::{Contact, Peer, Place, Pool};
use crate::limits;
use heddle_proto::control::WorkerInfo;
use heddle_proto::limits::TASKS_PER_VERTEX;
use heddle_proto::status::{Duty, WorkerStatus};
use heddle_proto::{JobId, WorkerId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

struct Worker {
    host: Arc<str>,
    address: Arc<str>,
    instance: u64,
    zone: Option<Arc<str>>,
    duty: Duty,
    slots: u32,
    busy: u32,
    joined_at_ms: u64,
    /// The jobs to tell if it is lost.
    jobs: BTreeSet<JobId>,
}

impl Worker {
    fn is_serving(&self) -> bool {
        self.duty == Duty::Serving
    }

    fn has_free_slot(&self) -> bool {
        self.busy < self.slots && self.is_serving()
    }

    fn offered_slots(&self) -> u64 {
        if self.is_serving() { self.slots.into() } else { 0 }
    }

    fn contact(&self, worker: WorkerId) -> Contact {
        Contact { worker, address: self.address.clone(), instance: self.instance }
    }
}

/// Whether a request may be given the worker.
pub(super) type Usable<'a> = &'a dyn Fn(WorkerId) -> bool;

/// Orders workers with the most free slots first.
type Vacancy = (Reverse<u32>, WorkerId);

#[derive(Default)]
pub(super) struct Workers {
    all: BTreeMap<WorkerId, Worker>,
    free: BTreeSet<Vacancy>,
    free_by_host: BTreeMap<Arc<str>, BTreeSet<Vacancy>>,
    by_instance: BTreeMap<u64, WorkerId>,
    total_slots: u64,
    last_called: Option<WorkerId>,
}

impl Workers {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn contains(&self, id: WorkerId) -> bool {
        self.all.contains_key(&id)
    }

    pub(super) fn free_slots(&self) -> u64 {
        self.free.iter().map(|&(Reverse(free), _)| u64::from(free)).sum()
    }

    pub(super) fn has_any(&self, usable: Usable) -> bool {
        self.all.iter().any(|(&id, worker)| usable(id) && worker.is_serving())
    }

    pub(super) fn is_serving(&self, id: WorkerId) -> bool {
        self.all.get(&id).is_some_and(Worker::is_serving)
    }

    /// Returns whether that is news.
    pub(super) fn set_duty(&mut self, id: WorkerId, duty: Duty) -> bool {
        let Some(worker) = self.all.get_mut(&id).filter(|it| it.duty != duty) else { return false };
        self.total_slots -= worker.offered_slots();
        worker.duty = duty;
        self.total_slots += worker.offered_slots();
        self.vacate(id, 0);
        true
    }

    /// With nothing `taken` yet.
    pub(super) fn peers(&self) -> BTreeMap<WorkerId, Peer> {
        let peer = |(&id, worker): (&WorkerId, &Worker)| {
            let Worker { ref zone, duty, slots, .. } = *worker;
            (id, Peer { contact: worker.contact(id), zone: zone.clone(), duty, slots, taken: 0 })
        };
        self.all.iter().map(peer).collect()
    }

    pub(super) fn with_instance(&self, instance: u64) -> Option<WorkerId> {
        self.by_instance.get(&instance).copied()
    }

    pub(super) fn has_free_slot(&self) -> bool {
        !self.free.is_empty()
    }

    pub(super) fn has_free_slots(&self, wanted: u32, usable: Usable) -> bool {
        let mut found = 0;
        self.free.iter().filter(|&&(_, id)| usable(id)).any(|&(Reverse(free), _)| {
            found += free;
            found >= wanted
        })
    }

    pub(super) fn slots(&self, usable: Usable) -> u64 {
        self.all.iter().filter(|&(&id, _)| usable(id)).map(|(_, it)| it.offered_slots()).sum()
    }

    /// As a number of tasks that a vertex may have.
    pub(super) fn total_slots(&self) -> u32 {
        self.total_slots.clamp(1, TASKS_PER_VERTEX.into()) as u32
    }

    pub(super) fn add(&mut self, id: WorkerId, info: &WorkerInfo, joined_at_ms: u64) {
        if self.all.contains_key(&id) {
            return;
        }
        let slots = info.slots.min(limits::SLOTS_PER_WORKER);
        let (host, address) = (info.host.as_str().into(), info.address.as_str().into());
        let (instance, jobs) = (info.instance, BTreeSet::new());
        let (zone, duty, busy) = (info.zone.as_deref().map(Into::into), info.duty, slots);
        let worker =
            Worker { host, address, instance, zone, duty, slots, busy, joined_at_ms, jobs };
        self.total_slots += worker.offered_slots();
        self.all.insert(id, worker);
        self.by_instance.insert(instance, id);
        self.vacate(id, slots);
    }

    /// Returns the jobs that had used it.
    pub(super) fn remove(&mut self, id: WorkerId) -> BTreeSet<JobId> {
        self.set_busy(id, |worker| worker.slots);
        let Some(worker) = self.all.remove(&id) else { return BTreeSet::new() };
        self.total_slots -= worker.offered_slots();
        self.by_instance.remove(&worker.instance);
        worker.jobs
    }

    pub(super) fn occupy(&mut self, id: WorkerId, job: JobId) -> Contact {
        self.set_busy(id, |worker| worker.busy + 1);
        self.introduce(id, job)
    }

    pub(super) fn set_aside(&mut self, id: WorkerId) {
        self.set_busy(id, |worker| worker.busy + 1);
    }

    pub(super) fn vacate(&mut self, id: WorkerId, slots: u32) {
        self.set_busy(id, |worker| worker.busy - slots);
    }

    pub(super) fn forget_job(&mut self, id: WorkerId, job: JobId) {
        if let Some(worker) = self.all.get_mut(&id) {
            worker.jobs.remove(&job);
        }
    }

    /// Workers take calls in turn. There must be one.
    pub(super) fn next_for_call(&mut self, job: JobId, avoid: &[WorkerId]) -> Contact {
        let after = self.last_called.map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = self.all.range((after, Bound::Unbounded)).chain(&self.all).map(|(&id, _)| id);
        let untried = in_turn.clone().filter(|id| !avoid.contains(id));
        let id =
            untried.clone().filter(|&id| self.is_serving(id)).chain(untried).chain(in_turn).next();
        let id = id.expect("calls are placed only while there are workers");
        self.last_called = Some(id);
        self.introduce(id, job)
    }

    /// Those with a free slot, emptiest first.
    pub(super) fn free(&self, usable: Usable) -> impl Iterator<Item = WorkerId> {
        self.free.iter().map(|&(_, id)| id).filter(move |&id| usable(id))
    }

    pub(super) fn free_at(&self, place: &Place, usable: Usable) -> Option<WorkerId> {
        match place {
            Place::Worker(id) => {
                self.all.get(id).filter(|it| it.has_free_slot() && usable(*id)).map(|_| *id)
            }
            Place::Host(host) => {
                self.free_by_host.get(host)?.iter().map(|&(_, id)| id).find(|&id| usable(id))
            }
        }
    }

    pub(super) fn places_of(&self, id: WorkerId) -> [Place; 2] {
        [Place::Worker(id), Place::Host(self.all[&id].host.clone())]
    }

    /// The `spare` slots of a worker are taken, but not busy.
    pub(super) fn statuses(
        &self,
        pool: &Pool,
        spare: impl Fn(WorkerId) -> u32,
    ) -> Vec<WorkerStatus> {
        let status = |(&id, worker): (&WorkerId, &Worker)| WorkerStatus {
            id,
            host: worker.host.to_string(),
            address: worker.address.to_string(),
            slots: worker.slots,
            busy_slots: worker.busy - spare(id),
            joined_at_ms: worker.joined_at_ms,
            zone: worker.zone.as_deref().map(str::to_owned),
            tenant: pool.clone(),
            state: match worker.duty {
                // A launch has crossed its report.
                Duty::Drained if worker.busy > 0 => Duty::Draining,
                duty => duty,
            },
        };
        self.all.iter().map(status).collect()
    }

    /// The job is to hear if the worker is lost.
    pub(super) fn introduce(&mut self, id: WorkerId, job: JobId) -> Contact {
        let worker = self.all.get_mut(&id).expect("the worker was chosen from these");
        worker.jobs.insert(job);
        worker.contact(id)
    }

    fn set_busy(&mut self, id: WorkerId, busy: impl FnOnce(&Worker) -> u32) {
        let Some(worker) = self.all.get_mut(&id) else { return };
        let vacancy = |worker: &Worker| (Reverse(worker.slots - worker.busy), id);
        let on_host = self.free_by_host.entry(worker.host.clone()).or_default();
        self.free.remove(&vacancy(worker));
        on_host.remove(&vacancy(worker));
        worker.busy = busy(worker);
        if worker.has_free_slot() {
            self.free.insert(vacancy(worker));
            on_host.insert(vacancy(worker));
        } else if on_host.is_empty() {
            self.free_by_host.remove(&worker.host);
        }
    }
}
