//! Loading a task's key groups from the snapshots of any number of earlier tasks, on top of
//! whatever it already holds of them.

use super::blocks::{self, Extent, Files};
use super::folder::Folder;
use super::index::{Chain, Index, OwnState, Schema};
use super::mark::digest_with;
use super::soundness::suits;
use super::write::Ledger;
use super::{Checkpoints, Mark, Marks};
use crate::key::{self, Bytes, Kind};
use crate::live::{Live, Log, Undo};
use crate::record::records;
use crate::{Table, TaskState, stop_if};
use heddle_proto::batch::Encoding;
use heddle_proto::limits::STATE_TABLES;
use heddle_proto::stream::{CheckpointId, TaskSnapshot};
use heddle_proto::{Code, Failure};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

/// What the snapshots hold besides keyed state, read from the folder on demand. `snapshot` is a
/// position in the slice that was restored.
pub struct Restored {
    folder: Folder,
    snapshots: Vec<(Index, Files)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestoredTail {
    pub name: String,
    pub metadata: Vec<u8>,
    pub length: u64,
}

fn mismatch(message: String) -> Failure {
    Failure::new(Code::STATE_MISMATCH, message).fatal()
}

/// Adds a snapshot's tables to the task's, and returns the numbers that they have there. Tasks
/// number their tables in the order they open them, which need not be the same for all.
fn merge_schema(task: &mut TaskState, schema: &Schema) -> Result<Vec<u8>, Failure> {
    let saved = schema.timer_keys()?;
    if task.timer_keys.zip(saved).is_some_and(|(one, other)| one != other) {
        return Err(mismatch("the saved tasks' timers have keys of different encodings".into()));
    }
    task.timer_keys = task.timer_keys.or(saved);
    let numbers = schema.tables().map(|table| {
        let table = table?;
        let known = task.tables.iter().position(|known| known.name == table.name);
        match known.map(|number| (number, &task.tables[number])) {
            Some((number, known)) if *known == table => Ok(number as u8),
            Some((_, known)) => Err(mismatch(format!(
                "one task saved the table `{}` as {}, and another as {}",
                table.name,
                known.describe(),
                table.describe()
            ))),
            None if task.tables.len() == STATE_TABLES => {
                Err(mismatch(format!("the saved tasks have over {STATE_TABLES} tables in all")))
            }
            None => {
                task.tables.push(table);
                Ok((task.tables.len() - 1) as u8)
            }
        }
    });
    numbers.collect()
}

/// Where a snapshot's chains are read from.
struct Origin<'a> {
    folder: &'a Folder,
    files: &'a Files,
    /// As the snapshot has them.
    tables: Vec<Table>,
    timer_keys: Option<Encoding>,
    /// The task's number for each of its tables, if they differ.
    renumbered: Option<&'a [u8]>,
    cancelled: &'a dyn Fn() -> bool,
}

impl Origin<'_> {
    /// Makes the group hold `chain`. It holds what `mark` says, before and after.
    fn load(
        &self,
        chain: &Chain,
        (live, group): (&mut Live, usize),
        mark: &mut Option<Mark>,
    ) -> Result<(), Failure> {
        stop_if(self.cancelled)?;
        let held = mark.take();
        let is_empty = held == Some(Mark::default());
        let held = held.filter(|_| self.renumbered.is_none() || is_empty);
        let rest = held.and_then(|held| Some((held.rest_of(&chain.extents)?, held.digest)));
        match rest.map(|(rest, digest)| self.apply(&rest, digest, live, group)) {
            Some(Err(failure)) if is_empty || failure.code != Code::CHECKPOINT => {
                return Err(failure);
            }
            Some(Ok(digest)) if digest == chain.digest => {}
            _ => {
                live.empty(group)?;
                self.apply(&chain.extents, 0, live, group)?;
            }
        }
        *mark = self.renumbered.is_none().then(|| Mark::at_end(chain));
        Ok(())
    }

    /// Returns the digest of a chain that had `digest`, with these blocks.
    fn apply(
        &self,
        extents: &[Extent],
        mut digest: u64,
        live: &mut Live,
        group: usize,
    ) -> Result<u64, Failure> {
        blocks::read(self.folder, self.files, extents, |block| {
            digest = digest_with(digest, block);
            let mut size = 0;
            for record in records(block).take_while(|&it| suits(it, &self.tables, self.timer_keys))
            {
                size += record.size();
                let key = match (key::kind(record.key), self.renumbered) {
                    (Kind::Entry { table }, Some(numbers)) => {
                        key::in_table(numbers[usize::from(table)], record.key)
                    }
                    _ => Bytes::join([record.key]),
                };
                live.write(group, key, record.value, record.expires_at);
            }
            if size != block.len() as u64 {
                let problem = "a file of the checkpoint is damaged: it has a malformed record";
                return Err(Failure::new(Code::CHECKPOINT, problem).fatal());
            }
            stop_if(self.cancelled)?;
            live.settle()
        })?;
        Ok(digest)
    }
}

impl TaskState {
    /// Makes this the state that `snapshots`, of `checkpoint`, hold of its key groups. It undoes its
    /// own later changes, and reads only what it lacks. Blocks for long.
    ///
    /// After a failure it is fit only to catch up again, and after a `WORKER_DISK` not even for that.
    pub fn catch_up(
        &mut self,
        folder: &str,
        checkpoint: CheckpointId,
        snapshots: &[Arc<TaskSnapshot>],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Restored, Failure> {
        let mut marks = self.rewind(checkpoint)?;
        // Emptying a group costs as much as loading it.
        if marks.iter().flatten().count() * 3 < marks.len() * 2 {
            self.live = Live::new(self.live.store.clone(), marks.len());
            marks.fill(Some(Mark::default()));
            self.live.rewind(0)?;
        }
        let loaded = self.load(Folder::new(folder), snapshots, &mut marks, cancelled);
        self.live.undo = Undo::new(marks.len());
        self.checkpoints = Checkpoints::new(folder, marks);
        let (mut ledger, restored) = loaded?;
        self.inherited = (self.tables.len(), self.timer_keys.is_some());
        ledger.index.schema = Schema::new(&self.groups, &self.tables, self.timer_keys);
        self.checkpoints.shared.adopt(&ledger.index, 0);
        *self.checkpoints.shared.ledger.lock() = ledger;
        Ok(restored)
    }

    /// Goes back to the latest stored checkpoint up to this one, as far as it can.
    pub(crate) fn rewind(&mut self, checkpoint: CheckpointId) -> Result<Marks, Failure> {
        self.checkpoints.forget_before(checkpoint);
        let (number, marks) = {
            let point = &self.checkpoints.shared.queue.lock().points[0];
            (point.number, point.marks.clone())
        };
        let rewound = self.live.rewind(number)?;
        Ok(marks.into_iter().zip(rewound).map(|(mark, is_so)| mark.filter(|_| is_so)).collect())
    }

    fn load(
        &mut self,
        folder: Folder,
        snapshots: &[Arc<TaskSnapshot>],
        marks: &mut Marks,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(Ledger, Restored), Failure> {
        (self.tables, self.timer_keys) = (Vec::new(), None);
        let (owned, mut is_loaded) = (self.groups.owned.clone(), vec![false; marks.len()]);
        let mut restored = Restored { folder: folder.clone(), snapshots: Vec::new() };
        let (mut ledger, mut file_numbers) = (Ledger::default(), BTreeMap::new());
        for snapshot in snapshots {
            stop_if(cancelled)?;
            let (mut index, files) = Index::load(&folder, snapshot)?;
            let (then, now) = (index.schema.key_groups, self.groups.count);
            if then != now && !index.chains.is_empty() {
                return Err(mismatch(format!(
                    "the state has {then} key groups, and the job {now}"
                ))
                .fix(format!("set `key_groups = {then}`, or pass `--drop-state`")));
            }
            let tables = merge_schema(self, &index.schema)?;
            let differ = tables.iter().enumerate().any(|(old, &new)| old != usize::from(new));
            let renumbered = differ.then_some(&tables[..]);
            let origin = Origin {
                folder: &folder,
                files: &files,
                tables: index.schema.tables().collect::<Result<_, _>>()?,
                timer_keys: index.schema.timer_keys()?,
                renumbered,
                cancelled,
            };
            let chains = std::mem::take(&mut index.chains);
            for (group, mut chain) in chains.into_iter().filter(|(it, _)| owned.contains(it)) {
                let (at, live) = ((group - owned.start) as usize, &mut self.live);
                origin.load(&chain, (live, at), &mut marks[at])?;
                is_loaded[at] = true;
                if live.on_disk() {
                    live.groups[at].live = chain.shape.bytes;
                }
                // Later checkpoints build on the chain, unless its keys no longer mean the same.
                if !differ {
                    for extent in &mut chain.extents {
                        let (file, next) = (&files[&extent.file], file_numbers.len() as u32);
                        extent.file = *file_numbers.entry(file.name.clone()).or_insert(next);
                        ledger.files.entry(extent.file).or_insert_with(|| file.clone());
                    }
                    ledger.index.chains.insert(group, chain);
                }
            }
            restored.snapshots.push((index, files));
        }
        for (at, mark) in marks.iter_mut().enumerate() {
            if !is_loaded[at] && mark.replace(Mark::default()) != Some(Mark::default()) {
                self.live.empty(at)?;
            }
            self.live.groups[at].log = mark.map(|_| Log::default());
        }
        Ok((ledger, restored))
    }
}

impl Restored {
    /// [`Freeze::own_state`](crate::Freeze::own_state), or `None` if there is no such snapshot.
    pub fn own_state(&self, snapshot: usize) -> Result<Option<Vec<u8>>, Failure> {
        let Some((index, files)) = self.snapshots.get(snapshot) else { return Ok(None) };
        match &index.own_state {
            None => Ok(None),
            Some(OwnState::Inline(bytes)) => Ok(Some(bytes.clone())),
            Some(OwnState::Stored { extents, .. }) => {
                let mut bytes = Vec::new();
                self.copy(files, extents, &mut bytes, &|| false)?;
                Ok(Some(bytes))
            }
        }
    }

    pub fn tails(&self, snapshot: usize) -> Vec<RestoredTail> {
        let saved = self.snapshots.get(snapshot).into_iter().flat_map(|(index, _)| &index.tails);
        let tails = saved.map(|tail| RestoredTail {
            name: tail.name.clone(),
            metadata: tail.metadata.clone(),
            length: tail.length,
        });
        tails.collect()
    }

    /// A failure of `to` is an `OUTPUT`.
    pub fn copy_tail(
        &self,
        snapshot: usize,
        name: &str,
        to: &mut dyn Write,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Failure> {
        let found = self.snapshots.get(snapshot).and_then(|(index, files)| {
            Some((index.tails.iter().find(|tail| tail.name == name)?, files))
        });
        let unknown = || Failure::new(Code::INTERNAL, format!("no open file {name} was saved"));
        let (tail, files) = found.ok_or_else(unknown)?;
        self.copy(files, &tail.extents, to, cancelled)
    }

    fn copy(
        &self,
        files: &Files,
        extents: &[Extent],
        to: &mut dyn Write,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Failure> {
        blocks::read(&self.folder, files, extents, |block| {
            stop_if(cancelled)?;
            to.write_all(block).map_err(|error| {
                Failure::new(Code::OUTPUT, format!("cannot restore an open output file: {error}"))
            })
        })
    }
}
