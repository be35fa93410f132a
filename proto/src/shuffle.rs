//! How one worker fetches edge data from another. Each fetch has a stream of its own.

use crate::control::KeyRange;
use crate::plan::EdgeId;
use crate::{AttemptId, Failure, Fence};
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    pub fence: Fence,
    /// Of the worker that the AM named.
    pub instance: u64,
    pub edge: EdgeId,
    /// Answered in this order.
    pub producers: Vec<AttemptId>,
    pub part: Part,
}

/// The part of a producer's output that one consumer reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Partitions(Range<u32>),
    /// The blocks that may hold these keys. The first and last of a run may hold others too.
    Keys(KeyRange),
}

/// For each producer: a `Begin`, then each run as a `Run` followed by its blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fetched {
    /// `encodings` are those of keys and values, if the producer emitted anything on the edge.
    Begin { encodings: Option<(u8, u8)>, runs: u32 },
    /// On a sorted edge, the records of one run ascend by key.
    Run { blocks: u32 },
    /// Followed by `size` raw bytes.
    Block { size: u32 },
    /// The current producer's output is missing or damaged. Ends the stream.
    Lost(Failure),
    /// The whole answer of a worker that is not the one that was asked for.
    Stranger,
}
