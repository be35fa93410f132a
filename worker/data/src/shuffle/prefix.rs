//! The start of a key as a number, so that most comparisons need not visit the key.

use std::ops::Range;

/// The first `BYTES` bytes of `data[span]`, padded with zeros, in the high bytes of the result.
/// The byte after them is the key's length, or `BYTES + 1` for any longer key. Lower bytes are 0.
///
/// Prefixes order as their keys do. Equal prefixes mean equal keys unless they are [`is_cut`].
#[inline(always)]
pub(super) fn prefix<const BYTES: usize>(data: &[u8], span: Range<usize>) -> u128 {
    let length = span.end - span.start;
    let word = match data[span.start..].first_chunk() {
        Some(word) => *word,
        None => padded(&data[span]),
    };
    let kept = u128::from_be_bytes(word) & !(u128::MAX >> (8 * length.min(BYTES)));
    kept | (length.min(BYTES + 1) as u128) << (8 * (15 - BYTES))
}

/// Whether the key goes on past its prefix.
#[inline(always)]
pub(super) fn is_cut<const BYTES: usize>(prefix: u128) -> bool {
    (prefix >> (8 * (15 - BYTES))) as u8 == BYTES as u8 + 1
}

#[cold]
fn padded(key: &[u8]) -> [u8; 16] {
    let mut word = [0; 16];
    word[..key.len()].copy_from_slice(key);
    word
}
