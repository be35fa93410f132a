//! What a job has told each of its workers.

use super::vertex::Results;
use crate::Effect;
use crate::event::Outbox;
use crate::scheduler::Contact;
use heddle_proto::control::{Launch, ToWorker};
use heddle_proto::plan::JobPlan;
use heddle_proto::{AttemptId, Fence, JobId, VertexId, WorkerId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Keeps a message well within a frame.
const UPDATES_PER_MESSAGE: usize = 16_384;

struct Link {
    address: Arc<str>,
    /// How far the worker has been told of each vertex's locations.
    cursors: BTreeMap<VertexId, usize>,
    /// Every attempt launched there.
    attempts: Vec<AttemptId>,
}

pub(crate) struct Links {
    job: JobId,
    fence: Fence,
    plan: Arc<JobPlan>,
    open: BTreeMap<WorkerId, Link>,
}

impl Links {
    pub(crate) fn new(job: JobId, fence: Fence, plan: Arc<JobPlan>) -> Self {
        Self { job, fence, plan, open: BTreeMap::new() }
    }

    pub(super) fn fence(&self) -> Fence {
        self.fence
    }

    pub(super) fn address(&self, worker: WorkerId) -> Option<Arc<str>> {
        Some(self.open.get(&worker)?.address.clone())
    }

    pub(super) fn open(&mut self, Contact { worker, address }: Contact, out: &mut Outbox) {
        self.open.entry(worker).or_insert_with(|| {
            let (job, fence, plan) = (self.job, self.fence, self.plan.clone());
            out.effects
                .push(Effect::Send { worker, message: ToWorker::OpenJob { job, fence, plan } });
            Link { address, cursors: BTreeMap::new(), attempts: Vec::new() }
        });
    }

    /// A worker that is lost, or never had the job, is sent nothing.
    pub(super) fn send(&self, worker: WorkerId, message: ToWorker, out: &mut Outbox) {
        if self.open.contains_key(&worker) {
            out.effects.push(Effect::Send { worker, message });
        }
    }

    pub(super) fn send_to_all(&self, message: &ToWorker, out: &mut Outbox) {
        let to_each = |&worker| Effect::Send { worker, message: message.clone() };
        out.effects.extend(self.open.keys().map(to_each));
    }

    pub(super) fn launch(&mut self, worker: WorkerId, launch: Launch, out: &mut Outbox) {
        if let Some(link) = self.open.get_mut(&worker) {
            link.attempts.push(launch.attempt);
            out.effects.push(Effect::Send { worker, message: ToWorker::Launch(Box::new(launch)) });
        }
    }

    /// Sends a worker the locations of a vertex's output that it has not yet been told.
    pub(super) fn catch_up(
        &mut self,
        worker: WorkerId,
        vertex: VertexId,
        results: &Results,
        out: &mut Outbox,
    ) {
        let Some(link) = self.open.get_mut(&worker) else { return };
        let mut news = results.news(link.cursors.entry(vertex).or_default()).peekable();
        while news.peek().is_some() {
            let updates = news.by_ref().take(UPDATES_PER_MESSAGE).collect();
            let message = ToWorker::Locations { job: self.job, vertex, updates };
            out.effects.push(Effect::Send { worker, message });
        }
    }

    /// The workers that have been told any of a vertex's locations.
    pub(super) fn readers(&self, vertex: VertexId) -> Vec<WorkerId> {
        let reading = self.open.iter().filter(|(_, link)| link.cursors.contains_key(&vertex));
        reading.map(|(&worker, _)| worker).collect()
    }

    /// Returns the attempts that were launched on the worker.
    pub(crate) fn remove(&mut self, worker: WorkerId) -> Vec<AttemptId> {
        self.open.remove(&worker).map(|link| link.attempts).unwrap_or_default()
    }

    pub(crate) fn close(&mut self, out: &mut Outbox) {
        self.send_to_all(&ToWorker::CloseJob(self.job), out);
        self.open.clear();
    }
}
