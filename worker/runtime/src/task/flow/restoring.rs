//! Gives a new attempt what its checkpoint holds: state, open files, counts and a watermark.

use super::super::copy_of;
use super::super::ports::Ports;
use super::super::rolling::{RollingSink, TailNote};
use super::saving::blocking;
use crate::copies::Goal;
use crate::job::Job;
use heddle_proto::control::Launch;
use heddle_proto::plan::Route;
use heddle_proto::stream::Restore;
use heddle_proto::{Code, Failure};
use heddle_sandbox::StreamContext;
use heddle_state::{KeyGroups, Restored, TaskState};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// The names of the inputs that the guest has been told the end of.
pub(super) type EndedInputs = BTreeSet<String>;

/// What a task stores for itself: the guest's bytes, the host's, and the length of those.
pub(super) fn pack_own_state(guest: Vec<u8>, ended: &EndedInputs) -> Vec<u8> {
    let start = guest.len();
    let mut packed = postcard::to_extend(ended, guest).expect("plain data always encodes");
    packed.extend(((packed.len() - start) as u32).to_le_bytes());
    packed
}

fn own_state(
    restored: &Restored,
    snapshot: usize,
) -> Result<Option<(Vec<u8>, EndedInputs)>, Failure> {
    let Some(mut packed) = restored.own_state(snapshot)? else { return Ok(None) };
    let parts = packed.split_last_chunk().and_then(|(rest, length)| {
        let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
        Some((start, postcard::from_bytes(&rest[start..]).ok()?))
    });
    let (start, ended) = parts.ok_or_else(damaged)?;
    packed.truncate(start);
    Ok(Some((packed, ended)))
}

fn damaged() -> Failure {
    Failure::new(Code::CHECKPOINT, "a task's part of the checkpoint is damaged").fatal()
}

pub(super) async fn restore(
    job: &Job,
    launch: &Launch,
    restore: &Restore,
    ports: &mut Ports,
    ended: CancellationToken,
) -> Result<EndedInputs, Failure> {
    let (task, tasks) = (launch.attempt.task, launch.parallelism);
    let key_groups = job.plan.stream.map_or(1, |stream| stream.key_groups);
    let groups = KeyGroups::of_task(task.index, key_groups, tasks);
    let mut claim = ports.reporter.wait_for(job.node().copies.claim(copy_of(job, launch))).await;
    // A standby takes over quickly only if the rest of its region can go back as quickly.
    let keeps_undo = job.plan.vertices.iter().any(|vertex| vertex.policy.standbys > 0);
    let context = |mut state: TaskState| {
        if keeps_undo {
            state.keep_undo();
        }
        StreamContext::new(state)
    };
    if restore.tasks == 0 {
        claim.discard();
        ports.claim = Some(claim);
        ports.set_stream(context(job.node().state.fresh(&restore.folder, groups)));
        return Ok(EndedInputs::new());
    }

    let is_same_size = restore.tasks == tasks;
    let is_heir = move |&at: &usize| is_same_size || at as u32 % tasks == task.index;
    let inherited: Vec<_> = (0..restore.snapshots.len()).filter(is_heir).collect();
    inherited.iter().for_each(|&at| ports.read.add(&restore.snapshots[at].metrics));
    ports.read.watermark = None;

    let (folder, snapshots) = (restore.folder.clone(), restore.snapshots.clone());
    let checkpoint = restore.checkpoint.unwrap_or(0);
    let mut sinks = std::mem::take(&mut ports.outputs.rolling);
    let loading = blocking(move || {
        let cancelled = || ended.is_cancelled();
        let goal = Goal { folder: &folder, checkpoint, snapshots: &snapshots, groups };
        let restored = claim.catch_up(goal, &cancelled)?;
        inherited
            .into_iter()
            .try_for_each(|at| reopen_files(&restored, at, &mut sinks, &cancelled))?;
        let mut ended_in_all: Option<EndedInputs> = None;
        for at in 0..snapshots.len() {
            if let Some((_, ended)) = own_state(&restored, at)? {
                ended_in_all =
                    Some(ended_in_all.map_or_else(|| ended.clone(), |all| &all & &ended));
            }
        }
        Ok((claim, restored, sinks, ended_in_all.unwrap_or_default()))
    });
    let (mut claim, restored, sinks, ended_inputs) = ports.reporter.wait_for(loading).await?;
    let state = claim.take().ok_or_else(damaged)?;
    (ports.outputs.rolling, ports.claim) = (sinks, Some(claim));

    // No key may see time go back. Without keys, no task may see it jump ahead.
    let is_keyed = job.plan.edges_into(task.vertex).any(|(_, edge)| edge.route == Route::Hash);
    let unfinished = restore.snapshots.iter().filter(|snapshot| !snapshot.finished);
    let watermarks = unfinished.map(|snapshot| snapshot.metrics.watermark);
    let restored = Arc::new(restored);
    let saved_state = move |index: u32| {
        let at =
            if is_same_size { (index == task.index).then_some(0) } else { Some(index as usize) };
        Ok(at.map_or(Ok(None), |at| own_state(&restored, at))?.map(|(guest, _)| guest))
    };
    ports.set_stream(StreamContext {
        watermark: if is_keyed { watermarks.max() } else { watermarks.min() }.flatten(),
        restored_tasks: Some(restore.tasks),
        saved_states: Some(Box::new(saved_state)),
        ..context(state)
    });
    Ok(ended_inputs)
}

fn reopen_files(
    restored: &Restored,
    snapshot: usize,
    sinks: &mut [RollingSink],
    cancelled: &dyn Fn() -> bool,
) -> Result<(), Failure> {
    for tail in restored.tails(snapshot) {
        let note: TailNote = postcard::from_bytes(&tail.metadata).map_err(|_| damaged())?;
        let Some(sink) = sinks.iter_mut().find(|sink| sink.suits(&note)) else {
            let message = format!(
                "the checkpoint holds records for the output `{}`, which is gone or has another format",
                note.sink
            );
            let fix =
                "put the output back, or start from a savepoint of a running or suspended job";
            return Err(Failure::new(Code::STATE_MISMATCH, message).fix(fix).fatal());
        };
        sink.adopt(note, |file| restored.copy_tail(snapshot, &tail.name, file, cancelled))?;
    }
    Ok(())
}
