//! What the journal says of a job that has not ended.

use super::StreamPast;
use crate::machine::Layout;
use crate::{Bounds, Decision, Ending, Fact, Mishap, Revision, Step, Winner};
use heddle_proto::control::TaskInput;
use heddle_proto::plan::{EdgeId, JobPlan, OutputId, Route};
use heddle_proto::{Code, Failure, JobId, VertexId};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub(super) const MISFIT: &str = "what the journal says of this job does not fit together";

pub(crate) struct Past {
    pub(crate) submitted_at_ms: u64,
    pub(crate) layout: Layout,
    pub(crate) version: u32,
    pub(crate) vertices: Vec<VertexPast>,
    pub(crate) mishaps: Vec<Arc<Mishap>>,
    pub(crate) ending: Option<Ending>,
    pub(crate) decisions: BTreeMap<OutputId, Decision>,
    pub(crate) committed: BTreeSet<OutputId>,
    pub(crate) suspended: bool,
    pub(crate) revision: Option<Arc<Revision>>,
    pub(crate) stream: StreamPast,
}

#[derive(Default)]
pub(crate) struct VertexPast {
    pub(crate) sized: Option<(u32, Arc<[TaskInput]>)>,
    pub(crate) settled: Option<u32>,
    pub(crate) bounds: Option<Arc<Bounds>>,
    pub(crate) allowed: Vec<Range<u32>>,
    /// The number of each task's latest attempt to start, and the time.
    pub(crate) started: BTreeMap<u32, (u32, u64)>,
    /// Each with the edges from which its data is gone.
    pub(crate) winners: BTreeMap<u32, (Arc<Winner>, u64)>,
    /// Filled in by [`Past::take_vertices`].
    pub(crate) mishaps: Vec<Arc<Mishap>>,
}

#[derive(Default)]
pub(crate) struct TaskPast {
    pub(crate) started: Option<(u32, u64)>,
    pub(crate) winner: Option<Arc<Winner>>,
    pub(crate) mishaps: Vec<Arc<Mishap>>,
}

impl Past {
    pub(crate) fn new(submitted_at_ms: u64, plan: Arc<JobPlan>, stream: StreamPast) -> Self {
        Self {
            submitted_at_ms,
            vertices: plan.vertices.iter().map(|_| VertexPast::default()).collect(),
            layout: Layout::new(plan),
            version: 0,
            mishaps: Vec::new(),
            ending: None,
            decisions: BTreeMap::new(),
            committed: BTreeSet::new(),
            suspended: false,
            revision: None,
            stream,
        }
    }

    pub(super) fn apply(&mut self, fact: &Fact) {
        match fact {
            _ if !self.fits(fact) => self.quarantine(MISFIT),
            Fact::Vertex { vertex, step, .. } => self.step(*vertex, step),
            Fact::AttemptFailed(mishap) => self.mishaps.push(mishap.clone()),
            Fact::Restarted { version, .. } => {
                self.version = *version;
                self.vertices.iter_mut().for_each(|vertex| vertex.winners.clear());
            }
            Fact::Stopping { ending, .. } => _ = self.ending.get_or_insert_with(|| ending.clone()),
            Fact::Quarantined { .. } => self.quarantine("this job made an earlier AM crash"),
            Fact::Decided { decisions, .. } => {
                self.decisions.extend(decisions.iter().map(|it| (it.output, it.clone())));
            }
            Fact::Committed { output, .. } => {
                self.decisions.remove(output);
                self.committed.insert(*output);
            }
            Fact::Checkpointed { taken, .. } => {
                self.stream.complete(taken.clone(), &self.layout.plan);
                self.mishaps.clear();
                self.revision.iter_mut().for_each(|it| Arc::make_mut(it).fallback = None);
            }
            Fact::CheckpointCommitted { .. } => self.stream.commit(&self.layout.plan),
            Fact::Numbered { id, .. } => self.stream.numbered = self.stream.numbered.max(*id),
            Fact::Listed { listing, .. } => self.stream.listings.push(listing.clone()),
            Fact::Suspended { version, .. } => (self.suspended, self.version) = (true, *version),
            Fact::Resumed { plan: None, .. } => self.suspended = false,
            Fact::Resumed { plan: Some(plan), .. } => self.replan(plan),
            Fact::Upgraded { version, plan, revision, .. } => {
                (self.version, self.revision) = (*version, Some(revision.clone()));
                self.replan(plan);
            }
            Fact::Submitted { .. } | Fact::Ended { .. } | Fact::Deleted { .. } => {}
        }
    }

    pub(super) fn quarantine(&mut self, problem: &str) {
        let failure = Failure::new(Code::INTERNAL, problem)
            .fix("this is a fault in Heddle; report it with the job file and the AM's log");
        self.ending.get_or_insert(Ending::Error(failure));
        self.vertices.fill_with(VertexPast::default);
        self.mishaps.clear();
    }

    fn replan(&mut self, plan: &Arc<JobPlan>) {
        let afresh =
            Self::new(self.submitted_at_ms, plan.clone(), std::mem::take(&mut self.stream));
        let (ending, revision) = (self.ending.take(), self.revision.take());
        *self = Self { version: self.version, ending, revision, ..afresh };
    }

    fn step(&mut self, id: VertexId, step: &Step) {
        let Some(vertex) = self.vertices.get_mut(id as usize) else { return };
        match step {
            Step::Sized { partitions, inputs } => {
                vertex.sized = Some((*partitions, inputs.clone()))
            }
            Step::Settled { tasks } => vertex.settled = Some(*tasks),
            Step::Bounded(bounds) => vertex.bounds = Some(bounds.clone()),
            Step::Allowed(ranges) => vertex.allowed.extend_from_slice(ranges),
            Step::Started { task, attempt, at_ms } => {
                vertex.started.insert(*task, (*attempt, *at_ms));
            }
            Step::Won(winner) => {
                if let Some((earlier, _)) = vertex.winners.insert(winner.task, (winner.clone(), 0))
                {
                    let edges = self.layout.edges_from(id);
                    let changed = earlier.differences(winner).map(|at| (edges[at], winner.task));
                    self.revoke_readers(changed.collect());
                }
            }
            Step::Lost { task, edges } => {
                if let Some((_, lost)) = vertex.winners.get_mut(task) {
                    *lost |= edges;
                }
            }
            Step::Released(edge) => {
                let bit = self.layout.bit(*edge);
                vertex.winners.values_mut().for_each(|(_, lost)| *lost |= bit);
            }
            Step::Revoked(task) => {
                let tasks = task.map_or(0..=u32::MAX, |task| task..=task);
                let edges = self.layout.edges_from(id);
                let revoked = vertex.winners.extract_if(tasks, |_, _| true);
                let changed = revoked.flat_map(|(task, _)| edges.iter().map(move |&it| (it, task)));
                let changed = changed.collect();
                self.revoke_readers(changed);
            }
        }
    }

    /// `changed` are edges, each with a producer's task whose data on it no longer counts.
    fn revoke_readers(&mut self, mut changed: Vec<(EdgeId, u32)>) {
        while let Some((edge, task)) = changed.pop() {
            let edge = self.layout.plan.edge(edge);
            let winners = &mut self.vertices[edge.to as usize].winners;
            let readers = if edge.route == Route::Forward { task..=task } else { 0..=u32::MAX };
            for (reader, _) in winners.extract_if(readers, |_, _| true) {
                changed.extend(self.layout.edges_from(edge.to).iter().map(|&next| (next, reader)));
            }
        }
    }

    pub(super) fn retell(&self, job: JobId, token: u128, facts: &mut Vec<Fact>) {
        let (at_ms, plan) = (self.submitted_at_ms, self.layout.plan.clone());
        facts.push(Fact::Submitted { job, token, at_ms, plan, origin: None });
        self.stream.retell(job, facts);
        facts.extend(self.revision.clone().map(|revision| Fact::Upgraded {
            job,
            version: self.version,
            plan: self.layout.plan.clone(),
            revision,
        }));
        facts.extend((self.version > 0).then_some(Fact::Restarted { job, version: self.version }));
        for (vertex, past) in (0..).zip(&self.vertices) {
            facts.extend(past.steps().map(|step| Fact::Vertex { job, vertex, step }));
        }
        facts.extend(self.mishaps.iter().cloned().map(Fact::AttemptFailed));
        if !self.decisions.is_empty() {
            facts
                .push(Fact::Decided { job, decisions: self.decisions.values().cloned().collect() });
        }
        facts.extend(self.committed.iter().map(|&output| Fact::Committed { job, output }));
        facts.extend(self.suspended.then_some(Fact::Suspended { job, version: self.version }));
        facts.extend(self.ending.clone().map(|ending| Fact::Stopping { job, ending }));
    }

    pub(crate) fn take_vertices(&mut self) -> Vec<VertexPast> {
        let mut vertices = std::mem::take(&mut self.vertices);
        for mishap in &self.mishaps {
            if let Some(vertex) = vertices.get_mut(mishap.attempt.task.vertex as usize) {
                vertex.mishaps.push(mishap.clone());
            }
        }
        vertices
    }
}

impl VertexPast {
    /// Of each task that had an attempt.
    pub(crate) fn tasks(&self) -> BTreeMap<u32, TaskPast> {
        let mut tasks = BTreeMap::<u32, TaskPast>::new();
        for (&task, &started) in &self.started {
            tasks.entry(task).or_default().started = Some(started);
        }
        for (&task, (winner, _)) in &self.winners {
            tasks.entry(task).or_default().winner = Some(winner.clone());
        }
        for mishap in &self.mishaps {
            tasks.entry(mishap.attempt.task.index).or_default().mishaps.push(mishap.clone());
        }
        tasks
    }

    fn steps(&self) -> impl Iterator<Item = Step> {
        let sized = self.sized.clone();
        let started = (self.started.iter()).map(|(&task, &(attempt, at_ms))| Step::Started {
            task,
            attempt,
            at_ms,
        });
        let won = self.winners.iter().flat_map(|(&task, &(ref winner, edges))| {
            let lost = (edges != 0).then_some(Step::Lost { task, edges });
            [Step::Won(winner.clone())].into_iter().chain(lost)
        });
        (sized.map(|(partitions, inputs)| Step::Sized { partitions, inputs }).into_iter())
            .chain(self.settled.map(|tasks| Step::Settled { tasks }))
            .chain(self.bounds.clone().map(Step::Bounded))
            .chain((!self.allowed.is_empty()).then(|| Step::Allowed(self.allowed.clone())))
            .chain(started)
            .chain(won)
    }
}
