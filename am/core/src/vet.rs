//! Checks and trims what workers report, before any machine relies on it.

use crate::limits;
use crate::machine::Layout;
use heddle_proto::control::{Call, CallOutput, Produced, Progress, Split, StagedFile};
use heddle_proto::limits::{
    ATTEMPT_EVENT_BYTES, COUNTERS, EVENT_OVERHEAD_BYTES, LOG_LINE_BYTES, MANAGER_STATE_BYTES,
    NAME_BYTES, PATH_BYTES, POSITION_BYTES, PREPARED_BYTES, STREAM_SPLITS, TASKS_PER_VERTEX,
};
use heddle_proto::plan::{OutputId, has_plain_names};
use heddle_proto::status::Metrics;
use heddle_proto::stream::{SavedSplit, StoredFile, StreamCall, TaskSnapshot};
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure, TaskId};

/// Leaves room for the host's words around a plugin's longest message.
const FAILURE_TEXT_BYTES: usize = 2 * LOG_LINE_BYTES;
const FAILURE_PLACES: usize = 32;
const FAILURE_FRAMES: usize = 48;

pub(crate) fn shorten(text: &mut String, most_bytes: usize) {
    if text.len() > most_bytes {
        text.truncate(text.floor_char_boundary(most_bytes));
        text.push('…');
        text.shrink_to_fit();
    }
}

pub(crate) fn failure(mut failure: Failure) -> Failure {
    failure.context.truncate(FAILURE_PLACES);
    if let Some(evidence) = &mut failure.evidence {
        evidence.backtrace.truncate(FAILURE_FRAMES);
        evidence.log.truncate(FAILURE_PLACES);
    }
    failure.texts_mut().for_each(|text| shorten(text, FAILURE_TEXT_BYTES));
    failure
}

pub(crate) fn progress(mut progress: Progress) -> Progress {
    let fraction = progress.fraction;
    progress.fraction = if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) };
    trim_counters(&mut progress.metrics);
    progress.holder.iter_mut().for_each(|holder| shorten(&mut holder.split, PATH_BYTES));
    progress
}

fn trim_counters(metrics: &mut Metrics) {
    let mut kept = 0;
    metrics.counters.retain(|name, _| {
        kept += usize::from(name.len() <= NAME_BYTES);
        name.len() <= NAME_BYTES && kept <= COUNTERS
    });
    metrics.accumulators.retain(|name, _| name.len() <= NAME_BYTES);
}

pub(crate) fn produced(
    produced: &mut Produced,
    task: TaskId,
    layout: &Layout,
) -> Result<(), Failure> {
    trim_counters(&mut produced.metrics);
    if !produced.edges.iter().map(|summary| &summary.edge).eq(layout.edges_from(task.vertex)) {
        return Err(malformed("other edges than its task has"));
    }
    for sample in produced.edges.iter_mut().flat_map(|summary| &mut summary.samples) {
        sample.key.truncate(limits::SAMPLE_KEY_BYTES);
        sample.key.shrink_to_fit();
    }
    let events = produced.events.iter().map(|event| event.len() + EVENT_OVERHEAD_BYTES);
    if events.sum::<usize>() > ATTEMPT_EVENT_BYTES {
        return Err(malformed("too many events for one attempt"));
    }
    if produced.staged.len() > limits::STAGED_FILES_PER_ATTEMPT {
        let most = limits::STAGED_FILES_PER_ATTEMPT;
        return Err(malformed(&format!("more than {most} staged files for one attempt")));
    }
    match (&mut produced.last, layout.is_checkpointed(task.vertex)) {
        (None, false) => {}
        (Some(last), true) if last.finished && produced.staged.is_empty() => {
            snapshot(last, task, layout)?;
        }
        _ => return Err(malformed("a task's end that does not suit its kind of vertex")),
    }
    staged(produced.staged.iter().map(|(output, file)| (output, file)), task, layout)
}

/// A snapshot that makes no sense declines its checkpoint.
pub(crate) fn answer(
    result: Result<Box<TaskSnapshot>, Failure>,
    task: TaskId,
    layout: &Layout,
) -> Result<Box<TaskSnapshot>, Failure> {
    let mut answer = result.map_err(failure)?;
    snapshot(&mut answer, task, layout)?;
    Ok(answer)
}

fn snapshot(snapshot: &mut TaskSnapshot, task: TaskId, layout: &Layout) -> Result<(), Failure> {
    trim_counters(&mut snapshot.metrics);
    if snapshot.files.iter().any(|file| StoredFile::checkpoint_in(&file.name).is_none()) {
        return Err(malformed("a checkpoint's file that is not named for a checkpoint"));
    }
    let is_long =
        |it: &SavedSplit| it.position.as_ref().is_some_and(|at| at.len() > POSITION_BYTES);
    if snapshot.splits.len() > STREAM_SPLITS || snapshot.splits.iter().any(is_long) {
        return Err(malformed("too many splits, or too long a position in one"));
    }
    staged(snapshot.staged.iter().map(|(_, output, file)| (output, file)), task, layout)
}

fn staged<'a>(
    files: impl Iterator<Item = (&'a OutputId, &'a StagedFile)>,
    task: TaskId,
    layout: &Layout,
) -> Result<(), Failure> {
    let sinks = &layout.plan.vertex(task.vertex).sinks;
    let mut seen = std::collections::BTreeSet::new();
    for (output, file) in files {
        let own = (file.vertex, file.task) == (task.vertex, task.index);
        if !own || !sinks.iter().any(|sink| sink.output == *output) {
            return Err(malformed("a staged file of another task or output"));
        }
        if !stays_inside(file) || !seen.insert((output, &file.path)) {
            return Err(malformed("a staged file whose path is repeated or leaves the output"));
        }
    }
    Ok(())
}

fn stays_inside(file: &StagedFile) -> bool {
    file.path.len() <= PATH_BYTES && has_plain_names(&file.path)
}

pub(crate) fn call_output(call: &Call, output: CallOutput) -> Result<CallOutput, Failure> {
    let fits = match &output {
        CallOutput::Tasks(tasks) => {
            matches!(call, Call::Initialize { .. }) && tasks.len() <= TASKS_PER_VERTEX as usize
        }
        CallOutput::Prepared(bytes) => {
            matches!(call, Call::Prepare { .. } | Call::Stream(StreamCall::Prepare { .. }))
                && bytes.len() <= PREPARED_BYTES
        }
        CallOutput::Managed(orders) => {
            matches!(call, Call::Manage { .. }) && orders.state.len() <= MANAGER_STATE_BYTES
        }
        CallOutput::Missing(positions) => {
            let is_file = |files: &[_], &position: &u32| (position as usize) < files.len();
            matches!(call, Call::Recover { files, .. } if positions.iter().all(|it| is_file(files, it)))
        }
        CallOutput::Done => matches!(
            call,
            Call::Setup(_)
                | Call::Commit { .. }
                | Call::Abort(_)
                | Call::Stream(StreamCall::Setup { .. } | StreamCall::Commit { .. })
        ),
    };
    if fits { Ok(output) } else { Err(malformed("an answer of the wrong kind or size")) }
}

/// The AM keeps all of these, so a tenant's are bounded for its job as a whole.
pub(crate) fn size(output: CallOutput, layout: &Layout) -> Result<CallOutput, Failure> {
    let plan = &layout.plan;
    let (what, bytes, most) = match &output {
        _ if plan.owner.is_none() => return Ok(output),
        CallOutput::Tasks(tasks) => {
            let hosts = tasks.iter().flat_map(|task| &task.hosts);
            let splits = tasks.iter().flat_map(|task| &*task.splits).map(Split::footprint);
            let bytes = splits.chain(hosts.map(|host| size_of_val(host) + host.len())).sum();
            return layout.check_splits(bytes).map(|()| output);
        }
        CallOutput::Prepared(bytes) => {
            let most = layout.share_of(PREPARED_BYTES, plan.outputs.len());
            ("committer", bytes.len(), most)
        }
        CallOutput::Managed(orders) => {
            let managers = plan.vertices.iter().filter(|it| it.manager.is_some()).count();
            ("manager", orders.state.len(), layout.share_of(limits::MANAGERS_STATE_BYTES, managers))
        }
        CallOutput::Missing(_) | CallOutput::Done => return Ok(output),
    };
    if bytes <= most {
        return Ok(output);
    }
    let most = format_size(most as u64);
    let problem = format!("the {what} returned over {most}, which is its part of what a job's may");
    Err(Failure::new(Code::LIMIT, problem).fix("return less, or split the job").fatal())
}

fn malformed(what: &str) -> Failure {
    Failure::new(Code::PROTOCOL, format!("a worker reported {what}"))
        .fix("run the same version of Heddle on the AM and every worker")
}
