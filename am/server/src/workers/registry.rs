//! The workers that have joined: how the rest of the AM sends to them, and asks them things.

use heddle_proto::control::ToWorker;
use heddle_proto::tenancy::TenantName;
use heddle_proto::{Code, Failure, WorkerId};
use parking_lot::{Mutex, RwLock};
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use tokio::sync::mpsc;

/// A worker that falls this many messages behind is counted as lost.
const MAX_UNSENT_MESSAGES: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Workers {
    outboxes: RwLock<HashMap<WorkerId, mpsc::Sender<ToWorker>>>,
    /// The tenant that each is dedicated to.
    pools: Mutex<HashMap<WorkerId, Option<TenantName>>>,
    last_id: AtomicU32,
    queries: Mutex<HashMap<u64, mpsc::UnboundedSender<StateAnswer>>>,
    last_query: AtomicU64,
}

type StateAnswer = (WorkerId, Result<Option<String>, Failure>);

/// Takes workers' answers to one question, until it is dropped.
struct Query<'a> {
    workers: &'a Workers,
    number: u64,
    answers: mpsc::UnboundedReceiver<StateAnswer>,
}

impl Drop for Query<'_> {
    fn drop(&mut self) {
        self.workers.queries.lock().remove(&self.number);
    }
}

impl Workers {
    /// Gives the new worker's id, and all that is [sent](Self::send) to it.
    pub(super) fn enter(
        &self,
        tenant: Option<&TenantName>,
    ) -> (WorkerId, mpsc::Receiver<ToWorker>) {
        let worker = WorkerId(self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1));
        let (outbox, unsent) = mpsc::channel(MAX_UNSENT_MESSAGES);
        self.outboxes.write().insert(worker, outbox);
        self.pools.lock().insert(worker, tenant.cloned());
        (worker, unsent)
    }

    pub(super) fn remove(&self, worker: WorkerId) {
        self.outboxes.write().remove(&worker);
        self.pools.lock().remove(&worker);
        self.queries.lock().values().for_each(|query| _ = query.send((worker, Ok(None))));
    }

    pub(crate) fn of_pool(&self, tenant: Option<&TenantName>) -> BTreeSet<WorkerId> {
        self.pools
            .lock()
            .iter()
            .filter(|(_, it)| it.as_ref() == tenant)
            .map(|(&id, _)| id)
            .collect()
    }

    pub(crate) fn drain(&self, worker: WorkerId, drains: bool) -> Result<(), Failure> {
        if !self.outboxes.read().contains_key(&worker) {
            let refusal = Failure::new(Code::WORKER_LOST, format!("there is no worker {worker}"));
            return Err(refusal.fix("`heddle workers` lists them"));
        }
        self.send(worker, ToWorker::Drain(drains));
        Ok(())
    }

    /// Gives what they say, until each has answered or is lost, or one fails.
    pub(crate) async fn ask(
        &self,
        mut workers: BTreeSet<WorkerId>,
        question: impl Fn(u64) -> ToWorker,
    ) -> Result<Vec<String>, Failure> {
        let (mut query, mut said) = (self.begin_query(), Vec::new());
        workers.retain(|worker| self.outboxes.read().contains_key(worker));
        workers.iter().for_each(|&worker| self.send(worker, question(query.number)));
        while !workers.is_empty()
            && let Some((worker, result)) = query.answers.recv().await
        {
            if workers.remove(&worker) {
                said.extend(result?);
            }
        }
        Ok(said)
    }

    pub(super) fn answer(&self, query: u64, answer: StateAnswer) {
        self.queries.lock().get(&query).map(|query| query.send(answer));
    }

    fn begin_query(&self) -> Query<'_> {
        let number = self.last_query.fetch_add(1, Ordering::Relaxed);
        let (sender, answers) = mpsc::unbounded_channel();
        self.queries.lock().insert(number, sender);
        Query { workers: self, number, answers }
    }

    /// Never waits. The message is dropped if the worker is gone.
    pub(crate) fn send(&self, worker: WorkerId, message: ToWorker) {
        let refused = |outbox: &mpsc::Sender<_>| outbox.try_send(message).is_err();
        let is_behind = self.outboxes.read().get(&worker).is_some_and(refused);
        if is_behind {
            // It must get nothing after a gap. Its stream ends when the outbox runs dry.
            self.outboxes.write().remove(&worker);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::JobId;

    #[test]
    fn a_worker_that_falls_behind_gets_nothing_after_the_gap() {
        let (workers, worker) = (Workers::default(), WorkerId(1));
        let (outbox, mut unsent) = mpsc::channel(1);
        workers.outboxes.write().insert(worker, outbox);
        let send = |number| workers.send(worker, ToWorker::CloseJob(JobId(number)));
        send(1);
        send(2);
        assert_eq!(unsent.try_recv(), Ok(ToWorker::CloseJob(JobId(1))));
        send(3);
        assert_eq!(unsent.try_recv(), Err(mpsc::error::TryRecvError::Disconnected));
    }
}
