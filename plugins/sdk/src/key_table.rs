//! A hash table of encoded keys that only grows, for combiners and windows.
//!
//! Entries lie in the order they were first seen, so the frequent keys share few cache lines and
//! pages, and what is sent does not depend on the hash's seed. A separate array of small slots,
//! probed linearly, points at them.

use crate::block::{self, BLOCK, Block, mix, mix_long};
use std::hash::{BuildHasher, RandomState};

/// A slot is eight bits of the key's hash above an entry's index.
const INDEX_BITS: u32 = 24;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const VACANT: u32 = u32::MAX;
const FIRST_SLOTS: usize = 16;
/// Keeps every index within its bits, as an entry counts for at least 32 bytes.
pub(crate) const MAX_BYTES: usize = 256 << 20;

/// A short key is its bytes, padded with zeros, and its length in the last byte.
/// A long key is its hash, then its index in `long_ends` under a last byte that no length has.
/// Only short ones are seen outside this module.
#[derive(Clone, Copy)]
pub(crate) struct Key([u64; 2]);

const LONG: u64 = 0xff << 56;

impl Key {
    pub(crate) const EMPTY: Self = Self([0, 0]);

    #[inline(always)]
    pub(crate) fn short([low, high]: [u64; 2], len: usize) -> Self {
        Self([low, high | (len as u64) << 56])
    }

    /// Absent if the key is long.
    #[inline(always)]
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let len = bytes.len();
        (len < BLOCK).then(|| Self::short(Block::load(bytes, 0).truncate(len).halves(), len))
    }

    /// Compares halves, as `==` on arrays may become a call.
    #[inline(always)]
    pub(crate) fn same(self, other: Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }

    /// Of a short key.
    #[inline(always)]
    pub(crate) fn hash(self, seed: u64) -> u64 {
        mix(seed, self.0)
    }

    /// The block that a short key's bytes start, and their number.
    #[inline(always)]
    pub(crate) fn unpack(self) -> ([u8; BLOCK], usize) {
        let block = (u128::from(self.0[0]) | u128::from(self.0[1]) << 64).to_le_bytes();
        (block, block[BLOCK - 1].into())
    }

    #[inline(always)]
    fn long_index(self) -> Option<usize> {
        self.0[1].checked_sub(LONG).map(|index| index as usize)
    }
}

/// A small one then lies in one cache line.
#[repr(C, align(32))]
struct Entry<V> {
    key: Key,
    value: V,
}

pub(crate) struct KeyTable<V> {
    /// A power of two of them, at most half in use.
    slots: Vec<u32>,
    entries: Vec<Entry<V>>,
    long_bytes: Vec<u8>,
    long_ends: Vec<u32>,
    seed: u64,
}

/// Where a key that the table lacks belongs.
pub(crate) struct Vacancy {
    key: Key,
    at: usize,
    mark: u32,
}

/// The slot where the search for `hash` starts, and the bits that mark a slot as a likely match.
#[inline(always)]
fn home(hash: u64, slots: usize) -> (usize, u32) {
    ((hash >> 32) as usize & (slots - 1), (hash >> 32) as u32 & !INDEX_MASK)
}

impl<V> KeyTable<V> {
    /// What a short key and its value take, with their share of the slots.
    pub(crate) const ENTRY_BYTES: usize = size_of::<Entry<V>>() + 2 * size_of::<u32>();

    pub(crate) fn new() -> Self {
        Self {
            slots: vec![VACANT; FIRST_SLOTS],
            entries: Vec::new(),
            long_bytes: Vec::new(),
            long_ends: Vec::new(),
            seed: RandomState::new().hash_one(0),
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory in use, without what is reserved for growth.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len() * Self::ENTRY_BYTES + self.long_bytes.len() + size_of_val(&self.long_ends[..])
    }

    pub(crate) fn long_key_bytes(&self) -> usize {
        self.long_bytes.len()
    }

    /// Notes the index that each of these short keys probably has. Any further guesses mean nothing.
    ///
    /// Wasm cannot prefetch, so the slots and then the entries are loaded in loops that do nothing
    /// else. The shorter those are, the more cache misses the processor waits for at once.
    #[inline(always)]
    pub(crate) fn guess<const N: usize>(
        &self,
        keys: impl Iterator<Item = Key>,
        guesses: &mut [u32; N],
    ) {
        let (slots, entries, seed) = (&self.slots[..], &self.entries[..], self.seed);
        let (Some(mask), Some(last)) = (slots.len().checked_sub(1), entries.len().checked_sub(1))
        else {
            return;
        };
        for (guess, key) in guesses.iter_mut().zip(keys) {
            *guess = (key.hash(seed) >> 32) as u32;
        }
        touch(guesses, |hash| slots[hash as usize & mask].into());
        for guess in guesses.iter_mut() {
            let (at, mark) = home(u64::from(*guess) << 32, slots.len());
            let [first, second] = [slots[at & mask] ^ mark, slots[(at + 1) & mask] ^ mark];
            let likely = std::hint::select_unpredictable(first <= INDEX_MASK, first, second);
            *guess = likely.min(last as u32);
        }
        // SAFETY: the loop above has made every guess an index of `entries`.
        touch(guesses, |guess| unsafe { entries.get_unchecked(guess as usize) }.key.0[0]);
    }

    /// The value at this index, if it is that key's.
    #[inline(always)]
    pub(crate) fn guessed(&mut self, key: Key, guess: u32) -> Option<&mut V> {
        let entry = self.entries.get_mut(guess as usize)?;
        entry.key.same(key).then_some(&mut entry.value)
    }

    #[inline(always)]
    pub(crate) fn find_short(&self, key: Key) -> Result<usize, Vacancy> {
        self.probe(key.hash(self.seed), |held| held.same(key)).map_err(|(at, mark)| Vacancy {
            key,
            at,
            mark,
        })
    }

    /// For a key of at least a block of bytes.
    #[inline(always)]
    pub(crate) fn find_long(&self, bytes: &[u8]) -> Result<usize, Vacancy> {
        let hash = mix_long(self.seed, bytes);
        let is_match = |held: Key| {
            held.0[0] == hash && held.long_index().is_some_and(|long| self.long_key(long) == bytes)
        };
        let key = Key([hash, LONG | self.long_ends.len() as u64]);
        self.probe(hash, is_match).map_err(|(at, mark)| Vacancy { key, at, mark })
    }

    /// `long` is the key, if that is long. The table must not have changed since it was sought.
    #[inline(always)]
    pub(crate) fn insert(&mut self, Vacancy { key, at, mark }: Vacancy, long: &[u8], value: V) {
        if key.long_index().is_some() {
            block::append(&mut self.long_bytes, long);
            self.long_ends.push(self.long_bytes.len() as u32);
        }
        self.slots[at] = mark | self.entries.len() as u32;
        self.entries.push(Entry { key, value });
        if self.entries.len() * 2 > self.slots.len() {
            self.grow();
        }
    }

    #[inline(always)]
    pub(crate) fn value(&mut self, index: usize) -> &mut V {
        &mut self.entries[index].value
    }

    /// Lends the key and the value at this index.
    #[inline(always)]
    pub(crate) fn visit<R>(&mut self, index: usize, work: impl FnOnce(&[u8], &mut V) -> R) -> R {
        let Entry { key, value } = &mut self.entries[index];
        let (short, len) = key.unpack();
        let bytes = match key.long_index() {
            Some(index) => long_key(&self.long_bytes, &self.long_ends, index),
            None => &short[..len],
        };
        block::with_readable([&short, &[]], || work(bytes, value))
    }

    /// Keeps the memory.
    pub(crate) fn clear(&mut self) {
        // After a few entries, clearing many slots again and again would not be linear.
        self.slots.truncate((self.entries.len() * 4).next_power_of_two().max(FIRST_SLOTS));
        self.slots.fill(VACANT);
        self.entries.clear();
        self.long_bytes.clear();
        self.long_ends.clear();
    }

    fn long_key(&self, index: usize) -> &[u8] {
        long_key(&self.long_bytes, &self.long_ends, index)
    }

    /// The index of the entry that matches, or else the slot and the mark for a new one.
    #[inline(always)]
    fn probe(&self, hash: u64, is_match: impl Fn(Key) -> bool) -> Result<usize, (usize, u32)> {
        let (mut at, mark) = home(hash, self.slots.len());
        while self.slots[at] != VACANT {
            let index = self.slots[at] ^ mark;
            if index <= INDEX_MASK && is_match(self.entries[index as usize].key) {
                return Ok(index as usize);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        Err((at, mark))
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.slots.len() * 2;
        // Freed first, so that the two arrays never exist together.
        self.slots = Vec::new();
        self.slots = vec![VACANT; len];
        for (index, &Entry { key, .. }) in (0..).zip(&self.entries) {
            let hash = if key.long_index().is_some() { key.0[0] } else { key.hash(self.seed) };
            if let Err((at, mark)) = self.probe(hash, |_| false) {
                self.slots[at] = mark | index;
            }
        }
    }
}

#[inline(always)]
fn touch<const N: usize>(places: &[u32; N], load: impl Fn(u32) -> u64) {
    let mut all = 0;
    for run in places.as_chunks::<16>().0 {
        run.iter().for_each(|&place| all ^= load(place));
    }
    std::hint::black_box(all);
}

fn long_key<'a>(bytes: &'a [u8], ends: &[u32], index: usize) -> &'a [u8] {
    let start = index.checked_sub(1).map_or(0, |before| ends[before]);
    &bytes[start as usize..ends[index] as usize]
}
