//! The latest checkpoints, as users see them.

use super::super::Context;
use super::cast::Cast;
use crate::{limits, vet};
use heddle_proto::status::{CheckpointState, CheckpointStatus};
use heddle_proto::stream::CheckpointId;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Log {
    entries: VecDeque<CheckpointStatus>,
    pub(super) restored_from: Option<CheckpointId>,
}

impl Log {
    pub(super) fn open(&mut self, id: CheckpointId, now_ms: u64) {
        if self.entries.len() == limits::CHECKPOINTS_SHOWN {
            self.entries.pop_front();
        }
        self.entries.push_back(CheckpointStatus {
            id,
            state: CheckpointState::Pending,
            started_at_ms: now_ms,
            duration_ms: None,
            written_bytes: 0,
            total_bytes: 0,
            alignment_ms: 0,
            slowest_task: None,
            reason: None,
        });
    }

    /// No more answers will be taken.
    pub(super) fn answered(&mut self, cast: &Cast, cx: &Context) {
        let Some(entry) = self.pending() else { return };
        entry.slowest_task = cast.slowest(cx.layout);
        for (snapshot, is_new) in cast.shares() {
            let sizes = snapshot.files.iter().map(|file| file.size);
            entry.total_bytes = sizes.fold(entry.total_bytes, u64::saturating_add);
            if is_new {
                entry.written_bytes = entry.written_bytes.saturating_add(snapshot.written_bytes);
                entry.alignment_ms = entry.alignment_ms.max(snapshot.alignment_ms);
            }
        }
    }

    pub(super) fn close(
        &mut self,
        state: CheckpointState,
        mut reason: Option<String>,
        now_ms: u64,
    ) {
        let Some(entry) = self.pending() else { return };
        reason.iter_mut().for_each(|reason| vet::shorten(reason, limits::REASON_BYTES));
        entry.duration_ms = Some(now_ms.saturating_sub(entry.started_at_ms));
        (entry.state, entry.reason) = (state, reason);
    }

    pub(super) fn entries(&self) -> Vec<CheckpointStatus> {
        self.entries.iter().cloned().collect()
    }

    fn pending(&mut self) -> Option<&mut CheckpointStatus> {
        self.entries.back_mut().filter(|entry| entry.state == CheckpointState::Pending)
    }
}
