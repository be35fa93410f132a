//! The worker's metrics and readiness.

use crate::{Node, Standing};
use heddle_http::{Exposition, Histogram, IntCounter, Monitored, counter, histogram};
use heddle_proto::status::Duty;
use std::sync::{Arc, LazyLock};
use tokio::sync::watch;

/// These three are of all the workers in the process.
pub(crate) static MAIL_WAIT: LazyLock<Histogram> = LazyLock::new(|| {
    histogram("heddle_worker_mail_wait_seconds", "How long mail waited for its task's turn.")
});
pub(crate) static LOCAL_BYTES: LazyLock<IntCounter> = LazyLock::new(|| {
    counter(
        "heddle_worker_shuffle_local_bytes_total",
        "Edge data that tasks read from this worker.",
    )
});
pub(crate) static REMOTE_BYTES: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("heddle_worker_shuffle_remote_bytes_total", "Edge data that came from other workers.")
});

pub(crate) struct Monitor {
    pub node: Arc<Node>,
    pub standing: watch::Receiver<Standing>,
}

impl Monitor {
    fn has_joined(&self) -> bool {
        matches!(*self.standing.borrow(), Standing::Joined)
    }
}

impl Monitored for Monitor {
    fn readiness(&self, _: Option<&str>) -> Result<&'static str, &'static str> {
        // One that drains stays ready, since others must still find it to fetch its data.
        if self.has_joined() { Ok(self.node.intent.borrow().name()) } else { Err("joining") }
    }

    fn expose(&self, metrics: &Exposition) {
        let node = &self.node;
        let (held, is_draining) = (node.meters.held(), *node.intent.borrow() != Duty::Serving);
        for (name, help, value) in [
            ("joined", "1 while it is registered with an AM.", u64::from(self.has_joined())),
            ("draining", "1 while it takes no new work.", is_draining.into()),
            ("slots", "Its task slots.", node.config.slots.into()),
            ("jobs", "The jobs that it has open.", *node.open_jobs.borrow() as u64),
            ("plugin_memory_bytes", "Its plugins' memory.", held.memory_bytes),
            ("spill_bytes", "Edge data on its disk.", held.spill_bytes),
            ("state_bytes", "The keyed state of its running tasks.", held.state_bytes),
        ] {
            metrics.value(&format!("heddle_worker_{name}"), help, value as f64);
        }
        metrics.include(&*MAIL_WAIT);
        metrics.include(&*LOCAL_BYTES);
        metrics.include(&*REMOTE_BYTES);
    }
}
