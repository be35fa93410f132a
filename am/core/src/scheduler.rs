//! Hands out slots to attempts and workers to calls.
//!
//! A free slot goes to the job with the highest priority, and among equals to the one that holds
//! the fewest. Within the job it goes to an attempt that prefers it, if there is one. Only retries
//! and copies let a free slot pass. A region's slots are granted all at once, and free slots are
//! kept for it while the rest are sure to come.

mod demand;
mod groups;
mod queue;
mod reservations;
mod roster;
mod workers;

use crate::api::Purpose;
use crate::event::{Envelope, Event, InJob, Outbox};
use crate::limits;
use crate::machine::{AttemptEvent, CallEvent, JobEvent, StreamEvent};
use demand::{Demand, Turn};
pub(crate) use groups::Group;
use groups::Prospect;
pub(crate) use groups::Wishes;
use heddle_proto::control::{Location, WorkerInfo};
use heddle_proto::plan::JobPolicy;
use heddle_proto::status::{Duty, WorkerStatus};
use heddle_proto::{AttemptId, CallId, JobId, WorkerId};
use reservations::Reservation;
pub(crate) use reservations::Shares;
pub(crate) use roster::{Peer, Roster};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use workers::Workers;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum SchedulerEvent {
    /// The worker with this instance is joining again, so its earlier registration is over.
    Supersede(u64),
    WorkerJoined(WorkerId, Box<WorkerInfo>),
    WorkerLost(WorkerId),
    Duty(WorkerId, Duty),
    /// Until it is closed, the job is to have a roster, and another at each change.
    Subscribe(JobId),
    /// Deferred, so that one roster tells of many changes.
    Publish,
    /// Answered with the cluster's size, once it has a worker.
    OpenJob(JobId, Box<JobPolicy>),
    /// If it can, on none of these workers.
    PlaceCall(CallId, Box<[WorkerId]>),
    Request {
        attempt: AttemptId,
        claim: Claim,
        places: Box<[Place]>,
    },
    Withdraw(AttemptId),
    /// Under this number.
    RequestGroup(JobId, u64, Group),
    WithdrawGroup(JobId, u64),
    /// Replaces the group's wishes, if it still waits.
    Prefer(JobId, u64, Wishes),
    /// The retry has waited long enough for another worker.
    Relax(AttemptId),
    Release(JobId, WorkerId),
    Blacklist(JobId, WorkerId),
    /// Tells the job if its slot timeout has passed.
    CheckPatience(JobId),
    /// Drops the job's requests and frees its slots.
    CloseJob(JobId),
    /// The same, but for its reservation.
    ResetJob(JobId),
    /// The job is to have at least these slots, in use or not, as soon as they are free.
    Reserve(JobId, Shares),
    /// Deferred, so that it chooses among all the requests and slots that came together.
    Match,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Claim {
    First,
    /// It goes first, and for a while waits for a worker other than these, on which it has failed.
    Retry(Box<[WorkerId]>),
    /// It goes last of its vertex, and never to the worker of the attempt that it copies.
    Copy(WorkerId),
}

/// Where an attempt would like to run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Worker(WorkerId),
    Host(Arc<str>),
}

/// A worker, as jobs know it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Contact {
    pub(crate) worker: WorkerId,
    pub(crate) address: Arc<str>,
    pub(crate) instance: u64,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    workers: Workers,
    jobs: BTreeMap<JobId, Demand>,
    /// Of the jobs that have requests.
    turns: BTreeSet<Turn>,
    grants: u64,
    match_queued: bool,
    reservations: BTreeMap<JobId, Reservation>,
    subscribers: BTreeSet<JobId>,
    publish_queued: bool,
    /// The free slots are being kept for a group.
    is_saving: bool,
    now_ms: u64,
}

impl Contact {
    /// Of what the attempt with this number left on the worker.
    pub(crate) fn location(&self, attempt: u32) -> Location {
        let Self { worker, address, instance } = self.clone();
        Location { attempt, worker, instance, address }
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
        self.now_ms = now_ms;
        match event {
            SchedulerEvent::Supersede(instance) => {
                self.workers.with_instance(instance).into_iter().for_each(|it| self.lose(it, out));
            }
            SchedulerEvent::WorkerJoined(worker, info) => self.welcome(worker, &info, out),
            SchedulerEvent::WorkerLost(worker) => self.lose(worker, out),
            SchedulerEvent::Duty(worker, duty) => {
                if self.workers.set_duty(worker, duty) {
                    self.publish_soon(out);
                }
            }
            SchedulerEvent::Subscribe(job) => {
                self.subscribers.insert(job);
                self.publish_soon(out);
            }
            SchedulerEvent::Publish => self.publish(out),
            SchedulerEvent::OpenJob(job, policy) => {
                self.edit(job, out, |demand| {
                    (demand.policy, demand.wants_size) = (*policy, true);
                    (demand.starved_since_ms, demand.is_endless) = (None, false);
                });
                self.serve_waiting(job, out);
            }
            SchedulerEvent::PlaceCall(CallId { job, number }, avoid) => {
                self.edit(job, out, |demand| demand.calls.push((number, avoid, cause)));
                self.serve_waiting(job, out);
            }
            SchedulerEvent::Request { attempt, claim, places } => {
                if matches!(claim, Claim::Retry(_)) {
                    let purpose = Purpose::Relax(attempt);
                    out.start_timer(attempt.task.job, limits::RETRY_PATIENCE_MS, purpose);
                }
                self.edit(attempt.task.job, out, |it| it.queue.add(attempt, claim, places, cause));
            }
            SchedulerEvent::Withdraw(attempt) => {
                self.edit(attempt.task.job, out, |demand| demand.queue.withdraw(attempt));
            }
            SchedulerEvent::RequestGroup(job, number, group) => {
                self.edit(job, out, |demand| demand.groups.insert(number, (group, cause)));
            }
            SchedulerEvent::WithdrawGroup(job, number) => {
                self.edit(job, out, |demand| demand.groups.remove(&number));
            }
            SchedulerEvent::Prefer(job, number, wishes) => {
                let found = self.jobs.get_mut(&job).and_then(|it| it.groups.get_mut(&number));
                if let Some((group, _)) = found {
                    group.wishes = wishes;
                }
            }
            SchedulerEvent::Relax(attempt) => {
                self.jobs
                    .get_mut(&attempt.task.job)
                    .into_iter()
                    .for_each(|it| it.queue.relax(attempt));
            }
            SchedulerEvent::Release(job, worker) => self.release(job, worker, out),
            SchedulerEvent::Blacklist(job, worker) => {
                let demand = self.jobs.get_mut(&job).filter(|it| it.held.contains_key(&worker));
                if let Some(demand) = demand
                    && demand.blacklist.insert(worker)
                    && demand.heeds_blacklist(&self.workers)
                {
                    out.deferred.push(Event::Job(job, InJob::Blacklisted(worker)));
                }
            }
            SchedulerEvent::CheckPatience(job) => self.check_patience(job, out),
            SchedulerEvent::CloseJob(job) => {
                self.reserve(job, Shares::new(), out);
                self.close(job, out);
            }
            SchedulerEvent::ResetJob(job) => self.close(job, out),
            SchedulerEvent::Reserve(job, wanted) => self.reserve(job, wanted, out),
            SchedulerEvent::Match => {
                self.match_queued = false;
                return self.grant_all(out);
            }
        }
        self.serve_reservations(out);
        if !self.match_queued && !self.turns.is_empty() && self.workers.has_free_slot() {
            self.match_queued = true;
            out.deferred.push(Event::Scheduler(SchedulerEvent::Match));
        }
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        self.workers.statuses(|worker| {
            self.reservations.values().filter_map(|it| it.spare.get(&worker)).sum()
        })
    }

    pub(crate) fn waiting_for(&self, job: JobId) -> Option<String> {
        let demand = self.jobs.get(&job)?;
        if self.workers.is_empty() {
            return demand.is_starved().then(|| "a worker to join".to_owned());
        }
        if let shortage @ Some(_) = self.shortage(demand) {
            return shortage;
        }
        if !demand.is_starved() {
            return None;
        }
        Some(match demand.groups.values().next() {
            Some((group, _)) if group.slots > 1 => format!("{} free slots at once", group.slots),
            None if self.workers.has_free_slot() && demand.choose(&self.workers).is_none() => {
                "a free slot on a worker where it has not failed".to_owned()
            }
            None if self.workers.has_free_slot() && !self.is_saving => return None,
            Some(_) | None => "a free slot".to_owned(),
        })
    }

    /// Changes a job's demand, and with it the job's place in line and its patience.
    fn edit<T>(
        &mut self,
        job: JobId,
        out: &mut Outbox,
        change: impl FnOnce(&mut Demand) -> T,
    ) -> T {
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
        let since_ms = demand.starved_since_ms.unwrap_or(self.now_ms);
        demand.starved_since_ms = demand.is_starved().then_some(since_ms);
        if let Some(timeout_ms) = demand.policy.slot_timeout_ms.filter(|_| demand.is_starved())
            && !std::mem::replace(&mut demand.timer_runs, true)
        {
            let left_ms = (since_ms + timeout_ms).saturating_sub(self.now_ms);
            out.start_timer(job, left_ms, Purpose::SlotTimeout);
        }
        result
    }

    fn check_patience(&mut self, job: JobId, out: &mut Outbox) {
        let Some(demand) = self.jobs.get_mut(&job) else { return };
        demand.timer_runs = false;
        let wait = demand.starved_since_ms.zip(demand.policy.slot_timeout_ms);
        if wait.is_some_and(|(since_ms, timeout_ms)| self.now_ms >= since_ms + timeout_ms) {
            let shortage = self.shortage(&self.jobs[&job]).map(String::into_boxed_str);
            out.tell(Event::job(job, JobEvent::SlotsTimedOut(shortage)));
        } else {
            self.edit(job, out, |_| ());
        }
    }

    fn welcome(&mut self, worker: WorkerId, info: &WorkerInfo, out: &mut Outbox) {
        let is_first = self.workers.is_empty();
        self.workers.add(worker, info, self.now_ms);
        self.publish_soon(out);
        for (job, holdings) in &info.copies {
            let news = StreamEvent::Holds(worker, holdings.clone());
            out.tell(Event::job(*job, JobEvent::Stream(news)));
        }
        for &job in &info.jobs {
            self.jobs.entry(job).or_default().held.entry(worker).or_default();
            out.tell(Event::Job(job, InJob::WorkerBack(self.workers.introduce(worker, job))));
        }
        if is_first {
            let jobs: Vec<_> = self.jobs.keys().copied().collect();
            jobs.into_iter().for_each(|job| self.serve_waiting(job, out));
        }
    }

    fn lose(&mut self, worker: WorkerId, out: &mut Outbox) {
        self.publish_soon(out);
        for job in self.workers.remove(worker) {
            self.edit(job, out, |demand| {
                demand.total_held -= demand.held.remove(&worker).unwrap_or(0);
                demand.blacklist.remove(&worker);
            });
            out.tell(Event::Job(job, InJob::WorkerLost(worker)));
        }
    }

    fn serve_waiting(&mut self, job: JobId, out: &mut Outbox) {
        if self.workers.is_empty() {
            return;
        }
        let (wants_size, calls) = self.edit(job, out, |demand| {
            (std::mem::take(&mut demand.wants_size), std::mem::take(&mut demand.calls))
        });
        if wants_size {
            out.tell(Event::job(job, JobEvent::Measured(self.workers.total_slots())));
        }
        for (number, avoid, cause) in calls {
            let contact = self.workers.next_for_call(job, &avoid);
            self.jobs.entry(job).or_default().held.entry(contact.worker).or_default();
            let event = Event::Job(job, InJob::Call(CallEvent::Placed(number, contact)));
            out.events.push(Envelope { event, cause });
        }
    }

    /// A grant only moves its job back in line, so one that can use no free slot is passed once.
    fn grant_all(&mut self, out: &mut Outbox) {
        let mut passed = Bound::Unbounded;
        self.is_saving = false;
        while self.workers.has_free_slot()
            && let Some(&turn) = self.turns.range((passed, Bound::Unbounded)).next()
        {
            match self.grant_group(turn.3, out) {
                Prospect::Granted => {}
                Prospect::InTime => return self.is_saving = true,
                Prospect::Remote if self.grant_one(turn.3, out).is_some() => {}
                Prospect::Remote => passed = Bound::Excluded(turn),
            }
        }
    }

    fn grant_one(&mut self, job: JobId, out: &mut Outbox) -> Option<()> {
        let (rank, worker) = self.jobs.get(&job)?.choose(&self.workers)?;
        self.grants += 1;
        let grant = self.grants;
        let (attempt, cause) = self.edit(job, out, |demand| {
            demand.hold(worker, grant);
            demand.queue.take(rank)
        })?;
        let contact = self.workers.occupy(worker, job);
        let event = Event::attempt(attempt, AttemptEvent::Granted(contact));
        out.events.push(Envelope { event, cause });
        Some(())
    }

    /// The slot may already have gone with its worker.
    fn release(&mut self, job: JobId, worker: WorkerId, out: &mut Outbox) {
        let was_held = self.edit(job, out, |demand| {
            let held = demand.held.get_mut(&worker).filter(|held| **held > 0)?;
            *held -= 1;
            demand.total_held -= 1;
            Some(demand.is_endless)
        });
        if let Some(is_endless) = was_held {
            self.workers.vacate(worker, 1);
            if is_endless {
                self.publish_soon(out);
            }
        }
    }

    fn close(&mut self, job: JobId, out: &mut Outbox) {
        if self.subscribers.remove(&job) {
            self.publish_soon(out);
        }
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
