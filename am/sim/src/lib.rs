//! Runs the AM's real core in a simulated cluster, where one seed decides everything.
//!
//! A seed picks the jobs, the workers, every delay and every fault. [`run`] plays it to the end and
//! checks the core all the way; [`trace`] does the same and also tells what happened.
//!
//! ```
//! let tally = heddle_sim::run(7).unwrap();
//! assert!(tally.count(heddle_sim::Seen::Submission) > 0);
//! ```

mod agenda;
mod am;
mod audit;
mod client;
mod data;
mod faults;
mod job;
mod journal;
mod network;
mod regions;
pub mod scale;
mod shape;
mod stream;
mod tally;
mod trace;
mod violation;
mod worker;
mod world;

pub use tally::{Seen, Tally};
pub use violation::{Check, Violation};

use std::panic::{AssertUnwindSafe, catch_unwind};
use trace::Trace;
use world::World;

/// Seeds from this one on have pipelined edges, streaming jobs and suspensions.
pub const FIRST_STREAMING_SEED: u64 = 1_000_000_000;
/// From this one on, the jobs are also those of tenants, which take slots from each other.
pub const FIRST_TENANTS_SEED: u64 = 2_000_000_000;

/// One seed in this many is also played twice with a trace, which takes far longer.
const REPEAT_ONE_IN: u64 = 32;

/// Plays a seed, and says what it exercised or which check it broke.
pub fn run(seed: u64) -> Result<Tally, Violation> {
    let tally = play(seed, Trace::off()).0?;
    if seed.is_multiple_of(REPEAT_ONE_IN) {
        let (first, second) = (trace(seed).1, trace(seed).1);
        let differing = first.lines().zip(second.lines()).find(|(one, other)| one != other);
        violation::ensure!(first == second, Determinism, "two runs part at {differing:?}");
    }
    Ok(tally)
}

/// Plays a seed, and also returns a line for everything that happened.
pub fn trace(seed: u64) -> (Result<Tally, Violation>, String) {
    play(seed, Trace::on())
}

fn play(seed: u64, trace: Trace) -> (Result<Tally, Violation>, String) {
    let mut world = World::new(seed, trace);
    let verdict = catch_unwind(AssertUnwindSafe(|| world.play())).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Violation { check: Check::NoPanic, message: text.into() })
    });
    (verdict.map(|()| world.tally), world.trace.into_text())
}
