//! An encoded key or subkey, held without an allocation if it is short.

use crate::block::{BLOCK, Block, mix};
use crate::encoding::Sink;
use crate::{Encoding, Raw};

#[derive(Clone)]
pub(crate) enum Cell {
    /// Its bytes, padded with zeros, and their number in the last byte.
    Short([u64; 2]),
    Long(Box<[u8]>),
}

/// Takes a cell of any encoding.
pub(super) struct Taker(pub(super) Encoding, pub(super) Cell);

impl Cell {
    pub(crate) const EMPTY: Self = Self::Short([0, 0]);

    #[inline(always)]
    pub(super) fn new(bytes: &[u8]) -> Self {
        match bytes.len() {
            len @ ..BLOCK => Self::short(Block::load(bytes, 0).truncate(len).halves(), len),
            _ => Self::Long(bytes.into()),
        }
    }

    #[inline(always)]
    fn short([low, high]: [u64; 2], len: usize) -> Self {
        Self::Short([low, high | (len as u64) << 56])
    }

    /// Compares halves, as `==` on arrays may become a call.
    #[inline(always)]
    pub(super) fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Short(a), Self::Short(b)) => (a[0] ^ b[0]) | (a[1] ^ b[1]) == 0,
            (Self::Long(a), Self::Long(b)) => a == b,
            _ => false,
        }
    }

    #[inline(always)]
    pub(super) fn hash(&self, seed: u64) -> u64 {
        match self {
            Self::Short(halves) => mix(seed, *halves),
            Self::Long(bytes) => crate::block::mix_long(seed, bytes),
        }
    }

    #[inline(always)]
    pub(super) fn is_short(&self) -> bool {
        matches!(self, Self::Short(_))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        if let Self::Long(bytes) = self { bytes.len() + 8 } else { 0 }
    }

    #[inline]
    pub(super) fn with_bytes<R>(&self, work: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Short([low, high]) => {
                let bytes = (u128::from(*low) | u128::from(*high) << 64).to_le_bytes();
                work(&bytes[..usize::from(bytes[BLOCK - 1])])
            }
            Self::Long(bytes) => work(bytes),
        }
    }

    #[inline]
    pub(super) fn with_raw<R>(&self, encoding: Encoding, work: impl FnOnce(Raw<'_>) -> R) -> R {
        self.with_bytes(|bytes| work(Raw { encoding, bytes }))
    }
}

impl Sink for Taker {
    #[inline(always)]
    fn put(&mut self, cell: Raw<'_>) -> bool {
        *self = Self(cell.encoding, Cell::new(cell.bytes));
        true
    }

    #[inline(always)]
    fn put_short(&mut self, encoding: Encoding, halves: [u64; 2], len: usize) -> bool {
        *self = Self(encoding, Cell::short(halves, len));
        true
    }
}
