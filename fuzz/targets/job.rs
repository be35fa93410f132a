//! A tenant's plans: decoded, checked, and run by the core with workers that may say anything.

#![no_main]

use heddle_am_core::{Ending, Fact};
use heddle_fuzz::{Cluster, Dice};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut cluster, mut dice) = (Cluster::start(1, Vec::new()), Dice(input));
    cluster.submit(&mut dice);
    cluster.play(200, &mut dice);
    // Neither the core nor a replay of its journal may find a fault in Heddle.
    for fact in cluster.journal.iter().chain(&cluster.snapshot()) {
        assert!(!matches!(fact, Fact::Stopping { ending: Ending::Error(_), .. }), "{fact:?}");
    }
});
