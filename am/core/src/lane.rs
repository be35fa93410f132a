//! One lane: its queues, and the entities whose events it handles.

use crate::admission::Admission;
use crate::event::{Envelope, Event, Outbox};
use crate::jobs::Jobs;
use crate::pools::Pools;
use crate::progress::Board;
use crate::route::Router;
use crate::{Config, Effect, Lane, Warning};
use heddle_proto::JobId;
use std::collections::VecDeque;

/// Keeps queries and effects from waiting long behind a large job.
const EVENTS_PER_TURN: usize = 4_096;

/// Every lane has every kind of entity. Those that the router sends nothing to stay empty.
pub(crate) struct LaneState {
    lane: Lane,
    config: Config,
    /// Events from outside the lane.
    backlog: VecDeque<Envelope>,
    /// What has followed from the last of those.
    cascade: VecDeque<Envelope>,
    /// What waits for the cascade to end, though not for the backlog.
    at_rest: VecDeque<Envelope>,
    warn_at_depth: usize,
    pub(crate) admission: Admission,
    pub(crate) pools: Pools,
    pub(crate) board: Board,
    pub(crate) jobs: Jobs,
    pub(crate) events_handled: u64,
    /// The job whose event is being handled, which is to blame for a panic.
    pub(crate) busy_with: Option<JobId>,
}

impl LaneState {
    pub(crate) fn new(lane: Lane, config: &Config) -> Self {
        Self {
            lane,
            config: config.clone(),
            backlog: VecDeque::new(),
            cascade: VecDeque::new(),
            at_rest: VecDeque::new(),
            warn_at_depth: config.deep_queue,
            admission: Admission::new(config),
            pools: Pools::new(config.convoys),
            board: Board::default(),
            jobs: Jobs::default(),
            events_handled: 0,
            busy_with: None,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.cascade.is_empty() && self.at_rest.is_empty()
    }

    /// Returns the turn's effects, and its events for other lanes.
    pub(crate) fn turn(
        &mut self,
        arrived: Vec<Envelope>,
        router: Router,
        now_ms: impl Fn() -> u64,
    ) -> (Vec<Effect>, Vec<Envelope>) {
        let (mut out, mut elsewhere) = (Outbox::default(), Vec::new());
        self.backlog.extend(arrived);
        self.watch_depth(&mut out);
        let mut began_ms = now_ms();
        for _ in 0..EVENTS_PER_TURN {
            let queues = [&mut self.cascade, &mut self.at_rest, &mut self.backlog];
            let Some(next) = queues.into_iter().find_map(VecDeque::pop_front) else { break };
            let event = next.event.name();
            self.busy_with = next.event.culprit();
            self.handle(next, began_ms, &mut out);
            self.busy_with = None;
            self.events_handled += 1;
            for envelope in out.events.drain(..) {
                if router.lane_of(&envelope.event) == self.lane {
                    self.cascade.push_back(envelope);
                } else {
                    elsewhere.push(envelope);
                }
            }
            self.at_rest.extend(out.at_rest.drain(..));
            for event in out.deferred.drain(..) {
                match router.lane_of(&event) == self.lane {
                    true => self.backlog.push_back(event.into()),
                    false => elsewhere.push(event.into()),
                }
            }

            let ended_ms = now_ms();
            let took_ms = ended_ms.saturating_sub(began_ms);
            if took_ms >= self.config.slow_handler_ms {
                let lane = self.lane;
                out.effects.push(Effect::Warn(Warning::SlowHandler { lane, event, took_ms }));
            }
            began_ms = ended_ms;
        }
        if self.is_idle() {
            self.warn_at_depth = self.config.deep_queue;
            self.cascade.shrink_to(EVENTS_PER_TURN);
            self.backlog.shrink_to(EVENTS_PER_TURN);
        }
        (out.effects, elsewhere)
    }

    fn watch_depth(&mut self, out: &mut Outbox) {
        let depth = self.backlog.len();
        if depth >= self.warn_at_depth.max(1) {
            out.effects.push(Effect::Warn(Warning::DeepQueue { lane: self.lane, depth }));
            self.warn_at_depth = depth * 2;
        }
    }

    fn handle(&mut self, Envelope { event, cause }: Envelope, now_ms: u64, out: &mut Outbox) {
        match event {
            Event::Admission(event) => self.admission.handle(event, now_ms, out),
            Event::Scheduler(event) => self.pools.handle(event, cause, now_ms, out),
            Event::Progress(event) => self.board.handle(event, now_ms, out),
            Event::Open(opening) => self.jobs.open(*opening, &self.config, out),
            Event::Forget(job, request) => self.jobs.forget(job, request, out),
            Event::Job(job, event) => self.jobs.handle(job, event, cause, now_ms, out),
        }
    }
}
