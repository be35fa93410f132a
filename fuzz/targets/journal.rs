//! A segment that was damaged before it got its checksum, and an AM that goes on from it.

#![no_main]

use heddle_fuzz::{Cluster, Dice};
use xxhash_rust::xxh3::xxh3_64;

fn sealed(mut file: Vec<u8>) -> Vec<u8> {
    file.extend(xxh3_64(&file).to_le_bytes());
    file
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice(input);
    let mut damage = Dice(dice.bytes(32));
    let mut cluster = Cluster::start(1, Vec::new());
    cluster.submit(&mut dice);
    cluster.play(dice.below(40), &mut dice);

    let mut facts = cluster.journal;
    for _ in 0..damage.below(3).min(facts.len()) {
        let at = damage.below(facts.len());
        match damage.below(4) {
            0 => _ = facts.remove(at),
            1 => facts.push(facts[at].clone()),
            _ => facts[at] = damage.damaged(&facts[at]).unwrap_or_else(|| facts[at].clone()),
        }
    }
    // Number 1, continuing none, with no writer, epoch or terms.
    let header = (1, 0, 0, 0, ((0, 0), (0, 0)), "Batch");
    let mut file = b"HEDLJRNL\x02\0\0\0".to_vec();
    rmp_serde::encode::write(&mut file, &(header, &facts)).unwrap();
    let read = |file| heddle_am::facts_in_segment(&sealed(file), 1);
    // Otherwise the layout has changed, and nothing below would get past the header.
    assert!(!facts.is_empty() || read(file.clone()).is_some());
    damage.damage(&mut file);
    if let Some(facts) = read(file) {
        let mut cluster = Cluster::start(1 << 10, facts);
        cluster.play(40, &mut dice);
        cluster.snapshot();
    }
});
