//! What a checksum cannot show: that an index and its records are such as a task writes. A dedicated
//! worker may have written them, and all that uses restored state relies on this.

use super::blocks::{Extent, Files};
use super::index::Index;
use crate::Table;
use crate::record::{GONE, Record};
use heddle_proto::batch::Encoding;
use heddle_proto::limits::STATE_KEY_BYTES;

/// Of any size or count. It leaves room for sums.
const MOST: u64 = 1 << 48;

/// Whether they lie within their files, and come to no more than those hold.
pub(super) fn are_within<'a>(extents: impl Iterator<Item = &'a Extent>, files: &Files) -> bool {
    let mut left = files.values().fold(0u64, |sum, file| sum.saturating_add(file.size.min(MOST)));
    extents.into_iter().all(|extent| {
        let size = files.get(&extent.file).map(|file| file.size.min(MOST));
        let is_inside =
            size.is_some_and(|size| extent.offset.saturating_add(extent.length) <= size);
        is_inside && left.checked_sub(extent.length).map(|rest| left = rest).is_some()
    })
}

impl Index {
    pub(super) fn is_sound(&mut self, files: &Files) -> bool {
        let has_sound_shapes = self.chains.values().map(|chain| chain.shape).all(|shape| {
            shape.bytes.max(shape.removals) <= MOST && shape.base_bytes <= shape.bytes
        });
        has_sound_shapes && are_within(self.lists().flat_map(|list| list.iter()), files)
    }
}

/// `tables` are in the order that the keys of entries number them.
#[inline]
pub(super) fn suits(record: Record, tables: &[Table], timer_keys: Option<Encoding>) -> bool {
    let is_cell =
        |encoding: Encoding, cell: &[u8]| encoding.width().is_none_or(|it| it == cell.len());
    let divides = |both: &[u8], first, second| {
        let Some((length, both)) = both.split_first_chunk() else { return false };
        let parts = both.split_at_checked(u16::from_be_bytes(*length).into());
        both.len() <= STATE_KEY_BYTES
            && parts.is_some_and(|(key, rest)| is_cell(first, key) && is_cell(second, rest))
    };
    match record.key {
        [0, table, rest @ ..] => tables.get(usize::from(*table)).is_some_and(|table| {
            divides(rest, table.keys, table.subkeys)
                && (record.expires_at == GONE || is_cell(table.values, record.value))
        }),
        [1 | 2, _, _, _, _, _, _, _, _, rest @ ..] => {
            timer_keys.is_some_and(|keys| divides(rest, keys, Encoding::Bytes))
        }
        _ => false,
    }
}
