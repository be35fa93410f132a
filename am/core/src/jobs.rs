//! The jobs of one lane, live and ended.

use crate::admission::AdmissionEvent;
use crate::event::{Event, InJob, Outbox};
use crate::footprint::Footprint;
use crate::ledger::{Life, Record};
use crate::machine::{JobEvent, StreamEvent, cancel_after_end, has_ended, save_latest};
use crate::run::{Opening, Run};
use crate::scheduler::SchedulerEvent;
use crate::{Config, Effect, Fact, RequestId, Sweep, Warning};
use heddle_proto::control::ToWorker;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{AttemptStatus, JobProfile, JobStatus, Transition};
use heddle_proto::stream::{Checkpoint, CheckpointId};
use heddle_proto::{AttemptId, Failure, JobId, TaskId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What is kept of a job that has ended.
#[derive(Clone)]
pub(crate) struct Archive {
    pub(crate) status: JobStatus,
    pub(crate) transitions: Vec<Transition>,
    pub(crate) attempts: Vec<AttemptStatus>,
    pub(crate) checkpoints: Vec<Arc<Checkpoint>>,
}

impl Archive {
    pub(crate) fn into_fact(self, token: u128, profile: Option<Box<JobProfile>>) -> Fact {
        let Self { status, transitions, attempts, checkpoints } = self;
        Fact::Ended { token, status: Box::new(status), transitions, attempts, checkpoints, profile }
    }
}

#[derive(Default)]
pub(crate) struct Jobs {
    live: BTreeMap<JobId, Box<Run>>,
    ended: BTreeMap<JobId, Archive>,
}

impl Jobs {
    pub(crate) fn open(&mut self, opening: Opening, config: &Config, out: &mut Outbox) {
        self.live.insert(opening.job, Box::new(Run::new(&opening, config)));
        out.tell(Event::Scheduler(SchedulerEvent::enroll(opening.job, &opening.plan)));
        out.tell(Event::job(opening.job, opening.first));
    }

    pub(crate) fn recover(
        &mut self,
        job: JobId,
        record: Record,
        config: &Config,
        out: &mut Outbox,
    ) {
        match record.life {
            Life::Unfinished(past) => {
                let (token, at_ms, plan) =
                    (record.token, past.submitted_at_ms, past.layout.plan.clone());
                let first = JobEvent::Recover(past);
                self.open(Opening { job, token, at_ms, plan, first }, config, out);
            }
            Life::Ended(archive) => drop(self.ended.insert(job, *archive)),
        }
    }

    pub(crate) fn drop_history(&mut self, job: JobId) {
        if let Some(archive) = self.ended.get_mut(&job) {
            (archive.transitions, archive.attempts) = (Vec::new(), Vec::new());
        }
    }

    pub(crate) fn attempts(&self, job: JobId) -> Option<Vec<AttemptStatus>> {
        match self.live.get(&job) {
            Some(run) => Some(run.attempts()),
            None => Some(self.ended.get(&job)?.attempts.clone()),
        }
    }

    pub(crate) fn checkpoints(&self, job: JobId) -> Option<Vec<Arc<Checkpoint>>> {
        match self.live.get(&job) {
            Some(run) => Some(run.checkpoints()),
            None => Some(self.ended.get(&job)?.checkpoints.clone()),
        }
    }

    pub(crate) fn survey(&self, job: JobId) -> Option<crate::profile::Survey> {
        self.live.get(&job).map(|run| run.survey())
    }

    pub(crate) fn plan(&self, job: JobId) -> Option<Arc<JobPlan>> {
        self.live.get(&job).map(|run| run.plan())
    }

    pub(crate) fn forget(&mut self, job: JobId, request: Option<RequestId>, out: &mut Outbox) {
        if self.ended.remove(&job).is_some() {
            out.effects.push(Effect::JobForgotten(job));
        }
        request.into_iter().for_each(|request| out.reply(request, Ok(job)));
    }

    pub(crate) fn handle(
        &mut self,
        job: JobId,
        event: InJob,
        cause: Option<u64>,
        now_ms: u64,
        out: &mut Outbox,
    ) {
        let Some(run) = self.live.get_mut(&job) else {
            return self.answer_for_absent(job, &event, out);
        };
        if let InJob::EndRecorded(result) = event {
            let Some(archive) = run.archive() else { return };
            if let Err(failure) = result {
                let failure = failure.within("recording the job's end");
                out.effects.push(Effect::Warn(Warning::Job { job, failure }));
            } else if archive.status.stream.is_some() {
                let (retained, up_to) = (archive.checkpoints.clone(), CheckpointId::MAX);
                out.effects.push(Effect::Sweep(Sweep { job, retained, spared: Vec::new(), up_to }));
            }
            // Until now a later AM could have needed the workers' data.
            run.close_on_workers(out);
            self.live.remove(&job);
            out.tell(Event::Scheduler(SchedulerEvent::Leave(job)));
            let at_ms = archive.status.ended_at_ms.unwrap_or(now_ms);
            out.tell(Event::Admission(AdmissionEvent::Ended(job, at_ms, archive.footprint())));
            self.ended.insert(job, archive);
            return out.effects.push(Effect::JobEnded(job));
        }
        run.handle(event, cause, now_ms, out);
        if run.is_rejected() {
            self.live.remove(&job);
            out.tell(Event::Scheduler(SchedulerEvent::Leave(job)));
            out.tell(Event::Admission(AdmissionEvent::Rejected(job)));
        }
    }

    /// Requests and returning workers are owed an answer. Anything else for a job that is not live is stale.
    fn answer_for_absent(&self, job: JobId, event: &InJob, out: &mut Outbox) {
        let state = self.ended.get(&job).map(|archive| archive.status.state);
        let state = state.ok_or_else(|| Failure::unknown_job(job));
        if let InJob::Job(JobEvent::Cancel(request)) = event {
            out.reply(*request, state.and_then(|state| cancel_after_end(job, state)));
        } else if let InJob::Job(JobEvent::Resubmit(request)) = event {
            out.reply(*request, state.map(|_| job));
        } else if let InJob::Job(JobEvent::Restart(request) | JobEvent::Suspend(request)) = event {
            out.reply(*request, state.and_then(|state| Err(has_ended(job, state))));
        } else if let InJob::Job(JobEvent::Resume(resumption)) = event {
            out.reply(resumption.request, state.and_then(|state| Err(has_ended(job, state))));
        } else if let InJob::Job(JobEvent::Upgrade(upgrade)) = event {
            out.reply(upgrade.request, state.and_then(|state| Err(has_ended(job, state))));
        } else if let InJob::Job(JobEvent::Stream(StreamEvent::Holds(worker, _))) = *event {
            out.send(worker, ToWorker::DropCopies(job));
        } else if let InJob::Job(JobEvent::Save(request)) = *event {
            match self.ended.get(&job) {
                Some(archive) => out.effects.push(save_latest(request, job, &archive.checkpoints)),
                None => out.reply(request, Err(Failure::unknown_job(job))),
            }
        } else if let InJob::WorkerBack(contact) = event {
            out.send(contact.worker, ToWorker::CloseJob(job));
            out.tell(Event::Scheduler(SchedulerEvent::CloseJob(job)));
        }
    }

    pub(crate) fn status(&self, job: JobId, reported: &[TaskId]) -> Option<JobStatus> {
        match self.live.get(&job) {
            Some(run) => run.status(reported),
            None => Some(self.ended.get(&job)?.status.clone()),
        }
    }

    pub(crate) fn transitions(&self, job: JobId) -> Option<Vec<Transition>> {
        match self.live.get(&job) {
            Some(run) => Some(run.transitions()),
            None => Some(self.ended.get(&job)?.transitions.clone()),
        }
    }

    pub(crate) fn is_running(&self, attempt: AttemptId) -> bool {
        self.live.get(&attempt.task.job).is_some_and(|run| run.is_running(attempt))
    }
}
