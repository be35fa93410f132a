//! What the AM's tasks share, and how each of the core's effects is carried out.

use crate::audit::Audit;
use crate::blobs::Blobs;
use crate::engine::Engine;
use crate::jobs::Jobs;
use crate::journal::Write;
use crate::lease::Lease;
use crate::profiles::Profiles;
use crate::store::Store;
use crate::tenants::Tenants;
use crate::throttle::Throttles;
use crate::timers::Timers;
use crate::usage::Usage;
use crate::vault::Vault;
use crate::web::Site;
use crate::workers::Workers;
use heddle_am_core::{Effect, Fact, Input, Receipt, RequestId, Topic};
use heddle_proto::status::SavepointStatus;
use heddle_proto::{Code, Failure, JobId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// A blob that no unfinished job needs is deleted once nobody has asked for it for this long.
const BLOB_RETENTION: Duration = Duration::from_secs(24 * 3600);

type Reply = Result<JobId, Failure>;

/// A request that the core has yet to answer. Its client may have hung up.
enum Waiting {
    Reply(oneshot::Sender<Reply>),
    /// For a savepoint with this name.
    Save(String, oneshot::Sender<Result<SavepointStatus, Failure>>),
}

pub(crate) struct Shell {
    pub(crate) engine: Engine,
    pub(crate) reign: Reign,
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    pub(crate) jobs: Jobs,
    pub(crate) workers: Workers,
    pub(crate) vault: Vault,
    pub(crate) tenants: Tenants,
    pub(crate) throttles: Throttles,
    pub(crate) usage: Usage,
    pub(crate) audit: Audit,
    pub(crate) profiles: Profiles,
    /// Present if the AM serves HTTP.
    pub(crate) site: Option<Arc<Site>>,
    /// Bounded by the work in hand: jobs wait for their writes, and a lapsed lease stops launches.
    journal: mpsc::UnboundedSender<Write>,
    replies: Mutex<HashMap<RequestId, Waiting>>,
    next_request: AtomicU64,
    timers: Timers<Topic>,
    runtime: Handle,
}

/// What an AM's time as the leader is subject to.
pub(crate) struct Reign {
    pub(crate) epoch: u64,
    pub(crate) lease: Arc<Lease>,
    pub(crate) heartbeat_timeout: Duration,
    /// From then on, no worker can change an output on an earlier AM's orders.
    pub(crate) former_orders_end: Instant,
    /// These two are for workers to keep jobs away from.
    pub(crate) store: String,
    pub(crate) identity: Option<String>,
}

impl Shell {
    /// Reads what the store holds besides the journal.
    pub(crate) async fn open(
        engine: Engine,
        reign: Reign,
        store: Store,
        jobs: Jobs,
        vault: Vault,
        site: Option<Arc<Site>>,
        journal: mpsc::UnboundedSender<Write>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            blobs: Blobs::open(store.clone()).await?,
            tenants: Tenants::open(store.clone(), reign.epoch).await?,
            throttles: Throttles::default(),
            profiles: Profiles::default(),
            site,
            usage: Usage::open(store.clone()).await?,
            audit: Audit::new(store.clone(), reign.epoch),
            engine,
            reign,
            store,
            jobs,
            workers: Workers::default(),
            vault,
            journal,
            replies: Mutex::default(),
            next_request: AtomicU64::new(0),
            timers: Timers::new(),
            runtime: Handle::current(),
        })
    }

    /// Once every lane has ended, the journal is told that no more will come.
    pub(crate) fn start_lanes(self: &Arc<Self>) -> Result<(), Failure> {
        let (running, mut all_ended) = mpsc::channel::<()>(1);
        for lane in self.engine.lanes() {
            let (shell, running) = (self.clone(), running.clone());
            let body = move || {
                shell.engine.run_lane(lane, |effect| shell.carry_out(effect));
                drop(running);
            };
            let thread = std::thread::Builder::new().name(format!("am-lane-{}", lane.index()));
            thread.spawn(body).map_err(|cause| {
                Failure::new(Code::LIMIT, format!("cannot start a thread: {cause}"))
            })?;
        }
        let shell = self.clone();
        tokio::spawn(async move {
            all_ended.recv().await;
            if let Some(fact) = shell.engine.quarantine() {
                tracing::error!("job {} made the core panic, and is quarantined", fact.job());
                shell.write(Write::Fact(fact, None));
            }
            shell.write(Write::Finish);
        });
        Ok(())
    }

    /// Gives the core a request and waits for its reply.
    pub(crate) async fn ask(&self, input: impl FnOnce(RequestId) -> Input) -> Reply {
        self.wait_for(Waiting::Reply, input).await
    }

    pub(crate) async fn save(&self, job: JobId, name: String) -> Result<SavepointStatus, Failure> {
        self.wait_for(|reply| Waiting::Save(name, reply), |request| Input::Save { request, job })
            .await
    }

    async fn wait_for<T>(
        &self,
        waiting: impl FnOnce(oneshot::Sender<Result<T, Failure>>) -> Waiting,
        input: impl FnOnce(RequestId) -> Input,
    ) -> Result<T, Failure> {
        let request = RequestId(self.next_request.fetch_add(1, Ordering::Relaxed));
        let (sender, reply) = oneshot::channel();
        self.replies.lock().insert(request, waiting(sender));
        self.engine.push_when_ready(input(request)).await;
        reply.await.unwrap_or_else(|_| Err(Failure::new(Code::UNREACHABLE, "the AM is stopping")))
    }

    pub(crate) async fn sweep_blobs(self: Arc<Self>) {
        let sweeping = async {
            loop {
                tokio::time::sleep(SWEEP_PERIOD).await;
                self.reign.lease.held().await;
                self.blobs
                    .delete_unused(BLOB_RETENTION, |account| self.jobs.needed_blobs(account))
                    .await;
            }
        };
        self.engine.halt().interrupt(sweeping).await;
    }

    /// Runs on a lane's thread, so it must never wait.
    fn carry_out(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Send { worker, message } => self.workers.send(worker, message),
            Effect::Journal { fact, receipt } => self.record(fact, receipt),
            Effect::Reply { request, result } => {
                match (self.replies.lock().remove(&request), result) {
                    (Some(Waiting::Reply(reply)), result) => _ = reply.send(result),
                    (Some(Waiting::Save(_, reply)), Err(refusal)) => _ = reply.send(Err(refusal)),
                    _ => {}
                }
            }
            Effect::Save { request, job, checkpoint } => {
                if let Some(Waiting::Save(name, reply)) = self.replies.lock().remove(&request) {
                    let saving = self.vault.run(move |files| files.save(&name, job, &checkpoint));
                    self.runtime.spawn(async { _ = reply.send(saving.await) });
                }
            }
            Effect::Sweep(sweep) => self.vault.sweep(sweep),
            Effect::StartTimer { after_ms, timer } => {
                let shell = self.clone();
                let wait = self.runtime.spawn(async move {
                    let Reign { lease, heartbeat_timeout, .. } = &shell.reign;
                    let wait = lease.sleep(Duration::from_millis(after_ms), *heartbeat_timeout);
                    if shell.engine.halt().interrupt(wait).await.is_some() {
                        shell.engine.push(Input::Timer(timer));
                    }
                });
                if let Some((job, topic)) = timer.topic() {
                    self.timers.replace(job, topic, wait.abort_handle());
                }
            }
            Effect::JobChanged(job, state) => self.jobs.announce(job, state),
            Effect::JobEnded(job) => {
                let ended = self.engine.with_core(|core| {
                    core.drop_history(job);
                    core.status(job)
                });
                self.profiles.forget(job);
                ended
                    .into_iter()
                    .flatten()
                    .for_each(|status| self.jobs.announce(job, status.state));
                self.jobs.end(job);
                self.timers.end(job);
                self.usage.forget(|of, _| of == job);
            }
            Effect::JobForgotten(job) => {
                self.jobs.forget(job);
                self.timers.end(job);
                self.write(Write::Forget(job));
                self.vault.tidy(move |files| files.remove_job(job));
                self.runtime.spawn(crate::bundles::remove(self.store.clone(), job));
            }
            Effect::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    fn record(self: &Arc<Self>, fact: Fact, receipt: Option<Receipt>) {
        self.jobs.note(&fact);
        if !(matches!(fact, Fact::Ended { .. }) && self.jobs.was_finishing(fact.job())) {
            return self.write(Write::Fact(fact, receipt));
        }
        // Its end frees its outputs, which nothing may touch afterwards.
        let shell = self.clone();
        self.runtime.spawn(async move {
            let wait = tokio::time::sleep_until(shell.reign.former_orders_end);
            if shell.engine.halt().interrupt(wait).await.is_some() {
                shell.write(Write::Fact(fact, receipt));
            }
        });
    }

    fn write(&self, write: Write) {
        // The writer is gone only if it failed, and it has then halted the AM.
        let _ = self.journal.send(write);
    }
}
