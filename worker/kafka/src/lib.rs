//! Reads and writes Kafka topics through librdkafka. It knows nothing of guests or of the AM.
//!
//! No consumer joins a group: the AM gives out partitions, and checkpoints hold their offsets.

mod client;
mod consumer;
mod message;
mod offsets;
mod queue;
mod reader;
mod steward;
mod writer;

pub use client::Settings;
pub use consumer::Registry;
pub use reader::{Fetched, PartitionReader};
pub use steward::Steward;
pub use writer::{Receipt, TopicWriter};

use std::sync::Arc;

/// Called on one of librdkafka's threads when a partition that had nothing has something.
/// It must not block.
pub type Wake = Arc<dyn Fn() + Send + Sync>;
