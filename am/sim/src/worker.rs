//! A worker, as the control protocol specifies it.

mod attempt;
mod calls;
mod flow;
mod standby;

use crate::Seen;
use crate::data::Work;
use crate::network::Link;
use crate::shape::pick;
use crate::trace::note;
use crate::violation::Verdict;
use crate::world::{Event, World};
use attempt::Attempt;
pub(crate) use attempt::suspects_of;
use fastrand::Rng;
pub(crate) use flow::{Channel, Item};
use heddle_am_core::Input;
use heddle_proto::control::{Call, FromWorker, Location, Report, ToWorker, WorkerInfo};
use heddle_proto::plan::EdgeId;
use heddle_proto::status::Duty;
use heddle_proto::stream::{Holding, ToStream};
use heddle_proto::{AttemptId, CallId, JobId, TaskId, VertexId, WorkerId};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

const REJOIN_MS: u64 = 200;
const PROGRESS_MS: u64 = 400;

/// Those of attempts and calls carry a ticket, and do nothing unless their target still holds it.
pub(crate) enum WorkerEvent {
    Join { instance: u64 },
    ReportProgress,
    Attempt(AttemptId, u64),
    Call(CallId, u64),
    CaughtUp(JobId, VertexId, Box<Holding>),
    Drain { until_ms: u64, leaves: bool },
}

pub(crate) struct Worker {
    pub slots: u32,
    pub link: Option<usize>,
    pub frozen_until_ms: u64,
    /// From everyone.
    pub cut_off_until_ms: u64,
    /// From other workers only.
    pub apart_until_ms: u64,
    /// Outlives a registration, but not the process.
    pub edge_data: BTreeMap<(AttemptId, EdgeId), Rc<Work>>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    calls: BTreeMap<CallId, (Arc<Call>, u64)>,
    locations: BTreeMap<TaskId, Location>,
    /// Of the latest AM to open each job. An earlier one's attempts get no data.
    epochs: BTreeMap<JobId, u64>,
    copies: standby::Copies,
    duty: Duty,
    instance: u64,
    down_until_ms: u64,
    /// How many times longer its tasks take.
    slowness: u64,
    reports_progress: bool,
    tickets: u64,
}

impl Worker {
    pub(crate) fn new(number: usize, rng: &mut Rng) -> Self {
        Self {
            slots: rng.u32(1..=3),
            link: None,
            frozen_until_ms: 0,
            cut_off_until_ms: 0,
            apart_until_ms: 0,
            edge_data: BTreeMap::new(),
            attempts: BTreeMap::new(),
            calls: BTreeMap::new(),
            locations: BTreeMap::new(),
            epochs: BTreeMap::new(),
            copies: BTreeMap::new(),
            duty: Duty::Serving,
            instance: rng.u64(..),
            down_until_ms: 0,
            slowness: if number == 0 { 1 } else { pick(rng, &[1, 1, 1, 10]) },
            reports_progress: false,
            tickets: 0,
        }
    }

    pub(crate) fn info(&self, number: usize) -> WorkerInfo {
        let mut jobs: Vec<_> = self.edge_data.keys().map(|(it, _)| it.task.job).collect();
        jobs.dedup();
        let (Self { slots, instance, duty, .. }, address) = (self, host(number));
        let copies = self.copies.iter().map(|(&job, it)| (job, it.values().cloned().collect()));
        let (copies, zone) = (copies.collect(), Some(format!("zone{}", number % 2)));
        let (slots, instance, duty) = (*slots, *instance, *duty);
        WorkerInfo {
            host: host(number),
            address,
            slots,
            instance,
            jobs,
            zone,
            duty,
            copies,
            tenant: None,
        }
    }

    fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    fn drop_registration(&mut self) {
        self.link = None;
        self.attempts.clear();
        self.calls.clear();
        self.locations.clear();
    }

    fn close_job(&mut self, job: JobId) {
        self.attempts.retain(|attempt, _| attempt.task.job != job);
        self.calls.retain(|call, _| call.job != job);
        self.locations.retain(|task, _| task.job != job);
        self.edge_data.retain(|(attempt, _), _| attempt.task.job != job);
    }
}

fn host(worker: usize) -> String {
    format!("host{worker}")
}

fn worker_at(address: &str) -> Option<usize> {
    address.strip_prefix("host")?.parse().ok()
}

impl World {
    pub(crate) fn start_workers(&mut self) {
        for number in 0..self.workers.len() {
            let instance = self.workers[number].instance;
            self.soon(1_000, Event::Worker(number, WorkerEvent::Join { instance }));
        }
    }

    pub(crate) fn worker_event(&mut self, number: usize, event: WorkerEvent) -> Verdict {
        match event {
            WorkerEvent::Join { instance } if instance == self.workers[number].instance => {
                self.join(number)
            }
            WorkerEvent::Join { .. } => {}
            WorkerEvent::CaughtUp(job, vertex, it) => self.caught_up(number, job, vertex, *it),
            WorkerEvent::Drain { until_ms, leaves } => {
                self.go_on_draining(number, until_ms, leaves)
            }
            WorkerEvent::ReportProgress => self.report_progress(number),
            WorkerEvent::Attempt(id, ticket) => return self.step_attempt(number, id, ticket),
            WorkerEvent::Call(id, ticket) => return self.finish_call(number, id, ticket),
        }
        Ok(())
    }

    pub(crate) fn obey(&mut self, number: usize, message: ToWorker) {
        let worker = &mut self.workers[number];
        match message {
            ToWorker::OpenJob { job, fence, .. } => {
                worker.epochs.insert(job, fence.epoch);
                let kept = worker.edge_data.keys().any(|(attempt, _)| attempt.task.job == job);
                self.tally.add(Seen::Reattachment, kept);
            }
            ToWorker::CloseJob(job) => worker.close_job(job),
            ToWorker::Launch(launch) => {
                if !std::mem::replace(&mut worker.reports_progress, true) {
                    self.agenda.after(
                        self.rng.u64(..PROGRESS_MS),
                        Event::Worker(number, WorkerEvent::ReportProgress),
                    );
                }
                self.claim_copy(number, &launch);
                self.start_attempt(number, *launch);
            }
            ToWorker::Kill(attempt) => self.kill_attempt(number, attempt),
            ToWorker::Locations { job, vertex, updates } => {
                for update in updates.iter().cloned() {
                    let task = TaskId { job, vertex, index: update.task };
                    match update.location {
                        Some(location) => worker.locations.insert(task, location),
                        None => worker.locations.remove(&task),
                    };
                }
                self.wake_readers(number, job);
            }
            ToWorker::Release { job, edge } => {
                worker.edge_data.retain(|&(attempt, id), _| (attempt.task.job, id) != (job, edge));
            }
            ToWorker::CommitAnswer { attempt, answer } => self.hear_answer(number, attempt, answer),
            ToWorker::Call { id, call } => self.start_call(number, id, call),
            ToWorker::CancelCall(id) => self.cancel_call(number, id),
            ToWorker::DropCopies(job) => _ = worker.copies.remove(&job),
            ToWorker::Stream { job, message: ToStream::Stand(all) } => {
                self.stand_by(number, job, all)
            }
            ToWorker::Stream { job, message } => {
                let attempts = worker.attempts.iter_mut().filter(|(id, _)| id.task.job == job);
                attempts.flat_map(|(_, it)| &mut it.flow).for_each(|flow| flow.hear(&message));
            }
            ToWorker::HeartbeatAnswer { .. }
            | ToWorker::Drain(_)
            | ToWorker::Compile { .. }
            | ToWorker::Peers(_) => {}
        }
    }

    /// Stops its attempts and calls without a report, and joins again.
    pub(crate) fn leave(&mut self, number: usize) {
        self.workers[number].drop_registration();
        let instance = self.workers[number].instance;
        self.soon(REJOIN_MS, Event::Worker(number, WorkerEvent::Join { instance }));
    }

    pub(crate) fn crash_worker(&mut self, number: usize) {
        // The first always comes back, so that jobs can end.
        let away_ms =
            pick(&mut self.rng, &[50, 1_000, 7_000, if number == 0 { 50 } else { u64::MAX / 2 }]);
        note!(self, "host{number} crashes for {away_ms} ms");
        self.tally.saw(Seen::WorkerCrash);
        if let Some(link) = self.workers[number].link {
            self.break_link(link);
        }
        let (instance, worker) = (self.rng.u64(..), &mut self.workers[number]);
        worker.drop_registration();
        (worker.instance, worker.down_until_ms) = (instance, self.agenda.now_ms() + away_ms);
        worker.edge_data.clear();
        // Only one that is stopped in order leaves its state in a usable form.
        if std::mem::take(&mut worker.duty) != Duty::Leaving {
            worker.copies.clear();
        }
        self.agenda.after(away_ms, Event::Worker(number, WorkerEvent::Join { instance }));
    }

    pub(crate) fn corrupt_output(&mut self, number: usize) {
        let data = &mut self.workers[number].edge_data;
        let Some(&(attempt, edge)) = self.rng.choice(data.keys()) else { return };
        data.remove(&(attempt, edge));
        note!(self, "what {attempt} wrote to e{edge} on host{number} is corrupted");
        self.tally.saw(Seen::CorruptOutput);
        self.job(attempt.task.job).destroyed.insert(attempt);
    }

    fn join(&mut self, number: usize) {
        let worker = &self.workers[number];
        let instance = worker.instance;
        let Some(am) = self.reachable_am().filter(|_| self.now_ms() >= worker.cut_off_until_ms)
        else {
            return self
                .agenda
                .after(REJOIN_MS, Event::Worker(number, WorkerEvent::Join { instance }));
        };
        let info = worker.info(number);
        // Each AM numbers its workers from 0, so an id means nothing to the next.
        let id = WorkerId(self.ams[am].links.len() as u32);
        note!(
            self,
            "host{number} joins am{am} as {id} with {} slots and data of {:?}",
            info.slots,
            info.jobs
        );
        // The core counts an earlier registration of the same process as lost.
        for &link in &self.ams[am].links {
            let link = &mut self.links[link];
            if link.instance == instance && std::mem::take(&mut link.open_at_am) {
                self.upsets.lost_workers += 1;
                self.upsets.endangered_data = true;
            }
        }
        self.workers[number].link = Some(self.links.len());
        self.ams[am].links.push(self.links.len());
        self.links.push(Link::new(am, number, id, instance));
        self.push(am, Input::WorkerJoined { worker: id, info });
    }

    fn report_progress(&mut self, number: usize) {
        let (now_ms, worker) = (self.now_ms(), &mut self.workers[number]);
        worker.reports_progress = !worker.attempts.is_empty();
        if worker.reports_progress {
            let attempts = worker.attempts.iter_mut();
            let progress =
                attempts.filter_map(|(&id, it)| Some((id, it.progress(now_ms)?))).collect();
            self.send_to_am(number, FromWorker::Report(Report { progress, ended: Vec::new() }));
            self.agenda.after(PROGRESS_MS, Event::Worker(number, WorkerEvent::ReportProgress));
        }
    }

    fn may_change_outputs(&self, number: usize) -> bool {
        self.workers[number]
            .link
            .is_some_and(|link| self.now_ms() < self.links[link].lease_until_ms)
    }
}
