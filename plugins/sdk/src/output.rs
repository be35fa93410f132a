//! Packs emitted records into batches.

use crate::encoding::{Owned, Role, Sink};
use crate::error::defer;
use crate::host::{self, Batch, Column};
use crate::task::Flush;
use crate::{Encode, Error, Port, Raw, Result};
use std::cell::RefCell;
use std::rc::Rc;

/// Large enough to make the call cheap, small enough to stay in the cache.
const BATCH_BYTES: usize = 128 << 10;

/// Where a processor sends records. Get one from its [`Task`](crate::Task).
///
/// Records are sent in batches, and whatever is left when the task ends.
pub struct Output(pub(crate) Rc<RefCell<Buffer>>);

impl Output {
    /// Sends a record. Use `()` for no key or no value.
    ///
    /// All keys on an edge must have one encoding, and so must all values. A record that breaks
    /// this, or cannot be serialized, fails the task.
    #[inline(always)]
    pub fn emit(&mut self, key: impl Encode, value: impl Encode) {
        self.0.borrow_mut().emit(None, key, value);
    }

    /// Sends a record to the task numbered `partition`, along an edge with `route = "plugin"`.
    #[inline(always)]
    pub fn emit_to(&mut self, partition: u32, key: impl Encode, value: impl Encode) {
        self.0.borrow_mut().emit(Some(partition), key, value);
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
    scratch: Vec<u8>,
    started: bool,
}

impl Buffer {
    pub(crate) fn new(ports: Vec<Port>) -> Self {
        let batch = Batch { keys: Column::unset(), values: Column::unset() };
        Self { ports, batch, partitions: Vec::new(), scratch: Vec::new(), started: false }
    }

    #[inline(always)]
    pub(crate) fn emit(&mut self, partition: Option<u32>, key: impl Encode, value: impl Encode) {
        let Self { batch: Batch { keys, values }, scratch, .. } = self;
        let added = matches!(key.encode(Role::Key, scratch, keys), Ok(true))
            && matches!(value.encode(Role::Value, scratch, values), Ok(true));
        if !added {
            self.add_unusual(key, value);
        }
        if let Some(partition) = partition {
            self.partitions.push(partition);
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
        if self.batch.keys.len > 0 {
            self.try_send().unwrap_or_else(defer);
        }
        self.batch.keys.truncate(0);
        self.batch.values.truncate(0);
        self.partitions.clear();
    }

    fn try_send(&self) -> Result {
        if !self.partitions.is_empty() && !self.ports.iter().any(Port::is_routed_by_plugin) {
            return Err(Error::fatal("`emit_to` needs an edge with `route = \"plugin\"`"));
        }
        for port in &self.ports {
            if !port.is_routed_by_plugin() {
                host::task::emit(port.index, &self.batch);
            } else if self.partitions.len() == self.batch.keys.len as usize {
                host::task::emit_to(port.index, &self.batch, &self.partitions);
            } else {
                return Err(Error::fatal(format_args!(
                    "the edge to `{}` has `route = \"plugin\"`, so records need `emit_to`",
                    port.name()
                )));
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
