//! A task's part in checkpoints: restoring, aligning, snapshotting, and hearing how they ended.

use super::super::ports::Ports;
use super::super::{Mailbox, staging};
use super::align::Aligner;
use super::restoring::{EndedInputs, pack_own_state, restore};
use super::saving::{Draft, Saver};
use super::splits::Splits;
use crate::job::Job;
use heddle_proto::Failure;
use heddle_proto::control::Launch;
use heddle_proto::shuffle::Signal;
use heddle_proto::status::Metrics;
use heddle_proto::stream::{Barrier, CheckpointId, Restore, TaskSnapshot};
use heddle_sandbox::{Processor, TaskHost, processing_time};
use heddle_state::Freeze;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::DropGuard;

pub(in super::super) struct Keeper {
    pub(super) aligner: Aligner,
    pub(super) ended_inputs: EndedInputs,
    pub(super) halted_at: Option<CheckpointId>,
    saver: Saver,
    /// The first checkpoint that this attempt took.
    first: Option<CheckpointId>,
    /// Removes what earlier attempts staged.
    tidy: Option<Box<dyn FnOnce() + Send>>,
    _stops_writes: DropGuard,
}

impl Keeper {
    pub(in super::super) async fn restore(
        job: &Arc<Job>,
        launch: &Launch,
        from: &Restore,
        channels: usize,
        ports: &mut Ports,
        mailbox: &mut Mailbox,
    ) -> Result<Self, Failure> {
        let ended = job.closed.child_token();
        let stops_writes = ended.clone().drop_guard();
        let (fence, attempt) = (launch.fence, launch.attempt);
        let roots = Vec::from_iter(ports.outputs.rolling.iter().map(|sink| sink.root().clone()));
        let folder = job.staging();
        let tidy = move || {
            roots.iter().for_each(|root| staging::remove_superseded(root, &folder, fence, attempt));
        };
        Ok(Self {
            aligner: Aligner::new(channels, from.checkpoint.unwrap_or(0)),
            saver: Saver::new(job.clone(), attempt, mailbox.postbox().clone(), ended.clone()),
            ended_inputs: restore(job, launch, from, ports, ended).await?,
            halted_at: None,
            first: None,
            tidy: Some(Box::new(tidy)),
            _stops_writes: stops_writes,
        })
    }

    pub(super) fn abort(&mut self, checkpoint: CheckpointId) {
        self.aligner.abort(checkpoint);
        self.saver.abort(checkpoint);
    }

    pub(super) fn proceed(&mut self, checkpoint: CheckpointId) {
        self.halted_at.take_if(|halted_at| *halted_at <= checkpoint);
    }

    pub(super) async fn take(
        &mut self,
        (barrier, alignment): (Barrier, Duration),
        splits: Option<&mut Splits>,
        guest: &mut Processor<Ports>,
    ) -> Result<(), Failure> {
        let saved = guest.snapshot().await?;
        let is_stateless = saved.is_empty();
        let own_state = pack_own_state(saved, &self.ended_inputs);
        let metrics = Ports::metrics_of(guest);
        guest.host().triage.snapshot(barrier.checkpoint);
        guest.host().outputs.signal(Signal::Barrier(barrier));
        let mut draft = draft(barrier, Some(own_state), splits, metrics, guest.host())?;
        draft.snapshot.alignment_ms = alignment.as_millis() as u64;
        draft.snapshot.is_stateless = is_stateless;
        self.halted_at = barrier.halt.then_some(barrier.checkpoint);
        self.first.get_or_insert(barrier.checkpoint);
        self.saver.save(draft);
        Ok(())
    }

    pub(super) async fn take_last(
        &mut self,
        splits: Option<&mut Splits>,
        metrics: Metrics,
        ports: &mut Ports,
    ) -> Result<Box<TaskSnapshot>, Failure> {
        let barrier = Barrier { checkpoint: self.aligner.latest() + 1, roll: true, halt: false };
        let draft = draft(barrier, None, splits, metrics, ports)?;
        ports.reporter.wait_for(self.saver.save_last(draft)).await
    }

    pub(super) fn completed(
        &mut self,
        checkpoint: CheckpointId,
        splits: Option<&mut Splits>,
        ports: &mut Ports,
    ) {
        // The one that the attempt was restored from says nothing of what it has done since.
        if self.first.is_some_and(|first| first <= checkpoint) {
            splits.into_iter().for_each(|splits| splits.committed(checkpoint));
            ports.outputs.rolling.iter_mut().for_each(|sink| sink.committed(checkpoint));
            ports.stream().state.completed(checkpoint);
            ports.triage.sieve.completed(checkpoint);
            ports.claim.iter().for_each(|claim| claim.completed(checkpoint));
            self.tidy.take().map(tokio::task::spawn_blocking);
        }
    }
}

/// A task with no `own_state` has finished.
fn draft(
    Barrier { checkpoint, roll, .. }: Barrier,
    own_state: Option<Vec<u8>>,
    splits: Option<&mut Splits>,
    metrics: Metrics,
    ports: &mut Ports,
) -> Result<Draft, Failure> {
    let splits = splits.map(|splits| splits.snapshot(checkpoint)).unwrap_or_default();
    let finished = own_state.is_none();
    let mut snapshot = TaskSnapshot {
        finished,
        is_stateless: finished,
        splits,
        metrics,
        ..TaskSnapshot::default()
    };
    let (mut tails, mut unsynced) = (Vec::new(), Vec::new());
    for sink in &mut ports.outputs.rolling {
        tails.extend(sink.cut(checkpoint, roll)?);
        snapshot.staged.extend(sink.staged());
        unsynced.append(&mut sink.take_unsynced());
    }
    let state = ports.stream().state.freeze(Freeze {
        checkpoint,
        now: processing_time(),
        own_state,
        tails,
    })?;
    Ok(Draft { checkpoint, snapshot, state, unsynced, receipts: ports.outputs.receipts() })
}
