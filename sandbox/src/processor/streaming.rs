//! Drives the `streaming` and `source` interfaces.

use super::Processor;
use crate::TaskHost;
use crate::instance::export;
use crate::tape::{Call, Raw};
use crate::wire::{LentBatch, Reading};
use heddle_proto::batch::Batch;
use heddle_proto::{Code, Failure, limits};
use heddle_state::Clock;

impl<H: TaskHost> Processor<H> {
    pub async fn process_at(
        &mut self,
        input: u32,
        records: Batch<'_>,
        times: &[i64],
    ) -> Result<(), Failure> {
        let call = || Call::Process { input, records: records.into(), times: times.into() };
        self.record_giving(records.len(), call);
        let params = (input, LentBatch::from(records), times);
        let outcome = self.instance.try_call(export("streaming", "process-at"), params).await;
        outcome.inspect_err(|_| self.salvage(call))
    }

    /// Returns whether to call it again.
    pub async fn advance(&mut self, clock: Clock, time: i64) -> Result<bool, Failure> {
        self.record(|| Call::Advance { clock: clock as u8, time });
        self.instance.try_call(export("streaming", "advance"), (clock as u8, time)).await
    }

    pub async fn flush(&mut self, state: bool) -> Result<(), Failure> {
        self.record(|| Call::Flush(state));
        self.instance.try_call(export("streaming", "flush"), (state,)).await
    }

    pub async fn snapshot(&mut self) -> Result<Vec<u8>, Failure> {
        self.record(|| Call::Snapshot);
        let saved: Vec<u8> = self.instance.try_call(export("streaming", "snapshot"), ()).await?;
        if saved.len() > limits::TASK_STATE_BYTES {
            return Err(Failure::new(Code::LIMIT, "the task's own state is over 256 MiB")
                .fix("keep large state by key")
                .fatal());
        }
        Ok(saved)
    }

    pub async fn read_split(
        &mut self,
        label: &str,
        payload: &[u8],
        position: Option<&[u8]>,
    ) -> Result<Reading, Failure> {
        self.record(|| Call::ReadSplit {
            label: label.into(),
            payload: Raw(payload.into()),
            position: position.map(|position| Raw(position.into())),
        });
        let (export, params) = (export("source", "read-split"), (label, payload, position));
        let reading: Reading = self.instance.try_call(export, params).await?;
        if reading.position.len() > limits::POSITION_BYTES {
            return Err(Failure::new(Code::LIMIT, "the source's position is over 64 KiB").fatal());
        }
        self.instance.state().context.secrets.check_absent(&reading.position, "a position")?;
        Ok(reading)
    }
}
