//! Loading a task's key groups from the snapshots of any number of earlier tasks.

use super::blocks::{self, Extent, Files};
use super::folder::Folder;
use super::index::{Index, OwnState, Schema};
use super::write::Ledger;
use crate::key::{self, Bytes, Kind};
use crate::live::Log;
use crate::record::records;
use crate::{TaskState, stop_if};
use heddle_proto::limits::STATE_TABLES;
use heddle_proto::stream::TaskSnapshot;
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

pub(crate) fn restore(
    task: &mut TaskState,
    snapshots: &[Arc<TaskSnapshot>],
    cancelled: &dyn Fn() -> bool,
) -> Result<Restored, Failure> {
    let (shared, owned) = (task.checkpoints.shared.clone(), task.groups.owned.clone());
    let mut restored = Restored { folder: shared.folder.clone(), snapshots: Vec::new() };
    let (mut ledger, mut file_numbers) = (Ledger::default(), BTreeMap::new());
    for snapshot in snapshots {
        stop_if(cancelled)?;
        let (mut index, files) = Index::load(&shared.folder, snapshot)?;
        let (then, now) = (index.schema.key_groups, task.groups.count);
        if then != now && !index.chains.is_empty() {
            return Err(mismatch(format!("the state has {then} key groups, and the job {now}"))
                .fix(format!("set `key_groups = {then}`, or pass `--drop-state`")));
        }
        let tables = merge_schema(task, &index.schema)?;
        let renumbered = tables.iter().enumerate().any(|(old, &new)| old != usize::from(new));
        let chains = std::mem::take(&mut index.chains);
        for (group, mut chain) in chains.into_iter().filter(|(group, _)| owned.contains(group)) {
            let (position, live) = ((group - owned.start) as usize, &mut task.live);
            live.groups[position].log = None;
            blocks::read(&shared.folder, &files, &chain.extents, |block| {
                for record in records(block) {
                    let key = match key::kind(record.key) {
                        Kind::Entry { table } if renumbered => {
                            key::in_table(tables[usize::from(table)], record.key)
                        }
                        _ => Bytes::join([record.key]),
                    };
                    live.write(position, key, record.value, record.expires_at);
                }
                stop_if(cancelled)?;
                live.settle()
            })?;
            // Later checkpoints build on the chain, unless its keys no longer mean the same.
            if !renumbered {
                live.groups[position].log = Some(Log::default());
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
    task.inherited = (task.tables.len(), task.timer_keys.is_some());
    ledger.index.schema = Schema::new(&task.groups, &task.tables, task.timer_keys);
    shared.adopt(&ledger.index, 0);
    *shared.ledger.lock() = ledger;
    Ok(restored)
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
