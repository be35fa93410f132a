//! Starting and stopping an AM.

use crate::blobs::Blobs;
use crate::engine::{Engine, Halt};
use crate::journal::{self, Journal};
use crate::shell::Shell;
use crate::store::Store;
use crate::{StoreLocation, connections};
use heddle_am_core::{Config, Core};
use heddle_net::{Endpoint, Identity, Role};
use heddle_proto::{Code, Failure};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

#[derive(Clone, Debug)]
pub struct AmConfig {
    pub identity: Identity,
    pub listen: SocketAddr,
    pub store: StoreLocation,
    /// How many threads handle jobs' events. 1 suits all but very busy clusters.
    pub lanes: usize,
}

/// A running AM. Dropping it stops it too, but without waiting for the journal.
pub struct Am {
    shell: Arc<Shell>,
    address: SocketAddr,
    tasks: Vec<JoinHandle<()>>,
}

impl Am {
    /// Recovers what the store holds, takes it over from any earlier AM, and starts serving.
    pub async fn start(config: AmConfig) -> Result<Self, Failure> {
        config.check()?;
        // Listening comes first, so that an AM started twice by mistake leaves the store alone.
        let endpoint = Endpoint::listen(&config.identity, config.listen)?;
        let store = Store::open(&config.store)?;
        let blobs = Blobs::open(store.clone()).await?;
        let (journal, facts) = Journal::open(store.clone()).await?;

        let (writes, queued_writes) = mpsc::unbounded_channel();
        let jobs = facts.iter().collect();
        let settings =
            Config { epoch: journal.epoch(), job_lanes: config.lanes, ..Config::default() };
        let engine = Engine::new(|| Core::new(settings, facts))?;
        let shell = Arc::new(Shell::new(engine, store, blobs, jobs, writes));

        let mut am = Self { shell: shell.clone(), address: endpoint.local_addr(), tasks: vec![] };
        am.tasks = vec![
            shell.start_lanes()?,
            tokio::spawn(journal::write_queued(journal, queued_writes, shell.clone())),
            tokio::spawn(connections::serve(endpoint, shell.clone())),
            tokio::spawn(shell.sweep_blobs()),
        ];
        Ok(am)
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Returns only if the AM cannot go on: its core panicked, or it lost its store. It has then
    /// stopped serving, and the process should exit. Cancel-safe.
    pub async fn failed(&self) -> Failure {
        self.halt().failure().await
    }

    /// Takes no more input, runs the events already queued, writes their facts to the journal, and
    /// closes every connection. The next AM on the store takes up unfinished jobs.
    pub async fn stop(mut self) {
        self.shell.engine.drain();
        for task in std::mem::take(&mut self.tasks) {
            if let Err(error) = task.await {
                tracing::error!("the AM did not stop cleanly: {error}");
            }
        }
    }

    fn halt(&self) -> &Halt {
        self.shell.engine.halt()
    }
}

impl Drop for Am {
    fn drop(&mut self) {
        self.shell.engine.drain();
    }
}

impl AmConfig {
    fn check(&self) -> Result<(), Failure> {
        let role = self.identity.role();
        if role != Role::Am {
            let problem = format!("an AM cannot run with an identity whose role is `{role}`");
            return Err(Failure::new(Code::NOT_ALLOWED, problem).fix("use am.pem").fatal());
        }
        if !(1..=Config::MAX_JOB_LANES).contains(&self.lanes) {
            let most = Config::MAX_JOB_LANES;
            let problem = format!("an AM has 1 to {most} lanes, not {}", self.lanes);
            return Err(Failure::new(Code::LIMIT, problem).fatal());
        }
        Ok(())
    }
}
