//! A checkpointed task's files for one sink: one that is open, and those that await their commit.

use crate::job::Job;
use heddle_data::lines::LineWriter;
use heddle_proto::batch::Batch;
use heddle_proto::control::{Launch, StagedFile};
use heddle_proto::plan::{Format, OutputId, Rolling, SinkPlan};
use heddle_proto::stream::CheckpointId;
use heddle_proto::{AttemptId, Failure, Fence};
use heddle_sandbox::processing_time;
use heddle_state::Tail;
use heddle_storage::{NewFile, Root};
use serde::{Deserialize, Serialize};

/// Past this many uncommitted files, the open one grows beyond `roll_size`.
const CLOSED_FILES: usize = 10_000;

pub(super) struct RollingSink {
    output: OutputId,
    name: String,
    policy: Rolling,
    format: Format,
    pub root: Root,
    /// Each file's path is this one's, and a number.
    pattern: StagedFile,
    files_made: u64,
    open: Option<OpenFile>,
    /// Each with the last checkpoint that the task had taken when it closed the file.
    closed: Vec<(CheckpointId, StagedFile)>,
    latest_checkpoint: CheckpointId,
    unsynced: Vec<(Root, String)>,
}

struct OpenFile {
    path: String,
    writer: LineWriter,
    opened_at_ms: i64,
}

/// Stored with an open file's bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct TailNote {
    pub sink: String,
    records: u64,
    opened_at_ms: i64,
}

/// What the names of an attempt's staged files start with.
pub(super) fn staged_name(launch: &Launch) -> String {
    let (Fence { epoch, version }, AttemptId { task, number }) = (launch.fence, launch.attempt);
    format!("e{epoch}.{version}-v{}-t{}-a{number}", task.vertex, task.index)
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
    let entries = root.list(staging, false).into_iter().flatten();
    let old = entries.filter(|entry| is_superseded(&entry.name, fence, attempt) == Some(true));
    // Other tasks remove them too, and what is left goes with the staging folder.
    let _ = root.remove_all(&Vec::from_iter(old.map(|it| format!("{staging}/{}", it.name))));
}

impl RollingSink {
    pub(super) fn new(
        job: &Job,
        launch: &Launch,
        sink: &SinkPlan,
        port: usize,
    ) -> Result<Self, Failure> {
        let (output, task) = (job.plan.output(sink.output), launch.attempt.task);
        let path = format!("{}/{}-p{port}", job.staging(), staged_name(launch));
        Ok(Self {
            output: sink.output,
            name: sink.name.clone(),
            policy: output.rolling,
            format: output.format,
            root: job.output_root(&job.reach_of(launch.attempt), sink.output)?,
            pattern: StagedFile {
                path,
                vertex: task.vertex,
                task: task.index,
                size: 0,
                records: 0,
            },
            files_made: 0,
            open: None,
            closed: Vec::new(),
            latest_checkpoint: 0,
            unsynced: Vec::new(),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn write(&mut self, records: Batch<'_>) -> Result<(), Failure> {
        let mut next = 0;
        while next < records.len() {
            let most = self.policy.bytes.filter(|_| self.closed.len() < CLOSED_FILES);
            let most = most.unwrap_or(u64::MAX);
            let mut open = self.open.take().unwrap_or_else(|| {
                let path = self.next_path();
                let writer = match self.format {
                    Format::Lines => LineWriter::new(self.root.clone(), path.clone()),
                };
                OpenFile { path, writer, opened_at_ms: processing_time() }
            });
            next = open.writer.write_until(records, next, most)?;
            let is_full = open.writer.size() >= most;
            self.open = Some(open);
            if is_full {
                self.close()?;
            }
        }
        Ok(())
    }

    /// Goes on with a file that was open in a checkpoint, whose bytes `fill` writes.
    pub(super) fn adopt(
        &mut self,
        note: TailNote,
        fill: impl FnOnce(&mut NewFile) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.close()?;
        let path = self.next_path();
        let mut file = self.root.create(&path)?;
        fill(&mut file)?;
        let writer = LineWriter::new(self.root.clone(), path.clone()).resume(file, note.records);
        self.open = Some(OpenFile { path, writer, opened_at_ms: note.opened_at_ms });
        Ok(())
    }

    /// Closes the open file if it is due, or must `roll`. Otherwise returns it, for the checkpoint.
    pub(super) fn cut(
        &mut self,
        checkpoint: CheckpointId,
        roll: bool,
    ) -> Result<Option<Tail>, Failure> {
        let is_due = |open: &OpenFile| match self.policy {
            Rolling { bytes: None, age_ms: None } => true,
            Rolling { age_ms, .. } => {
                age_ms.is_some_and(|age_ms| processing_time().abs_diff(open.opened_at_ms) >= age_ms)
            }
        };
        if roll || self.root.is_bucket() || self.open.as_ref().is_some_and(is_due) {
            self.close()?;
        }
        self.latest_checkpoint = checkpoint;
        let Some(OpenFile { path, writer, opened_at_ms }) = &mut self.open else {
            return Ok(None);
        };
        writer.write_out()?;
        let Some(file) = writer.readable() else { return Ok(None) };
        let note = TailNote {
            sink: self.name.clone(),
            records: writer.records(),
            opened_at_ms: *opened_at_ms,
        };
        let metadata = postcard::to_stdvec(&note).expect("plain data always encodes");
        Ok(Some(Tail { name: path.clone(), metadata, file, length: writer.size() }))
    }

    pub(super) fn staged(&self) -> impl Iterator<Item = (CheckpointId, OutputId, StagedFile)> {
        self.closed.iter().map(|(checkpoint, file)| (*checkpoint, self.output, file.clone()))
    }

    pub(super) fn take_unsynced(&mut self) -> Vec<(Root, String)> {
        std::mem::take(&mut self.unsynced)
    }

    /// For a checkpoint that this attempt took.
    pub(super) fn committed(&mut self, checkpoint: CheckpointId) {
        self.closed.retain(|(closed_after, _)| *closed_after >= checkpoint);
    }

    fn close(&mut self) -> Result<(), Failure> {
        let Some(OpenFile { path, mut writer, .. }) = self.open.take() else { return Ok(()) };
        let (size, records) = (writer.finish(false)?, writer.records());
        self.unsynced.push((self.root.clone(), path.clone()));
        self.closed
            .push((self.latest_checkpoint, StagedFile { path, size, records, ..self.pattern }));
        Ok(())
    }

    fn next_path(&mut self) -> String {
        self.files_made += 1;
        format!("{}-{}", self.pattern.path, self.files_made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::{JobId, TaskId};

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
