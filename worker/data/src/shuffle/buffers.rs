//! A worker's one memory budget, and the folder for what does not fit in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Half of the budget holds finished blocks. The slots share the other half equally, so that no
/// task ever waits for memory.
pub struct Buffers {
    dir: PathBuf,
    slot_bytes: usize,
    free_bytes: AtomicU64,
}

/// Memory for a block, given back on drop.
pub(super) struct Reservation {
    buffers: Arc<Buffers>,
    bytes: u64,
}

impl Buffers {
    pub fn new(dir: PathBuf, budget_bytes: u64, slots: u32) -> Arc<Self> {
        let slot_bytes = (budget_bytes / 2 / u64::from(slots.max(1))) as usize;
        Arc::new(Self { dir, slot_bytes, free_bytes: AtomicU64::new(budget_bytes / 2) })
    }

    /// What one task may use for each of two things: merging its inputs, and sorting its outputs.
    pub fn working_bytes(&self) -> usize {
        self.slot_bytes / 2
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let bytes = bytes as u64;
        self.free_bytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).ok()?;
        Some(Reservation { buffers: self.clone(), bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.buffers.free_bytes.fetch_add(self.bytes, Relaxed);
    }
}
