//! One try of a record, with the output and state that are tied to it.

use crate::encoding::{Owned, Role};
use crate::{Decode, Encode, Input, Output, Raw, Record, Result, Saved, Task, ValueState};
use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// A [`Record`] that lasts until [`record`](crate::AsyncProcessor::record) has finished with it.
pub struct AsyncRecord {
    input: Input,
    key: Owned,
    value: Owned,
    pub(super) time: Option<i64>,
    out: Output,
    writes: RefCell<Vec<Box<dyn Staged>>>,
}

/// A value for each key, reached through the record that has the key. A write counts only once that
/// record has succeeded, so one that is tried again writes once. Get it from [`Task::record_state`].
pub struct RecordState<V>(ValueState<V>);

trait Staged: Any {
    fn apply(self: Box<Self>, key: Raw<'_>) -> Result;
}

struct Write<V> {
    state: ValueState<V>,
    value: Option<V>,
}

impl<V: Saved> Staged for Write<V> {
    fn apply(mut self: Box<Self>, key: Raw<'_>) -> Result {
        match self.value.take() {
            Some(value) => self.state.set(key, value),
            None => self.state.take(key).map(drop),
        }
    }
}

impl AsyncRecord {
    pub(super) fn new(Record { input, key, value, time }: Record<'_>, out: &Output) -> Self {
        let (out, writes) = (Output(out.0.clone()), RefCell::default());
        Self { input, key: key.into(), value: value.into(), time, out, writes }
    }

    pub(super) fn view(&self) -> Record<'_> {
        Record { input: self.input, key: self.key.raw(), value: self.value.raw(), time: self.time }
    }

    pub(super) fn apply_writes(&self) -> Result {
        self.writes.take().into_iter().try_for_each(|write| write.apply(self.key.raw()))
    }

    /// Where it came from.
    pub fn input(&self) -> Input {
        self.input
    }

    /// As [`Record::key`].
    pub fn key<'a, K: Decode<'a>>(&'a self) -> Result<K> {
        K::decode(self.key.raw(), Role::Key)
    }

    /// As [`Record::value`].
    pub fn value<'a, V: Decode<'a>>(&'a self) -> Result<V> {
        self.value.raw().decode()
    }

    /// As [`Record::time`].
    pub fn time(&self) -> Result<i64> {
        self.view().time()
    }

    /// As [`Output::emit`], to every output of the vertex.
    pub fn emit(&self, key: impl Encode, value: impl Encode) {
        self.through(&self.out).emit(key, value);
    }

    /// As [`Output::emit_at`], to every output of the vertex.
    pub fn emit_at(&self, time: i64, key: impl Encode, value: impl Encode) {
        self.through(&self.out).emit_at(time, key, value);
    }

    /// Lends one of the processor's own outputs, such as a [named](Task::output_named) one.
    pub fn through(&self, output: &Output) -> Output {
        Output(output.0.clone())
    }
}

impl Task {
    /// Like [`value_state`](Self::value_state), for an [`AsyncProcessor`](crate::AsyncProcessor).
    ///
    /// # Errors
    ///
    /// If the task has already opened state of that name.
    pub fn record_state<V: Saved>(&self, name: &str) -> Result<RecordState<V>> {
        self.value_state(name).map(RecordState)
    }
}

impl<V: Saved> RecordState<V> {
    /// As [`ValueState::expiring`].
    #[must_use]
    pub fn expiring(self, after: Duration) -> Self {
        Self(self.0.expiring(after))
    }

    /// A copy of the value for the record's key, as this record has left it.
    pub fn get(&self, record: &AsyncRecord) -> Result<Option<V>>
    where
        V: Clone,
    {
        let writes = record.writes.borrow();
        let mut own = writes.iter().filter_map(|it| (&**it as &dyn Any).downcast_ref::<Write<V>>());
        match own.rfind(|write| Rc::ptr_eq(&write.state.0, &self.0.0)) {
            Some(write) => Ok(write.value.clone()),
            None => self.handle().get(record.key.raw()),
        }
    }

    /// Replaces it.
    pub fn set(&self, record: &AsyncRecord, value: V) {
        record
            .writes
            .borrow_mut()
            .push(Box::new(Write { state: self.handle(), value: Some(value) }));
    }

    /// Removes it.
    pub fn clear(&self, record: &AsyncRecord) {
        record.writes.borrow_mut().push(Box::new(Write { state: self.handle(), value: None }));
    }

    /// Every key's value, for the methods that run while no record is pending.
    pub fn by_key(&mut self) -> &mut ValueState<V> {
        &mut self.0
    }

    fn handle(&self) -> ValueState<V> {
        ValueState(self.0.0.clone())
    }
}
