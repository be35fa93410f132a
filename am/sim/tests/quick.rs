//! The few hundred seeds that every test run plays.

use heddle_sim::scale::Shuffle;
use heddle_sim::{FIRST_STREAMING_SEED, FIRST_TENANTS_SEED, Tally};

#[test]
fn the_first_seeds_pass_and_meet_every_kind_of_fault() {
    let mut tally = Tally::default();
    let runs = [(0, 600), (FIRST_STREAMING_SEED, 400), (FIRST_TENANTS_SEED, 200)];
    for seed in runs.into_iter().flat_map(|(first, count)| first..first + count) {
        match heddle_sim::run(seed) {
            Ok(seen) => tally.merge(&seen),
            Err(violation) => panic!("{}seed {seed} failed {violation}", heddle_sim::trace(seed).1),
        }
    }
    let unseen: Vec<_> = tally.counts().filter(|&(_, times)| times == 0).collect();
    assert_eq!(unseen, []);
}

#[test]
fn a_trace_depends_on_the_seed_alone_and_does_not_change_the_run() {
    let (verdict, trace) = heddle_sim::trace(5);
    assert_eq!(verdict, heddle_sim::run(5));
    assert_eq!(trace, heddle_sim::trace(5).1);
    assert_ne!(trace, heddle_sim::trace(6).1);
}

#[test]
fn ten_times_the_tasks_of_a_shuffle_cost_about_ten_times_the_events_and_messages() {
    let [small, large] =
        [100, 1_000].map(|tasks| Shuffle { tasks, workers: 20, slots: 2 }.run().unwrap());
    assert!(large.events <= 12 * small.events, "{small:?} {large:?}");
    assert!(large.messages <= 12 * small.messages, "{small:?} {large:?}");
    assert!(large.locations <= 20 * 1_000, "a worker was told a location twice: {large:?}");
}
