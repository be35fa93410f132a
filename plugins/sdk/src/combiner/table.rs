//! The combiner's hash table.
//!
//! Entries lie in the order they were first seen, so the frequent keys share few cache lines and
//! pages, and what is sent does not depend on the hash's seed. A separate array of small slots,
//! probed linearly, points at them.

use super::{Merge, PENDING};
use crate::block::{self, BLOCK, mix, mix_long};
use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;

/// A slot is eight bits of the key's hash above an entry's index.
const INDEX_BITS: u32 = 24;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const VACANT: u32 = u32::MAX;
const FIRST_SLOTS: usize = 1 << 10;
/// Keeps every index within its bits, as an entry counts for at least 24 bytes.
pub(super) const MAX_BYTES: usize = 256 << 20;

/// A short key is its bytes, padded with zeros, and its length in the last byte.
/// A long key is its hash, then its index in `long_ends` under a last byte that no length has.
#[derive(Clone, Copy)]
pub(super) struct Key([u64; 2]);

const LONG: u64 = 0xff << 56;

impl Key {
    #[inline(always)]
    pub(super) fn short([low, high]: [u64; 2], len: usize) -> Self {
        Self([low, high | (len as u64) << 56])
    }

    /// Compares halves, as `==` on arrays may become a call.
    #[inline(always)]
    fn same(self, other: Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }

    #[inline(always)]
    fn long_index(self) -> Option<usize> {
        self.0[1].checked_sub(LONG).map(|index| index as usize)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entry<V> {
    pub(super) key: Key,
    pub(super) value: V,
}

pub(super) struct Table<V, M> {
    /// A power of two of them, at most half in use.
    slots: Vec<u32>,
    entries: Vec<Entry<V>>,
    long_bytes: Vec<u8>,
    long_ends: Vec<u32>,
    /// For each key of the run being merged, the entry that it probably has.
    guesses: Box<[u32; PENDING]>,
    seed: u64,
    merge: PhantomData<M>,
}

/// The slot where the search for `hash` starts, and the bits that mark a slot as a likely match.
#[inline(always)]
fn home(hash: u64, slots: usize) -> (usize, u32) {
    ((hash >> 32) as usize & (slots - 1), (hash >> 32) as u32 & !INDEX_MASK)
}

impl<V: Copy, M: Merge<V>> Table<V, M> {
    pub(super) fn new() -> Self {
        Self {
            slots: vec![VACANT; FIRST_SLOTS],
            entries: Vec::new(),
            long_bytes: Vec::new(),
            long_ends: Vec::new(),
            guesses: Box::new([0; PENDING]),
            seed: RandomState::new().hash_one(0),
            merge: PhantomData,
        }
    }

    /// The memory in use, without what is reserved for growth.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.entries.len() * (size_of::<Entry<V>>() + 2 * size_of::<u32>())
            + self.long_bytes.len()
            + size_of_val(&self.long_ends[..])
    }

    /// Merges up to `PENDING` entries with short keys.
    ///
    /// Wasm cannot prefetch, so the first two passes load the slots and then the entries with no
    /// branch on what they find. The processor then waits for many cache misses at once.
    pub(super) fn merge_short(&mut self, run: &[Entry<V>]) {
        let (slots, seed) = (&self.slots[..], self.seed);
        let last = self.entries.len().saturating_sub(1) as u32;
        for (guess, entry) in self.guesses.iter_mut().zip(run) {
            let (at, mark) = home(mix(seed, entry.key.0), slots.len());
            let [first, second] = [slots[at] ^ mark, slots[(at + 1) & (slots.len() - 1)] ^ mark];
            *guess = std::hint::select_unpredictable(first <= INDEX_MASK, first, second).min(last);
        }
        if !self.entries.is_empty() {
            let touch = |sum, &guess: &u32| {
                let Key([low, high]) = self.entries[guess as usize].key;
                sum ^ low ^ high
            };
            std::hint::black_box(self.guesses[..run.len()].iter().fold(0, touch));
        }
        for (index, entry) in run.iter().take(PENDING).enumerate() {
            match self.entries.get_mut(self.guesses[index] as usize) {
                Some(held) if held.key.same(entry.key) => M::merge(&mut held.value, entry.value),
                _ => self.merge_unguessed(entry),
            }
        }
    }

    #[inline(never)]
    fn merge_unguessed(&mut self, entry: &Entry<V>) {
        let hash = mix(self.seed, entry.key.0);
        match self.find(hash, |held| held.same(entry.key)) {
            Ok(index) => M::merge(&mut self.entries[index].value, entry.value),
            Err(vacancy) => self.insert(vacancy, *entry),
        }
    }

    /// Merges a value whose key has at least a block of bytes.
    pub(super) fn merge_long(&mut self, bytes: &[u8], value: V) {
        let hash = mix_long(self.seed, bytes);
        let is_match = |held: Key| {
            held.0[0] == hash && held.long_index().is_some_and(|long| self.long_key(long) == bytes)
        };
        match self.find(hash, is_match) {
            Ok(index) => M::merge(&mut self.entries[index].value, value),
            Err(vacancy) => {
                let key = Key([hash, LONG | self.long_ends.len() as u64]);
                block::append(&mut self.long_bytes, bytes);
                self.long_ends.push(self.long_bytes.len() as u32);
                self.insert(vacancy, Entry { key, value });
            }
        }
    }

    fn long_key(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.long_ends[before]);
        &self.long_bytes[start as usize..self.long_ends[index] as usize]
    }

    /// The index of the entry that matches, or else the slot and the mark for a new one.
    #[inline(always)]
    fn find(&self, hash: u64, is_match: impl Fn(Key) -> bool) -> Result<usize, (usize, u32)> {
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

    #[inline(always)]
    fn insert(&mut self, (at, mark): (usize, u32), entry: Entry<V>) {
        self.slots[at] = mark | self.entries.len() as u32;
        self.entries.push(entry);
        if self.entries.len() * 2 > self.slots.len() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.slots.len() * 2;
        // Freed first, so that the two arrays never exist together.
        self.slots = Vec::new();
        self.slots = vec![VACANT; len];
        for (index, &Entry { key, .. }) in (0..).zip(&self.entries) {
            let hash = if key.long_index().is_some() { key.0[0] } else { mix(self.seed, key.0) };
            if let Err((at, mark)) = self.find(hash, |_| false) {
                self.slots[at] = mark | index;
            }
        }
    }

    /// Hands over every key and value, and keeps the memory.
    pub(super) fn drain(&mut self, mut send: impl FnMut(&[u8], V)) {
        for &Entry { key, value } in &self.entries {
            let short = (u128::from(key.0[0]) | u128::from(key.0[1]) << 64).to_le_bytes();
            let bytes = match key.long_index() {
                Some(index) => self.long_key(index),
                None => &short[..usize::from(short[BLOCK - 1])],
            };
            send(bytes, value);
        }
        // After a few entries, clearing many slots again and again would not be linear.
        self.slots.truncate((self.entries.len() * 4).next_power_of_two().max(FIRST_SLOTS));
        self.slots.fill(VACANT);
        self.entries.clear();
        self.long_bytes.clear();
        self.long_ends.clear();
    }
}
