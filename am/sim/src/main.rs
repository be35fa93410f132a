//! The simulator's command line.

use clap::{Parser, Subcommand};
use heddle_sim::scale::{self, Shuffle};
use heddle_sim::{Tally, Violation};
use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const FAILURES_LISTED: usize = 20;
const TRACE_LINES_SHOWN: usize = 60;

/// Runs the AM's core in a simulated cluster with faults, and checks all that it does.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Play this one seed, and print its whole trace.
    #[arg(long, conflicts_with_all = ["seeds", "first", "threads"])]
    seed: Option<u64>,
    /// How many seeds to play.
    #[arg(long, default_value = "1000")]
    seeds: NonZero<u64>,
    /// The seed to begin with. Those from 1000000000 on have regions and streaming jobs.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<NonZero<u8>>,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule a 10,000 x 10,000 shuffle over 1,000 workers, and measure the core.
    Scale,
}

fn main() -> ExitCode {
    let Arguments { command, seed, seeds, first, threads } = Arguments::parse();
    let out = &mut io::stdout().lock();
    let passed = match (command, seed) {
        (Some(Command::Scale), _) => measure(out),
        (None, Some(seed)) => tell(seed, out),
        (None, None) => {
            let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
            let threads = threads.map_or_else(cores, |threads| threads.get().into());
            sweep(first..first.saturating_add(seeds.get()), threads, out)
        }
    };
    match passed {
        Ok(true) => return ExitCode::SUCCESS,
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => eprintln!("error: {error}"),
        Ok(false) | Err(_) => {}
    }
    ExitCode::FAILURE
}

fn tell(seed: u64, out: &mut impl Write) -> io::Result<bool> {
    write!(out, "{}", heddle_sim::trace(seed).1)?;
    let verdict = heddle_sim::run(seed);
    match &verdict {
        Ok(_) => writeln!(out, "seed {seed} passed")?,
        Err(violation) => writeln!(out, "seed {seed} failed {violation}")?,
    }
    Ok(verdict.is_ok())
}

fn sweep(seeds: Range<u64>, threads: usize, out: &mut impl Write) -> io::Result<bool> {
    let (began, played, count) = (Instant::now(), AtomicU64::new(0), seeds.end - seeds.start);
    let play = || {
        let (mut tally, mut failures) = (Tally::default(), Vec::new());
        while let Some(seed) = seeds.clone().nth(played.fetch_add(1, Relaxed) as usize) {
            match heddle_sim::run(seed) {
                Ok(seen) => tally.merge(&seen),
                Err(violation) => failures.push((seed, violation)),
            }
        }
        (tally, failures)
    };
    let (mut tally, mut failures) = (Tally::default(), Vec::<(u64, Violation)>::new());
    std::thread::scope(|scope| {
        for thread in (0..threads).map(|_| scope.spawn(play)).collect::<Vec<_>>() {
            let (seen, failed) = thread.join().expect("a run catches its own panics");
            tally.merge(&seen);
            failures.extend(failed);
        }
    });
    failures.sort_by_key(|(seed, _)| *seed);

    let Some(&(first, _)) = failures.first() else {
        tally.counts().try_for_each(|(seen, times)| writeln!(out, "{times:>10}  {seen}"))?;
        writeln!(out, "{count} seeds passed in {:.1?}", began.elapsed())?;
        return Ok(true);
    };
    let trace = heddle_sim::trace(first).1;
    let earlier = trace.lines().count().saturating_sub(TRACE_LINES_SHOWN);
    writeln!(out, "the trace of seed {first} ends:")?;
    trace.lines().skip(earlier).try_for_each(|line| writeln!(out, "{line}"))?;
    for (seed, violation) in failures.iter().take(FAILURES_LISTED) {
        writeln!(out, "seed {seed} failed {violation}")?;
    }
    let mut checks: Vec<_> = failures.iter().map(|(_, violation)| violation.check).collect();
    checks.sort_unstable();
    let checks = checks.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0]));
    let checks = checks.collect::<Vec<_>>().join(", ");
    writeln!(out, "{} of {count} seeds failed ({checks})", failures.len())?;
    writeln!(out, "`heddle-sim --seed {first}` prints the whole trace of the first")?;
    Ok(false)
}

fn measure(out: &mut impl Write) -> io::Result<bool> {
    const ROUNDS: usize = 5;
    let sizes = [1_000, 10_000].map(|tasks| Shuffle { tasks, workers: 1_000, slots: 4 });
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (size, rounds) in sizes.iter().zip(&mut rounds) {
            rounds.push(size.run().map_err(io::Error::other)?);
        }
    }
    let [small, large] = rounds.map(|mut rounds| {
        rounds.sort_by_key(|round| round.took);
        rounds[ROUNDS / 2]
    });
    for (Shuffle { tasks, workers, slots }, median) in sizes.iter().zip([small, large]) {
        let scale::Measurement { took, events, messages, locations } = median;
        writeln!(
            out,
            "{tasks} x {tasks} tasks on {workers} workers of {slots} slots: {took:.1?}, {events} \
             events, {messages} messages, {locations} locations"
        )?;
    }
    let peak_mib = scale::peak_resident_bytes()? as f64 / f64::from(1 << 20);
    let rate = large.events as f64 / large.took.as_secs_f64() / 1e6;
    let ratio = large.took.div_duration_f64(small.took);
    let targets = [
        (format!("peak resident memory: {peak_mib:.0} MiB"), "under 200", peak_mib < 200.0),
        (format!("events a second: {rate:.2} million"), "at least 1", rate >= 1.0),
        (format!("time for ten times the tasks: {ratio:.1} times"), "at most 12", ratio <= 12.0),
    ];
    for (figure, target, met) in &targets {
        writeln!(out, "{figure} (target {target}: {})", if *met { "met" } else { "MISSED" })?;
    }
    Ok(targets.iter().all(|(_, _, met)| *met))
}
