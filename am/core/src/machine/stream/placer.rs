//! Where a streaming job's state is kept besides its tasks: standbys, and warm-ups for planned moves.
//!
//! It decides only while every task runs, so a failover finds the standbys as they were.

mod choice;
mod reserving;

use super::super::{Context, Layout};
use super::cast::{Cast, Part, Slot};
use super::whereabouts::Whereabouts;
use crate::api::Purpose;
use crate::limits;
use crate::scheduler::{Peer, Roster};
use heddle_proto::control::ToWorker;
use heddle_proto::status::{Duty, StandbyStatus};
use heddle_proto::stream::{CheckpointId, Holding, Standby, TaskSnapshot, ToStream};
use heddle_proto::{Code, Failure, WorkerId};
use reserving::Reserving;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

struct Move {
    /// Absent if its worker leaves, and no other has room.
    to: Option<WorkerId>,
    /// The copy must reach this checkpoint, which was asked for when the move was planned.
    since: CheckpointId,
    planned_at_ms: u64,
    stage: Warming,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Warming {
    Queued,
    Loading,
    CaughtUp,
}

#[derive(Default)]
pub(super) struct Placer {
    pub(super) whereabouts: Whereabouts,
    peers: BTreeMap<WorkerId, Peer>,
    /// The first has each vertex that wants a standby, the second each that wants two, and so on.
    standbys: BTreeMap<Slot, Vec<WorkerId>>,
    moves: BTreeMap<Slot, Move>,
    reserving: Reserving,
    /// Those that were last told to keep something.
    told: BTreeSet<WorkerId>,
    /// The latest checkpoints, each with the time at which it was committed.
    recent: VecDeque<(CheckpointId, u64)>,
    /// How many switches there have been since a worker came, went or began to drain.
    switches: u32,
    /// Until then nothing moves for balance alone, so that jobs cannot chase each other for ever.
    calm_until_ms: Option<u64>,
    timer_runs: bool,
    is_stale: bool,
    has_news: bool,
    pub(super) warnings: Vec<String>,
}

/// Less than `bound_ms`. It differs between jobs, and is the same in a replay.
fn jitter_ms(bound_ms: u64, cx: &Context) -> u64 {
    fastrand::Rng::with_seed(cx.job.0 ^ cx.now_ms).u64(..bound_ms)
}

/// Whether a copy must have what was committed then, to count as caught up.
fn is_past_lag(committed_at_ms: u64, cx: &Context) -> bool {
    committed_at_ms + limits::ACCEPTED_LAG_MS <= cx.now_ms
}

impl Placer {
    pub(super) fn successor(self) -> Self {
        let Self { whereabouts, peers, reserving, .. } = self;
        Self { whereabouts, peers, reserving, ..Self::default() }
    }

    pub(super) fn hear(&mut self, roster: &Roster, cx: &mut Context) {
        let peers = roster.peers_of(cx.job);
        self.reserving.spare = roster.spare_of(cx.job);
        if peers == self.peers {
            return;
        }
        let duty = |(&worker, peer): (&WorkerId, &Peer)| (worker, peer.duty);
        if !peers.iter().map(duty).eq(self.peers.iter().map(duty)) {
            (self.switches, self.calm_until_ms, self.is_stale) = (0, None, true);
        } else if !std::mem::replace(&mut self.timer_runs, true) {
            // Jobs that answered each other's reservations at once could do so for ever.
            cx.start_timer(
                limits::REVIEW_MS + jitter_ms(limits::REVIEW_MS, cx),
                Purpose::ReviewPlacement,
            );
        }
        // The scheduler tells a job only of the loss of workers that it gave the job.
        self.peers.keys().filter(|it| !peers.contains_key(it)).for_each(|&it| cx.links.remove(it));
        self.whereabouts.keep_only(|worker| peers.contains_key(&worker));
        self.moves.retain(|_, it| it.to.is_none_or(|to| peers.contains_key(&to)));
        self.peers = peers;
    }

    pub(super) fn wake(&mut self) {
        (self.timer_runs, self.is_stale) = (false, true);
    }

    /// The slots that the job could have for good.
    pub(super) fn room(&self) -> u32 {
        let serving = self.peers.values().filter(|peer| peer.duty == Duty::Serving);
        serving.fold(0, |room, peer| room.saturating_add(peer.slots.saturating_sub(peer.taken)))
    }

    pub(super) fn launched(&mut self, slot: Slot, worker: WorkerId) {
        self.standbys.entry(slot).and_modify(|standbys| standbys.retain(|&it| it != worker));
        self.moves.extract_if(slot..=slot, |_, it| it.to == Some(worker)).for_each(drop);
        self.is_stale = true;
    }

    pub(super) fn committed(&mut self, checkpoint: CheckpointId, cast: &Cast, cx: &Context) {
        self.recent.push_back((checkpoint, cx.now_ms));
        while self.recent.get(1).is_some_and(|&(_, at_ms)| is_past_lag(at_ms, cx)) {
            self.recent.pop_front();
        }
        for (slot, worker) in cast.running(cx.layout) {
            for part in cast.parts(slot, cx.layout) {
                self.whereabouts.settle(&part, worker, checkpoint);
            }
        }
        self.has_news = true;
    }

    pub(super) fn holds(&mut self, worker: WorkerId, holding: &Holding, cast: &Cast, cx: &Context) {
        let mut vertices = cx.layout.plan.vertices.iter();
        let Some(vertex) = vertices.position(|it| it.name == holding.vertex) else { return };
        self.whereabouts.note(worker, holding);
        let slot = (cx.layout.gangs.index_of(vertex as u32), holding.task);
        if let Some(planned) = self.moves.get_mut(&slot).filter(|it| it.to == Some(worker)) {
            let old = self.recent.iter().rfind(|&&(_, at_ms)| is_past_lag(at_ms, cx));
            let least = planned.since.max(old.map_or(0, |&(checkpoint, _)| checkpoint));
            let is_there =
                |part: Part| self.whereabouts.checkpoint_on(&part, worker) >= Some(least);
            if planned.stage != Warming::CaughtUp && cast.parts(slot, cx.layout).all(is_there) {
                planned.stage = Warming::CaughtUp;
                self.start_warm_ups();
            }
        }
    }

    fn start_warm_ups(&mut self) {
        let loading = self.moves.values().filter(|it| it.stage == Warming::Loading).count();
        let queued = self.moves.values_mut().filter(|it| it.stage == Warming::Queued);
        for planned in queued.take(limits::WARM_UPS.saturating_sub(loading)) {
            (planned.stage, self.has_news) = (Warming::Loading, true);
        }
    }

    /// For a job whose tasks all run.
    pub(super) fn review(
        &mut self,
        cast: &Cast,
        next_id: CheckpointId,
        avoided: &[WorkerId],
        cx: &mut Context,
    ) {
        let is_calm_over = self.calm_until_ms.take_if(|until_ms| *until_ms <= cx.now_ms).is_some();
        if !(std::mem::take(&mut self.is_stale) || is_calm_over) {
            return;
        }
        let mut choice = choice::Choice::new(self, cast, avoided, cx.layout);
        let (targets, standbys) = (choice.moves(), choice.standbys());
        let (warnings, mut former) = (choice.warnings, std::mem::take(&mut self.moves));
        for (slot, to) in targets {
            let kept = former.remove(&slot).filter(|planned| planned.to == to);
            let stage = if to.is_some() { Warming::Queued } else { Warming::CaughtUp };
            self.moves.insert(
                slot,
                kept.unwrap_or(Move { to, since: next_id, planned_at_ms: cx.now_ms, stage }),
            );
        }
        // Other jobs have made for the same room, and may all give it up at once.
        if former.values().any(|dropped| dropped.to.is_some()) && self.calm_until_ms.is_none() {
            self.calm_down(cx);
        }
        (self.standbys, self.has_news) = (standbys, true);
        self.start_warm_ups();
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            cx.warn(Failure::new(Code::NO_SLOTS, warning.clone()).fix("add a worker"));
        }
        self.warnings = warnings;
        self.reserve(cast, cx);
    }

    pub(super) fn wants_checkpoint_after(&self, latest: CheckpointId) -> bool {
        self.moves.values().any(|it| it.stage != Warming::CaughtUp && it.since > latest)
    }

    /// The slots whose state is warm where they are to go, and that have a slot waiting there.
    fn ready(&self, cast: &Cast, layout: &Layout) -> Vec<Slot> {
        let warm = Vec::from_iter(self.moves.iter().filter(|it| it.1.stage == Warming::CaughtUp));
        if warm.is_empty() {
            return Vec::new();
        }
        let (running, mut spare) = (cast.running(layout), self.reserving.spare.clone());
        let is_ready = |(slot, planned): &(&Slot, &Move)| {
            let from = running.get(slot).and_then(|worker| self.peers.get(worker));
            let left = planned.to.and_then(|to| spare.get_mut(&to)).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_some() || from.is_some_and(|it| it.duty == Duty::Leaving)
        };
        warm.into_iter().filter(is_ready).map(|(&slot, _)| slot).collect()
    }

    /// They wait a while for each other, since each switch restarts a region.
    pub(super) fn is_ready_to_switch(&self, cast: &Cast, cx: &Context) -> bool {
        let is_overdue = |it: &Move| it.planned_at_ms + limits::MOVE_PATIENCE_MS <= cx.now_ms;
        let are_warm = self.moves.values().all(|it| it.stage == Warming::CaughtUp);
        let is_overdue = self.moves.values().any(is_overdue);
        let ready = if are_warm || is_overdue { self.ready(cast, cx.layout).len() } else { 0 };
        ready > 0 && (is_overdue || ready == self.moves.len())
    }

    /// Makes each warm copy its slot's first wish, and returns those slots.
    pub(super) fn switch(&mut self, latest: CheckpointId, cast: &Cast, cx: &Context) -> Vec<Slot> {
        let ready = self.ready(cast, cx.layout).into_iter();
        let ready = Vec::from_iter(ready.filter_map(|slot| self.moves.remove_entry(&slot)));
        for (slot, to) in ready.iter().filter_map(|(slot, planned)| Some((*slot, planned.to?))) {
            cast.parts(slot, cx.layout).for_each(|part| self.whereabouts.settle(&part, to, latest));
        }
        self.calm_down(cx);
        ready.into_iter().map(|(slot, _)| slot).collect()
    }

    fn calm_down(&mut self, cx: &Context) {
        let calm_ms = limits::CALM_MS.0.saturating_mul(1 << self.switches.min(32));
        // So that jobs do not all try again at the same moment.
        let spread_ms = jitter_ms(calm_ms / 4 + 1, cx);
        self.calm_until_ms = Some(cx.now_ms + (calm_ms + spread_ms).min(limits::CALM_MS.1));
        self.switches += 1;
    }

    /// Each with its worker, and whether it is a warm-up.
    fn copies<'a>(&self, cast: &'a Cast, layout: &'a Layout) -> Vec<(Part<'a>, WorkerId, bool)> {
        let mut copies = Vec::new();
        let warming = |slot| self.moves.get(slot).filter(|it| it.stage != Warming::Queued)?.to;
        for (slot, standbys) in &self.standbys {
            for (rank, &worker) in (0..).zip(standbys).filter(|it| Some(*it.1) != warming(slot)) {
                let parts = cast.parts(*slot, layout);
                let parts = parts.filter(|it| rank < layout.plan.vertex(it.vertex).policy.standbys);
                copies.extend(parts.map(|part| (part, worker, false)));
            }
        }
        for (slot, worker) in self.moves.keys().filter_map(|slot| Some((*slot, warming(slot)?))) {
            copies.extend(cast.parts(slot, layout).map(|part| (part, worker, true)));
        }
        copies.retain(|(_, worker, _)| self.peers.contains_key(worker));
        copies
    }

    /// Tells workers what to keep, if that has changed.
    pub(super) fn assign(&mut self, cast: &Cast, checkpoint: CheckpointId, cx: &mut Context) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        let mut orders = BTreeMap::from_iter(self.told.iter().map(|&worker| (worker, Vec::new())));
        for (Part { vertex, task, tasks, saved, .. }, worker, _) in self.copies(cast, cx.layout) {
            let Some(TaskSnapshot { files, manifest, .. }) = saved else { continue };
            let (files, manifest) = (files.clone(), manifest.clone());
            let snapshot = Arc::new(TaskSnapshot { files, manifest, ..TaskSnapshot::default() });
            let folder = cx.config.checkpoint_folder(cx.job).into();
            let standby = Standby { vertex, task, tasks, folder, checkpoint, snapshot };
            orders.entry(worker).or_default().push(standby);
        }
        self.told = orders.iter().filter(|it| !it.1.is_empty()).map(|it| *it.0).collect();
        for (worker, standbys) in orders {
            if let Some(peer) = self.peers.get(&worker) {
                cx.links.open(&peer.contact, cx.out);
                let message = ToStream::Stand(standbys);
                cx.send(worker, ToWorker::Stream { job: cx.job, message });
            }
        }
    }

    pub(super) fn status(
        &self,
        cast: &Cast,
        latest: CheckpointId,
        layout: &Layout,
    ) -> Vec<StandbyStatus> {
        let status = |(part, worker, warming_up): (Part, _, _)| {
            let checkpoint = self.whereabouts.checkpoint_on(&part, worker).filter(|&id| id > 0);
            let lag = checkpoint.map(|checkpoint| latest.saturating_sub(checkpoint));
            let (vertex, task) = (part.name.to_owned(), part.task);
            StandbyStatus { vertex, task, worker, warming_up, checkpoint, lag }
        };
        self.copies(cast, layout).into_iter().map(status).collect()
    }
}
