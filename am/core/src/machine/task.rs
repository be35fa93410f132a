//! A task: starts attempts, spends the failure budget, and picks the winner.

use super::{AttemptEvent, Context, End, Illegal, VertexEvent};
use crate::limits;
use heddle_proto::control::{CommitAnswer, Location, Produced};
use heddle_proto::{AttemptId, Code, Failure, TaskId};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Running,
    /// Its attempts read input that no longer counts, and are being killed.
    Resetting {
        run_again: bool,
    },
    Succeeded {
        winner: u32,
    },
    Failed,
    Stopping(End),
    Stopped(End),
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum TaskEvent {
    Schedule,
    /// Discard what the task has done, at no cost in budget, and wait to be scheduled again.
    Reset,
    /// Answered by [`VertexEvent::TaskStopped`].
    Kill,
    MayCommit(u32),
    AttemptSucceeded(Box<Success>),
    AttemptFailed(u32, Box<Failure>),
    AttemptKilled(u32),
    /// The attempt's worker went away under it.
    AttemptLost(u32),
    /// An attempt that had succeeded turned out to have left no readable output.
    OutputFailed(u32, Box<Failure>),
}

pub(crate) struct Success {
    pub(super) location: Location,
    pub(super) produced: Produced,
}

#[derive(Default)]
pub(crate) struct Task {
    state: State,
    /// The attempts that have not ended.
    live: Vec<u32>,
    /// The attempt that has been told it may commit.
    grant: Option<u32>,
    attempts: u32,
    failures: u32,
    losses: u32,
}

impl Task {
    pub(crate) fn state_name(&self) -> &'static str {
        match self.state {
            State::Idle => "idle",
            State::Running => "running",
            State::Resetting { .. } => "resetting",
            State::Succeeded { .. } => "succeeded",
            State::Failed => "failed",
            State::Stopping(_) => "stopping",
            State::Stopped(end) => end.into(),
        }
    }

    pub(crate) fn handle(
        &mut self,
        id: TaskId,
        event: TaskEvent,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use {State::*, TaskEvent::*};
        if event.ended_attempt().is_some_and(|number| !self.strike_off(number)) {
            return Ok(());
        }
        match (self.state, event) {
            (Idle, Schedule) => self.state = Running,
            (Resetting { .. }, Schedule) => self.state = Resetting { run_again: true },
            (Idle | Running | Resetting { .. } | Succeeded { .. }, Reset) => {
                self.kill_attempts(id, Resetting { run_again: false }, cx);
            }
            (Failed | Stopping(_) | Stopped(_), Schedule | Reset) => {}

            (Idle | Running | Resetting { .. }, Kill) => {
                self.kill_attempts(id, Stopping(End::Killed), cx)
            }
            (Succeeded { .. }, Kill) => self.kill_attempts(id, Stopping(End::Succeeded), cx),
            (Failed, Kill) => self.kill_attempts(id, Stopping(End::Failed), cx),
            (Stopping(_) | Stopped(_), Kill) => {}

            (Running, MayCommit(number)) => {
                let holds = *self.grant.get_or_insert(number) == number;
                let answer = if holds { CommitAnswer::Yes } else { CommitAnswer::No };
                cx.tell_attempt(
                    AttemptId { task: id, number },
                    AttemptEvent::CommitAnswered(answer),
                );
            }
            (
                Idle | Resetting { .. } | Succeeded { .. } | Failed | Stopping(_) | Stopped(_),
                MayCommit(number),
            ) => cx.tell_attempt(AttemptId { task: id, number }, AttemptEvent::Kill),

            (Running, AttemptSucceeded(success)) => {
                self.kill_attempts(id, Succeeded { winner: success.location.attempt }, cx);
                cx.tell_vertex(id.vertex, VertexEvent::TaskSucceeded(id.index, success));
            }
            (Running, AttemptFailed(_, failure)) => self.spend_budget(id, *failure, cx),
            (Running, AttemptLost(_)) => self.count_loss(id, cx),
            (Running, AttemptKilled(_)) => {}
            // The task's fate is settled, and it only waits for its attempts.
            (
                Resetting { .. } | Succeeded { .. } | Failed | Stopping(_),
                AttemptSucceeded(_) | AttemptFailed(..) | AttemptKilled(_) | AttemptLost(_),
            ) => {}

            (Succeeded { winner }, OutputFailed(number, failure)) if number == winner => {
                self.state = Resetting { run_again: false };
                self.spend_budget(id, *failure, cx);
                if self.state != Failed {
                    cx.tell_vertex(id.vertex, VertexEvent::TaskReopened(id.index));
                }
            }
            (
                Idle
                | Running
                | Resetting { .. }
                | Succeeded { .. }
                | Failed
                | Stopping(_)
                | Stopped(_),
                OutputFailed(..),
            ) => {}

            (Running | Succeeded { .. }, Schedule)
            | (
                Idle | Stopped(_),
                AttemptSucceeded(_) | AttemptFailed(..) | AttemptKilled(_) | AttemptLost(_),
            ) => return Err(Illegal),
        }
        if self.live.is_empty() {
            self.go_on(id, cx);
        }
        Ok(())
    }

    /// What each state does once the task has no live attempt.
    fn go_on(&mut self, id: TaskId, cx: &mut Context) {
        match self.state {
            State::Running | State::Resetting { run_again: true } => self.start_attempt(id, cx),
            State::Resetting { run_again: false } => self.state = State::Idle,
            State::Stopping(end) => {
                self.state = State::Stopped(end);
                cx.tell_vertex(id.vertex, VertexEvent::TaskStopped);
            }
            State::Idle | State::Succeeded { .. } | State::Failed | State::Stopped(_) => {}
        }
    }

    fn start_attempt(&mut self, id: TaskId, cx: &mut Context) {
        let attempt = AttemptId { task: id, number: self.attempts };
        self.attempts += 1;
        self.live.push(attempt.number);
        self.state = State::Running;
        cx.tell_attempt(attempt, AttemptEvent::Schedule { retry: self.failures > 0 });
    }

    /// Returns whether the attempt was live, so that no end counts twice.
    fn strike_off(&mut self, number: u32) -> bool {
        let before = self.live.len();
        self.live.retain(|&live| live != number);
        self.grant.take_if(|holder| *holder == number);
        self.live.len() < before
    }

    fn kill_attempts(&mut self, id: TaskId, next: State, cx: &mut Context) {
        for &number in &self.live {
            cx.tell_attempt(AttemptId { task: id, number }, AttemptEvent::Kill);
        }
        self.state = next;
    }

    fn spend_budget(&mut self, id: TaskId, failure: Failure, cx: &mut Context) {
        self.failures += 1;
        if failure.fatal || self.failures >= cx.layout.plan.vertex(id.vertex).max_attempts {
            self.fail(id, failure, self.failures, cx);
        }
    }

    fn count_loss(&mut self, id: TaskId, cx: &mut Context) {
        self.losses += 1;
        if self.losses >= limits::WORKER_LOSSES {
            let message = format!("{} workers were lost while they ran this task", self.losses);
            let fix = "see the workers' logs; the task may be exhausting their memory";
            let failure = Failure::new(Code::WORKER_LOST, message).fix(fix);
            self.fail(id, failure, self.losses, cx);
        }
    }

    fn fail(&mut self, id: TaskId, failure: Failure, attempts: u32, cx: &mut Context) {
        let (name, index) = (&cx.layout.plan.vertex(id.vertex).name, id.index);
        let plural = if attempts == 1 { "" } else { "s" };
        let place = format!("vertex `{name}`, task {index}, after {attempts} attempt{plural}");
        cx.explain(&failure);
        cx.tell_vertex(id.vertex, VertexEvent::TaskFailed(Box::new(failure.within(place))));
        self.state = State::Failed;
    }
}

impl TaskEvent {
    fn ended_attempt(&self) -> Option<u32> {
        match self {
            Self::AttemptSucceeded(success) => Some(success.location.attempt),
            Self::AttemptFailed(number, _)
            | Self::AttemptKilled(number)
            | Self::AttemptLost(number) => Some(*number),
            Self::Schedule
            | Self::Reset
            | Self::Kill
            | Self::MayCommit(_)
            | Self::OutputFailed(..) => None,
        }
    }
}

#[cfg(test)]
mod tests;
