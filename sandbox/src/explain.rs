//! Says why a call into a guest failed.

use crate::limits;
use crate::log::clip;
use crate::state::State;
use heddle_proto::evidence::{Evidence, Frame};
use heddle_proto::{BlobHash, Code, Failure};
use wasmtime::{FrameInfo, Trap, WasmBacktrace};

const FRAMES: usize = 48;
const NAME_BYTES: usize = 256;

/// For an `err` that the guest gave.
pub(crate) fn returned(state: &mut State, message: &str) -> Failure {
    let mut failure = Failure::new(Code::PLUGIN_FAILED, clip(message));
    failure.fatal = std::mem::take(&mut state.fatal);
    failure.evidence = Some(Box::new(evidence(state)));
    failure
}

pub(crate) fn trapped(state: &mut State, error: &wasmtime::Error, component: BlobHash) -> Failure {
    let mut failure = if let Some(failure) = error.downcast_ref::<Failure>() {
        failure.clone()
    } else if let Some(failure) = limits::recognise(error, state.call_bytes) {
        failure
    } else if let Some(message) = state.panic.take() {
        Failure::new(Code::PLUGIN_PANICKED, format!("the plugin panicked: {message}"))
    } else if let Some(trap) = error.downcast_ref::<Trap>() {
        let limit = if *trap == Trap::StackOverflow { "; the limit is 1 MiB" } else { "" };
        Failure::new(Code::PLUGIN_PANICKED, format!("the plugin stopped: {trap}{limit}"))
    } else {
        let cause = error.root_cause().to_string();
        Failure::new(Code::BROKEN_CONTRACT, format!("the plugin was stopped: {}", clip(&cause)))
    };
    failure.fatal |= state.fatal;
    if failure.code.is_of_plugin() && failure.evidence.is_none() {
        let mut evidence = evidence(state);
        if let (None, Some(trace)) = (&evidence.traceback, error.downcast_ref::<WasmBacktrace>()) {
            evidence.backtrace = trace.frames().iter().take(FRAMES).map(frame).collect();
            evidence.backtrace.dedup();
            evidence.component = Some(component);
        }
        failure.evidence = Some(Box::new(evidence));
    }
    failure
}

fn evidence(state: &mut State) -> Evidence {
    let traceback = state.testimony.traceback.take();
    Evidence { traceback, log: state.log.last_lines(), ..Evidence::default() }
}

pub(crate) fn frame(info: &FrameInfo) -> Frame {
    let function = info.func_name().map_or(format!("function {}", info.func_index()), readable);
    Frame { function, offset: info.module_offset().map(|at| at as u32), ..Frame::default() }
}

/// Demangles a function's name, and cuts it short.
pub(crate) fn readable(name: &str) -> String {
    let name = format!("{:#}", rustc_demangle::demangle(clip(name)));
    name[..name.floor_char_boundary(NAME_BYTES)].into()
}
