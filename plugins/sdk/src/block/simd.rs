//! Blocks as `simd128` vectors. `scalar.rs` documents each operation.

use super::BLOCK;
use std::arch::wasm32::*;

const LANES: v128 = u8x16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);

#[derive(Clone, Copy)]
pub(crate) struct Block(v128);

impl Block {
    #[inline(always)]
    pub(super) fn new(bytes: &[u8; BLOCK]) -> Self {
        // SAFETY: the array is as large as a vector, and the load needs no alignment.
        Self(unsafe { v128_load(bytes.as_ptr().cast()) })
    }

    #[inline(always)]
    pub(crate) fn from_halves([low, high]: [u64; 2]) -> Self {
        Self(u64x2(low, high))
    }

    #[inline(always)]
    pub(crate) fn halves(self) -> [u64; 2] {
        [u64x2_extract_lane::<0>(self.0), u64x2_extract_lane::<1>(self.0)]
    }

    /// # Safety
    ///
    /// `target` must be valid for writing a block.
    #[inline(always)]
    pub(super) unsafe fn store(self, target: *mut u8) {
        // SAFETY: the caller vouches for the room, and the store needs no alignment.
        unsafe { v128_store(target.cast(), self.0) }
    }

    #[inline(always)]
    pub(crate) fn truncate(self, len: usize) -> Self {
        Self(v128_and(self.0, i8x16_lt(LANES, u8x16_splat(len as u8))))
    }

    #[inline(always)]
    pub(crate) fn find_any<const N: usize>(self, bytes: [u8; N]) -> u16 {
        let mut found = u8x16_splat(0);
        for byte in bytes {
            found = v128_or(found, u8x16_eq(self.0, u8x16_splat(byte)));
        }
        u8x16_bitmask(found)
    }

    #[inline(always)]
    pub(crate) fn find_whitespace(self) -> u16 {
        let control = u8x16_le(u8x16_sub(self.0, u8x16_splat(b'\t')), u8x16_splat(b'\r' - b'\t'));
        u8x16_bitmask(v128_or(control, u8x16_eq(self.0, u8x16_splat(b' '))))
    }

    #[inline(always)]
    pub(crate) fn decimal(self, len: usize) -> Option<u64> {
        // Moves the digits to the last lanes. Indices that wrap below zero select zero.
        let indices = u8x16_sub(LANES, u8x16_splat((BLOCK - len) as u8));
        let digits = u8x16_swizzle(u8x16_sub(self.0, u8x16_splat(b'0')), indices);
        if v128_any_true(u8x16_sub_sat(digits, u8x16_splat(9))) {
            return None;
        }
        let pairs = u16x8_shr(u16x8_mul(digits, u16x8_splat(10 << 8 | 1)), 8);
        let fours = i32x4_dot_i16x8(pairs, u32x4_splat(1 << 16 | 100));
        let fours = i16x8_narrow_i32x4(fours, fours);
        let eights = u64x2_extract_lane::<0>(i32x4_dot_i16x8(fours, u32x4_splat(1 << 16 | 10_000)));
        Some((eights & 0xffff_ffff) * 100_000_000 + (eights >> 32))
    }
}
