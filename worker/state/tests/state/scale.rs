//! Measurements: `cargo test --release -p heddle-state --test state NAME -- --ignored --nocapture`.

use super::*;
use heddle_state::{Clock, NEVER};
use std::time::Instant;

fn peak_resident_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[test]
#[ignore = "writes tens of GiB"]
fn four_gib_of_state_stay_under_one_resident() {
    const KEYS: u64 = 4 << 20;
    let (mut rig, mut random) = (Rig::new(ROOMY, 128), fastrand::Rng::with_seed(1));
    let (mut task, start) = (rig.task(), Instant::now());
    let note =
        |what: String| println!("{:.1?}, {} MiB: {what}", start.elapsed(), peak_resident_mib());
    for (part, keys) in [0..KEYS / 4 * 3, KEYS / 4 * 3..KEYS].into_iter().enumerate() {
        put(&mut task, keys, &[0; 1_024], NEVER);
        note(format!("put part {part}"));
        note(format!("wrote {}", rig.checkpoint(&mut task, 1).written_bytes));
    }
    for round in 1..4 {
        put(&mut task, (0..KEYS / 100).map(|_| random.u64(..KEYS)), &[round; 1_024], NEVER);
        let saved = rig.checkpoint(&mut task, 1);
        note(format!("wrote {} after changing 1%", saved.written_bytes));
        assert!(saved.written_bytes < (4 << 30) / 20);
    }
    let saved = rig.checkpoint(&mut task, 1);
    drop(task);
    let task = rig.restore(&saved).unwrap().0;
    note("restored".into());
    assert!((0..100_000).all(|_| get(&task, random.u64(..KEYS)).len() == 1_024));
    note("read 100,000 keys".into());
    assert!(peak_resident_mib() < 1 << 10);
}

#[test]
#[ignore = "a measurement"]
fn small_state_that_is_rewritten_for_each_checkpoint_stays_in_memory() {
    const KEYS: usize = 200_000;
    let (mut rig, mut random) = (Rig::new(ROOMY, 64), fastrand::Rng::with_seed(1));
    let mut task = rig.task();
    let keys = column((0..KEYS).map(|_| random.u32(..).to_be_bytes()));
    for window in 0..5i64 {
        let (tags, start) = (column(vec![window.to_be_bytes(); KEYS]), Instant::now());
        let (keys, tags) = (keys.view(), tags.view());
        task.put(0, keys, tags, tags, &vec![NEVER; KEYS], 1).unwrap();
        task.set_timers(Clock::Event, keys, tags, &vec![window; KEYS]).unwrap();
        let set = start.elapsed();
        let frozen = task.freeze(rig.next(1)).unwrap();
        let froze = start.elapsed();
        frozen.write(&|| false).unwrap();
        let wrote = start.elapsed();
        task.take_due(Clock::Event, window, u32::MAX).unwrap();
        task.get(0, keys, tags, 1).unwrap();
        task.put(0, keys, tags, tags, &vec![0; KEYS], 1).unwrap();
        let (freeze, write, fire) = (froze - set, wrote - froze, start.elapsed() - wrote);
        println!("set {set:.0?}, freeze {freeze:.0?}, write {write:.0?}, fire {fire:.0?}");
    }
    assert!(!rig.local().exists());
}
