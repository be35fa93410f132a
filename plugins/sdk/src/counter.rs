//! Named counters, added up in the guest and reported when each call returns.

use crate::host;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

thread_local! {
    static COUNTERS: RefCell<BTreeMap<String, Counter>> = const { RefCell::new(BTreeMap::new()) };
}

/// A number shown in the job's summary. A task's counts are taken once, however often it runs.
#[derive(Clone, Debug)]
pub struct Counter(Rc<Cell<i64>>);

impl Counter {
    /// The counter with this name. A task may use 256 names, each of up to 128 bytes.
    pub fn new(name: &str) -> Self {
        COUNTERS.with_borrow_mut(|counters| match counters.get(name) {
            Some(counter) => counter.clone(),
            None => {
                // Makes it show even if it stays at zero, and lets the host refuse the name now.
                host::count(name, 0);
                counters.entry(name.into()).or_insert(Self(Rc::default())).clone()
            }
        })
    }

    /// Adds to it, cheaply enough for every record.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.set(self.0.get().saturating_add(amount));
    }
}

/// Adds to the [`Counter`] with this name, looking it up each time.
pub fn count(name: &str, amount: i64) {
    Counter::new(name).add(amount);
}

pub(crate) fn report() {
    COUNTERS.with_borrow(|counters| {
        for (name, counter) in counters {
            match counter.0.take() {
                0 => {}
                amount => host::count(name, amount),
            }
        }
    });
}

/// Makes the thread like a fresh instance.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn forget_all() {
    COUNTERS.take();
}
