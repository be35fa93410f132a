//! Named counters and accumulators, added up in the guest and reported when each call returns.

use crate::host;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

thread_local! {
    static COUNTERS: RefCell<BTreeMap<String, Counter>> = const { RefCell::new(BTreeMap::new()) };
    static ACCUMULATORS: RefCell<BTreeMap<String, Accumulator>> = const { RefCell::new(BTreeMap::new()) };
}

/// How many numbers an accumulator holds before it reports them.
const HELD_NUMBERS: usize = 4_096;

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

/// The count, sum, least, greatest and histogram of some numbers, shown in the job's status.
/// Like a [`Counter`]'s, they are taken once, however often a task runs.
#[derive(Clone, Debug)]
pub struct Accumulator(Rc<(String, RefCell<Vec<i64>>)>);

impl Accumulator {
    /// The accumulator with this name. A task may use 64 names, each of up to 128 bytes.
    pub fn new(name: &str) -> Self {
        ACCUMULATORS.with_borrow_mut(|all| {
            let make = || {
                host::observe(name, &[]);
                Self(Rc::new((name.into(), RefCell::default())))
            };
            all.entry(name.into()).or_insert_with(make).clone()
        })
    }

    /// Adds a number, cheaply enough for every record.
    #[inline]
    pub fn observe(&self, number: i64) {
        self.0.1.borrow_mut().push(number);
        if self.0.1.borrow().len() == HELD_NUMBERS {
            self.report();
        }
    }

    fn report(&self) {
        let (name, mut numbers) = (&self.0.0, self.0.1.borrow_mut());
        if !numbers.is_empty() {
            host::observe(name, &numbers);
            numbers.clear();
        }
    }
}

pub(crate) fn report() {
    ACCUMULATORS.with_borrow(|all| all.values().for_each(Accumulator::report));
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
    ACCUMULATORS.take();
}
