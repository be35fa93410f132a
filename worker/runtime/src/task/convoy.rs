//! Short attempts that the AM has given one slot. They run in turn, and are reported together.

use super::Stop;
use crate::job::Job;
use heddle_proto::control::{FromWorker, Outcome};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

/// After this long behind others, an attempt goes back to the AM, which may have a slot for it.
const PATIENCE: Duration = Duration::from_millis(200);

/// One job's, by number.
#[derive(Default)]
pub(crate) struct Convoys(Mutex<HashMap<u64, Weak<Convoy>>>);

/// Each of its attempts holds it until it has ended.
pub(super) struct Convoy {
    job: Arc<Job>,
    turn: Semaphore,
    /// Each would wake the network's thread, and then the AM's.
    unsent: Mutex<Vec<FromWorker>>,
}

impl Convoys {
    pub(super) fn join(&self, job: &Arc<Job>, number: u64) -> Arc<Convoy> {
        let mut all = self.0.lock();
        all.get(&number).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (job, turn) = (job.clone(), Semaphore::new(1));
            let convoy = Arc::new(Convoy { job, turn, unsent: Mutex::default() });
            all.retain(|_, convoy| convoy.strong_count() > 0);
            all.insert(number, Arc::downgrade(&convoy));
            convoy
        })
    }

    /// So that no report waits for an attempt that has turned out to be long.
    pub(crate) fn send_reports(&self) {
        self.0.lock().values().filter_map(Weak::upgrade).for_each(|convoy| convoy.send_reports());
    }
}

impl Convoy {
    pub(super) async fn turn(&self) -> Result<SemaphorePermit<'_>, Stop> {
        let turn = tokio::time::timeout(PATIENCE, self.turn.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| Stop(Box::new(Outcome::Returned)))
    }

    pub(super) fn report_later(&self, report: FromWorker) {
        self.unsent.lock().push(report);
    }

    fn send_reports(&self) {
        self.unsent.lock().drain(..).for_each(|report| self.job.tell_am(report));
    }
}

impl Drop for Convoy {
    fn drop(&mut self) {
        self.send_reports();
    }
}
