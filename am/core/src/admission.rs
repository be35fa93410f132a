//! Decides which jobs may start, who owns each output path, and when an ended job is forgotten.

use crate::api::{Purpose, Subject};
use crate::event::{Event, Outbox};
use crate::footprint::Footprint;
use crate::ledger::{Life, Record};
use crate::machine::{JobEvent, Upgrade, check_fit};
use crate::run::Opening;
use crate::{Config, Effect, Fact, Receipt, RequestId, limits};
use heddle_proto::plan::{JobPlan, Owner};
use heddle_proto::stream::Checkpoint;
use heddle_proto::tenancy::TenantName;
use heddle_proto::{Code, Failure, JobId};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum AdmissionEvent {
    Submit {
        request: RequestId,
        job: JobId,
        token: u128,
        plan: Arc<JobPlan>,
        /// The checkpoint to start from, and whether state that does not fit may be dropped.
        origin: Option<(Arc<Checkpoint>, bool)>,
    },
    /// The job owns the new plan's paths as well as its own, until it releases those of either.
    Upgrade(JobId, Box<Upgrade>),
    Release(JobId, Arc<JobPlan>),
    /// The submission could not be recorded, so the job never was.
    Rejected(JobId),
    /// At this time, leaving so many bytes.
    Ended(JobId, u64, usize),
    Delete(JobId, RequestId),
    DeletionRecorded(JobId, RequestId, Result<(), Box<Failure>>),
    /// Forgets an ended job if it has been kept long enough.
    Expire(JobId),
}

struct Entry {
    order: u64,
    token: u128,
    /// Once for each of its plans that has it.
    paths: Vec<PathBuf>,
    ended_at_ms: Option<u64>,
    /// Once it has ended.
    footprint: usize,
    tenant: Option<TenantName>,
}

/// One tenant's jobs.
#[derive(Default)]
struct Tally {
    live: usize,
    /// By the time of their end, and then their order.
    ended: BTreeMap<(u64, u64), JobId>,
    footprint: usize,
}

pub(crate) struct Admission {
    jobs: BTreeMap<JobId, Entry>,
    tokens: BTreeMap<u128, JobId>,
    /// Paths compare name by name, so the folders inside one follow it directly.
    owners: BTreeMap<PathBuf, JobId>,
    tallies: BTreeMap<Option<TenantName>, Tally>,
    ended: usize,
    ended_kept: usize,
    retain_ms: Option<u64>,
    admitted: u64,
}

impl Admission {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            jobs: BTreeMap::new(),
            tokens: BTreeMap::new(),
            owners: BTreeMap::new(),
            tallies: BTreeMap::new(),
            ended: 0,
            ended_kept: config.ended_jobs,
            retain_ms: config.retain_ms,
            admitted: 0,
        }
    }

    pub(crate) fn recover(&mut self, records: &[(JobId, Record)], out: &mut Outbox) {
        for (job, Record { token, life }) in records {
            match life {
                Life::Unfinished(past) => {
                    self.enter(*job, *token, past.layout.plan.tenant());
                    self.claim(*job, &past.layout.plan);
                    let fallback = past.revision.iter().flat_map(|revision| &revision.fallback);
                    fallback.for_each(|plan| self.claim(*job, plan));
                }
                Life::Ended(archive) => {
                    self.enter(*job, *token, archive.status.tenant.as_ref());
                    let at_ms = archive.status.ended_at_ms.unwrap_or(0);
                    self.retire(*job, at_ms, archive.footprint(), out);
                }
            }
        }
    }

    pub(crate) fn handle(&mut self, event: AdmissionEvent, now_ms: u64, out: &mut Outbox) {
        match event {
            AdmissionEvent::Submit { request, job, token, plan, origin } => {
                if let Some(&earlier) = self.tokens.get(&token) {
                    return out.tell(Event::job(earlier, JobEvent::Resubmit(request)));
                }
                if let Err(refusal) =
                    self.check(job, &plan).and_then(|()| check_origin(&plan, &origin))
                {
                    return out.reply(request, Err(refusal));
                }
                self.enter(job, token, plan.tenant());
                self.claim(job, &plan);
                let first = JobEvent::Submit { request, token, origin: origin.map(|(it, _)| it) };
                out.tell(Event::Open(Box::new(Opening { job, token, at_ms: now_ms, plan, first })));
            }
            AdmissionEvent::Upgrade(job, upgrade) => {
                let plan = &upgrade.plan;
                if let Err(refusal) = plan.check().and_then(|()| self.check_paths(job, plan)) {
                    return out.reply(upgrade.request, Err(refusal));
                }
                self.claim(job, plan);
                out.tell(Event::job(job, JobEvent::Upgrade(upgrade)));
            }
            AdmissionEvent::Release(job, plan) => self.release(job, &plan),
            AdmissionEvent::Rejected(job) => self.remove(job),
            AdmissionEvent::Ended(job, at_ms, footprint) => self.retire(job, at_ms, footprint, out),
            AdmissionEvent::Delete(job, request) => self.delete(job, request, out),
            AdmissionEvent::DeletionRecorded(job, request, result) => match result {
                Ok(()) => self.forget(job, Some(request), out),
                Err(failure) => out.reply(request, Err(*failure)),
            },
            AdmissionEvent::Expire(job) => {
                let ended_at_ms = self.jobs.get(&job).and_then(|entry| entry.ended_at_ms);
                let Some((at_ms, retain_ms)) = ended_at_ms.zip(self.retain_ms) else { return };
                match at_ms.saturating_add(retain_ms).saturating_sub(now_ms) {
                    0 => self.forget(job, None, out),
                    left_ms => out.start_timer(job, left_ms, Purpose::Expire),
                }
            }
        }
    }

    /// Those of `tenant`, or else all, in the order of their admission.
    pub(crate) fn jobs(&self, tenant: Option<&TenantName>) -> Vec<JobId> {
        let jobs =
            self.jobs.iter().filter(|(_, it)| tenant.is_none() || it.tenant.as_ref() == tenant);
        let mut jobs: Vec<_> = jobs.map(|(&job, entry)| (entry.order, job)).collect();
        jobs.sort_unstable();
        jobs.into_iter().map(|(_, job)| job).collect()
    }

    fn check(&self, job: JobId, plan: &JobPlan) -> Result<(), Failure> {
        plan.check()?;
        if self.jobs.contains_key(&job) {
            let message = format!("the job id {job} is taken");
            return Err(Failure::new(Code::INTERNAL, message).fix("submit the job again"));
        }
        if let Some(Owner { name, quotas, .. }) = &plan.owner {
            let live = self.tallies.get(&Some(name.clone())).map_or(0, |tally| tally.live);
            if live >= quotas.jobs as usize {
                let problem = format!("{live} jobs have not ended");
                let refusal = Failure::over_quota(name, "jobs", quotas.jobs, problem);
                return Err(refusal.fix("wait for some, or cancel them"));
            }
        }
        if self.jobs.len() - self.ended >= limits::LIVE_JOBS {
            let message = format!("the AM already has {} unfinished jobs", limits::LIVE_JOBS);
            return Err(Failure::new(Code::LIMIT, message).fix("wait for some, or cancel them"));
        }
        self.check_paths(job, plan)
    }

    fn check_paths(&self, job: JobId, plan: &JobPlan) -> Result<(), Failure> {
        for output in &plan.outputs {
            let path = Path::new(&output.path);
            let near =
                self.owner_near(path).filter(|&(theirs, &by)| (&**theirs, by) != (path, job));
            if let Some((theirs, owner)) = near {
                let (mine, theirs) = (&output.path, theirs.display());
                if plan.owner.is_some() && self.jobs[owner].tenant.as_ref() != plan.tenant() {
                    let message =
                        format!("cannot write `{mine}` while another's job writes near it");
                    return Err(
                        Failure::new(Code::OUTPUT_BUSY, message).fix("choose another output")
                    );
                }
                let message = format!("cannot write `{mine}` while job {owner} writes `{theirs}`");
                let fix = format!("choose another output, or wait for job {owner} to end");
                return Err(Failure::new(Code::OUTPUT_BUSY, message).fix(fix));
            }
        }
        Ok(())
    }

    /// An owned folder that is `path`, holds it or is inside it.
    fn owner_near(&self, path: &Path) -> Option<(&PathBuf, &JobId)> {
        // Owned folders do not nest, so only the two neighbours in order can overlap.
        let before = self.owners.range::<Path, _>((Bound::Unbounded, Bound::Included(path)));
        let after = self.owners.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        (before.rev().take(1).chain(after.take(1)))
            .find(|(owned, _)| owned.starts_with(path) || path.starts_with(owned))
    }

    fn enter(&mut self, job: JobId, token: u128, tenant: Option<&TenantName>) {
        self.tokens.insert(token, job);
        let (order, tenant) = (self.admitted, tenant.cloned());
        self.tallies.entry(tenant.clone()).or_default().live += 1;
        self.jobs.insert(
            job,
            Entry { order, token, paths: Vec::new(), ended_at_ms: None, footprint: 0, tenant },
        );
        self.admitted += 1;
    }

    fn claim(&mut self, job: JobId, plan: &JobPlan) {
        if let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.ended_at_ms.is_none()) {
            let paths = plan.outputs.iter().map(|output| PathBuf::from(&output.path));
            self.owners.extend(paths.clone().map(|path| (path, job)));
            entry.paths.extend(paths);
        }
    }

    fn release(&mut self, job: JobId, plan: &JobPlan) {
        let Some(Entry { paths, .. }) = self.jobs.get_mut(&job) else { return };
        for output in &plan.outputs {
            let at = paths.iter().position(|path| path == Path::new(&output.path));
            if let Some(path) = at.map(|at| paths.swap_remove(at)).filter(|it| !paths.contains(it))
            {
                self.owners.remove(&path);
            }
        }
    }

    fn free_paths(&mut self, job: JobId) {
        for path in self.jobs.get_mut(&job).into_iter().flat_map(|entry| entry.paths.drain(..)) {
            self.owners.remove(&path);
        }
    }

    fn retire(&mut self, job: JobId, at_ms: u64, footprint: usize, out: &mut Outbox) {
        self.free_paths(job);
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        (entry.ended_at_ms, entry.footprint) = (Some(at_ms), footprint);
        let tenant = entry.tenant.clone();
        let tally = self.tallies.entry(tenant.clone()).or_default();
        tally.footprint += footprint;
        tally.ended.insert((at_ms, entry.order), job);
        (tally.live, self.ended) = (tally.live - 1, self.ended + 1);
        if self.retain_ms.is_some() {
            out.tell(Event::Admission(AdmissionEvent::Expire(job)));
        }
        while let Some(tally) = self.tallies.get(&tenant).filter(|_| tenant.is_some())
            && tally.footprint > limits::ENDED_JOBS_BYTES
            && let Some(&oldest) = tally.ended.values().find(|&&other| other != job)
        {
            self.forget(oldest, None, out);
        }
        if self.ended > self.ended_kept {
            // So that no tenant can push another's jobs out by running many.
            let oldest = self.tallies.values().filter_map(|tally| {
                Some((Reverse(tally.ended.len()), tally.ended.first_key_value()?))
            });
            if let Some((_, (_, &oldest))) = oldest.min() {
                self.forget(oldest, None, out);
            }
        }
    }

    fn delete(&self, job: JobId, request: RequestId, out: &mut Outbox) {
        match self.jobs.get(&job) {
            None => out.reply(request, Err(Failure::unknown_job(job))),
            Some(Entry { ended_at_ms: None, .. }) => {
                let refusal = Failure::new(Code::STILL_RUNNING, format!("job {job} has not ended"));
                out.reply(
                    request,
                    Err(refusal.fix(format!("stop it first: `heddle cancel {job}`"))),
                );
            }
            Some(_) => {
                let receipt = Some(Receipt { job, subject: Subject::Deletion(request) });
                out.effects.push(Effect::Journal { fact: Fact::Deleted { job }, receipt });
            }
        }
    }

    fn forget(&mut self, job: JobId, request: Option<RequestId>, out: &mut Outbox) {
        self.remove(job);
        out.tell(Event::Forget(job, request));
    }

    fn remove(&mut self, job: JobId) {
        self.free_paths(job);
        let Some(Entry { order, token, ended_at_ms, footprint, tenant, .. }) =
            self.jobs.remove(&job)
        else {
            return;
        };
        self.tokens.remove(&token);
        let tally = self.tallies.entry(tenant).or_default();
        tally.footprint -= footprint;
        match ended_at_ms.and_then(|at_ms| tally.ended.remove(&(at_ms, order))) {
            Some(_) => self.ended -= 1,
            None => tally.live -= 1,
        }
    }
}

fn check_origin(plan: &JobPlan, origin: &Option<(Arc<Checkpoint>, bool)>) -> Result<(), Failure> {
    match origin {
        Some(_) if plan.stream.is_none() => {
            let refusal =
                Failure::new(Code::BAD_JOB, "only a streaming job starts from a checkpoint");
            Err(refusal.fix("add a `[stream]` table to the job file").fatal())
        }
        Some((checkpoint, false)) => check_fit(plan, checkpoint),
        Some((_, true)) | None => Ok(()),
    }
}
