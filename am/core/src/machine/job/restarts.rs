//! A job's restart strategy: whether it may fail over once more, and after how long.

use heddle_proto::JobId;
use heddle_proto::plan::Restart;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Restarts {
    pub(super) count: u32,
    /// When the failures that the strategy still remembers came.
    recent_ms: VecDeque<u64>,
    /// How many have come with no quiet period between them.
    streak: i32,
    latest_ms: u64,
}

impl Restarts {
    /// Counts a failure. Gives the delay, or nothing if the job must end.
    pub(super) fn admit(
        &mut self,
        strategy: Option<Restart>,
        job: JobId,
        at_ms: u64,
    ) -> Option<u64> {
        let delay_ms = match strategy {
            None => 0,
            Some(Restart::FixedDelay { restarts, delay_ms }) => {
                (self.count < restarts).then_some(delay_ms)?
            }
            Some(Restart::FailureRate { restarts, interval_ms, delay_ms }) => {
                let is_old = |then_ms: &mut u64| at_ms.saturating_sub(*then_ms) > interval_ms;
                while self.recent_ms.pop_front_if(is_old).is_some() {}
                self.recent_ms.push_back(at_ms);
                (self.recent_ms.len() <= restarts as usize).then_some(delay_ms)?
            }
            Some(Restart::Exponential { initial_ms, factor, cap_ms, jitter, reset_ms }) => {
                if at_ms.saturating_sub(self.latest_ms) >= reset_ms {
                    self.streak = 0;
                }
                let plain = initial_ms as f64 * f64::from(factor).powi(self.streak);
                // Seeded, because the core must give the same effects when it is replayed.
                let draw = fastrand::Rng::with_seed(job.0 ^ u64::from(self.count)).f64();
                let spread = 1.0 + f64::from(jitter) * (2.0 * draw - 1.0);
                let delay_ms = cap_ms.min((plain.min(cap_ms as f64) * spread) as u64);
                self.streak = self.streak.saturating_add(1);
                // The quiet period begins when the job runs again.
                self.latest_ms = at_ms + delay_ms;
                delay_ms
            }
        };
        self.count += 1;
        Some(delay_ms)
    }
}
