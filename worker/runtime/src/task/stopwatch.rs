//! What an attempt's time goes on.

use heddle_proto::status::Metrics;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Stopwatch {
    pub cpu_ns: Arc<AtomicU64>,
    /// At its input's first turn.
    started: Option<Instant>,
    idle: Duration,
    idle_since: Option<Instant>,
}

impl Stopwatch {
    pub(super) fn work(&mut self) {
        self.started.get_or_insert_with(Instant::now);
        self.idle += self.idle_since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }

    pub(super) fn rest(&mut self) {
        self.idle_since = Some(Instant::now());
    }

    pub(super) fn metrics(&self) -> Metrics {
        let since = |moment: Option<Instant>| moment.map_or(Duration::ZERO, |it| it.elapsed());
        Metrics {
            running_ms: since(self.started).as_millis() as u64,
            cpu_ms: (self.cpu_ns.load(Relaxed) + 500_000) / 1_000_000,
            idle_ms: (self.idle + since(self.idle_since)).as_millis() as u64,
            ..Metrics::default()
        }
    }
}
