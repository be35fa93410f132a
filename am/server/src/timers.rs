//! Ends the waits that the core no longer needs, since a plan can make those last for weeks.

use heddle_proto::JobId;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::Hash;
use tokio::task::AbortHandle;

/// For each job, the latest wait on each topic.
pub(crate) struct Timers<Topic>(Mutex<HashMap<JobId, HashMap<Topic, AbortHandle>>>);

impl<Topic: Eq + Hash> Timers<Topic> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn replace(&self, job: JobId, topic: Topic, wait: AbortHandle) {
        let earlier = self.0.lock().entry(job).or_default().insert(topic, wait);
        earlier.iter().for_each(AbortHandle::abort);
    }

    pub(crate) fn end(&self, job: JobId) {
        let waits = self.0.lock().remove(&job);
        waits.iter().flat_map(HashMap::values).for_each(AbortHandle::abort);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wait_ends_with_its_job_or_at_the_next_on_its_topic() {
        let timers = Timers::new();
        let waits = [(1, "a"), (1, "a"), (1, "b"), (2, "a")].map(|(job, topic)| {
            let wait = tokio::spawn(async {});
            timers.replace(JobId(job), topic, wait.abort_handle());
            wait
        });
        timers.end(JobId(2));
        let ran = futures::future::join_all(waits).await.into_iter().map(|it| it.is_ok());
        assert!(ran.eq([false, true, true, false]));
    }
}
