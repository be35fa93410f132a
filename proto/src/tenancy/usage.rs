//! What jobs use, as workers count it and as users are shown it.

use super::TenantName;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One job's, on one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Use {
    /// These four are since the last report.
    pub cpu_us: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub output_bytes: u64,
    /// The most at any moment since the last report.
    pub peak_memory_bytes: u64,
    /// These three are what it holds now.
    pub memory_bytes: u64,
    pub spill_bytes: u64,
    pub state_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantUsage {
    /// Absent for the admin's jobs.
    pub tenant: Option<TenantName>,
    /// That have not ended.
    pub jobs: u32,
    pub slots: u32,
    pub cpu_ms: u64,
    /// Since midnight, UTC.
    pub cpu_ms_today: u64,
    /// Its guests' linear memory.
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    /// The records that its processors were given and emitted, in every attempt.
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// What went to outputs and topics.
    pub output_bytes: u64,
    pub output_bytes_today: u64,
    pub spill_bytes: u64,
    pub state_bytes: u64,
    pub storage_bytes: u64,
}

/// A sum of bytes that many hold. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicU64>);

/// One part of a [`Gauge`], which is taken off it on drop.
#[derive(Debug, Default)]
pub struct Holding {
    gauge: Gauge,
    bytes: AtomicU64,
}

impl Use {
    #[must_use]
    pub fn holding_nothing(self) -> Self {
        Self { memory_bytes: 0, spill_bytes: 0, state_bytes: 0, ..self }
    }
}

impl Gauge {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn holding(&self) -> Holding {
        Holding { gauge: self.clone(), bytes: AtomicU64::new(0) }
    }

    /// Whether anything besides this can still change it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Holding {
    pub fn set(&self, bytes: u64) {
        // It wraps, so adding a difference subtracts too.
        self.gauge.0.fetch_add(bytes.wrapping_sub(self.bytes.swap(bytes, Relaxed)), Relaxed);
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.set(0);
    }
}
