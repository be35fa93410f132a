//! Folds the journal into what is known of each job.

use crate::Fact;
use crate::jobs::Archive;
use crate::machine::{JobEvent, Past};
use crate::run::Opening;
use heddle_proto::JobId;
use std::collections::BTreeMap;

pub(crate) struct Recovered {
    /// With their tokens, in the order of their first facts.
    pub(crate) jobs: Vec<(u128, RecoveredJob)>,
    /// In the order in which they ended.
    pub(crate) ended: Vec<JobId>,
}

pub(crate) enum RecoveredJob {
    Unfinished(Opening),
    Ended(Archive),
}

impl RecoveredJob {
    pub(crate) fn id(&self) -> JobId {
        match self {
            Self::Unfinished(opening) => opening.job,
            Self::Ended(archive) => archive.status.id,
        }
    }
}

pub(crate) fn read(facts: impl IntoIterator<Item = Fact>) -> Recovered {
    let mut jobs = Vec::new();
    let mut ended = Vec::new();
    let mut positions = BTreeMap::<JobId, usize>::new();
    let mut pasts = BTreeMap::<JobId, Past>::new();
    for fact in facts {
        let id = fact.job();
        match fact {
            Fact::Submitted { job, token, at_ms, plan } => {
                positions.entry(job).or_insert_with(|| {
                    let first = JobEvent::Recover(Box::default());
                    let opening = Opening { job, token, at_ms, plan, first };
                    jobs.push((token, RecoveredJob::Unfinished(opening)));
                    jobs.len() - 1
                });
            }
            Fact::Stopping { ending, .. } => {
                pasts.entry(id).or_default().ending.get_or_insert(ending);
            }
            Fact::Decided { decisions, .. } => {
                let by_output = decisions.into_iter().map(|decision| (decision.output, decision));
                pasts.entry(id).or_default().decisions.extend(by_output);
            }
            Fact::Committed { output, .. } => {
                pasts.entry(id).or_default().committed.insert(output);
            }
            Fact::Ended { token, status, transitions } => {
                pasts.remove(&id);
                let job = (token, RecoveredJob::Ended(Archive { status: *status, transitions }));
                let position = *positions.entry(id).or_insert(jobs.len());
                match jobs.get_mut(position) {
                    Some((_, RecoveredJob::Ended(_))) => continue,
                    Some(unfinished) => *unfinished = job,
                    None => jobs.push(job),
                }
                ended.push(id);
            }
        }
    }
    for (_, job) in &mut jobs {
        if let RecoveredJob::Unfinished(opening) = job
            && let Some(past) = pasts.remove(&opening.job)
        {
            opening.first = JobEvent::Recover(Box::new(past));
        }
    }
    Recovered { jobs, ended }
}
