//! The keys that say how a job is scheduled and how it meets failure.
//!
//! The plan owns their ranges. Its checks run here too, so that a refusal points at the key.

use crate::error::{Problem, quoted};
use crate::node::{Node, Table};
use heddle_proto::plan::{
    Blacklist, Failover, JobPolicy, Recording, Restart, SlowStart, VertexPolicy,
};

const DEFAULT_RESTARTS: u32 = 3;
const DEFAULT_DELAY_MS: u64 = 1_000;
const DEFAULT_INTERVAL_MS: u64 = 60_000;
const DEFAULT_FACTOR: f32 = 2.0;
const DEFAULT_CAP_MS: u64 = 60_000;
const DEFAULT_JITTER: f32 = 0.1;
const DEFAULT_RESET_MS: u64 = 600_000;

#[derive(Clone, Copy)]
enum Strategy {
    FixedDelay,
    FailureRate,
    Exponential,
}

/// Each strategy's name and keys.
const STRATEGIES: [(&str, (Strategy, &[&str])); 3] = [
    ("fixed-delay", (Strategy::FixedDelay, &["restarts", "delay"])),
    ("failure-rate", (Strategy::FailureRate, &["restarts", "interval", "delay"])),
    ("exponential", (Strategy::Exponential, &["initial", "factor", "cap", "jitter", "reset"])),
];

pub(crate) fn of_job(root: &Table) -> Result<JobPolicy, Problem> {
    let priority = root.optional("priority", |node| {
        node.parse("a whole number that fits in 32 bits", |text| text.parse().ok())
    })?;
    let failover = root.optional("failover", |node| {
        node.choice(&[("local", Failover::Local), ("global", Failover::Global)])
    })?;
    let policy = JobPolicy {
        priority: priority.unwrap_or_default(),
        failover: failover.unwrap_or_default(),
        restart: root.optional("restart", read_restart)?,
        slot_timeout_ms: root.optional("slot_timeout", Node::duration_ms)?,
        blacklist: root.optional("blacklist", read_blacklist)?.unwrap_or_default(),
    };
    policy.check().map_err(|problem| root.blame(&problem))?;
    Ok(policy)
}

const RECORDINGS: [(&str, Recording); 3] =
    [("retries", Recording::Retries), ("always", Recording::Always), ("never", Recording::Never)];

/// `speculation` is the job's setting, which a vertex's own replaces.
pub(crate) fn of_vertex(table: &Table, speculation: bool) -> Result<VertexPolicy, Problem> {
    let default = VertexPolicy::default();
    let stall_timeout_ms = table.optional("stall_timeout", Node::duration_ms)?;
    let policy = VertexPolicy {
        speculation: table.optional("speculation", Node::flag)?.unwrap_or(speculation),
        slow_start: table.optional("slow_start", read_slow_start)?.unwrap_or(default.slow_start),
        task_bytes: table.optional("task_bytes", Node::size)?,
        stall_timeout_ms: stall_timeout_ms.unwrap_or(default.stall_timeout_ms),
        standbys: table.optional("standbys", Node::whole_number)?.unwrap_or(default.standbys),
        max_dead_letters: crate::dead_letter::budget(table)?,
        record: table.optional("record", |it| it.choice(&RECORDINGS))?.unwrap_or(default.record),
    };
    policy.check().map_err(|problem| table.blame(&problem))?;
    Ok(policy)
}

fn read_blacklist(node: &Node) -> Result<Blacklist, Problem> {
    let table = node.table(&["failures", "ignore_percent"], "blacklist = { failures = 3 }")?;
    let default = Blacklist::default();
    let blacklist = Blacklist {
        failures: table.optional("failures", Node::whole_number)?.unwrap_or(default.failures),
        ignore_percent: (table.optional("ignore_percent", Node::whole_number)?)
            .unwrap_or(default.ignore_percent),
    };
    let alone = JobPolicy { blacklist, ..JobPolicy::default() };
    alone.check().map_err(|problem| table.blame(&problem))?;
    Ok(blacklist)
}

fn read_restart(node: &Node) -> Result<Restart, Problem> {
    let mut known: Vec<_> = STRATEGIES.iter().flat_map(|(_, (_, keys))| *keys).copied().collect();
    known.push("strategy");
    known.sort_unstable();
    known.dedup();
    let table = node.table(&known, "restart = { strategy = \"fixed-delay\" }")?;
    let chosen = table.required("strategy", "fixed-delay")?;
    let (strategy, keys) = chosen.choice(&STRATEGIES)?;
    let mut foreign = known.iter().filter(|key| **key != "strategy" && !keys.contains(key));
    if let Some(stray) = foreign.find_map(|key| table.get(key)) {
        let (name, keys) = (quoted(chosen.text()?), Vec::from_iter(keys.iter().map(quoted)));
        return Err(stray
            .key_problem(format!("the strategy {name} has no {}", quoted(stray.key)))
            .help(format!("its keys are {}", keys.join(", "))));
    }

    let time = |key, default| Ok(table.optional(key, Node::duration_ms)?.unwrap_or(default));
    let restarts = table.optional("restarts", Node::whole_number)?.unwrap_or(DEFAULT_RESTARTS);
    let delay_ms = time("delay", DEFAULT_DELAY_MS)?;
    let restart = match strategy {
        Strategy::FixedDelay => Restart::FixedDelay { restarts, delay_ms },
        Strategy::FailureRate => {
            let interval_ms = time("interval", DEFAULT_INTERVAL_MS)?;
            Restart::FailureRate { restarts, interval_ms, delay_ms }
        }
        Strategy::Exponential => {
            let cap_ms = table.optional("cap", Node::duration_ms)?;
            let most_ms = cap_ms.unwrap_or(u64::MAX);
            let initial_ms = time("initial", DEFAULT_DELAY_MS.min(most_ms))?;
            Restart::Exponential {
                initial_ms,
                factor: table.optional("factor", Node::number)?.unwrap_or(DEFAULT_FACTOR),
                cap_ms: cap_ms.unwrap_or(DEFAULT_CAP_MS.max(initial_ms)),
                jitter: table.optional("jitter", Node::number)?.unwrap_or(DEFAULT_JITTER),
                reset_ms: time("reset", DEFAULT_RESET_MS)?,
            }
        }
    };
    restart.check().map_err(|problem| table.blame(&problem))?;
    Ok(restart)
}

/// An end that is left out gives way to the one that is written.
fn read_slow_start(node: &Node) -> Result<SlowStart, Problem> {
    let table = node.table(&["min", "max"], "slow_start = { min = 0.25, max = 0.75 }")?;
    let default = VertexPolicy::default().slow_start;
    let max = table.optional("max", Node::number)?;
    let min = table.optional("min", Node::number)?.unwrap_or(default.min.min(max.unwrap_or(1.0)));
    Ok(SlowStart { min, max: max.unwrap_or(default.max.max(min)) })
}
