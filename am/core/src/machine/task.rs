//! A task: starts attempts, spends the failure budget, and picks the winner.

use super::attempt::{Earlier, Mistake, Placement};
use super::vertex::Success;
use super::{Attempt, AttemptEvent, Context, End, Illegal, JobEvent, VertexEvent};
use crate::api::Purpose;
use crate::ledger::TaskPast;
use crate::scheduler::Claim;
use crate::{Mishap, limits};
use heddle_proto::control::CommitAnswer;
use heddle_proto::{AttemptId, Code, Failure, TaskId, WorkerId};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    /// It is to run once the restart strategy's delay is over.
    Delayed,
    Running,
    Succeeded,
    Failed,
    Stopping(End),
    Stopped(End),
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum TaskEvent {
    Recover(Box<TaskPast>),
    /// Answered by [`VertexEvent::TaskRested`], whether or not an attempt succeeds.
    Schedule,
    /// Discard what the task has done, for this reason and at no cost in budget.
    Reset(&'static str),
    /// Its earlier winner will do after all.
    Spare,
    /// Answered by [`VertexEvent::TaskStopped`].
    Kill,
    /// The job may not fail over again.
    Fail(Box<Failure>),
    /// Start no attempt before this time.
    Delay(u64),
    /// The delay before this attempt is over.
    Retry {
        number: u32,
        version: u32,
    },
    /// Its region has been given slots.
    Place(Box<Placement>),
    /// A checkpoint has completed, so its budgets start afresh.
    Forgive,
    /// This attempt straggles on this worker.
    Speculate(u32, WorkerId),
    MayCommit(u32),
    AttemptSucceeded(Box<Success>),
    AttemptFailed(Box<Mistake>),
    AttemptKilled(u32),
    /// The attempt's worker went away under it.
    AttemptLost(u32),
    /// An attempt that had succeeded turned out to have left no readable output.
    OutputFailed(Box<Mistake>),
}

#[derive(Default)]
pub(crate) struct Task {
    state: State,
    /// The attempts that have not ended.
    live: Vec<u32>,
    /// The attempt that has been told it may commit.
    grant: Option<u32>,
    /// It has yet to answer a `Schedule`.
    on_duty: bool,
    attempts: u32,
    failures: u32,
    losses: u32,
    failed_on: Vec<WorkerId>,
    not_before_ms: u64,
}

impl Task {
    pub(crate) fn state_name(&self) -> &'static str {
        match self.state {
            State::Idle => "idle",
            State::Delayed => "delayed",
            State::Running => "running",
            State::Succeeded => "succeeded",
            State::Failed => "failed",
            State::Stopping(_) => "stopping",
            State::Stopped(end) => end.into(),
        }
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.state == State::Delayed
    }

    pub(crate) fn has_made(&self, number: u32) -> bool {
        number < self.attempts
    }

    pub(crate) fn handle(
        &mut self,
        id: TaskId,
        event: TaskEvent,
        attempts: &[Attempt],
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use {State::*, TaskEvent::*};
        if event.ended_attempt().is_some_and(|number| !self.strike_off(number)) {
            return Ok(());
        }
        let sibling_runs = attempts.iter().any(Attempt::is_running);
        match (self.state, event) {
            (Idle, Recover(past)) => self.recover(id, *past, cx),
            (Idle | Succeeded, Schedule) if !self.on_duty => self.schedule(id, cx),
            (Idle | Delayed | Running | Succeeded, Reset(reason)) => {
                self.leave(id, Idle, reason, cx);
            }
            (Idle | Delayed | Running, Spare) => {
                self.leave(id, Succeeded, "its output is no longer needed", cx);
            }
            (Failed | Stopping(_) | Stopped(_), Schedule | Reset(_) | Spare | Fail(_)) => {}

            (Idle | Delayed | Running, Kill) => self.stop(id, End::Killed, cx),
            (Succeeded, Kill) => self.stop(id, End::Succeeded, cx),
            (Failed, Kill) => self.stop(id, End::Failed, cx),
            (Stopping(_) | Stopped(_), Kill) => {}

            (Idle | Running, Fail(failure)) => self.fail(id, *failure, cx),
            (_, Delay(until_ms)) => self.not_before_ms = until_ms,
            (Delayed, Retry { number, version })
                if (number, version) == (self.attempts, cx.links.fence().version) =>
            {
                self.start_attempt(id, self.claim(), cx);
            }
            (Running, Speculate(number, worker)) if self.live == [number] => {
                if self.grant.is_none() {
                    self.start_attempt(id, Claim::Copy(worker), cx);
                }
            }
            (_, Retry { .. } | Speculate(..)) => {}
            (Running, Place(placement)) => {
                let number = *self.live.first().ok_or(Illegal)?;
                cx.tell_attempt(AttemptId { task: id, number }, AttemptEvent::Placed(placement));
            }
            (_, Forgive) => (self.failures, self.losses, self.failed_on) = (0, 0, Vec::new()),

            (Running, MayCommit(number)) => {
                let holds = *self.grant.get_or_insert(number) == number;
                let answer = if holds { CommitAnswer::Yes } else { CommitAnswer::No };
                let asker = AttemptId { task: id, number };
                cx.tell_attempt(asker, AttemptEvent::CommitAnswered(answer));
            }
            (_, MayCommit(number)) => {
                let kill = AttemptEvent::Kill("its task no longer runs");
                cx.tell_attempt(AttemptId { task: id, number }, kill);
            }

            (Running, AttemptSucceeded(success)) => {
                self.leave(id, Succeeded, "another attempt won", cx);
                cx.tell_vertex(id.vertex, VertexEvent::TaskSucceeded(success));
            }
            (Running, AttemptFailed(mistake)) => self.spend_budget(id, *mistake, sibling_runs, cx),
            (Running, AttemptLost(_)) => self.count_loss(id, cx),
            (Idle | Succeeded, OutputFailed(mistake)) => {
                self.state = Idle;
                self.spend_budget(id, *mistake, false, cx);
            }
            // The task's fate is settled, and it only waits for its attempts.
            (
                Idle | Succeeded | Failed | Stopping(_),
                AttemptSucceeded(_) | AttemptFailed(_) | AttemptKilled(_) | AttemptLost(_),
            )
            | (Running, AttemptKilled(_))
            | (Failed | Stopping(_) | Stopped(_), OutputFailed(_)) => {}
            _ => return Err(Illegal),
        }
        self.go_on(id, attempts, cx);
        Ok(())
    }

    fn go_on(&mut self, id: TaskId, attempts: &[Attempt], cx: &mut Context) {
        // A copy that still waits for another worker might wait for ever.
        let copy_waits = |&number: &u32| attempts.iter().any(|it| it.is_waiting_copy(number));
        if self.state == State::Running && self.live.iter().all(copy_waits) {
            self.leave(id, State::Idle, "the attempt that it was to overtake has ended", cx);
        }
        if !self.live.is_empty() {
            return;
        }
        match self.state {
            State::Idle | State::Succeeded if self.on_duty => {
                self.on_duty = false;
                cx.tell_vertex(id.vertex, VertexEvent::TaskRested(id.index));
            }
            State::Stopping(end) => {
                self.state = State::Stopped(end);
                cx.tell_vertex(id.vertex, VertexEvent::TaskStopped);
            }
            State::Idle
            | State::Delayed
            | State::Running
            | State::Succeeded
            | State::Failed
            | State::Stopped(_) => {}
        }
    }

    fn recover(&mut self, id: TaskId, past: TaskPast, cx: &mut Context) {
        self.failures = past.mishaps.len() as u32;
        if past.winner.is_some() {
            self.state = State::Succeeded;
        }
        // Each of these says more of an attempt than those before it.
        let started = past.started.map(|(number, at_ms)| (number, Earlier::Started(at_ms)));
        let won = past.winner.map(|winner| (winner.attempt, Earlier::Won(winner)));
        let failed = past.mishaps.into_iter().map(|it| (it.attempt.number, Earlier::Failed(it)));
        for (number, earlier) in BTreeMap::from_iter(started.into_iter().chain(won).chain(failed)) {
            self.attempts = number + 1;
            cx.tell_attempt(AttemptId { task: id, number }, AttemptEvent::Recover(earlier));
        }
    }

    fn schedule(&mut self, id: TaskId, cx: &mut Context) {
        self.on_duty = true;
        self.attempts = self.attempts.max(cx.links.first_attempt);
        match self.not_before_ms.saturating_sub(cx.now_ms) {
            0 => self.start_attempt(id, self.claim(), cx),
            delay_ms => {
                let attempt = AttemptId { task: id, number: self.attempts };
                let version = cx.links.fence().version;
                cx.start_timer(delay_ms, Purpose::Retry { attempt, version });
                cx.note(format!("for {delay_ms} ms"));
                self.state = State::Delayed;
            }
        }
    }

    fn claim(&self) -> Claim {
        if self.failures == 0 {
            Claim::First
        } else {
            Claim::Retry(self.failed_on.as_slice().into())
        }
    }

    fn start_attempt(&mut self, id: TaskId, claim: Claim, cx: &mut Context) {
        let attempt = AttemptId { task: id, number: self.attempts };
        self.attempts += 1;
        self.live.push(attempt.number);
        (self.state, self.not_before_ms) = (State::Running, 0);
        cx.tell_attempt(attempt, AttemptEvent::Schedule(claim));
    }

    /// Returns whether the attempt was live, so that no end counts twice.
    fn strike_off(&mut self, number: u32) -> bool {
        let before = self.live.len();
        self.live.retain(|&live| live != number);
        self.grant.take_if(|holder| *holder == number);
        self.live.len() < before
    }

    fn stop(&mut self, id: TaskId, end: End, cx: &mut Context) {
        self.leave(id, State::Stopping(end), "the job stopped", cx);
    }

    fn leave(&mut self, id: TaskId, next: State, reason: &'static str, cx: &mut Context) {
        for &number in &self.live {
            cx.tell_attempt(AttemptId { task: id, number }, AttemptEvent::Kill(reason));
        }
        self.state = next;
    }

    fn spend_budget(&mut self, id: TaskId, mistake: Mistake, sibling_runs: bool, cx: &mut Context) {
        let Mistake { number, worker, failure } = mistake;
        self.failures += 1;
        self.failed_on.push(worker);
        let is_last =
            failure.fatal || self.failures >= cx.layout.plan.vertex(id.vertex).max_attempts;
        let mishap = Mishap {
            attempt: AttemptId { task: id, number },
            at_ms: cx.now_ms,
            failure: failure.clone(),
            failed_over: !is_last && !sibling_runs,
        };
        cx.tell_job(JobEvent::AttemptFailed(Arc::new(mishap), worker));
        if is_last {
            self.give_up(id, failure, self.failures, cx);
        }
    }

    fn count_loss(&mut self, id: TaskId, cx: &mut Context) {
        self.losses += 1;
        if self.losses >= limits::WORKER_LOSSES {
            let message = format!("{} workers were lost while they ran this task", self.losses);
            let fix = "see the workers' logs; the task may be exhausting their memory";
            let failure = Failure::new(Code::WORKER_LOST, message).fix(fix);
            self.give_up(id, failure, self.losses, cx);
        }
    }

    fn give_up(&mut self, id: TaskId, failure: Failure, attempts: u32, cx: &mut Context) {
        let plural = if attempts == 1 { "" } else { "s" };
        let place = format!("{}, after {attempts} attempt{plural}", cx.layout.describe(id));
        self.fail(id, failure.within(place), cx);
    }

    fn fail(&mut self, id: TaskId, failure: Failure, cx: &mut Context) {
        cx.explain(&failure);
        cx.tell_vertex(id.vertex, VertexEvent::TaskFailed(Box::new(failure)));
        self.state = State::Failed;
    }
}

impl TaskEvent {
    fn ended_attempt(&self) -> Option<u32> {
        match self {
            Self::AttemptSucceeded(success) => Some(success.winner.attempt),
            Self::AttemptFailed(mistake) => Some(mistake.number),
            Self::AttemptKilled(number) | Self::AttemptLost(number) => Some(*number),
            Self::Recover(_)
            | Self::Schedule
            | Self::Reset(_)
            | Self::Spare
            | Self::Kill
            | Self::Fail(_)
            | Self::Delay(_)
            | Self::Retry { .. }
            | Self::Place(_)
            | Self::Forgive
            | Self::Speculate(..)
            | Self::MayCommit(_)
            | Self::OutputFailed(_) => None,
        }
    }
}
