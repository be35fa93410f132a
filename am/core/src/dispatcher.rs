//! Lanes, and the way in and out of them.
#![expect(unused_variables)]

use crate::{Config, Effect, Fact, Input, Lane, Lanes, Turn};
use heddle_proto::JobId;
use heddle_proto::status::{JobStatus, Transition, WorkerStatus};

/// All of the AM's state. It is `Send` and `Sync`; the crate's docs give the call order.
pub struct Core {}

impl Core {
    /// Starts from the journal's facts, oldest first.
    pub fn new(config: Config, facts: impl IntoIterator<Item = Fact>) -> Self {
        Self {}
    }
    /// Every lane, in the order of [`Lane::index`].
    pub fn lanes(&self) -> Lanes {
        let mut all = Lanes::default();
        all.insert(Lane::CENTRAL);
        all
    }
    /// Queues an input, and returns the lanes that now have events to run.
    pub fn push(&self, input: Input) -> Lanes {
        self.lanes()
    }
    /// Handles a bounded number of a lane's events. `now_ms` gives the time since the Unix epoch.
    pub fn run(&self, lane: Lane, now_ms: impl Fn() -> u64) -> Turn {
        Turn::default()
    }
    /// Runs every lane until none has an event left.
    pub fn run_all(&self, now_ms: impl Fn() -> u64) -> Vec<Effect> {
        Vec::new()
    }
    /// From now on inputs are dropped. Queued events, and those that they cause, still run.
    pub fn drain(&self) {}
    /// Whether no event is queued or being handled.
    pub fn is_idle(&self) -> bool {
        true
    }
    pub fn status(&self, job: JobId) -> Option<JobStatus> {
        None
    }
    /// Oldest first.
    pub fn jobs(&self) -> Vec<JobStatus> {
        Vec::new()
    }
    pub fn workers(&self) -> Vec<WorkerStatus> {
        Vec::new()
    }
    /// Oldest first.
    pub fn transitions(&self, job: JobId) -> Option<Vec<Transition>> {
        None
    }
}
