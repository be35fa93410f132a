//! Merges the values of equal keys before they are shuffled.

mod merge;

pub use merge::{Max, Merge, Min, Sum};

use crate::encoding::{Owned, Role, Sink};
use crate::error::defer;
use crate::key_table::{self, Key, KeyTable};
use crate::output::Buffer;
use crate::task::Flush;
use crate::{Encode, Encoding, Raw};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

/// How many short keys are looked up together.
const PENDING: usize = 256;
const DEFAULT_MEMORY_BYTES: u64 = 48 << 20;
/// The default is at most one part in this many of the instance's limit. An array that doubles
/// leaves its old space behind, so the table can take four times what it holds.
const MEMORY_PARTS: u64 = 8;

/// An output that merges the values of equal keys, by [`Sum`] unless another [`Merge`] is named.
/// Get one from [`Task::combiner`](crate::Task::combiner), or take it as a function's last argument.
///
/// When its memory is full, when the task ends, and in a stream whenever time passes, it sends what it holds and starts again.
/// A key may therefore be sent more than once, and the next vertex must finish the merging.
/// What it sends has no event time. Keys of up to 15 bytes are the fastest.
pub struct Combiner<V, M = Sum>(pub(crate) Rc<RefCell<State<V, M>>>);

impl<V: Encode + Copy, M: Merge<V>> Combiner<V, M> {
    /// Merges `value` into what is held for `key`.
    #[inline(always)]
    pub fn add(&mut self, key: impl Encode, value: V) {
        crate::culprit::note_effect();
        let State { totals, scratch } = &mut *self.0.borrow_mut();
        if !matches!(key.encode(Role::Key, scratch, &mut Adding { totals, value }), Ok(true)) {
            totals.add_unusual(key, value);
        }
    }

    /// Sets how many bytes of keys and values are held, up to 256 MiB. Growing can take four times
    /// that. The default is an eighth of the vertex's `memory`, and at most 48 MiB.
    #[must_use]
    pub fn with_memory(self, bytes: usize) -> Self {
        self.0.borrow_mut().totals.memory_bytes = bytes.min(key_table::MAX_BYTES);
        self
    }
}

pub(crate) struct State<V, M> {
    totals: Totals<V, M>,
    scratch: Vec<u8>,
}

struct Totals<V, M> {
    /// Of every key held.
    encoding: Option<Encoding>,
    pending: Vec<(Key, V)>,
    guesses: Box<[u32; PENDING]>,
    table: KeyTable<V>,
    merge: PhantomData<M>,
    memory_bytes: usize,
    out: Buffer,
}

impl<V: Encode + Copy, M: Merge<V>> State<V, M> {
    pub(crate) fn new(out: Buffer) -> Self {
        let share = crate::memory_limit().unwrap_or(u64::MAX) / MEMORY_PARTS;
        let totals = Totals {
            encoding: None,
            pending: Vec::with_capacity(PENDING),
            guesses: Box::new([0; PENDING]),
            table: KeyTable::new(),
            merge: PhantomData,
            memory_bytes: share.min(DEFAULT_MEMORY_BYTES) as usize,
            out,
        };
        Self { totals, scratch: Vec::new() }
    }
}

impl<V: Encode + Copy, M: Merge<V>> Totals<V, M> {
    #[inline(always)]
    fn add_short(&mut self, key: Key, value: V) {
        self.pending.push((key, value));
        if self.pending.len() == PENDING {
            self.merge_pending();
            self.send_if_full();
        }
    }

    #[inline(never)]
    fn add_long(&mut self, key: &[u8], value: V) {
        match self.table.find_long(key) {
            Ok(index) => M::merge(self.table.value(index), value),
            Err(vacancy) => self.table.insert(vacancy, key, value),
        }
        self.send_if_full();
    }

    /// Handles the first key, a change of encoding and an error.
    #[cold]
    #[inline(never)]
    fn add_unusual(&mut self, key: impl Encode, value: V) {
        match Owned::new(&key, Role::Key) {
            Ok(key) => {
                self.send_all();
                self.encoding = Some(key.raw().encoding);
                Adding { totals: self, value }.put(key.raw());
            }
            Err(error) => defer(error),
        }
    }

    #[inline(never)]
    fn merge_pending(&mut self) {
        let Self { table, pending, guesses, .. } = self;
        table.guess(pending.iter().map(|&(key, _)| key), guesses);
        for (&(key, value), &guess) in pending.iter().zip(guesses.iter()) {
            match table.guessed(key, guess) {
                Some(held) => M::merge(held, value),
                None => Self::merge_unguessed(table, key, value),
            }
        }
        pending.clear();
    }

    #[inline(never)]
    fn merge_unguessed(table: &mut KeyTable<V>, key: Key, value: V) {
        match table.find_short(key) {
            Ok(index) => M::merge(table.value(index), value),
            Err(vacancy) => table.insert(vacancy, &[], value),
        }
    }

    #[inline(always)]
    fn send_if_full(&mut self) {
        if self.table.bytes() > self.memory_bytes {
            self.send_all();
        }
    }

    #[inline(never)]
    fn send_all(&mut self) {
        let Some(encoding) = self.encoding else { return };
        self.merge_pending();
        for index in 0..self.table.len() {
            let out = &mut self.out;
            self.table
                .visit(index, |bytes, value| out.emit(None, None, Raw { encoding, bytes }, *value));
        }
        self.table.clear();
    }
}

impl<V: Encode + Copy, M: Merge<V>> Flush for RefCell<State<V, M>> {
    fn flush(&self) {
        let totals = &mut self.borrow_mut().totals;
        totals.send_all();
        totals.out.send();
    }
}

/// Takes the key that goes with `value`, unless it has another encoding than those held.
struct Adding<'a, V, M> {
    totals: &'a mut Totals<V, M>,
    value: V,
}

impl<V: Encode + Copy, M: Merge<V>> Sink for Adding<'_, V, M> {
    #[inline(always)]
    fn put(&mut self, Raw { encoding, bytes }: Raw<'_>) -> bool {
        let fits = self.totals.encoding == Some(encoding);
        match Key::of(bytes) {
            _ if !fits => {}
            Some(key) => self.totals.add_short(key, self.value),
            None => self.totals.add_long(bytes, self.value),
        }
        fits
    }

    #[inline(always)]
    fn put_short(&mut self, encoding: Encoding, halves: [u64; 2], len: usize) -> bool {
        let fits = self.totals.encoding == Some(encoding);
        if fits {
            self.totals.add_short(Key::short(halves, len), self.value);
        }
        fits
    }
}
