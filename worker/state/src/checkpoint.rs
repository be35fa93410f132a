//! Incremental checkpoints, and the task's side of taking one.
//!
//! Each key group is stored as a chain: a base with all its records, then deltas. A checkpoint
//! appends to the chains of all the task's groups in one new file, or several if it is large.
//! Two kinds of upkeep bound what is stored, each paced by how much changes:
//! - a group whose chain is mostly dead is *rebased*, here;
//! - what is alive in small or mostly dead files is *carried* into the new one, in `write`.

mod blocks;
mod folder;
mod index;
mod mark;
mod restore;
mod soundness;
mod write;

pub(crate) use mark::{Mark, Marks};
pub use restore::{Restored, RestoredTail};
pub use write::Frozen;

use crate::live::{Image, Live, Log};
use crate::{Freeze, KeyGroups, Table};
use folder::Folder;
use heddle_proto::batch::Encoding;
use heddle_proto::stream::CheckpointId;
use index::{Index, Schema, Shape};
use parking_lot::Mutex;
use std::sync::Arc;
use write::Ledger;

/// After this many unwritten checkpoints, their changes are let go and all state is written anew.
const MOST_UNWRITTEN: usize = 8;
/// A chain in more pieces than this is rebased, to keep the index small.
const MOST_EXTENTS: usize = 256;
/// What rebasing may write at any checkpoint.
const LEAST_CREDIT: u64 = 64 << 10;

pub(crate) struct Checkpoints {
    shared: Arc<Shared>,
    taken: u64,
    next_rebased: usize,
    /// What rebasing has written beyond its allowance, as a group cannot be done in parts.
    debt: u64,
}

struct Shared {
    folder: Folder,
    /// Held for the whole of a write.
    ledger: Mutex<Ledger>,
    /// Never held for long.
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// What no written checkpoint holds yet, oldest first.
    unwritten: Vec<Arc<Changes>>,
    /// Each group's chain in the latest written, or none at all before that.
    shapes: Vec<Shape>,
    /// A stored file turned out to be damaged, so nothing stored is to be built on.
    distrusted: bool,
    /// Oldest first.
    points: Vec<Point>,
}

/// A moment at which the state was that of a stored checkpoint.
struct Point {
    /// The number of its freeze.
    number: u64,
    /// Both are 0 for where the state started.
    checkpoint: CheckpointId,
    marks: Marks,
}

/// What happened between two freezes.
struct Changes {
    number: u64,
    groups: Vec<Change>,
    /// It builds on nothing stored.
    anew: bool,
    memory: u64,
}

enum Change {
    Delta(Log),
    Base(Vec<u8>),
    /// A base on the local disk. It can be read once, so a write that fails leaves `None`.
    Once(Mutex<Option<crate::live::Cursor>>),
}

impl Checkpoints {
    pub(crate) fn new(folder: &str, marks: Marks) -> Self {
        let points = vec![Point { number: 0, checkpoint: 0, marks }];
        let (ledger, queue) = (Mutex::default(), Queue { points, ..Queue::default() }.into());
        let shared = Arc::new(Shared { folder: Folder::new(folder), ledger, queue });
        Self { shared, taken: 0, next_rebased: 0, debt: 0 }
    }

    /// Drops the points before the latest up to `checkpoint`, and returns that one's number.
    pub(crate) fn forget_before(&self, checkpoint: CheckpointId) -> u64 {
        let points = &mut self.shared.queue.lock().points;
        let at = points.iter().rposition(|point| point.checkpoint <= checkpoint);
        points.drain(..at.unwrap_or(0));
        points[0].number
    }

    pub(crate) fn freeze(
        &mut self,
        live: &mut Live,
        groups: &KeyGroups,
        tables: &[Table],
        timer_keys: Option<Encoding>,
        freeze: Freeze,
    ) -> Frozen {
        let shared = self.shared.clone();
        let mut queue = shared.queue.lock();
        let held: u64 = queue.unwritten.iter().map(|changes| changes.memory).sum();
        let anew = std::mem::take(&mut queue.distrusted)
            || queue.unwritten.len() >= MOST_UNWRITTEN
            || (queue.unwritten.len() > 1 && held > live.store.pool());
        if anew {
            queue.unwritten.clear();
            live.groups.iter_mut().for_each(|group| group.log = None);
        } else if queue.unwritten.is_empty() {
            self.choose_rebased(live, &queue.shapes);
        } else {
            // Only the last base of a group counts. One that is being read now is not yet lost.
            let writing = shared.ledger.is_locked();
            for (index, group) in live.groups.iter_mut().enumerate() {
                let mut changes = queue.unwritten.iter().rev().map(|it| &it.groups[index]);
                if let Some(Change::Once(cursor)) =
                    changes.find(|it| !matches!(it, Change::Delta(_)))
                    && !writing
                    && cursor.lock().is_none()
                {
                    group.log = None;
                }
            }
        }

        let mut changes = Vec::with_capacity(live.groups.len());
        for index in 0..live.groups.len() {
            changes.push(match live.groups[index].log.replace(Log::default()) {
                Some(log) => Change::Delta(log),
                None => match live.image(index) {
                    Image::Records(bytes) => Change::Base(bytes),
                    Image::Cursor(cursor) => Change::Once(Mutex::new(Some(cursor))),
                },
            });
        }
        let memory = changes.iter().map(|change| match change {
            Change::Delta(log) => log.memory(),
            Change::Base(bytes) => bytes.len() as u64,
            Change::Once(_) => 0,
        });
        self.taken += 1;
        live.undo.freeze();
        let (number, memory) = (self.taken, memory.sum());
        queue.unwritten.push(Arc::new(Changes { number, groups: changes, anew, memory }));
        let schema = Schema::new(groups, tables, timer_keys);
        Frozen { shared: self.shared.clone(), number, schema, freeze }
    }

    /// Drops the logs of a few groups whose chains are more than a third dead.
    fn choose_rebased(&mut self, live: &mut Live, shapes: &[Shape]) {
        let (on_disk, mut changed, mut total) = (live.on_disk(), 0, 0);
        for (group, shape) in live.groups.iter_mut().zip(shapes) {
            let Some(log) = &group.log else { continue };
            if on_disk {
                group.live = shape.bytes + log.bytes;
            }
            changed += log.bytes + shape.weigh(log.removals);
            total += shape.bytes;
        }
        let mut credit = (changed + changed / 2).max(total / 100).max(LEAST_CREDIT);
        for _ in 0..shapes.len() {
            let paid = credit.min(self.debt);
            (credit, self.debt) = (credit - paid, self.debt - paid);
            if credit == 0 {
                return;
            }
            self.next_rebased = (self.next_rebased + 1) % shapes.len();
            let (group, shape) = (&mut live.groups[self.next_rebased], &shapes[self.next_rebased]);
            let Some(log) = &group.log else { continue };
            let stored = shape.bytes + log.bytes;
            // A disk is written without being read, so there what is dead can only be guessed.
            let worn = if on_disk {
                let dead = stored - shape.base_bytes + shape.weigh(shape.removals + log.removals);
                dead > shape.base_bytes / 2 || shape.stale_at <= live.now
            } else {
                stored > group.live + group.live / 2
            };
            if worn || shape.extents > MOST_EXTENTS {
                group.log = None;
                self.debt += group.live;
            }
        }
    }
}

impl Shared {
    fn add_point(&self, point: Point) {
        let points = &mut self.queue.lock().points;
        points.push(point);
        points.drain(..points.len().saturating_sub(MOST_UNWRITTEN + 1));
    }

    /// Makes `index` the one that later checkpoints build on.
    fn adopt(&self, index: &Index, through: u64) {
        let mut queue = self.queue.lock();
        queue.unwritten.retain(|changes| changes.number > through);
        queue.shapes = index.shapes();
    }
}
