//! What checkpoints store, how it stays bounded, and what happens when it is damaged.

use super::*;
use heddle_proto::Code;
use heddle_state::{Clock, NEVER, Tail};
use std::io::Write;

/// One that holds the tests' state, and one that does not.
const BUDGETS: [u64; 2] = [ROOMY, 2 << 20];

fn size_of_tree(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

#[test]
fn no_state_needs_no_file_and_a_little_needs_one() {
    let mut rig = Rig::new(ROOMY, 128);
    let mut task = rig.task();
    assert_eq!(rig.checkpoint(&mut task, 1).files, []);
    put(&mut task, 0..1_000, b"v", NEVER);
    let first = rig.checkpoint(&mut task, 1);
    assert_eq!((first.files.len(), first.written_bytes), (1, stored(&first)));
    let idle = rig.checkpoint(&mut task, 1);
    assert_eq!((&idle.files, idle.written_bytes), (&first.files, 0));
}

#[test]
fn changing_one_percent_of_the_keys_writes_under_five_and_the_store_levels_off() {
    const KEYS: u64 = 20_000;
    for budget in BUDGETS {
        let (mut rig, mut random) = (Rig::new(budget, 128), fastrand::Rng::with_seed(1));
        let mut task = rig.task();
        put(&mut task, 0..KEYS, &[0; 1_000], NEVER);
        let whole = rig.checkpoint(&mut task, 1).written_bytes;
        for round in 0..250 {
            put(&mut task, (0..KEYS / 100).map(|_| random.u64(..KEYS)), &[round; 1_000], NEVER);
            let saved = rig.checkpoint(&mut task, 1);
            assert!(
                saved.written_bytes < whole / 20,
                "{round}: {} of {whole}",
                saved.written_bytes
            );
            assert!(saved.files.len() < 130, "{round}: {} files", saved.files.len());
            // The store is largest just before the first file goes.
            let most = if round < 225 { 4 } else { 3 } * whole;
            assert!(stored(&saved) < most, "{round}: {} for {whole}", stored(&saved));
        }
    }
}

#[test]
fn a_trickle_of_changes_keeps_few_files_and_writes_little() {
    let mut rig = Rig::new(ROOMY, 16);
    let mut task = rig.task();
    put(&mut task, 0..4_000, &[0; 1_000], NEVER);
    let (whole, mut written) = (rig.checkpoint(&mut task, 1).written_bytes, 0);
    for key in 0..400 {
        put(&mut task, [key], &[1; 1_000], NEVER);
        let saved = rig.checkpoint(&mut task, 1);
        written += saved.written_bytes;
        assert!(saved.files.len() < 24, "{}", saved.files.len());
    }
    assert!(written < whole, "{written}");
    let saved = rig.checkpoint(&mut task, 1);
    let task = rig.restore(&saved).unwrap().0;
    assert!((0..4_000).all(|key| get(&task, key) == [u8::from(key < 400); 1_000]));
}

#[test]
fn expired_entries_and_fired_timers_give_their_space_back() {
    for budget in BUDGETS {
        let mut rig = Rig::new(budget, 16);
        let mut task = rig.task();
        put(&mut task, 0..8_000, &[0; 1_000], 100);
        let keys = column((0..8_000u64).map(u64::to_be_bytes));
        task.set_timers(Clock::Event, keys.view(), keys.view(), &[7; 8_000]).unwrap();
        assert!(stored(&rig.checkpoint(&mut task, 1)) > 8_000_000);
        assert_eq!(task.take_due(Clock::Event, 7, u32::MAX).unwrap().times.len(), 8_000);
        let emptied = (0..200).any(|_| rig.checkpoint(&mut task, 100).files.is_empty());
        assert!(emptied, "budget {budget}");
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        while size_of_tree(&rig.local()) > 2_500_000 {
            assert!(std::time::Instant::now() < deadline, "the local store does not shrink");
            rig.checkpoint(&mut task, 100);
            std::thread::yield_now();
        }
    }
}

#[test]
fn changes_larger_than_memory_outlive_any_number_of_unwritten_checkpoints() {
    let mut rig = Rig::new(1 << 20, 4);
    let mut task = rig.task();
    put(&mut task, 0..8_000, &[0; 1_000], NEVER);
    rig.checkpoint(&mut task, 1);
    for (value, unwritten) in [(1, 0), (2, 3), (3, 20)] {
        put(&mut task, 0..2_000, &[value; 1_000], NEVER);
        (0..unwritten).for_each(|_| drop(task.freeze(rig.next(1))));
        let frozen = task.freeze(rig.next(1)).unwrap();
        put(&mut task, 1_000..3_000, b"later", NEVER);
        let written = std::thread::spawn(|| frozen.write(&|| false)).join().unwrap();
        let copy = rig.restore(&snapshot(written.unwrap())).unwrap().0;
        assert!((0..2_000).all(|key| get(&copy, key) == [value; 1_000]));
        assert_eq!(get(&copy, 7_999), [0; 1_000]);
    }
}

#[test]
fn own_state_and_tails_come_back_and_only_what_is_new_is_stored() {
    let mut rig = Rig::new(ROOMY, 4);
    let (mut task, file) = (rig.task(), Arc::new(tempfile::tempfile().unwrap()));
    let (own, mut content) = (vec![9; 300_000], Vec::new());
    for round in 0..3 {
        let (name, metadata) = ("part".to_owned(), vec![round]);
        content.extend([round; 400_000]);
        (&*file).write_all(&[round; 400_000]).unwrap();
        let length = content.len() as u64 - 5;
        let tails = vec![Tail { name, metadata, file: file.clone(), length }];
        let freeze = Freeze { own_state: Some(own.clone()), tails, ..rig.next(1) };
        let saved = snapshot(task.freeze(freeze).unwrap().write(&|| false).unwrap());
        assert!(round == 0 || saved.written_bytes < 401_000);

        let (restored, mut copy) = (rig.restore(&saved).unwrap().1, Vec::new());
        assert_eq!(restored.own_state(0).unwrap().as_ref(), Some(&own));
        assert_eq!(restored.own_state(1).unwrap(), None);
        assert_eq!(
            (restored.tails(0)[0].metadata[0], restored.tails(0)[0].length),
            (round, length)
        );
        restored.copy_tail(0, "part", &mut copy, &|| false).unwrap();
        assert!(copy == content[..length as usize]);
    }
    assert_eq!(rig.checkpoint(&mut task, 1).files, []);
}

#[test]
fn a_damaged_or_missing_file_is_named_in_a_fatal_error() {
    let mut rig = Rig::new(ROOMY, 64);
    let mut task = rig.task();
    put(&mut task, 0..200, b"v", NEVER);
    let saved = rig.checkpoint(&mut task, 1);
    let path = rig.path(&saved.files[0]);
    let sound = std::fs::read(&path).unwrap();
    let refused = |expected: &str| {
        let failure = rig.restore(&saved).err().unwrap();
        assert!(failure.code == Code::CHECKPOINT && failure.fatal, "{failure}");
        assert!(failure.message.contains(path.to_str().unwrap()), "{failure}");
        assert!(failure.message.contains(expected), "{failure}");
    };
    for at in (0..sound.len()).step_by(7).chain([8]) {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x40;
        std::fs::write(&path, bytes).unwrap();
        refused(if (8..12).contains(&at) { "format version" } else { "is damaged" });
    }
    std::fs::write(&path, &sound[..100]).unwrap();
    refused("it has 100 bytes");
    std::fs::remove_file(&path).unwrap();
    refused("is missing");
}

#[test]
fn a_folder_out_of_reach_is_a_passing_fault_that_loses_no_change() {
    for budget in BUDGETS {
        let mut rig = Rig::new(budget, 4);
        let (mut task, away) = (rig.task(), rig.root.path().join("away"));
        put(&mut task, 0..10, b"old", NEVER);
        let saved = rig.checkpoint(&mut task, 1);
        put(&mut task, 5..3_000, &[1; 1_000], NEVER);
        std::fs::rename(&rig.folder, &away).unwrap();
        let writing = task.freeze(rig.next(1)).unwrap().write(&|| false).unwrap_err();
        for failure in [writing, rig.restore(&saved).err().unwrap()] {
            assert!(failure.code == Code::CHECKPOINT && !failure.fatal, "{failure}");
        }
        std::fs::rename(&away, &rig.folder).unwrap();
        let saved = rig.checkpoint(&mut task, 1);
        let task = rig.restore(&saved).unwrap().0;
        assert!(get(&task, 4) == b"old" && (5..3_000).all(|key| get(&task, key) == [1; 1_000]));
    }
}

#[test]
fn a_running_task_that_finds_a_file_gone_stores_its_state_anew() {
    let mut rig = Rig::new(ROOMY, 1);
    let mut task = rig.task();
    put(&mut task, 0..100, &[0; 1_000], NEVER);
    rig.checkpoint(&mut task, 1);
    let failure = (100..200).find_map(|key| {
        rig.sweep(&[]);
        put(&mut task, [key], b"v", NEVER);
        task.freeze(rig.next(1)).unwrap().write(&|| false).err()
    });
    assert!(failure.is_some_and(|it| it.message.contains("is missing") && !it.fatal));
    let saved = rig.checkpoint(&mut task, 1);
    assert_eq!(get(&rig.restore(&saved).unwrap().0, 0), [0; 1_000]);
}

#[test]
fn a_record_that_no_task_writes_is_refused_though_its_checksums_are_good() {
    let mut rig = Rig::new(ROOMY, 1);
    let mut task = rig.task();
    put(&mut task, [7], b"v", NEVER);
    let saved = rig.checkpoint(&mut task, 1);
    let sound = std::fs::read(rig.path(&saved.files[0])).unwrap();
    let checksum = |file: &[u8]| xxhash_rust::xxh3::xxh3_64(&file[24..]);
    // In turn: no key, a value that runs past the block, no such kind, no such table, a long key.
    for (at, byte) in [(0, 0), (2, 9), (6, 3), (7, 1), (9, 200)] {
        let (mut file, mut forged) = (sound.clone(), TaskSnapshot::clone(&saved));
        file[24 + at] = byte;
        let sum = checksum(&file);
        file[16..24].copy_from_slice(&sum.to_le_bytes());
        let [old, new] = [checksum(&sound), sum].map(|sum| postcard::to_stdvec(&sum).unwrap());
        let start = forged.manifest.windows(old.len()).position(|bytes| bytes == old).unwrap();
        forged.manifest.splice(start..start + old.len(), new);
        std::fs::write(rig.path(&saved.files[0]), file).unwrap();
        let failure = rig.restore(&forged.into()).err().unwrap();
        assert!(failure.fatal && failure.message.contains("malformed record"), "{at}: {failure}");
    }
}

#[test]
fn no_change_to_a_manifest_makes_a_restore_or_the_next_checkpoint_panic() {
    let mut rig = Rig::new(ROOMY, 1);
    let mut task = rig.task();
    put(&mut task, [7], b"v", NEVER);
    let (saved, mut refused) = (rig.checkpoint(&mut task, 1), 0);
    for at in 0..saved.manifest.len() {
        for number in [0, u32::MAX.into(), u64::MAX] {
            let mut forged = TaskSnapshot::clone(&saved);
            forged.manifest.splice(at..=at, postcard::to_stdvec(&number).unwrap());
            match rig.restore(&forged.into()) {
                Ok((mut task, _)) => _ = task.freeze(rig.next(1)).unwrap().write(&|| true),
                Err(failure) => refused += usize::from(failure.fatal),
            }
        }
    }
    assert!(refused > saved.manifest.len());
}

#[test]
fn a_manifest_of_a_later_release_is_refused_by_its_version() {
    let mut rig = Rig::new(ROOMY, 4);
    let mut task = rig.task();
    put(&mut task, 0..10, b"v", NEVER);
    let mut saved = rig.checkpoint(&mut task, 1);
    Arc::make_mut(&mut saved).manifest[0] = 9;
    let failure = rig.restore(&saved).err().unwrap();
    assert!(failure.fatal && failure.message.contains("format version 9"), "{failure}");
}
