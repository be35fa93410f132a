//! A live job as users see it.

use super::Run;
use crate::machine::AttemptState;
use heddle_proto::status::{JobStatus, OutputStatus, State, VertexStatus};

/// How a vertex's attempts have fared.
#[derive(Default)]
pub(super) struct Tally {
    running: u32,
    failed: u32,
    killed: u32,
}

impl Tally {
    pub(super) fn count(&mut self, before: AttemptState, after: AttemptState) {
        let (ran, runs) = (before.slot().is_some(), after.slot().is_some());
        self.running = self.running + u32::from(runs) - u32::from(ran);
        self.failed += u32::from(before != after && after == AttemptState::Failed);
        self.killed += u32::from(ran && after == AttemptState::Killed);
    }
}

impl Run {
    /// Progress and metrics cover finished tasks only.
    pub(crate) fn status(&self) -> Option<JobStatus> {
        Some(self.status_as(self.shown?, None))
    }

    pub(super) fn status_as(&self, state: State, ended_at_ms: Option<u64>) -> JobStatus {
        let (plan, machines) = (&self.layout.plan, &self.machines);
        let vertices = machines.vertices.iter().zip(&machines.tallies).zip(&plan.vertices);
        let vertices = vertices.map(|((vertex, tally), planned)| VertexStatus {
            running_tasks: tally.running,
            failed_attempts: tally.failed,
            killed_attempts: tally.killed,
            ..vertex.status(&planned.name)
        });
        let outputs = machines.outputs.iter().zip(&plan.outputs).map(|(output, planned)| {
            OutputStatus { path: planned.path.clone(), committed: output.is_committed() }
        });
        JobStatus {
            stream: None,
            id: self.id,
            name: plan.name.clone(),
            state,
            submitted_at_ms: self.submitted_at_ms,
            ended_at_ms,
            waiting_for: None,
            failure: machines.job.failure(),
            vertices: vertices.collect(),
            outputs: outputs.collect(),
            priority: plan.policy.priority,
            version: 0,
            restarts: 0,
            entered_at_ms: Default::default(),
            causes: Vec::new(),
            blacklisted: Vec::new(),
        }
    }
}
