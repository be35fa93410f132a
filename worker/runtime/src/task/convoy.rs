//! Short attempts that the AM has given one slot. They run in turn, and are reported together.

use super::Launched;
use crate::job::Job;
use heddle_proto::AttemptId;
use heddle_proto::control::Outcome;
use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// After this long, those that have not started go back to the AM, which may have slots for them.
const PATIENCE: Duration = Duration::from_millis(200);

/// One job's, by number. Each has one task that runs its attempts.
#[derive(Default)]
pub(crate) struct Convoys(Mutex<HashMap<u64, Convoy>>);

struct Convoy {
    began: Instant,
    waiting: VecDeque<Launched>,
    /// Each report would wake the network's thread, and then the AM's.
    unreported: Vec<(AttemptId, Outcome)>,
}

pub(super) fn join(job: Arc<Job>, number: u64, attempt: Launched) {
    match job.convoys.0.lock().entry(number) {
        Entry::Occupied(mut convoy) => return convoy.get_mut().waiting.push_back(attempt),
        Entry::Vacant(free) => {
            let (waiting, unreported) = Default::default();
            free.insert(Convoy { began: Instant::now(), waiting, unreported });
        }
    }
    job.node().compute.clone().spawn(async move {
        let mut next = Some(attempt);
        while let Some(attempt) = next {
            let ended = attempt.attend(&job).await;
            next = job.convoys.move_on(&job, number, ended);
        }
    });
}

impl Convoys {
    fn move_on(&self, job: &Job, number: u64, ended: (AttemptId, Outcome)) -> Option<Launched> {
        let mut all = self.0.lock();
        let convoy = all.get_mut(&number)?;
        convoy.unreported.push(ended);
        convoy.waiting.pop_front().or_else(|| {
            all.remove(&number)?.report(job);
            None
        })
    }

    /// Keeps an attempt that has turned out to be long from delaying the others.
    pub(crate) fn relieve(&self, job: &Job) {
        for convoy in self.0.lock().values_mut() {
            if convoy.began.elapsed() >= PATIENCE {
                let returned = convoy.waiting.drain(..).map(|attempt| attempt.launch.attempt);
                convoy.unreported.extend(returned.map(|id| (id, Outcome::Returned)));
            }
            convoy.report(job);
        }
    }
}

impl Convoy {
    fn report(&mut self, job: &Job) {
        self.unreported.drain(..).for_each(|ended| super::report_end(job, ended));
    }
}
