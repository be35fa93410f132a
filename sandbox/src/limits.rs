//! The sandbox's own limits, and the failures that name them. `docs/limits.md` lists them.

use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use wasmtime::component::ResourceTableError;

pub(crate) const STACK_BYTES: usize = 1 << 20;
pub(crate) const INSTANCES: usize = 1_000;
pub(crate) const TABLES: usize = 100;
pub(crate) const TABLE_ELEMENTS: usize = 250_000;
/// Each reserves gigabytes of address space.
pub(crate) const MEMORIES: usize = 8;
/// WASI's streams and pollables, and the guest's own resources.
pub(crate) const HANDLES: usize = 10_000;
/// What one call passes to the host or returns, if the guest's memory limit is not less.
pub(crate) const CALL_BYTES: u64 = 512 << 20;
pub(crate) const RANDOM_BYTES: u64 = 1 << 20;
/// The host cannot be interrupted while it works through them.
pub(crate) const BATCH_RECORDS: usize = 1 << 24;
pub(crate) const STATE_CALL_ENTRIES: usize = 1 << 20;
/// Set and not yet taken, during one call into the guest.
pub(crate) const TIMERS_PER_CALL: usize = 1 << 22;
/// The messages of the records that one call into the guest rejects.
pub(crate) const REJECTION_BYTES: usize = 64 << 20;
/// The waits for the disk, in one call into the guest, that its timeout does not count.
pub(crate) const FREE_SYNCS: u32 = 16;

/// Traps a guest that has passed a limit, which `message` must name.
pub(crate) fn passed(message: impl Into<String>) -> wasmtime::Error {
    wasmtime::Error::new(failure(message))
}

pub(crate) fn failure(message: impl Into<String>) -> Failure {
    Failure::new(Code::SANDBOX_LIMIT, message).fatal()
}

/// Names a limit that wasmtime enforces. Most of its errors have no type to tell them by.
pub(crate) fn recognise(error: &wasmtime::Error, call_bytes: u64) -> Option<Failure> {
    let cause = error.root_cause().to_string();
    let is_full = matches!(error.downcast_ref(), Some(ResourceTableError::Full));
    let message = if is_full || cause.contains("store handle limit exceeded") {
        "the plugin holds more than 10,000 handles".into()
    } else if cause.contains("fuel allocated for hostcalls") {
        format!("the plugin gave the host more than {} at once", format_size(call_bytes))
    } else if cause.starts_with("requested len") {
        format!("the plugin asked for more than {} of random bytes", format_size(RANDOM_BYTES))
    } else if cause.contains("instance count too high") {
        "the plugin has more than 1,000 core instances".into()
    } else if cause.contains("memory count too high") {
        format!("the plugin has more than {MEMORIES} memories")
    } else if cause.contains("table count too high") {
        format!("the plugin has more than {TABLES} tables")
    } else {
        return None;
    };
    Some(failure(message))
}
