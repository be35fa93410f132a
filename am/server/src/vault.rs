//! The store's checkpoint files and savepoints. Workers write the files; the AM links and deletes.
//!
//! All work is done in the order in which it was asked for, so that no sweep overtakes a copy.

mod files;
mod medium;

pub(crate) use files::Files;

use heddle_am_core::Sweep;
use heddle_proto::{Code, Failure, JobId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};

type Chore = Box<dyn FnOnce(&Files) + Send>;

pub(crate) struct Vault {
    /// Absent for a store with no folder.
    chores: Option<mpsc::UnboundedSender<Chore>>,
    /// For each job, how many sweeps are queued. Only the last is worth doing.
    sweeps: Arc<Mutex<HashMap<JobId, usize>>>,
}

impl Vault {
    pub(crate) fn start(root: Option<PathBuf>) -> Self {
        let chores = root.map(|root| {
            let (chores, mut queued) = mpsc::unbounded_channel::<Chore>();
            let files = Arc::new(Files::new(root));
            tokio::spawn(async move {
                while let Some(chore) = queued.recv().await {
                    let files = files.clone();
                    if let Err(error) = tokio::task::spawn_blocking(move || chore(&files)).await {
                        tracing::error!("work on checkpoint files broke down: {error}");
                    }
                }
            });
            chores
        });
        Self { chores, sweeps: Arc::default() }
    }

    /// The work is queued at once, whether or not its result is awaited.
    pub(crate) fn run<
        T: Send + 'static,
        W: FnOnce(&Files) -> Result<T, Failure> + Send + 'static,
    >(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, W> {
        let (reply, result) = oneshot::channel();
        if let Some(chores) = &self.chores {
            // Either error shows as a result that never comes.
            let _ = chores.send(Box::new(move |files| _ = reply.send(work(files))));
        }
        async {
            let refusal =
                || Failure::new(Code::STORE, "this AM has no folder for checkpoints").fatal();
            result.await.unwrap_or_else(|_| Err(refusal()))
        }
    }

    /// For work whose failure costs only space.
    pub(crate) fn tidy(&self, work: impl FnOnce(&Files) -> Result<(), Failure> + Send + 'static) {
        drop(
            self.run(|files| {
                work(files).inspect_err(|failure| tracing::warn!("{}", failure.message))
            }),
        );
    }

    pub(crate) fn sweep(&self, sweep: Sweep) {
        *self.sweeps.lock().entry(sweep.job).or_default() += 1;
        let sweeps = self.sweeps.clone();
        self.tidy(move |files| {
            let mut queued = sweeps.lock();
            if let Some(count @ 2..) = queued.get_mut(&sweep.job) {
                *count -= 1;
                return Ok(());
            }
            queued.remove(&sweep.job);
            drop(queued);
            files.sweep(&sweep)
        });
    }
}
