//! How long the AM is sure to count this worker as its own.
//!
//! The AM waits a timeout from when a heartbeat arrives, and the lease runs from when it was sent,
//! so the lease always ends first. Answers that queued up during a freeze cannot renew it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) struct Lease {
    /// When the request to join was sent.
    origin: Instant,
    timeout_ms: u64,
    answered_ms: AtomicU64,
}

impl Lease {
    pub(crate) fn new(origin: Instant, timeout_ms: u64) -> Self {
        Self { origin, timeout_ms, answered_ms: AtomicU64::new(0) }
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        Duration::from_millis((self.timeout_ms / 5).clamp(1, 60_000))
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    pub(crate) fn renew(&self, sent_ms: u64) {
        self.answered_ms.fetch_max(sent_ms, Relaxed);
    }

    pub(crate) fn holds(&self) -> bool {
        self.now_ms().saturating_sub(self.answered_ms.load(Relaxed)) < self.timeout_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_answer_to_a_recent_heartbeat_renews_a_lease() {
        let lease = Lease::new(Instant::now() - Duration::from_secs(7_200), 3_600_000);
        lease.renew(1_000);
        assert!(!lease.holds());
        lease.renew(lease.now_ms());
        lease.renew(2_000);
        assert!(lease.holds());
    }
}
