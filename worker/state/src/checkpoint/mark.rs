//! Tells how much of a key group's chain a local copy holds.

use super::blocks::Extent;
use serde::{Deserialize, Serialize};

/// The start of a chain. Blocks keep their checksums when they are carried to another file.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    length: u64,
    sum: u64,
}

/// For each of a task's groups. `None` if it holds the start of no known chain.
pub(crate) type Marks = Vec<Option<Mark>>;

impl Mark {
    pub(super) fn at_end(chain: &[Extent]) -> Self {
        chain.iter().fold(Self::default(), |mark, extent| Self {
            length: mark.length + extent.length,
            sum: mark.sum.wrapping_add(extent.sum),
        })
    }

    /// What follows it in `chain`. If that has another start, this gives `None`, or an extent whose
    /// checksum fails.
    pub(super) fn rest_of(mut self, mut chain: &[Extent]) -> Option<Vec<Extent>> {
        while let Some((first, rest)) = chain.split_first()
            && first.length <= self.length
        {
            (self.length, self.sum) =
                (self.length - first.length, self.sum.wrapping_sub(first.sum));
            chain = rest;
        }
        let mut rest = chain.to_vec();
        if self != Self::default() {
            let first = rest.first_mut().filter(|_| self.length > 0)?;
            (first.offset, first.length) = (first.offset + self.length, first.length - self.length);
            first.sum = first.sum.wrapping_sub(self.sum);
        }
        Some(rest)
    }
}
