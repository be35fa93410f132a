//! The simulated cluster, and the loop that moves it through time.

use crate::agenda::Agenda;
use crate::am::{Am, AmEvent};
use crate::client::{Client, ClientEvent};
use crate::data::Work;
use crate::faults::Weather;
use crate::job::{Job, Upsets};
use crate::journal::Store;
use crate::network::{Link, LinkEvent};
use crate::shape::{one_in, pick};
use crate::trace::{Trace, note};
use crate::violation::{Verdict, breach};
use crate::worker::{Channel, Item, Worker, WorkerEvent};
use crate::{Tally, trace};
use fastrand::Rng;
use heddle_am_core::{Config, ConvoyPolicy};
use heddle_proto::{Fence, JobId, TaskId};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// How long jobs may take to end once faults have stopped.
const PATIENCE_MS: u64 = 500_000;
/// How long the cluster has to tidy up after that.
const TIDYING_MS: u64 = 30_000;
/// Catches a run that spins while its time stands still.
const MOST_EVENTS: u64 = 2_000_000;

/// Each names its actor by position in the world's list.
pub(crate) enum Event {
    Am(usize, AmEvent),
    Worker(usize, WorkerEvent),
    Link(usize, LinkEvent),
    Client(usize, ClientEvent),
    StartAm,
    /// The store is done with an AM's write, even if the AM is frozen.
    Written(usize),
    Fault,
    Drain(usize),
}

pub(crate) struct World {
    pub rng: Rng,
    pub agenda: Agenda<Event>,
    pub trace: Trace,
    pub tally: Tally,
    pub weather: Weather,
    pub upsets: Upsets,
    pub config: Config,
    /// Every AM that has led, in order. The last one owns the store.
    pub ams: Vec<Am>,
    pub store: Store,
    pub workers: Vec<Worker>,
    pub links: Vec<Link>,
    pub clients: Vec<Client>,
    /// By id. A submission that is sent again has a new one.
    pub jobs: Vec<Job>,
    /// Whether jobs may have regions, and be suspended.
    pub streams: bool,
    /// What is under way between checkpointed tasks.
    pub channels: BTreeMap<Channel, VecDeque<Item>>,
    /// What the finished tasks of other regions have sent, by the start of their region.
    pub piped: BTreeMap<(Fence, u64, TaskId), Rc<Work>>,
    events: u64,
}

impl World {
    pub(crate) fn new(seed: u64, trace: Trace) -> Self {
        // Neighbouring seeds must not begin alike.
        let mut rng = Rng::with_seed(seed).fork();
        let usual = Config::default();
        let config = Config {
            job_lanes: pick(&mut rng, &[1, 1, 2, 3]),
            ended_jobs: if one_in(&mut rng, 8) { 1 } else { usual.ended_jobs },
            retain_ms: one_in(&mut rng, 8).then_some(2_000),
            reattach_ms: pick(&mut rng, &[500, usual.reattach_ms]),
            transitions: 50,
            // These jobs have few tasks, and slow ones.
            convoys: match one_in(&mut rng, 4) {
                true => ConvoyPolicy { length_ms: 10_000, rounds_left: 0 },
                false => usual.convoys,
            },
            ..usual
        };
        let streams = seed >= crate::FIRST_STREAMING_SEED;
        let mut world = Self {
            streams,
            channels: BTreeMap::new(),
            piped: BTreeMap::new(),
            agenda: Agenda::new(),
            trace,
            tally: Tally::default(),
            weather: Weather::random(&mut rng),
            upsets: Upsets::default(),
            config,
            ams: Vec::new(),
            store: Store::default(),
            workers: (0..rng.usize(1..=4)).map(|number| Worker::new(number, &mut rng)).collect(),
            links: Vec::new(),
            clients: (0..pick(&mut rng, &[1, 1, 2, 3]))
                .map(|it| Client::new(it, streams, &mut rng))
                .collect(),
            jobs: Vec::new(),
            events: 0,
            rng,
        };
        if seed >= crate::FIRST_TENANTS_SEED {
            world.clients = (0..3).map(|it| Client::of_tenant(it, &mut world.rng)).collect();
        }
        if streams {
            // Only the first worker always comes back, so any one job must fit on it.
            let needs = world.clients.iter().map(|client| client.shape.most_slots());
            world.workers[0].slots = needs.max().unwrap_or(1);
        }
        world
    }

    pub(crate) fn play(&mut self) -> Verdict {
        note!(self, "{:?}", self.config);
        note!(self, "{:?}", self.weather);
        for (number, client) in self.clients.iter().enumerate() {
            let shape = &client.shape;
            note!(
                self,
                "client {number}: random edges {:?}, {}",
                shape.random_edges,
                trace::plan(&shape.plan)
            );
        }
        self.agenda.after(0, Event::StartAm);
        self.start_workers();
        self.start_clients();
        self.plan_faults();

        let calm_ms = self.weather.calm_from_ms;
        self.run_until(calm_ms, |_| false)?;
        self.run_until(calm_ms + PATIENCE_MS, Self::is_done)?;
        if !self.is_done() {
            breach!(Liveness, "{}", self.describe_unfinished());
        }
        self.run_until(self.now_ms() + TIDYING_MS, |_| false)?;
        self.run_until(self.now_ms() + TIDYING_MS, |world| world.ams.iter().all(Am::is_at_rest))?;
        self.audit_end()
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.agenda.now_ms()
    }

    pub(crate) fn job(&mut self, id: JobId) -> &mut Job {
        &mut self.jobs[id.0 as usize]
    }

    /// Schedules an event after a random delay, which is mostly far below `most_ms`.
    pub(crate) fn soon(&mut self, most_ms: u64, event: Event) {
        let most_ms = if one_in(&mut self.rng, 8) { most_ms } else { most_ms / 8 };
        self.agenda.after(self.rng.u64(..=most_ms), event);
    }

    fn is_done(&self) -> bool {
        self.clients.iter().all(Client::has_submitted) && !self.jobs.iter().any(Job::is_live)
    }

    fn run_until(&mut self, until_ms: u64, is_enough: impl Fn(&Self) -> bool) -> Verdict {
        while !is_enough(self)
            && let Some(event) = self.agenda.advance(until_ms)
        {
            self.events += 1;
            if self.events > MOST_EVENTS {
                breach!(Liveness, "the run spins; {}", self.describe_unfinished());
            }
            match self.held_until_ms(&event).saturating_sub(self.now_ms()) {
                0 => self.handle(event)?,
                wait_ms => self.agenda.after(wait_ms, event),
            }
        }
        Ok(())
    }

    /// Nothing happens to a frozen process, and nothing crosses a partition.
    fn held_until_ms(&self, event: &Event) -> u64 {
        match *event {
            Event::Am(am, _) => self.ams[am].frozen_until_ms,
            Event::Worker(worker, _) | Event::Drain(worker) => self.workers[worker].frozen_until_ms,
            Event::Link(link, event) => {
                let link = &self.links[link];
                let (am, worker) = (&self.ams[link.am], &self.workers[link.worker]);
                match event {
                    LinkEvent::ReachAm => am.frozen_until_ms.max(worker.cut_off_until_ms),
                    LinkEvent::ReachWorker => worker.frozen_until_ms.max(worker.cut_off_until_ms),
                    LinkEvent::AmGivesUp => am.frozen_until_ms,
                    LinkEvent::WorkerGivesUp => worker.frozen_until_ms,
                }
            }
            Event::Client(..) | Event::StartAm | Event::Written(_) | Event::Fault => 0,
        }
    }

    fn handle(&mut self, event: Event) -> Verdict {
        match event {
            Event::Am(am, event) => return self.am_event(am, event),
            Event::Worker(worker, event) => return self.worker_event(worker, event),
            Event::StartAm => return self.start_am(),
            Event::Written(am) => return self.finish_write(am),
            Event::Fault => return self.strike(),
            Event::Drain(worker) => self.drain(worker),
            Event::Link(link, event) => self.link_event(link, event),
            Event::Client(client, event) => self.client_event(client, event),
        }
        Ok(())
    }
}
