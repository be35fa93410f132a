//! What is in memory of one key group.

use super::log::Log;
use crate::NEVER;
use crate::key::Bytes;
use crate::record::Record;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct Group {
    /// Empty once the task's state is on disk.
    pub(super) entries: BTreeMap<Bytes, Entry>,
    pub(super) timers: [Timers; 2],
    /// No entry in memory expires before this.
    pub(super) first_expiry: i64,
    /// The size of its records: exact in memory, and an upper bound on disk.
    pub live: u64,
    /// `None` once it is as cheap to write the whole group, which spares small, busy state the log.
    pub log: Option<Log>,
}

pub(super) struct Entry {
    pub value: Bytes,
    pub expires_at: i64,
}

/// The timers of one clock.
#[derive(Default)]
pub(super) struct Timers {
    /// All that come before `rest`. Between calls it is empty only if there is no `rest`.
    pub first: BTreeSet<Bytes>,
    /// Timers from here on are only on disk. Reading from here never passes the fired ones again.
    pub rest: Option<Bytes>,
    /// The time under which the task's agenda has this group.
    pub listed: Option<i64>,
}

impl Entry {
    #[inline]
    pub(super) fn record<'a>(&'a self, key: &'a [u8]) -> Record<'a> {
        Record { key, value: &self.value, expires_at: self.expires_at }
    }
}

impl Group {
    pub(super) fn new() -> Self {
        let (entries, timers) = Default::default();
        Self { entries, timers, first_expiry: NEVER, live: 0, log: Some(Log::default()) }
    }

    #[inline]
    pub(super) fn note(&mut self, change: Record) {
        match &mut self.log {
            Some(log) if (log.bytes + change.size()) * 2 < self.live => log.push(change),
            log => *log = None,
        }
    }

    /// In order of their keys.
    pub(super) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let timers = self.timers.iter().flat_map(|timers| &timers.first);
        let entries = self.entries.iter().map(|(key, entry)| entry.record(key));
        entries.chain(timers.map(|key| Record::timer(key)))
    }
}

impl Timers {
    /// Leaves all but `keep` to the disk, and returns the memory that this frees.
    pub(super) fn trim(&mut self, keep: usize) -> u64 {
        let Some(rest) = self.first.iter().nth(keep).cloned() else { return 0 };
        let dropped = self.first.split_off(&rest);
        self.rest = Some(rest);
        dropped.iter().map(Bytes::memory).sum()
    }
}
