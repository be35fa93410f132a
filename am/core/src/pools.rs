//! Keeps each tenant's dedicated workers apart from all others, by giving them a scheduler of their own.
//!
//! A job and a worker are each in one pool for life, so no placement, call or standby crosses pools.

use crate::ConvoyPolicy;
use crate::event::Outbox;
use crate::scheduler::{Scheduler, SchedulerEvent};
use heddle_proto::control::{ToWorker, WorkerInfo};
use heddle_proto::status::WorkerStatus;
use heddle_proto::tenancy::{Quotas, TenantName};
use heddle_proto::{JobId, WorkerId};
use std::collections::BTreeMap;

pub(crate) struct Pools {
    shared: Scheduler,
    dedicated: BTreeMap<TenantName, Scheduler>,
    /// Every job that has not ended, with the tenant whose workers it runs on.
    jobs: BTreeMap<JobId, Option<TenantName>>,
    /// Later than those in the tenant's plans.
    quotas: BTreeMap<TenantName, Quotas>,
}

impl Pools {
    pub(crate) fn new(convoys: ConvoyPolicy) -> Self {
        let (dedicated, jobs, quotas) = Default::default();
        Self { shared: Scheduler::shared(convoys), dedicated, jobs, quotas }
    }

    pub(crate) fn handle(
        &mut self,
        mut event: SchedulerEvent,
        cause: Option<u64>,
        now_ms: u64,
        out: &mut Outbox,
    ) {
        use SchedulerEvent::*;
        let pool = match &mut event {
            Enroll(job, tenancy) => {
                if let Some((name, quotas)) = &mut tenancy.tenant {
                    *quotas = self.quotas.get(name).copied().unwrap_or(*quotas);
                }
                self.jobs.entry(*job).or_insert(tenancy.pool.clone()).clone()
            }
            Leave(job) => self.jobs.remove(job).flatten(),
            WorkerJoined(worker, info) => {
                self.disown_strangers(*worker, info, out);
                info.tenant.clone()
            }
            Supersede(_, pool) => pool.clone(),
            WorkerLost(worker) | Duty(worker, _) => {
                let mut pools = self.dedicated.iter();
                pools.find(|(_, pool)| pool.has_worker(*worker)).map(|(name, _)| name.clone())
            }
            Quotas(tenant, quotas) => {
                self.quotas.insert(tenant.clone(), **quotas);
                if let Some(own) = self.dedicated.get_mut(tenant) {
                    own.handle(Quotas(tenant.clone(), quotas.clone()), cause, now_ms, out);
                }
                None
            }
            // A worker of any pool may have brought back data of a job that has ended.
            CloseJob(job) if !self.jobs.contains_key(job) => {
                for pool in self.dedicated.values_mut().filter(|pool| pool.has_job(*job)) {
                    pool.handle(CloseJob(*job), cause, now_ms, out);
                }
                None
            }
            Publish(pool) | Match(pool) => pool.clone(),
            // A dedicated pool has one tenant, and so nothing to take back.
            Rebalance => None,
            _ if self.dedicated.is_empty() => None,
            Subscribe(job)
            | OpenJob(job, _)
            | RequestGroup(job, ..)
            | WithdrawGroup(job, _)
            | Prefer(job, ..)
            | Release(job, _)
            | LeaveConvoy(job, ..)
            | Blacklist(job, _)
            | CheckPatience(job)
            | CloseJob(job)
            | ResetJob(job)
            | Reserve(job, _) => self.pool_of(*job).cloned(),
            PlaceCall(call, _) => self.pool_of(call.job).cloned(),
            Request { attempt, .. } | Withdraw(attempt) | Relax(attempt) => {
                self.pool_of(attempt.task.job).cloned()
            }
        };
        let scheduler = match pool {
            None => &mut self.shared,
            Some(name) => {
                self.dedicated.entry(name).or_insert_with_key(|it| self.shared.dedicated_to(it))
            }
        };
        scheduler.handle(event, cause, now_ms, out);
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        let mut all = Vec::from_iter(self.all().flat_map(Scheduler::workers));
        all.sort_by_key(|worker| worker.id);
        all
    }

    pub(crate) fn waiting_for(&self, job: JobId) -> Option<String> {
        let pool = self.pool_of(job).map_or(Some(&self.shared), |name| self.dedicated.get(name));
        pool?.waiting_for(job)
    }

    pub(crate) fn slots_held(&self) -> BTreeMap<Option<TenantName>, u32> {
        let mut held = BTreeMap::new();
        for (tenant, slots) in self.all().flat_map(Scheduler::slots_held) {
            *held.entry(tenant).or_default() += slots;
        }
        held
    }

    fn all(&self) -> impl Iterator<Item = &Scheduler> {
        [&self.shared].into_iter().chain(self.dedicated.values())
    }

    fn pool_of(&self, job: JobId) -> Option<&TenantName> {
        self.jobs.get(&job)?.as_ref()
    }

    /// Naming a job of another pool gets a worker what naming one that has ended would.
    fn disown_strangers(&self, worker: WorkerId, info: &mut WorkerInfo, out: &mut Outbox) {
        let is_strange = |job| self.jobs.get(&job).is_some_and(|pool| *pool != info.tenant);
        for job in info.jobs.extract_if(.., |job| is_strange(*job)) {
            out.send(worker, ToWorker::CloseJob(job));
        }
        for (job, _) in info.copies.extract_if(.., |(job, _)| is_strange(*job)) {
            out.send(worker, ToWorker::DropCopies(job));
        }
    }
}
