//! Holds tenants' jobs to what their tenant may do now, and keeps the books on them.

use crate::access::Caller;
use crate::engine::now_ms;
use crate::shell::Shell;
use heddle_am_core::Input;
use heddle_net::Role;
use heddle_proto::control::ToWorker;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::WorkerStatus;
use heddle_proto::tenancy::{Tenant, TenantName, TenantUsage, Use};
use heddle_proto::{Code, Failure, JobId, WorkerId};
use std::sync::Arc;
use std::time::Duration;

const ROUND: Duration = Duration::from_secs(1);
const ROUNDS_PER_USAGE_WRITE: u64 = 10;

/// Whether the tenant, as it stands, may go on with a plan that it once was allowed.
pub(crate) fn check_still_allowed(plan: &JobPlan, tenant: &Tenant) -> Result<(), Failure> {
    let Tenant { name, grants, .. } = tenant;
    if tenant.revoked {
        return Err(
            Failure::new(Code::NOT_ALLOWED, format!("the tenant `{name}` was revoked")).fatal()
        );
    }
    plan.check_grants(name, grants)?;
    // Workers go by the grants in the plan.
    let networks = plan.owner.iter().flat_map(|owner| &owner.grants.networks);
    match networks.filter(|_| !plan.http.hosts.is_empty()).find(|it| !grants.networks.contains(it))
    {
        None => Ok(()),
        Some(network) => {
            let problem = format!("the tenant `{name}` may no longer reach {network}");
            Err(Failure::new(Code::NOT_GRANTED, problem).fix("submit the job again").fatal())
        }
    }
}

impl Shell {
    /// Comes before the first request is served.
    pub(crate) fn announce_quotas(&self) {
        self.tenants.all().values().for_each(|tenant| self.announce(tenant));
    }

    pub(crate) fn announce(&self, tenant: &Tenant) {
        self.engine.push(Input::Quotas { tenant: tenant.name.clone(), quotas: tenant.quotas });
        for worker in self.workers.of_pool(Some(&tenant.name)) {
            self.workers.send(worker, peers(tenant));
        }
    }

    pub(crate) async fn keep_watch(self: Arc<Self>) {
        let mut changes = self.tenants.changes();
        let watching = async {
            for round in 1.. {
                _ = tokio::time::timeout(ROUND, changes.changed()).await;
                self.expel_the_disallowed();
                self.profiles.drop_stale();
                if self.reign.lease.is_held() {
                    self.write_books(round % ROUNDS_PER_USAGE_WRITE == 0).await;
                }
            }
        };
        self.engine.halt().interrupt(watching).await;
    }

    pub(crate) async fn write_books(&self, with_usage: bool) {
        let mut written = self.audit.flush().await;
        if with_usage {
            written = written.and(self.usage.flush().await);
        }
        written.unwrap_or_else(|failure| self.store.warn(&failure));
    }

    /// It is done again each round, since a job that is not running cannot be expelled.
    fn expel_the_disallowed(&self) {
        let register = self.tenants.all();
        for (job, tenant, plans) in self.jobs.unvetted(&register) {
            match plans.iter().try_for_each(|plan| check_still_allowed(plan, &tenant)) {
                Ok(()) => self.jobs.set_vetted(job, tenant.revision),
                Err(failure) => self.engine.push(Input::Expel { job, failure }),
            }
        }
    }

    pub(crate) fn count_use(&self, worker: WorkerId, job: JobId, used: Use) {
        let Some(owner) = self.jobs.owner(job) else { return };
        let tenant = owner.and_then(|name| self.tenants.get(&name));
        // Its last report may cross its end, and need not say that all is let go.
        let used = if self.jobs.is_unfinished(job) { used } else { used.holding_nothing() };
        if let Some((job, failure)) = self.usage.add(tenant.as_deref(), job, worker, used) {
            self.engine.push(Input::Expel { job, failure });
        }
    }

    pub(crate) fn workers_for(&self, caller: &Caller) -> Result<Vec<WorkerStatus>, Failure> {
        let mut workers = self.engine.with_core(|core| core.workers())?;
        workers.retain(|it| it.tenant.is_none() || caller.sees(it.tenant.as_ref()));
        Ok(workers)
    }

    /// Of `scope`, or else of all.
    pub(crate) fn usage_of(&self, scope: Option<&TenantName>) -> Result<Vec<TenantUsage>, Failure> {
        let (slots, jobs) = (self.engine.with_core(|core| core.slots_held())?, self.jobs.counts());
        let register = self.tenants.all();
        let tenants = register.values().filter(|it| !it.observer).map(|it| Some(it.name.clone()));
        let accounts =
            [None].into_iter().chain(tenants).filter(|it| scope.is_none() || it.as_ref() == scope);
        let usage = accounts.map(|account| TenantUsage {
            jobs: jobs.get(&account).copied().unwrap_or(0),
            slots: slots.get(&account).copied().unwrap_or(0),
            storage_bytes: self.blobs.bytes_of(account.as_ref()),
            ..self.usage.of(account)
        });
        Ok(usage.collect())
    }
}

/// For the tenant's dedicated workers.
pub(crate) fn peers(tenant: &Tenant) -> ToWorker {
    let workers = tenant.credentials.iter().filter(|it| it.role == Role::Worker);
    let in_force = workers.filter(|it| it.expires_at_ms > now_ms());
    ToWorker::Peers(in_force.map(|it| (it.fingerprint.clone(), it.expires_at_ms)).collect())
}
