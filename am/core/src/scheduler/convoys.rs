//! Gives one slot to several short attempts, which their worker runs one after another.
//!
//! Such a task takes less time than the round trip that would bring the next. A vertex's convoys
//! grow while they are quickly done, and shrink towards its end, so that its slots finish together.

use crate::ConvoyPolicy;
use heddle_proto::VertexId;
use std::collections::BTreeMap;

const MOST_ATTEMPTS: u64 = 64;

/// One job's.
#[derive(Default)]
pub(super) struct Convoys {
    /// By the number of their grant.
    running: BTreeMap<u64, Convoy>,
    /// The size that the last convoy to end has earned for its vertex.
    earned: Option<(VertexId, u64)>,
}

struct Convoy {
    vertex: VertexId,
    size: u64,
    unended: u64,
    granted_at_ms: u64,
}

impl Convoys {
    /// Absent if too few requests wait for convoys to be worth timing.
    pub(super) fn next_size(
        &self,
        (vertex, requests): (VertexId, u64),
        slots: u32,
        policy: ConvoyPolicy,
    ) -> Option<u64> {
        let most = requests / (policy.rounds_left * u64::from(slots)).max(1);
        let earned = self.earned.filter(|&(of, _)| of == vertex).map_or(1, |(_, size)| size);
        (most > 1).then(|| earned.min(most))
    }

    pub(super) fn start(&mut self, number: u64, vertex: VertexId, size: u64, now_ms: u64) {
        self.running.insert(number, Convoy { vertex, size, unended: size, granted_at_ms: now_ms });
    }

    /// One of its attempts has ended. Returns whether that was the last.
    pub(super) fn leave(&mut self, number: u64, now_ms: u64, policy: ConvoyPolicy) -> bool {
        let Some(convoy) = self.running.get_mut(&number) else { return false };
        convoy.unended -= 1;
        let Convoy { vertex, size, unended: 0, granted_at_ms } = *convoy else { return false };
        let fitting = size * policy.length_ms / now_ms.saturating_sub(granted_at_ms).max(1);
        self.earned = Some((vertex, fitting.clamp(1, (2 * size).min(MOST_ATTEMPTS))));
        self.running.remove(&number);
        true
    }
}
