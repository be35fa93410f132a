//! All that a seed decides about a round.

use crate::cluster::Host;
use crate::job::{Commit, Pace, Shape, WORKLOADS, Workload};
use fastrand::Rng;
use std::fmt;
use std::time::Duration;

pub(super) const AMS: [Host; 2] = [Host::numbered("am-1", 1), Host::numbered("am-2", 2)];
pub(super) const WORKERS: [Host; 3] = [
    Host::numbered("worker-1", 11),
    Host::numbered("worker-2", 12),
    Host::numbered("worker-3", 13),
];
pub(super) const CLIENT: Host = Host::numbered("client", 21);
pub(super) const HOSTS: [Host; 6] = [AMS[0], AMS[1], WORKERS[0], WORKERS[1], WORKERS[2], CLIENT];

const FIRST_STREAMING_SEED: u64 = 1_000_000_000;

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) shape: Shape,
    /// The `stream` example runs in place of that job.
    pub(super) stream: Option<Stream>,
    pub(super) small_buffers: bool,
    pub(super) short_timeouts: bool,
    /// Faults start as the job is submitted, not once it is under way.
    pub(super) early: bool,
    pub(super) faults: Vec<Fault>,
    pub(super) in_commit: Option<CommitFault>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stream {
    pub(super) tasks: u32,
    pub(super) interval_ms: u64,
    pub(super) standbys: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    pub(super) target: Target,
    /// Counted from the start of the first.
    pub(super) at: Duration,
    pub(super) lasts: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Kill,
    Freeze,
    /// Cuts the target off from every other host.
    Isolate,
    /// Cuts one link. With `one_way`, the target is still heard.
    Cut {
        from: Target,
        one_way: bool,
    },
    /// Drops 5% of the packets on every link, whatever the target.
    Loss,
    /// Sends a worker SIGTERM. This and a drain end with its restart, even if it is not yet done.
    Terminate,
    Drain,
    /// With `fails`, to a plan that cannot start.
    Upgrade {
        tasks: u32,
        fails: bool,
    },
}

/// The AMs' roles are looked up when the fault starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    Leader,
    Standby,
    Worker(usize),
    Client,
}

/// What befalls the leader once part of the output is published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CommitFault {
    Kill,
    /// It wakes this long after the standby has taken over.
    Freeze(Duration),
}

impl Plan {
    pub(super) fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        // The periods share no factor, so every combination comes up, and each trait does within
        // the first four seeds.
        let stream = (seed >= FIRST_STREAMING_SEED).then(|| Stream {
            tasks: random.u32(2..=6),
            // The shortest keeps a checkpoint or its commit under way nearly all the time.
            interval_ms: [10, 100, 1000][(seed % 3) as usize],
            standbys: random.u32(..=2),
        });
        let in_commit = match seed % 9 {
            _ if stream.is_some() => None,
            0 => Some(CommitFault::Kill),
            1 => Some(CommitFault::Freeze(Duration::from_millis(random.u64(..2000)))),
            _ => None,
        };
        let workload = WORKLOADS[(seed % 4) as usize];
        let overwrite = seed % 5 % 2 == 1;
        let small_buffers = seed % 7 % 2 == 1;
        let short_timeouts = seed % 11 != 10;
        let early = in_commit.is_none() && seed % 13 % 4 == 2;

        let commit = match (overwrite, in_commit.is_some() || random.u8(..4) == 0) {
            (false, false) => Commit::Plain,
            (false, true) => Commit::Paused { millis: random.u64(1000..3000) },
            (true, slow) => Commit::Overwrite { files: if slow { 40_000 } else { 3 } },
        };
        let shape = Shape {
            workload,
            input_bytes: if small_buffers { 4 << 20 } else { 1 << 20 },
            readers: random.u32(5..=12),
            reading: sleep(random),
            writers: random.u32(5..=12),
            writing: sleep(random),
            speculation: random.u8(..4) == 0,
            commit,
        };

        // Some faults end before anyone could notice them, and some well after.
        let longest_ms = if short_timeouts { 5000 } else { 10_000 };
        let mut at = Duration::ZERO;
        let mut faults: Vec<_> = (0..if in_commit.is_some() { 2 } else { random.u8(4..=8) })
            .map(|_| {
                at += Duration::from_millis(random.u64(..longest_ms / 2));
                let (kind, target) = fault(random, in_commit.is_none());
                Fault {
                    kind,
                    target,
                    at,
                    lasts: Duration::from_millis(random.u64(100..longest_ms)),
                }
            })
            .collect();
        for _ in 0..if stream.is_some() { 3 } else { 0 } {
            faults.extend(planned_change(random, at, longest_ms));
        }
        faults.sort_by_key(|fault| fault.at);
        if early {
            let at = Duration::from_millis(random.u64(..100));
            faults[0] = Fault { kind: Kind::Kill, target: Target::Leader, at, ..faults[0] };
            faults.sort_by_key(|fault| fault.at);
        }
        Self { seed, shape, stream, small_buffers, short_timeouts, early, faults, in_commit }
    }
}

/// One in two meets a kill while it is under way.
fn planned_change(random: &mut Rng, until: Duration, longest_ms: u64) -> Vec<Fault> {
    let mut millis = |range: std::ops::Range<u64>| Duration::from_millis(random.u64(range));
    let (at, lasts, soon) =
        (millis(0..until.as_millis() as u64 + 1), millis(1000..longest_ms), millis(0..600));
    let upgrade = Kind::Upgrade { tasks: random.u32(2..=6), fails: random.u8(..3) == 0 };
    let kind = [Kind::Terminate, Kind::Drain, upgrade, upgrade][random.usize(..4)];
    let [target, other] = [(); 2].map(|()| Target::Worker(random.usize(..WORKERS.len())));
    let victim = if random.bool() { Target::Leader } else { other };
    let kill = Fault { kind: Kind::Kill, target: victim, at: at + soon, lasts };
    [Fault { kind, target, at, lasts }].into_iter().chain(random.bool().then_some(kill)).collect()
}

fn sleep(random: &mut Rng) -> Pace {
    let when = ["open", "record", "close"][random.usize(..3)];
    Pace::Sleep { when, millis: random.u64(800..1600) }
}

fn fault(random: &mut Rng, may_stop_ams: bool) -> (Kind, Target) {
    let worker = random.usize(..WORKERS.len());
    let process = match random.u8(..10) {
        0..3 if may_stop_ams => Target::Leader,
        3 if may_stop_ams => Target::Standby,
        _ => Target::Worker(worker),
    };
    match random.u8(..10) {
        0..3 => (Kind::Kill, process),
        3..5 => (Kind::Freeze, process),
        5 => (Kind::Isolate, process),
        6..8 => {
            let neighbour = Target::Worker((worker + 1) % WORKERS.len());
            let other = [neighbour, neighbour, Target::Leader][random.usize(..3)];
            let mut ends = match random.u8(..5) {
                0 => [Target::Client, Target::Leader],
                _ => [Target::Worker(worker), other],
            };
            random.shuffle(&mut ends);
            (Kind::Cut { from: ends[1], one_way: random.bool() }, ends[0])
        }
        _ => (Kind::Loss, process),
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(Stream { tasks, interval_ms, standbys }) = self.stream {
            let sizes = format!("{tasks} tasks, {standbys} standbys");
            return write!(f, "stream, {sizes}, a checkpoint every {interval_ms} ms");
        }
        f.write_str(match self.shape.workload {
            Workload::WordCount => "word count",
            Workload::Sort => "sort",
            Workload::Join => "join",
            Workload::RandomPartitions => "random partitions",
        })?;
        let traits = [
            (matches!(self.shape.commit, Commit::Overwrite { .. }), "overwrite"),
            (self.small_buffers, "small buffers"),
            (self.shape.speculation, "speculation"),
            (!self.short_timeouts, "default timeouts"),
            (self.early, "AM killed at submission"),
            (self.in_commit == Some(CommitFault::Kill), "AM killed in commit"),
            (matches!(self.in_commit, Some(CommitFault::Freeze(_))), "AM frozen in commit"),
        ];
        traits.iter().filter(|(holds, _)| *holds).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_plan() {
        let plan = |seed| format!("{:?}", Plan::draw(seed));
        assert_eq!(plan(7), plan(7));
        assert_ne!(format!("{:?}", Plan::draw(7).faults), format!("{:?}", Plan::draw(8).faults));
    }

    #[test]
    fn the_rounds_that_ci_runs_cover_every_job_and_both_commit_faults() {
        let titles: String = (0..4).map(|seed| Plan::draw(seed).to_string()).collect();
        let jobs = ["word count", "sort", "join", "random", "overwrite", "small buffers"];
        for wanted in jobs.into_iter().chain(["killed in commit", "frozen in commit"]) {
            assert!(titles.contains(wanted), "{wanted} is not in {titles}");
        }
    }
}
