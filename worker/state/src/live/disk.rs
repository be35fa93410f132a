//! State that has outgrown memory, in an LSM tree of the task's own.
//!
//! A key there is the key group's position (2 bytes) and its [key](crate::key). A value is the
//! expiry time (8 bytes) and the value.

use crate::Store;
use crate::record::{GONE, Record};
use heddle_proto::Failure;
use lsm_tree::compaction::Leveled;
use lsm_tree::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};
use lsm_tree::config::PinningPolicy;
use lsm_tree::{AbstractTree, AnyTree, Config, Guard, IterGuardImpl, SeqNo, Slice};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::JoinHandle;
use tempfile::TempDir;

/// Writes are numbered above the tree's own versions, so that a read always takes the latest
/// version, and the tree need keep no older one. A [`Cursor`] holds on to its own.
const FIRST_WRITE: SeqNo = 1 << 40;
/// The memory that a write takes besides its bytes.
const WRITE_OVERHEAD: u64 = 160;
/// Writing waits for compaction when a read would have this many fresh runs to search.
const MOST_RUNS: usize = 12;
const SHRINK_EVERY_MS: i64 = 60_000;

type Background = Option<JoinHandle<lsm_tree::Result<()>>>;

pub(super) struct Disk {
    local: Arc<Local>,
    next_write: SeqNo,
    /// The memory that writes since the last flush take.
    pub unflushed: u64,
    flushing: Background,
    compacting: Background,
    needs_compacting: bool,
    shrunk_at: i64,
    scratch: Vec<u8>,
}

/// Shared with threads and cursors, the last of which deletes the folder.
struct Local {
    tree: AnyTree,
    expiry: Expiry,
    store: Store,
    folder: TempDir,
}

/// Drops expired entries during compaction, and stops it when the task is gone.
#[derive(Clone, Default)]
struct Expiry(Arc<(AtomicI64, AtomicBool)>);

/// Part of one key group, as it was when the cursor was made.
pub(crate) struct Cursor {
    items: Box<dyn DoubleEndedIterator<Item = IterGuardImpl> + Send>,
    current: (Slice, Slice),
    local: Arc<Local>,
}

fn stored_key(group: usize, key: &[u8]) -> Slice {
    [&(group as u16).to_be_bytes(), key].concat().into()
}

fn split_value(stored: &[u8]) -> (i64, &[u8]) {
    stored.split_first_chunk().map_or((GONE, &[]), |(at, value)| (i64::from_le_bytes(*at), value))
}

impl Disk {
    /// `records` are in order of group and key.
    pub(super) fn create<'a>(
        store: &Store,
        records: impl Iterator<Item = (usize, Record<'a>)>,
    ) -> Result<Self, Failure> {
        let disk = Self::open(store, store.new_folder()?, FIRST_WRITE)?;
        let fill = || {
            let mut ingestion = disk.local.tree.ingestion()?;
            for (group, Record { key, value, expires_at }) in records {
                let value = [&expires_at.to_le_bytes(), value].concat();
                ingestion.write(stored_key(group, key), value)?;
            }
            ingestion.finish()
        };
        fill().map_err(|error| store.failed(error))?;
        Ok(disk)
    }

    pub(super) fn open(store: &Store, folder: TempDir, next_write: SeqNo) -> Result<Self, Failure> {
        let ((blocks, files), expiry) = (store.caches(), Expiry::default());
        // Indexes and filters go through the cache in small parts, or they would grow with the state.
        let config = Config::new(folder.path(), Default::default(), Default::default())
            .use_cache(blocks)
            .use_descriptor_table(Some(files))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .with_compaction_filter_factory(Some(Arc::new(expiry.clone())));
        let tree = config.open().map_err(|error| store.failed(error))?;
        Ok(Self {
            local: Arc::new(Local { tree, expiry, store: store.clone(), folder }),
            next_write,
            unflushed: 0,
            flushing: None,
            compacting: None,
            needs_compacting: true,
            shrunk_at: i64::MIN,
            scratch: Vec::new(),
        })
    }

    pub(super) fn get<T>(
        &self,
        group: usize,
        key: &[u8],
        read: impl FnOnce(i64, &[u8]) -> T,
    ) -> Result<T, Failure> {
        let found = self.local.tree.get(stored_key(group, key), SeqNo::MAX);
        let found = found.map_err(|error| self.local.store.failed(error))?;
        let (expires_at, value) = split_value(found.as_deref().unwrap_or_default());
        Ok(read(expires_at, value))
    }

    pub(super) fn write(&mut self, group: usize, record: Record) {
        let key = stored_key(group, record.key);
        if record.expires_at == GONE {
            self.local.tree.remove(key, self.next_write);
        } else {
            self.scratch.clear();
            self.scratch.extend_from_slice(&record.expires_at.to_le_bytes());
            self.scratch.extend_from_slice(record.value);
            self.local.tree.insert(key, &self.scratch[..], self.next_write);
        }
        self.next_write += 1;
        self.unflushed += record.size() + WRITE_OVERHEAD;
    }

    /// The keys that start with `prefix`, from `start` on.
    pub(super) fn cursor(&self, group: usize, prefix: &[u8], start: &[u8]) -> Cursor {
        let (_, end) = lsm_tree::util::prefix_to_range(&stored_key(group, prefix));
        let range = (Bound::Included(stored_key(group, start)), end);
        let items = self.local.tree.range(range, self.next_write, None);
        Cursor { items, current: (Slice::empty(), Slice::empty()), local: self.local.clone() }
    }

    /// Starts to move recent writes out of memory, once the last such move has ended.
    pub(super) fn flush(&mut self) -> Result<(), Failure> {
        self.needs_compacting |= self.local.join(&mut self.flushing)?;
        if self.local.tree.l0_run_count() >= MOST_RUNS {
            self.local.join(&mut self.compacting)?;
        }
        self.local.tree.rotate_memtable();
        (self.unflushed, self.scratch) = (0, Vec::new());
        self.flushing =
            self.spawn(|tree| tree.flush(&tree.get_flush_lock(), SeqNo::MAX).map(drop))?;
        Ok(())
    }

    /// Collects the threads that have ended, and starts a compaction if one is due.
    pub(super) fn tend(&mut self, now: i64) -> Result<(), Failure> {
        self.local.expiry.0.0.store(now, Relaxed);
        if self.flushing.as_ref().is_some_and(JoinHandle::is_finished) {
            self.needs_compacting |= self.local.join(&mut self.flushing)?;
        }
        if self.compacting.as_ref().is_some_and(JoinHandle::is_finished) {
            self.local.join(&mut self.compacting)?;
        }
        if self.compacting.is_none() && std::mem::take(&mut self.needs_compacting) {
            let strategy = Arc::new(Leveled::default().with_table_target_size(self.table_size()));
            self.compacting = self.spawn(move |tree| {
                let shape = || {
                    let tables = (0..).map_while(|level| tree.level_table_count(level));
                    (tables.collect::<Vec<_>>(), tree.disk_space())
                };
                loop {
                    let before = shape();
                    tree.compact(strategy.clone(), SeqNo::MAX)?;
                    if shape() == before {
                        return Ok(());
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Rewrites the whole tree if it is mostly dead, as only writes drive ordinary compaction.
    pub(super) fn shrink(&mut self, live: u64, now: i64) -> Result<(), Failure> {
        let size = self.table_size();
        if self.compacting.is_none()
            && self.local.tree.disk_space() > 4 * (live + size)
            && now.saturating_sub(self.shrunk_at) >= SHRINK_EVERY_MS
        {
            self.shrunk_at = now;
            self.flush()?;
            self.local.join(&mut self.flushing)?;
            self.compacting = self.spawn(move |tree| tree.major_compact(size, SeqNo::MAX))?;
        }
        Ok(())
    }

    /// Returns what [`open`](Self::open) must be given.
    pub(super) fn put_away(mut self, to: &Path) -> Result<SeqNo, Failure> {
        self.local.expiry.0.1.store(true, Relaxed);
        // Stopping it makes it fail, and leaves the tree as it was.
        let _ = self.local.join(&mut self.compacting);
        self.flush()?;
        self.local.join(&mut self.flushing)?;
        let moved = std::fs::rename(self.local.folder.path(), to);
        moved.map(|()| self.next_write).map_err(|error| self.local.store.failed(error))
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.local.tree.disk_space()
    }

    pub(super) fn table_size(&self) -> u64 {
        (self.local.store.pool() / 2).clamp(16 << 10, 64 << 20)
    }

    fn spawn(
        &self,
        work: impl FnOnce(&AnyTree) -> lsm_tree::Result<()> + Send + 'static,
    ) -> Result<Background, Failure> {
        let local = self.local.clone();
        let thread = std::thread::Builder::new().name("heddle-state".into());
        let started = thread.spawn(move || work(&Arc::as_ref(&local).tree));
        started.map(Some).map_err(|error| self.local.store.failed(error))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.local.expiry.0.1.store(true, Relaxed);
    }
}

impl Local {
    /// Says whether there was a thread.
    fn join(&self, thread: &mut Background) -> Result<bool, Failure> {
        match thread.take().map(JoinHandle::join) {
            None => Ok(false),
            Some(Ok(result)) => result.map(|()| true).map_err(|error| self.store.failed(error)),
            Some(Err(_)) => Err(self.store.failed("a background thread panicked")),
        }
    }
}

impl Cursor {
    pub(crate) fn advance(&mut self) -> Result<Option<Record<'_>>, Failure> {
        let Some(item) = self.items.next() else { return Ok(None) };
        self.current = item.into_inner().map_err(|error| self.local.store.failed(error))?;
        let (expires_at, value) = split_value(&self.current.1);
        Ok(Some(Record { key: &self.current.0[2..], value, expires_at }))
    }
}

impl Factory for Expiry {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(self.clone())
    }
}

impl CompactionFilter for Expiry {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let (now, stopped) = &*self.0;
        if stopped.load(Relaxed) {
            return Err(std::io::Error::other("the task has ended").into());
        }
        let expired = split_value(&item.value()?).0 <= now.load(Relaxed);
        Ok(if expired { Verdict::Remove } else { Verdict::Keep })
    }
}
