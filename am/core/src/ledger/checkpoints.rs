//! What the journal says of a streaming job's checkpoints.

use crate::{Fact, Listing, Taken, Totals};
use heddle_proto::JobId;
use heddle_proto::plan::JobPlan;
use heddle_proto::stream::{Checkpoint, CheckpointId};
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct StreamPast {
    /// Those whose output is committed, oldest first.
    pub(crate) retained: Vec<Arc<Checkpoint>>,
    /// A later one, whose output may not be.
    pub(crate) committing: Option<Arc<Taken>>,
    /// The latest of them is the job's last.
    pub(crate) is_over: bool,
    /// No checkpoint has had a higher id, and none may until the journal has heard.
    pub(crate) numbered: CheckpointId,
    pub(crate) totals: Totals,
    /// Since the latest checkpoint.
    pub(crate) listings: Vec<Arc<Listing>>,
}

impl StreamPast {
    pub(crate) fn new(origin: Option<Arc<Checkpoint>>) -> Self {
        let numbered = origin.as_ref().map_or(0, |checkpoint| checkpoint.id) + 1;
        Self { retained: origin.into_iter().collect(), numbered, ..Self::default() }
    }

    /// The one to restore from.
    pub(crate) fn latest(&self) -> Option<&Arc<Checkpoint>> {
        self.committing.as_ref().map(|taken| &taken.checkpoint).or(self.retained.last())
    }

    pub(crate) fn complete(&mut self, taken: Arc<Taken>, plan: &JobPlan) {
        self.commit(plan);
        self.listings.clear();
        self.numbered = self.numbered.max(taken.checkpoint.id + 1);
        (self.is_over, self.totals) = (taken.last, taken.totals);
        if self.committing.insert(taken).decisions.is_empty() {
            self.commit(plan);
        }
    }

    pub(crate) fn commit(&mut self, plan: &JobPlan) {
        let Some(taken) = self.committing.take() else { return };
        self.retained.push(taken.checkpoint.clone());
        let most = plan.stream.map_or(1, |stream| stream.retained as usize);
        self.retained.drain(..self.retained.len().saturating_sub(most));
    }

    pub(super) fn retell(&self, job: JobId, facts: &mut Vec<Fact>) {
        let retained = self.retained.iter().map(|checkpoint| {
            let last = self.is_over && self.latest().is_some_and(|it| it.id == checkpoint.id);
            let (checkpoint, totals) = (checkpoint.clone(), self.totals);
            Arc::new(Taken { checkpoint, decisions: Vec::new(), last, totals })
        });
        let all = retained.chain(self.committing.clone());
        facts.extend(all.map(|taken| Fact::Checkpointed { job, taken }));
        facts.extend(self.listings.iter().cloned().map(|listing| Fact::Listed { job, listing }));
        facts.extend((self.numbered > 1).then_some(Fact::Numbered { job, id: self.numbered }));
    }
}
