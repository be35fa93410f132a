//! Learns how much memory values own, by encoding some of them.

/// One in this many changes is encoded.
const SAMPLED: u32 = 16;
/// With fewer values than this, every change is.
const FEW: usize = 64;

#[derive(Default)]
pub(crate) struct Scale {
    mean_bytes: usize,
    changes: u32,
}

impl Scale {
    /// What a value probably owns, with room to grow.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> usize {
        self.mean_bytes + self.mean_bytes / 2
    }

    /// Counts a change to one of `values`, and says whether to [`weigh`](Self::weigh) the result.
    #[inline(always)]
    pub(crate) fn is_due<V>(&mut self, values: usize) -> bool {
        if !std::mem::needs_drop::<V>() {
            return false;
        }
        self.changes = self.changes.wrapping_add(1);
        self.changes % SAMPLED == 1 || values < FEW
    }

    /// The mean rises faster than it falls, since too low a guess can exhaust the guest's memory.
    pub(crate) fn weigh(&mut self, bytes: usize) {
        self.raise(bytes);
        self.mean_bytes -= self.mean_bytes.saturating_sub(bytes) / 16;
    }

    pub(super) fn raise(&mut self, bytes: usize) {
        self.mean_bytes += bytes.saturating_sub(self.mean_bytes).div_ceil(4);
    }
}
