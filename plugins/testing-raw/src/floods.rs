//! Guests that ask for more than the sandbox gives. Most would go on for ever.

use crate::bindings::heddle::plugin::data::{Batch, Column};
use crate::bindings::heddle::plugin::{events, host, splits, storage, task, tickets, timers};
use crate::{BYTES, Offence, cell, column, emit, record, unit};
use std::mem::ManuallyDrop;

pub(crate) const FLOODS: &[Offence] = &[
    ("emit_flood", || repeat(record(), |batch, _| task::emit(0, batch))),
    ("log_flood", || repeat("\x1b[2J".repeat(1_000), |line, _| host::log(1, line))),
    ("counter_flood", || repeat((), |(), number| host::count(&number.to_string(), 1))),
    ("event_flood", || repeat([0; 100], |event, _| events::send(event))),
    ("ticket_flood", || repeat((), |(), _| _ = tickets::sleep(u32::MAX))),
    ("task_flood", || repeat((), |(), _| splits::add_task(&[], &[]))),
    ("sync_flood", || repeat((), |(), _| _ = storage::sync())),
    ("timer_flood", || repeat(timers_at_once(1 << 16), |set, _| set())),
    ("huge_timers", || timers_at_once((1 << 20) + 1)()),
    ("huge_batch", || task::emit(0, &Batch { keys: unit(u32::MAX), values: unit(u32::MAX) })),
    ("huge_record", || emit(unit(1), cell(BYTES, &vec![0; (64 << 20) + 1]))),
    ("huge_timer_key", || timers::set(0, &cell(BYTES, &[0; 64 << 10]), &no_tags(1), &[0])),
    // Every committer here returns too much from `prepare`, if it gets that far.
    ("huge_prepared", || ()),
    ("aliased_list", aliased_list),
];

fn repeat<T>(given: T, act: impl Fn(&T, u64)) {
    (0..u64::MAX).for_each(|number| act(&given, number));
}

fn no_tags(count: usize) -> Column {
    column(BYTES, count as u32, &[], &vec![0; count])
}

fn timers_at_once(count: usize) -> impl Fn() {
    let (tags, times) = (no_tags(count), vec![0; count]);
    move || timers::set(0, &unit(count as u32), &tags, &times)
}

/// 100 GiB of strings, which are all the same MiB.
fn aliased_list() {
    let name = "x".repeat(1 << 20).leak();
    // SAFETY: the bytes are UTF-8, and none of the strings is ever changed or dropped.
    let alias = |_| unsafe { String::from_raw_parts(name.as_mut_ptr(), name.len(), name.len()) };
    splits::add_task(&[], &ManuallyDrop::new((0..100 << 10).map(alias).collect::<Vec<_>>()));
}
