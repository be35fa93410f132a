//! Sums up what workers report of each job, by tenant, and says when a quota is passed.

use crate::engine::now_ms;
use crate::sealed::{self, Magic};
use crate::store::Store;
use heddle_proto::tenancy::{Tenant, TenantName, TenantUsage, Use};
use heddle_proto::units::format_size;
use heddle_proto::{Failure, JobId, WorkerId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) const FILE: &str = "usage";
const MAGIC: Magic = *b"HEDLUSED";
const DAY_MS: u64 = 86_400_000;

pub(crate) struct Usage {
    store: Store,
    /// With none for the admin.
    accounts: Mutex<BTreeMap<Option<TenantName>, Account>>,
    has_news: AtomicBool,
}

#[derive(Default, Serialize, Deserialize)]
struct Account {
    cpu_us: Total,
    output_bytes: Total,
    bytes_in: u64,
    bytes_out: u64,
    peak_memory_bytes: u64,
    /// The latest report of each job that holds anything on a worker.
    #[serde(skip)]
    held: HashMap<(JobId, WorkerId), Use>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Total {
    ever: u64,
    /// Since 1970.
    day: u64,
    that_day: u64,
}

impl Total {
    fn add(&mut self, amount: u64, day: u64) {
        let that_day = self.on(day).saturating_add(amount);
        *self = Self { ever: self.ever.saturating_add(amount), day, that_day };
    }

    fn on(self, day: u64) -> u64 {
        if self.day == day { self.that_day } else { 0 }
    }
}

impl Account {
    fn add(&mut self, job: JobId, worker: WorkerId, used: Use, day: u64) {
        self.cpu_us.add(used.cpu_us, day);
        self.output_bytes.add(used.output_bytes, day);
        self.bytes_in = self.bytes_in.saturating_add(used.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(used.bytes_out);
        self.held.remove(&(job, worker));
        let peak = self.holds(|it| it.memory_bytes).saturating_add(used.peak_memory_bytes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(peak);
        if used.memory_bytes | used.spill_bytes | used.state_bytes != 0 {
            self.held.insert((job, worker), used);
        }
    }

    fn holds(&self, bytes: fn(&Use) -> u64) -> u64 {
        self.held.values().map(bytes).fold(0, u64::saturating_add)
    }

    fn check_day(&self, Tenant { name, quotas, .. }: &Tenant, day: u64) -> Result<(), Failure> {
        let (cpu_ms, output) = (self.cpu_us.on(day) / 1000, self.output_bytes.on(day));
        let seconds = |ms: u64| format!("{:.1} s", ms as f64 / 1e3);
        if let Some(most) = quotas.cpu_ms.filter(|&most| cpu_ms >= most) {
            let problem = format!("its jobs have used {} of CPU time today (UTC)", seconds(cpu_ms));
            return Err(Failure::over_quota(name, "cpu", seconds(most), problem));
        }
        let Some(most) = quotas.output.filter(|&most| output > most) else { return Ok(()) };
        let problem = format!("its jobs have written {} today (UTC)", format_size(output));
        Err(Failure::over_quota(name, "output", format_size(most), problem))
    }

    /// The job that holds the most of something that the tenant holds too much of.
    fn hoarder(&self, Tenant { name, quotas, .. }: &Tenant) -> Option<(JobId, Failure)> {
        let spill: fn(&Use) -> u64 = |it| it.spill_bytes;
        let kinds = [("spill", quotas.spill, spill), ("state", quotas.state, |it| it.state_bytes)];
        kinds.into_iter().find_map(|(quota, most, bytes)| {
            let (most, all) = (most?, self.holds(bytes));
            let mut by_job = BTreeMap::<JobId, u64>::new();
            for (&(job, _), used) in self.held.iter().filter(|_| all > most) {
                let sum = by_job.entry(job).or_default();
                *sum = sum.saturating_add(bytes(used));
            }
            let (job, _) = by_job.into_iter().max_by_key(|&(_, bytes)| bytes)?;
            let problem = format!("its jobs have {} of {quota} on workers", format_size(all));
            Some((job, Failure::over_quota(name, quota, format_size(most), problem)))
        })
    }
}

fn today() -> u64 {
    now_ms() / DAY_MS
}

impl Usage {
    pub(crate) async fn open(store: Store) -> Result<Self, Failure> {
        let path = FILE.into();
        let file = store.persist(|| store.read(&path)).await?;
        let accounts = file.map(|file| sealed::decode(MAGIC, &file)).transpose();
        let accounts = accounts.map_err(|problem| {
            problem.explain(&store, &path).fix("restore it, or delete it to count from zero")
        })?;
        Ok(Self {
            store,
            accounts: Mutex::new(accounts.unwrap_or_default()),
            has_news: false.into(),
        })
    }

    /// Gives a job that must be stopped, if this takes its tenant over a quota.
    pub(crate) fn add(
        &self,
        tenant: Option<&Tenant>,
        job: JobId,
        worker: WorkerId,
        used: Use,
    ) -> Option<(JobId, Failure)> {
        let (mut accounts, day) = (self.accounts.lock(), today());
        let account = accounts.entry(tenant.map(|tenant| tenant.name.clone())).or_default();
        account.add(job, worker, used, day);
        self.has_news.store(true, Ordering::Relaxed);
        let tenant = tenant?;
        let spent = account.check_day(tenant, day).err().map(|failure| (job, failure));
        spent.or_else(|| account.hoarder(tenant))
    }

    /// Refuses if the tenant has used up what it may in a day.
    pub(crate) fn check_day(&self, tenant: &Tenant) -> Result<(), Failure> {
        let mut accounts = self.accounts.lock();
        accounts.entry(Some(tenant.name.clone())).or_default().check_day(tenant, today())
    }

    pub(crate) fn forget(&self, is_gone: impl Fn(JobId, WorkerId) -> bool) {
        for account in self.accounts.lock().values_mut() {
            account.held.retain(|&(job, worker), _| !is_gone(job, worker));
        }
    }

    /// All but its jobs, slots and storage.
    pub(crate) fn of(&self, tenant: Option<TenantName>) -> TenantUsage {
        let (accounts, day) = (self.accounts.lock(), today());
        let Some(account) = accounts.get(&tenant) else {
            return TenantUsage { tenant, ..TenantUsage::default() };
        };
        TenantUsage {
            cpu_ms: account.cpu_us.ever.div_ceil(1_000),
            cpu_ms_today: account.cpu_us.on(day).div_ceil(1_000),
            memory_bytes: account.holds(|it| it.memory_bytes),
            peak_memory_bytes: account.peak_memory_bytes,
            bytes_in: account.bytes_in,
            bytes_out: account.bytes_out,
            output_bytes: account.output_bytes.ever,
            output_bytes_today: account.output_bytes.on(day),
            spill_bytes: account.holds(|it| it.spill_bytes),
            state_bytes: account.holds(|it| it.state_bytes),
            tenant,
            ..TenantUsage::default()
        }
    }

    pub(crate) async fn flush(&self) -> Result<(), Failure> {
        if !self.has_news.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let file = sealed::encode(MAGIC, &*self.accounts.lock());
        let written = self.store.write(&FILE.into(), file).await;
        written.inspect_err(|_| self.has_news.store(true, Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::tenancy::Quotas;

    fn tenant(quotas: Quotas) -> Tenant {
        Tenant { quotas, ..Tenant::new("acme".into(), 0) }
    }

    #[test]
    fn cpu_time_is_there_again_the_next_day() {
        let tenant = tenant(Quotas { cpu_ms: Some(5), ..Quotas::default() });
        let mut account = Account::default();
        for (day, is_spent) in [(1, false), (1, true), (2, false)] {
            account.add(JobId(1), WorkerId(1), Use { cpu_us: 3_000, ..Use::default() }, day);
            assert_eq!(account.check_day(&tenant, day).is_err(), is_spent);
        }
        assert_eq!(account.cpu_us.ever, 9_000);
    }

    #[test]
    fn the_job_that_holds_the_most_on_all_workers_together_is_stopped() {
        let tenant = tenant(Quotas { spill: Some(100), ..Quotas::default() });
        let mut account = Account::default();
        for (job, worker, spill_bytes, want) in
            [(1, 1, 30, None), (1, 2, 30, None), (2, 1, 41, Some(1)), (1, 2, 0, None)]
        {
            account.add(JobId(job), WorkerId(worker), Use { spill_bytes, ..Use::default() }, 1);
            assert_eq!(account.hoarder(&tenant).map(|(job, _)| job.0), want);
        }
    }
}
