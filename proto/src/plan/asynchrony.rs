//! How the records of an async processor are run.

use super::JobPlan;
use super::check::require;
use crate::VertexId;
use serde::{Deserialize, Serialize};

const LONGEST_MS: u64 = 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsyncPolicy {
    /// How many records may be pending, counting those that wait to be tried again.
    pub max_concurrency: u32,
    /// Output leaves in the order of the input, and not as records complete.
    pub ordered: bool,
    /// For one try of one record.
    pub timeout_ms: u64,
    pub retries: u32,
    /// Before the first retry. It doubles for each further one.
    pub backoff_ms: u64,
    pub max_backoff_ms: u64,
    /// How often `window` is called.
    pub window_ms: Option<u64>,
}

impl Default for AsyncPolicy {
    fn default() -> Self {
        Self {
            max_concurrency: 16,
            ordered: true,
            timeout_ms: 60_000,
            retries: 2,
            backoff_ms: 100,
            max_backoff_ms: 10_000,
            window_ms: None,
        }
    }
}

impl AsyncPolicy {
    pub const MAX_CONCURRENCY: u32 = 10_000;

    pub fn check(&self) -> Result<(), String> {
        require!(
            (1..=Self::MAX_CONCURRENCY).contains(&self.max_concurrency),
            "`max_concurrency` must be from 1 to {}",
            Self::MAX_CONCURRENCY
        );
        let times = [
            ("timeout", self.timeout_ms),
            ("backoff", self.backoff_ms),
            ("max_backoff", self.max_backoff_ms),
            ("window", self.window_ms.unwrap_or(1)),
        ];
        for (key, ms) in times {
            require!((1..=LONGEST_MS).contains(&ms), "`{key}` must be from 1 ms to 24 hours");
        }
        require!(self.backoff_ms <= self.max_backoff_ms, "`backoff` is longer than `max_backoff`");
        Ok(())
    }

    /// How many records a task takes in hand: those pending, and those that wait for their key or
    /// for their turn to leave.
    pub fn capacity(&self) -> usize {
        2 * self.max_concurrency as usize
    }
}

impl JobPlan {
    /// For a streaming vertex that pipelined edges lead from to an async one, or that is one: about
    /// how many records it should move at a time. A barrier queues behind them, and each is slow.
    pub fn pace(&self, vertex: VertexId) -> Option<usize> {
        self.stream?;
        let mut reached = vec![false; self.vertices.len()];
        reached[vertex as usize] = true;
        let mut edges: Vec<_> = self.edges.iter().filter(|edge| edge.pipelined).collect();
        edges.sort_by_key(|edge| edge.from);
        edges.iter().for_each(|edge| reached[edge.to as usize] |= reached[edge.from as usize]);
        let later = self.vertices.iter().zip(reached).filter(|(_, is_reached)| *is_reached);
        later.filter_map(|(vertex, _)| vertex.asynchrony).map(|it| it.capacity().max(32)).min()
    }
}
