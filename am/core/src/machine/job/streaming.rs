//! Where a job and its checkpoints meet.

use super::super::stream::Leave;
use super::super::{Context, OutputEvent, StreamEvent};
use super::{Job, State, StopRecord};
use crate::{Ending, limits};
use heddle_proto::{Failure, status};

impl Job {
    pub(super) fn stream_event(&mut self, event: StreamEvent, cx: &mut Context) {
        if let StreamEvent::Published { output, settled: true, .. } = event {
            self.commits.set_decided(output);
        }
        if let Some(stream) = &mut self.stream {
            stream.handle(event, cx);
            if !self.upgrades.is_under_way() && stream.take_shutdown() {
                self.suspend_itself(cx);
            }
        }
    }

    pub(super) fn go_on_streaming(&mut self, cx: &mut Context) {
        let is_running = matches!(self.state, State::Running | State::Committing);
        let is_live = is_running || self.state == State::Restarting;
        // A cancel on its way to the journal holds back every decision.
        let to_decide = self.stop_record == StopRecord::Absent;
        let may_run = is_running && to_decide && !self.is_paused();
        let to_finish = self.unfinished.is_empty();
        let (to_start, to_hurry) =
            (may_run && self.outputs_unready == 0, self.upgrades.is_on_trial());
        let avoided = &self.troubles.blacklisted;
        let leave = Leave { to_start, to_decide, to_finish, to_hurry, avoided };
        let is_paused = self.is_paused() || self.ending.is_some();
        let Some(stream) = &mut self.stream else { return };
        stream.keep_slots(self.upgrades.is_under_way(), is_paused, cx);
        stream.go_on(leave, self.restarts.count, cx);
        // A commit that an earlier AM left comes first.
        if is_live && !stream.is_busy() && !stream.is_over() && std::mem::take(&mut self.owes_setup)
        {
            for (output, planned) in (0..).zip(&cx.layout.plan.outputs) {
                let continuing = stream.has_written(&planned.path);
                cx.tell_output(output, OutputEvent::SetupStream { continuing });
            }
        }
        if may_run && to_finish {
            let is_done = stream.is_over() && self.outputs_unsettled == 0;
            self.state =
                if is_done { State::Ended(status::State::Succeeded) } else { State::Committing };
        }
    }

    /// More have failed in a row than the job tolerates.
    pub(super) fn checkpoints_failed(&mut self, failure: Failure, cx: &mut Context) {
        if self.state == State::Restarting || self.is_paused() || self.falls_back(&failure, cx) {
            return;
        }
        let completed = self.stream.as_ref().map_or(0, |stream| stream.completed());
        let (since, failovers) = self.checkpoint_failovers;
        let failovers = if since == completed { failovers + 1 } else { 1 };
        self.checkpoint_failovers = (completed, failovers);
        let strategy = cx.layout.plan.policy.restart;
        let may_restart = strategy.is_some() || failovers <= limits::CHECKPOINT_FAILOVERS;
        let admit = || self.restarts.admit(strategy, cx.job, cx.now_ms);
        match (may_restart && self.state == State::Running).then(admit).flatten() {
            Some(delay_ms) => {
                cx.warn(failure);
                self.restart(delay_ms, cx);
            }
            None => self.stop(Ending::Failed(failure), cx),
        }
    }
}
