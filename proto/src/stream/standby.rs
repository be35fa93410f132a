//! Copies of a task's keyed state that workers keep.

use super::{CheckpointId, TaskSnapshot};
use crate::VertexId;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A task whose state a worker is to keep at the latest checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standby {
    pub vertex: VertexId,
    pub task: u32,
    pub tasks: u32,
    /// As in [`Restore`](super::Restore).
    pub folder: Arc<str>,
    pub checkpoint: CheckpointId,
    /// Only its files and manifest.
    pub snapshot: Arc<TaskSnapshot>,
}

/// A copy that a worker has. It is only a hint: a restore checks each copy against its checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// By name, which outlasts an upgrade.
    pub vertex: String,
    pub task: u32,
    pub tasks: u32,
    pub checkpoint: CheckpointId,
    /// The task itself used it last.
    pub was_active: bool,
}
