//! What the shell keeps about each job that the core knows: its owner, log and plans, and who awaits it.

use crate::logs::Logs;
use crate::tenants::Register;
use heddle_am_core::Fact;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{JobChange, LogLine, State};
use heddle_proto::tenancy::{Tenant, TenantName};
use heddle_proto::{BlobHash, JobId};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

/// A follower that is this many changes behind is cut off.
const CHANGES_KEPT: usize = 4_096;

#[derive(Default)]
pub(crate) struct Jobs {
    /// Made for the first follower.
    changes: OnceLock<broadcast::Sender<JobChange>>,
    endings: Mutex<BTreeMap<(Option<TenantName>, State), u64>>,
    unfinished: Mutex<HashMap<JobId, Unfinished>>,
    /// With none for the admin.
    owners: Mutex<HashMap<JobId, Option<TenantName>>>,
    logs: Mutex<Logs>,
}

#[derive(Default)]
struct Unfinished {
    /// The one that it runs, and any that it may fall back to.
    plans: Vec<Arc<JobPlan>>,
    /// The revision of its tenant that they were last found to suit.
    vetted: Option<u64>,
    ending: CancellationToken,
    /// An earlier AM's worker may still be committing or aborting one of its outputs.
    was_finishing: bool,
}

impl Unfinished {
    fn tenant(&self) -> Option<&TenantName> {
        self.plans.first()?.tenant()
    }
}

impl Jobs {
    /// Learns of new jobs from the facts on their way to the journal.
    pub(crate) fn note(&self, fact: &Fact) {
        let replan = |job: &JobId, plans: Vec<Arc<JobPlan>>| {
            self.unfinished
                .lock()
                .entry(*job)
                .and_modify(|it| (it.plans, it.vetted) = (plans, None));
        };
        match fact {
            Fact::Submitted { job, plan, .. } => {
                let entry = Unfinished { plans: vec![plan.clone()], ..Unfinished::default() };
                self.unfinished.lock().insert(*job, entry);
                self.open(*job, plan.tenant());
            }
            Fact::Resumed { job, plan: Some(plan) } => replan(job, vec![plan.clone()]),
            Fact::Upgraded { job, plan, revision, .. } => {
                replan(job, revision.fallback.iter().chain([plan]).cloned().collect());
            }
            Fact::Checkpointed { job, .. } => {
                // From here on no fallback can run, so its grants need not last.
                self.unfinished.lock().entry(*job).and_modify(|entry| {
                    entry.plans.drain(..entry.plans.len().saturating_sub(1));
                });
            }
            _ => {}
        }
    }

    fn open(&self, job: JobId, tenant: Option<&TenantName>) {
        self.owners.lock().insert(job, tenant.cloned());
        self.logs.lock().open(job, tenant);
    }

    /// Absent for a job that is unknown.
    pub(crate) fn owner(&self, job: JobId) -> Option<Option<TenantName>> {
        self.owners.lock().get(&job).cloned()
    }

    pub(crate) fn changes(&self) -> broadcast::Receiver<JobChange> {
        self.changes.get_or_init(|| broadcast::Sender::new(CHANGES_KEPT)).subscribe()
    }

    /// Never waits for a follower.
    pub(crate) fn announce(&self, id: JobId, state: State) {
        let tenant = self.owner(id).flatten();
        if state.has_ended() {
            *self.endings.lock().entry((tenant.clone(), state)).or_default() += 1;
        }
        if let Some(changes) = self.changes.get() {
            // It fails only if nobody follows.
            let _ = changes.send(JobChange { id, tenant, state, at_ms: crate::engine::now_ms() });
        }
    }

    pub(crate) fn endings(&self) -> BTreeMap<(Option<TenantName>, State), u64> {
        self.endings.lock().clone()
    }

    pub(crate) fn unfinished(&self) -> Vec<JobId> {
        self.unfinished.lock().keys().copied().collect()
    }

    pub(crate) fn is_unfinished(&self, job: JobId) -> bool {
        self.unfinished.lock().contains_key(&job)
    }

    pub(crate) fn plan(&self, job: JobId) -> Option<Arc<JobPlan>> {
        self.unfinished.lock().get(&job)?.plans.last().cloned()
    }

    /// Of those that have not ended.
    pub(crate) fn counts(&self) -> HashMap<Option<TenantName>, u32> {
        let mut counts = HashMap::new();
        for entry in self.unfinished.lock().values() {
            *counts.entry(entry.tenant().cloned()).or_default() += 1;
        }
        counts
    }

    /// Tenants' jobs that have not been checked since their tenant or plan last changed.
    pub(crate) fn unvetted(
        &self,
        register: &Register,
    ) -> Vec<(JobId, Arc<Tenant>, Vec<Arc<JobPlan>>)> {
        let unfinished = self.unfinished.lock();
        let due = unfinished.iter().filter_map(|(&job, entry)| {
            let tenant =
                register.get(entry.tenant()?).filter(|it| entry.vetted != Some(it.revision))?;
            Some((job, tenant.clone(), entry.plans.clone()))
        });
        due.collect()
    }

    pub(crate) fn set_vetted(&self, job: JobId, revision: u64) {
        self.unfinished.lock().entry(job).and_modify(|entry| entry.vetted = Some(revision));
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
        self.owners.lock().remove(&job);
        self.logs.lock().remove(job);
    }

    /// Fires when the job ends, unless it already has: look at its status after taking this.
    pub(crate) fn ending(&self, job: JobId) -> CancellationToken {
        self.unfinished.lock().get(&job).map(|entry| entry.ending.clone()).unwrap_or_default()
    }

    pub(crate) fn needed_blobs(&self, account: Option<&TenantName>) -> BTreeSet<BlobHash> {
        let unfinished = self.unfinished.lock();
        let own = unfinished.values().filter(|entry| entry.tenant() == account);
        own.flat_map(|entry| &entry.plans).flat_map(|plan| plan.blobs()).collect()
    }

    pub(crate) fn log_end(&self, job: JobId) -> u64 {
        self.logs.lock().end(job)
    }

    pub(crate) fn append_log(&self, job: JobId, lines: Vec<LogLine>) {
        self.logs.lock().append(job, lines);
    }

    /// Some lines from `position` on, which it moves past them.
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
            if let Fact::Ended { status, .. } = fact {
                jobs.open(status.id, status.tenant.as_ref());
            }
            if matches!(fact, Fact::Submitted { .. } | Fact::Ended { .. }) {
                jobs.logs.lock().note_restart(fact.job());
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
