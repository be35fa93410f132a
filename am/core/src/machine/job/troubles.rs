//! What a job has learnt from its failed attempts: their causes, and which workers to avoid.

use super::super::Layout;
use crate::footprint::Footprint;
use crate::{Mishap, limits};
use heddle_proto::WorkerId;
use heddle_proto::status::Cause;
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Troubles {
    pub(crate) causes: Vec<Cause>,
    pub(crate) blacklisted: Vec<WorkerId>,
    failures: BTreeMap<WorkerId, u32>,
    /// Of the failed attempts since so many checkpoints had completed. The ledger keeps just those.
    footprint: (u64, usize),
}

impl Troubles {
    /// A job that is resumed gives every worker another chance.
    pub(super) fn successor(self) -> Self {
        Self { causes: self.causes, ..Self::default() }
    }

    pub(super) fn add_cause(&mut self, Mishap { attempt, failure, .. }: &Mishap, layout: &Layout) {
        let is_same = |cause: &&mut Cause| {
            (cause.failure.code, &cause.failure.message) == (failure.code, &failure.message)
        };
        if let Some(cause) = self.causes.iter_mut().find(is_same) {
            cause.attempts += 1;
        } else if self.causes.len() < limits::CAUSES {
            let failure = failure.clone().within(layout.describe(attempt.task));
            self.causes.push(Cause { failure, attempts: 1 });
        }
    }

    /// Returns how much the failed attempts since the latest checkpoint take.
    pub(super) fn weigh(&mut self, mishap: &Mishap, checkpoints: u64) -> usize {
        let earlier = if self.footprint.0 == checkpoints { self.footprint.1 } else { 0 };
        self.footprint = (checkpoints, earlier + size_of::<Mishap>() + mishap.failure.footprint());
        self.footprint.1
    }

    /// Returns whether this failure puts the worker on the blacklist.
    pub(super) fn blame(&mut self, worker: WorkerId, layout: &Layout) -> bool {
        let failures = self.failures.entry(worker).or_default();
        *failures += 1;
        let is_listed = *failures == layout.plan.policy.blacklist.failures;
        self.blacklisted.extend(is_listed.then_some(worker));
        is_listed
    }
}
