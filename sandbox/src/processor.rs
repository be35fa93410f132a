//! Drives the `processor` interface.

mod concurrent;
mod replay;
mod streaming;

pub use replay::{Given, Replayed};

use crate::instance::{Instance, export};
use crate::state::{Context, State};
use crate::tape::Call;
use crate::wire::{LentBatch, LentGroups, LentSide};
use crate::{Plugin, Rejection, TaskHost};
use heddle_proto::Failure;
use heddle_proto::batch::{Batch, Groups};
use heddle_proto::status::{Level, Metrics};
use std::any::Any;
use std::marker::PhantomData;

/// An open processor whose calls to the `task` interface go to an `H`.
/// After an error it must not be called again.
pub struct Processor<H> {
    instance: Instance,
    host: PhantomData<H>,
}

impl<H: TaskHost> Processor<H> {
    pub async fn open(
        plugin: &Plugin,
        offer: &str,
        context: Context,
        host: H,
    ) -> Result<Self, Failure> {
        context.tape.begin(|| Call::Open);
        let mut state = State::new(context);
        state.task = Some(Box::new(host));
        let mut instance = Instance::new(plugin, state).await?;
        instance.try_call::<_, ()>(export("processor", "open"), (offer,)).await?;
        Ok(Self { instance, host: PhantomData })
    }

    pub fn host(&mut self) -> &mut H {
        let host: &mut dyn Any = self.instance.state().task.as_deref_mut().expect("set by `open`");
        host.downcast_mut().expect("`open` stored an `H`")
    }

    /// Only the guest's counters and accumulators.
    pub fn metrics(&mut self) -> Metrics {
        let State { counters, accumulators, .. } = self.instance.state();
        Metrics {
            counters: counters.clone(),
            accumulators: accumulators.clone(),
            ..Metrics::default()
        }
    }

    /// Adds a line to the task's log, beside the guest's own.
    pub fn log(&mut self, level: Level, message: &str) {
        self.instance.state().log.line(level, message);
    }

    pub fn take_events(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.instance.state().sent.payloads)
    }

    /// The records of the last call that the guest has passed over, in order.
    pub fn take_rejections(&mut self) -> Vec<Rejection> {
        std::mem::take(&mut self.instance.state().testimony.rejected)
    }

    /// The index, unchecked, of the record on which the guest says that its last call failed.
    pub fn blamed(&mut self) -> Option<usize> {
        self.instance.state().testimony.blamed
    }

    /// Whether the guest says that no record is at fault for the failure of its last call.
    pub fn is_absolved(&mut self) -> bool {
        self.instance.state().testimony.is_absolved
    }

    /// Whether the guest has said that it takes the values of a key one by one.
    pub fn is_ungrouped(&mut self) -> bool {
        self.instance.state().is_ungrouped
    }

    fn record(&mut self, call: impl FnOnce() -> Call) {
        self.instance.state().context.tape.begin(call);
    }

    /// Before a call that gives records, of which so many may be rejected.
    fn record_giving(&mut self, rejectable: usize, call: impl FnOnce() -> Call) {
        self.instance.state().next_rejectable = rejectable;
        self.record(call);
    }

    fn salvage(&mut self, call: impl FnOnce() -> Call) {
        self.instance.state().context.tape.salvage(call);
    }

    pub async fn process(&mut self, input: u32, records: Batch<'_>) -> Result<(), Failure> {
        let call = || Call::Process { input, records: records.into(), times: Vec::new() };
        self.record_giving(records.len(), call);
        let outcome = self
            .instance
            .try_call(export("processor", "process"), (input, LentBatch::from(records)))
            .await;
        outcome.inspect_err(|_| self.salvage(call))
    }

    pub async fn process_groups(&mut self, groups: &Groups) -> Result<(), Failure> {
        let sides = groups.sides.iter().map(|side| LentSide {
            input: side.input,
            values: side.values.view().into(),
            ends: &side.ends,
            unfinished: side.unfinished,
        });
        let lent = LentGroups { keys: groups.keys.view().into(), sides: sides.collect() };
        // The values of an unfinished key may be gone by the time that it is rejected.
        let is_unfinished = groups.sides.iter().any(|side| side.unfinished);
        let whole = groups.keys.len().saturating_sub(is_unfinished.into());
        let rejectable = if self.is_ungrouped() { 0 } else { whole };
        self.record_giving(rejectable, || groups.into());
        let outcome = self.instance.try_call(export("processor", "process-groups"), (lent,)).await;
        outcome.inspect_err(|_| self.salvage(|| groups.into()))
    }

    pub async fn end_input(&mut self, input: u32) -> Result<(), Failure> {
        self.record(|| Call::EndInput(input));
        self.instance.try_call(export("processor", "end-input"), (input,)).await
    }

    pub async fn close(&mut self) -> Result<(), Failure> {
        self.record(|| Call::Close);
        self.instance.try_call(export("processor", "close"), ()).await
    }
}
