//! What travels along an edge.
//!
//! An [`EdgeWriter`] partitions, and perhaps sorts, what an attempt emits into [`Block`]s, which a
//! [`Spool`] keeps in memory or on disk. Its [`EdgeOutput`] gives each consumer its [`Run`]s.
//! [`Cogroup`] merges sorted runs into groups. On a pipelined edge, a [`Parceller`] makes
//! [`Parcel`]s instead, which leave as they fill.

mod buffers;
mod cogroup;
mod compact;
mod frame;
mod merge;
mod output;
mod parcel;
mod prefetch;
mod prefix;
mod radix;
mod route;
mod samples;
mod sort;
mod spool;
mod writer;

pub use buffers::Buffers;
pub use cogroup::Cogroup;
pub use frame::{MAX_FRAME_BYTES, Packer, unpack};
pub use merge::{MergeError, Merger, Narrowing};
pub use output::{EdgeOutput, Run};
pub use parcel::{Parcel, Parceller};
pub use spool::{Block, Spool};
pub use writer::{EdgeSettings, EdgeWriter};

/// The size at which a block is full. A merge holds one of each run.
const BLOCK_BYTES: usize = 64 << 10;
