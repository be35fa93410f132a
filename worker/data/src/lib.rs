//! The data path: reading, partitioning, sorting, spilling, merging and writing packed batches.
//!
//! Everything here is synchronous and knows nothing of the network or of guests.

pub mod lines;
pub mod shuffle;

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// The size at which a batch for a guest is full. It fits in a core's cache.
const BATCH_BYTES: usize = 128 << 10;

/// A text that changes when a file does.
pub fn file_version(metadata: &Metadata) -> String {
    format!("{:x}-{:x}.{:x}", metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}
