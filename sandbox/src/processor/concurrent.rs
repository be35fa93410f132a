//! Drives the `concurrent` interface.

use super::Processor;
use crate::TaskHost;
use crate::instance::export;
use crate::tape::Call;
use crate::wire::LentBatch;
use heddle_proto::Failure;
use heddle_proto::batch::Batch;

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
        self.instance.try_call(export("concurrent", "start"), params).await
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
        self.instance.try_call(export("concurrent", "resume"), (ready,)).await
    }

    pub async fn abandon(&mut self, tries: &[u64]) -> Result<(), Failure> {
        self.record(|| Call::Abandon(tries.into()));
        self.instance.try_call(export("concurrent", "abandon"), (tries,)).await
    }

    pub async fn window(&mut self) -> Result<(), Failure> {
        self.record(|| Call::Window);
        self.instance.try_call(export("concurrent", "window"), ()).await
    }
}
