//! Jobs, workers, logs and events as text for people.

mod attempts;
pub(crate) mod component;
mod dot;
pub(crate) mod plan;
mod policy;
pub(crate) mod progress;
mod services;
mod stream;
mod table;
pub(crate) mod tenancy;
mod words;

pub(crate) use attempts::attempts;
pub(crate) use dot::dot;
pub(crate) use stream::savepoints;
pub(crate) use words::setting_ms;

use crate::terminal::{escape, hanging};
use heddle_proto::Failure;
use heddle_proto::status::{
    Cause, Explanation, Finding, JobStatus, Level, LogLine, Transition, VertexStatus, WorkerStatus,
};
use heddle_proto::units::format_size;
use table::Align::{Left, Right};
use table::table;

/// One line that says how a job stands.
pub(crate) fn headline(job: &JobStatus) -> String {
    let (name, id, state) = (escape(&job.name), job.id, job.state.name());
    let took = job.ended_at_ms.map(|end| words::duration(end.saturating_sub(job.submitted_at_ms)));
    match (took, &job.waiting_for) {
        (Some(took), _) => format!("Job {name} ({id}): {state} after {took}"),
        (None, Some(need)) => format!("Job {name} ({id}): {state}, waiting for {}", escape(need)),
        (None, None) => format!("Job {name} ({id}): {state}"),
    }
}

/// All about a job but its failure.
pub(crate) fn job(job: &JobStatus) -> String {
    let columns = [
        ("VERTEX", Left),
        ("STATE", Left),
        ("TASKS", Right),
        ("RECORDS IN", Right),
        ("RECORDS OUT", Right),
        ("BYTES IN", Right),
        ("BYTES OUT", Right),
        ("TIME", Right),
    ];
    let counters: Vec<_> = job.vertices.iter().flat_map(counter_rows).collect();
    let committed = job.outputs.iter().filter(|output| output.committed || job.stream.is_some());
    let committed: Vec<_> = committed.map(|it| format!("Output: {}", escape(&it.path))).collect();

    let heading = [headline(job)].into_iter().chain(remarks(job)).collect::<Vec<_>>().join("\n");
    let mut parts = vec![heading, table(columns, job.vertices.iter().map(vertex_row))];
    if !counters.is_empty() {
        parts.push(table([("VERTEX", Left), ("COUNTER", Left), ("VALUE", Right)], counters));
    }
    parts.extend(stream::accumulators(&job.vertices));
    parts.extend(job.stream.as_ref().and_then(stream::checkpoints));
    parts.extend(job.stream.as_ref().and_then(stream::standbys));
    let undone = job.stream.iter().flat_map(|stream| &stream.upgrade_failure);
    parts.extend(undone.map(|cause| format!("The last upgrade was undone by {}", failure(cause))));
    // The job's own failure is told apart, and says all there is to say about a lone cause.
    let is_told =
        |cause: &Cause| job.failure.as_ref().is_some_and(|it| it.message == cause.failure.message);
    if !matches!(&job.causes[..], [only] if is_told(only)) {
        parts.extend(job.causes.iter().map(cause));
    }
    if !committed.is_empty() {
        parts.push(committed.join("\n"));
    }
    parts.join("\n\n")
}

/// What is out of the ordinary about a job.
fn remarks(job: &JobStatus) -> impl Iterator<Item = String> {
    let blacklisted: Vec<_> = job.blacklisted.iter().map(ToString::to_string).collect();
    let warnings = job.stream.iter().flat_map(|stream| &stream.warnings);
    [
        job.tenant.as_ref().map(|tenant| format!("Tenant: {tenant}")),
        (job.priority != 0).then(|| format!("Priority: {}", job.priority)),
        job.stream.as_ref().map(stream::summary),
        (job.restarts > 0).then(|| format!("Restarts: {}", words::count(job.restarts))),
        (!blacklisted.is_empty())
            .then(|| format!("Blacklisted workers: {}", blacklisted.join(", "))),
    ]
    .into_iter()
    .flatten()
    .chain(warnings.map(|warning| format!("Warning: {}", escape(warning))))
}

fn cause(cause: &Cause) -> String {
    let noun = if cause.attempts == 1 { "attempt" } else { "attempts" };
    format!("{} {noun} failed with {}", words::count(cause.attempts), failure(&cause.failure))
}

/// A job's failure, whose text may be a plugin's.
pub(crate) fn failure(failure: &Failure) -> String {
    let context = failure.context.iter().map(|place| escape(place)).collect();
    let (message, fix) = (hanging(&failure.message), failure.fix.as_deref().map(hanging));
    Failure { message, context, fix, ..failure.clone() }.to_string()
}

/// With the command that replays it, if it has a bundle.
pub(crate) fn failure_of(job: &JobStatus, of_job: &Failure) -> String {
    let bundle = of_job.evidence.as_ref().and_then(|evidence| evidence.bundle.as_deref());
    let replay = bundle.map(|bundle| match escape(bundle) {
        file if file.ends_with(".bundle") => format!("\n  replay: heddle replay {file}"),
        task => format!("\n  replay: heddle replay {} --task {task}", job.id),
    });
    failure(of_job) + &replay.unwrap_or_default()
}

fn vertex_row(vertex: &VertexStatus) -> [String; 8] {
    let times = vertex.started_at_ms.zip(vertex.ended_at_ms);
    [
        vertex.name.clone(),
        vertex.state.name().into(),
        tasks(vertex),
        words::count(vertex.metrics.records_in),
        words::count(vertex.metrics.records_out),
        format_size(vertex.metrics.bytes_in),
        format_size(vertex.metrics.bytes_out),
        times.map_or("-".into(), |(start, end)| words::duration(end.saturating_sub(start))),
    ]
}

/// The plugin's counters, then those of Heddle's own that are not zero, in parentheses.
fn counter_rows(vertex: &VertexStatus) -> impl Iterator<Item = [String; 3]> {
    let metrics = &vertex.metrics;
    let own = [
        ("(dead letters)", metrics.dead_letters, words::count as fn(u64) -> String),
        ("(unread in Kafka)", vertex.input_lag_records.unwrap_or(0), words::count),
        ("(failed attempts)", vertex.failed_attempts.into(), words::count),
        ("(killed attempts)", vertex.killed_attempts.into(), words::count),
        ("(speculative attempts)", vertex.speculative_attempts.into(), words::count),
        ("(from other workers)", metrics.remote_bytes, format_size),
        ("(spilled to disk)", metrics.spilled_bytes, format_size),
        ("(held up by consumers)", metrics.blocked_ms, words::duration),
    ];
    let watermark = metrics.watermark.map(|time| ("(watermark)", stream::event_time(time)));
    let own = own.into_iter().filter(|(_, amount, _)| *amount > 0);
    (metrics.counters.iter().map(|(name, amount)| (name.as_str(), words::count(*amount))))
        .chain(own.map(|(name, amount, as_text)| (name, as_text(amount))))
        .chain(watermark)
        .map(|(name, amount)| [vertex.name.clone(), name.into(), amount])
}

fn tasks(vertex: &VertexStatus) -> String {
    vertex.parallelism.map_or("-".into(), |all| format!("{}/{all}", vertex.succeeded_tasks))
}

pub(crate) fn jobs(jobs: &[JobStatus]) -> String {
    let columns = [
        ("ID", Left),
        ("NAME", Left),
        ("TENANT", Left),
        ("STATE", Left),
        ("PRIORITY", Right),
        ("SUBMITTED", Left),
        ("TIME", Right),
        ("WAITING FOR", Left),
    ];
    let row = |job: &JobStatus| {
        let took = job.ended_at_ms.map(|end| end.saturating_sub(job.submitted_at_ms));
        [
            job.id.to_string(),
            job.name.clone(),
            tenancy::owner(job.tenant.as_ref()),
            job.state.name().into(),
            job.priority.to_string(),
            words::time(job.submitted_at_ms, 0),
            took.map_or("-".into(), words::duration),
            job.waiting_for.clone().unwrap_or_default(),
        ]
    };
    table(columns, jobs.iter().map(row))
}

pub(crate) fn workers(workers: &[WorkerStatus]) -> String {
    let columns = [
        ("ID", Left),
        ("HOST", Left),
        ("ZONE", Left),
        ("TENANT", Left),
        ("ADDRESS", Left),
        ("STATE", Left),
        ("BUSY SLOTS", Right),
        ("JOINED", Left),
    ];
    let row = |worker: &WorkerStatus| {
        [
            worker.id.to_string(),
            worker.host.clone(),
            worker.zone.clone().unwrap_or("-".into()),
            worker.tenant.as_deref().unwrap_or("-").into(),
            worker.address.clone(),
            worker.state.name().into(),
            format!("{}/{}", worker.busy_slots, worker.slots),
            words::time(worker.joined_at_ms, 0),
        ]
    };
    table(columns, workers.iter().map(row))
}

pub(crate) fn log_line(line: &LogLine) -> String {
    format!("{} {}", words::time(line.at_ms, 3), brief_log_line(line))
}

pub(crate) fn brief_log_line(line: &LogLine) -> String {
    let level = match line.level {
        Level::Debug => "debug: ",
        Level::Info => "",
        Level::Warning => "warning: ",
        Level::Error => "error: ",
    };
    format!("[{}] {level}{}", escape(&line.source), hanging(&line.message))
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let finding = |Finding { text, fix, .. }: &Finding| {
        let fix = fix.as_ref().map(|fix| format!("\n  fix: {}", escape(fix))).unwrap_or_default();
        format!("- {}{fix}", escape(text))
    };
    Vec::from_iter(findings.iter().map(finding)).join("\n")
}

pub(crate) fn chain(Explanation { chain, .. }: &Explanation) -> String {
    let gap =
        chain.first().and_then(|root| root.cause).map(|id| format!("(#{id} is no longer kept)"));
    Vec::from_iter(gap.into_iter().chain(chain.iter().map(transition))).join("\n")
}

pub(crate) fn transition(transition: &Transition) -> String {
    let Transition { id, cause, at_ms, entity, event, from, to, detail } = transition;
    let cause = cause.map(|cause| format!(", caused by #{cause}")).unwrap_or_default();
    let detail = detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    let time = words::time(*at_ms, 3);
    escape(&format!("{time} #{id} {entity}: {from} -> {to} on {event}{cause}{detail}"))
}
