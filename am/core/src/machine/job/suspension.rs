//! How a job is suspended and resumed. Its other states go on beneath a suspension.

use super::super::stream::{check_fit, rescaled, save_latest};
use super::super::{Context, Layout, OutputEvent, VertexEvent};
use super::{Job, Recorded, State, StopRecord, has_ended, raise_version, tell_vertices, too_late};
use crate::api::Subject;
use crate::event::InJob;
use crate::{Fact, RequestId};
use heddle_proto::plan::JobPlan;
use heddle_proto::status;
use heddle_proto::stream::Rescale;
use heddle_proto::{Code, Failure};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) struct Resumption {
    pub(crate) request: RequestId,
    pub(crate) plan: Option<Arc<JobPlan>>,
    pub(crate) rescale: Vec<Rescale>,
    pub(crate) drop_state: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// A checkpoint is being taken for it.
    Saving,
    Pausing {
        busy_vertices: usize,
        recorded: bool,
    },
    Suspended,
    /// The journal has been told that it is over.
    Resuming,
}

pub(super) struct Suspension {
    stage: Stage,
    requests: Vec<RequestId>,
}

impl Suspension {
    pub(super) fn state(&self) -> status::State {
        match self.stage {
            Stage::Saving | Stage::Pausing { .. } => status::State::Suspending,
            Stage::Suspended | Stage::Resuming => status::State::Suspended,
        }
    }

    fn answer(&mut self, result: &Recorded, cx: &mut Context) {
        for request in self.requests.drain(..) {
            cx.out.reply(request, result.clone().map(|()| cx.job).map_err(|failure| *failure));
        }
    }
}

impl Job {
    /// Whether a suspension keeps its tasks from running.
    pub(super) fn is_paused(&self) -> bool {
        self.stage().is_some_and(|stage| stage != Stage::Saving)
    }

    fn stage(&self) -> Option<Stage> {
        self.suspension.as_ref().map(|suspension| suspension.stage)
    }

    /// Refuses for a job that will soon have ended.
    pub(super) fn check_going_on(&self, cx: &Context) -> Result<(), Failure> {
        let is_finishing = self.stream.is_some() || self.commits.all_decided();
        let has_decided = self.stream.as_ref().is_some_and(|stream| stream.has_decided_last());
        if let State::Ended(state) = self.state {
            Err(has_ended(cx.job, state))
        } else if self.state == State::Stopping || self.stop_record != StopRecord::Absent {
            Err(too_late(cx.job, "is stopping"))
        } else if has_decided || (self.state == State::Committing && is_finishing) {
            Err(too_late(cx.job, "is already committing its output"))
        } else {
            Ok(())
        }
    }

    pub(super) fn suspend(&mut self, request: RequestId, cx: &mut Context) {
        if let Err(refusal) = self.check_not_upgrading(cx).and_then(|()| self.check_going_on(cx)) {
            return cx.out.reply(request, Err(refusal));
        }
        match &mut self.suspension {
            Some(Suspension { stage: Stage::Suspended, .. }) => cx.out.reply(request, Ok(cx.job)),
            Some(Suspension { stage: Stage::Resuming, .. }) => {
                cx.out.reply(request, Err(wrong_state("is being resumed", cx).fix("try again")));
            }
            Some(suspension) => suspension.requests.push(request),
            None => self.begin_suspending(vec![request]),
        }
    }

    /// At a processor's wish.
    pub(super) fn suspend_itself(&mut self, cx: &Context) {
        if self.suspension.is_none() && self.check_going_on(cx).is_ok() {
            self.begin_suspending(Vec::new());
        }
    }

    fn begin_suspending(&mut self, requests: Vec<RequestId>) {
        self.stream.iter_mut().for_each(|stream| stream.wish_to_suspend());
        self.suspension = Some(Suspension { stage: Stage::Saving, requests });
    }

    /// For a job that an earlier AM suspended.
    pub(super) fn recover_suspended(&mut self, cx: &mut Context) {
        let stage = pause_vertices(true, cx);
        self.suspension = Some(Suspension { stage, requests: Vec::new() });
    }

    pub(super) fn vertex_paused(&mut self) {
        if let Some(Suspension { stage: Stage::Pausing { busy_vertices, .. }, .. }) =
            &mut self.suspension
        {
            *busy_vertices -= 1;
        }
    }

    pub(super) fn suspension_recorded(&mut self, result: Recorded, cx: &mut Context) {
        let Some(suspension) = &mut self.suspension else { return };
        match (&mut suspension.stage, &result) {
            (Stage::Pausing { recorded, .. }, Ok(())) => *recorded = true,
            (Stage::Resuming, Err(_)) => {
                suspension.answer(&result, cx);
                suspension.stage = Stage::Suspended;
            }
            (Stage::Pausing { .. }, Err(_)) | (Stage::Resuming, Ok(())) => {
                suspension.answer(&result, cx);
                self.suspension = None;
                match self.state == State::Replanned {
                    true => self.start(cx),
                    false => self.start_vertices_if_ready(cx),
                }
            }
            (Stage::Saving | Stage::Suspended, _) => {}
        }
    }

    pub(super) fn go_on_suspending(&mut self, cx: &mut Context) {
        let is_ending = matches!(self.state, State::Stopping | State::Ended(_));
        if is_ending && let Some(mut suspension) = self.suspension.take() {
            suspension.answer(&self.check_going_on(cx).map_err(Box::new), cx);
        }
        let stream = self.stream.as_ref();
        let may_pause =
            self.check_going_on(cx).is_ok() && !stream.is_some_and(|it| it.delays_suspension());
        let is_quiet = !stream.is_some_and(|stream| stream.is_busy());
        if let Some(suspension) = &mut self.suspension {
            if suspension.stage == Stage::Saving && may_pause {
                let version = raise_version(cx);
                cx.journal(Subject::Suspension, Fact::Suspended { job: cx.job, version });
                (suspension.stage, self.pause.delayed) = (pause_vertices(false, cx), false);
            }
            if suspension.stage == (Stage::Pausing { busy_vertices: 0, recorded: true }) && is_quiet
            {
                suspension.stage = Stage::Suspended;
                suspension.answer(&Ok(()), cx);
            }
        }
        let is_at_rest =
            matches!(self.state, State::Ended(_)) || self.stage() == Some(Stage::Suspended);
        if let Some(stream) = self.stream.as_mut().filter(|_| is_at_rest) {
            for request in stream.take_saves() {
                cx.out.effects.push(save_latest(request, cx.job, stream.retained()));
            }
        }
    }

    pub(super) fn save(&mut self, request: RequestId, cx: &mut Context) {
        match &mut self.stream {
            Some(stream) => stream.wish_to_save(request),
            None => cx.out.effects.push(save_latest(request, cx.job, &[])),
        }
    }

    pub(super) fn resume(&mut self, resumption: Resumption, cx: &mut Context) {
        let request = resumption.request;
        match self.plan_to_resume(resumption, cx) {
            Err(refusal) => cx.out.reply(request, Err(refusal)),
            Ok(plan) => {
                cx.journal(Subject::Suspension, Fact::Resumed { job: cx.job, plan: plan.clone() });
                self.suspension =
                    Some(Suspension { stage: Stage::Resuming, requests: vec![request] });
                // At once, since every later fact about a vertex is taken to be of the new plan.
                plan.into_iter().for_each(|plan| cx.tell(InJob::Replan(plan)));
            }
        }
    }

    /// Absent for a batch job, which goes on as it was.
    fn plan_to_resume(
        &self,
        wish: Resumption,
        cx: &Context,
    ) -> Result<Option<Arc<JobPlan>>, Failure> {
        self.check_going_on(cx)?;
        if self.stage() != Some(Stage::Suspended) {
            let fix = format!("`heddle suspend {}` suspends it", cx.job);
            return Err(wrong_state("is not suspended", cx).fix(fix));
        }
        let present = &cx.layout.plan;
        let plan = wish.plan.as_ref().unwrap_or(present);
        let Some(stream) = self.stream.as_ref().filter(|_| plan.stream.is_some()) else {
            if plan == present && wish.rescale.is_empty() {
                return Ok(None);
            }
            let refusal = wrong_state("can change only from one streaming job into another", cx);
            return Err(refusal.fix("resume it as it is, or cancel it and submit the changed job"));
        };
        plan.check()?;
        let plan = rescaled(plan, &wish.rescale)?;
        plan.check()?;
        let paths =
            |plan: &JobPlan| BTreeSet::from_iter(plan.outputs.iter().map(|it| it.path.clone()));
        if paths(&plan) != paths(present) {
            let fix = "keep them, or make a savepoint and start a new job with `--from`";
            return Err(wrong_state("cannot be resumed with other outputs", cx).fix(fix));
        }
        if let Some(latest) = stream.retained().last().filter(|_| !wish.drop_state) {
            check_fit(&plan, latest)?;
        }
        Ok(Some(Arc::new(plan)))
    }

    /// The machine for a streaming job that is being resumed or upgraded, with the plan in `layout`.
    pub(crate) fn successor(self, layout: &Layout) -> Self {
        Self {
            state: State::Replanned,
            stream: self.stream.and_then(|stream| stream.successor(layout)),
            suspension: self.suspension,
            upgrades: self.upgrades,
            stop_record: self.stop_record,
            waiting: self.waiting,
            restarts: self.restarts,
            troubles: self.troubles.successor(),
            ..Self::new(layout)
        }
    }

    /// Its outputs have been set up before, and so must be tidied if it stops.
    pub(super) fn replanned(&mut self, cx: &mut Context) {
        for output in 0..cx.layout.plan.outputs.len() as u32 {
            cx.tell_output(output, OutputEvent::Recover { committed: false });
        }
        self.stream.iter_mut().for_each(|stream| stream.begin(cx));
        if self.suspension.is_none() {
            self.begin_revision(cx);
        }
    }
}

fn pause_vertices(recorded: bool, cx: &mut Context) -> Stage {
    tell_vertices(|| VertexEvent::Pause, cx);
    Stage::Pausing { busy_vertices: cx.layout.plan.vertices.len(), recorded }
}

fn wrong_state(problem: &str, cx: &Context) -> Failure {
    Failure::new(Code::WRONG_STATE, format!("job {} {problem}", cx.job))
}
