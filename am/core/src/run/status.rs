//! A live job as users see it.

use super::Run;
use crate::machine::{Attempt, AttemptState, Output, Vertex};
use heddle_proto::TaskId;
use heddle_proto::status::{
    AttemptStatus, JobStatus, OutputStatus, State, StreamStatus, VertexStatus,
};

/// How a vertex's attempts have fared.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) queued: u32,
    pub(super) running: u32,
    pub(super) live_copies: u32,
    failed: u32,
    killed: u32,
    copies: u32,
    delayed_tasks: u32,
}

fn follow(count: &mut u32, before: bool, after: bool) {
    *count = *count + u32::from(after) - u32::from(before);
}

impl Tally {
    pub(super) fn count_attempt(&mut self, before: AttemptState, attempt: &Attempt) {
        use AttemptState::{Failed, Killed, Queued, Running};
        let after = attempt.state();
        if before == after {
            return;
        }
        follow(&mut self.queued, before == Queued, after == Queued);
        follow(&mut self.running, before.has_slot(), after.has_slot());
        self.failed += u32::from(after == Failed);
        self.killed += u32::from(after == Killed && before != Queued);
        if attempt.is_speculative() {
            let is_live = |state: AttemptState| state == Queued || state.has_slot();
            follow(&mut self.live_copies, is_live(before), is_live(after));
            self.copies += u32::from(after == Running);
        }
    }

    pub(super) fn count_task(&mut self, was_delayed: bool, is_delayed: bool) {
        follow(&mut self.delayed_tasks, was_delayed, is_delayed);
    }
}

impl Run {
    /// Progress and metrics leave out the tasks that have `reported`, which are in order.
    pub(crate) fn status(&self, reported: &[TaskId]) -> Option<JobStatus> {
        let mut status = self.status_as(self.shown?, None, reported);
        status.waiting_for = match self.machines.outputs.iter().find_map(Output::setback) {
            Some(cause) => Some(format!("another try at its commit, which failed: {cause}")),
            None => self.waiting_for().map(str::to_owned),
        };
        Some(status)
    }

    pub(super) fn status_as(
        &self,
        state: State,
        ended_at_ms: Option<u64>,
        reported: &[TaskId],
    ) -> JobStatus {
        let (plan, machines) = (&self.layout.plan, &self.machines);
        let vertices = machines.vertices.iter().zip(&machines.tallies).zip(&plan.vertices);
        let vertices = vertices.map(|((vertex, tally), planned)| VertexStatus {
            running_tasks: tally.running,
            failed_attempts: tally.failed,
            killed_attempts: tally.killed,
            speculative_attempts: tally.copies,
            ..vertex.status(&planned.name)
        });
        let mut vertices: Vec<_> = vertices.collect();
        for (vertex, status) in (0..).zip(&mut vertices) {
            let reported =
                |index| reported.binary_search(&TaskId { job: self.id, vertex, index }).is_ok();
            if let Some(stream) = machines.job.stream() {
                stream.add_saved_metrics(vertex, reported, &mut status.metrics);
            }
            if state == State::Suspended && !status.state.has_ended() {
                status.state = state;
            }
        }
        let outputs = machines.outputs.iter().zip(&plan.outputs).map(|(output, planned)| {
            OutputStatus { path: planned.path.clone(), committed: output.is_committed() }
        });
        let mut entered_at_ms = self.entered_at_ms.clone();
        entered_at_ms.extend(ended_at_ms.map(|at_ms| (state, at_ms)));
        JobStatus {
            id: self.id,
            name: plan.name.clone(),
            tenant: plan.tenant().cloned(),
            state,
            submitted_at_ms: self.submitted_at_ms,
            ended_at_ms,
            waiting_for: None,
            failure: machines.job.failure(),
            vertices,
            outputs: outputs.collect(),
            priority: plan.policy.priority,
            version: self.links.fence().version,
            restarts: machines.job.restarts(),
            entered_at_ms,
            causes: machines.job.troubles().causes.clone(),
            blacklisted: machines.job.troubles().blacklisted.clone(),
            stream: machines.job.stream().map(|stream| {
                let upgrade_failure = machines.job.upgrade_failure();
                let status = StreamStatus { upgrade_failure, ..stream.status(&self.layout) };
                match ended_at_ms {
                    Some(_) => {
                        StreamStatus { standbys: Vec::new(), warnings: Vec::new(), ..status }
                    }
                    None => status,
                }
            }),
        }
    }

    /// All that run, and as many others as are kept, with winners the first to be left out.
    pub(crate) fn attempts(&self) -> Vec<AttemptStatus> {
        let machines = &self.machines;
        let current = machines.tasks.iter().flatten().flat_map(|cell| &cell.attempts);
        let winners = current.clone().filter(|it| it.state() == AttemptState::Succeeded);
        let ended = machines.retired.iter().chain(winners).take(machines.attempts_kept);
        let mut attempts: Vec<_> =
            current.filter(|it| it.state().has_slot()).chain(ended).collect();
        attempts.sort_unstable_by_key(|attempt| attempt.id());
        let name = |attempt: &Attempt| &self.layout.plan.vertex(attempt.id().task.vertex).name;
        let attempts = attempts.into_iter().map(|attempt| attempt.status(name(attempt)));
        self.former_attempts.iter().cloned().chain(attempts).collect()
    }

    /// The scheduler knows of the other things that a job can wait for.
    fn waiting_for(&self) -> Option<&'static str> {
        let (job, tallies) = (&self.machines.job, &self.machines.tallies);
        if !matches!(job.state(), Some(State::Running | State::Restarting | State::Upgrading))
            || tallies.iter().any(|tally| tally.running + tally.queued > 0)
        {
            None
        } else if job.is_delayed()
            || self.machines.regions.is_delayed()
            || tallies.iter().any(|tally| tally.delayed_tasks > 0)
        {
            Some("its restart delay to pass")
        } else {
            let awaits = self.machines.vertices.iter().any(Vertex::awaits_a_worker);
            awaits.then_some("workers to come back with its finished work")
        }
    }
}
