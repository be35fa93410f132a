//! Tells how much of a key group's chain a local copy holds.

use super::blocks::Extent;
use super::index::Chain;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The start of a chain. Blocks keep their checksums when they are carried to another file.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    length: u64,
    sum: u64,
    /// The sum only checks a read. This tells the same blocks in another order apart.
    pub(super) digest: u64,
}

/// For each of a task's groups. `None` if it holds the start of no known chain.
pub(crate) type Marks = Vec<Option<Mark>>;

/// Of a chain with one more block. An empty chain's is 0.
pub(super) fn digest_with(digest: u64, block: &[u8]) -> u64 {
    if block.is_empty() { digest } else { xxh3_64_with_seed(block, digest) }
}

impl Mark {
    pub(super) fn at_end(chain: &Chain) -> Self {
        let digest = chain.digest;
        chain.extents.iter().fold(Self::default(), |mark, extent| Self {
            digest,
            length: mark.length + extent.length,
            sum: mark.sum.wrapping_add(extent.sum),
        })
    }

    /// What follows it in `chain`. If that has another start, this gives `None`, an extent whose
    /// checksum fails, or blocks that do not lead to the chain's digest.
    pub(super) fn rest_of(mut self, mut chain: &[Extent]) -> Option<Vec<Extent>> {
        while let Some((first, rest)) = chain.split_first()
            && first.length <= self.length
        {
            (self.length, self.sum) =
                (self.length - first.length, self.sum.wrapping_sub(first.sum));
            chain = rest;
        }
        let mut rest = chain.to_vec();
        if (self.length, self.sum) != (0, 0) {
            let first = rest.first_mut().filter(|_| self.length > 0)?;
            (first.offset, first.length) = (first.offset + self.length, first.length - self.length);
            first.sum = first.sum.wrapping_sub(self.sum);
        }
        Some(rest)
    }
}
