//! One job's requests for slots.

use super::workers::Usable;
use super::{Claim, Place, Workers};
use heddle_proto::{AttemptId, VertexId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};

/// Bounds the search for a retry that can use a free slot. The others wait for those before them.
const RETRIES_TRIED: usize = 64;

/// Producers go before their consumers, and retries before first attempts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    vertex: VertexId,
    first_try: bool,
    index: u32,
    number: u32,
}

struct Request {
    attempt: AttemptId,
    avoid: Box<[WorkerId]>,
    places: Box<[Place]>,
    cause: Option<u64>,
}

#[derive(Default)]
pub(super) struct Queue {
    requests: BTreeMap<Rank, Request>,
    /// These two are apart, because they may let a free slot pass.
    retries: BTreeMap<Rank, Request>,
    copies: BTreeMap<Rank, Request>,
    by_place: BTreeMap<Place, BTreeSet<Rank>>,
}

impl Rank {
    fn new(AttemptId { task, number }: AttemptId, first_try: bool) -> Self {
        Self { vertex: task.vertex, first_try, index: task.index, number }
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.retries.is_empty() && self.copies.is_empty()
    }

    pub(super) fn len(&self) -> u64 {
        self.plain_requests() + (self.retries.len() + self.copies.len()) as u64
    }

    /// Those that any worker will do for.
    pub(super) fn plain_requests(&self) -> u64 {
        self.requests.len() as u64
    }

    pub(super) fn add(
        &mut self,
        attempt: AttemptId,
        claim: Claim,
        places: Box<[Place]>,
        cause: Option<u64>,
    ) {
        let rank = Rank::new(attempt, claim == Claim::First);
        for place in &places {
            self.by_place.entry(place.clone()).or_default().insert(rank);
        }
        let (list, avoid) = match claim {
            Claim::First => (&mut self.requests, Box::default()),
            Claim::Retry(failed_on) => (&mut self.retries, failed_on),
            Claim::Copy(original) => (&mut self.copies, [original].into()),
        };
        list.insert(rank, Request { attempt, avoid, places, cause });
    }

    pub(super) fn relax(&mut self, attempt: AttemptId) {
        self.requests.extend(self.retries.remove_entry(&Rank::new(attempt, false)));
    }

    pub(super) fn withdraw(&mut self, attempt: AttemptId) {
        for first_try in [false, true] {
            self.take(Rank::new(attempt, first_try));
        }
    }

    /// Returns the attempt, and the cause of its request.
    pub(super) fn take(&mut self, rank: Rank) -> Option<(AttemptId, Option<u64>)> {
        let lists = [&mut self.requests, &mut self.retries, &mut self.copies];
        let request = lists.into_iter().find_map(|list| list.remove(&rank))?;
        for place in &request.places {
            if let Some(ranks) = self.by_place.get_mut(place) {
                ranks.remove(&rank);
                if ranks.is_empty() {
                    self.by_place.remove(place);
                }
            }
        }
        Some((request.attempt, request.cause))
    }

    /// The vertex of a request that may lead a convoy, and at most how many of its tasks wait from
    /// that one on. A retry or a copy goes alone.
    pub(super) fn backlog(&self, first: Rank) -> Option<(VertexId, u64)> {
        (first.first_try && self.requests.contains_key(&first)).then_some(())?;
        let end = Rank { index: u32::MAX, ..first };
        let (last, _) = self.requests.range(first..=end).next_back()?;
        Some((first.vertex, self.plain_requests().min(u64::from(last.index - first.index) + 1)))
    }

    /// Takes the next request for the convoy that `first` leads, on a worker that is at `places`.
    pub(super) fn take_follower(
        &mut self,
        first: Rank,
        places: &[Place],
    ) -> Option<(AttemptId, Option<u64>)> {
        let (&rank, request) = self.requests.range(first..).next()?;
        let is_content =
            request.places.is_empty() || request.places.iter().any(|it| places.contains(it));
        (rank.vertex == first.vertex && is_content).then(|| self.take(rank))?
    }

    pub(super) fn choose(&self, workers: &Workers, usable: Usable) -> Option<(Rank, WorkerId)> {
        let emptiest = workers.free(usable).next()?;
        let next = self.requests.first_key_value();
        let before = next.map(|(&rank, _)| rank);
        let picky = (self.choose_retry(before, emptiest, workers, usable))
            .or_else(|| self.choose_copy(before, workers, usable));
        if picky.is_some() {
            return picky;
        }
        let (&rank, next) = next?;
        if !rank.first_try {
            return Some((rank, emptiest));
        }
        let near = next.places.iter().find_map(|place| workers.free_at(place, usable));
        let local = near.map(|worker| (rank, worker)).or_else(|| self.local_pair(workers, usable));
        Some(local.unwrap_or((rank, emptiest)))
    }

    /// One that has failed on every worker that it may use takes the `emptiest`.
    fn choose_retry(
        &self,
        before: Option<Rank>,
        emptiest: WorkerId,
        workers: &Workers,
        usable: Usable,
    ) -> Option<(Rank, WorkerId)> {
        let retries = self.retries.iter().take(RETRIES_TRIED);
        let mut ahead = retries.take_while(|&(&rank, _)| before.is_none_or(|next| rank < next));
        ahead.find_map(|(&rank, retry)| {
            let is_untried = |worker| usable(worker) && !retry.avoid.contains(&worker);
            let untried = workers.free(&is_untried).next();
            Some((rank, untried.or_else(|| (!workers.has_any(&is_untried)).then_some(emptiest))?))
        })
    }

    fn choose_copy(
        &self,
        before: Option<Rank>,
        workers: &Workers,
        usable: Usable,
    ) -> Option<(Rank, WorkerId)> {
        let is_upstream = |rank: &Rank| before.is_none_or(|next| rank.vertex < next.vertex);
        let mut ahead = self.copies.iter().take_while(|(rank, _)| is_upstream(rank));
        ahead.find_map(|(&rank, copy)| {
            Some((rank, workers.free(usable).find(|worker| !copy.avoid.contains(worker))?))
        })
    }

    /// Looks from both sides in step, so the search ends with the shorter of the two lists.
    fn local_pair(&self, workers: &Workers, usable: Usable) -> Option<(Rank, WorkerId)> {
        self.by_place.iter().zip(workers.free(usable)).find_map(|((place, ranks), worker)| {
            let from_place = || Some((*ranks.first()?, workers.free_at(place, usable)?));
            let wanting = |place: &Place| self.by_place.get(place)?.first().copied();
            let from_worker = workers.places_of(worker).iter().find_map(wanting);
            from_worker.map(|rank| (rank, worker)).or_else(from_place)
        })
    }
}
