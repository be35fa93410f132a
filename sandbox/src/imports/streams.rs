//! The `streams` interface.

use super::task::{emit, serve, serve_taped};
use crate::state::State;
use crate::wire::GuestBatch;
use heddle_proto::Failure;
use heddle_state::TaskState;
use std::time::SystemTime;
use wasmtime::component::{LinkerInstance, WasmList};

/// Reads what the task with this index saved.
pub type SavedStates = Box<dyn Fn(u32) -> Result<Option<Vec<u8>>, Failure> + Send>;

/// What the `streams`, `state` and `timers` interfaces work on.
pub struct StreamContext {
    pub state: TaskState,
    pub watermark: Option<i64>,
    /// The latest time that the guest has told since this was last taken.
    pub latest_time: Option<i64>,
    pub restored_tasks: Option<u32>,
    /// Present during `open`.
    pub saved_states: Option<SavedStates>,
}

impl StreamContext {
    pub fn new(state: TaskState) -> Self {
        Self { state, watermark: None, latest_time: None, restored_tasks: None, saved_states: None }
    }
}

/// Milliseconds since the Unix epoch.
pub fn processing_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

pub(super) fn define(mut streams: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    type Timed = (u32, GuestBatch, WasmList<i64>, WasmList<u32>);
    streams.func_wrap_async("emit-at", |store, (output, records, times, partitions): Timed| {
        let partitions = Some(partitions).filter(|partitions| partitions.len() > 0);
        Box::new(emit(store, output, records, partitions, Some(times)))
    })?;
    streams.func_wrap("saw-time", |mut store, (time,): (i64,)| {
        serve(&mut store, |host, _| {
            if !host.tries().is_some_and(|tries| tries.saw_time(time)) {
                let latest = &mut host.stream().latest_time;
                *latest = (*latest).max(Some(time));
            }
            Ok(())
        })
    })?;
    streams.func_wrap("watermark", |mut store, ()| {
        serve_taped(&mut store, "watermark", |host| {
            Ok((host.stream().watermark.unwrap_or(i64::MIN),))
        })
    })?;
    streams.func_wrap("restored-tasks", |mut store, ()| {
        serve_taped(&mut store, "restored-tasks", |host| Ok((host.stream().restored_tasks,)))
    })?;
    streams.func_wrap("restored-state", |mut store, (task,): (u32,)| {
        serve_taped(&mut store, ("restored-state", task), |host| {
            Ok((host.stream().saved_states.as_ref().map_or(Ok(None), |saved| saved(task))?,))
        })
    })
}
