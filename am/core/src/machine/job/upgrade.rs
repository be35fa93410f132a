//! How a streaming job changes its plan while it runs, and goes back if the new one fails.
//!
//! The tasks halt at a checkpoint and are stopped. One fact then names the new plan and the one to
//! fall back to, and the job is given new machines. Its next checkpoint ends the trial.

use super::super::stream::check_fit;
use super::super::{Context, RegionEvent, VertexEvent};
use super::{Job, Recorded, State, StopRecord, raise_version, tell_vertices};
use crate::admission::AdmissionEvent;
use crate::api::{Purpose, Subject};
use crate::event::{Event, InJob};
use crate::{Ending, Fact, RequestId, Revision, limits};
use heddle_proto::plan::{JobPlan, OutputPlan, Rolling};
use heddle_proto::{Code, Failure};
use std::sync::Arc;

/// Admission has claimed the paths of its plan, which are given back if they turn out not to be needed.
pub(crate) struct Upgrade {
    pub(crate) request: RequestId,
    pub(crate) token: u128,
    pub(crate) plan: Arc<JobPlan>,
    pub(crate) drop_state: bool,
}

enum Stage {
    Saving(Box<Upgrade>),
    /// The job's state is `Stopping`, though it has no ending.
    Switching {
        plan: Arc<JobPlan>,
        revision: Arc<Revision>,
        is_recording: bool,
    },
    /// It began when this many checkpoints had completed.
    Trial(u64),
}

#[derive(Default)]
pub(super) struct Upgrades {
    stage: Option<Stage>,
    /// The latest that is durable.
    latest: Option<Arc<Revision>>,
    /// Names the one timer that counts.
    trial_version: u32,
    requests: Vec<RequestId>,
}

impl Upgrades {
    pub(super) fn is_under_way(&self) -> bool {
        self.stage.is_some()
    }

    pub(super) fn is_switching(&self) -> bool {
        matches!(self.stage, Some(Stage::Switching { .. }))
    }

    pub(super) fn is_on_trial(&self) -> bool {
        matches!(self.stage, Some(Stage::Trial(_)))
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        self.latest.as_ref()?.failure.as_ref()
    }

    fn token(&self) -> Option<u128> {
        match &self.stage {
            Some(Stage::Saving(upgrade)) => Some(upgrade.token),
            Some(Stage::Switching { revision, .. }) => Some(revision.token),
            Some(Stage::Trial(_)) | None => Some(self.latest.as_ref()?.token),
        }
    }

    fn conclude(&mut self, result: Result<(), Failure>, cx: &mut Context) {
        self.stage = None;
        self.requests.drain(..).for_each(|it| cx.out.reply(it, result.clone().map(|()| cx.job)));
    }

    fn outcome(&self) -> Result<(), Failure> {
        let gone_back = "the new version, so the job has gone back to the one before";
        self.failure().map_or(Ok(()), |failure| Err(failure.clone().within(gone_back)))
    }
}

fn release(plan: Arc<JobPlan>, cx: &mut Context) {
    cx.out.tell(Event::Admission(AdmissionEvent::Release(cx.job, plan)));
}

/// A file that is open in the checkpoint would be finished in another output.
fn check_closed(has_open_files: bool, plan: &JobPlan, cx: &Context) -> Result<(), Failure> {
    let rolling = cx.layout.plan.outputs.iter().filter(|it| it.rolling != Rolling::default());
    let mut gone = rolling.filter(|old| plan.outputs.iter().all(|new| new.path != old.path));
    let Some(OutputPlan { path, .. }) = gone.next().filter(|_| has_open_files) else {
        return Ok(());
    };
    let message = format!("job {} could take no checkpoint to close its files in `{path}`", cx.job);
    Err(Failure::new(Code::WRONG_STATE, message)
        .fix("keep that output, or wait until all tasks run"))
}

impl Job {
    pub(crate) fn upgrade_failure(&self) -> Option<Failure> {
        self.upgrades.failure().cloned()
    }

    pub(super) fn upgrade(&mut self, upgrade: Box<Upgrade>, cx: &mut Context) {
        let (request, plan) = (upgrade.request, upgrade.plan.clone());
        if self.upgrades.token() == Some(upgrade.token) {
            match self.upgrades.is_under_way() {
                true => self.upgrades.requests.push(request),
                false => cx.out.reply(request, self.upgrades.outcome().map(|()| cx.job)),
            }
            return release(plan, cx);
        }
        match self.check_not_upgrading(cx).and_then(|()| self.check_upgrade(&upgrade, cx)) {
            Ok(()) => {
                self.stream.iter_mut().for_each(|stream| stream.wish_to_suspend());
                self.upgrades.requests.push(request);
                self.upgrades.stage = Some(Stage::Saving(upgrade));
            }
            Err(refusal) => {
                cx.out.reply(request, Err(refusal));
                release(plan, cx);
            }
        }
    }

    pub(super) fn check_not_upgrading(&self, cx: &Context) -> Result<(), Failure> {
        if !self.upgrades.is_under_way() {
            return Ok(());
        }
        let refusal = Failure::new(Code::WRONG_STATE, format!("job {} is being upgraded", cx.job));
        Err(refusal.fix("try again once `heddle status` shows it running"))
    }

    fn check_upgrade(&self, upgrade: &Upgrade, cx: &Context) -> Result<(), Failure> {
        self.check_going_on(cx)?;
        let refuse = |problem: &str, fix: String| {
            Err(Failure::new(Code::WRONG_STATE, format!("job {} {problem}", cx.job)).fix(fix))
        };
        let Some(stream) = self.stream.as_ref().filter(|_| upgrade.plan.stream.is_some()) else {
            let fix = "cancel it, and submit the changed job".to_owned();
            return refuse("can change only from one streaming job into another", fix);
        };
        if self.suspension.is_some() {
            return refuse("is suspended", format!("first run `heddle resume {}`", cx.job));
        }
        if let Some(latest) = stream.retained().last().filter(|_| !upgrade.drop_state) {
            check_fit(&upgrade.plan, latest)?;
        }
        stream.check_room(&upgrade.plan)
    }

    pub(super) fn recover_upgrade(&mut self, revision: Option<Arc<Revision>>, cx: &mut Context) {
        self.upgrades.latest = revision;
        let (Some(stream), Some(policy)) = (&self.stream, cx.layout.plan.stream) else { return };
        if self.upgrades.latest.as_ref().is_some_and(|revision| revision.fallback.is_some()) {
            self.upgrades.stage = Some(Stage::Trial(stream.completed()));
            self.upgrades.trial_version = cx.links.fence().version;
            let patience_ms = policy.timeout_ms + policy.interval_ms.min(limits::TRIAL_MS);
            cx.start_timer(patience_ms, Purpose::TrialOver(cx.links.fence().version));
        }
    }

    /// The first event of the machine that follows a switch has come.
    pub(super) fn begin_revision(&mut self, cx: &mut Context) {
        self.recover_upgrade(self.upgrades.latest.clone(), cx);
        if !self.upgrades.is_on_trial() {
            self.upgrades.conclude(self.upgrades.outcome(), cx);
        }
        self.start(cx);
    }

    pub(super) fn go_on_upgrading(&mut self, cx: &mut Context) {
        let Some(stream) = &self.stream else { return };
        let is_quiet = !stream.is_busy();
        match &mut self.upgrades.stage {
            Some(Stage::Trial(before)) if stream.completed() > *before => {
                if let Some(revision) = self.upgrades.latest.as_mut().map(Arc::make_mut) {
                    revision.fallback.take().into_iter().for_each(|former| release(former, cx));
                }
                self.upgrades.conclude(Ok(()), cx);
            }
            Some(_) if self.ending.is_some() && is_quiet => {
                let fix = format!("`heddle status {}` says why", cx.job);
                let refusal = super::too_late(cx.job, "stopped before it was upgraded").fix(fix);
                self.upgrades.conclude(Err(refusal), cx);
            }
            Some(Stage::Saving(_)) if is_quiet && !stream.delays_suspension() => {
                let Some(Stage::Saving(upgrade)) = self.upgrades.stage.take() else { return };
                // The checkpoint that it has waited for may hold more state.
                let has_open_files = stream.may_have_open_files();
                let checked = self.check_upgrade(&upgrade, cx);
                if let Err(refusal) = checked.and(check_closed(has_open_files, &upgrade.plan, cx)) {
                    release(upgrade.plan, cx);
                    return self.upgrades.conclude(Err(refusal), cx);
                }
                let (token, fallback) = (upgrade.token, Some(cx.layout.plan.clone()));
                self.switch_to(upgrade.plan, Revision { token, fallback, failure: None }, cx);
            }
            Some(Stage::Switching { plan, revision, is_recording: is_recording @ false })
                if self.vertices_unstopped == 0 && self.stop_record == StopRecord::Absent =>
            {
                *is_recording = true;
                let (plan, revision, version) =
                    (plan.clone(), revision.clone(), cx.links.fence().version);
                cx.journal(
                    Subject::Upgrade,
                    Fact::Upgraded { job: cx.job, version, plan, revision },
                );
            }
            Some(_) | None => {}
        }
    }

    fn switch_to(&mut self, plan: Arc<JobPlan>, revision: Revision, cx: &mut Context) {
        let revision = Arc::new(revision);
        self.upgrades.stage = Some(Stage::Switching { plan, revision, is_recording: false });
        self.halt_work(cx);
    }

    pub(super) fn halt_work(&mut self, cx: &mut Context) {
        self.state = State::Stopping;
        raise_version(cx);
        tell_vertices(|| VertexEvent::Kill, cx);
        cx.tell_regions(RegionEvent::Stop);
        self.stream.iter_mut().for_each(|stream| stream.halt(cx));
    }

    pub(super) fn upgrade_recorded(&mut self, result: Recorded, cx: &mut Context) {
        let Some(Stage::Switching { plan, revision, .. }) = &self.upgrades.stage else { return };
        if let Err(failure) = result {
            return self.stop(Ending::Error(failure.within("recording an upgrade")), cx);
        }
        if revision.fallback.is_none() {
            release(cx.layout.plan.clone(), cx);
        }
        self.upgrades.latest = Some(revision.clone());
        cx.tell(InJob::Replan(plan.clone()));
    }

    /// Returns whether the failure is dealt with: the plan that met it is being given up.
    pub(super) fn falls_back(&mut self, failure: &Failure, cx: &mut Context) -> bool {
        if self.upgrades.is_switching() {
            return true;
        }
        // A checkpoint that has gone to the journal ends the trial, and its output is the new plan's.
        let is_open = self.upgrades.is_on_trial()
            && matches!(self.state, State::Running | State::Restarting | State::Committing)
            && self.stop_record == StopRecord::Absent
            && !self.stream.as_ref().is_some_and(|stream| stream.has_decided());
        let latest = self.upgrades.latest.as_deref().filter(|_| is_open);
        let Some(Revision { token, fallback: Some(fallback), .. }) = latest.cloned() else {
            return false;
        };
        cx.warn(failure.clone().within("a new version, which is given up"));
        let revision = Revision { token, fallback: None, failure: Some(failure.clone()) };
        self.switch_to(fallback, revision, cx);
        true
    }

    pub(super) fn trial_over(&mut self, version: u32, cx: &mut Context) {
        if self.upgrades.trial_version == version {
            let failure = Failure::new(Code::CHECKPOINT, "no checkpoint was completed in time")
                .fix("see `heddle logs`, or raise `timeout` in `[stream]`");
            self.falls_back(&failure, cx);
        }
    }
}
