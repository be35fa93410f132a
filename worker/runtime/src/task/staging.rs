//! The names of the files that attempts stage, and the writers that make them.

use crate::job::Job;
use heddle_data::write::{Part, Writer};
use heddle_proto::control::{Launch, StagedFile};
use heddle_proto::plan::SinkPlan;
use heddle_proto::{AttemptId, Failure, Fence, TaskId};
use heddle_storage::Root;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A checkpointed task gives the `checkpoint` that will commit the files that it begins. Those are
/// not synced, since that is done off the task's thread.
pub(super) fn writer(
    job: &Job,
    launch: &Launch,
    sink: &SinkPlan,
    port: usize,
    checkpoint: Option<Arc<AtomicU64>>,
) -> Result<Writer, Failure> {
    let (output, staging, id) = (job.plan.output(sink.output), job.staging(), job.id);
    let root = job.output_root(&job.reach_of(launch.attempt), sink.output)?;
    let (Fence { epoch, version }, AttemptId { task, number }) = (launch.fence, launch.attempt);
    let TaskId { vertex, index, .. } = task;
    let (extension, is_bound) = (output.format.extension(), output.binds_names && root.is_bucket());
    let width = launch.parallelism.to_string().len().max(5);
    let (sync, mut made) = (job.plan.sync && checkpoint.is_none(), 0);
    let namer = move |folder: &str| {
        made += 1;
        let staged = format!(
            "{staging}/{folder}e{epoch}.{version}-v{vertex}-t{index}-a{number}-p{port}-{made}"
        );
        if !is_bound {
            return staged;
        }
        // They sort in the order of the records, and no two attempts upload to one name.
        let round = checkpoint.as_ref().map(|id| format!("{:010}-", id.load(Relaxed)));
        let (round, origin) =
            (round.unwrap_or_default(), format!("{vertex}.{port}.{epoch}.{version}.{number}"));
        format!("{staged}@part-{round}{index:0width$}-{made:05}-{origin}-{id}.{extension}")
    };
    Ok(Writer::new(root, &output.format, output.rolling.bytes, sync, Box::new(namer)))
}

pub(super) fn staged(task: TaskId, Part { path, size, records }: Part) -> StagedFile {
    StagedFile { path, vertex: task.vertex, task: task.index, size, records }
}

/// Whether a staged file is of an attempt that was over before this one began.
fn is_superseded(name: &str, fence: Fence, attempt: AttemptId) -> Option<bool> {
    let mut numbers = name
        .strip_prefix('e')?
        .split(['.', '-'])
        .map(|part| part.trim_start_matches(['v', 't', 'a']).parse::<u64>().ok());
    let mut next = || numbers.next().flatten();
    let (theirs, task, number) = ((next()?, next()?), (next()?, next()?), next()?);
    let mine = (fence.epoch, fence.version.into());
    let is_own_task = task == (attempt.task.vertex.into(), attempt.task.index.into());
    Some(theirs < mine || (theirs == mine && is_own_task && number < attempt.number.into()))
}

/// Once a checkpoint that the attempt took part in is committed, no such file is needed any more.
pub(super) fn remove_superseded(root: &Root, staging: &str, fence: Fence, attempt: AttemptId) {
    let (mut folders, mut old) = (vec![staging.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in root.list(&folder, false).into_iter().flatten() {
            if entry.is_folder {
                folders.push(format!("{folder}/{}", entry.name));
            } else if is_superseded(&entry.name, fence, attempt) == Some(true) {
                old.push(format!("{folder}/{}", entry.name));
            }
        }
    }
    // Other tasks remove them too, and what is left goes with the staging folder.
    let _ = root.remove_all(&old);
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::JobId;

    #[test]
    fn only_files_of_earlier_fences_and_the_tasks_own_earlier_attempts_are_superseded() {
        let attempt = AttemptId { task: TaskId { job: JobId(1), vertex: 1, index: 2 }, number: 3 };
        let check = |name| is_superseded(name, Fence { epoch: 2, version: 10 }, attempt);
        for old in ["e1.99-v0-t0-a7-p0-1", "e2.9-v1-t5-a0-p0-1", "e2.10-v1-t2-a2-p1-8"] {
            assert_eq!(check(old), Some(true), "{old}");
        }
        for live in ["e2.10-v1-t2-a3-p0-1", "e2.10-v1-t1-a0-p0-1", "e3.0-v1-t2-a0-p0-1"] {
            assert_eq!(check(live), Some(false), "{live}");
        }
        assert_eq!(check("_made-folders"), None);
    }
}
