//! An encoded key or subkey, held without an allocation if it is short.

use crate::encoding::Sink;
use crate::key_table::Key;
use crate::{Encoding, Raw};

#[derive(Clone)]
pub(crate) enum Cell {
    Short(Key),
    Long(Box<[u8]>),
}

/// Takes a cell of any encoding.
pub(super) struct Taker(pub(super) Encoding, pub(super) Cell);

impl Cell {
    pub(crate) const EMPTY: Self = Self::Short(Key::EMPTY);

    #[inline(always)]
    pub(super) fn new(bytes: &[u8]) -> Self {
        match Key::of(bytes) {
            Some(key) => Self::Short(key),
            None => Self::Long(bytes.into()),
        }
    }

    #[inline(always)]
    pub(super) fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Short(a), Self::Short(b)) => a.same(*b),
            (Self::Long(a), Self::Long(b)) => a == b,
            _ => false,
        }
    }

    #[inline(always)]
    pub(super) fn hash(&self, seed: u64) -> u64 {
        match self {
            Self::Short(key) => key.hash(seed),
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
    pub(crate) fn with_bytes<R>(&self, work: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Short(key) => {
                let (block, len) = key.unpack();
                work(&block[..len])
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
        *self = Self(encoding, Cell::Short(Key::short(halves, len)));
        true
    }
}
