//! Blocks as two integers, for builds without `simd128`.

use super::BLOCK;

const ONES: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = ONES * 0x80;

#[derive(Clone, Copy)]
pub(crate) struct Block([u64; 2]);

impl Block {
    #[inline(always)]
    pub(super) fn new(bytes: &[u8; BLOCK]) -> Self {
        let whole = u128::from_le_bytes(*bytes);
        Self([whole as u64, (whole >> 64) as u64])
    }

    /// Each half is little-endian.
    #[inline(always)]
    pub(crate) fn from_halves(halves: [u64; 2]) -> Self {
        Self(halves)
    }

    #[inline(always)]
    pub(crate) fn halves(self) -> [u64; 2] {
        self.0
    }

    /// # Safety
    ///
    /// `target` must be valid for writing a block.
    #[inline(always)]
    pub(super) unsafe fn store(self, target: *mut u8) {
        // SAFETY: the caller vouches for the room.
        unsafe {
            target.cast::<u64>().write_unaligned(self.0[0].to_le());
            target.add(8).cast::<u64>().write_unaligned(self.0[1].to_le());
        }
    }

    /// Zeroes all but the first `len` lanes; `len` is at most a block.
    #[inline(always)]
    pub(crate) fn truncate(self, len: usize) -> Self {
        let keep = |lanes: usize| !u64::MAX.unbounded_shl(8 * lanes as u32);
        Self([self.0[0] & keep(len), self.0[1] & keep(len.saturating_sub(8))])
    }

    /// A bit for each lane that holds one of `bytes`.
    #[inline(always)]
    pub(crate) fn find_any<const N: usize>(self, bytes: [u8; N]) -> u16 {
        let equal = |half: u64, byte: u8| below(half ^ (ONES * u64::from(byte)), 1);
        self.mask(|half| bytes.iter().fold(0, |found, &byte| found | equal(half, byte)))
    }

    /// A bit for each lane that holds a space or a byte from tab to carriage return.
    #[inline(always)]
    pub(crate) fn find_whitespace(self) -> u16 {
        self.find_any([b' ']) | self.mask(|half| below(half, b'\r' + 1) & !below(half, b'\t'))
    }

    /// The number written in the first `len` lanes, if all are digits; `len` is at most a block.
    #[inline(always)]
    pub(crate) fn decimal(self, len: usize) -> Option<u64> {
        let whole = u128::from(self.0[0]) | u128::from(self.0[1]) << 64;
        whole.to_le_bytes()[..len].iter().try_fold(0, |number, &byte| {
            byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
        })
    }

    /// Gathers the high bit that `test` leaves in each lane.
    #[inline(always)]
    fn mask(self, test: impl Fn(u64) -> u64) -> u16 {
        let gather = |half| ((test(half) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16;
        gather(self.0[0]) | gather(self.0[1]) << 8
    }
}

/// Sets the high bit of each lane that is less than `bound`, which is at most 128.
#[inline(always)]
fn below(half: u64, bound: u8) -> u64 {
    !(((half | HIGH_BITS) - ONES * u64::from(bound)) | half) & HIGH_BITS
}
