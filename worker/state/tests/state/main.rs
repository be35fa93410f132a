//! Keyed state and its checkpoints, through the crate's public face.

mod calls;
mod copies;
mod files;
mod model;
mod scale;

use heddle_proto::Failure;
use heddle_proto::batch::{ColumnBuf, Encoding};
use heddle_proto::stream::{StoredFile, TaskSnapshot};
use heddle_state::{Freeze, KeyGroups, Restored, Store, Table, TaskState, Written};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::TempDir;

const ROOMY: u64 = 256 << 20;

/// A worker's store and a job's checkpoint folder.
struct Rig {
    store: Store,
    folder: String,
    key_groups: u32,
    checkpoints: u64,
    root: TempDir,
}

impl Rig {
    fn new(budget: u64, key_groups: u32) -> Self {
        let root = TempDir::new().unwrap();
        let folder = root.path().join("checkpoints").to_str().unwrap().to_owned();
        std::fs::create_dir(&folder).unwrap();
        let store = Store::new(root.path().join("local"), budget);
        Self { store, folder, key_groups, checkpoints: 0, root }
    }

    fn local(&self) -> PathBuf {
        self.root.path().join("local")
    }

    fn path(&self, file: &StoredFile) -> PathBuf {
        Path::new(&self.folder).join(&file.name)
    }

    /// The only task, with one table of bytes.
    fn task(&self) -> TaskState {
        let mut task = self.store.fresh(&self.folder, KeyGroups::of_task(0, self.key_groups, 1));
        task.open(table("t")).unwrap().unwrap();
        task
    }

    fn next(&mut self, now: i64) -> Freeze {
        self.checkpoints += 1;
        Freeze { checkpoint: self.checkpoints, now, ..Freeze::default() }
    }

    fn checkpoint(&mut self, task: &mut TaskState, now: i64) -> Arc<TaskSnapshot> {
        let snapshot = snapshot(task.freeze(self.next(now)).unwrap().write(&|| false).unwrap());
        self.sweep(std::slice::from_ref(&snapshot));
        snapshot
    }

    /// As the AM does when a checkpoint completes.
    fn sweep(&self, kept: &[Arc<TaskSnapshot>]) {
        for entry in std::fs::read_dir(&self.folder).unwrap().map(Result::unwrap) {
            if !kept.iter().flat_map(|it| &it.files).any(|file| *file.name == entry.file_name()) {
                std::fs::remove_file(entry.path()).unwrap();
            }
        }
    }

    fn restore(&self, snapshot: &Arc<TaskSnapshot>) -> Result<(TaskState, Restored), Failure> {
        let groups = KeyGroups::of_task(0, self.key_groups, 1);
        self.store.restore(&self.folder, std::slice::from_ref(snapshot), groups, &|| false)
    }
}

fn snapshot(Written { files, manifest, written_bytes, .. }: Written) -> Arc<TaskSnapshot> {
    Arc::new(TaskSnapshot { files, manifest, written_bytes, ..TaskSnapshot::default() })
}

fn stored(snapshot: &TaskSnapshot) -> u64 {
    snapshot.files.iter().map(|file| file.size).sum()
}

fn table(name: &str) -> Table {
    let [keys, subkeys, values] = [Encoding::Bytes; 3];
    Table { name: name.into(), kind: "map".into(), keys, subkeys, values }
}

fn column(cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> ColumnBuf {
    let mut column = ColumnBuf::new(Encoding::Bytes);
    cells.into_iter().for_each(|cell| column.push(cell.as_ref()));
    column
}

/// Gives numbered keys of the first table one value.
fn put(task: &mut TaskState, keys: impl IntoIterator<Item = u64>, value: &[u8], expires_at: i64) {
    for keys in keys.into_iter().map(u64::to_be_bytes).collect::<Vec<_>>().chunks(1000) {
        let (subkeys, values) = (column(vec![b""; keys.len()]), column(vec![value; keys.len()]));
        let times = vec![expires_at; keys.len()];
        task.put(0, column(keys).view(), subkeys.view(), values.view(), &times, 1).unwrap();
    }
}

fn get(task: &TaskState, key: u64) -> Vec<u8> {
    let found = task.get(0, column([key.to_be_bytes()]).view(), column([b""]).view(), 1).unwrap();
    found.values.view().data().to_vec()
}
