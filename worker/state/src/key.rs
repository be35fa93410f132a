//! The keys under which a key group holds entries and timers. Checkpoints store them as they are.
//!
//! | Kind | Bytes |
//! |---|---|
//! | Entry | 0, table, length of key (2), key, subkey |
//! | Timer | 1 + clock, time (8, in order), length of key (2), key, tag |

use crate::Clock;
use std::cmp::Ordering;
use std::ops::Deref;

const INLINE: usize = 30;

/// Bytes that need no allocation when short, and then compare as two numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Bytes {
    /// Padded with zeros.
    Short(u8, [u8; INLINE]),
    Long(Box<[u8]>),
}

impl Bytes {
    #[inline]
    pub(crate) fn join<const N: usize>(parts: [&[u8]; N]) -> Self {
        if parts.iter().map(|part| part.len()).sum::<usize>() > INLINE {
            return Self::Long(parts.concat().into());
        }
        let (mut length, mut bytes) = (0, [0; INLINE]);
        for part in parts {
            bytes[length..length + part.len()].copy_from_slice(part);
            length += part.len();
        }
        Self::Short(length as u8, bytes)
    }

    /// The memory that it takes in a B-tree, whose nodes are about two thirds full.
    #[inline]
    pub(crate) fn memory(&self) -> u64 {
        match self {
            Self::Short(..) => 56,
            Self::Long(bytes) => 56 + 16 + bytes.len() as u64,
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(length, bytes) => &bytes[..usize::from(*length)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl Ord for Bytes {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Self::Short(m, a), Self::Short(n, b)) = (self, other) else {
            return (**self).cmp(other);
        };
        let word = |bytes: &[u8; INLINE], at: usize| {
            u128::from_be_bytes(bytes[at..].first_chunk().copied().unwrap_or_default())
        };
        let rest = || (word(a, INLINE - 16), m).cmp(&(word(b, INLINE - 16), n));
        word(a, 0).cmp(&word(b, 0)).then_with(rest)
    }
}

impl PartialOrd for Bytes {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub(crate) enum Kind {
    Entry { table: u8 },
    Timer(Clock),
}

#[inline]
pub(crate) fn kind(key: &[u8]) -> Kind {
    match key[0] {
        0 => Kind::Entry { table: key[1] },
        1 => Kind::Timer(Clock::Event),
        _ => Kind::Timer(Clock::Processing),
    }
}

#[inline]
pub(crate) fn entry(table: u8, key: &[u8], subkey: &[u8]) -> Bytes {
    Bytes::join([&[0, table], &(key.len() as u16).to_be_bytes(), key, subkey])
}

/// An entry's key, for another number of its table.
pub(crate) fn in_table(table: u8, entry: &[u8]) -> Bytes {
    Bytes::join([&[0, table], &entry[2..]])
}

/// What all the keys of a clock's timers start with.
pub(crate) fn timers(clock: Clock) -> [u8; 1] {
    [1 + clock as u8]
}

#[inline]
pub(crate) fn timer(clock: Clock, time: i64, key: &[u8], tag: &[u8]) -> Bytes {
    let time = (time ^ i64::MIN).to_be_bytes();
    Bytes::join([&timers(clock), &time, &(key.len() as u16).to_be_bytes(), key, tag])
}

#[inline]
pub(crate) fn time_of(timer: &[u8]) -> i64 {
    i64::from_be_bytes(timer[1..].first_chunk().copied().unwrap_or_default()) ^ i64::MIN
}

#[inline]
pub(crate) fn key_and_tag(timer: &[u8]) -> (&[u8], &[u8]) {
    timer[11..].split_at(u16::from_be_bytes([timer[9], timer[10]]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_compare_as_slices_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || -> Vec<u8> {
            (0..random.usize(..34)).map(|_| u8::from(random.u8(..24) == 0)).collect()
        };
        for _ in 0..20_000 {
            let (a, b) = (draw(), draw());
            assert_eq!(Bytes::join([&a]).cmp(&Bytes::join([&b])), a.cmp(&b), "{a:?} {b:?}");
        }
    }
}
