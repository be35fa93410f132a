//! Hands out slots to attempts and workers to calls.
//!
//! A free slot goes to the job that holds the fewest. Within the job it goes to an attempt that
//! prefers it, if there is one. No attempt waits for a better slot while another is free.

mod queue;
mod workers;

use crate::event::{Envelope, Event, InJob, Outbox};
use crate::machine::{AttemptEvent, CallEvent, JobEvent};
use heddle_proto::control::WorkerInfo;
use heddle_proto::status::WorkerStatus;
use heddle_proto::{AttemptId, CallId, JobId, WorkerId};
use queue::Queue;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use workers::Workers;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum SchedulerEvent {
    WorkerJoined(WorkerId, Box<WorkerInfo>),
    WorkerLost(WorkerId),
    /// Asks for the cluster's size, once it has a worker.
    Measure(JobId),
    PlaceCall(CallId),
    Request {
        attempt: AttemptId,
        retry: bool,
        places: Box<[Place]>,
    },
    Withdraw(AttemptId),
    Release(JobId, WorkerId),
    /// Drops the job's requests and frees its slots.
    CloseJob(JobId),
    /// Deferred, so that it chooses among all the requests and slots that came together.
    Match,
}

/// Where an attempt would like to run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Worker(WorkerId),
    Host(Arc<str>),
}

/// A worker, as jobs know it.
pub(crate) struct Contact {
    pub(crate) worker: WorkerId,
    pub(crate) address: Arc<str>,
}

#[derive(Default)]
struct Demand {
    queue: Queue,
    /// Every worker that the job has been given, with the slots that it holds there.
    held: BTreeMap<WorkerId, u32>,
    total_held: u32,
    last_grant: u64,
    /// What waits for the first worker.
    wants_size: bool,
    calls: Vec<(u32, Option<u64>)>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    workers: Workers,
    jobs: BTreeMap<JobId, Demand>,
    /// Jobs with requests, most deserving first.
    turns: BTreeSet<(u32, u64, JobId)>,
    grants: u64,
    match_queued: bool,
}

impl Demand {
    fn turn(&self, job: JobId) -> Option<(u32, u64, JobId)> {
        (!self.queue.is_empty()).then_some((self.total_held, self.last_grant, job))
    }
}

impl Scheduler {
    pub(crate) fn handle(
        &mut self,
        event: SchedulerEvent,
        cause: Option<u64>,
        now_ms: u64,
        out: &mut Outbox,
    ) {
        match event {
            SchedulerEvent::WorkerJoined(worker, info) => {
                let first = self.workers.is_empty();
                self.workers.add(worker, *info, now_ms);
                if first {
                    let jobs: Vec<_> = self.jobs.keys().copied().collect();
                    jobs.into_iter().for_each(|job| self.serve_waiting(job, out));
                }
            }
            SchedulerEvent::WorkerLost(worker) => {
                for job in self.workers.remove(worker) {
                    self.edit(job, |demand| {
                        demand.total_held -= demand.held.remove(&worker).unwrap_or(0);
                    });
                    out.tell(Event::Job(job, InJob::WorkerLost(worker)));
                }
            }
            SchedulerEvent::Measure(job) => {
                self.jobs.entry(job).or_default().wants_size = true;
                self.serve_waiting(job, out);
            }
            SchedulerEvent::PlaceCall(CallId { job, number }) => {
                self.jobs.entry(job).or_default().calls.push((number, cause));
                self.serve_waiting(job, out);
            }
            SchedulerEvent::Request { attempt, retry, places } => {
                self.edit(attempt.task.job, |job| job.queue.add(attempt, retry, places, cause));
            }
            SchedulerEvent::Withdraw(attempt) => {
                self.edit(attempt.task.job, |demand| demand.queue.withdraw(attempt));
            }
            SchedulerEvent::Release(job, worker) => self.release(job, worker),
            SchedulerEvent::CloseJob(job) => self.close(job),
            SchedulerEvent::Match => {
                self.match_queued = false;
                while self.grant_one(out).is_some() {}
            }
        }
        if !self.match_queued && !self.turns.is_empty() && self.workers.has_free_slot() {
            self.match_queued = true;
            out.deferred.push(Event::Scheduler(SchedulerEvent::Match));
        }
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        self.workers.statuses()
    }

    pub(crate) fn waiting_for(&self, job: JobId) -> Option<&'static str> {
        let demand = self.jobs.get(&job)?;
        let wants_slot = !demand.queue.is_empty();
        if self.workers.is_empty() {
            let wants_worker = wants_slot || demand.wants_size || !demand.calls.is_empty();
            return wants_worker.then_some("a worker to join");
        }
        let starved = wants_slot && demand.total_held == 0 && !self.workers.has_free_slot();
        starved.then_some("a free slot")
    }

    /// Changes a job's demand, and with it the job's place in line.
    fn edit<T>(&mut self, job: JobId, change: impl FnOnce(&mut Demand) -> T) -> T {
        let demand = self.jobs.entry(job).or_default();
        let before = demand.turn(job);
        let result = change(demand);
        let after = demand.turn(job);
        if before != after {
            if let Some(before) = before {
                self.turns.remove(&before);
            }
            self.turns.extend(after);
        }
        result
    }

    fn serve_waiting(&mut self, job: JobId, out: &mut Outbox) {
        let Some(demand) = self.jobs.get_mut(&job).filter(|_| !self.workers.is_empty()) else {
            return;
        };
        if std::mem::take(&mut demand.wants_size) {
            out.tell(Event::job(job, JobEvent::Measured(self.workers.total_slots())));
        }
        for (number, cause) in demand.calls.drain(..) {
            let contact = self.workers.next_for_call(job);
            demand.held.entry(contact.worker).or_default();
            let event = Event::Job(job, InJob::Call(CallEvent::Placed(number, contact)));
            out.events.push(Envelope { event, cause });
        }
    }

    fn grant_one(&mut self, out: &mut Outbox) -> Option<()> {
        let &(_, _, job) = self.turns.first()?;
        let (rank, worker) = self.jobs.get(&job)?.queue.choose(&self.workers)?;
        self.grants += 1;
        let grant = self.grants;
        let (attempt, cause) = self.edit(job, |demand| {
            *demand.held.entry(worker).or_default() += 1;
            demand.total_held += 1;
            demand.last_grant = grant;
            demand.queue.take(rank)
        })?;
        let contact = self.workers.occupy(worker, job);
        let event = Event::attempt(attempt, AttemptEvent::Granted(contact));
        out.events.push(Envelope { event, cause });
        Some(())
    }

    /// The slot may already have gone with its worker.
    fn release(&mut self, job: JobId, worker: WorkerId) {
        let was_held = self.edit(job, |demand| {
            let held = demand.held.get_mut(&worker).filter(|held| **held > 0)?;
            *held -= 1;
            demand.total_held -= 1;
            Some(())
        });
        if was_held.is_some() {
            self.workers.vacate(worker, 1);
        }
    }

    fn close(&mut self, job: JobId) {
        let Some(demand) = self.jobs.remove(&job) else { return };
        if let Some(turn) = demand.turn(job) {
            self.turns.remove(&turn);
        }
        for (worker, slots) in demand.held {
            self.workers.vacate(worker, slots);
            self.workers.forget_job(worker, job);
        }
    }
}
