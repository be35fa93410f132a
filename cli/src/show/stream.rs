//! Checkpoints, savepoints, accumulators and a streaming job's settings, as text for people.

use super::table::Align::{Left, Right};
use super::table::table;
use super::words::{count, duration, setting_ms, time};
use heddle_proto::plan::{Rolling, SourcePolicy, StreamPolicy};
use heddle_proto::status::{
    Accumulator, CheckpointState, CheckpointStatus, SavepointStatus, StandbyStatus, StreamStatus,
    VertexStatus,
};
use heddle_proto::units::format_size;

/// `--json` has more of both.
const CHECKPOINTS_SHOWN: usize = 5;
const STANDBYS_SHOWN: usize = 16;

pub(super) fn summary(stream: &StreamStatus) -> String {
    let mut parts = vec![format!("{} completed", count(stream.completed_checkpoints))];
    parts.extend(
        (stream.failed_checkpoints > 0)
            .then(|| format!("{} failed", count(stream.failed_checkpoints))),
    );
    let kept = Vec::from_iter(stream.retained.iter().map(u64::to_string));
    parts.extend((!kept.is_empty()).then(|| format!("keeping {}", kept.join(" "))));
    parts.extend(stream.restored_from.map(|id| format!("restored from {id}")));
    format!("Checkpoints: {}", parts.join(", "))
}

pub(super) fn checkpoints(stream: &StreamStatus) -> Option<String> {
    let columns = [
        ("CHECKPOINT", Right),
        ("STATE", Left),
        ("TIME", Right),
        ("ALIGNING", Right),
        ("WRITTEN", Right),
        ("SIZE", Right),
        ("SLOWEST TASK", Left),
        ("", Left),
    ];
    let row = |checkpoint: &CheckpointStatus| {
        let state = match checkpoint.state {
            CheckpointState::Pending => "pending",
            CheckpointState::Completed => "completed",
            CheckpointState::Failed => "failed",
            CheckpointState::Aborted => "aborted",
        };
        [
            checkpoint.id.to_string(),
            state.into(),
            checkpoint.duration_ms.map_or("-".into(), duration),
            duration(checkpoint.alignment_ms),
            format_size(checkpoint.written_bytes),
            format_size(checkpoint.total_bytes),
            checkpoint.slowest_task.clone().unwrap_or("-".into()),
            checkpoint.reason.clone().unwrap_or_default(),
        ]
    };
    let latest = stream.checkpoints.rchunks(CHECKPOINTS_SHOWN).next()?;
    Some(table(columns, latest.iter().map(row)))
}

/// Those that lag most come first.
pub(super) fn standbys(stream: &StreamStatus) -> Option<String> {
    let columns =
        [("STANDBY OF", Left), ("WORKER", Left), ("CHECKPOINT", Right), ("LAG", Right), ("", Left)];
    let row = |standby: &StandbyStatus| {
        [
            format!("{}/{}", standby.vertex, standby.task),
            standby.worker.to_string(),
            standby.checkpoint.map_or("-".into(), |id| id.to_string()),
            standby.lag.map_or("-".into(), count),
            if standby.warming_up { "warming up for a move" } else { "" }.into(),
        ]
    };
    let mut all = Vec::from_iter(&stream.standbys);
    all.sort_by_key(|standby| std::cmp::Reverse(standby.lag.unwrap_or(u64::MAX)));
    let more = all.len().checked_sub(STANDBYS_SHOWN).filter(|&more| more > 0);
    let more = more.map(|more| format!("\nand {more} more")).unwrap_or_default();
    (!all.is_empty()).then(|| table(columns, all.into_iter().take(STANDBYS_SHOWN).map(row)) + &more)
}

pub(super) fn accumulators(vertices: &[VertexStatus]) -> Option<String> {
    let columns = [
        ("VERTEX", Left),
        ("ACCUMULATOR", Left),
        ("COUNT", Right),
        ("SUM", Right),
        ("MIN", Right),
        ("P50", Right),
        ("P99", Right),
        ("MAX", Right),
    ];
    let row = |vertex: &str, name: &str, it: &Accumulator| {
        let [p50, p99] = [0.5, 0.99].map(|share| it.quantile(share).map_or("-".into(), count));
        [
            vertex.into(),
            name.into(),
            count(it.count),
            count(it.sum),
            count(it.min),
            p50,
            p99,
            count(it.max),
        ]
    };
    let rows = vertices.iter().flat_map(|vertex| {
        vertex.metrics.accumulators.iter().map(|(name, it)| row(&vertex.name, name, it))
    });
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| table(columns, rows))
}

/// Plugins may count time in any way, so only a likely date is shown as one.
pub(super) fn event_time(ms: i64) -> String {
    const YEARS_1980_TO_2200: std::ops::Range<i64> = 315_532_800_000..7_258_118_400_000;
    if YEARS_1980_TO_2200.contains(&ms) { time(ms as u64, 3) } else { count(ms) }
}

pub(crate) fn savepoints(savepoints: &[SavepointStatus]) -> String {
    let columns = [
        ("NAME", Left),
        ("JOB", Left),
        ("JOB NAME", Left),
        ("CHECKPOINT", Right),
        ("TAKEN", Left),
        ("SIZE", Right),
    ];
    let row = |it: &SavepointStatus| {
        [
            it.name.clone(),
            it.job.to_string(),
            it.job_name.clone(),
            it.checkpoint.to_string(),
            time(it.taken_at_ms, 0),
            format_size(it.bytes),
        ]
    };
    table(columns, savepoints.iter().map(row))
}

pub(super) fn policy_line(stream: &StreamPolicy) -> String {
    let StreamPolicy { retained, key_groups, .. } = stream;
    let interval = setting_ms(stream.interval_ms);
    let drift =
        stream.max_drift_ms.map(|ms| format!("; inputs may drift {} apart", setting_ms(ms)));
    format!(
        "  streams, with a checkpoint every {interval}; keeps {retained}; {key_groups} key groups{}",
        drift.unwrap_or_default()
    )
}

pub(super) fn source_line(source: &SourcePolicy) -> String {
    let delay = format!("records may be {} out of order", setting_ms(source.max_delay_ms));
    let [discover, idle] = [source.discover_ms, source.idle_ms].map(setting_ms);
    match source.follow {
        true => format!("  follows it, looking every {discover}; idle after {idle}; {delay}"),
        false => format!("  ends    with it; {delay}"),
    }
}

pub(super) fn rolling_text(rolling: Rolling) -> String {
    let size = rolling.bytes.map(|bytes| format!(", rolls at {}", format_size(bytes)));
    let age = rolling.age_ms.map(|ms| format!(", rolls after {}", setting_ms(ms)));
    size.into_iter().chain(age).collect()
}
