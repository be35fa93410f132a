//! Reading and building the packed columns that cross the boundary.

use crate::block::{self, Block};
use crate::encoding::Sink;
use crate::host::Column;
use crate::{Encoding, Raw};

impl Column {
    /// An empty column that accepts no cell until it is given an encoding.
    pub(crate) fn unset() -> Self {
        Self { encoding: u8::MAX, len: 0, data: Vec::new(), ends: Vec::new() }
    }

    pub(crate) fn of(encoding: Encoding) -> Self {
        Self { encoding: encoding.0, ..Self::unset() }
    }

    #[inline(always)]
    pub(crate) fn cell(&self, index: usize) -> Raw<'_> {
        let encoding = Encoding(self.encoding);
        let span = match self.ends.get(index) {
            Some(&end) => {
                self.ends.get(index.wrapping_sub(1)).map_or(0, |&start| start as usize)
                    ..end as usize
            }
            None if encoding == Encoding::UNIT => 0..0,
            None => index * 8..index * 8 + 8,
        };
        Raw { encoding, bytes: &self.data[span] }
    }

    /// Keeps the first `len` cells, and the memory.
    pub(crate) fn truncate(&mut self, len: u32) {
        if len < self.len {
            self.ends.truncate(len as usize);
            let width = self.data.len() / self.len as usize;
            self.data.truncate(self.ends.last().map_or(width * len as usize, |&end| end as usize));
            self.len = len;
        }
    }

    #[inline(always)]
    fn end_cell(&mut self, encoding: Encoding) {
        self.len += 1;
        if !encoding.has_fixed_width() {
            self.ends.push(self.data.len() as u32);
        }
    }
}

/// A column refuses a cell of another encoding.
impl Sink for Column {
    #[inline(always)]
    fn put(&mut self, cell: Raw<'_>) -> bool {
        if cell.encoding.0 != self.encoding {
            return false;
        }
        if cell.encoding != Encoding::UNIT {
            block::append(&mut self.data, cell.bytes);
        }
        self.end_cell(cell.encoding);
        true
    }

    #[inline(always)]
    fn put_short(&mut self, encoding: Encoding, halves: [u64; 2], len: usize) -> bool {
        if encoding.0 != self.encoding {
            return false;
        }
        Block::from_halves(halves).append_to(&mut self.data, len);
        self.end_cell(encoding);
        true
    }
}
