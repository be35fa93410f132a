//! Everything that a guest can call.

pub(crate) mod events;
pub(crate) mod failures;
mod host;
mod keyed;
pub(crate) mod pending;
pub(crate) mod splits;
pub(crate) mod storage;
pub(crate) mod streams;
pub(crate) mod task;
pub(crate) mod tickets;
pub(crate) mod vertex;

use crate::plugin::interface;
use crate::state::State;
use heddle_proto::{Code, Failure};
use wasmtime::Engine;
use wasmtime::component::Linker;

/// The most that one call reads of a file.
const READ_BYTES: u32 = 16 << 20;

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    host::define(linker.instance(&interface("host"))?)?;
    task::define(linker.instance(&interface("task"))?)?;
    storage::define(linker.instance(&interface("storage"))?)?;
    splits::define(linker.instance(&interface("splits"))?)?;
    events::define(linker.instance(&interface("events"))?)?;
    vertex::define(linker.instance(&interface("vertex"))?)?;
    streams::define(linker.instance(&interface("streams"))?)?;
    keyed::define_state(linker.instance(&interface("state"))?)?;
    keyed::define_timers(linker.instance(&interface("timers"))?)?;
    tickets::define_tickets(linker.instance(&interface("tickets"))?)?;
    tickets::define_http(linker.instance(&interface("http"))?)?;
    pending::define(linker.instance(&interface("pending"))?)?;
    failures::define(linker.instance(&interface("failures"))?)?;
    Ok(linker)
}

/// Traps a guest that did what the contract calls invalid.
fn invalid(message: impl Into<String>) -> wasmtime::Error {
    wasmtime::Error::new(Failure::new(Code::BROKEN_CONTRACT, message).fatal())
}
