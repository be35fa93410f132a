//! The keys of streaming jobs: `[stream]`, and those of inputs and outputs that only they heed.

use crate::error::Problem;
use crate::node::{Node, Table};
use heddle_proto::plan::{Rolling, SourcePolicy, StreamPolicy};

const KEYS: &[&str] =
    &["interval", "timeout", "tolerated_failures", "retain", "key_groups", "max_drift"];
const FOLLOWING_KEYS: [&str; 2] = ["discover_every", "skip_missing"];

pub(crate) fn of_job(node: &Node) -> Result<StreamPolicy, Problem> {
    let table = node.table(KEYS, "stream = { interval = \"10s\" }")?;
    let default = StreamPolicy::default();
    let time = |key, default| Ok(table.optional(key, Node::duration_ms)?.unwrap_or(default));
    let count = |key, default| Ok(table.optional(key, Node::whole_number)?.unwrap_or(default));
    let policy = StreamPolicy {
        interval_ms: time("interval", default.interval_ms)?,
        timeout_ms: time("timeout", default.timeout_ms)?,
        tolerated_failures: count("tolerated_failures", default.tolerated_failures)?,
        retained: count("retain", default.retained)?,
        key_groups: count("key_groups", default.key_groups)?,
        max_drift_ms: table.optional("max_drift", Node::duration_ms)?,
    };
    policy.check().map_err(|problem| table.blame(&problem))?;
    Ok(policy)
}

pub(crate) fn of_input(
    table: &Table,
    is_streaming: bool,
    default: SourcePolicy,
) -> Result<SourcePolicy, Problem> {
    let time = |key, default| Ok(table.optional(key, Node::duration_ms)?.unwrap_or(default));
    let policy = SourcePolicy {
        follow: table.optional("follow", Node::flag)?.unwrap_or(default.follow),
        discover_ms: time("discover_every", default.discover_ms)?,
        max_delay_ms: time("max_delay", default.max_delay_ms)?,
        idle_ms: time("idle_after", default.idle_ms)?,
        skip_missing: table.optional("skip_missing", Node::flag)?.unwrap_or(default.skip_missing),
    };
    if !is_streaming {
        refuse_any(table, &["follow"][..usize::from(policy.follow)])?;
        refuse_any(table, &["max_delay", "idle_after"])?;
        refuse_any(table, &FOLLOWING_KEYS)?;
    }
    if table.get("follow").is_none()
        && !default.follow
        && let Some(node) = FOLLOWING_KEYS.iter().find_map(|key| table.get(key))
    {
        let problem = node.key_problem(format!("`{}` is for an input that is followed", node.key));
        return Err(problem.help("add `follow = true`"));
    }
    policy.check().map_err(|problem| table.blame(&problem))?;
    Ok(policy)
}

pub(crate) fn of_output(table: &Table, is_streaming: bool) -> Result<Rolling, Problem> {
    if !is_streaming {
        refuse_any(table, &["roll_after"])?;
    }
    let rolling = Rolling {
        bytes: table.optional("roll_size", Node::size)?,
        age_ms: table.optional("roll_after", Node::duration_ms)?,
    };
    rolling.check().map_err(|problem| table.blame(&problem))?;
    Ok(rolling)
}

fn refuse_any(table: &Table, keys: &[&str]) -> Result<(), Problem> {
    let Some(node) = keys.iter().find_map(|key| table.get(key)) else { return Ok(()) };
    Err(node
        .key_problem(format!("`{}` is for streaming jobs", node.key))
        .help("add a `[stream]` table to make this one, or remove the key"))
}
