//! Turns inputs into events, and says which lane each event belongs to.

use crate::admission::AdmissionEvent;
use crate::api::{Purpose, Subject};
use crate::event::{Event, InJob};
use crate::machine::{
    AttemptEvent, CallEvent, JobEvent, OutputEvent, RegionEvent, Resumption, StreamEvent,
    TaskEvent, Upgrade, VertexEvent,
};
use crate::progress::ProgressEvent;
use crate::scheduler::SchedulerEvent;
use crate::{Config, Input, Lane, Receipt, Timer};
use heddle_proto::control::{FromWorker, Report};
use heddle_proto::stream::FromStream;
use heddle_proto::{AttemptId, Failure, JobId, WorkerId};
use std::collections::BTreeSet;

const SHARED_LANES: u8 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Router {
    /// Zero when jobs are on the central lane.
    job_lanes: u8,
}

impl Router {
    pub(crate) fn new(config: &Config) -> Self {
        let wanted = config.job_lanes.min(Config::MAX_JOB_LANES) as u8;
        Self { job_lanes: if wanted > 1 { wanted } else { 0 } }
    }

    pub(crate) fn lanes(self) -> impl Iterator<Item = Lane> {
        (0..SHARED_LANES + self.job_lanes).map(Lane)
    }

    pub(crate) fn lane_of_job(self, job: JobId) -> Lane {
        let offset = job.0.checked_rem(self.job_lanes.into());
        offset.map_or(Lane::CENTRAL, |offset| Lane(SHARED_LANES + offset as u8))
    }

    pub(crate) fn lane_of(self, event: &Event) -> Lane {
        match event {
            Event::Admission(_) | Event::Scheduler(_) => Lane::CENTRAL,
            Event::Progress(_) => Lane::PROGRESS,
            Event::Open(opening) => self.lane_of_job(opening.job),
            Event::Forget(job, _) | Event::Job(job, _) => self.lane_of_job(*job),
        }
    }
}

pub(crate) fn events_of(input: Input) -> Vec<Event> {
    vec![match input {
        Input::Submit { request, job, token, plan } => {
            Event::Admission(AdmissionEvent::Submit { request, job, token, plan, origin: None })
        }
        Input::SubmitFrom { request, job, token, plan, checkpoint, drop_state } => {
            let origin = Some((checkpoint, drop_state));
            Event::Admission(AdmissionEvent::Submit { request, job, token, plan, origin })
        }
        Input::Suspend { request, job } => Event::job(job, JobEvent::Suspend(request)),
        Input::Resume { request, job, plan, rescale, drop_state } => {
            let resumption = Resumption { request, plan, rescale, drop_state };
            Event::job(job, JobEvent::Resume(Box::new(resumption)))
        }
        Input::Upgrade { request, job, token, plan, drop_state } => {
            let upgrade = Box::new(Upgrade { request, token, plan, drop_state });
            Event::Admission(AdmissionEvent::Upgrade(job, upgrade))
        }
        Input::Save { request, job } => Event::job(job, JobEvent::Save(request)),
        Input::Cancel { request, job } => Event::job(job, JobEvent::Cancel(request)),
        Input::Restart { request, job } => Event::job(job, JobEvent::Restart(request)),
        Input::Delete { request, job } => Event::Admission(AdmissionEvent::Delete(job, request)),
        Input::Expel { job, failure } => Event::job(job, JobEvent::Expel(Box::new(failure))),
        Input::Quotas { tenant, quotas } => {
            Event::Scheduler(SchedulerEvent::Quotas(tenant, Box::new(quotas)))
        }
        // Two events, so that jobs have dealt with the loss before they hear of the return.
        Input::WorkerJoined { worker, info } => {
            let leaving = SchedulerEvent::Supersede(info.instance, info.tenant.clone());
            let joining = SchedulerEvent::WorkerJoined(worker, Box::new(info));
            return [leaving, joining].map(Event::Scheduler).into();
        }
        Input::WorkerLost(worker) => Event::Scheduler(SchedulerEvent::WorkerLost(worker)),
        Input::FromWorker { worker, message } => return from_worker(worker, message),
        Input::Journaled { receipt, result } => journaled(receipt, result.map_err(Box::new)),
        Input::Timer(timer) => timed(timer),
    }]
}

fn timed(Timer { job, purpose }: Timer) -> Event {
    let event = match purpose {
        Purpose::RepeatCommit(output) => InJob::Output(output, OutputEvent::Repeat),
        Purpose::GiveUpCall(number) => InJob::Call(CallEvent::GiveUp(number)),
        Purpose::Abandon => InJob::Job(JobEvent::Abandon),
        Purpose::DelayOver(version) => InJob::Job(JobEvent::DelayOver(version)),
        Purpose::RegionDelay { vertex, task, at_ms } => {
            InJob::Regions(RegionEvent::DelayOver { vertex, task, at_ms })
        }
        Purpose::Regroup(number) => InJob::Regions(RegionEvent::Regroup(number)),
        Purpose::Discover { vertex, at_ms } => InJob::Vertex(vertex, VertexEvent::Discover(at_ms)),
        Purpose::CheckpointDue(at_ms) => return streamed(job, StreamEvent::Due(at_ms)),
        Purpose::CheckpointOverdue(at_ms) => return streamed(job, StreamEvent::Overdue(at_ms)),
        Purpose::WishDue => return streamed(job, StreamEvent::WishDue),
        Purpose::HoldersAwaited => return streamed(job, StreamEvent::HoldersAwaited),
        Purpose::ReviewPlacement => return streamed(job, StreamEvent::ReviewPlacement),
        Purpose::TrialOver(version) => InJob::Job(JobEvent::TrialOver(version)),
        Purpose::Reattach => InJob::Job(JobEvent::ReattachmentOver),
        Purpose::Announce(vertex) => InJob::Vertex(vertex, VertexEvent::Announce),
        Purpose::Retry { attempt: AttemptId { task, number }, version } => {
            let event = TaskEvent::Retry { number, version };
            InJob::Task { vertex: task.vertex, index: task.index, event }
        }
        Purpose::GiveUpKill(attempt) => return Event::attempt(attempt, AttemptEvent::GiveUp),
        Purpose::Relax(attempt) => return Event::Scheduler(SchedulerEvent::Relax(attempt)),
        Purpose::SlotTimeout => return Event::Scheduler(SchedulerEvent::CheckPatience(job)),
        Purpose::Rebalance => return Event::Scheduler(SchedulerEvent::Rebalance),
        Purpose::Inspect => return Event::Progress(ProgressEvent::Inspect(job)),
        Purpose::Expire => return Event::Admission(AdmissionEvent::Expire(job)),
    };
    Event::Job(job, event)
}

fn streamed(job: JobId, event: StreamEvent) -> Event {
    Event::job(job, JobEvent::Stream(event))
}

fn journaled(Receipt { job, subject }: Receipt, result: Result<(), Box<Failure>>) -> Event {
    match subject {
        Subject::Submission => Event::job(job, JobEvent::SubmissionRecorded(result)),
        Subject::Stop => Event::job(job, JobEvent::StopRecorded(result)),
        Subject::Decision(output) => Event::job(job, JobEvent::DecisionRecorded(output, result)),
        Subject::Commit => Event::job(job, JobEvent::CommitRecorded(result)),
        Subject::Restart => Event::job(job, JobEvent::RestartRecorded(result)),
        Subject::Suspension => Event::job(job, JobEvent::SuspensionRecorded(result)),
        Subject::Upgrade => Event::job(job, JobEvent::UpgradeRecorded(result)),
        Subject::Number => streamed(job, StreamEvent::Numbered(result)),
        Subject::Listing => streamed(job, StreamEvent::ListingRecorded(result)),
        Subject::Checkpoint => streamed(job, StreamEvent::Recorded(result)),
        Subject::Release { vertex, edge, number } => {
            let event = VertexEvent::ReleaseRecorded { edge, number, durable: result.is_ok() };
            Event::Job(job, InJob::Vertex(vertex, event))
        }
        Subject::End => Event::Job(job, InJob::EndRecorded(result)),
        Subject::Deletion(request) => {
            Event::Admission(AdmissionEvent::DeletionRecorded(job, request, result))
        }
    }
}

fn from_worker(worker: WorkerId, message: FromWorker) -> Vec<Event> {
    match message {
        FromWorker::Report(report) => reported(worker, report),
        FromWorker::MayCommit(id) => vec![Event::attempt(id, AttemptEvent::MayCommit(worker))],
        FromWorker::CallEnded { id, result } => {
            let event = CallEvent::Ended { number: id.number, worker, result: Box::new(result) };
            vec![Event::Job(id.job, InJob::Call(event))]
        }
        FromWorker::Stream(FromStream::Ready(id)) => {
            vec![Event::attempt(id, AttemptEvent::Ready(worker))]
        }
        FromWorker::Stream(FromStream::Wish(id, wish)) => {
            vec![Event::attempt(id, AttemptEvent::Wished(worker, wish))]
        }
        FromWorker::Stream(FromStream::Leads(id, leads)) => {
            vec![Event::attempt(id, AttemptEvent::Learned(worker, leads))]
        }
        FromWorker::Stream(FromStream::Answer { attempt, checkpoint, result }) => {
            vec![Event::attempt(
                attempt,
                AttemptEvent::Answered(worker, checkpoint, Box::new(result)),
            )]
        }
        FromWorker::Stream(FromStream::Holds(job, holding)) => {
            vec![streamed(job, StreamEvent::Holds(worker, vec![holding]))]
        }
        FromWorker::Duty(duty) => vec![Event::Scheduler(SchedulerEvent::Duty(worker, duty))],
        FromWorker::Logs { .. }
        | FromWorker::Usage(_)
        | FromWorker::Compiled { .. }
        | FromWorker::Stream(FromStream::State { .. })
        | FromWorker::Heartbeat { .. } => Vec::new(),
    }
}

/// Progress that comes with an attempt's end takes the job's lane, so that it is applied first.
fn reported(worker: WorkerId, report: Report) -> Vec<Event> {
    let ending: BTreeSet<_> = report.ended.iter().map(|(id, _)| *id).collect();
    let (last, running): (Vec<_>, Vec<_>) =
        report.progress.into_iter().partition(|(id, _)| ending.contains(id));
    let last = last.into_iter().map(|(id, progress)| {
        let records_in = progress.metrics.records_in;
        Event::attempt(id, AttemptEvent::Progress { worker, records_in })
    });
    let ended = (report.ended.into_iter())
        .map(|(id, outcome)| Event::attempt(id, AttemptEvent::Exited(worker, Box::new(outcome))));
    let running =
        (!running.is_empty()).then_some(Event::Progress(ProgressEvent::Report(worker, running)));
    running.into_iter().chain(last).chain(ended).collect()
}
