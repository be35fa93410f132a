//! Sorts records with a key of at most 7 bytes, as most integers are, and a number or nothing as value.
//!
//! Such a record fits in the entry that is sorted, so nothing has to be fetched by it afterwards.
//! An entry is the key's prefix, which ends with its length, and then the value.

use super::prefix::prefix;
use super::{BLOCK_BYTES, radix};
use heddle_proto::batch::{Batch, BatchBuf, ColumnBuf, Encoding, Encodings};
use std::ops::Range;

const KEY_BYTES: usize = 7;
const VALUE_BITS: u32 = 64;
const BLOCK_RECORDS: usize = BLOCK_BYTES / size_of::<u128>();
/// More would miss the cache, and touch fresh memory, to save little in the merge.
const MOST_ENTRIES: usize = 2 << 20;
/// With this many records, it takes room for all that it will hold. Doubling would copy them again
/// and again, into memory that the kernel must first clear.
const MANY: usize = 1 << 16;

pub(super) struct CompactBuffer {
    encodings: Encodings,
    partitions: Vec<Vec<u128>>,
    scratch: Vec<u128>,
    records: usize,
    /// Of the largest partition, for which `scratch` must have room.
    largest: usize,
    most_entries: usize,
}

pub(super) fn are_compact(records: Batch<'_>) -> bool {
    let ends = records.keys().ends();
    // No early exit, so that the loop is vectorised.
    let longest =
        |first: u32| ends.iter().zip(&ends[1..]).fold(first, |most, (a, b)| most.max(b - a));
    records.values().encoding().width().is_some()
        && ends.first().is_some_and(|&first| longest(first) as usize <= KEY_BYTES)
}

impl CompactBuffer {
    pub(super) fn new(encodings: Encodings, partitions: usize, most_bytes: usize) -> Self {
        Self {
            encodings,
            partitions: vec![Vec::new(); partitions],
            scratch: Vec::new(),
            records: 0,
            largest: 0,
            most_entries: (most_bytes / size_of::<u128>()).min(MOST_ENTRIES),
        }
    }

    /// Returns whether it is now full.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        partition: u32,
        key: (&[u8], Range<usize>),
        value: [u8; 8],
    ) -> bool {
        let entries = &mut self.partitions[partition as usize];
        entries.push(prefix::<KEY_BYTES>(key.0, key.1) | u128::from(u64::from_ne_bytes(value)));
        self.largest = self.largest.max(entries.len());
        self.records += 1;
        if self.records == MANY {
            self.make_room();
        }
        self.records + self.largest >= self.most_entries
    }

    #[cold]
    fn make_room(&mut self) {
        // With an eighth to spare, for keys that differ from those so far.
        let most = (self.most_entries + self.most_entries / 8) as u64;
        for entries in &mut self.partitions {
            let share = entries.len() as u64 * most / (self.records + self.largest) as u64;
            entries.reserve_exact((share as usize).saturating_sub(entries.len()));
        }
    }

    /// Hands over each partition's records in the order of their keys, and is then empty.
    pub(super) fn drain<E>(
        &mut self,
        mut put: impl FnMut(u32, &BatchBuf) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scratch.resize(self.largest, 0);
        for (partition, entries) in (0..).zip(&mut self.partitions) {
            let scratch = &mut self.scratch[..entries.len()];
            radix::sort::<VALUE_BITS>(entries, scratch);
            for some in entries.chunks(BLOCK_RECORDS) {
                let (keys, values) = (keys(self.encodings.0, some), values(self.encodings.1, some));
                put(partition, &BatchBuf::from_columns(keys, values).expect("they are as many"))?;
            }
            // Or each could come to keep the room of the largest.
            if entries.len() < entries.capacity() / 2 {
                *entries = Vec::new();
            }
            entries.clear();
        }
        (self.records, self.largest) = (0, 0);
        Ok(())
    }
}

fn keys(encoding: Encoding, entries: &[u128]) -> ColumnBuf {
    let (mut data, mut end) = (vec![0; 8 * entries.len()], 0);
    let ends = entries.iter().map(|entry| {
        let key = (entry >> VALUE_BITS) as u64;
        data[end..end + 8].copy_from_slice(&key.to_be_bytes());
        end += usize::from(key as u8);
        end as u32
    });
    let ends = ends.collect();
    data.truncate(end);
    ColumnBuf::from_parts(encoding, entries.len(), data, ends).expect("each key has an end")
}

fn values(encoding: Encoding, entries: &[u128]) -> ColumnBuf {
    let with_bytes = if encoding == Encoding::Unit { &[] } else { entries };
    let data = Vec::from_iter(with_bytes.iter().map(|&entry| (entry as u64).to_ne_bytes()));
    ColumnBuf::from_parts(encoding, entries.len(), data.into_flattened(), Vec::new())
        .expect("values have one width")
}
