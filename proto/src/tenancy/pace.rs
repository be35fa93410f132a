//! A limit on a rate, which allows bursts.

use std::time::{Duration, Instant};

/// What was not used of the rate can be made up for, up to this long.
const BURST: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Pace {
    /// When all that was taken will have been earned.
    paid_at: Option<Instant>,
}

impl Pace {
    /// Gives how long the taker must wait. If that is over `patience`, it takes nothing. A large
    /// `amount` delays not its own taker but the next.
    pub fn take(
        &mut self,
        amount: u64,
        per_second: u64,
        patience: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let start = self.paid_at.map_or(now, |paid_at| paid_at.max(now));
        let wait = Some((start - now).saturating_sub(BURST)).filter(|&wait| wait <= patience)?;
        let cost = Duration::try_from_secs_f64(amount as f64 / per_second as f64).ok()?;
        self.paid_at = Some(start.checked_add(cost)?);
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_then_takers_wait_and_then_they_are_refused() {
        let (mut pace, now, second) = (Pace::default(), Instant::now(), Duration::from_secs(1));
        let waits = [(); 9].map(|()| pace.take(2, 2, 2 * second, now).map(|wait| wait.as_secs()));
        assert_eq!(
            waits,
            [0, 0, 0, 0, 0, 0, 1, 2].map(Some).into_iter().chain([None]).collect::<Vec<_>>()[..]
        );
        assert_eq!(pace.take(2, 2, Duration::ZERO, now + 3 * second), Some(Duration::ZERO));
        assert_eq!(Pace::default().take(1, 0, Duration::MAX, now), None);
    }
}
