//! Which record is being handled, and what becomes of it if it fails.

use crate::error::has_deferred;
use crate::host::failures;
use crate::hot::hot_cells;
use crate::{Error, Raw, Result};

const NONE: u32 = u32::MAX;

hot_cells! {
    /// In the present call.
    static INDEX: Cell<u32> = NONE;
    /// The record has emitted something, or changed state.
    static HAS_EFFECTS: Cell<bool> = false;
}

#[inline(always)]
pub(crate) fn begin(index: usize) {
    INDEX.set(index as u32);
    HAS_EFFECTS.set(false);
}

#[inline(always)]
pub(crate) fn note_effect() {
    HAS_EFFECTS.set(true);
}

pub(crate) fn end() {
    INDEX.set(NONE);
}

/// Tells the host which record is failing, if any is being handled.
pub(crate) fn blame() {
    if INDEX.get() != NONE {
        failures::blame(INDEX.replace(NONE));
    }
}

/// Succeeds if the record has gone to the dead-letter output. One that has had effects cannot go
/// at once: the host starts again without it.
#[cold]
#[inline(never)]
pub(crate) fn fail(error: Error, kind: &str, cell: Raw<'_>) -> Result {
    if has_deferred() {
        return Err(error);
    }
    error.tell_origin();
    if !HAS_EFFECTS.get() && failures::reject(INDEX.get(), &error.to_string()) {
        return Ok(());
    }
    blame();
    Err(locate(error, kind, cell))
}

/// The host shows the record itself, but a native test has only the message.
#[cold]
pub(crate) fn locate(error: Error, kind: &str, cell: Raw<'_>) -> Error {
    if cfg!(target_family = "wasm") {
        return error;
    }
    error.at(format_args!("at the {kind} {cell}"))
}
