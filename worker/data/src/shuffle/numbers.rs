//! Sorts records whose key is a number, and whose value is another or nothing.
//!
//! Such a record fits in the entry that is sorted, so nothing has to be fetched by it afterwards.

use super::{BLOCK_BYTES, radix};
use heddle_proto::batch::{BatchBuf, ColumnBuf, Encoding, Encodings};

pub(super) type Cell = [u8; 8];

const VALUE_BITS: u32 = 64;
const BLOCK_RECORDS: usize = BLOCK_BYTES / size_of::<u128>();
/// With this many records, it takes room for all that it will hold. Doubling would copy them again
/// and again, into memory that the kernel must first clear.
const MANY: usize = 1 << 16;

pub(super) struct NumberBuffer {
    encodings: Encodings,
    partitions: Vec<Vec<u128>>,
    scratch: Vec<u128>,
    records: usize,
    /// Of the largest partition, for which `scratch` must have room.
    largest: usize,
    most_entries: usize,
}

impl NumberBuffer {
    /// Absent for other kinds of record.
    pub(super) fn new(encodings: Encodings, partitions: usize, most_bytes: usize) -> Option<Self> {
        let fits = encodings.0.width() == Some(size_of::<Cell>()) && encodings.1.width().is_some();
        fits.then(|| Self {
            encodings,
            partitions: vec![Vec::new(); partitions],
            scratch: Vec::new(),
            records: 0,
            largest: 0,
            most_entries: most_bytes / size_of::<u128>(),
        })
    }

    /// Returns whether it is now full.
    #[inline(always)]
    pub(super) fn push(&mut self, partition: u32, key: Cell, value: Cell) -> bool {
        let (key, value) = (u64::from_be_bytes(key), u64::from_ne_bytes(value));
        let entries = &mut self.partitions[partition as usize];
        entries.push(u128::from(key) << VALUE_BITS | u128::from(value));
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

    /// Hands over each partition's records in the order of their keys' bytes, and is then empty.
    pub(super) fn drain<E>(
        &mut self,
        mut put: impl FnMut(u32, &BatchBuf) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scratch.resize(self.largest, 0);
        for (partition, entries) in (0..).zip(&mut self.partitions) {
            let scratch = &mut self.scratch[..entries.len()];
            radix::sort::<VALUE_BITS>(entries, scratch);
            for some in entries.chunks(BLOCK_RECORDS) {
                put(partition, &block(self.encodings, some))?;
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

fn block((keys, values): Encodings, entries: &[u128]) -> BatchBuf {
    let keys = column(keys, entries, |entry| ((entry >> VALUE_BITS) as u64).to_be_bytes());
    let values = column(values, entries, |entry| (entry as u64).to_ne_bytes());
    BatchBuf::from_columns(keys, values).expect("each entry has a key and a value")
}

#[inline(always)]
fn column(encoding: Encoding, entries: &[u128], cell: impl Fn(u128) -> Cell) -> ColumnBuf {
    let with_bytes = if encoding == Encoding::Unit { &[] } else { entries };
    let data = Vec::from_iter(with_bytes.iter().map(|&entry| cell(entry))).into_flattened();
    ColumnBuf::from_parts(encoding, entries.len(), data, Vec::new()).expect("cells have one width")
}
