//! A job: starts its vertices and outputs, commits or stops, and answers its users.

mod commits;
mod failover;
mod restarts;
mod streaming;
mod suspension;
mod troubles;
mod upgrade;

use super::{Context, Coordinator, Illegal, Layout, OutputEvent, StreamEvent, VertexEvent};
use crate::api::{Purpose, Subject};
use crate::ledger::{Past, StreamPast};
use crate::scheduler::SchedulerEvent;
use crate::{Decision, Ending, Fact, Mishap, RequestId, limits};
use commits::Commits;
use failover::{Pause, raise_version};
use heddle_proto::control::StagedFile;
use heddle_proto::plan::OutputId;
use heddle_proto::status;
use heddle_proto::stream::Checkpoint;
use heddle_proto::{Code, Failure, JobId, VertexId, WorkerId};
use restarts::Restarts;
use std::collections::BTreeSet;
use std::sync::Arc;
pub(crate) use suspension::Resumption;
use suspension::Suspension;
use troubles::Troubles;
pub(crate) use upgrade::Upgrade;
use upgrade::Upgrades;

type Recorded = Result<(), Box<Failure>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    /// The submission has gone to the journal.
    Submitting,
    /// A streaming job that is resumed or upgraded has been given new machines, which have not started.
    Replanned,
    Running,
    /// A global failover is under way.
    Restarting,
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
        origin: Option<Arc<Checkpoint>>,
    },
    Recover(Box<Past>),
    /// The same submission has been sent again.
    Resubmit(RequestId),
    Cancel(RequestId),
    Restart(RequestId),
    Suspend(RequestId),
    Resume(Box<Resumption>),
    Upgrade(Box<Upgrade>),
    /// The plan that began under this version has had long enough to take a checkpoint.
    TrialOver(u32),
    /// The first event of the machine that a resumption or an upgrade makes.
    Replan,
    Save(RequestId),
    Stop(Box<Ending>),
    /// Its tenant may not go on with it, under any plan.
    Expel(Box<Failure>),
    /// Wait no longer for vertices to stop.
    Abandon,
    /// The cluster has this many slots.
    Measured(u32),
    /// With what a region lacks, if no waiting could give it that.
    SlotsTimedOut(Option<Box<str>>),
    /// The delay of the global failover to this version is over.
    DelayOver(u32),
    ReattachmentOver,

    VertexSucceeded(VertexId, Vec<(OutputId, StagedFile)>),
    /// Some of the vertex's tasks have to run, or to run again.
    VertexReopened(VertexId),
    VertexAtRest,
    VertexPaused,
    VertexStopped,
    AttemptFailed(Arc<Mishap>, WorkerId),
    OutputReady,
    Prepared(Box<Decision>),
    /// An output has been committed or aborted, or has failed at either.
    OutputSettled,
    #[strum(serialize = "checkpoint")]
    Stream(StreamEvent),
    /// More in a row than the job tolerates, the last for this cause.
    CheckpointsFailed(Box<Failure>),

    SubmissionRecorded(Recorded),
    StopRecorded(Recorded),
    RestartRecorded(Recorded),
    SuspensionRecorded(Recorded),
    UpgradeRecorded(Recorded),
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
    unfinished: BTreeSet<VertexId>,
    vertices_unstopped: usize,
    outputs_unready: usize,
    outputs_unsettled: usize,
    commits: Commits,
    pause: Pause,
    restarts: Restarts,
    troubles: Troubles,
    suspension: Option<Suspension>,
    upgrades: Upgrades,
    /// Present for a streaming job, whose outputs it prepares and commits in place of `commits`.
    stream: Option<Coordinator>,
    /// A streaming job has yet to have its outputs set up.
    owes_setup: bool,
    /// How many checkpoints had completed, and how often failed ones have failed the job over since.
    checkpoint_failovers: (u64, u32),
}

impl Job {
    pub(crate) fn new(layout: &Layout) -> Self {
        let (vertices, outputs) = (layout.plan.vertices.len(), layout.plan.outputs.len());
        Self {
            state: State::New,
            ending: None,
            stop_record: StopRecord::Absent,
            waiting: Vec::new(),
            unfinished: (0..vertices as u32).collect(),
            vertices_unstopped: vertices,
            outputs_unready: outputs,
            outputs_unsettled: outputs,
            commits: Commits::new(layout),
            pause: Pause::default(),
            restarts: Restarts::default(),
            troubles: Troubles::default(),
            suspension: None,
            upgrades: Upgrades::default(),
            stream: None,
            owes_setup: true,
            checkpoint_failovers: (0, 0),
        }
    }

    /// Absent for a job that is not durable.
    pub(crate) fn state(&self) -> Option<status::State> {
        if let Some(suspension) = &self.suspension {
            return Some(suspension.state());
        }
        let is_upgrading = self.upgrades.is_under_way() && self.ending.is_none();
        match self.state {
            State::New | State::Submitting | State::Rejected => None,
            State::Replanned | State::Running | State::Restarting | State::Stopping
                if is_upgrading =>
            {
                Some(status::State::Upgrading)
            }
            State::Replanned => Some(status::State::Suspended),
            State::Running => Some(status::State::Running),
            State::Restarting => Some(status::State::Restarting),
            State::Committing => Some(status::State::Committing),
            State::Stopping => Some(status::State::Stopping),
            State::Ended(state) => Some(state),
        }
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match self.state() {
            Some(state) => state.name(),
            None if self.state == State::New => "new",
            None if self.is_rejected() => "rejected",
            None => "submitting",
        }
    }

    pub(crate) fn stream(&self) -> Option<&Coordinator> {
        self.stream.as_ref()
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.state == State::Rejected
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.state == State::Restarting && self.pause.delayed
    }

    pub(crate) fn restarts(&self) -> u32 {
        self.restarts.count
    }

    pub(crate) fn troubles(&self) -> &Troubles {
        &self.troubles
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
            (New, Submit { request, token, origin }) => {
                let past = StreamPast::new(origin.clone());
                let first_id = past.numbered;
                self.stream = Coordinator::new(cx.layout, past, first_id);
                let (at_ms, plan) = (cx.submitted_at_ms, cx.layout.plan.clone());
                cx.journal(
                    Subject::Submission,
                    Fact::Submitted { job, token, at_ms, plan, origin },
                );
                self.waiting.push(request);
                self.state = Submitting;
            }
            (New, Recover(past)) => self.recover(*past, cx),
            (New | Submitting, Resubmit(request)) => self.waiting.push(request),
            (New | Submitting | Rejected, Resume(resumption)) => {
                cx.out.reply(resumption.request, Err(Failure::unknown_job(job)));
            }
            (New | Submitting | Rejected, Upgrade(upgrade)) => {
                cx.out.reply(upgrade.request, Err(Failure::unknown_job(job)));
            }
            (
                New | Submitting | Rejected,
                Cancel(request) | Restart(request) | Suspend(request) | Save(request),
            )
            | (Rejected, Resubmit(request)) => {
                cx.out.reply(request, Err(Failure::unknown_job(job)))
            }
            (_, Resubmit(request)) => cx.out.reply(request, Ok(job)),
            (Submitting, SubmissionRecorded(result)) => {
                self.answer_waiting(&result, cx);
                if result.is_err() {
                    self.state = Rejected;
                    return Ok(());
                }
                match &mut self.stream {
                    Some(stream) => stream.begin(cx),
                    None => (0..self.outputs_unready as u32)
                        .for_each(|output| cx.tell_output(output, OutputEvent::Setup(Vec::new()))),
                }
                self.start(cx);
            }

            (Running | Restarting, Measured(slots)) => {
                tell_vertices(|| VertexEvent::Initialize { slots }, cx);
            }
            (Running | Restarting, SlotsTimedOut(shortage)) if self.suspension.is_none() => {
                self.stop(Ending::Failed(no_slots(shortage, cx)), cx);
            }
            (Running | Restarting, ReattachmentOver) => {
                tell_vertices(|| VertexEvent::ReattachmentOver, cx);
            }
            (Running | Restarting, OutputReady) => {
                self.outputs_unready -= 1;
                self.start_vertices_if_ready(cx);
            }
            (Running, VertexSucceeded(vertex, staged)) => {
                self.unfinished.remove(&vertex);
                self.commits.add_writer(vertex, staged, cx.layout);
            }
            (Running | Restarting, VertexReopened(vertex)) => {
                self.unfinished.insert(vertex);
                // What a streaming job commits is safe in a checkpoint.
                if self.stream.is_none()
                    && let Err(failure) = self.commits.remove_writer(vertex, cx.layout)
                {
                    self.stop(Ending::Failed(failure), cx);
                }
            }

            (Running | Restarting | Stopping, AttemptFailed(mishap, worker)) => {
                self.attempt_failed(mishap, worker, cx);
            }
            (Ended(state), Restart(request)) => cx.out.reply(request, Err(has_ended(job, state))),
            (_, Restart(request)) => self.restart_on_request(request, cx),
            (_, Suspend(request)) => self.suspend(request, cx),
            (_, Resume(resumption)) => self.resume(*resumption, cx),
            (_, Upgrade(upgrade)) => self.upgrade(upgrade, cx),
            (_, UpgradeRecorded(result)) => self.upgrade_recorded(result, cx),
            (_, TrialOver(version)) => self.trial_over(version, cx),
            (Replanned, Replan) => self.replanned(cx),
            (_, Save(request)) => self.save(request, cx),
            (_, VertexPaused) => self.vertex_paused(),
            (_, SuspensionRecorded(result)) => self.suspension_recorded(result, cx),
            (_, Stream(event)) => self.stream_event(event, cx),
            (Running | Restarting | Committing, CheckpointsFailed(failure)) => {
                self.checkpoints_failed(*failure, cx);
            }
            (Restarting | Stopping | Ended(_), RestartRecorded(result)) => {
                self.restart_recorded(result, cx);
            }
            (Restarting, VertexAtRest) => self.pause.busy_vertices -= 1,
            (Restarting, DelayOver(version)) if version == cx.links.fence().version => {
                self.pause.delayed = false;
            }

            (Running | Committing, Prepared(decision)) => self.commits.set_prepared(decision)?,
            (Running | Committing | Stopping, DecisionRecorded(which, result)) => {
                self.commits.decision_recorded(which, result.is_ok(), cx)?;
                if let Err(failure) = result {
                    let failure = failure.within("recording the decision to commit");
                    self.stop(Ending::Failed(failure), cx);
                }
            }
            (Running | Restarting | Committing | Stopping, OutputSettled) => {
                self.outputs_unsettled -= 1
            }
            // Recovery repeats a commit that it finds no record of.
            (Running | Committing | Stopping | Ended(_), CommitRecorded(result)) => {
                if let Err(failure) = result {
                    cx.warn(failure.within("recording a commit"));
                }
            }

            (Ended(state), Cancel(request)) => cx.out.reply(request, cancel_after_end(job, state)),
            (_, Cancel(request)) => self.cancel(request, cx),
            (Replanned | Running | Restarting | Committing | Stopping, StopRecorded(result)) => {
                self.stop_recorded(result, cx);
            }
            (
                Submitting | Replanned | Running | Restarting | Committing | Stopping,
                Stop(ending),
            ) => {
                self.stop(*ending, cx);
            }
            (Replanned | Running | Restarting | Committing | Stopping, Expel(failure))
                if !self.has_decided_last() =>
            {
                self.end_as(Ending::Failed(*failure), cx);
            }
            (Stopping, VertexStopped) => {
                self.vertices_unstopped = self.vertices_unstopped.saturating_sub(1);
            }
            (Stopping, Abandon) => self.vertices_unstopped = 0,

            (_, DelayOver(_) | SlotsTimedOut(_) | Expel(_))
            | (Replanned | Committing | Stopping | Ended(_), Measured(_) | ReattachmentOver)
            | (
                Stopping | Ended(_),
                OutputReady | VertexSucceeded(..) | VertexReopened(_) | VertexAtRest | Prepared(_)
                | CheckpointsFailed(_),
            )
            | (New | Ended(_) | Rejected, Stop(_))
            | (Ended(_), Abandon | VertexStopped | AttemptFailed(..)) => {}
            _ => return Err(Illegal),
        }
        self.go_on(cx);
        Ok(())
    }

    fn go_on(&mut self, cx: &mut Context) {
        if self.state == State::Restarting && self.pause.is_over() {
            self.state = State::Running;
            self.start_vertices_if_ready(cx);
        }
        // A cancel on its way to the journal holds back every decision.
        let recording_stop = self.stop_record == StopRecord::Writing;
        let may_commit = !recording_stop && self.suspension.is_none();
        if self.stream.is_some() {
            self.go_on_streaming(cx);
        } else if matches!(self.state, State::Running | State::Committing) && may_commit {
            let all_succeeded = self.unfinished.is_empty();
            match self.commits.go_on(&self.unfinished, cx) {
                Err(failure) => self.stop(Ending::Failed(failure), cx),
                Ok(()) if !all_succeeded => {}
                Ok(()) if self.outputs_unsettled > 0 => self.state = State::Committing,
                Ok(()) => self.state = State::Ended(status::State::Succeeded),
            }
        }
        self.go_on_upgrading(cx);
        if self.state == State::Stopping
            && self.ending.is_some()
            && !self.stream.as_ref().is_some_and(Coordinator::is_busy)
        {
            self.go_on_stopping(cx);
        }
        self.go_on_suspending(cx);
    }

    fn go_on_stopping(&mut self, cx: &mut Context) {
        self.commits.halt_undecided(cx);
        // An abort deletes staged files, which a later AM must not count on.
        if self.vertices_unstopped == 0 && self.stop_record != StopRecord::Writing {
            self.commits.abort_halted(cx);
            if self.outputs_unsettled == 0 {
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
        cx.tell_scheduler(SchedulerEvent::OpenJob(cx.job, Box::new(cx.layout.plan.policy)));
        if self.stream.is_some() {
            cx.tell_scheduler(SchedulerEvent::Subscribe(cx.job));
        }
        self.start_vertices_if_ready(cx);
    }

    fn start_vertices_if_ready(&self, cx: &mut Context) {
        if self.outputs_unready == 0 && self.state == State::Running && !self.is_paused() {
            tell_vertices(|| VertexEvent::Start, cx);
        }
    }

    fn cancel(&mut self, request: RequestId, cx: &mut Context) {
        if self.stop_record == StopRecord::Durable {
            return cx.out.reply(request, Ok(cx.job));
        }
        if self.has_decided_last() {
            let fix = format!("let it finish: `heddle wait {}`", cx.job);
            let refusal = too_late(cx.job, "is already committing its output").fix(fix);
            return cx.out.reply(request, Err(refusal));
        }
        self.waiting.push(request);
        self.record_stop(self.ending.clone().unwrap_or(Ending::Killed), cx);
    }

    fn has_decided_last(&self) -> bool {
        let is_decided = || self.state == State::Committing && self.commits.all_decided();
        self.stream.as_ref().map_or_else(is_decided, Coordinator::has_decided_last)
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
        if self.ending.is_none()
            && !matches!(&ending, Ending::Failed(it) if self.falls_back(it, cx))
        {
            self.end_as(ending, cx);
        }
    }

    fn end_as(&mut self, mut ending: Ending, cx: &mut Context) {
        if self.ending.is_some() {
            return;
        }
        if let (Some(stream), Ending::Failed(failure)) = (&self.stream, &mut ending)
            && failure.code == Code::CHECKPOINT
            && failure.fatal
        {
            stream.advise(cx.job, failure);
        }
        // A cancel that is not yet durable still came first.
        let ending = if self.stop_record == StopRecord::Writing { Ending::Killed } else { ending };
        self.record_stop(ending.clone(), cx);
        self.ending = Some(ending);
        if let Some(failure) = self.failure() {
            cx.explain(&failure);
        }
        // An upgrade may have done so already.
        if self.state != State::Stopping {
            self.halt_work(cx);
        }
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

fn no_slots(shortage: Option<Box<str>>, cx: &Context) -> Failure {
    let seconds = cx.layout.plan.policy.slot_timeout_ms.unwrap_or(0) as f64 / 1e3;
    let need = shortage.map(|shortage| format!(": it needs {shortage}")).unwrap_or_default();
    Failure::new(Code::NO_SLOTS, format!("the job was given no slot for {seconds} s{need}"))
        .fix("add workers, or raise the job's `priority` or `slot_timeout`")
}

fn too_late(job: JobId, because: &str) -> Failure {
    Failure::new(Code::TOO_LATE, format!("job {job} {because}"))
}

pub(crate) fn has_ended(job: JobId, state: status::State) -> Failure {
    too_late(job, &format!("has already ended as `{}`", state.name()))
}

pub(crate) fn cancel_after_end(job: JobId, state: status::State) -> Result<JobId, Failure> {
    if state == status::State::Killed { Ok(job) } else { Err(has_ended(job, state)) }
}
