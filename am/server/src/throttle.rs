//! Bounds what one tenant's requests, and its dedicated workers' messages, cost the AM.

use heddle_proto::limits::FRAME_BYTES;
use heddle_proto::tenancy::{Pace, Tenant, TenantName};
use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

const MOST_OPEN: usize = 256;
const MOST_HEAVY: usize = 4;
const REQUEST_BYTES: usize = 4 << 20;
/// A request counts once more for each of these.
const STEP_BYTES: usize = 64 << 10;
/// A request that the rate would delay for longer is refused.
const PATIENCE: Duration = Duration::from_secs(5);
/// With more open requests than this, each followed job is looked at less often.
const FOLLOWERS_AT_FULL_PACE: usize = 10;
/// For all of a tenant's workers together, since one credential can join as many.
const WORKERS_BYTES_PER_SECOND: u64 = 16 << 20;
/// What a worker's message counts for besides its size.
const MESSAGE_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Throttles(Mutex<HashMap<TenantName, Arc<Throttle>>>);

struct Throttle {
    pace: Mutex<Pace>,
    workers_pace: Mutex<Pace>,
    open: Arc<Semaphore>,
    heavy: Semaphore,
    keeping: Semaphore,
}

/// One open request of a tenant's.
pub(crate) struct Pass {
    tenant: Arc<Tenant>,
    throttle: Arc<Throttle>,
    _open: OwnedSemaphorePermit,
}

impl Throttles {
    pub(crate) fn admit(&self, tenant: &Arc<Tenant>) -> Result<Pass, Failure> {
        let throttle = self.of(&tenant.name);
        let open = throttle.open.clone().try_acquire_owned().map_err(|_| {
            let problem = format!("the tenant `{}` has {MOST_OPEN} requests open", tenant.name);
            Failure::new(Code::LIMIT, problem).fix("wait for some to end")
        })?;
        Ok(Pass { tenant: tenant.clone(), throttle, _open: open })
    }

    /// Comes before a dedicated worker's request or message of this size is read.
    pub(crate) async fn pay_for_worker(
        &self,
        tenant: &TenantName,
        bytes: usize,
    ) -> Result<(), Failure> {
        let (cost, rate) = (MESSAGE_BYTES + bytes.min(FRAME_BYTES), WORKERS_BYTES_PER_SECOND);
        let wait =
            self.of(tenant).workers_pace.lock().take(cost as u64, rate, PATIENCE, Instant::now());
        let wait = wait.ok_or_else(|| {
            let problem = format!("the workers of `{tenant}` send the AM over 16 MiB a second");
            Failure::new(Code::LIMIT, problem).fix("log less, or take checkpoints less often")
        })?;
        pause(wait).await;
        Ok(())
    }

    fn of(&self, tenant: &TenantName) -> Arc<Throttle> {
        let new = || Throttle {
            pace: Mutex::default(),
            workers_pace: Mutex::default(),
            open: Semaphore::new(MOST_OPEN).into(),
            heavy: Semaphore::new(MOST_HEAVY),
            keeping: Semaphore::new(1),
        };
        self.0.lock().entry(tenant.clone()).or_insert_with(|| new().into()).clone()
    }
}

impl Pass {
    /// Comes before a request of this size is read.
    pub(crate) async fn pay_for_request(&self, bytes: usize) -> Result<(), Failure> {
        self.pay(1 + bytes.min(REQUEST_BYTES) / STEP_BYTES, PATIENCE).await?;
        if bytes > REQUEST_BYTES {
            let problem =
                format!("a tenant's request is at most 4 MiB, and this has {bytes} bytes");
            let fix = "move large `config` values to side files";
            return Err(Failure::new(Code::LIMIT, problem).fix(fix).fatal());
        }
        Ok(())
    }

    pub(crate) async fn pay(&self, requests: usize, patience: Duration) -> Result<(), Failure> {
        let (name, rate) = (&self.tenant.name, self.tenant.quotas.request_rate);
        let wait =
            self.throttle.pace.lock().take(requests as u64, rate.into(), patience, Instant::now());
        let wait = wait.ok_or_else(|| {
            Failure::over_quota(
                name,
                "request-rate",
                format!("{rate} a second"),
                "requests come too fast",
            )
        })?;
        pause(wait).await;
        Ok(())
    }

    pub(crate) async fn heavy_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.throttle.heavy.acquire().await.ok()
    }

    /// Held from counting the tenant's savepoints until the next one is made.
    pub(crate) async fn keeping_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.throttle.keeping.acquire().await.ok()
    }

    /// By how much to stretch the pause between two looks at a followed job.
    pub(crate) fn slowdown(&self) -> u32 {
        (MOST_OPEN - self.throttle.open.available_permits()).div_ceil(FOLLOWERS_AT_FULL_PACE) as u32
    }
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(wait: Duration) {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}
