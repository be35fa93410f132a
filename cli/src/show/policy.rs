//! A plan's settings about scheduling and failure. The text leaves out those at their defaults.

use super::words::setting_ms;
use heddle_proto::plan::{Blacklist, Failover, JobPolicy, Restart, SlowStart, VertexPolicy};
use serde_json::{Value, json};

pub(super) fn job_lines(policy: &JobPolicy) -> impl Iterator<Item = String> {
    let global = policy.failover == Failover::Global;
    let lines = [
        (policy.priority != 0).then(|| format!("priority {}", policy.priority)),
        global.then(|| "a failure runs every task again".into()),
        policy.restart.map(restart_text),
        (policy.slot_timeout_ms).map(|ms| format!("fails after {} without a slot", setting_ms(ms))),
        (policy.blacklist != Blacklist::default()).then(|| blacklist_text(policy.blacklist)),
    ];
    lines.into_iter().flatten().map(|line| format!("  {line}"))
}

pub(super) fn vertex_lines(policy: &VertexPolicy) -> impl Iterator<Item = String> {
    let default = VertexPolicy::default();
    let (SlowStart { min, max }, stall_ms) = (policy.slow_start, policy.stall_timeout_ms);
    let lines = [
        (policy.slow_start != default.slow_start)
            .then(|| format!("  starts  as the share of producers done goes from {min} to {max}")),
        policy.speculation.then(|| "  copies  tasks that straggle".into()),
        (policy.standbys > 0).then(|| format!("  keeps   standbys: {}", policy.standbys)),
        (stall_ms != default.stall_timeout_ms)
            .then(|| format!("  stalls  after {} without work", setting_ms(stall_ms))),
    ];
    lines.into_iter().flatten()
}

fn restart_text(restart: Restart) -> String {
    match restart {
        Restart::FixedDelay { restarts, delay_ms } => {
            format!("restarts: at most {restarts}, each after {}", setting_ms(delay_ms))
        }
        Restart::FailureRate { restarts, interval_ms, delay_ms } => {
            let [interval, delay] = [interval_ms, delay_ms].map(setting_ms);
            format!("restarts: at most {restarts} in any {interval}, each after {delay}")
        }
        Restart::Exponential { initial_ms, factor, cap_ms, jitter, reset_ms } => {
            let [initial, cap, reset] = [initial_ms, cap_ms, reset_ms].map(setting_ms);
            format!(
                "restarts: after {initial}, growing {factor} times up to {cap}, \
                 with jitter {jitter}, reset after {reset}"
            )
        }
    }
}

fn blacklist_text(Blacklist { failures, ignore_percent }: Blacklist) -> String {
    match failures {
        0 => "blacklists no worker".into(),
        _ => format!(
            "blacklists a worker at failure {failures}, unless {ignore_percent}% of them are listed"
        ),
    }
}

pub(super) fn failover_name(failover: Failover) -> &'static str {
    match failover {
        Failover::Local => "local",
        Failover::Global => "global",
    }
}

pub(super) fn restart_json(restart: Restart) -> Value {
    match restart {
        Restart::FixedDelay { restarts, delay_ms } => {
            json!({ "strategy": "fixed-delay", "restarts": restarts, "delay_ms": delay_ms })
        }
        Restart::FailureRate { restarts, interval_ms, delay_ms } => json!({
            "strategy": "failure-rate",
            "restarts": restarts,
            "interval_ms": interval_ms,
            "delay_ms": delay_ms,
        }),
        Restart::Exponential { initial_ms, factor, cap_ms, jitter, reset_ms } => json!({
            "strategy": "exponential",
            "initial_ms": initial_ms,
            "factor": as_written(factor),
            "cap_ms": cap_ms,
            "jitter": as_written(jitter),
            "reset_ms": reset_ms,
        }),
    }
}

pub(super) fn slow_start_json(SlowStart { min, max }: SlowStart) -> Value {
    json!({ "min": as_written(min), "max": as_written(max) })
}

/// Plain widening would show 0.1 as 0.10000000149.
fn as_written(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}
