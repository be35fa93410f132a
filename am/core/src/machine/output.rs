//! An output: takes its committer through setup, then prepare and commit, or abort.
//!
//! A streaming job's output is prepared and committed in rounds, one for each checkpoint.

use super::calls::{CallResult, Owner};
use super::{CallEvent, Context, Illegal, JobEvent, StreamEvent, VertexEvent};
use crate::api::{Purpose, Subject};
use crate::{Decision, Fact, limits};
use heddle_proto::control::{Call, CallOutput, StagedFile};
use heddle_proto::plan::OutputId;
use heddle_proto::stream::{CheckpointId, StreamCall};
use heddle_proto::{Code, Failure};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum State {
    New,
    SettingUp,
    /// Its committer is looking for the files that were staged under an earlier AM.
    Checking,
    Open,
    Preparing,
    Prepared,
    Committing {
        failures: usize,
    },
    Committed,
    /// Its call is being cancelled.
    Halting {
        then_abort: bool,
    },
    Halted,
    Aborting,
    Aborted,
    /// Its commit or abort did not work, and what was staged is still there.
    Failed,
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum OutputEvent {
    /// An earlier AM may have set the output up, and may have committed it.
    Recover {
        committed: bool,
    },
    /// With the files that earlier winners staged. Answered by [`JobEvent::OutputReady`].
    Setup(Vec<StagedFile>),
    Prepare(Vec<StagedFile>),
    /// The decision is durable. Answered by [`JobEvent::OutputSettled`].
    Commit(Box<Decision>),
    SetupStream {
        continuing: bool,
    },
    /// Answered by [`StreamEvent::Prepared`].
    PrepareRound(Round, Vec<StagedFile>),
    /// Answered by [`StreamEvent::Published`].
    CommitRound(Round, Box<Decision>),
    Repeat,
    /// The job is stopping, though its attempts may still be writing.
    Halt,
    /// Answered by [`JobEvent::OutputSettled`].
    Abort,
    CallEnded(CallResult),
    /// The call was cancelled before any worker had it.
    CallWithdrawn,
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(super) checkpoint: CheckpointId,
    pub(super) last: bool,
    pub(super) continuing: bool,
}

pub(crate) struct Output {
    id: OutputId,
    state: State,
    /// Whether a committer may have touched the storage.
    touched: bool,
    /// Whether a setup is known to have worked, or an earlier AM's may have.
    was_set_up: bool,
    /// What is being checked or prepared.
    files: Vec<StagedFile>,
    commit: Option<Arc<Call>>,
    /// Why the commit that is being repeated last failed.
    setback: Option<String>,
    /// With the state that it began in, and goes back to.
    round: Option<(Round, State)>,
}

impl Output {
    pub(crate) fn new(id: OutputId) -> Self {
        Self {
            id,
            state: State::New,
            touched: false,
            was_set_up: false,
            files: Vec::new(),
            commit: None,
            setback: None,
            round: None,
        }
    }

    pub(crate) fn state_name(&self) -> &'static str {
        // Routine rounds would crowd everything else out of the job's history.
        match (self.round, self.state) {
            (
                Some((Round { last: false, .. }, resting)),
                State::Preparing | State::Committing { .. },
            ) => resting.into(),
            _ => self.state.into(),
        }
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.state == State::Committed
    }

    pub(crate) fn setback(&self) -> Option<&str> {
        self.setback.as_deref()
    }

    pub(crate) fn handle(&mut self, event: OutputEvent, cx: &mut Context) -> Result<(), Illegal> {
        use {OutputEvent::*, State::*};
        self.touched |= matches!(event, Recover { .. } | CallEnded(_));
        self.was_set_up |= matches!(event, Recover { .. })
            || matches!(&event, CallEnded(result) if result.is_ok());
        let output = self.id;
        match (self.state, event) {
            (New, Recover { committed: false }) => {}
            (New, Recover { committed: true }) => self.settle(Committed, cx),
            (New, Setup(files)) => {
                self.files = files;
                self.call(SettingUp, Call::Setup(output).into(), cx);
            }
            (SettingUp | Checking, CallEnded(result)) => match *result {
                Ok(CallOutput::Missing(positions)) => self.open(&positions, cx),
                Ok(_) if self.files.is_empty() => self.open(&[], cx),
                Ok(_) => {
                    let files = self.files.clone();
                    self.call(Checking, Call::Recover { output, files }.into(), cx);
                }
                Err(failure) => self.fail_job(Halted, "setting up", failure, cx),
            },
            (Open, Prepare(files)) => {
                self.files.clone_from(&files);
                self.call(Preparing, Call::Prepare { output, files }.into(), cx);
            }
            (New, SetupStream { continuing }) => {
                self.call(
                    SettingUp,
                    Call::Stream(StreamCall::Setup { output, continuing }).into(),
                    cx,
                );
            }
            (Open, PrepareRound(round, files)) => {
                self.files.clone_from(&files);
                self.round = Some((round, Open));
                let Round { checkpoint, last, continuing } = round;
                let call = StreamCall::Prepare { output, continuing, checkpoint, last, files };
                self.call(Preparing, Call::Stream(call).into(), cx);
            }
            (New | Open, CommitRound(round, decision)) => {
                self.round = Some((round, self.state));
                let Round { checkpoint, last, continuing } = round;
                let Decision { files, prepared, .. } = *decision;
                let call =
                    StreamCall::Commit { output, continuing, checkpoint, last, files, prepared };
                let call = self.commit.insert(Call::Stream(call).into()).clone();
                self.call(Committing { failures: 0 }, call, cx);
            }
            (Preparing, CallEnded(result)) => self.prepared(*result, cx)?,
            (New | Prepared, Commit(decision)) => {
                let Decision { files, prepared, .. } = *decision;
                let call =
                    self.commit.insert(Call::Commit { output, files, prepared }.into()).clone();
                self.call(Committing { failures: 0 }, call, cx);
            }
            (Committing { failures }, CallEnded(result)) => {
                self.commit_ended(*result, failures, cx)
            }
            (Committing { .. }, Repeat) => {
                self.call(self.state, self.commit.clone().ok_or(Illegal)?, cx)
            }

            (New | Open | Prepared | Halted, Halt) => self.state = Halted,
            (SettingUp | Checking | Preparing, Halt) => {
                cx.tell_calls(CallEvent::Cancel(Owner::Output(output)));
                self.state = Halting { then_abort: false };
            }
            (Halting { .. }, Abort) => self.state = Halting { then_abort: true },
            (Halting { then_abort: false }, CallEnded(_) | CallWithdrawn) => self.state = Halted,
            (Halting { then_abort: true }, CallEnded(_) | CallWithdrawn) | (Halted, Abort) => {
                match self.touched {
                    true => self.call(Aborting, Call::Abort(output).into(), cx),
                    false => self.settle(Aborted, cx),
                }
            }
            (Aborting, CallEnded(result)) => match *result {
                Ok(_) => self.settle(Aborted, cx),
                // A path that the job could never reach holds nothing of it.
                Err(failure) if failure.code == Code::NOT_GRANTED && !self.was_set_up => {
                    self.settle(Aborted, cx);
                }
                Err(failure) => {
                    let fix =
                        format!("if the output has a folder `_staging-{}`, delete it", cx.job);
                    cx.warn(self.place("aborting", failure, cx).fix(fix));
                    self.settle(Failed, cx);
                }
            },

            _ => return Err(Illegal),
        }
        Ok(())
    }

    /// `missing` are positions in the files that were checked.
    fn open(&mut self, missing: &[u32], cx: &mut Context) {
        let files = std::mem::take(&mut self.files);
        for file in missing.iter().filter_map(|&position| files.get(position as usize)) {
            cx.tell_vertex(file.vertex, VertexEvent::StagedFileMissing(file.task));
        }
        self.state = State::Open;
        cx.tell_job(JobEvent::OutputReady);
    }

    fn prepared(
        &mut self,
        result: Result<CallOutput, Failure>,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        let files = std::mem::take(&mut self.files);
        let decision = match result {
            Ok(CallOutput::Prepared(prepared)) => Ok(Decision { output: self.id, files, prepared }),
            Ok(
                CallOutput::Tasks(_)
                | CallOutput::Done
                | CallOutput::Managed(_)
                | CallOutput::Missing(_),
            ) => return Err(Illegal),
            Err(failure) => Err(failure),
        };
        match (self.round.take(), decision) {
            (Some((_, resting)), decision) => {
                let decision = decision.map_err(|failure| self.place("preparing", failure, cx));
                cx.tell_stream(StreamEvent::Prepared(Box::new(decision)));
                self.state = resting;
            }
            (None, Ok(decision)) => {
                cx.tell_job(JobEvent::Prepared(Box::new(decision)));
                self.state = State::Prepared;
            }
            (None, Err(failure)) => self.fail_job(State::Halted, "preparing", failure, cx),
        }
        Ok(())
    }

    fn commit_ended(
        &mut self,
        result: Result<CallOutput, Failure>,
        failures: usize,
        cx: &mut Context,
    ) {
        let is_hopeless =
            failures >= limits::FATAL_COMMIT_REPEATS && result.as_ref().is_err_and(|it| it.fatal);
        match (result, limits::COMMIT_DELAYS_MS.get(failures).filter(|_| !is_hopeless)) {
            (Ok(_), _) if self.round.is_some() => self.end_round(true, cx),
            (Ok(_), _) => {
                cx.journal(Subject::Commit, Fact::Committed { job: cx.job, output: self.id });
                self.settle(State::Committed, cx);
            }
            (Err(failure), Some(&delay_ms)) => {
                self.setback = Some(failure.message.clone());
                cx.warn(self.place("committing", failure, cx));
                cx.start_timer(delay_ms, Purpose::RepeatCommit(self.id));
                self.state = State::Committing { failures: failures + 1 };
            }
            (Err(mut failure), None) => {
                failure.fix.get_or_insert_with(|| {
                    "part of the output may be in place; remove the cause, then run the job again \
                     with `overwrite`"
                        .to_owned()
                });
                self.fail_job(State::Failed, "committing", failure, cx);
                match self.round {
                    Some(_) => self.end_round(false, cx),
                    None => self.settle(State::Failed, cx),
                }
            }
        }
    }

    fn end_round(&mut self, succeeded: bool, cx: &mut Context) {
        let Some((round, resting)) = self.round.take() else { return };
        let settled = round.last || !succeeded;
        cx.tell_stream(StreamEvent::Published { output: self.id, succeeded, settled });
        (self.state, self.commit, self.setback) = (resting, None, None);
        if settled {
            self.settle(if succeeded { State::Committed } else { State::Failed }, cx);
        }
    }

    fn call(&mut self, next: State, call: Arc<Call>, cx: &mut Context) {
        cx.tell_calls(CallEvent::Start(call));
        self.state = next;
    }

    fn settle(&mut self, end: State, cx: &mut Context) {
        self.state = end;
        (self.commit, self.setback) = (None, None);
        cx.tell_job(JobEvent::OutputSettled);
    }

    fn fail_job(&mut self, next: State, doing: &str, failure: Failure, cx: &mut Context) {
        cx.fail_job(self.place(doing, failure, cx));
        self.state = next;
    }

    fn place(&self, doing: &str, failure: Failure, cx: &Context) -> Failure {
        failure.within(format!("{doing} the output `{}`", cx.layout.plan.output(self.id).path))
    }
}
