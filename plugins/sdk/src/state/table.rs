//! One table of the host's, with the guest's cache of it.
//!
//! When the cache is full it is written out and emptied. Until that first happens to a table that
//! began empty, a key that is not cached has no entry, and the host need not be asked.

use super::Saved;
use super::cell::{Cell, Taker};
use super::put::{GONE, NEVER, Put};
use super::scale::Scale;
use super::version::{self, Migrate};
use crate::encoding::{Role, Sink, encode_nested, read_msgpack};
use crate::host::{self, Column};
use crate::{Encode, Encoding, Error, Raw, Result, time};
use hashbrown::HashTable;
use hashbrown::hash_table::{Entry, OccupiedEntry};
use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;

const PAGE_ENTRIES: u32 = 256;
/// An answer that holds less than this, and fewer entries than were asked for, was not cut short.
const WHOLE_ANSWER_BYTES: usize = 8 << 20;
/// How many records are foreseen at a time, and for how large a table that pays.
pub(crate) const FORESEEN: usize = 64;
const FORESEEN_FROM_SLOTS: usize = 4_096;

/// A table of any type of value.
pub(crate) trait AnyTable {
    fn write_back(&self) -> Result;

    /// Brings the slots that these records are likely to need into the processor's cache. Their
    /// misses then overlap, where one record after another would wait for each.
    fn foresee(&self, keys: &Column, records: Range<usize>);
}

struct Slot<V> {
    key: Cell,
    subkey: Cell,
    value: Option<V>,
    expires_at: i64,
    is_changed: bool,
    /// The host has, or may have, an entry for it.
    is_stored: bool,
}

pub(crate) struct Table<V> {
    name: String,
    kind: &'static str,
    /// The host's number for it and the encoding of its keys, which the first key settles.
    opened: Option<(u32, Encoding)>,
    pub(super) lifetime_ms: Option<i64>,
    pub(super) version: (u32, Migrate<V>),
    slots: HashTable<Slot<V>>,
    /// It holds every entry that the host does.
    is_complete: bool,
    /// The slots that have changed. Kept only for a table that is scanned, and so often written out.
    changed: Option<Vec<(Cell, Cell)>>,
    /// What each of the task's tables may hold.
    budget: Rc<std::cell::Cell<usize>>,
    /// Of the latest entry that was added, and so most likely of the next that is asked for.
    last_subkey: Cell,
    key_bytes: usize,
    scale: Scale,
    seed: u64,
    scratch: Vec<u8>,
}

type Page<V> = (Vec<(Cell, V)>, Option<Vec<u8>>);

/// The low bits choose the bucket, and the high ones mix best.
#[inline(always)]
fn hash(seed: u64, key: &Cell, subkey: &Cell) -> u64 {
    let hash = subkey.hash(key.hash(seed));
    hash ^ hash >> 32
}

impl<V: Saved> Table<V> {
    pub(crate) fn new(name: &str, kind: &'static str, budget: Rc<std::cell::Cell<usize>>) -> Self {
        Self {
            name: name.into(),
            kind,
            opened: None,
            lifetime_ms: None,
            version: (0, |earlier| earlier.read()),
            slots: HashTable::new(),
            is_complete: false,
            changed: None,
            budget,
            last_subkey: Cell::EMPTY,
            key_bytes: 0,
            scale: Scale::default(),
            seed: RandomState::new().hash_one(0),
            scratch: Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn key(&mut self, key: &impl Encode) -> Result<Cell> {
        let mut taken = Taker(Encoding::UNIT, Cell::EMPTY);
        key.encode(Role::Key, &mut self.scratch, &mut taken)?;
        self.expect_keys(taken.0).map(|()| taken.1)
    }

    #[inline(always)]
    pub(crate) fn expect_keys(&mut self, encoding: Encoding) -> Result {
        match self.opened {
            Some((_, keys)) if keys == encoding => Ok(()),
            _ => self.open(encoding),
        }
    }

    /// A way to the host past the cache, and the encoding of the keys, once there has been one.
    pub(crate) fn put(&self) -> Option<(Put, Encoding)> {
        let (table, keys) = self.opened?;
        Some((Put::new(table, [keys, self.subkeys()], self.version.0, self.budget()), keys))
    }

    /// Before it is asked for entries that went past it.
    pub(crate) fn expect_unknown_entries(&mut self) {
        self.is_complete = false;
    }

    #[inline(always)]
    pub(crate) fn budget(&self) -> usize {
        self.budget.get()
    }

    /// Always `ordered`, so that a table can be opened before any subkey is seen.
    #[inline(always)]
    pub(crate) fn subkey(&mut self, subkey: &impl serde::Serialize) -> Result<Cell> {
        let mut taken = Taker(Encoding::UNIT, Cell::EMPTY);
        subkey.encode(Role::Key, &mut self.scratch, &mut taken)?;
        if taken.0 == Encoding::ORDERED {
            return Ok(taken.1);
        }
        encode_nested(subkey, Role::Key, &mut self.scratch).map(|_| Cell::new(&self.scratch))
    }

    #[cold]
    fn open(&mut self, keys: Encoding) -> Result {
        let name = &self.name;
        if let Some((_, before)) = self.opened {
            return Err(Error::misuse(format_args!(
                "the state `{name}` was given a key of encoding `{keys}` after one of `{before}`; \
                 use one type of key"
            )));
        }
        let opened =
            host::state::open(name, self.kind, keys.0, self.subkeys().0, Encoding::MSGPACK.0);
        let table =
            opened.map_err(|cause| Error::misuse(format_args!("{cause}; give it another name")))?;
        (self.opened, self.is_complete) = (Some((table, keys)), host::state::is_empty(table));
        Ok(())
    }

    fn subkeys(&self) -> Encoding {
        if self.kind == "value" { Encoding::UNIT } else { Encoding::ORDERED }
    }

    /// Only after [`key`](Self::key).
    fn host_side(&self) -> (u32, [Encoding; 2]) {
        let (table, keys) = self.opened.expect("a key has opened it");
        (table, [keys, self.subkeys()])
    }

    #[inline(always)]
    pub(super) fn read(&mut self, key: Cell, subkey: Cell) -> Result<Option<&V>> {
        let (slot, _) = self.slot(key, subkey, true)?;
        Ok(slot.into_mut().value.as_ref())
    }

    #[inline(always)]
    pub(super) fn write(&mut self, key: Cell, subkey: Cell, value: Option<V>) -> Result {
        self.edit(key, subkey, false, |held| *held = value)
    }

    #[inline(always)]
    pub(crate) fn change<R>(
        &mut self,
        key: Cell,
        subkey: Cell,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> Result<R> {
        self.edit(key, subkey, true, change)
    }

    #[inline(always)]
    fn edit<R>(
        &mut self,
        key: Cell,
        subkey: Cell,
        reads: bool,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> Result<R> {
        crate::culprit::note_effect();
        let expires_at = self.lifetime_ms.map_or(NEVER, |ms| time::now().saturating_add(ms));
        let is_sampled = self.scale.is_due::<V>(self.slots.len());
        let (mut entry, changed) = self.slot(key, subkey, reads)?;
        let slot = entry.get_mut();
        let result = change(&mut slot.value);
        slot.expires_at = expires_at;
        if slot.value.is_none() && !slot.is_stored {
            entry.remove();
            return Ok(result);
        }
        if !std::mem::replace(&mut slot.is_changed, true)
            && let Some(changed) = changed
        {
            changed.push((slot.key.clone(), slot.subkey.clone()));
        }
        if let Some(bytes) =
            slot.value.as_ref().filter(|_| is_sampled).map(crate::encoding::msgpack_size)
        {
            self.scale.weigh(bytes);
        }
        Ok(result)
    }

    /// A slot that is not `read` is about to be overwritten. The list of changes comes with it.
    #[inline(always)]
    #[expect(clippy::type_complexity, reason = "two borrows of one struct")]
    fn slot(
        &mut self,
        key: Cell,
        subkey: Cell,
        read: bool,
    ) -> Result<(OccupiedEntry<'_, Slot<V>>, &mut Option<Vec<(Cell, Cell)>>)> {
        let listed = self.changed.as_ref().map_or(0, Vec::len);
        let per_slot = size_of::<Slot<V>>() + self.scale.bytes();
        if (self.slots.len() + listed).saturating_mul(per_slot)
            > self.budget.get().saturating_sub(self.key_bytes)
        {
            self.empty()?;
        }
        let (seed, side) = (self.seed, self.host_side());
        let is_match = |slot: &Slot<V>| slot.key.same(&key) && slot.subkey.same(&subkey);
        let rehash = |slot: &Slot<V>| hash(seed, &slot.key, &slot.subkey);
        let mut entry = match self.slots.entry(hash(seed, &key, &subkey), is_match, rehash) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(vacancy) => {
                self.key_bytes += key.heap_bytes() + subkey.heap_bytes();
                self.last_subkey = if subkey.is_short() { subkey.clone() } else { Cell::EMPTY };
                let is_stored = !self.is_complete;
                let mut slot = Slot {
                    key,
                    subkey,
                    value: None,
                    expires_at: NEVER,
                    is_changed: false,
                    is_stored,
                };
                if read && is_stored {
                    self.scale.raise(slot.load(side, &self.name, self.version)?);
                }
                vacancy.insert(slot)
            }
        };
        let slot = entry.get_mut();
        if slot.expires_at != NEVER && slot.expires_at <= time::now() {
            slot.value = None;
        }
        Ok((entry, &mut self.changed))
    }

    #[cold]
    fn empty(&mut self) -> Result {
        self.write_back()?;
        let per_slot = size_of::<Slot<V>>() + self.scale.bytes();
        self.key_bytes =
            self.slots.iter().map(|it| it.key.heap_bytes() + it.subkey.heap_bytes()).sum();
        // Writing back may have been enough, if many entries had been removed.
        if self.slots.len().saturating_mul(per_slot).saturating_add(self.key_bytes)
            > self.budget.get() / 2
        {
            self.slots.clear();
            (self.is_complete, self.key_bytes) = (false, 0);
        }
        Ok(())
    }

    pub(crate) fn write_back(&mut self) -> Result {
        let Some((mut put, _)) = self.put() else { return Ok(()) };
        let mut result = Ok(());
        // Returns whether the slot is still worth keeping.
        let mut write = |slot: &mut Slot<V>| {
            if std::mem::take(&mut slot.is_changed) && result.is_ok() {
                let Slot { key, subkey, value, expires_at, .. } = &*slot;
                result = key.with_bytes(|key| {
                    subkey.with_bytes(|subkey| put.add([key, subkey], value.as_ref(), *expires_at))
                });
                slot.is_stored = slot.value.is_some();
            }
            slot.value.is_some()
        };
        match &mut self.changed {
            None => self.slots.retain(write),
            Some(changed) => {
                for (key, subkey) in changed.drain(..) {
                    let is_match =
                        |slot: &Slot<V>| slot.key.same(&key) && slot.subkey.same(&subkey);
                    if let Ok(mut entry) =
                        self.slots.find_entry(hash(self.seed, &key, &subkey), is_match)
                        && !write(entry.get_mut())
                    {
                        entry.remove();
                    }
                }
            }
        }
        put.send();
        result
    }

    /// Entries of the key from the subkey `first` on, and where the next page starts.
    fn scan(&mut self, key: &Cell, first: &[u8]) -> Result<(host::Entries, Option<Vec<u8>>)> {
        self.write_back()?;
        self.changed.get_or_insert_default();
        let found =
            key.with_bytes(|key| host::state::scan(self.host_side().0, key, first, PAGE_ENTRIES));
        let (count, bytes) =
            (found.expires_at.len(), found.values.data.len() + found.subkeys.data.len());
        let may_go_on = count == PAGE_ENTRIES as usize || bytes >= WHOLE_ANSWER_BYTES;
        let next = may_go_on.then(|| [found.subkeys.cell(count - 1).bytes, &[0]].concat());
        Ok((found, next))
    }

    pub(super) fn page(&mut self, key: &Cell, first: &[u8]) -> Result<Page<V>> {
        let (found, next) = self.scan(key, first)?;
        let entry = |at| {
            Ok((
                Cell::new(found.subkeys.cell(at).bytes),
                decode(found.values.cell(at), &self.name, self.version)?,
            ))
        };
        Ok(((0..found.expires_at.len()).map(entry).collect::<Result<_>>()?, next))
    }

    /// Entry by entry, since the cache cannot find those of one key.
    pub(super) fn clear(&mut self, key: &impl Encode) -> Result {
        let (key, mut next) = (self.key(key)?, Some(Vec::new()));
        while let Some(first) = next {
            let found;
            (found, next) = self.scan(&key, &first)?;
            for at in 0..found.expires_at.len() {
                self.write(key.clone(), Cell::new(found.subkeys.cell(at).bytes), None)?;
            }
        }
        Ok(())
    }

    /// See [`AnyTable::foresee`].
    pub(crate) fn foresee(&self, keys: &Column, records: Range<usize>) {
        let takes_these_keys = matches!(self.opened, Some((_, own)) if own.0 == keys.encoding);
        if self.slots.len() < FORESEEN_FROM_SLOTS || !takes_these_keys {
            return;
        }
        let mut hashes = [0; FORESEEN];
        for (guess, record) in hashes.iter_mut().zip(records.clone()) {
            *guess = hash(self.seed, &Cell::new(keys.cell(record).bytes), &self.last_subkey);
        }
        let mut touched = 0;
        for &hash in hashes.iter().take(records.len()) {
            self.slots.find(hash, |slot| {
                let ends = slot.key.is_short() ^ slot.subkey.is_short() ^ slot.value.is_some();
                touched ^= slot.expires_at ^ i64::from(ends);
                true
            });
        }
        std::hint::black_box(touched);
    }
}

impl<V: Saved> AnyTable for RefCell<Table<V>> {
    fn write_back(&self) -> Result {
        self.borrow_mut().write_back()
    }

    fn foresee(&self, keys: &Column, records: Range<usize>) {
        self.borrow().foresee(keys, records);
    }
}

impl<V: Saved> Slot<V> {
    /// Returns the size of what it found.
    #[inline(never)]
    fn load(
        &mut self,
        (table, encodings): (u32, [Encoding; 2]),
        name: &str,
        version: (u32, Migrate<V>),
    ) -> Result<usize> {
        let [mut keys, mut subkeys] = encodings.map(Column::of);
        self.key.with_raw(encodings[0], |key| keys.put(key));
        self.subkey.with_raw(encodings[1], |subkey| subkeys.put(subkey));
        let found = host::state::get(table, &keys, &subkeys);
        self.is_stored = found.expires_at[0] != GONE;
        if self.is_stored {
            (self.value, self.expires_at) =
                (Some(decode(found.values.cell(0), name, version)?), found.expires_at[0]);
        }
        Ok(if std::mem::needs_drop::<V>() { found.values.data.len() } else { 0 })
    }
}

fn decode<V: Saved>(stored: Raw<'_>, table: &str, version: (u32, Migrate<V>)) -> Result<V> {
    let unreadable = |problem| {
        Error::misuse(format_args!(
            "the state `{table}` holds {stored}, which is not a `{}`: {problem}; give new fields \
             a `#[serde(default)]`, or the state a `version`",
            std::any::type_name::<V>()
        ))
    };
    version::decode(stored.bytes, version, |bytes| read_msgpack(bytes).map_err(unreadable))
        .map_err(Error::blameless)
}
