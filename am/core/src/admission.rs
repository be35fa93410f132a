//! Decides which jobs may start, who owns each output path, and when an ended job is forgotten.

use crate::event::{Event, Outbox};
use crate::ledger::{Life, Record};
use crate::machine::JobEvent;
use crate::run::Opening;
use crate::{RequestId, limits};
use heddle_proto::plan::JobPlan;
use heddle_proto::{Code, Failure, JobId};
use std::collections::{BTreeMap, VecDeque};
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
    },
    /// The submission could not be recorded, so the job never was.
    Rejected(JobId),
    Ended(JobId),
}

struct Entry {
    order: u64,
    token: u128,
    paths: Vec<PathBuf>,
}

pub(crate) struct Admission {
    jobs: BTreeMap<JobId, Entry>,
    tokens: BTreeMap<u128, JobId>,
    /// Paths compare name by name, so the folders inside one follow it directly.
    owners: BTreeMap<PathBuf, JobId>,
    ended: VecDeque<JobId>,
    ended_kept: usize,
    admitted: u64,
}

impl Admission {
    pub(crate) fn new(ended_kept: usize) -> Self {
        Self {
            jobs: BTreeMap::new(),
            tokens: BTreeMap::new(),
            owners: BTreeMap::new(),
            ended: VecDeque::new(),
            ended_kept,
            admitted: 0,
        }
    }

    pub(crate) fn recover(&mut self, records: &[(JobId, Record)], out: &mut Outbox) {
        let mut ended = Vec::new();
        for (job, Record { token, life }) in records {
            match life {
                Life::Unfinished(past) => self.enter(*job, *token, Some(&past.layout.plan)),
                Life::Ended(archive) => {
                    self.enter(*job, *token, None);
                    ended.push((archive.status.ended_at_ms, *job));
                }
            }
        }
        ended.sort_by_key(|&(at_ms, _)| at_ms);
        ended.into_iter().for_each(|(_, job)| self.retire(job, out));
    }

    pub(crate) fn handle(&mut self, event: AdmissionEvent, now_ms: u64, out: &mut Outbox) {
        match event {
            AdmissionEvent::Submit { request, job, token, plan } => {
                if let Some(&earlier) = self.tokens.get(&token) {
                    return out.tell(Event::job(earlier, JobEvent::Resubmit(request)));
                }
                if let Err(refusal) = self.check(job, &plan) {
                    return out.reply(request, Err(refusal));
                }
                self.enter(job, token, Some(&plan));
                let first = JobEvent::Submit { request, token };
                out.tell(Event::Open(Box::new(Opening { job, token, at_ms: now_ms, plan, first })));
            }
            AdmissionEvent::Rejected(job) => self.remove(job),
            AdmissionEvent::Ended(job) => self.retire(job, out),
        }
    }

    /// In the order of their admission.
    pub(crate) fn jobs(&self) -> Vec<JobId> {
        let mut jobs: Vec<_> = self.jobs.iter().map(|(&job, entry)| (entry.order, job)).collect();
        jobs.sort_unstable();
        jobs.into_iter().map(|(_, job)| job).collect()
    }

    fn check(&self, job: JobId, plan: &JobPlan) -> Result<(), Failure> {
        plan.check()?;
        if self.jobs.contains_key(&job) {
            let message = format!("the job id {job} is taken");
            return Err(Failure::new(Code::INTERNAL, message).fix("submit the job again"));
        }
        if self.jobs.len() - self.ended.len() >= limits::LIVE_JOBS {
            let message = format!("the AM already has {} unfinished jobs", limits::LIVE_JOBS);
            return Err(Failure::new(Code::LIMIT, message).fix("wait for some, or cancel them"));
        }
        for output in &plan.outputs {
            if let Some((theirs, owner)) = self.owner_near(Path::new(&output.path)) {
                let (mine, theirs) = (&output.path, theirs.display());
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

    fn enter(&mut self, job: JobId, token: u128, plan: Option<&JobPlan>) {
        let outputs = plan.into_iter().flat_map(|plan| &plan.outputs);
        let paths: Vec<_> = outputs.map(|output| PathBuf::from(&output.path)).collect();
        self.owners.extend(paths.iter().map(|path| (path.clone(), job)));
        self.tokens.insert(token, job);
        self.jobs.insert(job, Entry { order: self.admitted, token, paths });
        self.admitted += 1;
    }

    fn free_paths(&mut self, job: JobId) {
        for path in self.jobs.get_mut(&job).into_iter().flat_map(|entry| entry.paths.drain(..)) {
            self.owners.remove(&path);
        }
    }

    fn retire(&mut self, job: JobId, out: &mut Outbox) {
        self.free_paths(job);
        self.ended.push_back(job);
        if self.ended.len() > self.ended_kept
            && let Some(oldest) = self.ended.pop_front()
        {
            self.remove(oldest);
            out.tell(Event::Forget(oldest));
        }
    }

    fn remove(&mut self, job: JobId) {
        self.free_paths(job);
        if let Some(entry) = self.jobs.remove(&job) {
            self.tokens.remove(&entry.token);
        }
    }
}
