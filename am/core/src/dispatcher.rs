//! Lanes, and the way in and out of them.

use crate::event::{Envelope, Outbox};
use crate::lane::LaneState;
use crate::route::{Router, events_of};
use crate::{Config, Effect, Fact, Input, Lane, Lanes, Ledger, Turn, progress};
use heddle_proto::JobId;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{AttemptStatus, JobProfile, JobStatus, State, Transition, WorkerStatus};
use heddle_proto::stream::Checkpoint;
use heddle_proto::tenancy::TenantName;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

/// All of the AM's state. It is `Send` and `Sync`; the crate's docs give the call order.
pub struct Core {
    router: Router,
    /// Locked in the order of lanes, and before any inbox.
    states: Vec<Mutex<LaneState>>,
    inboxes: Vec<Mutex<Vec<Envelope>>>,
    draining: AtomicBool,
}

impl Core {
    /// Starts from the journal's facts, oldest first.
    pub fn new(config: Config, facts: impl IntoIterator<Item = Fact>) -> Self {
        let router = Router::new(&config);
        let core = Self {
            router,
            states: router.lanes().map(|lane| LaneState::new(lane, &config).into()).collect(),
            inboxes: router.lanes().map(|_| Mutex::default()).collect(),
            draining: AtomicBool::new(false),
        };
        // Jobs are entered at once, so that no request can find one of them missing.
        let mut ledger = Ledger::default();
        facts.into_iter().for_each(|fact| ledger.apply(&fact));
        let records = ledger.into_records();
        let mut out = Outbox::default();
        core.state(Lane::CENTRAL).admission.recover(&records, &mut out);
        for (job, record) in records {
            core.state(router.lane_of_job(job)).jobs.recover(job, record, &config, &mut out);
        }
        core.deliver(out.events);
        core
    }

    /// Every lane, in the order of [`Lane::index`].
    pub fn lanes(&self) -> Lanes {
        let mut all = Lanes::default();
        self.router.lanes().for_each(|lane| all.insert(lane));
        all
    }

    /// Queues an input, and returns the lanes that now have events to run.
    pub fn push(&self, input: Input) -> Lanes {
        if self.draining.load(Ordering::Relaxed) {
            return Lanes::default();
        }
        self.deliver(events_of(input).into_iter().map(Envelope::from))
    }

    /// Handles a bounded number of a lane's events. `now_ms` gives the time since the Unix epoch.
    pub fn run(&self, lane: Lane, now_ms: impl Fn() -> u64) -> Turn {
        let mut state = self.state(lane);
        let arrived = std::mem::take(&mut *lock(&self.inboxes[lane.index()]));
        let (effects, elsewhere) = state.turn(arrived, self.router, now_ms);
        // Delivered under the lock, so that whoever sees this turn's state queues behind them.
        let mut wake = self.deliver(elsewhere);
        if !state.is_idle() {
            wake.insert(lane);
        }
        Turn { effects, wake }
    }

    /// Runs every lane until none has an event left.
    pub fn run_all(&self, now_ms: impl Fn() -> u64) -> Vec<Effect> {
        let mut effects = Vec::new();
        while !self.is_idle() {
            for lane in self.lanes() {
                effects.append(&mut self.run(lane, &now_ms).effects);
            }
        }
        effects
    }

    /// From now on inputs are dropped. Queued events, and those that they cause, still run.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// Whether no event is queued or being handled.
    pub fn is_idle(&self) -> bool {
        let states: Vec<_> = self.states.iter().map(lock).collect();
        states.iter().all(|state| state.is_idle())
            && self.inboxes.iter().all(|inbox| lock(inbox).is_empty())
    }

    /// Absent for a job that is unknown, or whose submission is not yet durable.
    pub fn status(&self, job: JobId) -> Option<JobStatus> {
        let mut reports = self.state(Lane::PROGRESS).board.reports(job);
        let mut status = {
            let state = self.state(self.router.lane_of_job(job));
            reports.retain(|(attempt, _)| state.jobs.is_running(*attempt));
            let reported: Vec<_> = reports.iter().map(|(attempt, _)| attempt.task).collect();
            state.jobs.status(job, &reported)?
        };
        if !status.state.has_ended() && status.state != State::Suspended {
            progress::add_to(&mut status, &reports);
            if let Some(what) = self.state(Lane::CENTRAL).pools.waiting_for(job) {
                status.waiting_for = Some(what.to_owned());
            }
        }
        Some(status)
    }

    /// Oldest first.
    pub fn jobs(&self) -> Vec<JobStatus> {
        self.jobs_of(None)
    }

    /// The same, but only those of `tenant` if there is one.
    pub fn jobs_of(&self, tenant: Option<&TenantName>) -> Vec<JobStatus> {
        let ids = self.state(Lane::CENTRAL).admission.jobs(tenant);
        let mut jobs: Vec<_> = ids.into_iter().filter_map(|job| self.status(job)).collect();
        jobs.sort_by_key(|job| job.submitted_at_ms);
        jobs
    }

    /// By tenant, with none for the admin.
    pub fn slots_held(&self) -> BTreeMap<Option<TenantName>, u32> {
        self.state(Lane::CENTRAL).pools.slots_held()
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.state(Lane::CENTRAL).pools.workers()
    }

    /// Oldest first.
    pub fn transitions(&self, job: JobId) -> Option<Vec<Transition>> {
        self.state(self.router.lane_of_job(job)).jobs.transitions(job)
    }

    /// Those that have started or ended, up to a limit, by vertex, task and number.
    pub fn attempts(&self, job: JobId) -> Option<Vec<AttemptStatus>> {
        self.state(self.router.lane_of_job(job)).jobs.attempts(job)
    }

    /// For a job that has not ended. It takes time in proportion to the job's tasks.
    pub fn profile(&self, job: JobId, now_ms: u64) -> Option<JobProfile> {
        let readings = self.state(Lane::PROGRESS).board.readings(job);
        let survey = self.state(self.router.lane_of_job(job)).jobs.survey(job)?;
        Some(survey.into_profile(&readings, now_ms))
    }

    /// Those that a job retains, oldest first, even once it has ended. Their output is committed,
    /// and their files stay until a later [`Effect::Sweep`].
    pub fn checkpoints(&self, job: JobId) -> Option<Vec<Arc<Checkpoint>>> {
        self.state(self.router.lane_of_job(job)).jobs.checkpoints(job)
    }

    /// The present plan of a job that has not ended.
    pub fn plan(&self, job: JobId) -> Option<Arc<JobPlan>> {
        self.state(self.router.lane_of_job(job)).jobs.plan(job)
    }

    /// Empties the transitions and attempts of a job that has ended.
    pub fn drop_history(&self, job: JobId) {
        self.state(self.router.lane_of_job(job)).jobs.drop_history(job);
    }

    /// Over all lanes, since [`Core::new`].
    pub fn events_handled(&self) -> u64 {
        self.states.iter().map(|state| lock(state).events_handled).sum()
    }

    /// After a panic, the fact to journal if one job's event caused it. This call never panics.
    pub fn quarantine(&self) -> Option<Fact> {
        let mut broken = self.states.iter().filter(|state| state.is_poisoned());
        let job = broken.find_map(|state| state.lock().err()?.into_inner().busy_with)?;
        Some(Fact::Quarantined { job })
    }

    fn state(&self, lane: Lane) -> MutexGuard<'_, LaneState> {
        lock(&self.states[lane.index()])
    }

    pub(crate) fn deliver(&self, envelopes: impl IntoIterator<Item = Envelope>) -> Lanes {
        let mut wake = Lanes::default();
        for envelope in envelopes {
            let lane = self.router.lane_of(&envelope.event);
            lock(&self.inboxes[lane.index()]).push(envelope);
            wake.insert(lane);
        }
        wake
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a handler panicked, so the core's state cannot be trusted")
}
