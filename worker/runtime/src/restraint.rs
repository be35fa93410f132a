//! Keeps a tenant's work on this worker to the threads, connections and log rate that are its due.

use crate::meter::thread_cpu_time;
use heddle_proto::control::Launch;
use heddle_proto::plan::Owner;
use heddle_proto::tenancy::{Pace, TenantName};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::ready;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

/// Of one tenant's initializers, managers and committers.
const CALLS_AT_ONCE: usize = 4;
/// Of one tenant's HTTP requests, each of which may take one of the worker's file handles.
const REQUESTS_AT_ONCE: usize = 256;
/// A call that has used more CPU time than this gives way to tasks, which have slots.
const BRIEF_CALL: Duration = Duration::from_millis(100);
const NICENESS: i32 = 15;
/// What a line counts for besides its text.
const LINE_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Tenants(Mutex<HashMap<TenantName, Arc<Allowance>>>);

struct Allowance {
    calls: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    log: Mutex<Pace>,
}

/// For one job of a tenant's.
pub(crate) struct Restraint {
    allowance: Arc<Allowance>,
    log_rate: u64,
    has_dropped_lines: AtomicBool,
    /// By deployment and task.
    slots: Mutex<HashMap<(u64, u32), Weak<Semaphore>>>,
}

pub(crate) enum Line {
    Passes,
    IsFirstDropped,
    IsDropped,
}

impl Tenants {
    pub(crate) fn restrain(&self, owner: &Owner) -> Restraint {
        let new = || Allowance {
            calls: Semaphore::new(CALLS_AT_ONCE).into(),
            requests: Semaphore::new(REQUESTS_AT_ONCE).into(),
            log: Mutex::default(),
        };
        Restraint {
            allowance: self
                .0
                .lock()
                .entry(owner.name.clone())
                .or_insert_with(|| new().into())
                .clone(),
            log_rate: owner.quotas.log_rate,
            has_dropped_lines: false.into(),
            slots: Mutex::default(),
        }
    }
}

impl Restraint {
    pub(crate) fn admit_line(&self, text: &str) -> Line {
        let bytes = (text.len() + LINE_BYTES) as u64;
        match self.allowance.log.lock().take(bytes, self.log_rate, Duration::ZERO, Instant::now()) {
            Some(_) => Line::Passes,
            None if self.has_dropped_lines.swap(true, Relaxed) => Line::IsDropped,
            None => Line::IsFirstDropped,
        }
    }

    pub(crate) async fn turn_to_call(&self) -> Option<OwnedSemaphorePermit> {
        self.allowance.calls.clone().acquire_owned().await.ok()
    }

    pub(crate) fn request_turns(&self) -> Arc<Semaphore> {
        self.allowance.requests.clone()
    }

    /// What the attempts in one slot of a region take turns on.
    pub(crate) fn slot_of(&self, launch: &Launch) -> Option<Arc<Semaphore>> {
        let key = (launch.deployment.as_ref()?.number, launch.attempt.task.index);
        let mut slots = self.slots.lock();
        slots.get(&key).and_then(Weak::upgrade).or_else(|| {
            let slot = Arc::new(Semaphore::new(1));
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(key, Arc::downgrade(&slot));
            Some(slot)
        })
    }
}

/// Runs `work` only while nothing else in its slot runs, so that a slot is worth one thread.
pub(crate) async fn in_turns<T>(slot: Option<Arc<Semaphore>>, work: impl Future<Output = T>) -> T {
    let (mut slot, mut work) = (slot.map(PollSemaphore::new), pin!(work));
    poll_fn(|context| {
        let _turn = match &mut slot {
            Some(slot) => ready!(slot.poll_acquire(context)),
            None => None,
        };
        work.as_mut().poll(context)
    })
    .await
}

/// The thread must be `work`'s alone, as it cannot get its priority back.
pub(crate) async fn giving_way<T>(work: impl Future<Output = T>) -> T {
    let (mut work, mut has_given_way) = (pin!(work), false);
    poll_fn(|context| {
        if !has_given_way && thread_cpu_time() > BRIEF_CALL {
            has_given_way = true;
            // On Linux this is the calling thread's. A refusal costs only fairness.
            let _ = rustix::process::setpriority_process(None, NICENESS);
        }
        work.as_mut().poll(context)
    })
    .await
}
