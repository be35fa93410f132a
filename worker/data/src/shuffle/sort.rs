//! Sorts a buffer of records by partition and key.
//!
//! Records lie in arrival order in one arena, each as two lengths, a key and a value. What is
//! sorted is one number for each: its partition (24 bits), its key's prefix (72) and its offset (32).

use super::prefetch::prefetch;
use super::prefix::{is_cut, prefix};
use super::radix;
use heddle_proto::batch::{BatchBuf, append_span};
use std::ops::Range;

const PREFIX_BYTES: usize = 8;
const PARTITION_BITS: u32 = 24;
const OFFSET_BITS: u32 = 32;
const HEADER_BYTES: usize = 8;
/// Up to this many long keys, comparing them beats another round of prefixes.
const FEW: usize = 48;
const LARGE_BYTES: usize = 2 << 20;
/// How many records ahead of a copy the arena is fetched into the cache.
const LOOKAHEAD: usize = 16;

#[derive(Default)]
pub(super) struct SortBuffer {
    arena: Vec<u8>,
    entries: Vec<u128>,
    scratch: Vec<u128>,
}

impl SortBuffer {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory needed to sort what has been pushed. It must stay below 4 GiB.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.arena.len() + 2 * size_of_val(&self.entries[..])
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        partition: u32,
        (keys, key): (&[u8], Range<usize>),
        (values, value): (&[u8], Range<usize>),
    ) {
        let start = prefix::<PREFIX_BYTES>(keys, key.clone());
        self.entries.push(entry(partition, start, self.arena.len() as u32));
        let lengths = (value.len() as u64) << 32 | key.len() as u64;
        self.arena.extend_from_slice(&lengths.to_le_bytes());
        append_span(&mut self.arena, keys, key);
        append_span(&mut self.arena, values, value);
    }

    /// Once it is large, takes room for all that it will hold at once. Doubling would copy it again
    /// and again, into memory that the kernel must first clear.
    pub(super) fn expect_size(&mut self, most: usize) {
        let size = self.size();
        if (LARGE_BYTES..most).contains(&size) {
            // With an eighth to spare, for records that differ from those so far.
            let more =
                |len: usize| (len as u64 * (most + most / 8 - size) as u64 / size as u64) as usize;
            if self.arena.capacity() < self.arena.len() + more(self.arena.len()) / 2 {
                self.arena.reserve_exact(more(self.arena.len()));
                self.entries.reserve_exact(more(self.entries.len()));
            }
        }
    }

    pub(super) fn sort(&mut self) {
        self.scratch.resize(self.entries.len().max(self.scratch.len()), 0);
        // Ranges whose keys agree on their first `depth` bytes. A list, as keys can be long.
        let mut pending = vec![(0..self.entries.len(), 0)];
        while let Some((range, depth)) = pending.pop() {
            let entries = &mut self.entries[range.clone()];
            let rest = |entry| {
                let key = spans(&self.arena, entry).0;
                key.start + depth..key.end
            };
            if depth > 0 && entries.len() <= FEW {
                entries.sort_unstable_by_key(|&entry| &self.arena[rest(entry)]);
                continue;
            }
            if depth > 0 {
                for old in entries.iter_mut() {
                    let next = prefix::<PREFIX_BYTES>(&self.arena, rest(*old));
                    *old = entry(partition(*old), next, *old as u32);
                }
            }
            radix::sort::<OFFSET_BITS>(entries, &mut self.scratch[range.clone()]);
            let mut start = range.start;
            for tied in entries.chunk_by(|a, b| a >> OFFSET_BITS == b >> OFFSET_BITS) {
                if is_cut::<PREFIX_BYTES>(tied[0] << PARTITION_BITS) && tied.len() > 1 {
                    pending.push((start..start + tied.len(), depth + PREFIX_BYTES));
                }
                start += tied.len();
            }
        }
    }

    pub(super) fn partition(&self, index: usize) -> u32 {
        partition(self.entries[index])
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        &self.arena[spans(&self.arena, self.entries[index]).0]
    }

    /// Copies records from `index` on until the block is full or their partition ends.
    /// Returns the index of the first that is left.
    pub(super) fn gather(&self, mut index: usize, block: &mut BatchBuf) -> usize {
        let wanted = self.partition(index);
        while let Some(&entry) = self.entries.get(index)
            && partition(entry) == wanted
            && block.size() < super::BLOCK_BYTES
        {
            if let Some(&later) = self.entries.get(index + LOOKAHEAD) {
                for line in [0, 64, 127] {
                    prefetch(&self.arena, later as u32 as usize + line);
                }
            }
            let (key, value) = spans(&self.arena, entry);
            block.push_from((&self.arena, key), (&self.arena, value));
            index += 1;
        }
        index
    }

    pub(super) fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
    }
}

#[inline(always)]
fn entry(partition: u32, prefix: u128, offset: u32) -> u128 {
    u128::from(partition) << (128 - PARTITION_BITS) | prefix >> PARTITION_BITS | u128::from(offset)
}

#[inline(always)]
fn partition(entry: u128) -> u32 {
    (entry >> (128 - PARTITION_BITS)) as u32
}

/// Where an entry's key and value are.
#[inline(always)]
fn spans(arena: &[u8], entry: u128) -> (Range<usize>, Range<usize>) {
    let offset = entry as u32 as usize;
    let lengths = u64::from_le_bytes(*arena[offset..].first_chunk().expect("a record's header"));
    let key = offset + HEADER_BYTES;
    let value = key + lengths as u32 as usize;
    (key..value, value..value + (lengths >> 32) as usize)
}
