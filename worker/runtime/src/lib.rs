//! The worker: runs the attempts and plugin calls that the AM sends, and serves their shuffle data.
//!
//! Connections live on the caller's runtime. Guests run on threads of the worker's own, so that a
//! busy one cannot delay a message.

mod blobs;
mod calls;
mod copies;
mod files;
mod job;
mod joining;
mod lease;
pub mod mailbox;
mod memory;
mod meter;
mod monitoring;
mod outbox;
mod pipe;
mod replay;
mod restraint;
mod scratch;
mod secrets;
mod session;
mod shuffle;
mod task;
mod topics;
mod web;

pub use memory::default_buffer_bytes;
pub use replay::{Replay, replay};
pub use scratch::Scratch;

use heddle_data::shuffle::Buffers;
use heddle_net::{Endpoint, Identity, Role};
use heddle_proto::status::Duty;
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use heddle_sandbox::Sandbox;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub const MIN_BUFFER_BYTES: u64 = 1 << 20;
pub const DEFAULT_STATE_BYTES: u64 = 256 << 20;
pub const MAX_SLOTS: u32 = 4_096;
/// For initializer and committer calls. Each slot has one more, for restores and checkpoints.
const CALL_THREADS: usize = 32;
/// In a worker's folder, the keyed state that it left for its next start.
const SHELF: &str = "heddle-kept";

pub struct WorkerConfig {
    pub identity: Identity,
    /// All are tried at once, as `HOST:PORT`.
    pub ams: Vec<String>,
    pub listen: SocketAddr,
    /// Where other workers reach this one, as `HOST` or `HOST:PORT`.
    pub advertise: Option<String>,
    /// The name that locality hints are matched against.
    pub host: Option<String>,
    pub zone: Option<String>,
    pub dir: PathBuf,
    /// Whether keyed state that is on disk is left in `dir`, for the next worker to start there.
    pub keeps_state: bool,
    pub slots: u32,
    pub buffer_bytes: u64,
    /// Keyed state past this much goes to disk.
    pub state_bytes: u64,
    /// A folder with a file for each secret.
    pub secrets: Option<PathBuf>,
    /// Further files and folders that no job may use.
    pub reserved: Vec<PathBuf>,
    pub sandbox: Sandbox,
}

pub struct Worker {
    node: Arc<Node>,
    standing: watch::Receiver<Standing>,
    compute: Option<Runtime>,
}

/// What outlives any one registration with an AM.
struct Node {
    config: WorkerConfig,
    endpoint: Endpoint,
    peers: shuffle::Peers,
    pipes: pipe::Pipes,
    buffers: Arc<Buffers>,
    state: heddle_state::Store,
    copies: copies::Copies,
    scratch: Scratch,
    network: Handle,
    compute: Handle,
    held: shuffle::Held,
    meters: meter::Meters,
    tenants: restraint::Tenants,
    open_jobs: watch::Sender<usize>,
    /// What it has been asked to be, which is never `Drained`.
    intent: watch::Sender<Duty>,
    is_drained: watch::Sender<bool>,
    /// Tells a later AM that this is the same process, with the same data.
    instance: u64,
    /// The parent of every session's token.
    stopping: CancellationToken,
}

#[derive(Clone)]
enum Standing {
    Joining,
    Joined,
    Failed(Failure),
}

impl Worker {
    /// Returns at once. The worker joins an AM when one answers, and again whenever it loses it.
    pub async fn start(config: WorkerConfig) -> Result<Self, Failure> {
        config.check()?;
        let scratch = Scratch::make(&config.dir, "heddle-scratch-").map_err(|error| {
            Failure::new(Code::WORKER_DISK, format!("cannot use {}: {error}", config.dir.display()))
                .fix("give `--dir` a folder that this user can write")
        })?;
        let endpoint = Endpoint::listen(&config.identity, config.listen)?;
        let cannot_start =
            |cause: String| Failure::new(Code::INTERNAL, format!("cannot start: {cause}"));
        let instance = getrandom::u64().map_err(|error| cannot_start(error.to_string()))?;
        let stopping = CancellationToken::new();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let compute = tokio::runtime::Builder::new_multi_thread()
            // More threads than cores, since tasks block on files.
            .worker_threads((config.slots as usize).min(4 * cores))
            .max_blocking_threads(CALL_THREADS + copies::FOLLOWERS + config.slots as usize)
            .thread_name("heddle-task")
            .enable_all()
            .build()
            .map_err(|error| cannot_start(error.to_string()))?;
        let state = heddle_state::Store::new(scratch.path().join("state"), config.state_bytes);
        let shelf = config.keeps_state.then(|| config.dir.join(SHELF));
        let node = Arc::new(Node {
            buffers: Buffers::new(scratch.path().into(), config.buffer_bytes, config.slots),
            copies: copies::Copies::new(state.clone(), shelf, compute.handle().clone()),
            state,
            pipes: pipe::Pipes::default(),
            peers: shuffle::Peers::new(config.identity.principal().clone()),
            config,
            endpoint,
            scratch,
            network: Handle::current(),
            compute: compute.handle().clone(),
            held: shuffle::Held::new(compute.handle().clone()),
            meters: meter::Meters::default(),
            tenants: restraint::Tenants::default(),
            open_jobs: watch::Sender::new(0),
            intent: watch::Sender::new(Duty::Serving),
            is_drained: watch::Sender::new(false),
            instance,
            stopping: stopping.clone(),
        });
        let (report, standing) = watch::channel(Standing::Joining);
        let joining = joining::keep_joined(node.clone(), report);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(joining));
        tokio::spawn(stopping.run_until_cancelled_owned(shuffle::serve(node.clone())));
        Ok(Self { node, standing, compute: Some(compute) })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.node.endpoint.local_addr()
    }

    /// Serves `/metrics` and the probes until the worker stops.
    pub fn monitor(&self, listener: heddle_http::Listener) {
        let monitor =
            monitoring::Monitor { node: self.node.clone(), standing: self.standing.clone() };
        tokio::spawn(
            self.node.stopping.clone().run_until_cancelled_owned(listener.monitor(monitor.into())),
        );
    }

    /// Waits until the worker is registered with an AM.
    pub async fn joined(&self) {
        self.wait_for(|standing| matches!(standing, Standing::Joined).then_some(())).await;
    }

    /// Waits for a refusal that trying again cannot mend, such as another cluster's identity.
    pub async fn failed(&self) -> Failure {
        self.wait_for(|standing| match standing {
            Standing::Failed(failure) => Some(failure.clone()),
            Standing::Joining | Standing::Joined => None,
        })
        .await
    }

    /// Waits until it has no job open, and so has heard all that the AM said of those that ended.
    pub async fn idle(&self) {
        // The sender is the node's, and outlives this.
        let _ = self.node.open_jobs.subscribe().wait_for(|&jobs| jobs == 0).await;
    }

    /// Takes no more work, and waits until what it has is done or has moved, or the AM is lost.
    pub async fn leave(&self) {
        self.node.intent.send_replace(Duty::Leaving);
        let mut is_drained = self.node.is_drained.subscribe();
        tokio::select! {
            () = self.idle() => {}
            _ = is_drained.wait_for(|&is_drained| is_drained) => {}
            () = self.wait_for(|it| (!matches!(it, Standing::Joined)).then_some(())) => {}
        }
    }

    /// Drops all work and removes the worker's scratch files. The AM runs the work elsewhere.
    pub async fn stop(mut self) {
        self.node.stopping.cancel();
        self.node.endpoint.close().await;
        let (compute, node) = (self.compute.take(), self.node.clone());
        let cleaning = tokio::task::spawn_blocking(move || {
            if let Some(compute) = compute {
                compute.shutdown_timeout(Duration::from_secs(10));
            }
            node.copies.put_away();
            node.scratch.remove();
        });
        if let Err(error) = cleaning.await {
            tracing::warn!("the worker did not stop cleanly: {error}");
        }
    }

    async fn wait_for<T>(&self, pick: impl Fn(&Standing) -> Option<T>) -> T {
        let mut standing = self.standing.clone();
        loop {
            if let Some(found) = pick(&standing.borrow_and_update()) {
                return found;
            }
            if standing.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.node.stopping.cancel();
        if let Some(compute) = self.compute.take() {
            compute.shutdown_background();
        }
    }
}

impl WorkerConfig {
    fn check(&self) -> Result<(), Failure> {
        if self.identity.role() != Role::Worker {
            let role = self.identity.role().name();
            let message = format!("an identity with the role `{role}` may not join as a worker");
            return Err(
                Failure::new(Code::NOT_ALLOWED, message).fix("use the cluster's worker.pem")
            );
        }
        let problem = if !(1..=MAX_SLOTS).contains(&self.slots) {
            format!("a worker has 1 to {MAX_SLOTS} slots")
        } else if self.buffer_bytes.min(self.state_bytes) < MIN_BUFFER_BYTES {
            format!(
                "a worker needs {} or more of buffer memory, and of state memory",
                format_size(MIN_BUFFER_BYTES)
            )
        } else if self.ams.is_empty() {
            "a worker needs the address of an AM".into()
        } else {
            return Ok(());
        };
        Err(Failure::new(Code::LIMIT, problem))
    }
}

/// Turns a panic into a failure, so that a fault in the host still ends its attempt or call.
async fn without_panic<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Failure::new(Code::INTERNAL, format!("the worker panicked: {text}"))
            .fix("this is a fault in Heddle; please report it")
    })
}
