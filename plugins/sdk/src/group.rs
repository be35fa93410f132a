//! One key of the sorted inputs and its values, however many there are.

use crate::driver::Handle;
use crate::encoding::Role;
use crate::error::defer;
use crate::host::{self, Column, Side};
use crate::{Decode, Error, Input, Merge, Raw, Record, Result, Sum};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// A key with its values from every sorted input. The values are in no particular order.
///
/// They are streamed, so a group need not fit in memory, and each input's can be asked for once.
pub struct Group<'a> {
    key: Raw<'a>,
    /// The key's place in its batch.
    index: usize,
    sides: &'a [Side],
    /// A bit for each side whose values have been asked for.
    taken: Cell<u64>,
}

impl<'a> Group<'a> {
    #[inline(always)]
    pub(crate) fn new(key: Raw<'a>, index: usize, sides: &'a [Side]) -> Self {
        Self { key, index, sides, taken: Cell::new(0) }
    }

    /// Reads the key.
    ///
    /// # Errors
    ///
    /// If it is not a `K`.
    #[inline(always)]
    pub fn key<K: Decode<'a>>(&self) -> Result<K> {
        K::decode(self.key, Role::Key)
    }

    /// The values from all sorted inputs.
    #[inline(always)]
    pub fn values<V>(&self) -> Values<'a, V> {
        self.take(u64::MAX, self.sides)
    }

    /// The values from one input, which must be sorted. There may be none.
    #[inline(always)]
    pub fn values_from<V>(&self, input: Input) -> Values<'a, V> {
        match self.sides.iter().position(|side| side.input == input.0) {
            Some(at) => self.take(1 << at, &self.sides[at..=at]),
            None => self.refuse("an input read by `values_from` needs `sorted = true` on its edge"),
        }
    }

    #[inline(always)]
    fn take<V>(&self, bits: u64, sides: &'a [Side]) -> Values<'a, V> {
        if self.taken.replace(self.taken.get() | bits) & bits != 0 {
            return self
                .refuse("a group's values can be read only once; collect them to keep them");
        }
        Values::new(sides, self.index)
    }

    #[inline(always)]
    fn refuse<V>(&self, message: &str) -> Values<'a, V> {
        defer(Error::fatal(message));
        Values::new(&[], self.index)
    }

    #[inline(always)]
    pub(crate) fn give_singly<P: Handle>(self, processor: &mut P) -> Result {
        crate::culprit::note_ungrouped::<P>();
        for side in self.sides {
            let mut values = Values::<Raw>::new(std::slice::from_ref(side), self.index);
            while let Some(value) = values.next_cell() {
                let (input, key) = (Input(side.input), self.key);
                processor.record(Record { input, key, value, time: None })?;
            }
        }
        Ok(())
    }
}

/// The values of one key. It is an [`Iterator`] when `V` owns its data, as numbers and `String` do;
/// use [`next_borrowed`](Self::next_borrowed) for `&[u8]`, `&str` and [`Raw`].
///
/// A value that is not a `V` ends the iteration and fails the task.
pub struct Values<'a, V> {
    /// The side being read, and then those still to come.
    sides: &'a [Side],
    index: usize,
    /// What is left of `streamed` if there is one, else of the first side.
    unread: Range<usize>,
    streamed: Option<Box<Column>>,
    /// Whether anything may follow `unread`.
    more: bool,
    item: PhantomData<fn() -> V>,
}

impl<'a, V> Values<'a, V> {
    #[inline(always)]
    fn new(sides: &'a [Side], index: usize) -> Self {
        let (unread, more) = match sides {
            [] => (0..0, false),
            [side, rest @ ..] => {
                let start = side.ends.get(index.wrapping_sub(1)).map_or(0, |&start| start as usize);
                (start..side.ends[index] as usize, !rest.is_empty() || streams(side, index))
            }
        };
        Self { sides, index, unread, streamed: None, more, item: PhantomData }
    }

    /// Reads the next value as a type that may borrow from it until the next call.
    ///
    /// # Errors
    ///
    /// If it is not a `T`.
    #[inline(always)]
    pub fn next_borrowed<'s, T: Decode<'s>>(&'s mut self) -> Result<Option<T>> {
        self.next_cell().map(Raw::decode).transpose()
    }

    /// Counts the values that are left without reading them, so they can be of any type.
    pub fn count_remaining(mut self) -> u64 {
        let mut count = 0;
        while !self.unread.is_empty() || self.refill() {
            count += std::mem::take(&mut self.unread).len() as u64;
        }
        count
    }

    /// Adds up the values as an `S`, which can be wider than `V`.
    ///
    /// # Panics
    ///
    /// If an integer overflows, whatever the build's settings.
    #[inline(always)]
    pub fn sum<S: Default + From<V>>(self) -> S
    where
        V: for<'any> Decode<'any>,
        Sum: Merge<S>,
    {
        let mut total = S::default();
        self.for_each(|value| Sum::merge(&mut total, value.into()));
        total
    }

    #[inline(always)]
    fn next_cell(&mut self) -> Option<Raw<'_>> {
        if self.unread.is_empty() && !(self.more && self.refill()) {
            return None;
        }
        let column = self.streamed.as_deref().unwrap_or(&self.sides[0].values);
        self.unread.start += 1;
        Some(column.cell(self.unread.start - 1))
    }

    /// Moves on to the next values, and returns whether there are any.
    #[inline(never)]
    fn refill(&mut self) -> bool {
        while self.unread.is_empty() && self.more {
            let side = &self.sides[0];
            let streamed = streams(side, self.index).then(|| host::task::more_values(side.input));
            match streamed.filter(|column| column.len > 0) {
                Some(column) => {
                    self.unread = 0..column.len as usize;
                    self.streamed = Some(Box::new(column));
                }
                None => *self = Self::new(&self.sides[1..], self.index),
            }
        }
        !self.unread.is_empty()
    }
}

/// Whether the host has more values for this key than came in the batch.
#[inline(always)]
fn streams(side: &Side, index: usize) -> bool {
    side.unfinished && index + 1 == side.ends.len()
}

impl<V: for<'any> Decode<'any>> Iterator for Values<'_, V> {
    type Item = V;

    #[inline(always)]
    fn next(&mut self) -> Option<V> {
        self.next_cell()?.decode().map_err(defer).ok()
    }
}
