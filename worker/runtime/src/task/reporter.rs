//! Tells the AM how an attempt is getting on.

use crate::job::Job;
use heddle_proto::AttemptId;
use heddle_proto::control::{FromWorker, Progress, Report};
use heddle_proto::status::{Holder, Metrics};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a busy attempt goes without a report when no mail can run.
const LONGEST_SILENCE: Duration = Duration::from_millis(200);

pub(super) struct Reporter {
    job: Arc<Job>,
    attempt: AttemptId,
    steps: u64,
    last: Progress,
    last_at: Instant,
}

impl Reporter {
    pub(super) fn new(job: Arc<Job>, attempt: AttemptId) -> Self {
        Self { job, attempt, steps: 0, last: Progress::default(), last_at: Instant::now() }
    }

    /// Counts a piece of work. Doing so in the middle of a long call shows that it has not stalled.
    pub(super) fn step(&mut self) {
        self.steps += 1;
        if self.last_at.elapsed() >= LONGEST_SILENCE {
            self.send(false);
        }
    }

    pub(super) fn set_input(&mut self, holder: Option<Holder>, lag_records: Option<u64>) {
        (self.last.holder, self.last.lag_records) = (holder, lag_records);
    }

    /// `could_wait` says that the AM has yet to supply something that the attempt will need.
    pub(super) fn report(&mut self, fraction: f32, metrics: Metrics, could_wait: bool) {
        (self.last.fraction, self.last.metrics) = (fraction, metrics);
        self.send(could_wait && self.steps == self.last.steps);
    }

    /// For a wait that is no fault of the attempt's, and has a time limit of its own.
    pub(super) async fn wait_for<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        loop {
            match tokio::time::timeout(LONGEST_SILENCE, &mut wait).await {
                Ok(outcome) if self.last.waiting => {
                    self.send(false);
                    return outcome;
                }
                Ok(outcome) => return outcome,
                Err(_) => self.send(true),
            }
        }
    }

    fn send(&mut self, waiting: bool) {
        (self.last.steps, self.last.waiting) = (self.steps, waiting);
        self.last_at = Instant::now();
        let progress = vec![(self.attempt, self.last.clone())];
        self.job.tell_am(FromWorker::Report(Report { progress, ended: Vec::new() }));
    }
}
