//! The AM's core, with tenants and workers that do what the dice say. Unlike the simulator's, they
//! need not keep to the protocol.

use crate::{Dice, plans, reports};
use heddle_am_core::{Config, Core, Effect, Fact, Input, Ledger, Receipt, RequestId, Timer};
use heddle_proto::control::{Call, FromWorker, Launch, Outcome, Report, ToWorker, WorkerInfo};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::Duty;
use heddle_proto::stream::{FromStream, Rescale, ToStream};
use heddle_proto::{AttemptId, CallId, JobId, WorkerId};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub struct Cluster {
    pub journal: Vec<Fact>,
    core: Core,
    epoch: u64,
    now_ms: u64,
    /// The last number that a job, a request or a worker was given.
    numbered: u64,
    workers: BTreeMap<WorkerId, WorkerInfo>,
    plans: BTreeMap<JobId, Arc<JobPlan>>,
    running: BTreeMap<AttemptId, Running>,
    calls: BTreeMap<CallId, (WorkerId, Arc<Call>)>,
    receipts: VecDeque<Receipt>,
    timers: Vec<(u64, Timer)>,
}

#[derive(Clone)]
struct Running {
    worker: WorkerId,
    launch: Launch,
    plan: Arc<JobPlan>,
    is_killed: bool,
    /// That it has yet to answer.
    checkpoint: Option<u64>,
}

impl Cluster {
    pub fn start(epoch: u64, journal: Vec<Fact>) -> Self {
        let config = Config { epoch, ended_jobs: 2, transitions: 20, ..Config::default() };
        let mut cluster = Self {
            core: Core::new(config, journal.clone()),
            journal,
            epoch,
            now_ms: epoch << 32,
            numbered: epoch << 12,
            workers: BTreeMap::new(),
            plans: BTreeMap::new(),
            running: BTreeMap::new(),
            calls: BTreeMap::new(),
            receipts: VecDeque::new(),
            timers: Vec::new(),
        };
        cluster.join(0, 6, Vec::new());
        cluster
    }

    /// Takes up to `steps` steps, and then asks all that a user can.
    pub fn play(&mut self, steps: usize, dice: &mut Dice) {
        for _ in 0..steps {
            if !dice.0.is_empty() {
                self.step(dice);
            }
        }
        for job in self.core.jobs() {
            _ = (self.core.transitions(job.id), self.core.attempts(job.id));
        }
    }

    pub fn submit(&mut self, dice: &mut Dice) -> Option<()> {
        let (plan, number) = (plans::admitted(plans::plan(dice), dice)?, self.number());
        let (request, job, token) = (RequestId(number), JobId(number), number.into());
        let earlier = dice.any(self.plans.keys()).and_then(|&job| self.core.checkpoints(job));
        self.push(match earlier.and_then(|mut all| all.pop()) {
            None => Input::Submit { request, job, token, plan },
            Some(checkpoint) => {
                let drop_state = dice.one_in(2);
                Input::SubmitFrom { request, job, token, plan, checkpoint, drop_state }
            }
        });
        self.record_all();
        Some(())
    }

    /// What a snapshot of the journal would hold.
    pub fn snapshot(&self) -> Vec<Fact> {
        let mut ledger = Ledger::default();
        self.journal.iter().for_each(|fact| ledger.apply(fact));
        ledger.facts()
    }

    fn step(&mut self, dice: &mut Dice) -> Option<()> {
        match dice.below(16) {
            // With no bytes, nothing goes wrong, and so jobs get far.
            0..=2 => (0..3).for_each(|_| self.obey(&mut Dice(&[]))),
            3 => self.obey(dice),
            4 | 5 => {
                let it = dice.any(self.running.values())?.clone();
                self.end(&it, reports::ending(&it.launch, &it.plan, dice), dice);
            }
            7 => {
                let it = dice.any(self.running.values())?.clone();
                self.say(it.worker, reports::remark(&it.launch, dice), dice);
            }
            8 => self.answer(dice.any(self.calls.keys().copied())?, dice),
            9 => {
                let receipt = self.receipts.pop_front()?;
                self.push(Input::Journaled { receipt, result: Ok(()) });
            }
            10..=12 => self.pass(dice.pick(&[100, 1_000, 10_000, 700_000])),
            6 | 13 | 14 => self.request(dice)?,
            _ => self.upset(dice)?,
        }
        Some(())
    }

    /// Does what the AM waits for, but for running tasks to their end.
    fn obey(&mut self, dice: &mut Dice) {
        for it in Vec::from_iter(self.running.values().cloned()) {
            let attempt = it.launch.attempt;
            if it.is_killed {
                self.end(&it, Outcome::Killed, dice);
            } else if let Some(id) = it.checkpoint {
                self.running.entry(attempt).and_modify(|it| it.checkpoint = None);
                self.say(it.worker, reports::checkpoint(&it.launch, &it.plan, id, dice), dice);
            } else if it.launch.restore.is_some() {
                let message = FromWorker::Stream(FromStream::Ready(attempt));
                self.push(Input::FromWorker { worker: it.worker, message });
            }
        }
        Vec::from_iter(self.calls.keys().copied()).into_iter().for_each(|id| self.answer(id, dice));
        self.record_all();
    }

    fn request(&mut self, dice: &mut Dice) -> Option<()> {
        let (job, request) = (dice.any(self.plans.keys().copied())?, RequestId(self.number()));
        let drop_state = dice.one_in(2);
        let new_plan = |dice: &mut Dice| {
            let present = JobPlan::clone(&self.plans[&job]);
            let plan = if dice.one_in(2) { plans::plan(dice) } else { present.clone() };
            let plan = plans::admitted(plan, dice)?;
            Some(Arc::new(JobPlan { owner: present.owner, ..JobPlan::clone(&plan) }))
        };
        let input = match dice.below(12) {
            0 | 8 => Input::Suspend { request, job },
            1 | 2 => {
                let tasks = dice.pick(&[None, Some(1), Some(2), Some(0)]);
                let rescale = Vec::from_iter(tasks.map(|tasks| Rescale { vertex: None, tasks }));
                Input::Resume { request, job, plan: new_plan(dice), rescale, drop_state }
            }
            3 | 9 | 10 => {
                let (token, plan) = (request.0.into(), new_plan(dice)?);
                Input::Upgrade { request, job, token, plan, drop_state }
            }
            4 => Input::Save { request, job },
            5 => Input::Restart { request, job },
            6 => Input::Cancel { request, job },
            _ => Input::Delete { request, job },
        };
        self.push(input);
        Some(())
    }

    fn upset(&mut self, dice: &mut Dice) -> Option<()> {
        match dice.below(6) {
            0 => self.submit(dice)?,
            1 => {
                let jobs = self.plans.keys().copied().collect();
                self.join(dice.below(3) as u64, dice.pick(&[1, 4]), jobs);
            }
            2 => {
                let worker = dice.any(self.workers.keys().copied())?;
                self.lose(worker);
                self.push(Input::WorkerLost(worker));
            }
            3 => {
                let duty = dice.pick(&[Duty::Draining, Duty::Leaving, Duty::Serving]);
                self.say(dice.any(self.workers.keys().copied())?, FromWorker::Duty(duty), dice);
            }
            4 => self.push(Input::Quotas { tenant: "a".into(), quotas: plans::quotas(dice) }),
            _ => {
                let facts = if dice.one_in(2) { self.snapshot() } else { self.journal.clone() };
                *self = Self::start(self.epoch + 1, facts);
            }
        }
        Some(())
    }

    fn join(&mut self, instance: u64, slots: u32, jobs: Vec<JobId>) {
        let earlier = self.workers.iter().find(|(_, info)| info.instance == instance);
        earlier.map(|(&worker, _)| worker).into_iter().for_each(|worker| self.lose(worker));
        let (host, address) = ("h".into(), "h:1".into());
        let info = WorkerInfo { host, address, slots, instance, jobs, ..WorkerInfo::default() };
        let worker = WorkerId(self.number() as u32);
        self.workers.insert(worker, info.clone());
        self.push(Input::WorkerJoined { worker, info });
    }

    fn lose(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
        self.running.retain(|_, it| it.worker != worker);
        self.calls.retain(|_, (on, _)| *on != worker);
    }

    fn end(&mut self, it: &Running, outcome: Outcome, dice: &mut Dice) {
        self.running.remove(&it.launch.attempt);
        let report = Report { progress: Vec::new(), ended: vec![(it.launch.attempt, outcome)] };
        self.say(it.worker, FromWorker::Report(report), dice);
    }

    fn answer(&mut self, id: CallId, dice: &mut Dice) {
        if let Some((worker, call)) = self.calls.remove(&id) {
            let result = reports::answer(&call, dice);
            self.say(worker, FromWorker::CallEnded { id, result }, dice);
        }
    }

    fn say(&mut self, worker: WorkerId, message: FromWorker, dice: &mut Dice) {
        let damaged = dice.one_in(8).then(|| dice.damaged(&message)).flatten();
        self.push(Input::FromWorker { worker, message: damaged.unwrap_or(message) });
    }

    fn record_all(&mut self) {
        while let Some(receipt) = self.receipts.pop_front() {
            self.push(Input::Journaled { receipt, result: Ok(()) });
        }
    }

    fn pass(&mut self, ms: u64) {
        self.now_ms += ms;
        self.timers.sort_by_key(|&(due_ms, _)| due_ms);
        let due = self.timers.partition_point(|&(due_ms, _)| due_ms <= self.now_ms);
        for (_, timer) in Vec::from_iter(self.timers.drain(..due)) {
            self.push(Input::Timer(timer));
        }
        self.core.jobs();
    }

    fn number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    fn push(&mut self, input: Input) {
        self.core.push(input);
        for effect in self.core.run_all(|| self.now_ms) {
            match effect {
                Effect::Send { worker, message } => self.hear(worker, message),
                Effect::Journal { fact, receipt } => {
                    self.journal.push(fact);
                    self.receipts.extend(receipt);
                }
                Effect::StartTimer { after_ms, timer } => {
                    self.timers.push((self.now_ms.saturating_add(after_ms), timer));
                }
                _ => {}
            }
        }
    }

    fn hear(&mut self, worker: WorkerId, message: ToWorker) {
        match message {
            ToWorker::OpenJob { job, plan, .. } => _ = self.plans.insert(job, plan),
            ToWorker::Launch(launch) => {
                let (plan, launch) = (self.plans[&launch.attempt.task.job].clone(), *launch);
                let running = Running { worker, launch, plan, is_killed: false, checkpoint: None };
                self.running.insert(running.launch.attempt, running);
            }
            ToWorker::Kill(id) => _ = self.running.entry(id).and_modify(|it| it.is_killed = true),
            ToWorker::Call { id, call } => _ = self.calls.insert(id, (worker, call)),
            ToWorker::Stream { job, message: ToStream::Trigger(barrier) } => {
                let own = self.running.iter_mut().filter(|(id, _)| id.task.job == job);
                own.for_each(|(_, it)| it.checkpoint = Some(barrier.checkpoint));
            }
            _ => {}
        }
    }
}
