//! A job's history of attempts.

use super::table::Align::{Left, Right};
use super::table::table;
use super::words;
use heddle_proto::status::AttemptStatus;

/// The state in which an attempt has a slot and works.
const RUNNING: &str = "running";
const ENDED: [&str; 3] = ["succeeded", "failed", "killed"];

pub(crate) fn attempts(attempts: &[AttemptStatus]) -> String {
    let columns = [
        ("ATTEMPT", Left),
        ("STATE", Left),
        ("WORKER", Left),
        ("CREATED", Left),
        ("WAITED", Right),
        ("RAN", Right),
        ("NOTE", Left),
    ];
    table(columns, attempts.iter().map(row))
}

fn row(attempt: &AttemptStatus) -> [String; 7] {
    let entered = |state: &str| attempt.entered_at_ms.get(state).copied();
    let (created, started) = (attempt.entered_at_ms.values().copied().min(), entered(RUNNING));
    // One that succeeded can fail later, when its output is lost.
    let ended = ENDED.into_iter().filter_map(entered).min();
    let between = |from: Option<u64>, to: Option<u64>| match from.zip(to) {
        Some((from, to)) => words::duration(to.saturating_sub(from)),
        None => "-".into(),
    };
    let speculative = attempt.speculative.then_some("speculative");
    let reason = attempt.reason.as_deref().and_then(|reason| reason.lines().next());
    [
        format!("{}/{}.{}", attempt.vertex, attempt.task, attempt.attempt),
        attempt.state.clone(),
        attempt.worker.map_or("-".into(), |worker| worker.to_string()),
        created.map_or("-".into(), |at_ms| words::time(at_ms, 3)),
        between(created, started.or(ended)),
        between(started, ended),
        Vec::from_iter(speculative.into_iter().chain(reason)).join("; "),
    ]
}
