//! Bounds how many compile at once, and keeps those that take long out of the others' way.

use std::time::Duration;
use tokio::sync::Semaphore;

/// How many children run in each of the two lanes.
const LANE_WIDTH: usize = 2;
/// A child leaves the quick lane after this long.
const QUICK_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Lanes {
    quick: Semaphore,
    slow: Semaphore,
    quick_time: Duration,
}

impl Lanes {
    pub(crate) fn new() -> Self {
        let [quick, slow] = [LANE_WIDTH; 2].map(Semaphore::new);
        Self { quick, slow, quick_time: QUICK_TIME }
    }

    /// Work that outstays the quick lane while the slow one is full is dropped, and starts again
    /// in its turn.
    pub(crate) async fn run<T, Work: Future<Output = T>>(&self, work: impl Fn() -> Work) -> T {
        let quick = self.quick.acquire().await;
        let mut running = Box::pin(work());
        if let Ok(outcome) = tokio::time::timeout(self.quick_time, &mut running).await {
            return outcome;
        }
        if let Ok(_turn) = self.slow.try_acquire() {
            drop(quick);
            return running.await;
        }
        drop((running, quick));
        let _turn = self.slow.acquire().await;
        work().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[tokio::test]
    async fn slow_work_is_bounded_and_lets_quick_work_by() {
        struct Running<'a>(&'a Cell<usize>);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() - 1);
            }
        }
        let lanes = &Lanes { quick_time: Duration::from_millis(1), ..Lanes::new() };
        let (running, most) = (&Cell::new(0), &Cell::new(0));
        let endless = || {
            lanes.run(move || async move {
                running.set(running.get() + 1);
                most.set(most.get().max(running.get()));
                let _running = Running(running);
                std::future::pending::<()>().await;
            })
        };
        tokio::select! {
            biased;
            _ = async { tokio::join!(endless(), endless(), endless(), endless(), endless(), endless()) } => {}
            () = lanes.run(async || ()) => {}
        }
        assert_eq!(most.get(), 2 * LANE_WIDTH);
    }
}
