//! The `task` interface.

use super::invalid;
use super::pending::Tries;
use super::streams::StreamContext;
use crate::limits::{BATCH_RECORDS, passed};
use crate::state::State;
use crate::wire::{GuestBatch, OwnedColumn, Port};
use heddle_proto::batch::{Batch, Column};
use heddle_proto::{Failure, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::any::Any;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use wasmtime::StoreContextMut;
use wasmtime::component::{LinkerInstance, WasmList};

/// A task's inputs and outputs, as its processor sees them. Indexes come from the guest, unchecked.
pub trait TaskHost: Any + Send {
    fn inputs(&self) -> &[Port];
    fn outputs(&self) -> &[Port];
    fn emit(&mut self, output: u32, emitted: Emitted<'_>) -> Result<(), Failure>;
    /// If the guest has emitted too far ahead of its consumers, what it must wait for.
    fn overdrawn(&mut self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + '_>>>;
    fn more_values(&mut self, input: u32) -> Result<Column<'_>, Failure>;
    fn stream(&mut self) -> &mut StreamContext;
    /// Present if the processor is async.
    fn tries(&mut self) -> Option<&mut dyn Tries>;
}

/// `partitions` and `times` have one entry for each record.
#[derive(Clone, Copy)]
pub struct Emitted<'a> {
    pub records: Batch<'a>,
    pub partitions: Option<&'a [u32]>,
    pub times: Option<&'a [i64]>,
}

type Store<'a> = StoreContextMut<'a, State>;

pub(super) fn define(mut task: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    task.func_wrap("inputs", |mut store, ()| {
        serve(&mut store, |host, _| Ok((host.inputs().to_vec(),)))
    })?;
    task.func_wrap("outputs", |mut store, ()| {
        serve(&mut store, |host, _| Ok((host.outputs().to_vec(),)))
    })?;
    task.func_wrap_async("emit", |store, (output, records)| {
        Box::new(emit(store, output, records, None, None))
    })?;
    task.func_wrap_async("emit-to", |store, (output, records, partitions)| {
        Box::new(emit(store, output, records, Some(partitions), None))
    })?;
    task.func_wrap("more-values", |mut store, (input,): (u32,)| {
        let start = Instant::now();
        let (is_empty, values) = serve_taped(&mut store, ("more-values", input), |host| {
            let values = host.more_values(input)?;
            Ok((values.is_empty(), OwnedColumn::from(values)))
        })?;
        // The input bounds this time, as the guest cannot read a value twice.
        if !is_empty {
            store.data().excused_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        }
        Ok((values,))
    })
}

pub(super) async fn emit(
    mut store: Store<'_>,
    output: u32,
    records: GuestBatch,
    partitions: Option<WasmList<u32>>,
    times: Option<WasmList<i64>>,
) -> wasmtime::Result<()> {
    serve(&mut store, |host, store| {
        let malformed = |cause| invalid(format!("the plugin emitted a malformed batch: {cause}"));
        let records = records.check(store).map_err(|cause| malformed(cause.to_string()))?;
        if records.len() > BATCH_RECORDS {
            return Err(passed("the plugin emitted more than 16,777,216 records at once"));
        }
        if records.keys().size() + records.values().size() + records.len() > limits::BATCH_BYTES {
            return Err(passed("the plugin emitted more than 256 MiB at once"));
        }
        let partitions = partitions.map(|partitions| partitions.as_le_slice(store));
        let times = times.map(|times| times.as_le_slice(store));
        let counts = [(partitions.map(<[_]>::len), "partitions"), (times.map(<[_]>::len), "times")];
        for (count, what) in counts {
            if let Some(count) = count.filter(|&count| count != records.len()) {
                return Err(malformed(format!("{} records have {count} {what}", records.len())));
            }
        }
        Ok(host.emit(output, Emitted { records, partitions, times })?)
    })?;
    let State { task, excused_us, .. } = store.data_mut();
    if let Some(mut room) = task.as_mut().and_then(|host| host.overdrawn()) {
        // The time limit polls the call before it looks at the clock, so it sees all of the wait.
        let mut since = Instant::now();
        std::future::poll_fn(|context| {
            let before = std::mem::replace(&mut since, Instant::now());
            excused_us.fetch_add((since - before).as_micros() as u64 + 1, Relaxed);
            room.as_mut().poll(context)
        })
        .await;
    }
    Ok(())
}

/// Like [`serve`], for an answer that a replay needs.
pub(super) fn serve_taped<T: Serialize + DeserializeOwned>(
    store: &mut Store<'_>,
    question: impl Serialize,
    work: impl FnOnce(&mut dyn TaskHost) -> wasmtime::Result<T>,
) -> wasmtime::Result<T> {
    serve(store, |host, store| store.data().context.tape.ask(question, || work(host)))
}

/// Takes the host out of the store for a while, so that it can read guest memory in place.
pub(super) fn serve<T>(
    store: &mut Store<'_>,
    work: impl FnOnce(&mut dyn TaskHost, &Store<'_>) -> wasmtime::Result<T>,
) -> wasmtime::Result<T> {
    let Some(mut host) = store.data_mut().task.take() else {
        return Err(invalid("only a processor can call the `task` and streaming interfaces"));
    };
    let result = work(&mut *host, store);
    store.data_mut().task = Some(host);
    result
}
