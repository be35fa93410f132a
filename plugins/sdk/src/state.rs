//! Keyed state: a value, a list or a map for each key, behind a write-back cache.

pub(crate) mod cell;
pub(crate) mod put;
pub(crate) mod scale;
pub(crate) mod table;
pub(crate) mod version;

pub use version::Earlier;

use crate::encoding::Role;
use crate::{Decode, Encode, Result, time};
use cell::Cell;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;
use table::Table;

/// What state can hold. It is stored as MessagePack.
pub trait Saved: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Saved for T {}

type Shared<V> = Rc<RefCell<Table<V>>>;

/// One value for each key. Get it from [`Task::value_state`](crate::Task::value_state).
///
/// Like all keyed state it is checkpointed, may be larger than memory, and moves with its key when
/// the parallelism changes. So the key must be one that the vertex's `hash` edges carry.
/// Every method fails if the key is of another type than before, or what is stored is not a `V`.
pub struct ValueState<V>(pub(crate) Shared<V>);

/// A list for each key, which can be added to without reading it. See [`ValueState`].
pub struct ListState<V> {
    pub(crate) table: Shared<V>,
    /// Numbers the items of all the task's lists.
    pub(crate) sequence: Rc<std::cell::Cell<u64>>,
}

/// A map for each key, ordered by its subkeys of type `S`. See [`ValueState`].
pub struct MapState<S, V>(pub(crate) Shared<V>, pub(crate) PhantomData<fn(S)>);

/// What a list or map holds for one key, read from the host a page at a time.
pub struct Entries<'a, S, V> {
    table: &'a Shared<V>,
    key: Cell,
    page: std::vec::IntoIter<(Cell, V)>,
    /// The subkey at which the next page starts.
    next: Option<Vec<u8>>,
    subkey: PhantomData<fn() -> S>,
}

fn expiring<V>(table: &Shared<V>, after: Duration) {
    table.borrow_mut().lifetime_ms = Some(time::millis(after));
}

impl<V: Saved> ValueState<V> {
    /// Forgets each value once it has not been written for this long, in processing time.
    #[must_use]
    pub fn expiring(self, after: Duration) -> Self {
        expiring(&self.0, after);
        self
    }

    /// Marks what is written with `version`. A value of a lower one goes through `migrate` when it
    /// is read, which may be many upgrades later.
    ///
    /// ```
    /// # fn open(task: &heddle::Task) -> heddle::Result {
    /// // It used to be a count alone, and is now a count and a sum.
    /// let totals = task.value_state("totals")?.version(1, |count| Ok((count.read::<u64>()?, 0.0)));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn version(self, version: u32, migrate: fn(Earlier<'_>) -> Result<V>) -> Self {
        self.0.borrow_mut().version = (version, migrate);
        self
    }

    /// A copy of the key's value.
    #[inline]
    pub fn get(&mut self, key: impl Encode) -> Result<Option<V>>
    where
        V: Clone,
    {
        let mut table = self.0.borrow_mut();
        let key = table.key(&key)?;
        Ok(table.read(key, Cell::EMPTY)?.cloned())
    }

    /// Replaces the key's value, without reading it.
    #[inline]
    pub fn set(&mut self, key: impl Encode, value: V) -> Result {
        let mut table = self.0.borrow_mut();
        let key = table.key(&key)?;
        table.write(key, Cell::EMPTY, Some(value))
    }

    /// Changes the key's value in place, starting from the default if it has none.
    #[inline]
    pub fn update<R>(&mut self, key: impl Encode, change: impl FnOnce(&mut V) -> R) -> Result<R>
    where
        V: Default,
    {
        let mut table = self.0.borrow_mut();
        let key = table.key(&key)?;
        table.change(key, Cell::EMPTY, |value| change(value.get_or_insert_default()))
    }

    /// Removes the key's value, and returns it.
    #[inline]
    pub fn take(&mut self, key: impl Encode) -> Result<Option<V>> {
        let mut table = self.0.borrow_mut();
        let key = table.key(&key)?;
        table.change(key, Cell::EMPTY, Option::take)
    }
}

impl<T: Saved> ValueState<Vec<T>> {
    /// Changes the key's list in place. One that is left empty is removed.
    pub(crate) fn change<R>(
        &mut self,
        key: impl Encode,
        change: impl FnOnce(&mut Vec<T>) -> R,
    ) -> Result<R> {
        let mut table = self.0.borrow_mut();
        let key = table.key(&key)?;
        table.change(key, Cell::EMPTY, |list| {
            let result = change(list.get_or_insert_default());
            list.take_if(|list| list.is_empty());
            result
        })
    }
}

impl<V: Saved> ListState<V> {
    /// Forgets each item this long after it was added, in processing time.
    #[must_use]
    pub fn expiring(self, after: Duration) -> Self {
        expiring(&self.table, after);
        self
    }

    /// See [`ValueState::version`].
    #[must_use]
    pub fn version(self, version: u32, migrate: fn(Earlier<'_>) -> Result<V>) -> Self {
        self.table.borrow_mut().version = (version, migrate);
        self
    }

    /// Adds an item at the end of the key's list.
    pub fn push(&mut self, key: impl Encode, item: V) -> Result {
        let mut table = self.table.borrow_mut();
        let (key, number) = (table.key(&key)?, self.sequence.replace(self.sequence.get() + 1));
        let subkey = table.subkey(&number)?;
        table.write(key, subkey, Some(item))
    }

    /// The key's items, in the order in which they were added.
    pub fn items<K: Encode>(
        &mut self,
        key: K,
    ) -> Result<impl Iterator<Item = Result<V>> + use<'_, K, V>> {
        let entries = Entries::<u64, V>::new(&self.table, &key, Vec::new())?;
        Ok(entries.map(|entry| entry.map(|(_, item)| item)))
    }

    /// Removes all the key's items.
    pub fn clear(&mut self, key: impl Encode) -> Result {
        self.table.borrow_mut().clear(&key)
    }
}

impl<S: Saved, V: Saved> MapState<S, V> {
    /// Forgets each entry once it has not been written for this long, in processing time.
    #[must_use]
    pub fn expiring(self, after: Duration) -> Self {
        expiring(&self.0, after);
        self
    }

    /// See [`ValueState::version`].
    #[must_use]
    pub fn version(self, version: u32, migrate: fn(Earlier<'_>) -> Result<V>) -> Self {
        self.0.borrow_mut().version = (version, migrate);
        self
    }

    /// A copy of one entry's value.
    #[inline]
    pub fn get(&mut self, key: impl Encode, subkey: &S) -> Result<Option<V>>
    where
        V: Clone,
    {
        let mut table = self.0.borrow_mut();
        let (key, subkey) = (table.key(&key)?, table.subkey(subkey)?);
        Ok(table.read(key, subkey)?.cloned())
    }

    /// Replaces one entry's value, without reading it.
    #[inline]
    pub fn set(&mut self, key: impl Encode, subkey: &S, value: V) -> Result {
        let mut table = self.0.borrow_mut();
        let (key, subkey) = (table.key(&key)?, table.subkey(subkey)?);
        table.write(key, subkey, Some(value))
    }

    /// Changes one entry's value in place, starting from the default if it has none.
    #[inline]
    pub fn update<R>(
        &mut self,
        key: impl Encode,
        subkey: &S,
        change: impl FnOnce(&mut V) -> R,
    ) -> Result<R>
    where
        V: Default,
    {
        self.change(key, subkey, |value| change(value.get_or_insert_default()))
    }

    /// Removes one entry, and returns its value.
    #[inline]
    pub fn take(&mut self, key: impl Encode, subkey: &S) -> Result<Option<V>> {
        self.change(key, subkey, Option::take)
    }

    #[inline(always)]
    pub(crate) fn change<R>(
        &mut self,
        key: impl Encode,
        subkey: &S,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> Result<R> {
        let mut table = self.0.borrow_mut();
        let (key, subkey) = (table.key(&key)?, table.subkey(subkey)?);
        table.change(key, subkey, change)
    }

    /// The key's entries, in the order of their subkeys.
    pub fn entries(&mut self, key: impl Encode) -> Result<Entries<'_, S, V>> {
        Entries::new(&self.0, &key, Vec::new())
    }

    /// Like [`entries`](Self::entries), leaving out those before `first`.
    pub fn entries_from(&mut self, key: impl Encode, first: &S) -> Result<Entries<'_, S, V>> {
        let first = self.0.borrow_mut().subkey(first)?;
        Entries::new(&self.0, &key, first.with_bytes(<[u8]>::to_vec))
    }

    /// Removes all the key's entries.
    pub fn clear(&mut self, key: impl Encode) -> Result {
        self.0.borrow_mut().clear(&key)
    }
}

impl<'a, S, V: Saved> Entries<'a, S, V> {
    fn new(table: &'a Shared<V>, key: &impl Encode, first: Vec<u8>) -> Result<Self> {
        let key = table.borrow_mut().key(key)?;
        Ok(Self {
            table,
            key,
            page: Vec::new().into_iter(),
            next: Some(first),
            subkey: PhantomData,
        })
    }
}

impl<S: Saved, V: Saved> Iterator for Entries<'_, S, V> {
    type Item = Result<(S, V)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.len() == 0 {
            let first = self.next.take()?;
            match self.table.borrow_mut().page(&self.key, &first) {
                Ok((page, next)) => (self.page, self.next) = (page.into_iter(), next),
                Err(error) => return Some(Err(error)),
            }
        }
        let (subkey, value) = self.page.next()?;
        let subkey =
            subkey.with_raw(crate::Encoding::ORDERED, |raw| <S as Decode>::decode(raw, Role::Key));
        Some(subkey.map(|subkey| (subkey, value)))
    }
}
