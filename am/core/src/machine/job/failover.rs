//! How a job meets a failed attempt, restarts as a whole, and carries on under a new AM.

use super::{Context, Job, Recorded, State, StopRecord, tell_vertices, too_late};
use crate::api::{Purpose, Subject};
use crate::ledger::Past;
use crate::machine::{Coordinator, OutputEvent, RegionEvent, TaskEvent, VertexEvent};
use crate::scheduler::SchedulerEvent;
use crate::{Fact, Mishap, RequestId};
use heddle_proto::plan::Failover;
use heddle_proto::{Code, Failure, WorkerId};
use std::sync::Arc;

/// What a global failover still waits for.
#[derive(Default)]
pub(super) struct Pause {
    pub(super) busy_vertices: usize,
    pub(super) delayed: bool,
    /// Present while the journal has the fact, with the requests that wait for it.
    requests: Option<Vec<RequestId>>,
}

impl Pause {
    pub(super) fn is_over(&self) -> bool {
        self.busy_vertices == 0 && !self.delayed && self.requests.is_none()
    }
}

impl Job {
    pub(super) fn attempt_failed(&mut self, mishap: Arc<Mishap>, on: WorkerId, cx: &mut Context) {
        let (policy, task) = (cx.layout.plan.policy, mishap.attempt.task);
        // A job that is already restarting or stopping starts no further failover.
        let failed_over = mishap.failed_over && self.state == State::Running && !self.is_paused();
        let failure = mishap.failure.clone();
        self.troubles.add_cause(&mishap, cx.layout);
        let checkpoints = self.stream.as_ref().map_or(0, Coordinator::completed);
        let bytes = self.troubles.weigh(&mishap, checkpoints);
        if let Err(excess) = cx.layout.check_kept("the errors of failed attempts", bytes, 1) {
            cx.fail_job(excess);
        }
        cx.journal_aside(Fact::AttemptFailed(Arc::new(Mishap {
            failed_over,
            ..Arc::unwrap_or_clone(mishap)
        })));
        if self.troubles.blame(on, cx.layout) {
            cx.tell_scheduler(SchedulerEvent::Blacklist(cx.job, on));
        }
        let is_plans_fault = failure.code != Code::WORKER_DISK;
        if (is_plans_fault
            && self.falls_back(&failure.clone().within(cx.layout.describe(task)), cx))
            || !failed_over
        {
            return;
        }
        // Whatever kept one region from its state may have touched the others.
        let is_global = policy.failover == Failover::Global || failure.code == Code::CHECKPOINT;
        match self.restarts.admit(policy.restart, cx.job, cx.now_ms) {
            None => {
                let limit = "the job's `restart` strategy allows no further restart";
                let place = format!("{}; {limit}", cx.layout.describe(task));
                let failure = Box::new(failure.within(place));
                cx.tell_task(task.vertex, task.index, TaskEvent::Fail(failure));
            }
            Some(delay_ms) if is_global && !self.commits.have_begun() => {
                cx.explain(&failure);
                self.restart(delay_ms, cx);
            }
            Some(0) => {}
            Some(delay_ms) if cx.layout.is_ganged(task.vertex) => {
                cx.tell_regions(RegionEvent::Delay(task, delay_ms));
            }
            Some(delay_ms) => {
                cx.tell_task(task.vertex, task.index, TaskEvent::Delay(cx.now_ms + delay_ms));
            }
        }
    }

    pub(super) fn restart_on_request(&mut self, request: RequestId, cx: &mut Context) {
        if let Err(refusal) = self.check_not_upgrading(cx) {
            return cx.out.reply(request, Err(refusal));
        }
        if self.stop_record != StopRecord::Absent || self.state == State::Stopping {
            return cx.out.reply(request, Err(too_late(cx.job, "is stopping")));
        }
        if self.suspension.is_some() {
            let refusal = Failure::new(Code::WRONG_STATE, format!("job {} is suspended", cx.job));
            return cx.out.reply(request, Err(refusal.fix(format!("`heddle resume {}`", cx.job))));
        }
        let is_last = self
            .stream
            .as_ref()
            .is_some_and(|it| self.state == State::Committing || it.has_decided_last());
        if self.commits.have_begun() || is_last {
            return cx.out.reply(request, Err(too_late(cx.job, "has begun to commit its output")));
        }
        if self.state == State::Running {
            self.restart(0, cx);
        }
        match &mut self.pause.requests {
            Some(requests) => requests.push(request),
            None => cx.out.reply(request, Ok(cx.job)),
        }
    }

    pub(super) fn restart(&mut self, delay_ms: u64, cx: &mut Context) {
        let (version, vertices) = (raise_version(cx), cx.layout.plan.vertices.len());
        cx.journal(Subject::Restart, Fact::Restarted { job: cx.job, version });
        if delay_ms > 0 {
            cx.start_timer(delay_ms, Purpose::DelayOver(version));
        }
        self.pause =
            Pause { busy_vertices: vertices, delayed: delay_ms > 0, requests: Some(Vec::new()) };
        self.unfinished = (0..vertices as u32).collect();
        self.state = State::Restarting;
        tell_vertices(|| VertexEvent::Restart, cx);
    }

    /// Without the fact a later AM keeps the earlier winners, which is just as exact.
    pub(super) fn restart_recorded(&mut self, result: Recorded, cx: &mut Context) {
        for request in self.pause.requests.take().unwrap_or_default() {
            cx.out.reply(request, Ok(cx.job));
        }
        if let Err(failure) = result {
            cx.warn(failure.within("recording a restart"));
        }
    }

    pub(super) fn recover(&mut self, mut past: Past, cx: &mut Context) {
        let plan = &cx.layout.plan;
        cx.links.set_version(past.version);
        self.restarts.count = past.stream.totals.restarts;
        for mishap in &past.mishaps {
            self.troubles.add_cause(mishap, cx.layout);
            self.troubles.weigh(mishap, past.stream.totals.completed_checkpoints);
            if mishap.failed_over {
                self.restarts.admit(plan.policy.restart, cx.job, mishap.at_ms);
            }
        }

        let vertices = past.take_vertices();
        let mut staged = vec![Vec::new(); plan.outputs.len()];
        let winners = vertices.iter().flat_map(|vertex| vertex.winners.values());
        for (output, file) in winners.flat_map(|(winner, _)| &winner.produced.staged) {
            staged[*output as usize].push(file.clone());
        }
        if vertices.iter().any(|vertex| !vertex.winners.is_empty()) {
            cx.start_timer(cx.config.reattach_ms, Purpose::Reattach);
        }
        for (id, vertex) in vertices.into_iter().enumerate().rev() {
            cx.tell_vertex(id as u32, VertexEvent::Recover(Box::new(vertex)));
        }

        // The earlier AM may have used the highest number that it had recorded.
        let (is_over, next_id) = (past.stream.is_over, past.stream.numbered + 1);
        if is_over && past.stream.committing.is_none() {
            past.committed.extend(0..plan.outputs.len() as u32);
        }
        self.stream = Coordinator::new(cx.layout, past.stream, next_id);
        for (output, files) in (0..).zip(staged) {
            let (committed, decision) =
                (past.committed.contains(&output), past.decisions.remove(&output));
            cx.tell_output(output, OutputEvent::Recover { committed });
            if committed || is_over || decision.is_some() {
                self.commits.set_decided(output);
                self.outputs_unready -= 1;
            } else if past.ending.is_none() && self.stream.is_none() {
                cx.tell_output(output, OutputEvent::Setup(files));
            }
            if let Some(decision) = decision {
                cx.tell_output(output, OutputEvent::Commit(Box::new(decision)));
            }
        }
        if let Some(stream) = &mut self.stream {
            stream.begin(cx);
            stream.await_holders(cx);
        }
        self.recover_upgrade(past.revision, cx);
        if past.suspended && past.ending.is_none() {
            self.recover_suspended(cx);
        }
        match past.ending {
            None => self.start(cx),
            Some(ending) => {
                self.stop_record = StopRecord::Durable;
                self.stop(ending, cx);
            }
        }
    }
}

/// Whatever began under the old version does nothing from now on.
pub(super) fn raise_version(cx: &mut Context) -> u32 {
    let version = cx.links.fence().version + 1;
    cx.links.set_version(version);
    version
}
