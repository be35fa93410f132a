//! Simulated time: what will happen, and when.

use std::collections::BTreeMap;

pub(crate) struct Agenda<T> {
    now_ms: u64,
    /// By time, then by order of entry.
    due: BTreeMap<(u64, u64), T>,
    entered: u64,
}

impl<T> Agenda<T> {
    pub(crate) fn new() -> Self {
        Self { now_ms: 0, due: BTreeMap::new(), entered: 0 }
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub(crate) fn after(&mut self, delay_ms: u64, what: T) {
        self.entered += 1;
        self.due.insert((self.now_ms.saturating_add(delay_ms), self.entered), what);
    }

    /// Jumps to the next thing, unless that is after `until_ms`.
    pub(crate) fn advance(&mut self, until_ms: u64) -> Option<T> {
        let next = self.due.first_entry().filter(|next| next.key().0 <= until_ms)?;
        self.now_ms = next.key().0;
        Some(next.remove())
    }
}
