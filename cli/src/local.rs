//! A cluster inside this process: the real AM and workers, on loopback, with throwaway identities.

use crate::args::Capacity;
use crate::error::Result;
use crate::link::Link;
use futures::future::{join_all, select_all};
use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::{Authority, Role};
use heddle_proto::Failure;
use heddle_sandbox::Sandbox;
use heddle_worker::{MAX_SLOTS, MIN_BUFFER_BYTES, Worker, WorkerConfig, default_buffer_bytes};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

/// Connections inside the process time out too, if it is suspended.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct LocalCluster {
    authority: Authority,
    am: Am,
    workers: Vec<Worker>,
}

impl LocalCluster {
    pub(crate) async fn start(
        workers: u32,
        capacity: Capacity,
        scratch: &Path,
        sandbox: &Sandbox,
    ) -> Result<Self> {
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let authority = Authority::generate()?;
        let identity = authority.issue(Role::Am, "am")?;
        let am = Am::start(AmConfig::new(identity, listen, StoreLocation::Memory)).await?;
        // Workers that found a standby would pause before they tried again.
        tokio::select! {
            () = am.leading() => {}
            failure = am.failed() => return Err(failure.into()),
        }

        let identity = authority.issue(Role::Worker, "worker")?;
        let mut cluster = Self { authority, am, workers: Vec::new() };
        for index in 0..workers {
            let config = WorkerConfig {
                identity: identity.clone(),
                ams: vec![cluster.am.local_addr().to_string()],
                listen,
                advertise: None,
                host: None,
                dir: scratch.join(format!("worker-{index}")),
                slots: capacity.slots_among(workers),
                buffer_bytes: capacity.buffer_bytes_among(workers),
                sandbox: sandbox.clone(),
            };
            cluster.workers.push(Worker::start(config).await?);
        }
        Ok(cluster)
    }

    /// Returns once every worker has joined, since a job's parallelism depends on the slots.
    pub(crate) async fn connect(&self) -> Result<Link> {
        let identity = self.authority.issue(Role::Admin, "admin")?;
        let address = vec![self.am.local_addr().to_string()];
        let joined = join_all(self.workers.iter().map(Worker::joined));
        tokio::join!(Link::connect(&identity, address, RECONNECT_TIMEOUT), joined).0
    }

    /// Waits for a part of the cluster to break down.
    pub(crate) async fn failed(&self) -> Failure {
        let workers = select_all(self.workers.iter().map(|worker| Box::pin(worker.failed())));
        tokio::select! {
            failure = self.am.failed() => failure,
            (failure, ..) = workers => failure,
        }
    }

    pub(crate) async fn stop(self) {
        join_all(self.workers.into_iter().map(async |worker| worker.stop().await)).await;
        self.am.stop().await;
    }
}

impl Capacity {
    /// For each of the `workers` that share this machine.
    pub(crate) fn slots_among(self, workers: u32) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.slots.unwrap_or_else(|| cores().div_ceil(workers).min(MAX_SLOTS))
    }

    /// For each of the `workers` that share this machine.
    pub(crate) fn buffer_bytes_among(self, workers: u32) -> u64 {
        let share = || (default_buffer_bytes() / u64::from(workers)).max(MIN_BUFFER_BYTES);
        self.buffer_memory.unwrap_or_else(share)
    }
}
