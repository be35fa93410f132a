//! Which record is being handled, and what becomes of it if it fails.

use crate::error::has_deferred;
use crate::host::failures;
use crate::hot::hot_cells;
use crate::{Error, Raw, Result};
use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

const NONE: u32 = u32::MAX;

hot_cells! {
    /// In the present call.
    static INDEX: Cell<u32> = NONE;
    /// The record has emitted something, or changed state.
    static HAS_EFFECTS: Cell<bool> = false;
    /// The host has been told whether the processor takes a key's values one by one.
    static IS_MANNER_TOLD: Cell<bool> = false;
}

thread_local! {
    /// The index at which plugin code has met an error that is not the record's fault.
    static EXCUSED: Cell<Option<u32>> = const { Cell::new(None) };
    static PROCESSOR: Cell<Option<TypeId>> = const { Cell::new(None) };
    static COMBINERS: RefCell<Vec<Weak<RefCell<dyn Any>>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn open<P: 'static>() {
    PROCESSOR.set(Some(TypeId::of::<P>()));
    COMBINERS.take();
}

/// A panic while it is borrowed is of values that many records gave.
pub(crate) fn watch_combiner(state: Rc<RefCell<dyn Any>>) {
    COMBINERS.with_borrow_mut(|all| all.push(Rc::downgrade(&state)));
}

/// A `P` is about to be given a key's values one by one.
#[inline(always)]
pub(crate) fn note_ungrouped<P>() {
    #[cold]
    fn tell(given: TypeId) {
        IS_MANNER_TOLD.set(true);
        // One that only hands its groups to another processor may do more with them.
        if PROCESSOR.get() == Some(given) {
            failures::ungroup();
        }
    }
    if !IS_MANNER_TOLD.get() {
        tell(typeid::of::<P>());
    }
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
    EXCUSED.set(None);
}

/// If the present record now fails, it is not at fault.
pub(crate) fn excuse() {
    EXCUSED.set(Some(INDEX.get()));
}

pub(crate) fn is_excused() -> bool {
    EXCUSED.get() == Some(INDEX.get())
}

/// Tells the host what is at fault for a panic.
pub(crate) fn explain_panic() {
    let is_borrowed =
        |it: &Weak<RefCell<_>>| it.upgrade().is_some_and(|it| it.try_borrow().is_err());
    let is_merging = COMBINERS.with_borrow(|all| all.iter().any(is_borrowed));
    if is_merging || is_excused() || has_deferred() {
        failures::absolve();
    }
    if !is_merging {
        blame();
    }
}

/// Tells the host which record is failing, if any is being handled.
fn blame() {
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
    let error = if is_excused() { error.blameless() } else { error };
    error.tell_origin();
    let may_go_on = !error.is_blameless() && !HAS_EFFECTS.get();
    if may_go_on && failures::reject(INDEX.get(), &error.to_string()) {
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
