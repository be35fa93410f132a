//! Whether a fact can follow those before it. A checksum shows only that a fact was stored as it was
//! written, and the machines index by what it says.

use super::{Past, VertexPast};
use crate::{Decision, Fact, Step, Winner};
use heddle_proto::VertexId;
use heddle_proto::control::StagedFile;
use heddle_proto::plan::OutputId;
use heddle_proto::stream::Checkpoint;

/// Counts and times leave room to be added to.
const MOST_U32: u32 = u32::MAX / 2;
const MOST_U64: u64 = u64::MAX / 4;

pub(super) fn is_sound(checkpoint: &Checkpoint) -> bool {
    checkpoint.id < MOST_U64
}

impl VertexPast {
    fn has_attempt(&self, task: u32, attempt: u32, at_ms: u64) -> bool {
        self.settled.is_some_and(|tasks| task < tasks) && attempt < MOST_U32 && at_ms < MOST_U64
    }
}

impl Past {
    pub(super) fn fits(&self, fact: &Fact) -> bool {
        let streams = self.layout.plan.stream.is_some();
        match fact {
            Fact::Vertex { vertex: id, step, .. } => {
                self.vertices.get(*id as usize).is_some_and(|it| self.step_fits(*id, it, step))
            }
            Fact::AttemptFailed(mishap) => {
                let (task, number) = (mishap.attempt.task, mishap.attempt.number);
                let vertex = self.vertices.get(task.vertex as usize);
                vertex.is_some_and(|vertex| vertex.has_attempt(task.index, number, mishap.at_ms))
            }
            Fact::Restarted { version, .. } | Fact::Suspended { version, .. } => {
                *version < MOST_U32
            }
            Fact::Decided { decisions, .. } => !streams && self.decisions_fit(decisions),
            Fact::Committed { output, .. } => !streams && self.has_output(*output),
            Fact::Checkpointed { taken, .. } => {
                let totals = taken.totals;
                streams
                    && is_sound(&taken.checkpoint)
                    && self.decisions_fit(&taken.decisions)
                    && totals.completed_checkpoints.max(totals.failed_checkpoints) < MOST_U64
                    && totals.restarts < MOST_U32
            }
            Fact::Numbered { id, .. } => *id <= MOST_U64,
            Fact::Resumed { plan: Some(plan), .. } => {
                streams && plan.stream.is_some() && plan.check().is_ok()
            }
            Fact::Upgraded { version, plan, revision, .. } => {
                let mut plans = revision.fallback.iter().chain([plan]);
                streams
                    && *version < MOST_U32
                    && plans.all(|plan| plan.stream.is_some() && plan.check().is_ok())
            }
            Fact::Submitted { .. }
            | Fact::Stopping { .. }
            | Fact::Quarantined { .. }
            | Fact::CheckpointCommitted { .. }
            | Fact::Listed { .. }
            | Fact::Resumed { plan: None, .. }
            | Fact::Ended { .. }
            | Fact::Deleted { .. } => true,
        }
    }

    fn step_fits(&self, id: VertexId, vertex: &VertexPast, step: &Step) -> bool {
        let partitions = vertex.sized.as_ref().map(|&(partitions, _)| partitions);
        match step {
            Step::Sized { partitions: new, .. } => {
                partitions.map_or(*new <= self.layout.most_tasks_in_all(), |old| old == *new)
                    && (*new > 0 || !self.layout.needs_a_task(id))
            }
            Step::Settled { tasks } => {
                partitions.is_some_and(|partitions| *tasks <= partitions)
                    && vertex.settled.is_none_or(|old| old == *tasks)
                    && (*tasks > 0 || !self.layout.needs_a_task(id))
            }
            Step::Bounded(bounds) => {
                bounds.starts.iter().all(|&start| (start as usize) < bounds.keys.len())
            }
            Step::Started { task, attempt, at_ms } => vertex.has_attempt(*task, *attempt, *at_ms),
            Step::Won(winner) => {
                let Winner { task, attempt, started_at_ms, ended_at_ms, produced, .. } = &**winner;
                let is_own = |file: &StagedFile| (file.vertex, file.task) == (id, *task);
                vertex.has_attempt(*task, *attempt, *started_at_ms.max(ended_at_ms))
                    && produced.edges.iter().map(|it| &it.edge).eq(self.layout.edges_from(id))
                    && produced.staged.iter().all(|(at, file)| self.has_output(*at) && is_own(file))
            }
            Step::Released(edge) => self.layout.edges_from(id).contains(edge),
            Step::Allowed(_) | Step::Lost { .. } | Step::Revoked(_) => true,
        }
    }

    fn decisions_fit(&self, decisions: &[Decision]) -> bool {
        decisions.iter().all(|decision| self.has_output(decision.output))
    }

    fn has_output(&self, output: OutputId) -> bool {
        (output as usize) < self.layout.plan.outputs.len()
    }
}
