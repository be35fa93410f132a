//! Event time and processing time, both in milliseconds since the Unix epoch.

use crate::host;
use crate::hot::hot_cells;
use std::time::Duration;

hot_cells! {
    /// The event time of what is being handled, which plain `emit` passes on.
    static CURRENT: Cell<Option<i64>> = None;
    /// The latest that the host has yet to be told of.
    static SEEN: Cell<i64> = i64::MIN;
    static WATERMARK: Cell<i64> = i64::MIN;
    static NOW: Cell<Option<i64>> = None;
}

/// The task's watermark: no record with an earlier time is still to come, but for late ones.
/// It is `i64::MIN` until there is one, and `i64::MAX` once all inputs have ended.
#[inline]
pub fn watermark() -> i64 {
    WATERMARK.get()
}

/// The processing time. It is read once for each batch of records.
#[inline]
pub fn now() -> i64 {
    NOW.get().unwrap_or_else(|| {
        let now = host::now();
        NOW.set(Some(now));
        now
    })
}

/// Lets the watermark of the split being read advance, for a record that is not passed on.
/// [`Output::emit_at`](crate::Output::emit_at) does so for those that are.
#[inline(always)]
pub fn saw_time(time: i64) {
    crate::culprit::note_effect();
    SEEN.set(SEEN.get().max(time));
}

#[inline(always)]
pub(crate) fn current() -> Option<i64> {
    CURRENT.get()
}

#[inline(always)]
pub(crate) fn set_current(time: Option<i64>) {
    CURRENT.set(time);
}

pub(crate) fn set_watermark(time: i64) {
    WATERMARK.set(time);
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// At the end of each call.
pub(crate) fn report() {
    NOW.set(None);
    CURRENT.set(None);
    match SEEN.replace(i64::MIN) {
        i64::MIN => {}
        time => host::streams::saw_time(time),
    }
}
