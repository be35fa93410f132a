//! What the AM's tasks share, and how each of the core's effects is carried out.

use crate::blobs::Blobs;
use crate::engine::Engine;
use crate::jobs::Jobs;
use crate::journal::Write;
use crate::store::Store;
use crate::workers::Workers;
use heddle_am_core::{Effect, Input, RequestId};
use heddle_proto::{Code, Failure, JobId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// A blob that no unfinished job needs is deleted once nobody has asked for it for this long.
const BLOB_RETENTION: Duration = Duration::from_secs(24 * 3600);

type Reply = Result<JobId, Failure>;

pub(crate) struct Shell {
    pub(crate) engine: Engine,
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    pub(crate) jobs: Jobs,
    pub(crate) workers: Workers,
    /// Bounded by the number of unfinished jobs, since each waits for its writes.
    journal: mpsc::UnboundedSender<Write>,
    replies: Mutex<HashMap<RequestId, oneshot::Sender<Reply>>>,
    next_request: AtomicU64,
    runtime: Handle,
}

impl Shell {
    pub(crate) fn new(
        engine: Engine,
        store: Store,
        blobs: Blobs,
        jobs: Jobs,
        journal: mpsc::UnboundedSender<Write>,
    ) -> Self {
        Self {
            engine,
            store,
            blobs,
            jobs,
            workers: Workers::default(),
            journal,
            replies: Mutex::default(),
            next_request: AtomicU64::new(0),
            runtime: Handle::current(),
        }
    }

    /// The returned task ends when every lane has, and tells the journal that no more will come.
    pub(crate) fn start_lanes(self: &Arc<Self>) -> Result<JoinHandle<()>, Failure> {
        let (running, mut all_ended) = mpsc::channel::<()>(1);
        for lane in self.engine.lanes() {
            let (shell, running) = (self.clone(), running.clone());
            let body = move || {
                shell.engine.run_lane(lane, |effect| shell.carry_out(effect));
                drop(running);
            };
            let thread = std::thread::Builder::new().name(format!("am-lane-{}", lane.index()));
            if let Err(cause) = thread.spawn(body) {
                let failure = Failure::new(Code::LIMIT, format!("cannot start a thread: {cause}"));
                self.engine.fail(failure.clone());
                return Err(failure);
            }
        }
        let shell = self.clone();
        Ok(tokio::spawn(async move {
            all_ended.recv().await;
            shell.write(Write::Finish);
        }))
    }

    /// Gives the core a request and waits for its reply.
    pub(crate) async fn ask(&self, input: impl FnOnce(RequestId) -> Input) -> Reply {
        let request = RequestId(self.next_request.fetch_add(1, Ordering::Relaxed));
        let (sender, reply) = oneshot::channel();
        self.replies.lock().insert(request, sender);
        self.engine.push_when_ready(input(request)).await;
        reply.await.unwrap_or_else(|_| Err(Failure::new(Code::UNREACHABLE, "the AM is stopping")))
    }

    pub(crate) async fn sweep_blobs(self: Arc<Self>) {
        let sweeping = async {
            loop {
                tokio::time::sleep(SWEEP_PERIOD).await;
                self.blobs.touch(self.jobs.needed_blobs());
                self.blobs.delete_unused(BLOB_RETENTION).await;
            }
        };
        self.engine.halt().interrupt(sweeping).await;
    }

    /// Runs on a lane's thread, so it must never wait.
    fn carry_out(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Send { worker, message } => self.workers.send(worker, message),
            Effect::Journal { fact, receipt } => {
                self.jobs.note(&fact);
                self.write(Write::Fact(fact, receipt));
            }
            Effect::Reply { request, result } => {
                if let Some(waiting) = self.replies.lock().remove(&request) {
                    // The client may have hung up.
                    let _ = waiting.send(result);
                }
            }
            Effect::StartTimer { after_ms, timer } => {
                let shell = self.clone();
                self.runtime.spawn(async move {
                    let wait = tokio::time::sleep(Duration::from_millis(after_ms));
                    if shell.engine.halt().interrupt(wait).await.is_some() {
                        shell.engine.push(Input::Timer(timer));
                    }
                });
            }
            Effect::JobEnded(job) => self.jobs.end(job),
            Effect::JobForgotten(job) => {
                self.jobs.forget(job);
                self.write(Write::Forget(job));
            }
            Effect::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    fn write(&self, write: Write) {
        // The writer is gone only if it failed, and it has then halted the AM.
        let _ = self.journal.send(write);
    }
}
