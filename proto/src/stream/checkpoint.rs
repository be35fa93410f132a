//! What a checkpoint holds. These types are stored, in the journal and beside a checkpoint's files.

use crate::control::{Split, StagedFile};
use crate::plan::OutputId;
use crate::status::Metrics;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

/// Rises within a job, from 1 or from the checkpoint that it was started from, and never repeats.
pub type CheckpointId = u64;

/// It names vertices and outputs, so that a job with a changed plan can start from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: CheckpointId,
    pub job_name: String,
    pub taken_at_ms: u64,
    pub key_groups: u32,
    /// Each checkpointed vertex.
    pub vertices: Vec<VertexState>,
    /// The paths of the outputs that it, or a checkpoint before it, has committed to.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VertexState {
    pub name: String,
    pub source: Option<SavedSource>,
    /// Their `staged` are left out.
    pub tasks: Vec<Arc<TaskSnapshot>>,
    /// Splits that were found, but that no task had been given yet.
    pub waiting: Vec<SavedSplit>,
    /// The [names](Split::name) of splits that tasks finished earlier. A name is forgotten once the
    /// initializer no longer lists it.
    pub read: BTreeSet<String>,
}

/// A vertex's own input. Its splits mean nothing for another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSource {
    pub path: Option<String>,
    pub followed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSnapshot {
    /// The task has run to its end.
    pub finished: bool,
    /// Every file that a restore needs, in the job's checkpoint folder.
    pub files: Vec<StoredFile>,
    /// What those files hold. Only workers read it, and it starts with its format's version.
    pub manifest: Vec<u8>,
    /// They hold no entry, no timer, no open file and nothing of the plugin's own.
    pub is_stateless: bool,
    /// Every split that the attempt has been given, but for those that a
    /// [completed](super::ToStream::Completed) checkpoint has listed as done.
    pub splits: Vec<SavedSplit>,
    /// The files that the attempt has closed and not heard to be committed. With each goes the last
    /// checkpoint that the attempt had snapshotted before it closed the file, or 0. So a completed
    /// checkpoint has committed the file if the attempt answered it and its id is higher.
    pub staged: Vec<(CheckpointId, OutputId, StagedFile)>,
    /// Totals since the job began, which a restored attempt counts on from.
    pub metrics: Metrics,
    /// From the task's first barrier to its last.
    pub alignment_ms: u64,
    /// What this snapshot added to the store.
    pub written_bytes: u64,
}

/// A file that never changes, and may serve many checkpoints.
///
/// Its name starts with a checkpoint id and `-`, and holds no `/`. The AM deletes the files that no
/// retained checkpoint lists, of those whose id is no higher than the latest completed. So a file
/// must be listed by the snapshot that it is named for, and once an attempt's snapshot has left a
/// file out, no later one may list it. A last snapshot's files take the id after the highest that
/// the attempt has heard of, and the AM spares them while the task counts as finished.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredFile {
    pub name: String,
    pub size: u64,
}

/// A split of a checkpointed vertex, and how far it has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSplit {
    pub split: Split,
    /// Absent at its start. Only workers, and the plugin of an opaque split, read it.
    pub position: Option<Vec<u8>>,
    pub watermark: Option<i64>,
    pub done: bool,
}

impl From<Split> for SavedSplit {
    fn from(split: Split) -> Self {
        Self { split, position: None, watermark: None, done: false }
    }
}

impl Split {
    /// What makes a split the same one in a later listing, where a file may have grown.
    pub fn name(&self) -> String {
        match self {
            Self::File { path, start, .. } => format!("{start}:{path}"),
            Self::Opaque { label, .. } => format!(":{label}"),
            Self::Partition(partition) => format!("kafka:{}:{}", partition.topic, partition.number),
        }
    }

    /// About how much memory it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::File { path, version, .. } => path.len() + version.len(),
                Self::Opaque { label, bytes } => label.len() + bytes.len(),
                Self::Partition(partition) => partition.topic.len(),
            }
    }
}

impl StoredFile {
    /// The checkpoint that a file in a job's folder is named for.
    pub fn checkpoint_in(name: &str) -> Option<CheckpointId> {
        name.split_once('-').filter(|_| !name.contains('/'))?.0.parse().ok()
    }
}

impl Checkpoint {
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.vertices.iter().flat_map(|vertex| &vertex.tasks).flat_map(|task| &task.files)
    }
}

/// The task that holds a key group. Stored state relies on this never changing.
pub fn owner_of(group: u32, key_groups: u32, tasks: u32) -> u32 {
    (u64::from(group) * u64::from(tasks) / u64::from(key_groups)) as u32
}

/// The key groups whose [owner](owner_of) is `task`.
pub fn key_groups_of(task: u32, key_groups: u32, tasks: u32) -> Range<u32> {
    let first = |task: u32| (u64::from(task) * u64::from(key_groups)).div_ceil(tasks.into()) as u32;
    first(task)..first(task + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_group_has_one_owner_that_lists_it() {
        for tasks in 1..=128 {
            let owned = |task| key_groups_of(task, 128, tasks).map(move |group| (group, task));
            let owners = (0..128).map(|group| (group, owner_of(group, 128, tasks)));
            assert!((0..tasks).flat_map(owned).eq(owners), "{tasks} tasks");
        }
    }
}
