//! Packs emitted records into batches.

use crate::encoding::{Owned, Role, Sink};
use crate::error::defer;
use crate::host::{self, Batch, Column};
use crate::task::Flush;
use crate::{Encode, Error, Port, Raw, Result, time};
use std::cell::RefCell;
use std::rc::Rc;

/// Large enough to make the call cheap, small enough to stay in the cache.
const BATCH_BYTES: usize = 128 << 10;

/// Where a processor sends records. Get one from its [`Task`](crate::Task).
///
/// Records are sent in batches, and whatever is left when the task ends.
pub struct Output(pub(crate) Rc<RefCell<Buffer>>);

impl Output {
    /// Sends a record. Use `()` for no key or no value. In a stream it has the event time of the
    /// record or timer that is being handled, if that has one.
    ///
    /// All keys on an edge must have one encoding, and so must all values. A record that breaks
    /// this, or cannot be serialized, fails the task.
    #[inline(always)]
    pub fn emit(&mut self, key: impl Encode, value: impl Encode) {
        self.0.borrow_mut().emit(None, time::current(), key, value);
    }

    /// Sends a record with an event time, in milliseconds since the Unix epoch. If the vertex reads an
    /// input, the latest such time sets the watermark of the split that is being read.
    #[inline(always)]
    pub fn emit_at(&mut self, time: i64, key: impl Encode, value: impl Encode) {
        time::saw_time(time);
        self.0.borrow_mut().emit(None, Some(time), key, value);
    }

    /// Sends a record to the task numbered `partition`, along an edge with `route = "plugin"`.
    #[inline(always)]
    pub fn emit_to(&mut self, partition: u32, key: impl Encode, value: impl Encode) {
        self.0.borrow_mut().emit(Some(partition), time::current(), key, value);
    }

    /// How many tasks [`emit_to`](Self::emit_to) can choose from.
    pub fn partitions(&self) -> u32 {
        let buffer = self.0.borrow();
        let routed = buffer.ports.iter().filter(|port| port.is_routed_by_plugin());
        routed.map(Port::partitions).min().unwrap_or(1)
    }
}

pub(crate) struct Buffer {
    /// Each is sent every record.
    ports: Vec<Port>,
    batch: Batch,
    partitions: Vec<u32>,
    /// A batch has a time for every record, or for none.
    is_timed: bool,
    times: Vec<i64>,
    scratch: Vec<u8>,
    started: bool,
}

impl Buffer {
    pub(crate) fn new(ports: Vec<Port>) -> Self {
        let batch = Batch { keys: Column::unset(), values: Column::unset() };
        Self {
            ports,
            batch,
            partitions: Vec::new(),
            is_timed: false,
            times: Vec::new(),
            scratch: Vec::new(),
            started: false,
        }
    }

    #[inline(always)]
    pub(crate) fn emit(
        &mut self,
        partition: Option<u32>,
        time: Option<i64>,
        key: impl Encode,
        value: impl Encode,
    ) {
        crate::culprit::note_effect();
        if time.is_some() != self.is_timed {
            self.send();
            self.is_timed = time.is_some();
        }
        let Self { batch: Batch { keys, values }, scratch, .. } = self;
        let added = matches!(key.encode(Role::Key, scratch, keys), Ok(true))
            && matches!(value.encode(Role::Value, scratch, values), Ok(true));
        if !added {
            self.add_unusual(key, value);
        }
        if let Some(partition) = partition {
            self.partitions.push(partition);
        }
        if let Some(time) = time {
            self.times.push(time);
        }
        let Batch { keys, values } = &self.batch;
        if keys.data.len() + values.data.len() + 8 * keys.len as usize >= BATCH_BYTES {
            self.send();
        }
    }

    /// Handles the first record, a change of encoding and an error.
    #[cold]
    #[inline(never)]
    fn add_unusual(&mut self, key: impl Encode, value: impl Encode) {
        self.batch.keys.truncate(self.batch.values.len);
        let added = Owned::new(&key, Role::Key)
            .and_then(|key| self.start_batch(key.raw(), Owned::new(&value, Role::Value)?.raw()));
        added.unwrap_or_else(defer);
    }

    fn start_batch(&mut self, key: Raw<'_>, value: Raw<'_>) -> Result {
        if self.started
            && let Some(edge) = self.ports.iter().find(|port| port.route() != "sink")
        {
            let [old_key, old_value] = [&self.batch.keys, &self.batch.values]
                .map(|column| crate::Encoding(column.encoding));
            return Err(Error::fatal(format_args!(
                "the records sent to `{}` changed encoding from ({old_key}, {old_value}) to ({}, {}); \
                 emit one type of key and one type of value, and wrap an untagged enum in `Some`",
                edge.name(),
                key.encoding,
                value.encoding,
            )));
        }
        self.send();
        self.started = true;
        for (column, cell) in [(&mut self.batch.keys, key), (&mut self.batch.values, value)] {
            column.encoding = cell.encoding.0;
            column.put(cell);
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn send(&mut self) {
        // A record that could not be added has failed the call, and left its time behind.
        self.times.truncate(self.batch.keys.len as usize);
        if self.batch.keys.len > 0 {
            self.try_send().unwrap_or_else(defer);
        }
        self.batch.keys.truncate(0);
        self.batch.values.truncate(0);
        self.partitions.clear();
        self.times.clear();
    }

    fn try_send(&self) -> Result {
        if !self.partitions.is_empty() && !self.ports.iter().any(Port::is_routed_by_plugin) {
            return Err(Error::fatal("`emit_to` needs an edge with `route = \"plugin\"`"));
        }
        for port in &self.ports {
            let is_chosen = port.is_routed_by_plugin();
            if is_chosen && self.partitions.len() != self.batch.keys.len as usize {
                return Err(Error::fatal(format_args!(
                    "the edge to `{}` has `route = \"plugin\"`, so records need `emit_to`",
                    port.name()
                )));
            }
            let partitions = if is_chosen { &self.partitions[..] } else { &[] };
            match (self.is_timed, is_chosen) {
                (true, _) => {
                    host::streams::emit_at(port.index, &self.batch, &self.times, partitions)
                }
                (false, true) => host::task::emit_to(port.index, &self.batch, partitions),
                (false, false) => host::task::emit(port.index, &self.batch),
            }
        }
        Ok(())
    }
}

impl Flush for RefCell<Buffer> {
    fn flush(&self) {
        self.borrow_mut().send();
    }
}
