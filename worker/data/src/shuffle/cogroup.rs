//! Walks a task's sorted inputs together, one key at a time.

use super::merge::{ENDED, MergeError, Merger, is_long};
use crate::BATCH_BYTES;
use heddle_proto::batch::{Column, ColumnBuf, Encoding, Groups, Side};

pub struct Cogroup {
    inputs: Vec<(u32, Merger)>,
    key_encoding: Encoding,
    /// The key handed out last. Its bytes are kept only where the prefix does not hold them all.
    current: Key,
    more: ColumnBuf,
}

struct Key {
    head: u128,
    long: Vec<u8>,
}

impl Cogroup {
    /// Takes each input's index and records. All must have keys of `key_encoding`.
    pub fn new(inputs: Vec<(u32, Merger)>, key_encoding: Encoding) -> Self {
        let current = Key { head: ENDED, long: Vec::new() };
        Self { inputs, key_encoding, current, more: ColumnBuf::default() }
    }

    /// An empty buffer for [`next`](Self::next).
    pub fn groups(&self) -> Groups {
        let sides = self.inputs.iter().map(|(input, merger)| Side {
            input: *input,
            values: ColumnBuf::new(merger.encodings().1),
            ..Side::default()
        });
        Groups { keys: ColumnBuf::new(self.key_encoding), sides: sides.collect() }
    }

    /// A measure of the work that is left.
    pub fn unread_blocks(&self) -> usize {
        self.inputs.iter().map(|(_, merger)| merger.unread_blocks()).sum()
    }

    /// Refills `groups`, skipping what was left unread of its last key. False at the end.
    pub fn next(&mut self, groups: &mut Groups) -> Result<bool, Box<MergeError>> {
        groups.keys.clear();
        for side in &mut groups.sides {
            while side.unfinished {
                side.unfinished =
                    self.more_values(side.input)?.is_some_and(|more| !more.is_empty());
            }
            side.values.clear();
            side.ends.clear();
        }
        while self.next_key(&mut groups.keys) {
            let mut size = groups.keys.size();
            for ((_, merger), side) in self.inputs.iter_mut().zip(&mut groups.sides) {
                // Room beyond a full batch, so that only large groups are left unfinished.
                side.unfinished = self.current.take(merger, &mut side.values, 2 * BATCH_BYTES)?;
                side.ends.push(side.values.len() as u32);
                size += side.values.size();
            }
            if size >= BATCH_BYTES {
                break;
            }
        }
        Ok(!groups.keys.is_empty())
    }

    /// More values of the last key, none once they are all read. Absent if there is no such input.
    pub fn more_values(&mut self, input: u32) -> Result<Option<Column<'_>>, Box<MergeError>> {
        let Some((_, merger)) = self.inputs.iter_mut().find(|(index, _)| *index == input) else {
            return Ok(None);
        };
        self.more = ColumnBuf::new(merger.encodings().1);
        if self.current.head != ENDED {
            self.current.take(merger, &mut self.more, BATCH_BYTES)?;
        }
        Ok(Some(self.more.view()))
    }

    #[inline(always)]
    fn next_key(&mut self, keys: &mut ColumnBuf) -> bool {
        let least = self.inputs.iter().map(|(_, merger)| merger).reduce(|a, b| {
            let tied = is_long(a.head()) && a.head() == b.head();
            if if tied { b.key() < a.key() } else { b.head() < a.head() } { b } else { a }
        });
        self.current.head = least.map_or(ENDED, Merger::head);
        let Some(least) = least.filter(|least| least.head() != ENDED) else { return false };
        least.copy_key(keys);
        if is_long(self.current.head) {
            least.key().clone_into(&mut self.current.long);
        }
        true
    }
}

impl Key {
    /// Moves this key's values to `values` until it reaches `limit`. Returns whether any are left.
    #[inline(always)]
    fn take(
        &self,
        merger: &mut Merger,
        values: &mut ColumnBuf,
        limit: usize,
    ) -> Result<bool, Box<MergeError>> {
        while merger.head() == self.head && (!is_long(self.head) || merger.key() == self.long) {
            if values.size() >= limit {
                return Ok(true);
            }
            merger.take_value(values)?;
        }
        Ok(false)
    }
}
