//! Entries on their way to the host.

use super::{Saved, version};
use crate::encoding::Sink;
use crate::host::{self, Column};
use crate::{Encoding, Raw, Result};

/// The expiry time of an entry that lasts, and of one that does not exist.
pub(crate) const NEVER: i64 = i64::MAX;
pub(super) const GONE: i64 = 0;
/// The host is faster with more at once. It is at most a quarter of the table's budget.
const PUT_BYTES: usize = 2 << 20;

pub(crate) struct Put {
    table: u32,
    version: u32,
    columns: [Column; 3],
    expires_at: Vec<i64>,
    most_bytes: usize,
    scratch: Vec<u8>,
}

impl Put {
    pub(super) fn new(
        table: u32,
        [keys, subkeys]: [Encoding; 2],
        version: u32,
        budget: usize,
    ) -> Self {
        Self {
            table,
            version,
            columns: [keys, subkeys, Encoding::MSGPACK].map(Column::of),
            expires_at: Vec::new(),
            most_bytes: PUT_BYTES.min(budget / 4),
            scratch: Vec::new(),
        }
    }

    /// No value removes the entry.
    pub(crate) fn add<V: Saved>(
        &mut self,
        [key, subkey]: [&[u8]; 2],
        value: Option<&V>,
        expires_at: i64,
    ) -> Result {
        self.scratch.clear();
        value.map_or(Ok(()), |value| version::encode(value, self.version, &mut self.scratch))?;
        for (column, bytes) in self.columns.iter_mut().zip([key, subkey, &self.scratch]) {
            column.put(Raw { encoding: Encoding(column.encoding), bytes });
        }
        self.expires_at.push(if value.is_some() { expires_at } else { GONE });
        let bytes: usize = self.columns.iter().map(|column| column.data.len()).sum();
        if bytes + 16 * self.expires_at.len() >= self.most_bytes {
            self.send();
        }
        Ok(())
    }

    pub(crate) fn send(&mut self) {
        let [keys, subkeys, values] = &self.columns;
        if !self.expires_at.is_empty() {
            host::state::put(self.table, keys, subkeys, values, &self.expires_at);
        }
        self.columns.iter_mut().for_each(|column| column.truncate(0));
        self.expires_at.clear();
    }
}
