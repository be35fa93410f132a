//! A task's manifest and file, with blocks that were damaged before they got their checksums. What
//! is restored from them is then used.

#![no_main]

use heddle_fuzz::Dice;
use heddle_proto::Failure;
use heddle_proto::batch::{ColumnBuf, Encoding};
use heddle_proto::stream::TaskSnapshot;
use heddle_state::{Clock, Freeze, KeyGroups, NEVER, Store, Table, TaskState, Written};
use std::sync::{Arc, LazyLock};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

/// Of a file, and of a block.
const HEADER_BYTES: usize = 12;
const GROUPS: KeyGroups = KeyGroups { count: 2, owned: 0..2 };
const TABLES: [(&str, Encoding); 4] = [
    ("value", Encoding::U64),
    ("list", Encoding::Bytes),
    ("map", Encoding::Ordered),
    ("other", Encoding::MsgPack),
];

struct Sample {
    folder: TempDir,
    store: Store,
    /// Of two tasks that opened their tables in different orders, each with its file's bytes.
    saved: [(Written, Vec<u8>); 2],
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let store = Store::new(folder.path().join("local"), 256 << 20);
    let saved = [0, 1].map(|task| {
        let groups = KeyGroups::of_task(task, GROUPS.count, 2);
        let mut state = store.fresh(folder.path().to_str().unwrap(), groups.clone());
        let is_own = |key: &_| groups.owned.contains(&heddle_state::key_group(key, GROUPS.count));
        let key = (0..).map(u64::to_le_bytes).find(|key| is_own(&key[..])).unwrap();
        fill(&mut state, task as usize, &key).unwrap();
        let freeze = Freeze { checkpoint: 1, own_state: Some(vec![1; 300]), ..Freeze::default() };
        let written = state.freeze(freeze).unwrap().write(&|| false).unwrap();
        let file = std::fs::read(folder.path().join(&written.files[0].name)).unwrap();
        (written, file)
    });
    Sample { folder, store, saved }
});

fn one(encoding: Encoding, cell: &[u8]) -> ColumnBuf {
    let mut column = ColumnBuf::new(encoding);
    column.push(cell);
    column
}

fn fill(state: &mut TaskState, first: usize, key: &[u8]) -> Result<(), Failure> {
    let keys = one(Encoding::U64, key);
    for &(name, encoding) in TABLES.iter().cycle().skip(first).take(TABLES.len()) {
        let (name, kind) = (name.into(), name.into());
        let table = Table { name, kind, keys: Encoding::U64, subkeys: encoding, values: encoding };
        let (Ok(table), cells) = (state.open(table)?, one(encoding, &[1; 8])) else { continue };
        state.get(table, keys.view(), cells.view(), 1)?;
        state.scan(table, key, &[], 10, 1)?;
        state.put(table, keys.view(), cells.view(), cells.view(), &[[NEVER, 9][first]], 1)?;
    }
    state.set_timers(Clock::Event, keys.view(), one(Encoding::Bytes, b"t").view(), &[5])
}

/// Mends the manifest too, which has each block's checksum. Blocks keep their length.
fn damage_blocks(file: &mut [u8], manifest: &mut Vec<u8>, dice: &mut Dice) {
    let mut rest = &mut file[HEADER_BYTES..];
    while let Some((header, after)) = rest.split_first_chunk_mut::<HEADER_BYTES>() {
        let block;
        (block, rest) = after.split_at_mut(u32::from_le_bytes(*header.first_chunk().unwrap()) as _);
        let (mut damaged, before) = (block.to_vec(), xxh3_64(block));
        dice.damage(&mut damaged);
        damaged.resize(block.len(), 0);
        block.copy_from_slice(&damaged);
        header[4..].copy_from_slice(&xxh3_64(block).to_le_bytes());
        let [old, new] = [before, xxh3_64(block)].map(|sum| postcard::to_stdvec(&sum).unwrap());
        let at = manifest.windows(old.len()).position(|bytes| bytes == old).unwrap();
        manifest.splice(at..at + old.len(), new);
    }
}

fn restore(snapshots: &[Arc<TaskSnapshot>]) -> Result<(), Failure> {
    let folder = SAMPLE.folder.path().to_str().unwrap();
    let (mut state, restored) = SAMPLE.store.restore(folder, snapshots, GROUPS, &|| false)?;
    state.catch_up(folder, 1, snapshots, &|| false)?;
    restored.own_state(0)?;
    for tail in restored.tails(0) {
        restored.copy_tail(0, &tail.name, &mut Vec::new(), &|| false)?;
    }
    for key in 0..4u64 {
        _ = state.show(&key.to_string(), 1);
        _ = fill(&mut state, 0, &key.to_le_bytes());
    }
    for clock in [Clock::Event, Clock::Processing] {
        state.take_due(clock, i64::MAX, 100)?;
    }
    // Cancelled, so that no file is made.
    state.freeze(Freeze { checkpoint: 2, now: 20, ..Freeze::default() })?.write(&|| true).map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let snapshots = SAMPLE.saved.clone().map(|(Written { files, mut manifest, .. }, mut file)| {
        damage_blocks(&mut file, &mut manifest, &mut dice);
        dice.damage(&mut manifest);
        if dice.one_in(8) {
            dice.damage(&mut file);
        }
        std::fs::write(SAMPLE.folder.path().join(&files[0].name), file).unwrap();
        Arc::new(TaskSnapshot { files, manifest, ..TaskSnapshot::default() })
    });
    let failure = restore(&snapshots).err();
    if input.is_empty() {
        assert_eq!(failure.map(|it| it.code), Some(heddle_proto::Code::CANCELLED));
    }
});
