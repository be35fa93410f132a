//! Whether this AM may act. Everything that leaves it, to a worker or a client, waits here first.

use std::time::{Duration, Instant, SystemTime};
use tokio::sync::watch;

/// The share of a lease that its holder relies on. The rest allows for clocks of unequal speed.
const TRUSTED_SHARE: f64 = 0.9;

pub(crate) struct Lease {
    length: Duration,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    renewed: Option<Moment>,
    /// How many renewals came only after the lease had lapsed.
    lapses: u64,
}

/// A reading of both local clocks: one can be set back, and the other stops while a host sleeps.
#[derive(Clone, Copy)]
pub(crate) struct Moment(Instant, SystemTime);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Lease {
    /// It is not held until it is renewed.
    pub(crate) fn new(length: Duration) -> Self {
        Self { length, state: watch::Sender::default() }
    }

    pub(crate) fn length(&self) -> Duration {
        self.length
    }

    /// `began` is from before the store was written, since a standby may count from then.
    pub(crate) fn renew(&self, began: Moment) {
        self.state.send_modify(|state| {
            state.lapses += u64::from(!self.covers(state));
            state.renewed = Some(began);
        });
    }

    pub(crate) fn give_up(&self) {
        self.state.send_modify(|state| state.renewed = None);
    }

    pub(crate) fn is_held(&self) -> bool {
        self.covers(&self.state.borrow())
    }

    /// Waits until the lease is held.
    pub(crate) async fn held(&self) {
        if !self.is_held() {
            // It fails only without a sender, and `self` is one.
            let _ = self.state.subscribe().wait_for(|state| self.covers(state)).await;
        }
    }

    /// Waits until the lease has been lapsed for `grace` on end.
    pub(crate) async fn lapsed_for(&self, grace: Duration) {
        loop {
            let renewed = self.state.borrow().renewed;
            let left = renewed.map(|renewed| self.length.saturating_sub(renewed.elapsed()));
            tokio::time::sleep(left.unwrap_or_default()).await;
            if tokio::time::timeout(grace, self.held()).await.is_err() {
                return;
            }
        }
    }

    /// Sleeps, and returns with the lease held. After a lapse it sleeps on for up to `grace`, so
    /// that nobody is timed out over what this AM failed to send or to read.
    pub(crate) async fn sleep(&self, mut length: Duration, grace: Duration) {
        loop {
            let lapses = self.state.borrow().lapses;
            tokio::time::sleep(length).await;
            self.held().await;
            if self.state.borrow().lapses == lapses {
                return;
            }
            length = length.min(grace);
        }
    }

    fn covers(&self, state: &State) -> bool {
        state.renewed.is_some_and(|renewed| renewed.elapsed() < self.length.mul_f64(TRUSTED_SHARE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[test]
    fn an_am_that_was_frozen_or_asleep_waits_until_it_has_renewed() {
        let length = Duration::from_secs(20);
        let Moment(steady, wall) = Moment::now();
        for long_ago in [Moment(steady - length, wall), Moment(steady, wall - length)] {
            let lease = Lease::new(length);
            let mut waiting = Box::pin(lease.held());
            lease.renew(long_ago);
            assert_eq!((&mut waiting).now_or_never(), None);
            lease.renew(Moment::now());
            assert_eq!(waiting.now_or_never(), Some(()));
            lease.give_up();
            assert!(!lease.is_held());
        }
    }
}
