//! What the shell keeps about each job that the core knows: its log, its blobs and who awaits it.

use crate::logs::Logs;
use heddle_am_core::Fact;
use heddle_proto::status::LogLine;
use heddle_proto::{BlobHash, JobId};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Jobs {
    unfinished: Mutex<HashMap<JobId, Unfinished>>,
    logs: Mutex<Logs>,
}

#[derive(Default)]
struct Unfinished {
    blobs: BTreeSet<BlobHash>,
    ending: CancellationToken,
    /// An earlier AM's worker may still be committing or aborting one of its outputs.
    was_finishing: bool,
}

impl Jobs {
    /// Learns of new jobs from the facts on their way to the journal.
    pub(crate) fn note(&self, fact: &Fact) {
        if let Fact::Submitted { job, plan, .. } = fact {
            let entry = Unfinished { blobs: plan.blobs(), ..Unfinished::default() };
            self.unfinished.lock().insert(*job, entry);
            self.logs.lock().open(*job);
        } else if let Fact::Resumed { job, plan: Some(plan) } = fact {
            self.unfinished.lock().entry(*job).and_modify(|entry| entry.blobs = plan.blobs());
        } else if let Fact::Upgraded { job, plan, revision, .. } = fact {
            let blobs = revision.fallback.iter().chain([plan]).flat_map(|plan| plan.blobs());
            self.unfinished.lock().entry(*job).and_modify(|entry| entry.blobs = blobs.collect());
        }
    }

    pub(crate) fn was_finishing(&self, job: JobId) -> bool {
        self.unfinished.lock().get(&job).is_some_and(|entry| entry.was_finishing)
    }

    pub(crate) fn end(&self, job: JobId) {
        if let Some(entry) = self.unfinished.lock().remove(&job) {
            entry.ending.cancel();
        }
    }

    pub(crate) fn forget(&self, job: JobId) {
        self.logs.lock().remove(job);
    }

    /// Fires when the job ends, unless it already has: look at its status after taking this.
    pub(crate) fn ending(&self, job: JobId) -> CancellationToken {
        self.unfinished.lock().get(&job).map(|entry| entry.ending.clone()).unwrap_or_default()
    }

    pub(crate) fn needed_blobs(&self) -> BTreeSet<BlobHash> {
        self.unfinished.lock().values().flat_map(|entry| &entry.blobs).copied().collect()
    }

    pub(crate) fn append_log(&self, job: JobId, lines: Vec<LogLine>) {
        self.logs.lock().append(job, lines);
    }

    /// The lines from `position` on, which it moves past them.
    pub(crate) fn read_log(&self, job: JobId, position: &mut u64) -> Vec<LogLine> {
        self.logs.lock().read(job, position)
    }
}

/// From the facts that an earlier AM left.
impl<'a> FromIterator<&'a Fact> for Jobs {
    fn from_iter<I: IntoIterator<Item = &'a Fact>>(facts: I) -> Self {
        let jobs = Self::default();
        for fact in facts {
            jobs.note(fact);
            if matches!(fact, Fact::Submitted { .. } | Fact::Ended { .. }) {
                jobs.logs.lock().open_after_restart(fact.job());
            }
            let is_finishing = match fact {
                Fact::Checkpointed { taken, .. } => !taken.decisions.is_empty(),
                other => matches!(other, Fact::Decided { .. } | Fact::Stopping { .. }),
            };
            if is_finishing && let Some(entry) = jobs.unfinished.lock().get_mut(&fact.job()) {
                entry.was_finishing = true;
            }
        }
        jobs
    }
}
