//! Tells every part of the AM that the core has stopped, and why if it was not asked to.

use heddle_proto::Failure;
use std::sync::OnceLock;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Halt {
    token: CancellationToken,
    failure: OnceLock<Failure>,
    failed: CancellationToken,
}

impl Halt {
    pub(crate) fn stop(&self) {
        self.token.cancel();
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.token.is_cancelled()
    }

    /// The first failure stands.
    pub(crate) fn fail(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.stop();
    }

    /// Lets [`failure`](Self::failure) return, if there is one. The process may exit at once.
    pub(crate) fn announce(&self) {
        if self.failure.get().is_some() {
            self.failed.cancel();
        }
    }

    /// Runs `work` until it is done or the engine halts.
    pub(crate) async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.token.run_until_cancelled(work).await
    }

    pub(crate) async fn failure(&self) -> Failure {
        self.failed.cancelled().await;
        self.failure.get().expect("it is set before it is announced").clone()
    }
}
