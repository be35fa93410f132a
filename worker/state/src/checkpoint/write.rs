//! Writing a frozen checkpoint, off the task's thread.

use super::blocks::{self, BLOCK_BYTES, Extent, Files, Writer};
use super::index::{Chain, Index, OwnState, SavedTail, Schema};
use super::mark::digest_with;
use super::{Change, Changes, Point, Shared};
use crate::live::Log;
use crate::record::{GONE, Record, records};
use crate::{Freeze, NEVER, Tail, Written};
use heddle_proto::{Code, Failure};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use xxhash_rust::xxh3::{Xxh3DefaultBuilder, xxh3_128};

const INLINE_STATE_BYTES: usize = 256;
/// Of a key's changes within so much of a group's log, only the last is stored.
const WINDOW_BYTES: usize = 16 << 20;
/// Small files are merged when there are this many.
const SMALL_FILES: usize = 12;
/// What carrying may write at any checkpoint.
const LEAST_CARRIED: u64 = 128 << 10;
/// How many expiry times stand for those of a base.
const SAMPLES: usize = 256;

/// A checkpoint to be written. It may be dropped instead, and may outlive its task.
pub struct Frozen {
    pub(super) shared: Arc<Shared>,
    pub(super) number: u64,
    pub(super) schema: Schema,
    pub(super) freeze: Freeze,
}

/// The latest checkpoint that was written or restored.
#[derive(Default)]
pub(super) struct Ledger {
    pub index: Index,
    pub files: Files,
    /// Empty if it was restored.
    pub manifest: Vec<u8>,
}

fn overtaken() -> Failure {
    Failure::new(Code::CHECKPOINT, "a later checkpoint has taken this one's place")
}

impl Frozen {
    /// Write a task's checkpoints in order: one fails if a later one has been written. If this
    /// fails, or is never called, the next checkpoint has its changes.
    pub fn write(self, cancelled: &dyn Fn() -> bool) -> Result<Written, Failure> {
        let mut ledger = self.shared.ledger.lock();
        let mut unwritten = self.shared.queue.lock().unwritten.clone();
        unwritten.retain(|changes| changes.number <= self.number);
        if unwritten.last().is_none_or(|changes| changes.number != self.number) {
            return Err(overtaken());
        }
        let written_bytes = self.store(&mut ledger, &unwritten, cancelled).map_err(|failure| {
            if !failure.fatal {
                return failure;
            }
            // The task still has all that the damaged file held.
            self.shared.queue.lock().distrusted = true;
            Failure::new(failure.code, failure.message)
                .fix("none is needed: the next checkpoint stores the task's state anew")
        })?;
        self.shared.adopt(&ledger.index, self.number);
        let (number, checkpoint) = (self.number, self.freeze.checkpoint);
        self.shared.add_point(Point { number, checkpoint, marks: ledger.index.marks() });
        let files = ledger.files.values().cloned().collect();
        let is_empty = ledger.index.chains.is_empty() && ledger.index.tails.is_empty();
        Ok(Written { files, manifest: ledger.manifest.clone(), written_bytes, is_empty })
    }

    fn store(
        &self,
        ledger: &mut Ledger,
        unwritten: &[Arc<Changes>],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<u64, Failure> {
        let (folder, Freeze { checkpoint, now, .. }) = (&self.shared.folder, &self.freeze);
        let anew = unwritten.iter().any(|changes| changes.anew);
        let mut old = if anew { Index::default() } else { ledger.index.clone() };
        let mut writer = Writer::new(folder, *checkpoint, &ledger.files, cancelled);
        let mut index = Index { schema: self.schema.clone(), ..Index::default() };

        for (position, group) in self.schema.owned.clone().enumerate() {
            let changes: Vec<_> = unwritten.iter().map(|it| &it.groups[position]).collect();
            let chain = old.chains.remove(&group).unwrap_or_default();
            let chain = extend(chain, &changes, *now, &mut writer)?;
            if !chain.extents.is_empty() {
                index.chains.insert(group, chain);
            }
        }
        if let Some(bytes) = &self.freeze.own_state {
            index.own_state = Some(store_own(bytes, old.own_state, &mut writer)?);
        }
        for tail in &self.freeze.tails {
            let saved = old.tails.iter().find(|saved| saved.name == tail.name);
            index.tails.push(store_tail(tail, saved, &mut writer)?);
        }
        if index == ledger.index && writer.files.is_empty() && !ledger.manifest.is_empty() && !anew
        {
            return Ok(0);
        }

        let fresh = writer.files.values().map(|file| file.size).sum();
        let carried = choose_carried(&mut index, &ledger.files, fresh);
        for extents in index.lists() {
            for extent in std::mem::take(extents) {
                if carried.contains(&extent.file) {
                    blocks::read(folder, &ledger.files, &[extent], |it| writer.push(it, extents))?;
                } else {
                    extents.push(extent);
                }
            }
        }
        let (manifest, files, written) = index.save(writer, &ledger.files)?;
        *ledger = Ledger { index, files, manifest };
        Ok(written)
    }
}

/// Appends records to a chain, a block at a time.
struct Appender<'a, 'b> {
    chain: Chain,
    block: Vec<u8>,
    writer: &'a mut Writer<'b>,
}

impl Appender<'_, '_> {
    #[inline]
    fn push(&mut self, record: Record) -> Result<(), Failure> {
        record.append_to(&mut self.block);
        self.chain.shape.bytes += record.size();
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<(), Failure> {
        self.writer.push(&self.block, &mut self.chain.extents)?;
        self.chain.digest = digest_with(self.chain.digest, &self.block);
        self.block.clear();
        Ok(())
    }

    fn base(&mut self, base: &Change, now: i64) -> Result<(), Failure> {
        self.chain = Chain::default();
        // One for every `step` bytes.
        let (mut expiries, mut step) = (Vec::new(), 1);
        let mut push = |record: Record| {
            if record.expires_at > now {
                self.push(record)?;
                self.chain.shape.base_records += 1;
                while expiries.len() as u64 * step < self.chain.shape.bytes {
                    expiries.push(record.expires_at);
                    if expiries.len() == 2 * SAMPLES {
                        (expiries, step) =
                            (expiries.iter().step_by(2).copied().collect(), step * 2);
                    }
                }
            }
            Ok(())
        };
        match base {
            Change::Delta(_) => {}
            Change::Base(bytes) => records(bytes).try_for_each(push)?,
            Change::Once(cursor) => {
                let lost =
                    || Failure::new(Code::CHECKPOINT, "the checkpoint before this one failed");
                let mut cursor = cursor.lock().take().ok_or_else(lost)?;
                while let Some(record) = cursor.advance()? {
                    push(record)?;
                }
            }
        }
        expiries.sort_unstable();
        self.chain.shape.stale_at = expiries.get(expiries.len() / 3).copied().unwrap_or(NEVER);
        self.chain.shape.base_bytes = self.chain.shape.bytes;
        Ok(())
    }

    fn deltas<'a>(&mut self, logs: impl Iterator<Item = &'a Log>) -> Result<(), Failure> {
        let mut parts = logs.flat_map(Log::parts).peekable();
        while parts.peek().is_some() {
            let (mut window, mut size) = (Vec::new(), 0);
            while let Some(part) = parts.next_if(|_| size < WINDOW_BYTES).transpose()? {
                size += part.len();
                window.push(part);
            }
            let changes: Vec<_> = window.iter().flat_map(|part| records(part)).collect();
            let mut seen = HashSet::with_capacity_and_hasher(changes.len(), Xxh3DefaultBuilder);
            for change in changes.into_iter().rev().filter(|change| seen.insert(change.key)) {
                self.chain.shape.removals += u64::from(change.expires_at == GONE);
                self.push(change)?;
            }
        }
        Ok(())
    }
}

fn extend(chain: Chain, changes: &[&Change], now: i64, to: &mut Writer) -> Result<Chain, Failure> {
    let mut appender = Appender { chain, block: Vec::new(), writer: to };
    let base = changes.iter().rposition(|change| !matches!(change, Change::Delta(_)));
    if let Some(base) = base {
        appender.base(changes[base], now)?;
    }
    appender.deltas(changes[base.unwrap_or(0)..].iter().filter_map(|change| match change {
        Change::Delta(log) => Some(log),
        _ => None,
    }))?;
    appender.end_block().map(|()| appender.chain)
}

fn store_own(bytes: &[u8], old: Option<OwnState>, to: &mut Writer) -> Result<OwnState, Failure> {
    if bytes.len() <= INLINE_STATE_BYTES {
        return Ok(OwnState::Inline(bytes.to_vec()));
    }
    let (hash, mut extents) = (xxh3_128(bytes), Vec::new());
    match old {
        Some(same @ OwnState::Stored { hash: stored, .. }) if stored == hash => Ok(same),
        _ => {
            bytes.chunks(BLOCK_BYTES).try_for_each(|block| to.push(block, &mut extents))?;
            Ok(OwnState::Stored { hash, extents })
        }
    }
}

fn store_tail(tail: &Tail, old: Option<&SavedTail>, to: &mut Writer) -> Result<SavedTail, Failure> {
    let Tail { name, metadata, file, length } = tail.clone();
    let (mut done, mut extents) = match old {
        Some(old) if old.length <= length => (old.length, old.extents.clone()),
        _ => (0, Vec::new()),
    };
    let mut block = Vec::new();
    while done < length {
        block.resize((length - done).min(BLOCK_BYTES as u64) as usize, 0);
        file.read_exact_at(&mut block, done).map_err(|error| {
            Failure::new(Code::OUTPUT, format!("cannot read back the open file {name}: {error}"))
        })?;
        to.push(&block, &mut extents)?;
        done += block.len() as u64;
    }
    Ok(SavedTail { name, metadata, length, extents })
}

/// The old files whose living blocks move into this checkpoint's, which has `fresh` bytes so far.
fn choose_carried(index: &mut Index, old: &Files, fresh: u64) -> BTreeSet<u32> {
    let (mut alive, mut total) = (BTreeMap::<u32, u64>::new(), 0);
    for &mut Extent { file, length, .. } in index.lists().flatten() {
        total += length;
        if old.contains_key(&file) {
            *alive.entry(file).or_default() += length;
        }
    }
    let mut files: Vec<_> = alive.into_iter().map(|(file, alive)| (alive, file)).collect();
    files.sort_unstable();
    let stored = fresh + files.iter().map(|(_, file)| old[file].size).sum::<u64>();
    let mut budget = if stored > 3 * total + 8 * LEAST_CARRIED {
        (total / 8).max(8 << 20)
    } else if fresh > total / 80 && files.len() < 8 * SMALL_FILES {
        // This checkpoint is large already, and there is no hurry.
        LEAST_CARRIED
    } else {
        (total / 80).max(LEAST_CARRIED)
    };
    let small = files.iter().take_while(|&&(alive, _)| alive <= budget / 2).count();
    let (mut carried, mut merged) = (BTreeSet::new(), 0);
    for (alive, file) in files {
        // A file is merged only into one at least twice its size, so no byte is carried often.
        let merges = small >= SMALL_FILES && (carried.len() < 2 || alive <= merged);
        if alive <= budget && (merges || alive <= old[&file].size / 2) {
            (budget, merged) = (budget - alive, merged + alive);
            carried.insert(file);
        }
    }
    carried
}
