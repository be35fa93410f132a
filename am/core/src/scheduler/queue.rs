//! One job's requests for slots.

use super::{Place, Workers};
use heddle_proto::{AttemptId, VertexId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};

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
    places: Box<[Place]>,
    cause: Option<u64>,
}

#[derive(Default)]
pub(super) struct Queue {
    requests: BTreeMap<Rank, Request>,
    by_place: BTreeMap<Place, BTreeSet<Rank>>,
}

impl Rank {
    fn new(AttemptId { task, number }: AttemptId, retry: bool) -> Self {
        Self { vertex: task.vertex, first_try: !retry, index: task.index, number }
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn add(
        &mut self,
        attempt: AttemptId,
        retry: bool,
        places: Box<[Place]>,
        cause: Option<u64>,
    ) {
        let rank = Rank::new(attempt, retry);
        for place in &places {
            self.by_place.entry(place.clone()).or_default().insert(rank);
        }
        self.requests.insert(rank, Request { attempt, places, cause });
    }

    pub(super) fn withdraw(&mut self, attempt: AttemptId) {
        for retry in [false, true] {
            self.take(Rank::new(attempt, retry));
        }
    }

    /// Returns the attempt, and the cause of its request.
    pub(super) fn take(&mut self, rank: Rank) -> Option<(AttemptId, Option<u64>)> {
        let request = self.requests.remove(&rank)?;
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

    pub(super) fn choose(&self, workers: &Workers) -> Option<(Rank, WorkerId)> {
        let emptiest = workers.free().next()?;
        let (&rank, first) = self.requests.first_key_value()?;
        if let Some(worker) = first.places.iter().find_map(|place| workers.free_at(place)) {
            return Some((rank, worker));
        }
        let local = if rank.first_try { self.local_pair(workers) } else { None };
        Some(local.unwrap_or((rank, emptiest)))
    }

    /// Looks from both sides in step, so the search ends with the shorter of the two lists.
    fn local_pair(&self, workers: &Workers) -> Option<(Rank, WorkerId)> {
        self.by_place.iter().zip(workers.free()).find_map(|((place, ranks), worker)| {
            let from_place = || Some((*ranks.first()?, workers.free_at(place)?));
            let wanting = |place: &Place| self.by_place.get(place)?.first().copied();
            let from_worker = workers.places_of(worker).iter().find_map(wanting);
            from_worker.map(|rank| (rank, worker)).or_else(from_place)
        })
    }
}
