//! Wasmtime's settings, which the compiling child and the running host must share.

use std::num::NonZeroUsize;
use std::time::Duration;
use wasmtime::{Config, Engine};

/// How long a guest runs before it yields its thread.
const TICK: Duration = Duration::from_millis(20);

pub(crate) fn new() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .wasm_memory64(false)
        .max_wasm_stack(1 << 20)
        // Emitting sorts and spills on the guest's stack, so the host needs room there too.
        .async_stack_size(4 << 20)
        .wasm_backtrace_max_frames(NonZeroUsize::new(16));
    Engine::new(&config)
}

pub(crate) fn start_ticking(engine: &Engine) -> wasmtime::Result<()> {
    let engine = engine.weak();
    std::thread::Builder::new().name("heddle-epoch".into()).spawn(move || {
        while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            std::thread::sleep(TICK);
        }
    })?;
    Ok(())
}
