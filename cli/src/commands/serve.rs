//! The commands that make and serve a cluster.

use crate::args::{AmArgs, Format, WorkerArgs};
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::{sandbox, terminal};
use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::{Identity, Role, init_cluster};
use heddle_proto::{Code, Failure};
use heddle_worker::{Worker, WorkerConfig};
use std::path::Path;

pub(crate) fn init(dir: &Path, format: Format) -> Result {
    let files: Vec<_> = init_cluster(dir)?.iter().map(|path| path.display().to_string()).collect();
    if format.json {
        terminal::json(&serde_json::json!({ "files": files }))
    } else {
        terminal::result(&files.join("\n"))
    }
}

pub(crate) async fn am(args: AmArgs) -> Result {
    let stop = Interrupt::listen()?;
    let config = AmConfig {
        identity: load_identity(&args.identity, Role::Am)?,
        listen: args.listen,
        store: StoreLocation::from(args.store),
        scratch: None,
        lanes: args.lanes,
        heartbeat_timeout: args.heartbeat_timeout.unwrap_or(AmConfig::HEARTBEAT_TIMEOUT),
        lease: args.lease.unwrap_or(AmConfig::LEASE),
        retain_jobs: args.retain_jobs.unwrap_or(AmConfig::RETAIN_JOBS),
        retain_for: args.retain_for,
        http: args.http.into_config(),
        metrics: args.monitoring.metrics,
    };
    let am = Am::start(config).await.map_err(|failure| match failure.code {
        // The AM owns the ranges of its settings.
        Code::LIMIT => Error::usage(failure),
        _ => broke_down(failure),
    })?;
    terminal::note(&format!("AM listening on {}", am.local_addr()));
    am.http_url().inspect(|url| terminal::note(&format!("Web UI at {url}")));
    am.metrics_url().inspect(|url| terminal::note(&format!("Metrics at {url}/metrics")));
    let announce = async {
        am.leading().await;
        terminal::note("AM leading");
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = serve_until(&stop, am.failed()) => ended,
        never = announce => never,
    };
    am.stop().await;
    ended
}

pub(crate) async fn worker(args: WorkerArgs) -> Result {
    let stop = Interrupt::listen()?;
    let named = [args.cache.clone(), args.server.config];
    let config = WorkerConfig {
        identity: load_identity(&args.identity, Role::Worker)?,
        ams: args.am,
        listen: args.listen,
        advertise: args.advertise,
        host: args.host,
        zone: args.zone,
        keeps_state: true,
        dir: args.dir,
        slots: args.capacity.slots_among(1),
        buffer_bytes: args.capacity.buffer_bytes_among(1),
        state_bytes: args.capacity.state_bytes(),
        secrets: args.secrets,
        reserved: sandbox::code_paths().into_iter().chain(named.into_iter().flatten()).collect(),
        sandbox: sandbox::open_for_worker(args.cache, args.compile_time)?,
    };
    let binding = args
        .monitoring
        .metrics
        .map(|address| heddle_http::Listener::bind(address, None, "--metrics"));
    let metrics =
        futures::future::OptionFuture::from(binding).await.transpose().map_err(broke_down)?;
    let worker = Worker::start(config).await.map_err(broke_down)?;
    terminal::note(&format!("Worker listening on {}", worker.local_addr()));
    if let Some(listener) = metrics {
        terminal::note(&format!("Metrics at {}/metrics", listener.url()));
        worker.monitor(listener);
    }
    let ended = serve_until(&stop, worker.failed()).await;
    if ended.is_ok() {
        let leaving = tokio::time::timeout(args.drain_timeout, worker.leave());
        tokio::select! {
            left = leaving => if left.is_err() {
                tracing::warn!("stopping before all its work has moved");
            },
            () = stop.urged() => {}
        }
    }
    worker.stop().await;
    ended
}

async fn serve_until(stop: &Interrupt, failed: impl Future<Output = Failure>) -> Result {
    tokio::select! {
        failure = failed => Err(broke_down(failure)),
        () = stop.requested() => {
            tracing::info!("stopping");
            Ok(())
        }
    }
}

fn broke_down(failure: Failure) -> Error {
    Error::new(Exit::Failed, failure)
}

fn load_identity(path: &Path, role: Role) -> Result<Identity> {
    let identity = crate::keys::load(path)?;
    if identity.role() == role {
        return Ok(identity);
    }
    let (path, found) = (path.display(), identity.role());
    let failure =
        Failure::new(Code::NOT_ALLOWED, format!("{path} has the role `{found}`, not `{role}`"));
    Err(Error::usage(failure.fix(format!("give --identity the cluster's {}.pem", role.name()))))
}
