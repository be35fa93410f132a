//! How one worker fetches edge data from another. Each fetch has a stream of its own, and so has each
//! channel of a pipelined edge.

use crate::control::KeyRange;
use crate::plan::EdgeId;
use crate::stream::Barrier;
use crate::{AttemptId, Failure, Fence, JobId};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What a consumer opens a stream with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// Answered by [`Fetched`].
    Fetch(Fetch),
    /// Answered by [`Piped`], as far as the consumer's [`Credit`] allows. `instance` is that of the
    /// worker that the AM named.
    Pipe { instance: u64, id: PipeId },
}

/// The channel from one task to another, in one start of their region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PipeId {
    pub job: JobId,
    pub fence: Fence,
    pub deployment: u64,
    pub edge: EdgeId,
    pub from: u32,
    pub to: u32,
    /// It holds little, because its consumer has a [pace](crate::plan::JobPlan::pace).
    pub is_narrow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piped {
    /// Followed by so many raw bytes: a block of records, then one of their times, if any.
    Records([u32; 2]),
    Signal(Signal),
}

/// What travels between the records of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Watermark(i64),
    /// The producer no longer holds the watermark back, until it is `Active` again.
    Idle,
    Active,
    Barrier(Barrier),
    End,
}

/// The consumer has found room for this much more, counted as it lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credit(pub u32);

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
