//! A streaming job's checkpoints, one at a time: triggered, answered, prepared, journaled, committed.
//!
//! It is part of the job's machine, because a checkpoint and a stop must agree on which came first.

mod cast;
mod event;
mod fit;
mod log;
mod moving;
mod placer;
mod restoring;
mod splits;
mod whereabouts;

use super::output::Round;
use super::{Context, JobEvent, Layout, OutputEvent, RegionEvent, TaskEvent};
use crate::api::{Purpose, Subject};
use crate::ledger::StreamPast;
use crate::{Effect, Fact, RequestId, Sweep, Taken, limits};
use cast::Cast;
pub(super) use cast::Slot;
pub(crate) use event::StreamEvent;
pub(crate) use fit::{check_fit, rescaled};
use heddle_proto::control::{StagedFile, ToWorker};
use heddle_proto::plan::{OutputId, SHORTEST_PERIOD_MS, StreamPolicy};
use heddle_proto::status::{CheckpointState, StreamStatus};
use heddle_proto::stream::{Barrier, Checkpoint, CheckpointId, ToStream, Wish};
use heddle_proto::{Code, Failure, JobId, VertexId, WorkerId};
use log::Log;
use placer::Placer;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What the state of the job allows.
#[derive(Clone, Copy)]
pub(super) struct Leave<'a> {
    pub(super) to_start: bool,
    pub(super) to_decide: bool,
    /// Every vertex has succeeded.
    pub(super) to_finish: bool,
    /// The job's plan is on trial, which its first checkpoint ends.
    pub(super) to_hurry: bool,
    /// The workers that nothing may move to.
    pub(super) avoided: &'a [WorkerId],
}

enum Phase {
    Idle,
    /// The journal must hear of the next id first.
    Numbering,
    Pending {
        id: CheckpointId,
        last: bool,
        deadline_ms: u64,
    },
    Preparing {
        taken: Box<Taken>,
        calls: usize,
        failure: Option<Failure>,
    },
    Recording(Arc<Taken>),
    Committing {
        calls: usize,
        succeeded: bool,
    },
    /// No checkpoint will follow.
    Over,
}

/// Those who wait for a checkpoint that closes every file.
#[derive(Default)]
struct Wishes {
    commit: bool,
    saves: Vec<RequestId>,
    /// Or an upgrade.
    suspension: bool,
    /// Slots are ready to move.
    switch: bool,
}

pub(crate) struct Coordinator {
    policy: StreamPolicy,
    past: StreamPast,
    cast: Cast,
    phase: Phase,
    next_id: CheckpointId,
    /// For the next checkpoint, and for the one that is being taken.
    wishes: Wishes,
    serving: Wishes,
    /// The tasks that have asked for a shutdown.
    stoppers: BTreeSet<(VertexId, u32)>,
    due: bool,
    /// Not even a wish starts a checkpoint before the next is due.
    backing_off: bool,
    was_whole: bool,
    /// Of the latest checkpoint.
    started_at_ms: u64,
    /// A processor has asked for the next too soon after that.
    puts_off_wish: bool,
    /// Each names the one timer of its kind that counts.
    due_at_ms: Option<u64>,
    overdue_at_ms: Option<u64>,
    failures_in_a_row: u32,
    halted: bool,
    /// How many vertices have been told that a checkpoint holds their state.
    announced: usize,
    /// How many listings the journal has yet to answer for.
    unrecorded: usize,
    placer: Placer,
    awaits_holders: bool,
    /// The latest checkpoint is known to have closed every file.
    has_rolled: bool,
    /// Tasks do nothing after this checkpoint until they are told to proceed.
    tasks_halt_at: Option<CheckpointId>,
    log: Log,
}

impl Wishes {
    fn any(&self) -> bool {
        self.commit || self.suspension || self.switch || !self.saves.is_empty()
    }
}

impl Coordinator {
    /// Absent for a batch job.
    pub(super) fn new(layout: &Layout, past: StreamPast, next_id: CheckpointId) -> Option<Self> {
        Some(Self {
            policy: layout.plan.stream?,
            cast: Cast::new(layout, past.latest()),
            past,
            phase: Phase::Idle,
            next_id,
            wishes: Wishes::default(),
            serving: Wishes::default(),
            stoppers: BTreeSet::new(),
            due: false,
            backing_off: false,
            was_whole: false,
            started_at_ms: 0,
            puts_off_wish: false,
            due_at_ms: None,
            overdue_at_ms: None,
            failures_in_a_row: 0,
            halted: false,
            announced: 0,
            unrecorded: 0,
            placer: Placer::default(),
            awaits_holders: false,
            has_rolled: false,
            tasks_halt_at: None,
            log: Log::default(),
        })
    }

    /// For the job as it is resumed or upgraded.
    pub(super) fn successor(self, layout: &Layout) -> Option<Self> {
        let (log, unrecorded) = (self.log, self.unrecorded);
        let wishes = Wishes { saves: self.wishes.saves, ..Wishes::default() };
        let placer = self.placer.successor();
        Some(Self {
            log,
            unrecorded,
            wishes,
            placer,
            ..Self::new(layout, self.past, self.next_id)?
        })
    }

    /// Tells the vertices what they start from, and repeats a commit that may have been cut off.
    pub(super) fn begin(&mut self, cx: &mut Context) {
        self.announce_saved(cx);
        self.recall_listings(cx);
        match self.past.committing.clone() {
            Some(taken) => self.commit(&taken, cx),
            None if self.past.is_over => self.phase = Phase::Over,
            None => {}
        }
    }

    /// Whether it is still open what the next restore starts from.
    pub(super) fn is_unsettled(&self) -> bool {
        self.is_completing() || self.unrecorded > 0 || self.awaits_holders
    }

    fn is_completing(&self) -> bool {
        matches!(self.phase, Phase::Preparing { .. } | Phase::Recording(_))
    }

    /// Whether an output is, or may soon be, in the hands of its committer.
    pub(super) fn is_busy(&self) -> bool {
        self.is_completing() || matches!(self.phase, Phase::Committing { .. })
    }

    /// Whether a checkpoint has gone to the journal, and is not yet committed.
    pub(super) fn has_decided(&self) -> bool {
        matches!(self.phase, Phase::Recording(_) | Phase::Committing { .. })
    }

    /// Whether the job's last checkpoint has gone to the journal.
    pub(super) fn has_decided_last(&self) -> bool {
        self.past.is_over || matches!(&self.phase, Phase::Recording(taken) if taken.last)
    }

    pub(super) fn is_over(&self) -> bool {
        self.past.is_over && !self.is_busy()
    }

    /// Whether some checkpoint has committed files to the output's path.
    pub(super) fn has_written(&self, path: &str) -> bool {
        self.past.retained.last().is_some_and(|it| it.outputs.iter().any(|output| output == path))
    }

    pub(super) fn may_have_open_files(&self) -> bool {
        !self.has_rolled && self.past.latest().is_some()
    }

    pub(crate) fn retained(&self) -> &[Arc<Checkpoint>] {
        &self.past.retained
    }

    pub(super) fn completed(&self) -> u64 {
        self.past.totals.completed_checkpoints
    }

    pub(super) fn wish_to_save(&mut self, request: RequestId) {
        self.wishes.saves.push(request);
    }

    pub(super) fn wish_to_suspend(&mut self) {
        self.wishes.suspension = self.cast.is_whole();
    }

    /// Not until every task runs, for without a checkpoint the job would come to the same wish again.
    pub(super) fn take_shutdown(&mut self) -> bool {
        self.cast.is_whole() && !std::mem::take(&mut self.stoppers).is_empty()
    }

    pub(super) fn delays_suspension(&self) -> bool {
        self.wishes.suspension || self.serving.suspension
    }

    /// For a job that takes no more checkpoints for now.
    pub(super) fn take_saves(&mut self) -> Vec<RequestId> {
        self.serving.saves.drain(..).chain(self.wishes.saves.drain(..)).collect()
    }

    /// A checkpoint that has gone to the journal is still committed.
    pub(super) fn halt(&mut self, cx: &mut Context) {
        self.halted = true;
        if matches!(self.phase, Phase::Pending { .. } | Phase::Preparing { .. }) {
            self.give_up(CheckpointState::Aborted, "the job stopped".to_owned(), cx);
        }
    }

    pub(super) fn handle(&mut self, event: StreamEvent, cx: &mut Context) {
        match event {
            StreamEvent::Sized(vertex, tasks) => self.cast.size(vertex, tasks),
            StreamEvent::Listed(vertex, splits) => {
                self.record_listing(vertex, &splits, cx);
                self.cast.list(vertex, splits, cx);
            }
            StreamEvent::ListingRecorded(result) => {
                self.unrecorded -= 1;
                match result {
                    Ok(()) => cx.tell_regions(RegionEvent::CheckpointOver),
                    Err(failure) => cx.fail_job(failure.within("recording an input's splits")),
                }
            }
            StreamEvent::Launched(attempt, worker) => {
                self.log.restored_from = self.past.latest().map(|checkpoint| checkpoint.id);
                self.cast.seat(attempt, worker);
                self.launched(attempt, worker, cx.layout);
            }
            StreamEvent::Roster(roster) => self.placer.hear(&roster, cx),
            StreamEvent::Holds(worker, holdings) => self.holds(worker, &holdings, cx),
            StreamEvent::HoldersAwaited => {
                self.awaits_holders = false;
                cx.tell_regions(RegionEvent::CheckpointOver);
            }
            StreamEvent::ReviewPlacement => self.placer.wake(),
            StreamEvent::Proceed(checkpoint) => Self::proceed(checkpoint, cx),
            StreamEvent::Ready(vertex, task) => self.cast.ready(vertex, task),
            StreamEvent::Wished(_, _, Wish::Commit) => self.wish_to_commit(cx),
            StreamEvent::WishDue => self.wishes.commit |= std::mem::take(&mut self.puts_off_wish),
            StreamEvent::Wished(vertex, task, Wish::Shutdown) => {
                self.stoppers.insert((vertex, task));
            }
            StreamEvent::Finished(vertex, task, last) => {
                self.cast.finish(vertex, task, *last);
                self.check_size(cx);
            }
            StreamEvent::Left(vertex, task) => {
                self.stoppers.remove(&(vertex, task));
                self.wishes.suspension = false;
                if matches!(self.phase, Phase::Pending { .. }) {
                    let reason = format!("task {} stopped", cast::name(vertex, task, cx.layout));
                    self.give_up(CheckpointState::Aborted, reason, cx);
                }
                self.cast.unseat(vertex, task);
            }
            StreamEvent::Answered { vertex, task, checkpoint, result } => {
                if !matches!(self.phase, Phase::Pending { id, .. } if id == checkpoint) {
                    return;
                }
                match *result {
                    Ok(snapshot) => {
                        self.cast.answer(vertex, task, *snapshot);
                        self.check_size(cx);
                    }
                    Err(failure) => {
                        let place = format!("task {}", cast::name(vertex, task, cx.layout));
                        self.fail(failure.within(place), cx);
                    }
                }
            }

            StreamEvent::Due(at_ms) => {
                if self.due_at_ms.take_if(|set_ms| *set_ms == at_ms).is_some() {
                    (self.due, self.backing_off) = (true, false);
                }
            }
            StreamEvent::Overdue(at_ms) => {
                if self.overdue_at_ms.take_if(|set_ms| *set_ms == at_ms).is_some() {
                    self.watch_deadline(at_ms.max(cx.now_ms), cx);
                }
            }
            StreamEvent::Numbered(result) => self.numbered(result, cx),
            StreamEvent::Prepared(result) => {
                if let Phase::Preparing { taken, calls, failure } = &mut self.phase {
                    *calls -= 1;
                    match *result {
                        Ok(decision) => taken.decisions.push(decision),
                        Err(problem) => _ = failure.get_or_insert(problem),
                    }
                }
            }
            StreamEvent::Recorded(result) => self.recorded(result, cx),
            StreamEvent::Published { succeeded: this, .. } => {
                if let Phase::Committing { calls, succeeded } = &mut self.phase {
                    (*calls, *succeeded) = (*calls - 1, *succeeded && this);
                }
            }
        }
    }

    /// Takes every step that is possible now. `restarts` is the job's count of them.
    pub(super) fn go_on(&mut self, leave: Leave, restarts: u32, cx: &mut Context) {
        self.past.totals.restarts = restarts;
        // Otherwise a task that fails soon after each start could be forgiven for ever.
        let is_whole = self.cast.is_whole();
        if !std::mem::replace(&mut self.was_whole, is_whole) && is_whole {
            let most_ms = if leave.to_hurry { limits::TRIAL_MS } else { u64::MAX };
            self.set_due(self.policy.interval_ms.min(most_ms), cx);
        }
        let mut is_switching = false;
        if let Phase::Committing { calls: 0, succeeded } = self.phase {
            is_switching = self.serving.switch || self.serving.suspension;
            self.committed(succeeded, cx);
        }
        // Its tasks are about to be stopped, or else it hears of their proceeding next.
        if is_switching {
            return;
        }
        if leave.to_start {
            self.place(leave.avoided, cx);
        }
        let is_wanted = self.due || ((self.wishes.any() || leave.to_finish) && !self.backing_off);
        if matches!(self.phase, Phase::Idle) && is_wanted && is_whole && leave.to_start {
            self.start(leave.to_finish, cx);
        }
        if let Phase::Pending { id, last, .. } = self.phase
            && self.cast.has_answered()
        {
            self.prepare(id, last, cx);
        }
        match &mut self.phase {
            Phase::Preparing { calls: 0, failure: failure @ Some(_), .. } => {
                failure.take().into_iter().for_each(|failure| self.fail(failure, cx));
            }
            Phase::Preparing { calls: 0, taken, .. } if leave.to_decide => {
                taken.decisions.sort_by_key(|decision| decision.output);
                taken.totals = self.past.totals;
                taken.totals.completed_checkpoints += 1;
                let taken = Arc::new(Taken::clone(taken));
                self.phase = Phase::Recording(taken.clone());
                cx.journal(Subject::Checkpoint, Fact::Checkpointed { job: cx.job, taken });
            }
            Phase::Idle
            | Phase::Numbering
            | Phase::Pending { .. }
            | Phase::Preparing { .. }
            | Phase::Recording(_)
            | Phase::Committing { .. }
            | Phase::Over => {}
        }
    }

    /// A tenant's processors get checkpoints no faster than its plan could.
    fn wish_to_commit(&mut self, cx: &mut Context) {
        let left_ms = (self.started_at_ms + SHORTEST_PERIOD_MS).saturating_sub(cx.now_ms);
        if left_ms == 0 || cx.layout.plan.owner.is_none() {
            self.wishes.commit = true;
        } else if !std::mem::replace(&mut self.puts_off_wish, true) {
            cx.start_timer(left_ms.min(SHORTEST_PERIOD_MS), Purpose::WishDue);
        }
    }

    /// A checkpoint that is too large must not complete, as it would then be kept.
    fn check_size(&mut self, cx: &mut Context) {
        let what = "one checkpoint's splits, positions, counters, accumulators and file names";
        if let Err(excess) = cx.layout.check_kept(what, self.cast.footprint, self.policy.retained) {
            match matches!(self.phase, Phase::Pending { .. }) {
                true => self.fail(excess, cx),
                false => cx.fail_job(excess),
            }
        }
    }

    fn set_due(&mut self, after_ms: u64, cx: &mut Context) {
        self.due = false;
        let at_ms = *self.due_at_ms.insert(cx.now_ms + after_ms);
        cx.start_timer(after_ms, Purpose::CheckpointDue(at_ms));
    }

    fn start(&mut self, last: bool, cx: &mut Context) {
        let id = self.next_id;
        if id > self.past.numbered {
            self.phase = Phase::Numbering;
            return cx.journal(Subject::Number, Fact::Numbered { job: cx.job, id });
        }
        (self.next_id, self.started_at_ms) = (id + 1, cx.now_ms);
        self.serving = std::mem::take(&mut self.wishes);
        self.set_due(self.policy.interval_ms, cx);
        self.log.open(id, cx.now_ms);
        self.cast.ask();
        self.phase = Phase::Pending { id, last, deadline_ms: cx.now_ms + self.policy.timeout_ms };
        if !self.cast.has_answered() {
            let (roll, halt) = (self.serving.any(), self.serving.suspension || self.serving.switch);
            self.tasks_halt_at = halt.then_some(id);
            tell_workers(ToStream::Trigger(Barrier { checkpoint: id, roll, halt }), cx);
            self.watch_deadline(cx.now_ms, cx);
        }
    }

    fn numbered(&mut self, result: Result<(), Box<Failure>>, cx: &mut Context) {
        if matches!(self.phase, Phase::Numbering) {
            self.phase = Phase::Idle;
            match result {
                Ok(()) => self.past.numbered = self.next_id,
                Err(failure) => self.fail(failure.within("recording a checkpoint's number"), cx),
            }
        }
    }

    /// One timer serves many checkpoints, most of which complete long before it is due.
    fn watch_deadline(&mut self, now_ms: u64, cx: &mut Context) {
        let Phase::Pending { id, deadline_ms, .. } = self.phase else { return };
        if now_ms >= deadline_ms {
            let late = self.cast.awaited(cx.layout).unwrap_or_default();
            let seconds = self.policy.timeout_ms as f64 / 1e3;
            let message = format!("task {late} did not answer checkpoint {id} within {seconds} s");
            let fix =
                "see what holds that task up in `heddle logs`, or raise `timeout` in `[stream]`";
            let failure = Failure::new(Code::CHECKPOINT, message).fix(fix);
            // Starting again would not end an outage, and would repeat messages.
            if self.cast.awaits_a_topic(cx.layout) {
                return self.set_back(failure.within("perhaps waiting for Kafka"), 0, cx);
            }
            self.fail(failure, cx);
        } else if self.overdue_at_ms.is_none() {
            self.overdue_at_ms = Some(deadline_ms);
            cx.start_timer(deadline_ms - now_ms, Purpose::CheckpointOverdue(deadline_ms));
        }
    }

    fn prepare(&mut self, id: CheckpointId, last: bool, cx: &mut Context) {
        let plan = &cx.layout.plan;
        self.log.answered(&self.cast, cx);
        let (vertices, staged) = self.cast.draft(id, cx.layout);
        let mut files = BTreeMap::<OutputId, Vec<StagedFile>>::new();
        files.extend((0..plan.outputs.len() as u32).filter(|_| last).map(|id| (id, Vec::new())));
        staged.into_iter().for_each(|(output, file)| files.entry(output).or_default().push(file));
        let earlier = self.past.retained.last().into_iter().flat_map(|it| &it.outputs);
        let written = files.keys().map(|&output| &plan.output(output).path).chain(earlier);
        let checkpoint = Arc::new(Checkpoint {
            id,
            job_name: plan.name.clone(),
            taken_at_ms: cx.now_ms,
            key_groups: self.policy.key_groups,
            vertices,
            outputs: BTreeSet::from_iter(written).into_iter().cloned().collect(),
        });
        super::dead_letters::check_all(&checkpoint, cx);
        let taken =
            Box::new(Taken { checkpoint, decisions: Vec::new(), last, totals: self.past.totals });
        let calls = files.len();
        for (output, files) in files {
            cx.tell_output(
                output,
                OutputEvent::PrepareRound(self.round(&taken, output, cx), files),
            );
        }
        self.phase = Phase::Preparing { taken, calls, failure: None };
    }

    fn round(&self, taken: &Taken, output: OutputId, cx: &Context) -> Round {
        let continuing = self.has_written(&cx.layout.plan.output(output).path);
        Round { checkpoint: taken.checkpoint.id, last: taken.last, continuing }
    }

    fn recorded(&mut self, result: Result<(), Box<Failure>>, cx: &mut Context) {
        let Phase::Recording(taken) = &self.phase else { return };
        let taken = taken.clone();
        if let Err(failure) = result {
            return self.fail(failure.within("recording a checkpoint"), cx);
        }
        // Until now the checkpoint before it says which outputs have been written.
        self.commit(&taken, cx);
        let totals = self.past.totals;
        self.past.complete(taken.clone(), &cx.layout.plan);
        self.past.totals.restarts = totals.restarts;
        (self.failures_in_a_row, self.has_rolled) = (0, self.serving.any());
        self.log.close(CheckpointState::Completed, None, cx.now_ms);
        self.cast.adopt(&taken.checkpoint);
        self.announce_saved(cx);
        for (vertex, task) in self.cast.take_restarted() {
            cx.tell_task(vertex, task, TaskEvent::Forgive);
        }
        cx.tell_regions(RegionEvent::CheckpointOver);
    }

    fn commit(&mut self, taken: &Taken, cx: &mut Context) {
        for decision in &taken.decisions {
            let round = self.round(taken, decision.output, cx);
            cx.tell_output(
                decision.output,
                OutputEvent::CommitRound(round, Box::new(decision.clone())),
            );
        }
        self.phase = Phase::Committing { calls: taken.decisions.len(), succeeded: true };
    }

    fn committed(&mut self, succeeded: bool, cx: &mut Context) {
        let job = cx.job;
        self.phase = if succeeded && !self.past.is_over { Phase::Idle } else { Phase::Over };
        self.release_halted(cx);
        if !succeeded {
            return;
        }
        if self.past.committing.is_some() {
            cx.journal_aside(Fact::CheckpointCommitted { job });
            self.past.commit(&cx.layout.plan);
        }
        let Some(checkpoint) = self.past.retained.last().cloned() else { return };
        tell_workers(ToStream::Completed(checkpoint.id), cx);
        acknowledge(&checkpoint, cx);
        self.switch(cx);
        for request in std::mem::take(&mut self.serving).saves {
            cx.out.effects.push(Effect::Save { request, job, checkpoint: checkpoint.clone() });
        }
        let (retained, spared) = (self.past.retained.clone(), self.cast.files_of_finished());
        cx.out.effects.push(Effect::Sweep(Sweep { job, retained, spared, up_to: checkpoint.id }));
    }

    fn fail(&mut self, failure: Failure, cx: &mut Context) {
        self.set_back(failure, 1, cx);
    }

    /// It counts as `weight` of the failures that are tolerated.
    fn set_back(&mut self, failure: Failure, weight: u32, cx: &mut Context) {
        let refused = std::mem::take(&mut self.serving.saves).into_iter();
        refused.for_each(|request| cx.out.reply(request, Err(failure.clone())));
        self.wishes.suspension = false;
        let reason = [failure.message.as_str()]
            .into_iter()
            .chain(failure.context.iter().map(String::as_str));
        self.give_up(CheckpointState::Failed, Vec::from_iter(reason).join(", at "), cx);
        self.past.totals.failed_checkpoints += 1;
        self.failures_in_a_row += weight;
        if self.wishes.any() || self.cast.has_finished() {
            self.backing_off = true;
            self.set_due(self.policy.interval_ms.min(limits::CHECKPOINT_RETRY_MS), cx);
        } else {
            self.set_due(self.policy.interval_ms, cx);
        }
        if failure.fatal {
            cx.fail_job(failure);
        } else if self.failures_in_a_row > self.policy.tolerated_failures {
            let place = match std::mem::take(&mut self.failures_in_a_row) {
                1 => "a checkpoint".to_owned(),
                count => format!("the last of {count} checkpoints that failed in a row"),
            };
            cx.tell_job(JobEvent::CheckpointsFailed(Box::new(failure.within(place))));
        } else {
            cx.warn(failure.within("a checkpoint, which will be tried again"));
        }
    }

    fn give_up(&mut self, state: CheckpointState, reason: String, cx: &mut Context) {
        if matches!(self.phase, Phase::Pending { .. }) {
            self.log.answered(&self.cast, cx);
            tell_workers(ToStream::Aborted(self.next_id - 1), cx);
        }
        if self.is_completing() {
            cx.tell_regions(RegionEvent::CheckpointOver);
        }
        self.release_halted(cx);
        self.log.close(state, Some(reason), cx.now_ms);
        self.wishes.commit |= self.serving.commit;
        self.wishes.saves.append(&mut std::mem::take(&mut self.serving).saves);
        self.phase = if self.halted { Phase::Over } else { Phase::Idle };
    }

    pub(crate) fn status(&self, layout: &Layout) -> StreamStatus {
        let mut checkpoints = self.log.entries();
        if let (Phase::Pending { .. }, Some(pending)) = (&self.phase, checkpoints.last_mut()) {
            pending.slowest_task = self.cast.awaited(layout);
        }
        StreamStatus {
            completed_checkpoints: self.past.totals.completed_checkpoints,
            failed_checkpoints: self.past.totals.failed_checkpoints,
            committing: self.past.committing.as_ref().map(|taken| taken.checkpoint.id),
            restored_from: self.log.restored_from,
            retained: self.past.retained.iter().map(|checkpoint| checkpoint.id).collect(),
            checkpoints,
            standbys: self.placer.status(&self.cast, self.latest_id(), layout),
            warnings: self.placer.warnings.clone(),
            upgrade_failure: None,
        }
    }
}

fn tell_workers(message: ToStream, cx: &mut Context) {
    cx.links.send_to_all(&ToWorker::Stream { job: cx.job, message }, cx.out);
}

/// Has Kafka told how far its topics have been read. A loss is made up for by the next checkpoint.
fn acknowledge(checkpoint: &Checkpoint, cx: &mut Context) {
    for (vertex, planned) in (0..).zip(&cx.layout.plan.vertices) {
        if planned.kafka_input().is_some()
            && let Some(state) = checkpoint.vertices.iter().find(|it| it.name == planned.name)
        {
            let splits = state.tasks.iter().flat_map(|task| &task.splits).cloned().collect();
            let message = ToStream::Acknowledge { vertex, splits };
            cx.links.send_to_one(ToWorker::Stream { job: cx.job, message }, cx.out);
        }
    }
}

/// The answer to a request to save a job that is not running.
pub(crate) fn save_latest(request: RequestId, job: JobId, retained: &[Arc<Checkpoint>]) -> Effect {
    match retained.last().cloned() {
        Some(checkpoint) => Effect::Save { request, job, checkpoint },
        None => {
            let refusal = Failure::new(Code::WRONG_STATE, format!("job {job} has no checkpoint"));
            let fix = "only a streaming job takes checkpoints, and only while all its tasks run";
            Effect::Reply { request, result: Err(refusal.fix(fix)) }
        }
    }
}
