//! The data path: reading, partitioning, sorting, spilling, merging and writing packed batches.
//!
//! Everything here is synchronous and knows nothing of the network or of guests.

pub mod lines;
pub mod read;
mod rows;
pub mod shuffle;
pub mod write;

/// The size at which a batch for a guest is full. It fits in a core's cache.
const BATCH_BYTES: usize = 128 << 10;
