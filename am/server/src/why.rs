//! Says in plain words why a job is as it is.

mod bottleneck;
mod chain;

pub(crate) use chain::chain;

use heddle_proto::status::{
    CheckpointState, Duty, Finding, JobProfile, JobStatus, State, VertexProfile, VertexStatus,
    WorkerStatus,
};
use heddle_proto::units::{format_count, format_duration};
use heddle_proto::{Code, Failure};

/// A task is skewed if it has this many times the others' mean, and enough for that to matter.
const SKEW_FACTOR: u64 = 3;
const SKEW_RECORDS: u64 = 1_000;
const STRAGGLER_MS: u64 = 2_000;
const SLOW_CHECKPOINT_MS: u64 = 2_000;
const QUIET_SPLIT_MS: u64 = 1_000;
const LAGGING_SPLIT_MS: u64 = 10_000;

fn finding(kind: &str, vertex: Option<&str>, text: String, fix: Option<&str>) -> Finding {
    Finding { kind: kind.into(), vertex: vertex.map(Into::into), text, fix: fix.map(Into::into) }
}

pub(crate) fn findings(
    job: &JobStatus,
    profile: &JobProfile,
    workers: &[WorkerStatus],
) -> Vec<Finding> {
    let mut all = Vec::from_iter(ending(job).into_iter().chain(waiting(job, workers)));
    all.extend(setbacks(job, profile));
    // Just after an upgrade the profile may be the earlier plan's.
    let names = profile.graph.vertices.iter().map(|vertex| &vertex.name);
    if names.eq(job.vertices.iter().map(|vertex| &vertex.name)) {
        all.extend(checkpoint(job, profile.at_ms).into_iter().chain(watermark(job, profile)));
        let vertices = job.vertices.iter().zip(&profile.vertices);
        all.extend(vertices.filter_map(|(status, vertex)| skew(status, vertex)));
        all.extend(bottleneck::find(job, profile));
    }
    if all.is_empty() {
        all.push(finding("none", None, "Nothing holds it up.".into(), None));
    }
    all
}

fn ending(job: &JobStatus) -> Option<Finding> {
    if job.state == State::Suspended {
        let fix = format!("heddle resume {}", job.id);
        return Some(finding("suspended", None, "It is suspended.".into(), Some(&fix)));
    }
    let Failure { code, message, context, fix, .. } = job.failure.as_ref()?;
    let place = context.last().map(|place| format!(" in {place}")).unwrap_or_default();
    let message = message.lines().next().unwrap_or_default();
    let kind = if *code == Code::QUOTA { "quota" } else { "failure" };
    Some(finding(kind, None, format!("It was stopped by {code}{place}: {message}"), fix.as_deref()))
}

/// `workers` are those of the job's pool.
fn waiting(job: &JobStatus, workers: &[WorkerStatus]) -> Option<Finding> {
    let text = format!("It waits for {}.", job.waiting_for.as_ref()?);
    // What follows a colon is quoted from a failure, and may hold any word.
    let need = job.waiting_for.as_ref()?.split(':').next()?;
    Some(if need.ends_with("quota") {
        let fix = "let its tenant's other work end, or ask the admin for a higher quota";
        finding("quota", None, text, Some(fix))
    } else if need.ends_with("to join") {
        finding("slots", None, text, Some("start a worker, and see that it can reach the AM"))
    } else if need.contains("slot") {
        let (serving, drained): (Vec<_>, Vec<_>) =
            workers.iter().partition(|worker: &&WorkerStatus| worker.state == Duty::Serving);
        let busy: u32 = serving.iter().map(|worker| worker.busy_slots).sum();
        let all: u32 = serving.iter().map(|worker| worker.slots).sum();
        let load = format!("{busy} of the workers' {all} slots are busy");
        let undo = "add workers, or let one serve again with `heddle drain --undo`";
        let (facts, fix) = match (serving.len(), drained.len()) {
            (_, 0) => (load, "add workers, or let other jobs end"),
            (0, _) => ("Every worker is draining or drained".into(), undo),
            (_, 1) => (format!("{load}, and another worker is draining or drained"), undo),
            (_, more) => (format!("{load}, and {more} more workers are draining or drained"), undo),
        };
        finding("slots", None, format!("{text} {facts}."), Some(fix))
    } else {
        finding("waiting", None, text, None)
    })
}

fn setbacks<'a>(job: &'a JobStatus, profile: &'a JobProfile) -> impl Iterator<Item = Finding> + 'a {
    let attempts = |count: u32| {
        format!("{} attempt{}", format_count(count), if count == 1 { "" } else { "s" })
    };
    let killed = profile.setbacks.iter().filter_map(move |setback| {
        let (cost, ago) =
            (attempts(setback.attempts), profile.at_ms.saturating_sub(setback.latest_at_ms));
        let when = format!(
            "{} {}",
            format_duration(ago),
            if job.state.has_ended() { "before the end" } else { "ago" }
        );
        match setback.lost_worker {
            Some(worker) => {
                let text = format!("Worker {worker} was lost {when}, and with it {cost}.");
                Some(finding(
                    "lost-worker",
                    None,
                    text,
                    Some("its own log, or its host's, says why"),
                ))
            }
            None if setback.reason.contains("share") => {
                let text =
                    format!("It gave up {cost}, the latest {when}, because {}.", setback.reason);
                Some(finding("preempted", None, text, Some("ask the admin for a higher `weight`")))
            }
            None => None,
        }
    });
    let is_told =
        |failure: &Failure| job.failure.as_ref().is_some_and(|it| it.message == failure.message);
    let failed =
        job.causes.iter().filter(move |cause| !is_told(&cause.failure)).map(move |cause| {
            let Failure { code, message, fix, .. } = &cause.failure;
            let message = message.lines().next().unwrap_or_default();
            finding(
                "retries",
                None,
                format!("{} failed with {code}: {message}", attempts(cause.attempts)),
                fix.as_deref(),
            )
        });
    killed.chain(failed)
}

fn skew(
    status: &VertexStatus,
    VertexProfile { records, duration_ms, .. }: &VertexProfile,
) -> Option<Finding> {
    let (name, others) = (&status.name, u64::from(records.tasks.checked_sub(1)?));
    // Tasks that began at different times can be compared once most have ended.
    let began_together = duration_ms.min >= duration_ms.max / 2;
    if others == 0 || !(began_together || 2 * status.succeeded_tasks >= records.tasks) {
        return None;
    }
    let mean = (records.total - records.max) / others;
    if records.max >= SKEW_RECORDS.max(mean.saturating_mul(SKEW_FACTOR)) {
        let (task, most, mean) = (records.max_task, format_count(records.max), format_count(mean));
        let text = format!(
            "Task {name}/{task} is skewed: it got {most} records, and the others {mean} on average."
        );
        let fix = "combine records before the edge, or split the busiest keys or inputs";
        return Some(finding("skew", Some(name), text, Some(fix)));
    }
    if duration_ms.max < STRAGGLER_MS.max(duration_ms.median.saturating_mul(SKEW_FACTOR)) {
        return None;
    }
    let task = duration_ms.max_task;
    let [most, median] = [duration_ms.max, duration_ms.median].map(format_duration);
    let text = format!(
        "Task {name}/{task} took {most} with no unusual number of records. The median is {median}."
    );
    let fix = "look at its worker, or set `speculation = true`";
    Some(finding("straggler", Some(name), text, Some(fix)))
}

fn checkpoint(job: &JobStatus, now_ms: u64) -> Option<Finding> {
    let checkpoints = &job.stream.as_ref().filter(|_| job.state == State::Running)?.checkpoints;
    checkpoints.iter().rev().take(2).find_map(|checkpoint| {
        let took_ms =
            checkpoint.duration_ms.unwrap_or(now_ms.saturating_sub(checkpoint.started_at_ms));
        let (id, took, task) =
            (checkpoint.id, format_duration(took_ms), checkpoint.slowest_task.as_deref());
        let text = match (checkpoint.state, task) {
            (CheckpointState::Failed, _) => {
                format!("Checkpoint {id} failed: {}.", checkpoint.reason.as_ref()?)
            }
            _ if took_ms < SLOW_CHECKPOINT_MS => return None,
            (CheckpointState::Pending, Some(task)) => {
                format!("Checkpoint {id} has waited {took} for task {task}.")
            }
            (CheckpointState::Pending, None) => {
                format!("Checkpoint {id} has waited {took} for a committer or the store.")
            }
            (CheckpointState::Completed, Some(task)) => {
                format!("Checkpoint {id} took {took}, and task {task} was the last.")
            }
            _ => return None,
        };
        let vertex = task.and_then(|task| Some(task.rsplit_once('/')?.0));
        Some(finding(
            "checkpoint",
            vertex,
            text,
            Some("a barrier waits behind records, so relieve the bottleneck first"),
        ))
    })
}

fn watermark(job: &JobStatus, profile: &JobProfile) -> Option<Finding> {
    let holders = job
        .vertices
        .iter()
        .zip(&profile.vertices)
        .filter_map(|(status, it)| Some((&status.name, it.holder.as_ref()?)));
    let highest = holders.clone().filter_map(|(_, holder)| holder.highest).max()?;
    let (vertex, holder) = holders.min_by_key(|(_, holder)| holder.watermark)?;
    let behind_ms = holder.watermark.map(|time| highest.abs_diff(time));
    let lag = behind_ms.map_or("It has given no event time yet".into(), |ms| {
        format!("It is {} of event time behind the split furthest ahead", format_duration(ms))
    });
    let (cause, fix) = if holder.quiet_ms >= QUIET_SPLIT_MS && behind_ms != Some(0) {
        (
            format!("has had no record for {}", format_duration(holder.quiet_ms)),
            "lower the input's `idle_after`",
        )
    } else if behind_ms >= Some(LAGGING_SPLIT_MS) {
        ("is still being read".into(), "let it catch up, or look at what writes it")
    } else {
        return None;
    };
    let text = format!("The watermark is held by `{}`, which {cause}. {lag}.", holder.split);
    Some(finding("watermark", Some(vertex), text, Some(fix)))
}
