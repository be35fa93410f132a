//! Sixteen bytes at a time.
//!
//! Under wasmtime a `memory.copy` is a call into the host, and a branch on a word's length is often
//! mispredicted. So short cells are loaded, compared and stored as whole blocks.

use crate::hot::hot_cells;

#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
mod scalar;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd;

#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
pub(crate) use scalar::Block;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) use simd::Block;

pub(crate) const BLOCK: usize = 16;

hot_cells! {
    /// The start of each column being processed, and at how many of its offsets a whole block starts.
    static READABLE: Cell<[(*const u8, usize); 2]> = [(std::ptr::null(), 0); 2];
}

/// While `work` runs, loads from any part of these columns may read on into the rest of it.
/// The first is looked at first.
#[inline(always)]
pub(crate) fn with_readable<T>(columns: [&[u8]; 2], work: impl FnOnce() -> T) -> T {
    struct Restore([(*const u8, usize); 2]);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            READABLE.set(self.0);
        }
    }
    let readable = |column: &[u8]| (column.as_ptr(), column.len().saturating_sub(BLOCK - 1));
    let _restore = Restore(READABLE.replace([readable(columns[0]), readable(columns[1])]));
    work()
}

impl Block {
    /// The block of `bytes` that starts at `at`. Lanes past the end of `bytes` hold anything.
    #[inline(always)]
    pub(crate) fn load(bytes: &[u8], at: usize) -> Self {
        match Self::readable(bytes, at, 0).or_else(|| Self::readable(bytes, at, 1)) {
            Some([block]) => block,
            None => Self::gather(bytes, at),
        }
    }

    /// Like [`load`](Self::load) for blocks that follow each other, with one check for all.
    #[inline(always)]
    pub(crate) fn load_run<const N: usize>(bytes: &[u8], at: usize) -> [Self; N] {
        Self::readable(bytes, at, 0).unwrap_or_else(|| Self::load_each(bytes, at))
    }

    #[cold]
    #[inline(never)]
    fn load_each<const N: usize>(bytes: &[u8], at: usize) -> [Self; N] {
        std::array::from_fn(|index| Self::load(bytes, at + index * BLOCK))
    }

    /// Absent unless they lie within this one of the readable columns.
    #[inline(always)]
    fn readable<const N: usize>(bytes: &[u8], at: usize, column: usize) -> Option<[Self; N]> {
        let (column, starts) = READABLE.get()[column];
        let offset = bytes.as_ptr().addr().wrapping_add(at).wrapping_sub(column.addr());
        if offset >= starts.saturating_sub((N - 1) * BLOCK) {
            return None;
        }
        let mut blocks = [Self::from_halves([0, 0]); N];
        for (index, block) in blocks.iter_mut().enumerate() {
            // SAFETY: `with_readable` holds a shared borrow of the column, the read goes through
            // that borrow's pointer, and the test above keeps even the last block inside it.
            *block = Self::new(unsafe { &*column.add(offset + index * BLOCK).cast() });
        }
        Some(blocks)
    }

    /// Like `load`, but reads nothing outside `bytes`.
    #[cold]
    #[inline(never)]
    fn gather(bytes: &[u8], at: usize) -> Self {
        let bytes = bytes.get(at..).unwrap_or_default();
        let len = bytes.len();
        if let Some(whole) = bytes.first_chunk() {
            return Self::new(whole);
        }
        if let (Some(&head), Some(&tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
            let high = u64::from_le_bytes(tail) >> (8 * (BLOCK - 1 - len)) >> 8;
            return Self::from_halves([u64::from_le_bytes(head), high]);
        }
        let low = if let (Some(&head), Some(&tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
            let [head, tail] = [head, tail].map(u32::from_le_bytes);
            u64::from(head) | u64::from(tail) << (8 * (len - 4))
        } else if len > 0 {
            let lane = |index: usize| u64::from(bytes[index]) << (8 * index);
            lane(0) | lane(len / 2) | lane(len - 1)
        } else {
            0
        };
        Self::from_halves([low, 0])
    }

    /// Appends the first `len` lanes, or all of them if `len` is more.
    #[inline(always)]
    pub(crate) fn append_to(self, out: &mut Vec<u8>, len: usize) {
        out.reserve(BLOCK);
        // SAFETY: there is room for a block, and the length grows by no more than was written.
        unsafe {
            self.store(out.as_mut_ptr().add(out.len()));
            out.set_len(out.len() + len.min(BLOCK));
        }
    }
}

/// Hashes a block in three 64-bit multiplications: wasm has no wide one. The high bits are the best.
#[inline(always)]
pub(crate) fn mix(seed: u64, [low, high]: [u64; 2]) -> u64 {
    let hash = (seed ^ low).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = (hash ^ hash >> 32 ^ high).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (hash ^ hash >> 32).wrapping_mul(0xa076_1d64_78bd_642f)
}

/// Like [`mix`], for at least a block of bytes.
pub(crate) fn mix_long(seed: u64, bytes: &[u8]) -> u64 {
    let starts = (0..bytes.len() - BLOCK).step_by(BLOCK).chain([bytes.len() - BLOCK]);
    starts.fold(mix(seed, [bytes.len() as u64, 0]), |hash, at| {
        mix(hash, Block::load(bytes, at).halves())
    })
}

/// `extend_from_slice`, without a `memory.copy` for up to 128 bytes.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.len() <= BLOCK {
        Block::load(bytes, 0).append_to(out, bytes.len());
    } else {
        append_long(out, bytes);
    }
}

#[inline(never)]
fn append_long(out: &mut Vec<u8>, bytes: &[u8]) {
    match bytes.len() {
        16..=32 => append_from_both_ends::<1>(out, bytes),
        33..=64 => append_from_both_ends::<2>(out, bytes),
        65..=128 => append_from_both_ends::<4>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

/// Copies `N` blocks from the front and `N` from the back, which meet or overlap.
#[inline(always)]
fn append_from_both_ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
    let len = bytes.len();
    assert!((N * BLOCK..=2 * N * BLOCK).contains(&len));
    out.reserve(len);
    // SAFETY: by the assertion each block lies within `len` bytes, which `bytes` has and `out` has
    // room for, and together the blocks cover all of them.
    unsafe {
        let target = out.as_mut_ptr().add(out.len());
        for index in 0..N {
            for at in [index * BLOCK, len - (index + 1) * BLOCK] {
                Block::new(&*bytes.as_ptr().add(at).cast()).store(target.add(at));
            }
        }
        out.set_len(out.len() + len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_copies_exactly_the_cell_at_every_length_and_place() {
        let batch: Vec<u8> = (1..=150).collect();
        let check = || {
            for start in 0..batch.len() {
                for end in start..=batch.len() {
                    let mut out = vec![0];
                    append(&mut out, &batch[start..end]);
                    assert_eq!(out, [&[0], &batch[start..end]].concat());
                }
            }
        };
        check();
        with_readable([&batch[..70], &batch[70..]], check);
    }
}
