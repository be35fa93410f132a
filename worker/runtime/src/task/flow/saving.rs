//! Writes a task's snapshots to the store, in order and off its thread, and answers the AM.

use super::super::{Mail, Stop};
use crate::job::Job;
use crate::mailbox::Postbox;
use futures::future::try_join_all;
use heddle_kafka::Receipt;
use heddle_proto::control::FromWorker;
use heddle_proto::stream::{CheckpointId, FromStream, TaskSnapshot};
use heddle_proto::{AttemptId, Code, Failure};
use heddle_state::{Frozen, Written};
use heddle_storage::Root;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// A snapshot that has been taken, and not yet written.
pub(super) struct Draft {
    pub checkpoint: CheckpointId,
    pub snapshot: TaskSnapshot,
    pub state: Frozen,
    /// Output files that must be on disk before any snapshot lists them.
    pub unsynced: Vec<(Root, String)>,
    /// Messages that Kafka must have before any snapshot counts their records as done.
    pub receipts: Vec<Receipt>,
}

pub(super) struct Saver {
    job: Arc<Job>,
    attempt: AttemptId,
    postbox: Postbox<Mail, Stop>,
    /// The attempt is over.
    ended: CancellationToken,
    /// The highest checkpoint that the AM has given up.
    aborted: Arc<AtomicU64>,
    /// Gives the failure that must end the attempt, if any write so far has met one.
    latest: Option<JoinHandle<Result<(), Failure>>>,
}

/// Runs `work` on a thread that may block.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(broke_down)
}

fn broke_down<T>(error: tokio::task::JoinError) -> Result<T, Failure> {
    Err(Failure::new(Code::INTERNAL, format!("the worker broke down: {error}"))
        .fix("this is a fault in Heddle; please report it"))
}

impl Saver {
    pub(super) fn new(
        job: Arc<Job>,
        attempt: AttemptId,
        postbox: Postbox<Mail, Stop>,
        ended: CancellationToken,
    ) -> Self {
        Self { job, attempt, postbox, ended, aborted: Arc::default(), latest: None }
    }

    pub(super) fn abort(&self, checkpoint: CheckpointId) {
        self.aborted.fetch_max(checkpoint, Relaxed);
    }

    pub(super) fn save(&mut self, draft: Draft) {
        let (job, attempt, checkpoint) = (self.job.clone(), self.attempt, draft.checkpoint);
        let (earlier, postbox) = (self.wait(), self.postbox.clone());
        let (aborted, ended) = (self.aborted.clone(), self.ended.clone());
        let saving = async move {
            earlier.await?;
            sync_all(&job, draft.unsynced).await?;
            try_join_all(draft.receipts).await?;
            if aborted.load(Relaxed) >= checkpoint {
                return Ok(());
            }
            let result = match write(draft.snapshot, draft.state, ended).await {
                Err(failure) if failure.code != Code::CHECKPOINT => return Err(failure),
                result => result,
            };
            job.tell_am(FromWorker::Stream(FromStream::Answer { attempt, checkpoint, result }));
            Ok(())
        };
        self.latest = Some(tokio::spawn(async move {
            saving.await.inspect_err(|failure| postbox.fail(failure.clone().into()))
        }));
    }

    /// After every answer has been sent.
    pub(super) async fn save_last(&mut self, draft: Draft) -> Result<Box<TaskSnapshot>, Failure> {
        self.wait().await?;
        sync_all(&self.job, draft.unsynced).await?;
        try_join_all(draft.receipts).await?;
        write(draft.snapshot, draft.state, self.ended.clone()).await
    }

    fn wait(&mut self) -> impl Future<Output = Result<(), Failure>> + use<> {
        let latest = self.latest.take();
        async move {
            let Some(latest) = latest else { return Ok(()) };
            latest.await.unwrap_or_else(broke_down)
        }
    }
}

async fn sync_all(job: &Job, paths: Vec<(Root, String)>) -> Result<(), Failure> {
    if paths.is_empty() || !job.plan.sync {
        return Ok(());
    }
    blocking(move || paths.iter().try_for_each(|(root, path)| root.sync(path))).await
}

async fn write(
    snapshot: TaskSnapshot,
    state: Frozen,
    ended: CancellationToken,
) -> Result<Box<TaskSnapshot>, Failure> {
    let written = blocking(move || state.write(&|| ended.is_cancelled())).await;
    let Written { files, manifest, written_bytes, is_empty } = written?;
    let is_stateless = snapshot.is_stateless && is_empty;
    Ok(Box::new(TaskSnapshot { files, manifest, written_bytes, is_stateless, ..snapshot }))
}
