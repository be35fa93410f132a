//! The most memory that decoding a page can take. A few bytes of one may stand for billions of values.

use super::limits::{signed, unsigned};
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

/// A value as it is read and as it is converted, with its levels.
const VALUE_BYTES: u64 = 48;
/// Text is read as views of its page.
const DICTIONARY_ENTRY_BYTES: u64 = 16;

/// Of a value that has been decoded, apart from any text.
pub(super) fn value_bytes(column: &ColumnDescriptor) -> u64 {
    let is_fixed = column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY;
    let fixed = if is_fixed { column.type_length().unsigned_abs().into() } else { 0 };
    VALUE_BYTES + fixed + 4 * u64::from(column.max_rep_level().unsigned_abs())
}

/// Of the page and a batch of this many `rows` from it. Nothing if it is damaged.
pub(super) fn of(page: &Page, column: &ColumnDescriptor, rows: u64) -> Option<u64> {
    let (count, mut rest) = (u64::from(page.num_values()), &page.buffer()[..]);
    let size = rest.len() as u64;
    let (most_repeated, most_defined) = (column.max_rep_level(), column.max_def_level());
    let repetitions = match *page {
        Page::DictionaryPage { .. } => return Some(size + count * DICTIONARY_ENTRY_BYTES),
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
            let repetitions = levels(&mut rest, rep_level_encoding, most_repeated, count)?;
            levels(&mut rest, def_level_encoding, most_defined, count)?;
            Some(repetitions).filter(|_| rep_level_encoding == Encoding::RLE)
        }
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            let repetitions = rest.split_off(..rep_levels_byte_len as usize)?;
            rest.split_off(..def_levels_byte_len as usize)?;
            Some(repetitions)
        }
    };
    let longest = match most_repeated {
        0 => 1,
        _ => {
            repetitions.and_then(|it| longest_row(it, bits(most_repeated), count)).unwrap_or(count)
        }
    };
    let at_once = (rows * longest).min(count).max(1);
    let unpacked = match page.encoding() {
        _ if rest.is_empty() => 0,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 4 * lengths(&mut rest, count)?.0,
        // Each value may repeat the start of the one before it.
        Encoding::DELTA_BYTE_ARRAY => {
            let (prefixes, longest_prefix) = lengths(&mut rest, count)?;
            let suffixes = lengths(&mut rest, count)?.0;
            (at_once * longest_prefix.min(size)).saturating_add(size + 4 * (prefixes + suffixes))
        }
        _ => 0,
    };
    Some(at_once.saturating_mul(value_bytes(column)).saturating_add(unpacked).saturating_add(size))
}

fn bits(most: i16) -> usize {
    (i16::BITS - most.leading_zeros()) as usize
}

/// Takes those of a page of the first version.
fn levels<'a>(rest: &mut &'a [u8], encoding: Encoding, most: i16, count: u64) -> Option<&'a [u8]> {
    let length = match encoding {
        _ if most == 0 => 0,
        Encoding::RLE => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
        _ => (count as usize * bits(most)).div_ceil(8),
    };
    rest.split_off(..length)
}

/// The number at `index` among numbers of up to 32 bits that are packed end to end.
fn packed(bytes: &[u8], width: usize, index: usize) -> u32 {
    let around = bytes.iter().skip(index * width / 8).take(5);
    let word = around.rfold(0, |word, &byte| word << 8 | u64::from(byte));
    (word >> (index * width % 8) & ((1 << width) - 1)) as u32
}

/// The most values of one row. A repetition level of 0 begins a row.
fn longest_row(mut runs: &[u8], width: usize, mut left: u64) -> Option<u64> {
    let (mut longest, mut length) = (0, 0);
    while left > 0 {
        let header = unsigned(&mut runs).filter(|it| (2..1 << 31).contains(it))?;
        let (run, is_packed) = (header >> 1, header & 1 == 1);
        let count = left.min(if is_packed { 8 * run } else { run });
        if is_packed {
            let bytes = runs.split_off(..runs.len().min(run as usize * width))?;
            for index in 0..(count as usize * width <= 8 * bytes.len()).then_some(count)? {
                length = if packed(bytes, width, index as usize) == 0 { 1 } else { length + 1 };
                longest = longest.max(length);
            }
        } else {
            let begins_rows = runs.split_off(..width.div_ceil(8))?.iter().all(|&it| it == 0);
            length = if begins_rows { 1 } else { length + count };
            longest = longest.max(length);
        }
        left -= count;
    }
    Some(longest)
}

/// Takes up to `most` lengths that are stored as differences. Gives their number, and the greatest.
fn lengths(rest: &mut &[u8], most: u64) -> Option<(u64, u64)> {
    let (block, parts) = (unsigned(rest)?, unsigned(rest)?);
    let (count, mut value) = (unsigned(rest).filter(|&it| it <= most)?, signed(rest)? as i32);
    let each = block.checked_div(parts).filter(|it| (1..1 << 31).contains(it))?;
    let (mut left, mut greatest) = (count.saturating_sub(1), value);
    while left > 0 {
        let least = signed(rest)? as i32;
        for &width in rest.split_off(..parts as usize)? {
            let taken = each.min(left);
            if taken == 0 {
                break;
            }
            let width = Some(usize::from(width)).filter(|&it| it <= 32)?;
            let bytes = rest.split_off(..rest.len().min(each as usize * width / 8))?;
            if width == 0 {
                value = i32::try_from(i64::from(value) + i64::from(least) * taken as i64).ok()?;
                greatest = greatest.max(value);
            } else {
                for index in 0..(taken as usize * width <= 8 * bytes.len()).then_some(taken)? {
                    let difference = packed(bytes, width, index as usize) as i32;
                    value = value.wrapping_add(least).wrapping_add(difference);
                    greatest = greatest.max(value);
                }
            }
            left -= taken;
        }
    }
    Some((count, greatest.max(0) as u64))
}
