//! Merges sorted runs with a tree of losers.

use super::prefetch::prefetch;
use super::prefix::{is_cut, prefix};
use super::spool::damaged;
use super::{BLOCK_BYTES, Block, Run, Spool};
use heddle_proto::batch::{Batch, BatchBuf, ColumnBuf, Encodings};
use heddle_proto::control::KeyRange;
use heddle_proto::{AttemptId, Failure};
use std::collections::VecDeque;
use std::hint::select_unpredictable;
use std::sync::Arc;

const HEAD_BYTES: usize = 15;
/// How far ahead of a cursor its block is fetched. The processor cannot follow so many at once.
const AHEAD_BYTES: usize = 256;
/// The head of a run that has ended. It is above every prefix.
pub(super) const ENDED: u128 = u128::MAX;

#[derive(Debug)]
pub struct MergeError {
    /// The attempt whose output could not be read, if that is the cause.
    pub producer: Option<AttemptId>,
    pub failure: Failure,
}

/// The records of several runs, in key order.
pub struct Merger {
    encodings: Encodings,
    keys: KeyRange,
    cursors: Vec<Cursor>,
    /// The prefix of each cursor's key.
    heads: Vec<u128>,
    /// Node 0 is the cursor with the least key. Every other holds the loser of the match there.
    tree: Vec<u32>,
}

struct Cursor {
    producer: Option<AttemptId>,
    later: std::vec::IntoIter<Block>,
    block: Arc<BatchBuf>,
    index: usize,
    end: usize,
}

/// Merges runs into longer ones, a block at a time, until few enough are left to merge at once.
pub struct Narrowing {
    encodings: Encodings,
    keys: KeyRange,
    memory_bytes: usize,
    runs: VecDeque<Run>,
    merging: Option<(Merger, Vec<Block>)>,
}

impl From<Failure> for Box<MergeError> {
    fn from(failure: Failure) -> Self {
        Box::new(MergeError { producer: None, failure })
    }
}

#[inline(always)]
pub(super) fn is_long(head: u128) -> bool {
    is_cut::<HEAD_BYTES>(head)
}

impl Merger {
    fn new(runs: Vec<Run>, encodings: Encodings, keys: KeyRange) -> Result<Self, Box<MergeError>> {
        let mut cursors: Vec<_> = runs.into_iter().map(Cursor::new).collect();
        if cursors.is_empty() {
            cursors.push(Cursor::new(Run { producer: None, blocks: Vec::new() }));
        }
        let heads = cursors.iter_mut().map(|cursor| cursor.next_block(encodings, &keys));
        let heads: Vec<_> = heads.collect::<Result<_, _>>()?;
        let count = heads.len();
        let mut merger = Self { encodings, keys, cursors, heads, tree: vec![0; count] };
        let mut winners: Vec<u32> = (0..count as u32).cycle().take(2 * count).collect();
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], merger.tree[node]) = if merger.less(a, b) { (a, b) } else { (b, a) };
        }
        merger.tree[0] = winners[1];
        Ok(merger)
    }

    pub(super) fn encodings(&self) -> Encodings {
        self.encodings
    }

    pub(super) fn unread_blocks(&self) -> usize {
        self.cursors.iter().map(|cursor| cursor.later.len()).sum()
    }

    /// The prefix of the least key, or [`ENDED`]. The next three methods need there to be a key.
    #[inline(always)]
    pub(super) fn head(&self) -> u128 {
        self.heads[self.tree[0] as usize]
    }

    #[inline(always)]
    pub(super) fn key(&self) -> &[u8] {
        self.cursors[self.tree[0] as usize].key()
    }

    #[inline(always)]
    pub(super) fn copy_key(&self, target: &mut ColumnBuf) {
        let cursor = &self.cursors[self.tree[0] as usize];
        let keys = cursor.block.view().keys();
        target.push_from(keys.data(), keys.span(cursor.index));
    }

    /// Moves on to the next record.
    #[inline(always)]
    pub(super) fn take_value(&mut self, target: &mut ColumnBuf) -> Result<(), Box<MergeError>> {
        let cursor = &self.cursors[self.tree[0] as usize];
        let values = cursor.block.view().values();
        let span = values.span(cursor.index);
        prefetch(values.data(), span.end + AHEAD_BYTES);
        if values.encoding().width().is_none() {
            prefetch(values.data(), span.start + AHEAD_BYTES);
            prefetch(values.ends(), cursor.index + AHEAD_BYTES / 8);
        }
        target.push_from(values.data(), span);
        self.advance()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<(), Box<MergeError>> {
        let mut winner = self.tree[0];
        let cursor = &mut self.cursors[winner as usize];
        cursor.index += 1;
        let mut head = if cursor.index < cursor.end {
            cursor.head()
        } else {
            cursor.next_block(self.encodings, &self.keys)?
        };
        self.heads[winner as usize] = head;
        let mut node = (winner as usize + self.tree.len()) / 2;
        while node > 0 {
            let other = self.tree[node];
            let other_head = self.heads[other as usize];
            let tied = is_long(head) && other_head == head;
            let beaten = if tied { self.less(other, winner) } else { other_head < head };
            self.tree[node] = select_unpredictable(beaten, winner, other);
            winner = select_unpredictable(beaten, other, winner);
            head = select_unpredictable(beaten, other_head, head);
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }

    fn less(&self, a: u32, b: u32) -> bool {
        let (a, b) = (a as usize, b as usize);
        if self.heads[a] == self.heads[b] && is_long(self.heads[a]) {
            return self.cursors[a].key() < self.cursors[b].key();
        }
        self.heads[a] < self.heads[b]
    }

    fn next_block(&mut self) -> Result<BatchBuf, Box<MergeError>> {
        let mut block = BatchBuf::new(self.encodings);
        while self.head() != ENDED && block.size() < BLOCK_BYTES {
            let cursor = &self.cursors[self.tree[0] as usize];
            block.push(cursor.key(), cursor.block.view().values().cell(cursor.index));
            self.advance()?;
        }
        Ok(block)
    }
}

impl Cursor {
    fn new(Run { producer, blocks }: Run) -> Self {
        Self { producer, later: blocks.into_iter(), block: Arc::default(), index: 0, end: 0 }
    }

    #[inline(always)]
    fn key(&self) -> &[u8] {
        self.block.view().keys().cell(self.index)
    }

    #[inline(always)]
    fn head(&self) -> u128 {
        let keys = self.block.view().keys();
        let span = keys.span(self.index);
        prefetch(keys.data(), span.end + AHEAD_BYTES / 2);
        if keys.encoding().width().is_none() {
            prefetch(keys.ends(), self.index + AHEAD_BYTES / 8);
        }
        prefix::<HEAD_BYTES>(keys.data(), span)
    }

    /// Moves to the next block that has keys in the range, and returns the new head.
    #[cold]
    fn next_block(
        &mut self,
        expected: Encodings,
        keys: &KeyRange,
    ) -> Result<u128, Box<MergeError>> {
        let producer = self.producer;
        let blame = |failure| Box::new(MergeError { producer, failure });
        while let Some(block) = self.later.next() {
            self.block = block.read().map_err(blame)?;
            let records = self.block.view();
            if records.encodings() != expected {
                return Err(blame(damaged("a block has other encodings than its edge")));
            }
            self.index = count_below(records, &keys.start);
            self.end = keys.end.as_ref().map_or(records.len(), |end| count_below(records, end));
            if self.index < self.end {
                return Ok(self.head());
            }
        }
        self.block = Arc::default();
        Ok(ENDED)
    }
}

fn count_below(sorted: Batch<'_>, bound: &[u8]) -> usize {
    let (mut low, mut high) = (0, if bound.is_empty() { 0 } else { sorted.len() });
    while low < high {
        let middle = low.midpoint(high);
        if sorted.keys().cell(middle) < bound { low = middle + 1 } else { high = middle }
    }
    low
}

impl Narrowing {
    /// Records outside `keys` are left out.
    pub fn new(runs: Vec<Run>, encodings: Encodings, keys: KeyRange, memory_bytes: usize) -> Self {
        Self { encodings, keys, memory_bytes, runs: runs.into(), merging: None }
    }

    /// Does a little work. Gives the final merger once there is no more to do.
    pub fn step(&mut self, spool: &mut Spool) -> Result<Option<Merger>, Box<MergeError>> {
        if let Some((merger, blocks)) = &mut self.merging {
            let records = merger.next_block()?;
            if records.is_empty() {
                self.runs.push_back(Run { producer: None, blocks: std::mem::take(blocks) });
                self.merging = None;
            } else {
                blocks.push(spool.put(&records)?);
            }
            return Ok(None);
        }
        let mut needed = 0;
        let fitting = self.runs.iter().take_while(|run| {
            needed += run.blocks.iter().map(Block::size).fold(BLOCK_BYTES, usize::max);
            needed <= self.memory_bytes
        });
        let fan_in = fitting.count().max(2);
        let excess = self.runs.len().saturating_sub(fan_in);
        // Rewrite no more runs than it takes for the rest to fit.
        let count = if excess == 0 { self.runs.len() } else { fan_in.min(excess + 1) };
        let runs = self.runs.drain(..count).collect();
        let merger = Merger::new(runs, self.encodings, self.keys.clone())?;
        if excess == 0 {
            return Ok(Some(merger));
        }
        self.merging = Some((merger, Vec::new()));
        Ok(None)
    }
}
