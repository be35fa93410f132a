//! Drives the `concurrent` interface.

use super::{Processor, needed};
use crate::instance::Export;
use crate::tape::Call;
use crate::wire::LentBatch;
use crate::{Plugin, TaskHost};
use heddle_proto::Failure;
use heddle_proto::batch::Batch;

/// Each is an error if the plugin lacks it, which matters only once it is needed.
pub(super) struct Exports {
    start: Result<Export, Failure>,
    resume: Result<Export, Failure>,
    abandon: Result<Export, Failure>,
    window: Result<Export, Failure>,
}

impl Exports {
    pub(super) fn of(plugin: &Plugin) -> Self {
        let [start, resume, abandon, window] =
            ["start", "resume", "abandon", "window"].map(|name| plugin.export("concurrent", name));
        Self { start, resume, abandon, window }
    }
}

impl<H: TaskHost> Processor<H> {
    pub async fn start(
        &mut self,
        input: u32,
        tries: &[u64],
        records: Batch<'_>,
        times: &[i64],
    ) -> Result<(), Failure> {
        self.record(|| Call::Start {
            input,
            tries: tries.into(),
            records: records.into(),
            times: times.into(),
        });
        let params = (input, tries, LentBatch::from(records), times);
        self.instance.try_call(needed(&self.concurrent.start)?, params).await
    }

    /// Tells the guest of the tickets that have become ready, if any have.
    pub async fn resume(&mut self) -> Result<(), Failure> {
        let ready = self.instance.state().tickets.take_ready();
        if ready.is_empty() {
            return Ok(());
        }
        self.resume_with(&ready).await
    }

    pub(super) async fn resume_with(&mut self, ready: &[u64]) -> Result<(), Failure> {
        self.record(|| Call::Resume(ready.into()));
        self.instance.try_call(needed(&self.concurrent.resume)?, (ready,)).await
    }

    pub async fn abandon(&mut self, tries: &[u64]) -> Result<(), Failure> {
        self.record(|| Call::Abandon(tries.into()));
        self.instance.try_call(needed(&self.concurrent.abandon)?, (tries,)).await
    }

    pub async fn window(&mut self) -> Result<(), Failure> {
        self.record(|| Call::Window);
        self.instance.try_call(needed(&self.concurrent.window)?, ()).await
    }
}
