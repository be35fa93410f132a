//! The totals of tumbling and sliding windows.
//!
//! In the host, a total is an entry of map state and a timer. A window that begins during this
//! attempt is held whole in a pane, and the host hears only of what changed, at each checkpoint. So a
//! window that is restored, or does not fit, is looked up key by key, and all later ones are not.

use crate::encoding::msgpack_size;
use crate::host::Column;
use crate::key_table::{Key, KeyTable};
use crate::state::cell::Cell;
use crate::state::put::{NEVER, Put};
use crate::state::scale::Scale;
use crate::state::table::{AnyTable, FORESEEN, Table};
use crate::{Clock, Encoding, Raw, Result, Saved, Timers, culprit};
use std::cell::RefCell;
use std::ops::Range;

const MOST_PANES: usize = 1_024;
/// How many totals are closed in one call.
const CLOSED_AT_ONCE: usize = 4_096;
/// A longer key goes to the host at once, which has a limit for them.
const HELD_KEY_BYTES: usize = 32 << 10;

pub(crate) struct Totals<T> {
    /// By key and start, for the windows that start no later than `split_through`.
    table: Table<T>,
    timers: Timers,
    size: i64,
    split_through: i64,
    /// No later window has anything in the host.
    stored_through: i64,
    /// All later windows, in order.
    panes: Vec<Pane<T>>,
    /// The pane of the last record, and where its table probably has the keys of the next.
    latest: usize,
    guesses: Box<[u32; FORESEEN]>,
    next_guess: usize,
    /// In all panes.
    count: usize,
    key_bytes: usize,
    scale: Scale,
    spare: Option<KeyTable<T>>,
}

struct Pane<T> {
    start: i64,
    totals: KeyTable<T>,
    /// The host has this many, the first. There is a bit for each of them that has changed since.
    stored: usize,
    changed: Vec<u64>,
    closed: usize,
}

impl<T: Saved + Default> Totals<T> {
    /// The host may have totals of the windows that start up to `stored_through`.
    pub(crate) fn new(table: Table<T>, timers: Timers, size: i64, stored_through: i64) -> Self {
        Self {
            table,
            timers,
            size,
            split_through: stored_through,
            stored_through,
            panes: Vec::new(),
            latest: 0,
            guesses: Box::new([0; FORESEEN]),
            next_guess: 0,
            count: 0,
            key_bytes: 0,
            scale: Scale::default(),
            spare: None,
        }
    }

    pub(super) fn stored_through(&self) -> i64 {
        self.stored_through
    }

    /// Has the host check every key, and that it is this task's.
    pub(super) fn hold_nothing(&mut self) {
        self.split_through = i64::MAX;
    }

    /// Comes once for each record, before it is added to its windows.
    #[inline(always)]
    pub(super) fn begin(&mut self, key: Raw<'_>) -> Result<(Option<Key>, u32)> {
        culprit::note_effect();
        self.table.expect_keys(key.encoding)?;
        self.next_guess += 1;
        Ok((Key::of(key.bytes), self.guesses[(self.next_guess - 1) % FORESEEN]))
    }

    #[inline(always)]
    pub(super) fn add(
        &mut self,
        key: Raw<'_>,
        (short, guess): (Option<Key>, u32),
        start: i64,
        add: impl FnOnce(&mut T) -> Result,
    ) -> Result {
        let is_at = |at: usize| self.panes.get(at).is_some_and(|pane| pane.start == start);
        if !is_at(self.latest) {
            // A record's sliding windows come from the last to the first.
            if is_at(self.latest.wrapping_sub(1)) {
                self.latest -= 1;
            } else if !self.turn_to(start) {
                return self.add_in_host(key, start, add);
            }
        }
        let totals = &mut self.panes[self.latest].totals;
        let index = match short.and_then(|short| totals.guessed(short, guess)) {
            Some(_) => guess as usize,
            None => match self.find(key.bytes, short)? {
                Some(index) => index,
                None => return self.add_in_host(key, start, add),
            },
        };
        let pane = &mut self.panes[self.latest];
        if let Some(word) = pane.changed.get_mut(index / 64) {
            *word |= 1 << (index % 64);
        }
        let total = pane.totals.value(index);
        add(total)?;
        if self.scale.is_due::<T>(self.count) {
            self.scale.weigh(msgpack_size(total));
            if self.is_full() {
                self.spill()?;
            }
        }
        Ok(())
    }

    /// Makes this window's pane the latest, if it may have one.
    #[inline(never)]
    fn turn_to(&mut self, start: i64) -> bool {
        if start <= self.split_through {
            return false;
        }
        self.latest = self.panes.partition_point(|pane| pane.start < start);
        if self.panes.get(self.latest).is_none_or(|pane| pane.start != start) {
            let totals = self.spare.take().unwrap_or_else(KeyTable::new);
            let pane = Pane { start, totals, stored: 0, changed: Vec::new(), closed: 0 };
            self.panes.insert(self.latest, pane);
        }
        true
    }

    /// The key's index in the latest pane. Absent if there was no room, and the panes are gone.
    #[inline(never)]
    fn find(&mut self, key: &[u8], short: Option<Key>) -> Result<Option<usize>> {
        let totals = &self.panes[self.latest].totals;
        let vacancy = match short.map_or_else(|| totals.find_long(key), |it| totals.find_short(it))
        {
            Ok(index) => return Ok(Some(index)),
            Err(vacancy) => vacancy,
        };
        if self.is_full() || key.len() > HELD_KEY_BYTES {
            return self.spill().map(|()| None);
        }
        let totals = &mut self.panes[self.latest].totals;
        totals.insert(vacancy, key, T::default());
        self.count += 1;
        self.key_bytes += if short.is_some() { 0 } else { key.len() };
        Ok(Some(totals.len() - 1))
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        let bytes = self.count.saturating_mul(KeyTable::<T>::ENTRY_BYTES + self.scale.bytes());
        self.panes.len() > MOST_PANES
            || bytes.saturating_add(self.key_bytes) > self.table.budget() / 2
    }

    #[inline(never)]
    fn add_in_host(
        &mut self,
        key: Raw<'_>,
        start: i64,
        add: impl FnOnce(&mut T) -> Result,
    ) -> Result {
        self.stored_through = self.stored_through.max(start);
        let (cell, subkey) = (self.table.key(&key)?, self.table.subkey(&start)?);
        let is_new = self.table.change(cell, subkey, |total| {
            let is_new = total.is_none();
            add(total.get_or_insert_default()).map(|()| is_new)
        })??;
        if is_new { self.timers.set(Clock::Event, key, start + self.size, &[]) } else { Ok(()) }
    }

    /// For a timer of the host's.
    pub(super) fn take_from_host(&mut self, key: Raw<'_>, start: i64) -> Result<Option<T>> {
        let (key, subkey) = (self.table.key(&key)?, self.table.subkey(&start)?);
        self.table.change(key, subkey, Option::take)
    }

    /// Leaves all that the panes hold to the host.
    #[cold]
    fn spill(&mut self) -> Result {
        self.store_panes()?;
        self.table.expect_unknown_entries();
        self.split_through = self.panes.last().map_or(self.split_through, |pane| pane.start);
        (self.panes, self.spare, self.count, self.key_bytes) = Default::default();
        Ok(())
    }

    fn store_panes(&mut self) -> Result {
        let Some((mut put, encoding)) = self.table.put() else { return Ok(()) };
        for pane in &mut self.panes {
            let (subkey, end) = (self.table.subkey(&pane.start)?, pane.start + self.size);
            let (stored, count) = (pane.stored, pane.totals.len());
            let changed = ones(&pane.changed).take_while(|&index| index < stored);
            for index in changed.chain(stored..count).filter(|&index| index >= pane.closed) {
                pane.totals.visit(index, |bytes, total| {
                    if index >= stored {
                        self.timers.set(Clock::Event, Raw { encoding, bytes }, end, &[])?;
                    }
                    subkey.with_bytes(|subkey| put.add([bytes, subkey], Some(&*total), NEVER))
                })?;
            }
            pane.stored = count;
            pane.changed.clear();
            pane.changed.resize(count.div_ceil(64), 0);
            self.stored_through = self.stored_through.max(pane.start);
        }
        put.send();
        Ok(())
    }

    /// When the first pane ends. Every window that only the host has ends earlier.
    pub(super) fn first_end(&self) -> Option<i64> {
        self.panes.first().map(|pane| pane.start + self.size)
    }

    /// Hands over some totals of the first pane, with its start.
    #[inline(always)]
    pub(super) fn close_some(
        &mut self,
        mut close: impl FnMut(Raw<'_>, i64, T) -> Result,
    ) -> Result {
        let (Some((put, encoding)), Some(pane)) = (self.table.put(), self.panes.first_mut()) else {
            return Ok(());
        };
        let (start, count) = (pane.start, pane.totals.len());
        let due = pane.closed..count.min(pane.closed + CLOSED_AT_ONCE);
        let subkey = self.table.subkey(&start)?;
        pane.withdraw(put, encoding, &subkey, &mut self.timers, start + self.size)?;
        pane.closed = due.end;
        for index in due {
            pane.totals.visit(index, |bytes, total| {
                close(Raw { encoding, bytes }, start, std::mem::take(total))
            })?;
        }
        if pane.closed == count {
            let mut totals = self.panes.remove(0).totals;
            self.count -= count;
            self.key_bytes -= totals.long_key_bytes();
            totals.clear();
            self.spare = Some(totals);
        }
        Ok(())
    }
}

impl<T: Saved> Pane<T> {
    /// Removes its totals, and their timers, from the host. A checkpoint would store them anew.
    fn withdraw(
        &mut self,
        mut put: Put,
        encoding: Encoding,
        subkey: &Cell,
        timers: &mut Timers,
        end: i64,
    ) -> Result {
        for index in self.closed..std::mem::take(&mut self.stored) {
            self.totals.visit(index, |bytes, _| {
                timers.cancel(Clock::Event, Raw { encoding, bytes }, end, &[])?;
                subkey.with_bytes(|subkey| put.add::<T>([bytes, subkey], None, NEVER))
            })?;
        }
        put.send();
        Ok(())
    }
}

impl<T: Saved + Default> AnyTable for RefCell<Totals<T>> {
    fn write_back(&self) -> Result {
        let mut totals = self.borrow_mut();
        totals.table.write_back()?;
        totals.store_panes()
    }

    fn foresee(&self, keys: &Column, records: Range<usize>) {
        let Totals { table, panes, latest, guesses, next_guess, .. } = &mut *self.borrow_mut();
        table.foresee(keys, records.clone());
        *next_guess = 0;
        if let Some(pane) = panes.get(*latest) {
            let key = |record| Key::of(keys.cell(record).bytes).unwrap_or(Key::EMPTY);
            pane.totals.guess(records.map(key), guesses);
        }
    }
}

/// The places of the bits that are set, ascending.
fn ones(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(at, &word)| {
        std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| at * 64 + rest.trailing_zeros() as usize)
    })
}
