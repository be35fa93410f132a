//! How much memory guests have, for whoever accounts for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Sums the memories and tables of the live instances whose contexts share it.
#[derive(Debug, Default)]
pub struct Meter {
    bytes: AtomicU64,
    peak_bytes: AtomicU64,
}

/// One instance's part of a meter, which it gives back when it is dropped.
pub(crate) struct Share {
    meter: Arc<Meter>,
    bytes: u64,
}

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed)
    }
}

impl Share {
    pub(crate) fn of(meter: Arc<Meter>) -> Self {
        Self { meter, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.meter
            .peak_bytes
            .fetch_max(self.meter.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.meter.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_sums_live_instances_and_keeps_the_peak() {
        let meter = Arc::new(Meter::default());
        let (mut first, mut second) = (Share::of(meter.clone()), Share::of(meter.clone()));
        first.add(5);
        second.add(3);
        drop(first);
        second.add(1);
        assert_eq!((meter.bytes(), meter.peak_bytes()), (4, 8));
    }
}
