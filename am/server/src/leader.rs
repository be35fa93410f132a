//! An AM's life: it stands by, takes over, leads, and steps down.

use crate::AmConfig;
use crate::am::{Office, Standing};
use crate::engine::Engine;
use crate::journal::{self, HISTORIES, Journal, SEGMENTS, Terms};
use crate::lease::Lease;
use crate::requests::random;
use crate::shell::{Reign, Shell};
use crate::store::Store;
use crate::takeover::{self, LEASE_FILE, Tenure};
use crate::vault::{Files, Vault};
use crate::{audit, blobs, tenants};
use heddle_am_core::{Config, Core, Fact, Input};
use heddle_proto::{Code, Failure};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long an AM that is stopping waits for the store. All that it has confirmed is there already.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Ends with the AM halted, and its failure announced if it had one.
pub(crate) async fn run(config: AmConfig, store: Store, office: Arc<Office>) {
    let mut life = JoinSet::new();
    life.spawn(live(config, store, office.clone()));
    let overdue = async {
        office.halt.interrupt(office.stopping.cancelled()).await;
        tokio::time::sleep(STOP_TIMEOUT).await;
        tracing::warn!("the store does not answer, so the AM stops without it");
    };
    tokio::select! {
        Some(ended) = life.join_next() => {
            ended.unwrap_or_else(panicked).unwrap_or_else(|failure| office.halt.fail(failure));
        }
        () = overdue => life.shutdown().await,
    }
    office.halt.stop();
    office.halt.announce();
}

async fn live(config: AmConfig, store: Store, office: Arc<Office>) -> Result<(), Failure> {
    let terms = Terms { lease: config.lease, heartbeat_timeout: config.heartbeat_timeout };
    let stand_by = || {
        if matches!(*office.standing.borrow(), Standing::Starting) {
            tracing::info!("standing by until the lease in {} lapses", store.root());
        }
        office.standing.send_replace(Standing::Standby);
    };
    let taking_over = takeover::take_over(&store, random()?, terms, stand_by);
    let Some(taken) = office.stopping.run_until_cancelled(taking_over).await else { return Ok(()) };
    let (journal, former) = taken?;
    tracing::info!("took over {} in epoch {}", store.root(), journal.epoch());
    let reign = Reign {
        epoch: journal.epoch(),
        lease: Arc::new(Lease::new(config.lease)),
        heartbeat_timeout: config.heartbeat_timeout,
        former_orders_end: Instant::now() + former.heartbeat_timeout,
        store: (store.address().map(str::to_owned))
            .or_else(|| config.scratch.as_deref().map(Files::checkpoints_in))
            .unwrap_or_default(),
        identity: config.identity.path().map(|path| path.display().to_string()),
    };
    store
        .sweep_temporaries(
            LEASE_FILE,
            [SEGMENTS, HISTORIES, blobs::FOLDER, tenants::FOLDER, audit::FOLDER],
        )
        .await;

    // A task of its own, so that neither recovery nor a large snapshot delays a renewal.
    let (mut renewing, done) = (JoinSet::new(), CancellationToken::new());
    renewing.spawn(Tenure::new(store.clone(), &journal).hold(reign.lease.clone(), done.clone()));
    let outcome = tokio::select! {
        outcome = lead(&config, store, journal, reign, &office) => outcome,
        Some(ended) = renewing.join_next() => return ended.unwrap_or_else(panicked),
    };
    done.cancel();
    outcome?;
    renewing.join_next().await.map_or(Ok(()), |ended| ended.unwrap_or_else(panicked))
}

/// Returns once the core has stopped and its last facts are written.
async fn lead(
    config: &AmConfig,
    store: Store,
    journal: Journal,
    reign: Reign,
    office: &Office,
) -> Result<(), Failure> {
    let root = store.address().map(PathBuf::from).or_else(|| config.scratch.clone());
    let settings = Config {
        checkpoints: root.as_deref().map(Files::checkpoints_in).unwrap_or_default(),
        epoch: reign.epoch,
        job_lanes: config.lanes,
        ended_jobs: config.retain_jobs,
        retain_ms: config.retain_for.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
        reattach_ms: reattach_ms(config),
        heartbeat_timeout_ms: config.heartbeat_timeout.as_millis() as u64,
        ..Config::default()
    };
    let (facts, halt) = (journal.facts(), office.halt.clone());
    let jobs = facts.iter().collect();
    let known = facts.iter().map(Fact::job).collect();
    let recovering =
        tokio::task::spawn_blocking(|| Engine::new(halt, || Core::new(settings, facts)));
    let engine = recovering.await.unwrap_or_else(panicked)?;
    reign.lease.held().await;

    let vault = Vault::start(root);
    vault.tidy(move |files| files.remove_strays(&known));
    let (writes, queued) = mpsc::unbounded_channel();
    let shell = Arc::new(
        Shell::open(engine, reign, store, jobs, vault, office.site.clone(), writes).await?,
    );
    let _lanes = StopOnDrop(&shell.engine);
    shell.start_lanes()?;
    shell.announce_quotas();
    tokio::spawn(shell.clone().sweep_blobs());
    tokio::spawn(shell.clone().keep_watch());
    office.standing.send_replace(Standing::Leading(shell.clone()));

    let confirm = |receipt| shell.engine.push(Input::Journaled { receipt, result: Ok(()) });
    let mut writing = Box::pin(journal::write_queued(journal, queued, &shell.reign.lease, confirm));
    if let Some(outcome) = office.stopping.run_until_cancelled(&mut writing).await {
        return outcome;
    }
    shell.engine.drain();
    writing.await?;
    if shell.reign.lease.is_held() {
        shell.write_books(true).await;
    }
    Ok(())
}

/// A worker can take a whole heartbeat timeout to notice that its AM is gone.
fn reattach_ms(config: &AmConfig) -> u64 {
    Config::default().reattach_ms.max(2 * config.heartbeat_timeout.as_millis() as u64)
}

/// Ends the lanes' threads however [`lead`] ends.
struct StopOnDrop<'a>(&'a Engine);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn panicked<T>(error: JoinError) -> Result<T, Failure> {
    Err(Failure::new(Code::INTERNAL, format!("a part of the AM broke down: {error}"))
        .fix("this is a fault in Heddle: report it, and start the AM again")
        .fatal())
}
