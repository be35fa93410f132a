//! The `task` interface.

use super::invalid;
use crate::state::State;
use crate::wire::{GuestBatch, OwnedColumn, Port};
use heddle_proto::batch::{Batch, Column};
use heddle_proto::{Failure, limits};
use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use wasmtime::StoreContextMut;
use wasmtime::component::{LinkerInstance, WasmList};

/// A task's inputs and outputs, as its processor sees them. Indexes come from the guest, unchecked.
pub trait TaskHost: Any + Send {
    fn inputs(&self) -> &[Port];
    fn outputs(&self) -> &[Port];
    /// `partitions` is given by `emit-to`, with one entry for each record.
    fn emit(
        &mut self,
        output: u32,
        records: Batch<'_>,
        partitions: Option<&[u32]>,
    ) -> Result<(), Failure>;
    fn more_values(&mut self, input: u32) -> Result<Column<'_>, Failure>;
}

pub(super) fn define(mut task: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    task.func_wrap("inputs", |store, ()| serve(store, |host, _| Ok((host.inputs().to_vec(),))))?;
    task.func_wrap("outputs", |store, ()| serve(store, |host, _| Ok((host.outputs().to_vec(),))))?;
    task.func_wrap("emit", |store, (output, records)| emit(store, output, &records, None))?;
    task.func_wrap("emit-to", |store, (output, records, partitions)| {
        emit(store, output, &records, Some(partitions))
    })?;
    task.func_wrap("more-values", |store, (input,): (u32,)| {
        serve(store, |host, _| {
            Ok((OwnedColumn::from(host.more_values(input).map_err(wasmtime::Error::new)?),))
        })
    })
}

fn emit(
    store: StoreContextMut<'_, State>,
    output: u32,
    records: &GuestBatch,
    partitions: Option<WasmList<u32>>,
) -> wasmtime::Result<()> {
    serve(store, |host, store| {
        let malformed = |cause| invalid(format!("the plugin emitted a malformed batch: {cause}"));
        let records = records.check(store).map_err(|cause| malformed(cause.to_string()))?;
        if records.keys().size() + records.values().size() + records.len() > limits::BATCH_BYTES {
            return Err(malformed("it is over the limit of 256 MiB".into()));
        }
        let partitions = partitions.map(|partitions| partitions.as_le_slice(store));
        if let Some(count) = partitions.map(<[u32]>::len).filter(|&count| count != records.len()) {
            return Err(malformed(format!("{} records have {count} partitions", records.len())));
        }
        host.emit(output, records, partitions).map_err(wasmtime::Error::new)
    })
}

/// Takes the host out of the store for a while, so that it can read guest memory in place.
fn serve<T>(
    mut store: StoreContextMut<'_, State>,
    work: impl FnOnce(&mut dyn TaskHost, &StoreContextMut<'_, State>) -> wasmtime::Result<T>,
) -> wasmtime::Result<T> {
    let Some(mut host) = store.data_mut().task.take() else {
        return Err(invalid("only a processor can call the `task` interface"));
    };
    let start = Instant::now();
    let result = work(&mut *host, &store);
    let state = store.data_mut();
    state.excused_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
    state.task = Some(host);
    result
}
