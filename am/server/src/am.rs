//! Starting and stopping an AM.

use crate::halt::Halt;
use crate::shell::Shell;
use crate::store::Store;
use crate::web::{self, HttpConfig, Site};
use crate::{StoreLocation, connections, leader};
use futures::future::OptionFuture;
use heddle_am_core::Config;
use heddle_http::Listener;
use heddle_net::{Endpoint, Identity, MAX_PATIENCE, Role};
use heddle_proto::{Code, Failure};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// For the heartbeat timeout and the lease.
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=MAX_PATIENCE;
/// How long a request waits for an AM that has yet to find out whether it leads.
const STARTING_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct AmConfig {
    pub identity: Identity,
    pub listen: SocketAddr,
    pub store: StoreLocation,
    /// For the checkpoint files of a store that is no folder. It must exist, and be absolute.
    pub scratch: Option<PathBuf>,
    /// How many threads handle jobs' events. 1 suits all but very busy clusters.
    pub lanes: usize,
    /// A worker that is silent for this long is lost. From 100 ms to 10 minutes.
    pub heartbeat_timeout: Duration,
    /// A standby takes over once this AM has not renewed for this long. From 100 ms to 10 minutes.
    pub lease: Duration,
    /// How many ended jobs are kept: 1 or more.
    pub retain_jobs: usize,
    /// A job is also forgotten this long after it ended.
    pub retain_for: Option<Duration>,
    /// For the web UI and the API.
    pub http: Option<HttpConfig>,
    /// For metrics and probes, which need no token there.
    pub metrics: Option<SocketAddr>,
}

/// A running AM. Dropping it stops it too, but without waiting for the journal.
pub struct Am {
    office: Arc<Office>,
    address: SocketAddr,
    metrics_url: Option<String>,
    tasks: Vec<JoinHandle<()>>,
}

/// The part of an AM that exists whether it leads or not.
#[derive(Default)]
pub(crate) struct Office {
    pub(crate) halt: Arc<Halt>,
    /// The AM has been asked to stop.
    pub(crate) stopping: CancellationToken,
    pub(crate) standing: watch::Sender<Standing>,
    pub(crate) site: Option<Arc<Site>>,
}

#[derive(Default)]
pub(crate) enum Standing {
    #[default]
    Starting,
    Standby,
    Leading(Arc<Shell>),
}

impl Am {
    /// Returns once the AM listens. It is a standby until no other AM holds the store's lease.
    pub async fn start(config: AmConfig) -> Result<Self, Failure> {
        config.check()?;
        // Listening comes first, so that an AM started twice by mistake leaves the store alone.
        let endpoint =
            Endpoint::listen_patiently(&config.identity, config.listen, config.heartbeat_timeout)?;
        let binding = config.http.as_ref().map(|http| Site::bind(http, &config.identity));
        let (site, http) = OptionFuture::from(binding).await.transpose()?.unzip();
        let binding = config.metrics.map(|address| Listener::bind(address, None, "--metrics"));
        let metrics = OptionFuture::from(binding).await.transpose()?;
        let store = Store::open(&config.store)?;
        let (office, address) =
            (Arc::new(Office { site, ..Office::default() }), endpoint.local_addr());
        let (metrics_url, stopping) =
            (metrics.as_ref().map(Listener::url), office.stopping.clone());
        let http = OptionFuture::from(http.map(|listener| web::serve(listener, office.clone())));
        let metrics = OptionFuture::from(metrics.map(|listener| listener.monitor(office.clone())));
        tokio::spawn(stopping.run_until_cancelled_owned(futures::future::join(http, metrics)));
        let serving = tokio::spawn(connections::serve(endpoint, office.clone()));
        let leading = tokio::spawn(leader::run(config, store, office.clone()));
        Ok(Self { office, address, metrics_url, tasks: vec![leading, serving] })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub fn http_url(&self) -> Option<&str> {
        self.office.site.as_ref().map(|site| &*site.url)
    }

    pub fn metrics_url(&self) -> Option<&str> {
        self.metrics_url.as_deref()
    }

    /// Returns once this AM has taken the store over and serves requests. It never does if the AM
    /// fails first, so wait for [`failed`](Self::failed) beside it. Cancel-safe.
    pub async fn leading(&self) {
        self.office.leading().await;
    }

    /// Returns only if the AM cannot go on: its core panicked, its journal is damaged, or another
    /// AM took over. It has then stopped serving, and the process should exit. Cancel-safe.
    pub async fn failed(&self) -> Failure {
        self.office.halt.failure().await
    }

    /// Takes no more input, runs the events already queued, writes their facts to the journal,
    /// closes every connection, and lets the next AM take over at once. It waits at most 5 s for
    /// the store.
    pub async fn stop(mut self) {
        self.office.stopping.cancel();
        for task in std::mem::take(&mut self.tasks) {
            if let Err(error) = task.await {
                tracing::error!("the AM did not stop cleanly: {error}");
            }
        }
    }
}

impl Drop for Am {
    fn drop(&mut self) {
        self.office.stopping.cancel();
    }
}

impl Office {
    /// `None` unless the AM has taken over.
    pub(crate) async fn shell(&self) -> Option<Arc<Shell>> {
        let decided = self.wait_until(|standing| !matches!(standing, Standing::Starting));
        tokio::time::timeout(STARTING_WAIT, decided).await.ok()?;
        self.shell_now()
    }

    pub(crate) fn shell_now(&self) -> Option<Arc<Shell>> {
        match &*self.standing.borrow() {
            Standing::Leading(shell) => Some(shell.clone()),
            Standing::Starting | Standing::Standby => None,
        }
    }

    pub(crate) async fn leading(&self) -> Arc<Shell> {
        loop {
            self.wait_until(|standing| matches!(standing, Standing::Leading(_))).await;
            if let Some(shell) = self.shell_now() {
                return shell;
            }
        }
    }

    async fn wait_until(&self, holds: impl FnMut(&Standing) -> bool) {
        // It fails only without a sender, and `self` has one.
        let _ = self.standing.subscribe().wait_for(holds).await;
    }
}

impl AmConfig {
    pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
    pub const LEASE: Duration = Duration::from_secs(3);
    pub const RETAIN_JOBS: usize = 1_000;

    /// With the default for every other setting.
    pub fn new(identity: Identity, listen: SocketAddr, store: StoreLocation) -> Self {
        Self {
            identity,
            listen,
            store,
            scratch: None,
            lanes: 1,
            heartbeat_timeout: Self::HEARTBEAT_TIMEOUT,
            lease: Self::LEASE,
            retain_jobs: Self::RETAIN_JOBS,
            retain_for: None,
            http: None,
            metrics: None,
        }
    }

    fn check(&self) -> Result<(), Failure> {
        let role = self.identity.role();
        if role != Role::Am {
            let problem = format!("an AM cannot run with an identity whose role is `{role}`");
            return Err(Failure::new(Code::NOT_ALLOWED, problem).fix("use am.pem").fatal());
        }
        let refuse = |problem: String| Err(Failure::new(Code::LIMIT, problem).fatal());
        if !(1..=Config::MAX_JOB_LANES).contains(&self.lanes) {
            let most = Config::MAX_JOB_LANES;
            return refuse(format!("an AM has 1 to {most} lanes, not {}", self.lanes));
        }
        for (what, time) in [("heartbeat timeout", self.heartbeat_timeout), ("lease", self.lease)] {
            if !TIMEOUTS.contains(&time) {
                return refuse(format!("an AM's {what} is 100 ms to 10 minutes, not {time:?}"));
            }
        }
        if self.retain_jobs == 0 || self.retain_for.is_some_and(|time| time.as_millis() == 0) {
            return refuse(
                "an AM must keep ended jobs, or nobody could learn how they ended".into(),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::tests::{leave, submitted};
    use heddle_am_core::Fact;
    use heddle_net::Authority;
    use heddle_proto::JobId;
    use heddle_proto::status::State;

    fn shared_store() -> StoreLocation {
        StoreLocation::Objects(Arc::new(object_store::memory::InMemory::new()))
    }

    async fn lead(store: &StoreLocation, lease: Duration) -> (Am, Arc<Shell>) {
        let identity = Authority::generate().unwrap().issue(Role::Am, "am").unwrap();
        let config = AmConfig::new(identity, "127.0.0.1:0".parse().unwrap(), store.clone());
        let am = Am::start(AmConfig { lease, ..config }).await.unwrap();
        am.leading().await;
        let shell = am.office.shell().await.unwrap();
        (am, shell)
    }

    #[tokio::test]
    async fn an_am_whose_core_panics_fails_and_gives_its_lease_up() {
        let store = shared_store();
        // A successor that had to wait this lease out would hang the test.
        let (am, shell) = lead(&store, *TIMEOUTS.end()).await;
        shell.engine.with_core(|_| panic!("out of order")).unwrap_err();
        assert_eq!(am.failed().await.message, "the AM's core panicked: out of order");
        assert_eq!(lead(&store, AmConfig::LEASE).await.1.reign.epoch, 2);
    }

    #[tokio::test]
    async fn a_quarantined_job_ends_in_error_and_the_others_go_on() {
        let (store, job) = (shared_store(), JobId(1));
        let facts = vec![submitted(1), submitted(2), Fact::Quarantined { job }];
        leave(&Store::open(&store).unwrap(), facts).await;
        let (_am, shell) = lead(&store, Duration::from_secs(1)).await;
        let state = |job| shell.engine.with_core(|core| core.status(job)).unwrap().unwrap().state;
        let ending = shell.jobs.ending(job);
        if !state(job).has_ended() {
            ending.cancelled().await;
        }
        assert_eq!(state(job), State::Error);
        assert!(!state(JobId(2)).has_ended());
    }
}
