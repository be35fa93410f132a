//! What a task keeps across failures: keyed state, timers, and the bytes that it saves for itself.

use super::Task;
use crate::state::table::{AnyTable, FORESEEN, Table};
use crate::timers::Queue;
use crate::{Error, ListState, MapState, Result, Saved, Timers, ValueState, host, time};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;

/// Saved bytes start with this, then the next number for a list's item.
const SAVED_VERSION: u8 = 1;
/// All tables' caches together, and at most an eighth of the instance's limit.
const CACHE_BYTES: u64 = 48 << 20;

#[derive(Default)]
pub(super) struct Keeping {
    is_streaming: bool,
    tables: RefCell<BTreeMap<String, Rc<dyn AnyTable>>>,
    budget: Rc<Cell<usize>>,
    timers: OnceCell<Rc<RefCell<Queue>>>,
    sequence: Rc<Cell<u64>>,
    /// The task's own, or those of every task if the parallelism has changed.
    saved: RefCell<Vec<Vec<u8>>>,
    is_rescaled: bool,
}

impl Keeping {
    pub(super) fn restore(task: u32, parallelism: u32) -> Result<Self> {
        let is_streaming = crate::services::flag_fact("streaming");
        let mut this = Self { is_streaming, ..Self::default() };
        time::set_watermark(if is_streaming { host::streams::watermark() } else { i64::MIN });
        let Some(tasks) = is_streaming.then(host::streams::restored_tasks).flatten() else {
            return Ok(this);
        };
        this.is_rescaled = tasks != parallelism;
        // Restored timers must fire, even for a processor that no longer sets any.
        this.timers.get_or_init(|| Rc::new(RefCell::new(Queue::new())));
        let earlier = if this.is_rescaled { 0..tasks } else { task..task + 1 };
        for saved in earlier.filter_map(host::streams::restored_state) {
            if saved.is_empty() {
                this.saved.get_mut().push(saved);
                continue;
            }
            let Some((&[SAVED_VERSION, sequence @ ..], own)) = saved.split_first_chunk::<9>()
            else {
                return Err(Error::misuse(
                    "the task's saved state was not written by this SDK, or by a later one",
                ));
            };
            this.sequence.set(this.sequence.get().max(u64::from_le_bytes(sequence)));
            this.saved.get_mut().push(own.into());
        }
        Ok(this)
    }
}

impl Task {
    /// Whether the task is checkpointed, as it is in a streaming job. Otherwise its state and timers
    /// last for the attempt, and the timers fire when its inputs have ended.
    pub fn is_streaming(&self) -> bool {
        self.keeping.is_streaming
    }

    /// Opens the keyed state with this name, which is what a restored task finds it by.
    ///
    /// # Errors
    ///
    /// If the task has already opened state of that name.
    pub fn value_state<V: Saved>(&self, name: &str) -> Result<ValueState<V>> {
        self.table(name, "value").map(ValueState)
    }

    /// Like [`value_state`](Self::value_state), for a list by key.
    pub fn list_state<V: Saved>(&self, name: &str) -> Result<ListState<V>> {
        Ok(ListState { table: self.table(name, "list")?, sequence: self.keeping.sequence.clone() })
    }

    /// Like [`value_state`](Self::value_state), for a map by key.
    pub fn map_state<S: Saved, V: Saved>(&self, name: &str) -> Result<MapState<S, V>> {
        Ok(MapState(self.table(name, "map")?, PhantomData))
    }

    /// The task's timers.
    pub fn timers(&self) -> Timers {
        Timers(self.keeping.timers.get_or_init(|| Rc::new(RefCell::new(Queue::new()))).clone())
    }

    fn table<V: Saved>(&self, name: &str, kind: &'static str) -> Result<Rc<RefCell<Table<V>>>> {
        self.table_within(name, kind, |table| table)
    }

    /// Opens a table that is a part of something larger.
    pub(crate) fn table_within<V: Saved, T: 'static>(
        &self,
        name: &str,
        kind: &'static str,
        enclose: impl FnOnce(Table<V>) -> T,
    ) -> Result<Rc<RefCell<T>>>
    where
        RefCell<T>: AnyTable,
    {
        let Keeping { tables, budget, .. } = &self.keeping;
        let table = Rc::new(RefCell::new(enclose(Table::new(name, kind, budget.clone()))));
        let mut tables = tables.borrow_mut();
        if tables.insert(name.into(), table.clone()).is_some() {
            return Err(Error::misuse(format_args!(
                "the state `{name}` is opened twice; give each its own name"
            )));
        }
        let whole = (crate::memory_limit().unwrap_or(u64::MAX) / 8).min(CACHE_BYTES);
        budget.set(whole as usize / tables.len());
        Ok(table)
    }

    pub(crate) fn has_keyed_state(&self) -> bool {
        !self.keeping.tables.borrow().is_empty()
    }

    pub(crate) fn timers_in_use(&self) -> Option<&RefCell<Queue>> {
        self.keeping.timers.get().map(|queue| &**queue)
    }

    /// The host sets its alarm by them, so they are sent at the end of every call.
    pub(crate) fn send_timers(&self) {
        self.timers_in_use().into_iter().for_each(|queue| queue.borrow_mut().send());
    }

    /// Readies the tables for the records from `first` on. Returns where those end that it saw to.
    pub(crate) fn foresee(&self, keys: &host::Column, first: usize) -> usize {
        let tables = self.keeping.tables.borrow();
        let most = if tables.is_empty() { usize::MAX } else { first + FORESEEN };
        let end = most.min(keys.len as usize);
        tables.values().for_each(|table| table.foresee(keys, first..end));
        end
    }

    pub(crate) fn write_back(&self) -> Result {
        self.keeping.tables.borrow().values().try_for_each(|table| table.write_back())
    }

    /// What the processor saved, and whether that is of every task because the parallelism changed.
    pub(crate) fn take_saved(&self) -> (Vec<Vec<u8>>, bool) {
        (self.keeping.saved.take(), self.keeping.is_rescaled)
    }

    pub(crate) fn check_saved_is_taken(&self) -> Result {
        if self.take_saved().0.iter().all(Vec::is_empty) {
            return Ok(());
        }
        Err(Error::misuse(
            "the vertex has saved state that this processor has no place for; go back to the \
             earlier processor, or rename the vertex and drop its state",
        ))
    }

    pub(crate) fn with_header(&self, own: Vec<u8>) -> Vec<u8> {
        if own.is_empty() && self.keeping.sequence.get() == 0 {
            return own;
        }
        [&[SAVED_VERSION][..], &self.keeping.sequence.get().to_le_bytes(), &own].concat()
    }
}
