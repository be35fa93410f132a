//! State on disk that outlives its worker's process.
//!
//! Its folder has a marker, which is written last and removed first. A folder without one may have
//! been changed since its last known position, and is only deleted.

use crate::checkpoint::{Checkpoints, Marks};
use crate::live::{Live, Remains};
use crate::{KeyGroups, Store, TaskState};
use heddle_proto::Failure;
use heddle_proto::stream::CheckpointId;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MARKER: &str = "heddle-position";
/// It seeds the marker's checksum, so that another version's counts as damaged.
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Marker {
    label: Vec<u8>,
    groups: KeyGroups,
    marks: Marks,
    remains: Remains,
}

/// What an earlier process [put away](TaskState::put_away). Dropping it deletes it.
pub struct Kept {
    store: Store,
    folder: TempDir,
    marker: Marker,
}

impl TaskState {
    /// Leaves it in a new folder inside `shelf`, as near as it gets to `checkpoint`. State that fits
    /// in memory is quick to restore, and is dropped.
    pub fn put_away(
        mut self,
        checkpoint: CheckpointId,
        label: Vec<u8>,
        shelf: &Path,
    ) -> Result<(), Failure> {
        if !self.live.on_disk() {
            return Ok(());
        }
        let (marks, store) = (self.rewind(checkpoint)?, self.live.store.clone());
        fs::create_dir_all(shelf).map_err(|error| store.failed(error))?;
        let folder = TempDir::with_prefix_in("state-", shelf).map_err(|it| store.failed(it))?;
        let Some(remains) = self.live.put_away(folder.path())? else { return Ok(()) };
        let marker = Marker { label, groups: self.groups, marks, remains };
        let mut bytes = postcard::to_stdvec(&marker).expect("a marker can be encoded");
        bytes.extend(xxh3_64_with_seed(&bytes, VERSION).to_le_bytes());
        fs::write(folder.keep().join(MARKER), bytes).map_err(|error| store.failed(error))
    }
}

impl Store {
    /// Empties `shelf`. Of workers that share it, one gets each folder.
    pub fn take_kept(&self, shelf: &Path) -> Vec<Kept> {
        let take = |entry: fs::DirEntry| {
            let folder = self.new_folder().ok()?;
            fs::rename(entry.path(), folder.path()).ok()?;
            let bytes = fs::read(folder.path().join(MARKER)).ok()?;
            fs::remove_file(folder.path().join(MARKER)).ok()?;
            let (bytes, sum) = bytes.split_last_chunk()?;
            let is_whole = xxh3_64_with_seed(bytes, VERSION) == u64::from_le_bytes(*sum);
            let marker = postcard::from_bytes(bytes).ok().filter(|_| is_whole)?;
            Some(Kept { store: self.clone(), folder, marker })
        };
        fs::read_dir(shelf).into_iter().flatten().flatten().filter_map(take).collect()
    }
}

impl Kept {
    pub fn label(&self) -> &[u8] {
        &self.marker.label
    }

    /// Blocks for long. What it gives must [catch up](TaskState::catch_up) before any other use.
    pub fn open(self, cancelled: &dyn Fn() -> bool) -> Result<TaskState, Failure> {
        let Marker { groups, marks, remains, .. } = self.marker;
        let live = Live::reopen(&self.store, self.folder, remains, cancelled)?;
        Ok(TaskState::new(groups, live, Checkpoints::new("", marks)))
    }
}
