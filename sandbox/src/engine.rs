//! Wasmtime's settings, which the compiling child and the running host must share.

use crate::limits;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use wasmtime::{Config, Engine, InstanceAllocationStrategy, WasmBacktraceDetails, WasmFeatures};

/// How long a guest runs before it yields its thread.
pub(crate) const TICK_MS: u64 = 20;

/// What Rust, clang and componentize-py emit. Anything that wasmtime adds later stays off.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::GC_TYPES)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::COMPONENT_MODEL);

pub(crate) fn new() -> wasmtime::Result<Engine> {
    with(InstanceAllocationStrategy::OnDemand)
}

pub(crate) fn with(allocation: InstanceAllocationStrategy) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .allocation_strategy(allocation)
        .epoch_interruption(true)
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(FEATURES, true)
        .max_wasm_stack(limits::STACK_BYTES)
        // Emitting sorts and spills on the guest's stack, so the host needs room there too.
        .async_stack_size(4 << 20)
        // A plugin's DWARF is read only in the child.
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(128));
    Engine::new(&config)
}

pub(crate) fn start_ticking(engine: &Engine, period_ms: Arc<AtomicU64>) -> wasmtime::Result<()> {
    let engine = engine.weak();
    std::thread::Builder::new().name("heddle-epoch".into()).spawn(move || {
        while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            std::thread::sleep(Duration::from_millis(period_ms.load(Relaxed)));
        }
    })?;
    Ok(())
}
