//! Where a streaming job's state is kept besides its tasks: standbys, and warm-ups for planned moves.
//!
//! It decides only while every task runs, so a failover finds the standbys as they were.

mod choice;

use super::super::{Context, Layout};
use super::cast::{Cast, Part, Slot};
use super::whereabouts::Whereabouts;
use crate::limits;
use crate::scheduler::{Peer, Roster};
use heddle_proto::control::ToWorker;
use heddle_proto::status::{Duty, StandbyStatus};
use heddle_proto::stream::{CheckpointId, Holding, Standby, TaskSnapshot, ToStream};
use heddle_proto::{Code, Failure, WorkerId};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

struct Move {
    /// Absent if its worker leaves, and no other has room.
    to: Option<WorkerId>,
    /// The copy must reach this checkpoint, which was asked for when the move was planned.
    since: CheckpointId,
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
    /// Those that were last told to keep something.
    told: BTreeSet<WorkerId>,
    /// The latest checkpoints, each with the time at which it was committed.
    recent: VecDeque<(CheckpointId, u64)>,
    /// How many switches there have been since a worker came, went or began to drain.
    switches: u32,
    /// Until then nothing moves for balance alone, so that jobs cannot chase each other for ever.
    calm_until_ms: Option<u64>,
    is_stale: bool,
    has_news: bool,
    pub(super) warnings: Vec<String>,
}

impl Placer {
    pub(super) fn successor(self) -> Self {
        Self { whereabouts: self.whereabouts, peers: self.peers, ..Self::default() }
    }

    pub(super) fn hear(&mut self, roster: &Roster, cx: &mut Context) {
        let peers = roster.peers_of(cx.job);
        if peers == self.peers {
            return;
        }
        let duty = |(&worker, peer): (&WorkerId, &Peer)| (worker, peer.duty);
        if !peers.iter().map(duty).eq(self.peers.iter().map(duty)) {
            (self.switches, self.calm_until_ms) = (0, None);
        }
        // The scheduler tells a job only of the loss of workers that it gave the job.
        self.peers.keys().filter(|it| !peers.contains_key(it)).for_each(|&it| cx.links.remove(it));
        self.whereabouts.keep_only(|worker| peers.contains_key(&worker));
        self.moves.retain(|_, it| it.to.is_none_or(|to| peers.contains_key(&to)));
        (self.peers, self.is_stale) = (peers, true);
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
        while self.recent.get(1).is_some_and(|it| it.1 + limits::ACCEPTED_LAG_MS <= cx.now_ms) {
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
            let is_old = |it: &&(_, u64)| it.1 + limits::ACCEPTED_LAG_MS <= cx.now_ms;
            let least = planned.since.max(self.recent.iter().rfind(is_old).map_or(0, |it| it.0));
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

    /// For a job whose tasks all run. Returns whether it wants a checkpoint to warm up from.
    pub(super) fn review(
        &mut self,
        cast: &Cast,
        next_id: CheckpointId,
        avoided: &[WorkerId],
        cx: &mut Context,
    ) -> bool {
        let is_calm_over = self.calm_until_ms.take_if(|until_ms| *until_ms <= cx.now_ms).is_some();
        if !(std::mem::take(&mut self.is_stale) || is_calm_over) {
            return false;
        }
        let mut choice = choice::Choice::new(self, cast, avoided, cx.layout);
        let (targets, standbys) = (choice.moves(), choice.standbys());
        let (warnings, mut former) = (choice.warnings, std::mem::take(&mut self.moves));
        let mut wants_checkpoint = false;
        for (slot, to) in targets {
            let kept = former.remove(&slot).filter(|planned| planned.to == to);
            wants_checkpoint |= kept.is_none() && to.is_some();
            let stage = if to.is_some() { Warming::Queued } else { Warming::CaughtUp };
            self.moves.insert(slot, kept.unwrap_or(Move { to, since: next_id, stage }));
        }
        (self.standbys, self.has_news) = (standbys, true);
        self.start_warm_ups();
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            cx.warn(Failure::new(Code::NO_SLOTS, warning.clone()).fix("add a worker"));
        }
        self.warnings = warnings;
        wants_checkpoint
    }

    /// All move at one checkpoint, since each switch restarts a region.
    pub(super) fn is_ready_to_switch(&self) -> bool {
        !self.moves.is_empty() && self.moves.values().all(|it| it.stage == Warming::CaughtUp)
    }

    /// Makes each warm copy its slot's first wish, and returns those slots.
    pub(super) fn switch(&mut self, latest: CheckpointId, cast: &Cast, cx: &Context) -> Vec<Slot> {
        let ready =
            Vec::from_iter(self.moves.extract_if(.., |_, it| it.stage == Warming::CaughtUp));
        for (slot, to) in ready.iter().filter_map(|(slot, planned)| Some((*slot, planned.to?))) {
            cast.parts(slot, cx.layout).for_each(|part| self.whereabouts.settle(&part, to, latest));
        }
        let calm_ms = limits::CALM_MS.0.saturating_mul(1 << self.switches.min(32));
        self.calm_until_ms = Some(cx.now_ms + calm_ms.min(limits::CALM_MS.1));
        self.switches += 1;
        ready.into_iter().map(|(slot, _)| slot).collect()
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
