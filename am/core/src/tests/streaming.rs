//! What scripted workers do for a streaming job.

use super::cluster::*;
use heddle_proto::status::{CheckpointState, StreamStatus};
use heddle_proto::stream::{FromStream, Restore, StoredFile, TaskSnapshot, ToStream};

pub(super) const INTERVAL_MS: u64 = 1_000;
pub(super) const TIMEOUT_MS: u64 = 60_000;

/// The name of the file that an attempt stores for a checkpoint.
pub(super) fn stored(attempt: AttemptId, checkpoint: u64) -> String {
    format!("{checkpoint}-{attempt}")
}

impl Cluster {
    /// With one task of `v0` feeding one of `v1`, both ready.
    pub(super) fn streaming() -> Self {
        let mut cluster = Self::running(&[1], Plan::pipeline(1, 1).streaming());
        cluster.ready_all();
        cluster
    }

    pub(super) fn ready(&mut self, attempt: AttemptId) {
        self.say(self.worker_of(attempt), FromWorker::Stream(FromStream::Ready(attempt)));
    }

    pub(super) fn ready_all(&mut self) {
        self.attempts().into_iter().for_each(|attempt| self.ready(attempt));
    }

    /// One stored file, and for each sink one file that was closed just now.
    pub(super) fn snapshot(&self, attempt: AttemptId, checkpoint: u64) -> Box<TaskSnapshot> {
        let staged = self.produced(attempt).staged.into_iter().map(|(output, file)| {
            (checkpoint - 1, output, StagedFile { path: stored(attempt, checkpoint), ..file })
        });
        let files = vec![StoredFile { name: stored(attempt, checkpoint), size: 10 }];
        Box::new(TaskSnapshot { files, staged: staged.collect(), ..TaskSnapshot::default() })
    }

    pub(super) fn reply_to(
        &mut self,
        attempt: AttemptId,
        checkpoint: u64,
        result: Result<Box<TaskSnapshot>, Failure>,
    ) {
        let answer = FromStream::Answer { attempt, checkpoint, result };
        self.say(self.worker_of(attempt), FromWorker::Stream(answer));
    }

    pub(super) fn acknowledge(&mut self, attempt: AttemptId, checkpoint: u64) {
        self.reply_to(attempt, checkpoint, Ok(self.snapshot(attempt, checkpoint)));
    }

    pub(super) fn acknowledge_all(&mut self, checkpoint: u64) {
        self.attempts().into_iter().for_each(|attempt| self.acknowledge(attempt, checkpoint));
    }

    /// Waits for the next checkpoint to start, and returns its id.
    pub(super) fn trigger(&mut self) -> u64 {
        self.pass(INTERVAL_MS);
        *self.triggered().last().unwrap()
    }

    pub(super) fn take_checkpoint(&mut self) -> u64 {
        let id = self.trigger();
        self.acknowledge_all(id);
        self.answer_all("");
        id
    }

    pub(super) fn decline_next(&mut self) {
        let id = self.trigger();
        self.reply_to(self.attempts()[0], id, Err(Failure::new(Code::CHECKPOINT, "no room")));
    }

    fn notices(&self, pick: impl Fn(&ToStream) -> Option<u64>) -> Vec<u64> {
        let mut ids = self.messages(|it| match it {
            ToWorker::Stream { message, .. } => pick(message),
            _ => None,
        });
        ids.dedup();
        ids
    }

    pub(super) fn triggered(&self) -> Vec<u64> {
        self.notices(|it| if let ToStream::Trigger(it) = it { Some(it.checkpoint) } else { None })
    }

    pub(super) fn completed(&self) -> Vec<u64> {
        self.notices(|it| if let ToStream::Completed(id) = it { Some(*id) } else { None })
    }

    pub(super) fn aborted(&self) -> Vec<u64> {
        self.notices(|it| if let ToStream::Aborted(id) = it { Some(*id) } else { None })
    }

    pub(super) fn stream_status(&self) -> StreamStatus {
        self.status().stream.unwrap()
    }

    pub(super) fn checkpoint_states(&self) -> Vec<CheckpointState> {
        self.stream_status().checkpoints.iter().map(|checkpoint| checkpoint.state).collect()
    }

    pub(super) fn restore_of(&self, attempt: AttemptId) -> &Restore {
        self.launch_of(attempt).restore.as_ref().unwrap()
    }

    pub(super) fn is_garbage(&self, name: &str) -> bool {
        self.notices.iter().any(|it| matches!(it, Effect::Sweep(sweep) if sweep.garbage()(name)))
    }

    /// The paths in each call to commit a checkpoint.
    pub(super) fn committed(&self) -> Vec<Vec<String>> {
        self.messages(|it| match it {
            ToWorker::Call { call, .. } => match &**call {
                Call::Stream(heddle_proto::stream::StreamCall::Commit { files, .. }) => {
                    Some(files.iter().map(|file| file.path.clone()).collect())
                }
                _ => None,
            },
            _ => None,
        })
    }
}
