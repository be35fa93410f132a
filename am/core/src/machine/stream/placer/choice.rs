//! Chooses which slots should move, and where standbys should be. What is in place wins a tie.

use super::Placer;
use crate::machine::Layout;
use crate::machine::stream::cast::{Cast, Slot};
use crate::scheduler::Peer;
use heddle_proto::WorkerId;
use heddle_proto::status::Duty;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A worker that may be given more.
struct Candidate<'a> {
    peer: &'a Peer,
    /// The slots that streaming jobs hold, once the moves so far are made.
    load: u32,
    /// How many of the job's slots it stands by for.
    standbys: u32,
}

pub(super) struct Choice<'a> {
    placer: &'a Placer,
    cast: &'a Cast,
    layout: &'a Layout,
    running: BTreeMap<Slot, WorkerId>,
    candidates: BTreeMap<WorkerId, Candidate<'a>>,
    pub(super) warnings: Vec<String>,
}

impl Candidate<'_> {
    /// The share of its slots that `more` would bring it to, in millionths.
    fn share_with(&self, more: i64) -> i64 {
        (i64::from(self.load) + more) * 1_000_000 / i64::from(self.peer.slots.max(1))
    }

    fn has_room(&self) -> bool {
        self.load < self.peer.slots
    }
}

impl<'a> Choice<'a> {
    pub(super) fn new(
        placer: &'a Placer,
        cast: &'a Cast,
        avoided: &[WorkerId],
        layout: &'a Layout,
    ) -> Self {
        let serving = placer.peers.iter().filter(|(_, peer)| peer.duty == Duty::Serving);
        let mut candidates: BTreeMap<_, _> = (serving.filter(|(id, _)| !avoided.contains(id)))
            .map(|(&id, peer)| (id, Candidate { peer, load: peer.taken, standbys: 0 }))
            .collect();
        let running = cast.running(layout);
        for &worker in running.values() {
            candidates.entry(worker).and_modify(|candidate| candidate.load += 1);
        }
        Self { placer, cast, layout, running, candidates, warnings: Vec::new() }
    }

    /// Gives a rank to each worker, which is the higher the less it has to load to take the slot.
    fn fitness(&self, slot: Slot) -> impl Fn(WorkerId) -> (bool, u64) + use<> {
        let planned = self.placer.moves.get(&slot).and_then(|planned| planned.to);
        let warmth = self.placer.whereabouts.warmth(self.cast.parts(slot, self.layout));
        move |worker| (planned == Some(worker), warmth.get(&worker).map_or(0, |it| it.0))
    }

    fn with_room(&self) -> impl Iterator<Item = (WorkerId, &Candidate<'a>)> {
        self.candidates.iter().filter(|(_, it)| it.has_room()).map(|(&id, it)| (id, it))
    }

    fn shift(&mut self, from: WorkerId, to: WorkerId) {
        self.candidates.entry(from).and_modify(|candidate| candidate.load -= 1);
        self.candidates.entry(to).and_modify(|candidate| candidate.load += 1);
    }

    pub(super) fn moves(&mut self) -> BTreeMap<Slot, Option<WorkerId>> {
        let (mut moves, mut stuck) = (BTreeMap::new(), BTreeSet::new());
        let mut staying = BTreeMap::<_, Vec<_>>::new();
        for (slot, from) in self.running.clone() {
            let duty = self.placer.peers.get(&from).map_or(Duty::Serving, |peer| peer.duty);
            if duty == Duty::Serving {
                staying.entry(from).or_default().push(slot);
                continue;
            }
            let fitness = self.fitness(slot);
            let rank = |(id, it): &(_, &Candidate)| (Reverse(fitness(*id)), it.share_with(1));
            let to = self.with_room().min_by_key(rank).map(|(id, _)| id);
            to.into_iter().for_each(|to| self.shift(from, to));
            match to.is_some() || duty == Duty::Leaving {
                true => _ = moves.insert(slot, to),
                false => _ = stuck.insert(from),
            }
        }
        self.warnings.extend(stuck.into_iter().map(|worker| {
            format!("worker {worker} cannot drain, as no other has room for its streaming tasks")
        }));
        while self.placer.calm_until_ms.is_none()
            && let Some((slot, from, to)) = self.rebalance(&mut staying)
        {
            self.shift(from, to);
            moves.insert(slot, Some(to));
        }
        moves
    }

    /// A move never leaves its target busier than its source, so moving comes to an end.
    fn rebalance(
        &self,
        staying: &mut BTreeMap<WorkerId, Vec<Slot>>,
    ) -> Option<(Slot, WorkerId, WorkerId)> {
        let sources = staying.iter().filter(|(_, slots)| !slots.is_empty());
        let sources = sources.filter_map(|(id, _)| self.candidates.get_key_value(id));
        let (&from, source) = sources.max_by_key(|(_, it)| it.share_with(-1))?;
        let (to, target) = self.with_room().min_by_key(|(_, it)| it.share_with(1))?;
        let slots =
            staying.get_mut(&from).filter(|_| target.share_with(1) <= source.share_with(-1))?;
        let best = (0..slots.len()).max_by_key(|&at| self.fitness(slots[at])(to))?;
        Some((slots.swap_remove(best), from, to))
    }

    pub(super) fn standbys(&mut self) -> BTreeMap<Slot, Vec<WorkerId>> {
        let (mut all, mut short) = (BTreeMap::new(), BTreeMap::new());
        for (slot, active) in self.running.clone() {
            let planned = self.cast.parts(slot, self.layout);
            let planned = planned.map(|part| self.layout.plan.vertex(part.vertex));
            let wishes: Vec<_> =
                planned.map(|it| (&it.name, it.policy.standbys as usize)).collect();
            let most = wishes.iter().map(|&(_, count)| count).max().unwrap_or(0);
            let mut taken = vec![active];
            while taken.len() <= most
                && let Some(worker) = self.next_standby(slot, &taken)
            {
                self.candidates.entry(worker).and_modify(|candidate| candidate.standbys += 1);
                taken.push(worker);
            }
            short.extend(wishes.into_iter().filter(|&(_, count)| count >= taken.len()));
            all.extend((taken.len() > 1).then(|| (slot, taken.split_off(1))));
        }
        self.warnings.extend(short.into_iter().map(|(name, count)| {
            format!("vertex `{name}` has `standbys = {count}`, which takes {} workers", count + 1)
        }));
        all
    }

    /// `taken` have the task or a standby of it.
    fn next_standby(&self, slot: Slot, taken: &[WorkerId]) -> Option<WorkerId> {
        let zone_of = |worker| self.placer.peers.get(worker)?.zone.as_ref();
        let (present, fitness) = (self.placer.standbys.get(&slot), self.fitness(slot));
        let free = self.candidates.iter().filter(|(id, _)| !taken.contains(id));
        let best = free.min_by_key(|&(id, candidate)| {
            let shares_zone =
                zone_of(id).is_some() && taken.iter().any(|it| zone_of(it) == zone_of(id));
            let rank = present.and_then(|present| present.iter().position(|it| it == id));
            let is_full = candidate.load + candidate.standbys >= candidate.peer.slots;
            let warmth = Reverse(fitness(*id).1);
            let (rank, count) = (rank.unwrap_or(usize::MAX), candidate.standbys);
            // One that has no slot to spare could not take over.
            (shares_zone, !candidate.has_room(), rank, warmth, is_full, count)
        });
        best.map(|(&id, _)| id)
    }
}
