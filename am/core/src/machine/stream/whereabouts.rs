//! Which workers have a copy of each task's keyed state. It goes by names, and so outlasts a plan.

use super::cast::Part;
use heddle_proto::WorkerId;
use heddle_proto::stream::{CheckpointId, Holding};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Default)]
struct Spot {
    /// Where the task runs, ran last, or is to run next.
    home: Option<WorkerId>,
    copies: BTreeMap<WorkerId, CheckpointId>,
}

/// By vertex, then its number of tasks and the task.
#[derive(Default)]
pub(super) struct Whereabouts(BTreeMap<String, BTreeMap<(u32, u32), Spot>>);

/// How well a worker suits a slot: a guess at the reading that its copies save, whether it is
/// home, and how recent they are.
pub(super) type Warmth = (u64, bool, CheckpointId);

impl Part<'_> {
    pub(super) fn bytes(&self) -> u64 {
        let files = self.saved.into_iter().flat_map(|saved| &saved.files);
        files.fold(0, |bytes, file| bytes.saturating_add(file.size))
    }
}

impl Whereabouts {
    fn get(&self, part: &Part) -> Option<&Spot> {
        self.0.get(part.name)?.get(&(part.tasks, part.task))
    }

    fn edit(&mut self, vertex: &str, tasks: u32, task: u32) -> &mut Spot {
        self.0.entry(vertex.to_owned()).or_default().entry((tasks, task)).or_default()
    }

    pub(super) fn note(&mut self, worker: WorkerId, holding: &Holding) {
        let spot = self.edit(&holding.vertex, holding.tasks, holding.task);
        spot.copies.insert(worker, holding.checkpoint);
        let at_home = spot.home.and_then(|home| spot.copies.get(&home));
        if holding.was_active && at_home < Some(&holding.checkpoint) {
            spot.home = Some(worker);
        }
    }

    pub(super) fn settle(&mut self, part: &Part, worker: WorkerId, checkpoint: CheckpointId) {
        let spot = self.edit(part.name, part.tasks, part.task);
        spot.copies.insert(worker, checkpoint);
        spot.home = Some(worker);
    }

    pub(super) fn keep_only(&mut self, is_there: impl Fn(WorkerId) -> bool) {
        for spot in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            spot.copies.retain(|&worker, _| is_there(worker));
            spot.home.take_if(|home| !is_there(*home));
        }
    }

    pub(super) fn checkpoint_on(&self, part: &Part, worker: WorkerId) -> Option<CheckpointId> {
        self.get(part)?.copies.get(&worker).copied()
    }

    pub(super) fn has_copy(&self, vertex: &str, tasks: u32, task: u32) -> bool {
        let spot = self.0.get(vertex).and_then(|spots| spots.get(&(tasks, task)));
        spot.is_some_and(|spot| !spot.copies.is_empty())
    }

    pub(super) fn warmth<'a>(
        &self,
        parts: impl Iterator<Item = Part<'a>>,
    ) -> BTreeMap<WorkerId, Warmth> {
        let mut all = BTreeMap::<_, Warmth>::new();
        for (spot, bytes) in parts.filter_map(|part| Some((self.get(&part)?, part.bytes()))) {
            // The news of a checkpoint comes from one worker after another, so one behind is not old.
            let recent = spot.copies.values().max().map_or(0, |newest| newest.saturating_sub(1));
            for (&worker, &checkpoint) in &spot.copies {
                let age = recent.saturating_sub(checkpoint);
                let saved = bytes.saturating_add(1_024) / age.saturating_add(1);
                let (held, is_home, oldest) = all.entry(worker).or_insert((0, false, checkpoint));
                *held = held.saturating_add(saved);
                (*is_home, *oldest) =
                    (*is_home || spot.home == Some(worker), checkpoint.min(*oldest));
            }
        }
        all
    }

    /// The warmest first.
    pub(super) fn holders<'a>(&self, parts: impl Iterator<Item = Part<'a>>) -> Vec<WorkerId> {
        let mut all = Vec::from_iter(self.warmth(parts));
        all.sort_by_key(|&(_, warmth)| Reverse(warmth));
        all.into_iter().map(|(worker, _)| worker).collect()
    }
}
