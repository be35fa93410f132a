//! Hands out slots to attempts and workers to calls.
//!
//! A free slot goes to the tenant that is furthest from its share. Of its jobs it goes to the one
//! with the highest priority, and among equals to the one that holds the fewest. Within the job it
//! goes to an attempt that prefers it, if there is one. Only retries and copies let a free slot
//! pass. A region's slots are granted all at once, and free slots are kept for it while the rest
//! are sure to come.

mod accounts;
mod convoys;
mod demand;
mod groups;
mod matching;
mod preemption;
mod queue;
mod reservations;
mod roster;
mod workers;

use crate::api::Purpose;
use crate::event::{Envelope, Event, InJob, Outbox};
use crate::machine::{CallEvent, JobEvent, StreamEvent};
use crate::{ConvoyPolicy, limits};
use accounts::{ADMIN, AccountId, Accounts};
use demand::Demand;
pub(crate) use groups::{Group, Wishes};
use heddle_proto::control::{Location, WorkerInfo};
use heddle_proto::plan::{JobPlan, JobPolicy};
use heddle_proto::status::{Duty, WorkerStatus};
use heddle_proto::tenancy::{Quotas, TenantName};
use heddle_proto::{AttemptId, CallId, JobId, WorkerId};
use reservations::Reservation;
pub(crate) use reservations::Shares;
pub(crate) use roster::{Peer, Roster};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use workers::Workers;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum SchedulerEvent {
    /// Comes before any other event about the job, and again when it has a new plan.
    Enroll(JobId, Box<Tenancy>),
    /// The job has no more to ask.
    Leave(JobId),
    Quotas(TenantName, Box<Quotas>),
    /// Looks for lent slots that should be taken back.
    Rebalance,
    /// The worker with this instance is joining this pool again, so its earlier registration is over.
    Supersede(u64, Pool),
    WorkerJoined(WorkerId, Box<WorkerInfo>),
    WorkerLost(WorkerId),
    Duty(WorkerId, Duty),
    /// Until it is closed, the job is to have a roster, and another at each change.
    Subscribe(JobId),
    /// Deferred, so that one roster tells of many changes.
    Publish(Pool),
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
    /// An attempt of the convoy with this number has ended. The last frees the slot.
    LeaveConvoy(JobId, WorkerId, u64),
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
    Match(Pool),
}

/// The tenant that some workers are dedicated to, or none for the shared ones.
pub(crate) type Pool = Option<TenantName>;

/// Whose a job is, and what each of its slots counts for.
pub(crate) struct Tenancy {
    pub(crate) tenant: Option<(TenantName, Quotas)>,
    pub(crate) pool: Pool,
    slot_memory: u64,
}

impl SchedulerEvent {
    /// For an attempt that was granted a slot, and is not of a region.
    pub(crate) fn vacate(job: JobId, worker: WorkerId, convoy: Option<u64>) -> Self {
        convoy.map_or(Self::Release(job, worker), |number| Self::LeaveConvoy(job, worker, number))
    }

    pub(crate) fn enroll(job: JobId, plan: &JobPlan) -> Self {
        let tenant = plan.owner.as_ref().map(|owner| (owner.name.clone(), owner.quotas));
        let slot_memory = if tenant.is_some() { plan.slot_memory() } else { 0 };
        Self::Enroll(job, Box::new(Tenancy { tenant, pool: plan.pool().cloned(), slot_memory }))
    }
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
    pool: Pool,
    convoys: ConvoyPolicy,
    workers: Workers,
    jobs: BTreeMap<JobId, Demand>,
    accounts: Accounts,
    /// Tenants' jobs, each with the memory of one of its slots.
    enrolled: BTreeMap<JobId, (AccountId, u64)>,
    rebalance_due: bool,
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
    pub(crate) fn shared(convoys: ConvoyPolicy) -> Self {
        Self { convoys, ..Self::default() }
    }

    /// One like this, for other workers.
    pub(crate) fn dedicated_to(&self, tenant: &TenantName) -> Self {
        Self { pool: Some(tenant.clone()), ..Self::shared(self.convoys) }
    }

    pub(crate) fn handle(
        &mut self,
        event: SchedulerEvent,
        cause: Option<u64>,
        now_ms: u64,
        out: &mut Outbox,
    ) {
        self.now_ms = now_ms;
        match event {
            SchedulerEvent::Enroll(job, tenancy) => self.enroll(job, *tenancy, out),
            SchedulerEvent::Leave(job) => {
                self.close(job, out);
                self.enrolled.remove(&job);
            }
            SchedulerEvent::Quotas(tenant, quotas) => self.set_quotas(&tenant, *quotas, out),
            SchedulerEvent::Rebalance => self.rebalance(out),
            SchedulerEvent::Supersede(instance, _) => {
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
            SchedulerEvent::Publish(_) => self.publish(out),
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
                self.refuse_if_over_quota(job, group.slots, out);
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
            SchedulerEvent::LeaveConvoy(job, worker, number) => {
                let demand = self.jobs.get_mut(&job);
                if !demand.is_some_and(|it| it.convoys.leave(number, now_ms, self.convoys)) {
                    return;
                }
                self.release(job, worker, out);
            }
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
            SchedulerEvent::Match(_) => {
                self.match_queued = false;
                return self.grant_all(out);
            }
        }
        self.serve_reservations(out);
        self.rebalance_soon(out);
        let is_wanted = || self.accounts.waiting().next().is_some();
        if !self.match_queued && self.workers.has_free_slot() && is_wanted() {
            self.match_queued = true;
            out.deferred.push(Event::Scheduler(SchedulerEvent::Match(self.pool.clone())));
        }
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        self.workers.statuses(&self.pool, |worker| {
            self.reservations.values().filter_map(|it| it.spare.get(&worker)).sum()
        })
    }

    pub(crate) fn has_worker(&self, worker: WorkerId) -> bool {
        self.workers.contains(worker)
    }

    pub(crate) fn has_job(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    pub(crate) fn slots_held(&self) -> impl Iterator<Item = (Option<TenantName>, u32)> {
        self.accounts.active().map(|(_, account)| (account.name.clone(), account.load.held as u32))
    }

    pub(crate) fn waiting_for(&self, job: JobId) -> Option<String> {
        let demand = self.jobs.get(&job)?;
        if self.workers.is_empty() {
            let whose = self.pool.as_ref().map(|name| format!(" of tenant `{name}`"));
            let whose = whose.unwrap_or_default();
            return demand.is_starved().then(|| format!("a worker{whose} to join"));
        }
        if let shortage @ Some(_) = self.shortage(demand) {
            return shortage;
        }
        let (account, slots) = (&self.accounts[demand.account], demand.next_slots());
        if let Some(quota) =
            account.obstacle(slots, demand.slot_memory).filter(|_| demand.wants_slots())
        {
            return Some(format!("room in its tenant's `{quota}` quota"));
        }
        if !demand.is_starved() {
            return None;
        }
        Some(match demand.groups.values().next() {
            Some(_) if slots > 1 && !self.may_save(demand.account, slots) => {
                format!("{slots} idle slots at once, as that is more than its tenant's share")
            }
            Some(_) if slots > 1 => format!("{slots} free slots at once"),
            None if self.workers.has_free_slot() && demand.choose(&self.workers).is_none() => {
                "a free slot on a worker where it has not failed".to_owned()
            }
            None if self.workers.has_free_slot() && !self.is_saving => return None,
            Some(_) | None => "a free slot".to_owned(),
        })
    }

    fn enroll(&mut self, job: JobId, tenancy: Tenancy, out: &mut Outbox) {
        if let Tenancy { tenant: Some((name, quotas)), slot_memory, .. } = tenancy {
            self.enrolled.insert(job, (self.accounts.open(name, quotas), slot_memory));
            self.edit(job, out, |demand| demand.slot_memory = slot_memory);
        }
    }

    fn account_of(&self, job: JobId) -> AccountId {
        self.enrolled.get(&job).map_or(ADMIN, |&(account, _)| account)
    }

    /// Changes a job's demand, and with it the job's place in line and its patience.
    fn edit<T>(
        &mut self,
        job: JobId,
        out: &mut Outbox,
        change: impl FnOnce(&mut Demand) -> T,
    ) -> T {
        let demand = self.jobs.entry(job).or_insert_with(|| {
            let (account, slot_memory) = self.enrolled.get(&job).copied().unwrap_or((ADMIN, 0));
            Demand { account, slot_memory, ..Demand::default() }
        });
        let (before, load) = (demand.turn(job), demand.load());
        let result = change(demand);
        let after = demand.turn(job);
        if before != after {
            let turns = &mut self.accounts[demand.account].turns;
            if let Some(before) = before {
                turns.remove(&before);
            }
            turns.extend(after);
        }
        self.accounts.replace(demand.account, load, demand.load(), self.now_ms);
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
            self.edit(job, out, |demand| _ = demand.held.entry(worker).or_default());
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
            let Demand { account, slot_memory, .. } = self.jobs[&job];
            let allowed = self.accounts[account].most_slots(slot_memory).max(1);
            out.tell(Event::job(job, JobEvent::Measured(self.workers.total_slots().min(allowed))));
        }
        for (number, avoid, cause) in calls {
            let contact = self.workers.next_for_call(job, &avoid);
            self.edit(job, out, |demand| _ = demand.held.entry(contact.worker).or_default());
            let event = Event::Job(job, InJob::Call(CallEvent::Placed(number, contact)));
            out.events.push(Envelope { event, cause });
        }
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
            self.accounts[demand.account].turns.remove(&turn);
        }
        self.accounts.replace(demand.account, demand.load(), Default::default(), self.now_ms);
        for (worker, slots) in demand.held {
            self.workers.vacate(worker, slots);
            self.workers.forget_job(worker, job);
        }
    }
}
