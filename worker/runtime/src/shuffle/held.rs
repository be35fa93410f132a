//! The edge data of finished attempts. It outlives a registration, so a new AM can use it.

use heddle_data::shuffle::EdgeOutput;
use heddle_proto::plan::EdgeId;
use heddle_proto::{AttemptId, Code, Failure, JobId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub(crate) struct Held {
    jobs: Mutex<HashMap<JobId, JobData>>,
    /// Freeing gigabytes takes too long for a network thread.
    freeing: Handle,
}

#[derive(Default)]
struct JobData {
    /// Of the latest AM to open the job.
    epoch: u64,
    edges: HashMap<EdgeId, HashMap<AttemptId, Arc<EdgeOutput>>>,
}

impl Held {
    pub(crate) fn new(freeing: Handle) -> Self {
        Self { jobs: Mutex::default(), freeing }
    }

    /// The jobs that have data here. Others are forgotten.
    pub(crate) fn jobs(&self) -> Vec<JobId> {
        let mut jobs = self.jobs.lock();
        jobs.retain(|_, data| !data.edges.is_empty());
        jobs.keys().copied().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.lock().values().all(|data| data.edges.is_empty())
    }

    /// False if a later AM has opened the job.
    pub(crate) fn open(&self, job: JobId, epoch: u64) -> bool {
        let mut jobs = self.jobs.lock();
        let latest = &mut jobs.entry(job).or_default().epoch;
        *latest = epoch.max(*latest);
        *latest == epoch
    }

    /// An attempt that has been `closed` keeps nothing, as its number may have been given out again.
    pub(crate) fn keep(
        &self,
        edge: EdgeId,
        attempt: AttemptId,
        output: EdgeOutput,
        closed: &CancellationToken,
    ) {
        let mut jobs = self.jobs.lock();
        if let Some(data) = jobs.get_mut(&attempt.task.job).filter(|_| !closed.is_cancelled()) {
            data.edges.entry(edge).or_default().insert(attempt, Arc::new(output));
        }
    }

    pub(super) fn get(
        &self,
        edge: EdgeId,
        attempt: AttemptId,
        epoch: u64,
    ) -> Result<Arc<EdgeOutput>, Failure> {
        let jobs = self.jobs.lock();
        let data = jobs.get(&attempt.task.job).filter(|data| data.epoch <= epoch);
        let output = data.and_then(|data| data.edges.get(&edge)?.get(&attempt).cloned());
        output
            .ok_or_else(|| Failure::new(Code::SHUFFLE, "the worker no longer has the shuffle data"))
    }

    pub(crate) fn release(&self, job: JobId, edge: EdgeId) {
        self.free(self.jobs.lock().get_mut(&job).and_then(|data| data.edges.remove(&edge)));
    }

    pub(crate) fn close(&self, job: JobId) {
        self.free(self.jobs.lock().remove(&job).filter(|data| !data.edges.is_empty()));
    }

    fn free(&self, data: Option<impl Send + 'static>) {
        if let Some(data) = data {
            self.freeing.spawn_blocking(move || drop(data));
        }
    }
}
