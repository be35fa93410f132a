//! Tells streaming jobs how the cluster stands, so that each can choose where its state should be.

use super::{Contact, Scheduler, SchedulerEvent, Shares};
use crate::event::{Event, Outbox};
use crate::machine::{JobEvent, StreamEvent};
use heddle_proto::status::Duty;
use heddle_proto::{JobId, WorkerId};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Peer {
    pub(crate) contact: Contact,
    pub(crate) zone: Option<Arc<str>>,
    pub(crate) duty: Duty,
    pub(crate) slots: u32,
    /// By other streaming jobs.
    pub(crate) taken: u32,
}

/// All jobs share one.
pub(crate) struct Roster {
    peers: BTreeMap<WorkerId, Peer>,
    held: BTreeMap<JobId, Shares>,
    spare: BTreeMap<JobId, Shares>,
}

impl Roster {
    pub(crate) fn peers_of(&self, job: JobId) -> BTreeMap<WorkerId, Peer> {
        let mut peers = self.peers.clone();
        for (&worker, slots) in
            self.held.get(&job).into_iter().chain(self.spare.get(&job)).flatten()
        {
            peers.entry(worker).and_modify(|peer| peer.taken -= slots);
        }
        peers
    }

    /// The slots that are kept for the job, and that it does not use.
    pub(crate) fn spare_of(&self, job: JobId) -> Shares {
        self.spare.get(&job).cloned().unwrap_or_default()
    }
}

impl Scheduler {
    pub(super) fn publish_soon(&mut self, out: &mut Outbox) {
        if !self.subscribers.is_empty() && !std::mem::replace(&mut self.publish_queued, true) {
            out.deferred.push(Event::Scheduler(SchedulerEvent::Publish(self.pool.clone())));
        }
    }

    pub(super) fn publish(&mut self, out: &mut Outbox) {
        self.publish_queued = false;
        let endless = self.jobs.iter().filter(|(_, demand)| demand.is_endless);
        let held: BTreeMap<_, _> = endless.map(|(&job, it)| (job, it.held.clone())).collect();
        let mut peers = self.workers.peers();
        for (&worker, slots) in held.values().flatten().chain(self.spare_slots()) {
            peers.entry(worker).and_modify(|peer| peer.taken += slots);
        }
        let spare = self.reservations.iter().map(|(&job, it)| (job, it.spare.clone())).collect();
        let roster = Arc::new(Roster { peers, held, spare });
        for &job in &self.subscribers {
            out.tell(Event::job(job, JobEvent::Stream(StreamEvent::Roster(roster.clone()))));
        }
    }
}
