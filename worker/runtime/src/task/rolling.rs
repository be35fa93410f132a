//! A checkpointed task's files for one sink: those that are open, and those that await their commit.

use super::staging;
use crate::job::Job;
use heddle_data::write::Writer;
use heddle_proto::batch::Batch;
use heddle_proto::control::{Launch, StagedFile};
use heddle_proto::plan::{OutputId, Rolling, SinkPlan};
use heddle_proto::stream::CheckpointId;
use heddle_proto::{Failure, TaskId};
use heddle_sandbox::processing_time;
use heddle_state::Tail;
use heddle_storage::{NewFile, Root};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) struct RollingSink {
    output: OutputId,
    name: String,
    extension: String,
    task: TaskId,
    /// Absent if every checkpoint closes the open files.
    policy: Option<Rolling>,
    writer: Writer,
    /// When the open file got its first record.
    opened_at_ms: Option<i64>,
    /// Each with the last checkpoint that the task had taken when it closed the file.
    closed: Vec<(CheckpointId, StagedFile)>,
    latest_checkpoint: CheckpointId,
    /// For the names of files.
    next_checkpoint: Arc<AtomicU64>,
    unsynced: Vec<(Root, String)>,
}

/// Stored with an open file's bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct TailNote {
    pub sink: String,
    records: u64,
    opened_at_ms: i64,
    /// Of the file's format.
    extension: String,
}

impl RollingSink {
    pub(super) fn new(
        job: &Job,
        launch: &Launch,
        sink: &SinkPlan,
        port: usize,
    ) -> Result<Self, Failure> {
        let output = job.plan.output(sink.output);
        let restored = launch.restore.as_ref().and_then(|restore| restore.checkpoint);
        let next_checkpoint = Arc::new(AtomicU64::new(restored.unwrap_or(0) + 1));
        let has_policy = output.rolling.bytes.is_some() || output.rolling.age_ms.is_some();
        Ok(Self {
            output: sink.output,
            name: sink.name.clone(),
            extension: output.format.extension(),
            task: launch.attempt.task,
            policy: (has_policy && output.can_stay_open()).then_some(output.rolling),
            writer: staging::writer(job, launch, sink, port, Some(next_checkpoint.clone()))?,
            opened_at_ms: None,
            closed: Vec::new(),
            latest_checkpoint: 0,
            next_checkpoint,
            unsynced: Vec::new(),
        })
    }

    pub(super) fn root(&self) -> &Root {
        self.writer.root()
    }

    /// Whether it can go on with the file.
    pub(super) fn suits(&self, note: &TailNote) -> bool {
        (&self.name, &self.extension) == (&note.sink, &note.extension)
    }

    pub(super) fn write(&mut self, records: Batch<'_>) -> Result<(), Failure> {
        self.writer.write(records)?;
        self.gather_closed();
        if self.opened_at_ms.is_none() && self.writer.is_open() {
            self.opened_at_ms = Some(processing_time());
        }
        Ok(())
    }

    /// Goes on with a file that was open in a checkpoint, whose bytes `fill` writes.
    pub(super) fn adopt(
        &mut self,
        note: TailNote,
        fill: impl FnOnce(&mut NewFile) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.writer.adopt(note.records, fill)?;
        self.gather_closed();
        self.opened_at_ms = Some(note.opened_at_ms);
        Ok(())
    }

    /// Closes the open file if it is due, or must `roll`. Otherwise returns it, for the checkpoint.
    pub(super) fn cut(
        &mut self,
        checkpoint: CheckpointId,
        roll: bool,
    ) -> Result<Option<Tail>, Failure> {
        let opened_at_ms = self.opened_at_ms.unwrap_or_else(processing_time);
        let is_old = |age_ms| processing_time().abs_diff(opened_at_ms) >= age_ms;
        if roll || self.policy.is_none_or(|policy| policy.age_ms.is_some_and(is_old)) {
            self.writer.close_all()?;
            self.gather_closed();
        }
        self.latest_checkpoint = checkpoint;
        self.next_checkpoint.store(checkpoint + 1, Relaxed);
        let Some((part, file)) = self.writer.tail()? else { return Ok(None) };
        let (sink, extension) = (self.name.clone(), self.extension.clone());
        let note = TailNote { sink, records: part.records, opened_at_ms, extension };
        let metadata = postcard::to_stdvec(&note).expect("plain data always encodes");
        Ok(Some(Tail { name: part.path, metadata, file, length: part.size }))
    }

    pub(super) fn staged(&self) -> impl Iterator<Item = (CheckpointId, OutputId, StagedFile)> {
        self.closed.iter().map(|(checkpoint, file)| (*checkpoint, self.output, file.clone()))
    }

    pub(super) fn take_unsynced(&mut self) -> Vec<(Root, String)> {
        std::mem::take(&mut self.unsynced)
    }

    /// For a checkpoint that this attempt took.
    pub(super) fn committed(&mut self, checkpoint: CheckpointId) {
        let before = self.closed.len();
        self.closed.retain(|(closed_after, _)| *closed_after >= checkpoint);
        self.writer.release(before - self.closed.len());
    }

    fn gather_closed(&mut self) {
        for part in self.writer.take_closed() {
            self.opened_at_ms = None;
            self.unsynced.push((self.writer.root().clone(), part.path.clone()));
            self.closed.push((self.latest_checkpoint, staging::staged(self.task, part)));
        }
    }
}
