//! A job: starts its vertices and outputs, commits or stops, and answers its users.

mod commits;

use super::{Context, Illegal, Layout, OutputEvent, VertexEvent};
use crate::api::{Purpose, Subject};
use crate::ledger::Past;
use crate::scheduler::SchedulerEvent;
use crate::{Decision, Ending, Fact, RequestId, limits};
use commits::{Commits, cannot_rerun};
use heddle_proto::control::StagedFile;
use heddle_proto::plan::{CommitMode, OutputId};
use heddle_proto::status;
use heddle_proto::{Code, Failure, JobId, VertexId};

type Recorded = Result<(), Box<Failure>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    /// The submission has gone to the journal.
    Submitting,
    Running,
    /// Every vertex has succeeded.
    Committing,
    Stopping,
    Ended(status::State),
    /// The submission could not be recorded.
    Rejected,
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum JobEvent {
    Submit {
        request: RequestId,
        token: u128,
    },
    Recover(Box<Past>),
    /// The same submission has been sent again.
    Resubmit(RequestId),
    Cancel(RequestId),
    Stop(Box<Ending>),
    /// Wait no longer for vertices to stop.
    Abandon,
    /// The cluster has this many slots.
    Measured(u32),

    VertexSucceeded(VertexId, Vec<(OutputId, StagedFile)>),
    VertexReopened(VertexId),
    VertexStopped,
    OutputReady,
    Prepared(Box<Decision>),
    /// An output has been committed or aborted, or has failed at either.
    OutputSettled,

    SubmissionRecorded(Recorded),
    StopRecorded(Recorded),
    DecisionRecorded(Option<OutputId>, Recorded),
    CommitRecorded(Recorded),
}

/// How far the journal is with the fact that the job is stopping.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StopRecord {
    Absent,
    Writing,
    Durable,
}

pub(crate) struct Job {
    state: State,
    /// The first cause, which stands.
    ending: Option<Ending>,
    stop_record: StopRecord,
    /// Requests that wait for the journal: submissions at first, cancels later.
    waiting: Vec<RequestId>,
    vertices_unfinished: usize,
    vertices_unstopped: usize,
    outputs_unready: usize,
    outputs_unsettled: usize,
    commits: Commits,
}

impl Job {
    pub(crate) fn new(layout: &Layout) -> Self {
        let (vertices, outputs) = (layout.plan.vertices.len(), layout.plan.outputs.len());
        Self {
            state: State::New,
            ending: None,
            stop_record: StopRecord::Absent,
            waiting: Vec::new(),
            vertices_unfinished: vertices,
            vertices_unstopped: vertices,
            outputs_unready: outputs,
            outputs_unsettled: outputs,
            commits: Commits::new(layout),
        }
    }

    /// Absent for a job that is not durable.
    pub(crate) fn state(&self) -> Option<status::State> {
        match self.state {
            State::New | State::Submitting | State::Rejected => None,
            State::Running => Some(status::State::Running),
            State::Committing => Some(status::State::Committing),
            State::Stopping => Some(status::State::Stopping),
            State::Ended(state) => Some(state),
        }
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match self.state {
            State::New => "new",
            State::Submitting => "submitting",
            State::Running => "running",
            State::Committing => "committing",
            State::Stopping => "stopping",
            State::Ended(state) => state.name(),
            State::Rejected => "rejected",
        }
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.state == State::Rejected
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        Some(match self.ending.as_ref()? {
            Ending::Failed(failure) | Ending::Error(failure) => failure.clone(),
            Ending::Killed => Failure::new(Code::CANCELLED, "the job was cancelled"),
        })
    }

    pub(crate) fn handle(&mut self, event: JobEvent, cx: &mut Context) -> Result<(), Illegal> {
        use {JobEvent::*, State::*};
        let job = cx.job;
        match (self.state, event) {
            (New, Submit { request, token }) => {
                let (at_ms, plan) = (cx.submitted_at_ms, cx.layout.plan.clone());
                cx.journal(Subject::Submission, Fact::Submitted { job, token, at_ms, plan });
                self.waiting.push(request);
                self.state = Submitting;
            }
            (New, Recover(past)) => self.recover(*past, cx),
            (New | Submitting, Resubmit(request)) => self.waiting.push(request),
            (Running | Committing | Stopping | Ended(_), Resubmit(request)) => {
                cx.out.reply(request, Ok(job))
            }
            (Submitting, SubmissionRecorded(result)) => {
                self.answer_waiting(&result, cx);
                match result {
                    Ok(()) => self.start(cx),
                    Err(_) => self.state = Rejected,
                }
            }

            (Running, Measured(slots)) => tell_vertices(|| VertexEvent::Initialize { slots }, cx),
            (Running, OutputReady) => {
                self.outputs_unready -= 1;
                self.start_vertices_if_ready(cx);
            }
            (Running, VertexSucceeded(vertex, staged)) => {
                self.vertices_unfinished -= 1;
                self.commits.add_writer(vertex, staged, cx.layout);
            }
            (Running, VertexReopened(vertex)) => {
                self.vertices_unfinished += 1;
                if let Err(failure) = self.commits.remove_writer(vertex, cx.layout) {
                    self.stop(Ending::Failed(failure), cx);
                }
            }
            (Running | Committing, Prepared(decision)) => self.commits.set_prepared(decision)?,
            (Running | Committing | Stopping, DecisionRecorded(which, result)) => {
                self.commits.decision_recorded(which, result.is_ok(), cx)?;
                if let Err(failure) = result {
                    self.stop(
                        Ending::Failed(failure.within("recording the decision to commit")),
                        cx,
                    );
                }
            }
            (Running | Committing | Stopping, OutputSettled) => self.outputs_unsettled -= 1,
            // Recovery repeats a commit that it finds no record of.
            (Running | Committing | Stopping | Ended(_), CommitRecorded(result)) => {
                if let Err(failure) = result {
                    cx.warn(failure.within("recording a commit"));
                }
            }

            (Running | Committing | Stopping, Cancel(request)) => self.cancel(request, cx),
            (Ended(state), Cancel(request)) => cx.out.reply(request, cancel_after_end(job, state)),
            (New | Submitting | Rejected, Cancel(request)) | (Rejected, Resubmit(request)) => {
                cx.out.reply(request, Err(unknown_job(job)));
            }
            (Running | Committing | Stopping, StopRecorded(result)) => {
                self.stop_recorded(result, cx)
            }
            (Submitting | Running | Committing | Stopping, Stop(ending)) => self.stop(*ending, cx),
            (Stopping, VertexStopped) => {
                self.vertices_unstopped = self.vertices_unstopped.saturating_sub(1)
            }
            (Stopping, Abandon) => self.vertices_unstopped = 0,
            (
                Stopping | Ended(_),
                Measured(_) | OutputReady | VertexSucceeded(..) | VertexReopened(_) | Prepared(_),
            )
            | (New | Ended(_) | Rejected, Stop(_))
            | (Ended(_), Abandon | VertexStopped) => {}

            (
                Submitting | Running | Committing | Stopping | Ended(_) | Rejected,
                Submit { .. } | Recover(_),
            )
            | (
                New | Running | Committing | Stopping | Ended(_) | Rejected,
                SubmissionRecorded(_),
            )
            | (
                New | Submitting | Committing | Rejected,
                Measured(_) | OutputReady | VertexSucceeded(..) | VertexReopened(_),
            )
            | (New | Submitting | Running | Committing | Rejected, VertexStopped | Abandon)
            | (New | Submitting | Rejected, Prepared(_) | CommitRecorded(_))
            | (
                New | Submitting | Ended(_) | Rejected,
                DecisionRecorded(..) | StopRecorded(_) | OutputSettled,
            ) => return Err(Illegal),
        }
        self.go_on(cx);
        Ok(())
    }

    fn go_on(&mut self, cx: &mut Context) {
        // A cancel on its way to the journal holds back every decision.
        let recording_stop = self.stop_record == StopRecord::Writing;
        if matches!(self.state, State::Running | State::Committing) && !recording_stop {
            let all_succeeded = self.vertices_unfinished == 0;
            match self.commits.go_on(all_succeeded, cx) {
                Err(failure) => self.stop(Ending::Failed(failure), cx),
                Ok(()) if !all_succeeded => {}
                Ok(()) if self.outputs_unsettled > 0 => self.state = State::Committing,
                Ok(()) => self.state = State::Ended(status::State::Succeeded),
            }
        }
        if self.state == State::Stopping && self.vertices_unstopped == 0 {
            self.commits.abort_halted(cx);
            if self.outputs_unsettled == 0 && self.stop_record != StopRecord::Writing {
                self.state = State::Ended(match self.ending {
                    Some(Ending::Failed(_)) => status::State::Failed,
                    Some(Ending::Killed) => status::State::Killed,
                    Some(Ending::Error(_)) | None => status::State::Error,
                });
            }
        }
    }

    fn start(&mut self, cx: &mut Context) {
        self.state = State::Running;
        cx.tell_scheduler(SchedulerEvent::Measure(cx.job));
        for output in 0..self.outputs_unready as u32 {
            cx.tell_output(output, OutputEvent::Setup);
        }
        self.start_vertices_if_ready(cx);
    }

    fn start_vertices_if_ready(&self, cx: &mut Context) {
        if self.outputs_unready == 0 {
            tell_vertices(|| VertexEvent::Start, cx);
        }
    }

    fn recover(&mut self, mut past: Past, cx: &mut Context) {
        for output in 0..cx.layout.plan.outputs.len() as u32 {
            let (committed, decision) =
                (past.committed.contains(&output), past.decisions.remove(&output));
            cx.tell_output(output, OutputEvent::Recover { committed });
            if committed || decision.is_some() {
                self.commits.set_decided(output);
            }
            if let Some(decision) = decision.filter(|_| !committed) {
                cx.tell_output(output, OutputEvent::Commit(Box::new(decision)));
            }
        }
        let begun_to_commit = self.commits.any_decided();
        if begun_to_commit && self.commits.all_decided() && outputs_need_every_vertex(cx.layout) {
            tell_vertices(|| VertexEvent::Recover, cx);
            (self.vertices_unfinished, self.vertices_unstopped) = (0, 0);
            self.state = State::Committing;
        } else if begun_to_commit && past.ending.is_none() {
            let message = "the AM restarted when only part of the job had been committed";
            self.stop(Ending::Failed(cannot_rerun(message.to_owned())), cx);
        } else if past.ending.is_none() {
            self.start(cx);
        }
        if let Some(ending) = past.ending {
            self.stop_record = StopRecord::Durable;
            self.stop(ending, cx);
        }
    }

    fn cancel(&mut self, request: RequestId, cx: &mut Context) {
        if self.stop_record == StopRecord::Durable {
            return cx.out.reply(request, Ok(cx.job));
        }
        if self.state == State::Committing && self.commits.all_decided() {
            let message = format!("job {} is already committing its output", cx.job);
            let fix = format!("let it finish: `heddle wait {}`", cx.job);
            return cx.out.reply(request, Err(Failure::new(Code::TOO_LATE, message).fix(fix)));
        }
        self.waiting.push(request);
        self.record_stop(self.ending.clone().unwrap_or(Ending::Killed), cx);
    }

    fn record_stop(&mut self, ending: Ending, cx: &mut Context) {
        if self.stop_record == StopRecord::Absent {
            self.stop_record = StopRecord::Writing;
            cx.journal(Subject::Stop, Fact::Stopping { job: cx.job, ending });
        }
    }

    fn stop_recorded(&mut self, result: Recorded, cx: &mut Context) {
        self.answer_waiting(&result, cx);
        match result {
            Ok(()) => {
                self.stop_record = StopRecord::Durable;
                self.stop(Ending::Killed, cx);
            }
            Err(failure) => {
                self.stop_record = StopRecord::Absent;
                cx.warn(failure.within("recording that the job stops"));
            }
        }
    }

    fn stop(&mut self, ending: Ending, cx: &mut Context) {
        if matches!(ending, Ending::Error(_)) {
            cx.start_timer(limits::CLEANUP_PATIENCE_MS, Purpose::Abandon);
        }
        if self.state == State::Stopping {
            return;
        }
        // A cancel that is not yet durable still came first.
        let ending = if self.stop_record == StopRecord::Writing { Ending::Killed } else { ending };
        self.record_stop(ending.clone(), cx);
        self.ending = Some(ending);
        self.state = State::Stopping;
        if let Some(failure) = self.failure() {
            cx.explain(&failure);
        }
        tell_vertices(|| VertexEvent::Kill, cx);
        self.commits.halt_undecided(cx);
    }

    fn answer_waiting(&mut self, result: &Recorded, cx: &mut Context) {
        for request in self.waiting.drain(..) {
            cx.out.reply(request, result.clone().map(|()| cx.job).map_err(|failure| *failure));
        }
    }
}

fn tell_vertices(event: impl Fn() -> VertexEvent, cx: &mut Context) {
    for vertex in 0..cx.layout.plan.vertices.len() as u32 {
        cx.tell_vertex(vertex, event());
    }
}

/// Whether the decisions of all outputs prove that no vertex has anything left to do.
fn outputs_need_every_vertex(layout: &Layout) -> bool {
    let mut vertices = (0..).zip(&layout.plan.vertices);
    layout.plan.commit == CommitMode::Job
        || vertices
            .all(|(id, vertex)| !vertex.sinks.is_empty() || !layout.edges_from(id).is_empty())
}

pub(crate) fn cancel_after_end(job: JobId, state: status::State) -> Result<JobId, Failure> {
    if state == status::State::Killed {
        return Ok(job);
    }
    Err(Failure::new(Code::TOO_LATE, format!("job {job} has already ended as `{}`", state.name())))
}

pub(crate) fn unknown_job(job: JobId) -> Failure {
    Failure::new(Code::UNKNOWN_JOB, format!("there is no job {job}"))
        .fix("`heddle jobs` lists them")
}
