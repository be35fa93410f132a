//! Folds the journal into what is still worth knowing of each job.

mod checkpoints;
mod fit;
mod past;

use crate::Fact;
use crate::jobs::Archive;
pub(crate) use checkpoints::StreamPast;
use heddle_proto::JobId;
pub(crate) use past::{Past, TaskPast, VertexPast};
use std::collections::BTreeMap;

/// The journal without the facts that later ones have made needless. Its size follows the jobs that
/// are known and their tasks, not the age of the cluster.
#[derive(Default)]
pub struct Ledger {
    /// Each with its place in the order of submission.
    jobs: BTreeMap<JobId, (u64, Record)>,
    entered: u64,
}

pub(crate) struct Record {
    pub(crate) token: u128,
    pub(crate) life: Life,
}

pub(crate) enum Life {
    Unfinished(Box<Past>),
    Ended(Box<Archive>),
}

impl Ledger {
    /// Takes facts in the journal's order. One about a job that is not known is ignored, and one
    /// that cannot follow the others ends its job. A submitted plan must have passed its check.
    pub fn apply(&mut self, fact: &Fact) {
        let job = fact.job();
        let known = self.jobs.get_mut(&job).map(|(_, record)| &mut record.life);
        match (known, fact) {
            (_, Fact::Deleted { .. }) => _ = self.jobs.remove(&job),
            (None, Fact::Submitted { token, at_ms, plan, origin, .. }) => {
                let sound = origin.clone().filter(|checkpoint| fit::is_sound(checkpoint));
                let is_misfit = sound.is_some() != origin.is_some();
                let mut past = Box::new(Past::new(*at_ms, plan.clone(), StreamPast::new(sound)));
                if is_misfit {
                    past.quarantine(past::MISFIT);
                }
                self.enter(job, Record { token: *token, life: Life::Unfinished(past) });
            }
            (
                None | Some(Life::Unfinished(_)),
                Fact::Ended { token, status, transitions, attempts, checkpoints, .. },
            ) => {
                let archive = Box::new(Archive {
                    status: *status.clone(),
                    transitions: transitions.clone(),
                    attempts: attempts.clone(),
                    checkpoints: checkpoints.clone(),
                });
                self.enter(job, Record { token: *token, life: Life::Ended(archive) });
            }
            (Some(Life::Unfinished(past)), _) => past.apply(fact),
            (None | Some(Life::Ended(_)), _) => {}
        }
    }

    pub fn contains(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    /// Facts that give a new core, or a new ledger, the same state as all those applied.
    pub fn facts(&self) -> Vec<Fact> {
        let mut jobs: Vec<_> = self.jobs.iter().collect();
        jobs.sort_unstable_by_key(|(_, (order, _))| order);
        let mut facts = Vec::new();
        for (&job, (_, Record { token, life })) in jobs {
            match life {
                Life::Unfinished(past) => past.retell(job, *token, &mut facts),
                Life::Ended(archive) => facts.push(Archive::clone(archive).into_fact(*token, None)),
            }
        }
        facts
    }

    /// In the order of submission.
    pub(crate) fn into_records(self) -> Vec<(JobId, Record)> {
        let mut jobs: Vec<_> = self.jobs.into_iter().collect();
        jobs.sort_unstable_by_key(|(_, (order, _))| *order);
        jobs.into_iter().map(|(job, (_, record))| (job, record)).collect()
    }

    fn enter(&mut self, job: JobId, record: Record) {
        self.entered += 1;
        let order = self.jobs.get(&job).map_or(self.entered, |(order, _)| *order);
        self.jobs.insert(job, (order, record));
    }
}
