//! Counts what each job uses on this worker, for the AM to add up.

use heddle_proto::JobId;
use heddle_proto::tenancy::{Gauge, Use};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// They outlive a registration, as the data that they count does.
#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<JobId, (Arc<Meter>, Use)>>);

#[derive(Default)]
pub(crate) struct Meter {
    cpu_ns: AtomicU64,
    pub bytes_in: Count,
    pub bytes_out: Count,
    pub output_bytes: Count,
    pub memory: Arc<heddle_sandbox::Meter>,
    pub spill: Gauge,
    pub state: Gauge,
}

/// Since the last report.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}

impl Meters {
    pub(crate) fn of(&self, job: JobId) -> Arc<Meter> {
        self.0.lock().entry(job).or_default().0.clone()
    }

    /// A new AM knows nothing of what jobs hold.
    pub(crate) fn forget_reports(&self) {
        self.0.lock().values_mut().for_each(|(_, told)| *told = told.holding_nothing());
    }

    /// By all jobs together, as last reported.
    pub(crate) fn held(&self) -> Use {
        self.0.lock().values().fold(Use::default(), |all, (_, told)| Use {
            memory_bytes: all.memory_bytes + told.memory_bytes,
            spill_bytes: all.spill_bytes + told.spill_bytes,
            state_bytes: all.state_bytes + told.state_bytes,
            ..all
        })
    }

    /// For the jobs that have news.
    pub(crate) fn report(&self) -> Vec<(JobId, Use)> {
        let mut news = Vec::new();
        self.0.lock().retain(|&job, (meter, told)| {
            // Asked first, so that nothing can change after the last report.
            let is_live =
                Arc::strong_count(meter) > 1 || meter.spill.is_shared() || meter.state.is_shared();
            let levels = Use {
                memory_bytes: meter.memory.bytes(),
                peak_memory_bytes: meter.memory.peak_bytes(),
                spill_bytes: meter.spill.bytes(),
                state_bytes: meter.state.bytes(),
                ..Use::default()
            };
            let used = Use {
                cpu_us: meter.cpu_ns.swap(0, Relaxed) / 1000,
                bytes_in: meter.bytes_in.take(),
                bytes_out: meter.bytes_out.take(),
                output_bytes: meter.output_bytes.take(),
                ..levels
            };
            if used != *told {
                let has_peaked = levels.peak_memory_bytes > told.peak_memory_bytes;
                let peak = if has_peaked { levels.peak_memory_bytes } else { levels.memory_bytes };
                news.push((job, Use { peak_memory_bytes: peak, ..used }));
            }
            *told = levels;
            is_live
        });
        news
    }
}

impl Meter {
    /// Counts the CPU time of whichever thread runs `work`, and adds it to `own_ns` as well.
    pub(crate) async fn time<T>(&self, own_ns: &AtomicU64, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            let before = thread_cpu_time();
            let polled = work.as_mut().poll(context);
            let used_ns = (thread_cpu_time() - before).as_nanos() as u64;
            self.cpu_ns.fetch_add(used_ns, Relaxed);
            own_ns.fetch_add(used_ns, Relaxed);
            polled
        })
        .await
    }
}

pub(crate) fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_told_once_and_levels_until_nothing_holds_them() {
        let (meters, job) = (Meters::default(), JobId(1));
        let meter = meters.of(job);
        let file = meter.spill.holding();
        meter.bytes_in.add(5);
        file.set(7);
        drop(meter);
        let holding = Use { spill_bytes: 7, ..Use::default() };
        assert_eq!(meters.report(), [(job, Use { bytes_in: 5, ..holding })]);
        assert_eq!(meters.report(), []);
        meters.forget_reports();
        assert_eq!(meters.report(), [(job, holding)]);
        drop(file);
        assert_eq!(meters.report(), [(job, Use::default())]);
        assert!(meters.0.lock().is_empty());
    }
}
