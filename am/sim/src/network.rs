//! Connections between workers and AMs. Each keeps order, and loses messages only by ending.
//!
//! Heartbeats are not sent one by one: a silence that outlasts their timeout ends the connection.

use crate::trace::note;
use crate::world::{Event, World};
use crate::{Seen, trace};
use heddle_am_core::Input;
use heddle_proto::control::{FromWorker, ToWorker};
use heddle_proto::{AttemptId, JobId, WorkerId};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(crate) const HEARTBEAT_TIMEOUT_MS: u64 = 5_000;

#[derive(Clone, Copy)]
pub(crate) enum LinkEvent {
    ReachAm,
    ReachWorker,
    AmGivesUp,
    WorkerGivesUp,
}

/// One registration of a worker. Its two ends close apart.
pub(crate) struct Link {
    pub am: usize,
    pub worker: usize,
    pub id: WorkerId,
    pub instance: u64,
    pub open_at_am: bool,
    /// The worker may change outputs until then.
    pub lease_until_ms: u64,
    /// These two are as far as the AM can know.
    pub busy: BTreeSet<AttemptId>,
    pub open_jobs: BTreeSet<JobId>,
    /// Of each attempt that was launched in one.
    pub convoys: BTreeMap<AttemptId, u64>,
    broken: bool,
    to_am: VecDeque<FromWorker>,
    to_worker: VecDeque<ToWorker>,
    /// An earlier message, to be sent again.
    echo: Option<FromWorker>,
}

impl Link {
    pub(crate) fn new(am: usize, worker: usize, id: WorkerId, instance: u64) -> Self {
        Self {
            am,
            worker,
            id,
            instance,
            open_at_am: true,
            lease_until_ms: u64::MAX,
            busy: BTreeSet::new(),
            convoys: BTreeMap::new(),
            open_jobs: BTreeSet::new(),
            broken: false,
            to_am: VecDeque::new(),
            to_worker: VecDeque::new(),
            echo: None,
        }
    }
}

impl World {
    pub(crate) fn send_to_worker(&mut self, link: usize, message: ToWorker) {
        if !self.links[link].broken {
            self.links[link].to_worker.push_back(message);
            self.soon(self.weather.latency_ms, Event::Link(link, LinkEvent::ReachWorker));
        }
    }

    pub(crate) fn send_to_am(&mut self, worker: usize, message: FromWorker) {
        let Some(link) = self.workers[worker].link.filter(|&it| !self.links[it].broken) else {
            return;
        };
        let (keeps, repeats) =
            (self.befalls(self.weather.repeats), self.befalls(self.weather.repeats));
        // Only their order tells these apart, and a stream keeps that.
        if keeps && !matches!(message, FromWorker::Duty(_)) {
            self.links[link].echo = Some(message.clone());
        }
        let echo = self.links[link].echo.take_if(|_| repeats);
        self.tally.add(Seen::RepeatedMessage, echo.is_some());
        for message in [message].into_iter().chain(echo) {
            self.links[link].to_am.push_back(message);
            self.soon(self.weather.latency_ms, Event::Link(link, LinkEvent::ReachAm));
        }
    }

    /// Some of what is under way still arrives. Each end finds out at once, or by the timeout.
    pub(crate) fn break_link(&mut self, number: usize) {
        let link = &mut self.links[number];
        link.broken = true;
        link.to_am.truncate(self.rng.usize(..=link.to_am.len()));
        link.to_worker.truncate(self.rng.usize(..=link.to_worker.len()));
        self.expire(number);
        for end in [LinkEvent::AmGivesUp, LinkEvent::WorkerGivesUp] {
            if self.rng.u8(..4) > 0 {
                self.soon(400, Event::Link(number, end));
            }
        }
    }

    /// No heartbeat is answered from now on.
    pub(crate) fn expire(&mut self, number: usize) {
        let (expiry_ms, link) = (self.now_ms() + HEARTBEAT_TIMEOUT_MS, &mut self.links[number]);
        link.lease_until_ms = link.lease_until_ms.min(expiry_ms);
        for end in [LinkEvent::AmGivesUp, LinkEvent::WorkerGivesUp] {
            self.agenda.after(HEARTBEAT_TIMEOUT_MS, Event::Link(number, end));
        }
    }

    pub(crate) fn link_event(&mut self, number: usize, event: LinkEvent) {
        let link = &mut self.links[number];
        let (am, worker, id) = (link.am, link.worker, link.id);
        let open_at_worker = self.workers[worker].link == Some(number);
        match event {
            LinkEvent::ReachAm => {
                let Some(message) = link.to_am.pop_front().filter(|_| link.open_at_am) else {
                    return;
                };
                note!(self, "am{am} <- host{worker}: {}", trace::from_worker(&message));
                if let FromWorker::Report(report) = &message {
                    report.ended.iter().for_each(|(attempt, _)| _ = link.busy.remove(attempt));
                }
                self.push(am, Input::FromWorker { worker: id, message });
            }
            LinkEvent::ReachWorker => {
                if let Some(message) = link.to_worker.pop_front().filter(|_| open_at_worker) {
                    self.obey(worker, message);
                }
            }
            LinkEvent::AmGivesUp if link.open_at_am => {
                link.open_at_am = false;
                self.upsets.lost_workers += 1;
                self.upsets.endangered_data = true;
                note!(self, "am{am} loses host{worker} as {id}");
                self.push(am, Input::WorkerLost(id));
            }
            LinkEvent::WorkerGivesUp if open_at_worker => {
                note!(self, "host{worker} loses am{am}");
                self.leave(worker);
            }
            LinkEvent::AmGivesUp | LinkEvent::WorkerGivesUp => {}
        }
    }
}
