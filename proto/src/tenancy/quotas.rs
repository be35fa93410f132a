//! How much a tenant may use. `docs/security.md` says what happens at each limit.

use crate::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::fmt::Display;

/// One that is absent is unlimited. Fields are named as their flags are, and in JSON have units too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// Its part of a busy cluster, against the other busy tenants' weights.
    pub weight: u32,
    pub slots: Option<u32>,
    /// The memory limits of the guests in all its slots.
    #[serde(rename = "memory_bytes")]
    pub memory: Option<u64>,
    /// Those of the guests in one slot.
    #[serde(rename = "slot_memory_bytes")]
    pub slot_memory: u64,
    /// In a day.
    pub cpu_ms: Option<u64>,
    /// Written to outputs in a day.
    #[serde(rename = "output_bytes")]
    pub output: Option<u64>,
    /// Edge data on workers' disks.
    #[serde(rename = "spill_bytes")]
    pub spill: Option<u64>,
    /// Keyed state on workers. Savepoints and the checkpoints of jobs at rest may take as much again.
    #[serde(rename = "state_bytes")]
    pub state: Option<u64>,
    /// Bytes of log a second, on each worker.
    #[serde(rename = "log_rate_bytes")]
    pub log_rate: u64,
    /// That have not ended.
    pub jobs: u32,
    /// In one job.
    pub tasks: u32,
    /// Plugins and side files in the store.
    #[serde(rename = "storage_bytes")]
    pub storage: u64,
    /// A second.
    pub request_rate: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            weight: 1,
            slots: None,
            memory: None,
            slot_memory: 4 << 30,
            cpu_ms: None,
            output: Some(1 << 40),
            spill: Some(32 << 30),
            state: Some(32 << 30),
            log_rate: 256 << 10,
            jobs: 50,
            tasks: 100_000,
            storage: 2 << 30,
            request_rate: 50,
        }
    }
}

impl Quotas {
    const MAX_WEIGHT: u32 = 10_000;

    pub fn check(&self) -> Result<(), String> {
        if !(1..=Self::MAX_WEIGHT).contains(&self.weight) {
            return Err(format!("a weight is 1 to {}", Self::MAX_WEIGHT));
        }
        if self.slots == Some(0) || self.request_rate == 0 {
            return Err("`slots` and `request-rate` must be 1 or more".into());
        }
        Ok(())
    }
}

impl Failure {
    /// `quota` is spelled as its flag is, and `most` is what it allows.
    pub fn over_quota(
        tenant: &str,
        quota: &str,
        most: impl Display,
        problem: impl Display,
    ) -> Self {
        let message = format!("{problem}, and the `{quota}` quota of tenant `{tenant}` is {most}");
        let fix =
            format!("use less, or ask the admin for `heddle tenant update {tenant} --{quota}`");
        Self::new(Code::QUOTA, message).fix(fix).fatal()
    }
}
