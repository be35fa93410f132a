//! Where checkpoints meet the placing of state: wishes for slots, and moves at a checkpoint.

use super::super::{Context, JobEvent, Layout, RegionEvent};
use super::{Coordinator, Phase, Slot, StreamEvent, tell_workers};
use crate::api::Purpose;
use crate::event::InJob;
use crate::limits;
use heddle_proto::plan::JobPlan;
use heddle_proto::stream::{CheckpointId, Holding, ToStream};
use heddle_proto::{AttemptId, Code, Failure, WorkerId};

impl Coordinator {
    pub(crate) fn wishes(&self, slot: Slot, layout: &Layout) -> Vec<WorkerId> {
        self.placer.whereabouts.holders(self.cast.parts(slot, layout))
    }

    pub(super) fn latest_id(&self) -> CheckpointId {
        self.past.latest().map_or(0, |checkpoint| checkpoint.id)
    }

    pub(super) fn launched(&mut self, attempt: AttemptId, worker: WorkerId, layout: &Layout) {
        let slot = (layout.gangs.index_of(attempt.task.vertex), attempt.task.index);
        let own = self.cast.parts(slot, layout).find(|part| part.vertex == attempt.task.vertex);
        let latest = self.latest_id();
        own.into_iter().for_each(|part| self.placer.whereabouts.settle(&part, worker, latest));
        self.placer.launched(slot, worker);
    }

    pub(super) fn holds(&mut self, worker: WorkerId, holdings: &[Holding], cx: &mut Context) {
        holdings.iter().for_each(|holding| self.placer.holds(worker, holding, &self.cast, cx));
        if !self.cast.is_whole() {
            self.awaits_holders = self.awaits_holders && !self.has_every_copy(cx.layout);
            cx.tell_regions(RegionEvent::StateFound);
        }
    }

    /// Under a new AM, the workers that have the state get about as long to come back as it would
    /// take to read it.
    pub(crate) fn await_holders(&mut self, cx: &mut Context) {
        let files = self.past.latest().into_iter().flat_map(|checkpoint| checkpoint.files());
        let bytes = files.fold(0_u64, |bytes, file| bytes.saturating_add(file.size));
        let wait_ms = (bytes / limits::RESTORED_BYTES_PER_MS).min(cx.config.reattach_ms);
        self.awaits_holders = wait_ms > 0;
        if self.awaits_holders {
            cx.start_timer(wait_ms, Purpose::HoldersAwaited);
        }
    }

    fn has_every_copy(&self, layout: &Layout) -> bool {
        self.cast.members.iter().all(|(&vertex, member)| {
            let tasks = member.saved.as_ref().map_or(0, Vec::len) as u32;
            let name = &layout.plan.vertex(vertex).name;
            (0..tasks).all(|task| self.placer.whereabouts.has_copy(name, tasks, task))
        })
    }

    pub(crate) fn keep_slots(&mut self, is_upgrading: bool, is_paused: bool, cx: &mut Context) {
        self.placer.follow_upgrade(is_upgrading, &self.cast, cx);
        if is_paused {
            self.placer.give_up_slots(cx);
        }
    }

    /// For a job that may run.
    pub(super) fn place(&mut self, avoided: &[WorkerId], cx: &mut Context) {
        let is_whole = self.cast.is_whole();
        if is_whole {
            self.placer.review(&self.cast, self.next_id, avoided, cx);
            let is_idle = matches!(self.phase, Phase::Idle);
            self.wishes.commit |= is_idle && self.placer.wants_checkpoint_after(self.latest_id());
            self.placer.assign(&self.cast, self.latest_id(), cx);
        }
        self.wishes.switch = is_whole && self.placer.is_ready_to_switch(&self.cast, cx);
    }

    /// The checkpoint that is being served has been committed.
    pub(super) fn switch(&mut self, cx: &mut Context) {
        let latest = self.latest_id();
        self.placer.committed(latest, &self.cast, cx);
        if self.cast.is_whole() && !self.halted {
            self.placer.assign(&self.cast, latest, cx);
            if self.serving.switch && !self.serving.suspension {
                cx.tell_regions(RegionEvent::Move(self.placer.switch(latest, &self.cast, cx)));
            }
        }
    }

    /// Tasks that halted go on only once those that are to be stopped have been told so.
    pub(super) fn release_halted(&mut self, cx: &mut Context) {
        if let Some(checkpoint) = self.tasks_halt_at.take() {
            cx.review_at_rest(InJob::Job(JobEvent::Stream(StreamEvent::Proceed(checkpoint))));
        }
    }

    pub(super) fn proceed(checkpoint: CheckpointId, cx: &mut Context) {
        tell_workers(ToStream::Proceed(checkpoint), cx);
    }

    /// Refuses a plan whose tasks could not all run, even in the slots that the job has now.
    pub(crate) fn check_room(&self, plan: &JobPlan) -> Result<(), Failure> {
        let mut sized = plan.clone();
        let saved = self.past.latest().map_or(&[][..], |checkpoint| &checkpoint.vertices);
        for (id, vertex) in (0..).zip(&mut sized.vertices) {
            let mut edges = plan.edges_into(id).map(|(_, edge)| edge.route);
            if !edges.any(|route| route == heddle_proto::plan::Route::Forward) {
                let state = saved.iter().find(|state| state.name == vertex.name);
                vertex.parallelism = vertex.parallelism.or(state.map(|it| it.tasks.len() as u32));
            }
        }
        let (needed, room) = (sized.slots_needed(), self.placer.room());
        if needed <= room {
            return Ok(());
        }
        let message =
            format!("the new plan needs {needed} slots at once, and the cluster has {room} for it");
        Err(Failure::new(Code::NO_SLOTS, message).fix("add workers, or lower its `parallelism`"))
    }
}
