//! A cluster inside this process: the real AM and workers, on loopback, with throwaway identities.

use crate::args::Capacity;
use crate::error::{Error, Exit, Result};
use crate::link::Link;
use futures::future::{join_all, select_all};
use heddle_am::{Am, AmConfig, HttpConfig, StoreLocation};
use heddle_net::{Authority, Role};
use heddle_proto::Failure;
use heddle_sandbox::Sandbox;
use heddle_worker::{Worker, WorkerConfig};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

/// Connections inside the process time out too, if it is suspended.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// How long a run waits for the one before it, if that crashed.
const LEASE: Duration = Duration::from_secs(1);
/// A run that goes on from a failed one is a new job. The old ones hold the older checkpoints.
const RETAINED_JOBS: usize = 5;

pub(crate) struct LocalCluster {
    authority: Authority,
    am: Am,
    workers: Vec<Worker>,
}

impl LocalCluster {
    /// With no workers yet. `store` is a folder that no other process uses.
    pub(crate) async fn start(
        store: Option<&Path>,
        scratch: &Path,
        ui: Option<SocketAddr>,
    ) -> Result<Self> {
        let authority = Authority::generate()?;
        let config = AmConfig::new(authority.issue(Role::Am, "am")?, LISTEN, StoreLocation::Memory);
        let config = AmConfig {
            http: ui.map(|listen| HttpConfig { listen, tls: None, url: None }),
            ..config
        };
        let am = Am::start(match store {
            None => AmConfig { scratch: Some(scratch.into()), ..config },
            Some(folder) => {
                let store = StoreLocation::Folder(folder.into());
                AmConfig { store, lease: LEASE, retain_jobs: RETAINED_JOBS, ..config }
            }
        });
        let am = am.await?;
        // Workers that found a standby would pause before they tried again.
        tokio::select! {
            () = am.leading() => {}
            failure = am.failed() => return Err(failure.into()),
        }
        Ok(Self { authority, am, workers: Vec::new() })
    }

    /// Returns once every worker has joined, since a job's parallelism depends on the slots.
    pub(crate) async fn add_workers(
        &mut self,
        count: u32,
        capacity: Capacity,
        scratch: &Path,
        secrets: Option<&Path>,
        sandbox: &Sandbox,
    ) -> Result {
        let identity = self.authority.issue(Role::Worker, "worker")?;
        for index in 0..count {
            let config = WorkerConfig {
                identity: identity.clone(),
                ams: vec![self.am.local_addr().to_string()],
                listen: LISTEN,
                advertise: None,
                host: None,
                zone: None,
                keeps_state: false,
                dir: scratch.join(format!("worker-{index}")),
                slots: capacity.slots_among(count),
                buffer_bytes: capacity.buffer_bytes_among(count),
                state_bytes: capacity.state_bytes(),
                secrets: secrets.map(Into::into),
                reserved: crate::sandbox::code_paths(),
                sandbox: sandbox.clone(),
            };
            self.workers.push(Worker::start(config).await?);
        }
        tokio::select! {
            _ = join_all(self.workers.iter().map(Worker::joined)) => Ok(()),
            failure = self.failed() => Err(Error::new(Exit::Failed, failure)),
        }
    }

    pub(crate) fn connect(&self) -> impl Future<Output = Result<Link>> + use<> {
        let identity = self.authority.issue(Role::Admin, "admin");
        let address = vec![self.am.local_addr().to_string()];
        async { Link::connect(&identity?, address, RECONNECT_TIMEOUT).await }
    }

    /// Waits for a part of the cluster to break down.
    pub(crate) async fn failed(&self) -> Failure {
        let workers = select_all(self.workers.iter().map(|worker| Box::pin(worker.failed())));
        tokio::select! {
            failure = self.am.failed() => failure,
            (failure, ..) = workers => failure,
        }
    }

    /// Lets the workers hear the last of a job that has ended.
    pub(crate) async fn settle(&self) {
        let idle = join_all(self.workers.iter().map(Worker::idle));
        // They may have other jobs open, from a state folder.
        let _ = tokio::time::timeout(LEASE, idle).await;
    }

    pub(crate) async fn stop(self) {
        join_all(self.workers.into_iter().map(async |worker| worker.stop().await)).await;
        self.am.stop().await;
    }
}
