//! How a job is scheduled, and how it meets failure.

use super::check::require;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobPolicy {
    /// A free slot goes to the waiting job with the highest.
    pub priority: i32,
    pub failover: Failover,
    /// Without one, a failed task runs again at once and only `max_attempts` ends the job.
    pub restart: Option<Restart>,
    /// The job fails once it has wanted a slot for this long while it held none.
    pub slot_timeout_ms: Option<u64>,
    pub blacklist: Blacklist,
}

/// What runs again when an attempt fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failover {
    /// Its task, and whatever that needs or makes stale.
    #[default]
    Local,
    /// Every task.
    Global,
}

/// Counts a job's failed attempts, and says how long each restart waits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    FixedDelay {
        restarts: u32,
        delay_ms: u64,
    },
    /// At most `restarts` in any `interval_ms`.
    FailureRate {
        restarts: u32,
        interval_ms: u64,
        delay_ms: u64,
    },
    /// `jitter` is a share of the delay, from 0 to 1. `reset_ms` without a failure starts afresh.
    Exponential {
        initial_ms: u64,
        factor: f32,
        cap_ms: u64,
        jitter: f32,
        reset_ms: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blacklist {
    /// The job avoids a worker on which this many of its attempts have failed. 0 turns it off.
    pub failures: u32,
    /// The list is ignored while it holds this share of the workers, or more.
    pub ignore_percent: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VertexPolicy {
    /// Whether a straggler gets a second attempt beside it.
    pub speculation: bool,
    pub slow_start: SlowStart,
    /// Shrink the vertex, from its `parallelism`, until each task reads about this much.
    pub task_bytes: Option<u64>,
    /// An attempt that does no work for this long fails.
    pub stall_timeout_ms: u64,
    /// How many other workers keep a copy of each task's keyed state.
    pub standbys: u32,
    /// Present if records that fail go to the vertex's output named [`DEAD_LETTER`].
    pub max_dead_letters: Option<u64>,
    pub record: Recording,
}

/// The name of a vertex's dead-letter output, which its processor does not see.
pub const DEAD_LETTER: &str = "dead_letter";

/// Which of a vertex's attempts leave a bundle if they fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recording {
    Retries,
    Always,
    Never,
}

/// Tasks are released as the share of their producers that have succeeded goes from `min` to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowStart {
    pub min: f32,
    pub max: f32,
}

impl Default for Blacklist {
    fn default() -> Self {
        Self { failures: 3, ignore_percent: 67 }
    }
}

impl Default for VertexPolicy {
    fn default() -> Self {
        Self {
            speculation: false,
            slow_start: SlowStart { min: 0.25, max: 0.75 },
            task_bytes: None,
            stall_timeout_ms: 600_000,
            standbys: 0,
            max_dead_letters: None,
            record: Recording::Retries,
        }
    }
}

/// Thirty days.
pub(super) const LONGEST_MS: u64 = 30 * 86_400_000;

impl JobPolicy {
    pub fn check(&self) -> Result<(), String> {
        let timely = self.slot_timeout_ms.is_none_or(|ms| (1..=LONGEST_MS).contains(&ms));
        require!(timely, "`slot_timeout` must be from 1 ms to 30 days");
        let share = (1..=100).contains(&self.blacklist.ignore_percent);
        require!(share, "the blacklist's `ignore_percent` must be from 1 to 100");
        self.restart.as_ref().map_or(Ok(()), Restart::check)
    }
}

impl Restart {
    pub fn check(&self) -> Result<(), String> {
        let (restarts, longest_ms) = match *self {
            Self::FixedDelay { restarts, delay_ms } => (restarts, delay_ms),
            Self::FailureRate { restarts, interval_ms, delay_ms } => {
                require!(interval_ms > 0, "a restart `interval` must be 1 ms or more");
                (restarts, interval_ms.max(delay_ms))
            }
            Self::Exponential { initial_ms, factor, cap_ms, jitter, reset_ms } => {
                require!(
                    (1..=cap_ms).contains(&initial_ms),
                    "`initial` must be from 1 ms to `cap`",
                );
                require!((1.0..=100.0).contains(&factor), "`factor` must be from 1 to 100");
                require!((0.0..=1.0).contains(&jitter), "`jitter` must be from 0 to 1");
                (0, cap_ms.max(reset_ms))
            }
        };
        require!(restarts <= 100_000, "`restarts` must be 100,000 or fewer");
        require!(longest_ms <= LONGEST_MS, "a restart strategy's times must be 30 days or less");
        Ok(())
    }
}

impl VertexPolicy {
    pub fn check(&self) -> Result<(), String> {
        let SlowStart { min, max } = self.slow_start;
        let ordered = 0.0 <= min && min <= max && max <= 1.0;
        require!(ordered, "`slow_start` needs `min` and `max` from 0 to 1, and `min` no higher");
        require!(self.task_bytes != Some(0), "`task_bytes` must be 1 or more");
        require!(self.standbys <= 8, "`standbys` must be 8 or fewer");
        let timely = (500..=LONGEST_MS).contains(&self.stall_timeout_ms);
        require!(timely, "`stall_timeout` must be from 500 ms to 30 days");
        Ok(())
    }
}
