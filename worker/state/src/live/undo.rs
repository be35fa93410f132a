//! What takes a task's state back to a checkpoint that it froze, without reading that checkpoint.

use super::{Image, Live, Log};
use crate::key::{self, Bytes, Kind};
use crate::record::{GONE, Record, records};
use heddle_proto::Failure;
use std::collections::VecDeque;

/// While so many checkpoints in a row fail, the way back to the last good one is kept.
const MOST_EPOCHS: usize = 8;
/// How many changes are made between looks at the budget.
const STRIDE: usize = 4_096;

/// For each key group, what its changes replaced. `None` if it has changes that are not logged.
type Logs = Vec<Option<Log>>;

pub(crate) struct Undo {
    /// Otherwise a group's first change ends its log.
    pub is_kept: bool,
    /// Since the latest freeze.
    open: Logs,
    /// Between earlier freezes, oldest first.
    closed: VecDeque<Logs>,
    freezes: u64,
}

impl Undo {
    pub(crate) fn new(groups: usize) -> Self {
        let open = (0..groups).map(|_| Some(Log::default())).collect();
        Self { is_kept: false, open, closed: VecDeque::new(), freezes: 0 }
    }

    #[inline]
    pub(super) fn is_logging(&self, group: usize) -> bool {
        self.open[group].is_some()
    }

    pub(crate) fn freeze(&mut self) {
        let next = Self::new(self.open.len()).open;
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        self.freezes += 1;
        self.forget_through(self.freezes.saturating_sub(MOST_EPOCHS as u64));
    }

    /// Drops what leads back to before the freeze with this number.
    pub(crate) fn forget_through(&mut self, freeze: u64) {
        let needed = self.freezes.saturating_sub(freeze) as usize;
        self.closed.drain(..self.closed.len().saturating_sub(needed));
    }

    /// None has any content unless they are kept.
    pub(super) fn logs(&mut self) -> impl Iterator<Item = &mut Log> {
        let epochs = self.closed.iter_mut().chain([&mut self.open]);
        epochs.take(if self.is_kept { usize::MAX } else { 0 }).flatten().flatten()
    }
}

impl Live {
    /// Before `key` is changed.
    #[inline(never)]
    pub(super) fn remember(&mut self, group: usize, key: &Bytes) {
        let Some(mut log) = self.undo.open[group].take().filter(|_| self.undo.is_kept) else {
            return;
        };
        let logged = match key::kind(key) {
            Kind::Timer(clock) if self.disk.is_none() => {
                let is_set = self.groups[group].timers[clock as usize].first.contains(key);
                log.push(if is_set { Record::timer(key) } else { Record::removal(key) });
                Ok(())
            }
            _ => self
                .get(group, key, |expires_at, value| log.push(Record { key, value, expires_at })),
        };
        // Past that it is as cheap to load the group again.
        if logged.is_ok() && log.bytes * 2 < self.groups[group].live {
            self.undo.open[group] = Some(log);
        }
    }

    /// Undoes what followed the freeze with this number, and says for which groups it could. No
    /// change is logged in any way from then on.
    pub(crate) fn rewind(&mut self, freeze: u64) -> Result<Vec<bool>, Failure> {
        let count = self.groups.len();
        let idle = Undo { open: (0..count).map(|_| None).collect(), ..Undo::new(0) };
        let mut undo = std::mem::replace(&mut self.undo, idle);
        self.groups.iter_mut().for_each(|group| group.log = None);
        undo.forget_through(freeze);
        if undo.closed.len() as u64 + freeze != undo.freezes {
            return Ok(vec![false; count]);
        }
        let rewind = |group: usize| {
            let epochs = undo.closed.iter().chain([&undo.open]).rev();
            let Some(logs) = epochs.map(|it| it[group].as_ref()).collect::<Option<Vec<_>>>() else {
                return Ok(false);
            };
            for part in logs.into_iter().flat_map(|log| log.parts().rev()) {
                let part = part?;
                for old in Vec::from_iter(records(&part)).into_iter().rev() {
                    self.write(group, Bytes::join([old.key]), old.value, old.expires_at);
                }
                self.settle()?;
            }
            Ok(true)
        };
        (0..count).map(rewind).collect()
    }

    pub(crate) fn empty(&mut self, group: usize) -> Result<(), Failure> {
        let (image, mut removed) = (self.image(group), 0);
        let mut remove = |key: &[u8]| {
            self.write(group, Bytes::join([key]), &[], GONE);
            removed += 1;
            if removed % STRIDE == 0 { self.settle() } else { Ok(()) }
        };
        match image {
            Image::Records(bytes) => records(&bytes).try_for_each(|record| remove(record.key))?,
            Image::Cursor(mut cursor) => {
                while let Some(record) = cursor.advance()? {
                    remove(record.key)?;
                }
            }
        }
        self.groups[group].live = 0;
        self.settle()
    }
}
