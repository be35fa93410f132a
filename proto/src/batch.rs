//! Packed records, laid out as `wit/data.wit` describes, from reader to guest to shuffle to writer.

use crate::limits;
use std::ops::Range;

/// What the bytes of a column's cells mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Encoding {
    #[default]
    Unit,
    Bytes,
    U64,
    I64,
    F64,
    Ordered,
    MsgPack,
}

/// The encodings of keys and of values.
pub type Encodings = (Encoding, Encoding);

/// Borrowed cells whose offsets are known to be sound.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    encoding: Encoding,
    len: usize,
    data: &'a [u8],
    ends: &'a [u32],
}

/// Borrowed records: two columns of one length.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    keys: Column<'a>,
    values: Column<'a>,
}

/// A column being built. It holds less than 4 GiB.
#[derive(Clone, Debug, Default)]
pub struct ColumnBuf {
    encoding: Encoding,
    len: usize,
    data: Vec<u8>,
    ends: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct BatchBuf {
    keys: ColumnBuf,
    values: ColumnBuf,
}

/// Distinct keys in ascending order, with what each sorted input holds for them.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub keys: ColumnBuf,
    pub sides: Vec<Side>,
}

#[derive(Clone, Debug, Default)]
pub struct Side {
    pub input: u32,
    pub values: ColumnBuf,
    /// For each key, how many values belong to it and the keys before it.
    pub ends: Vec<u32>,
    /// The last key has more values than are here.
    pub unfinished: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the encoding {0} is unknown")]
    Encoding(u8),
    #[error("a column of {cells} cells has {offsets} end offsets, not {expected}")]
    OffsetCount { cells: usize, offsets: usize, expected: usize },
    #[error("a column's end offsets decrease")]
    OffsetOrder,
    #[error("a column's cells end at offset {end}, but it has {bytes} bytes")]
    Length { end: u64, bytes: usize },
    #[error("it has {keys} keys but {values} values")]
    Unequal { keys: usize, values: usize },
    #[error("it has a record of {0} bytes, over the limit of 64 MiB")]
    RecordSize(usize),
}

/// Appends `source[span]`. A short span is copied without a call to `memcpy`, by reading past its end.
#[inline(always)]
pub fn append_span(target: &mut Vec<u8>, source: &[u8], span: Range<usize>) {
    let length = span.end - span.start;
    match source[span.start..].first_chunk::<32>() {
        Some(padded) if length <= 32 => {
            let end = target.len() + length;
            target.extend_from_slice(padded);
            target.truncate(end);
        }
        _ if length == 0 => {}
        _ => target.extend_from_slice(&source[span]),
    }
}

impl Encoding {
    const ALL: [Self; 7] =
        [Self::Unit, Self::Bytes, Self::U64, Self::I64, Self::F64, Self::Ordered, Self::MsgPack];

    pub fn from_code(code: u8) -> Result<Self, Malformed> {
        Self::ALL.get(usize::from(code)).copied().ok_or(Malformed::Encoding(code))
    }

    /// The size of every cell, where they all have the same and need no offsets.
    #[inline]
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Unit => Some(0),
            Self::U64 | Self::I64 | Self::F64 => Some(8),
            Self::Bytes | Self::Ordered | Self::MsgPack => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["unit", "bytes", "u64", "i64", "f64", "ordered", "msgpack"][self as usize]
    }
}

impl<'a> Column<'a> {
    /// Checks a column that came from a guest, a disk or the network.
    pub fn new(
        encoding: Encoding,
        len: usize,
        data: &'a [u8],
        ends: &'a [u32],
    ) -> Result<Self, Malformed> {
        let expected = if encoding.width().is_some() { 0 } else { len };
        if ends.len() != expected {
            return Err(Malformed::OffsetCount { cells: len, offsets: ends.len(), expected });
        }
        // No early exit, so that the loop is vectorised.
        let later = ends.get(1..).unwrap_or_default();
        if ends.iter().zip(later).fold(false, |bad, (end, next)| bad | (end > next)) {
            return Err(Malformed::OffsetOrder);
        }
        let end = match encoding.width() {
            Some(width) => width as u64 * len as u64,
            None => ends.last().map_or(0, |&end| u64::from(end)),
        };
        if end != data.len() as u64 {
            return Err(Malformed::Length { end, bytes: data.len() });
        }
        Ok(Self { encoding, len, data, ends })
    }

    pub fn unit(len: usize) -> Self {
        Self { encoding: Encoding::Unit, len, data: &[], ends: &[] }
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    pub fn ends(&self) -> &'a [u32] {
        self.ends
    }

    /// Where a cell lies in [`data`](Self::data).
    #[inline]
    pub fn span(&self, index: usize) -> Range<usize> {
        match self.encoding.width() {
            Some(width) => index * width..(index + 1) * width,
            None => {
                let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
                start as usize..self.ends[index] as usize
            }
        }
    }

    #[inline]
    pub fn cell(&self, index: usize) -> &'a [u8] {
        &self.data[self.span(index)]
    }

    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len).map(move |index| self.cell(index))
    }

    /// The memory that the column takes.
    pub fn size(&self) -> usize {
        self.data.len() + size_of_val(self.ends)
    }
}

impl<'a> Batch<'a> {
    pub fn new(keys: Column<'a>, values: Column<'a>) -> Result<Self, Malformed> {
        if keys.len != values.len {
            return Err(Malformed::Unequal { keys: keys.len, values: values.len });
        }
        let batch = Self { keys, values };
        if batch.bytes() > limits::RECORD_BYTES {
            let largest = batch.records().map(|(key, value)| key.len() + value.len()).max();
            if let Some(size) = largest.filter(|&size| size > limits::RECORD_BYTES) {
                return Err(Malformed::RecordSize(size));
            }
        }
        Ok(batch)
    }

    pub fn keys(&self) -> Column<'a> {
        self.keys
    }

    pub fn values(&self) -> Column<'a> {
        self.values
    }

    pub fn encodings(&self) -> Encodings {
        (self.keys.encoding, self.values.encoding)
    }

    pub fn len(&self) -> usize {
        self.keys.len
    }

    pub fn is_empty(&self) -> bool {
        self.keys.len == 0
    }

    /// The bytes of keys and values, without their offsets.
    pub fn bytes(&self) -> usize {
        self.keys.data.len() + self.values.data.len()
    }

    pub fn records(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        (0..self.len()).map(move |index| (self.keys.cell(index), self.values.cell(index)))
    }
}

impl ColumnBuf {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }

    /// Checks a column that came from a disk or the network.
    pub fn from_parts(
        encoding: Encoding,
        len: usize,
        data: Vec<u8>,
        ends: Vec<u32>,
    ) -> Result<Self, Malformed> {
        Column::new(encoding, len, &data, &ends)?;
        Ok(Self { encoding, len, data, ends })
    }

    /// The cell must have the encoding's width, if that has one.
    #[inline]
    pub fn push(&mut self, cell: &[u8]) {
        debug_assert!(self.encoding.width().is_none_or(|width| width == cell.len()));
        self.len += 1;
        match self.encoding.width() {
            Some(0) => {}
            Some(_) => self.data.extend_from_slice(&cell[..8]),
            None => {
                self.data.extend_from_slice(cell);
                self.ends.push(self.data.len() as u32);
            }
        }
    }

    /// Like [`push`](Self::push) for `source[span]`, and faster for a short cell.
    #[inline(always)]
    pub fn push_from(&mut self, source: &[u8], span: Range<usize>) {
        self.len += 1;
        append_span(&mut self.data, source, span);
        if self.encoding.width().is_none() {
            self.ends.push(self.data.len() as u32);
        }
    }

    /// Empties the column and keeps its memory.
    pub fn clear(&mut self) {
        self.len = 0;
        self.data.clear();
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn view(&self) -> Column<'_> {
        Column { encoding: self.encoding, len: self.len, data: &self.data, ends: &self.ends }
    }

    /// The memory that the cells take, counting a byte for each so that unit cells fill a batch too.
    #[inline]
    pub fn size(&self) -> usize {
        self.view().size() + self.len
    }
}

impl From<Batch<'_>> for BatchBuf {
    fn from(records: Batch<'_>) -> Self {
        let [keys, values] = [records.keys, records.values].map(|column| {
            let Column { encoding, len, data, ends } = column;
            ColumnBuf { encoding, len, data: data.into(), ends: ends.into() }
        });
        Self { keys, values }
    }
}

impl BatchBuf {
    pub fn from_columns(keys: ColumnBuf, values: ColumnBuf) -> Result<Self, Malformed> {
        Batch::new(keys.view(), values.view())?;
        Ok(Self { keys, values })
    }

    pub fn new((keys, values): Encodings) -> Self {
        Self { keys: ColumnBuf::new(keys), values: ColumnBuf::new(values) }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.keys.push(key);
        self.values.push(value);
    }

    /// Copies a record whose key and value lie at these spans of their sources.
    #[inline(always)]
    pub fn push_from(&mut self, key: (&[u8], Range<usize>), value: (&[u8], Range<usize>)) {
        self.keys.push_from(key.0, key.1);
        self.values.push_from(value.0, value.1);
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
    }

    pub fn len(&self) -> usize {
        self.keys.len
    }

    pub fn is_empty(&self) -> bool {
        self.keys.len == 0
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.keys.size() + self.values.size()
    }

    #[inline]
    pub fn view(&self) -> Batch<'_> {
        Batch { keys: self.keys.view(), values: self.values.view() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_offsets_are_named() {
        let bytes = |len, ends| Column::new(Encoding::Bytes, len, b"abcd", ends).err();
        assert_eq!(bytes(2, &[1, 4]), None);
        assert_eq!(bytes(3, &[3, 1, 4]), Some(Malformed::OffsetOrder));
        assert_eq!(bytes(2, &[1, 9]), Some(Malformed::Length { end: 9, bytes: 4 }));
        assert_eq!(bytes(0, &[]), Some(Malformed::Length { end: 0, bytes: 4 }));
        assert_eq!(
            bytes(3, &[1, 4]),
            Some(Malformed::OffsetCount { cells: 3, offsets: 2, expected: 3 })
        );
        assert_eq!(
            Column::new(Encoding::U64, 1, b"abcd", &[]).err(),
            Some(Malformed::Length { end: 8, bytes: 4 })
        );
        assert_eq!(
            Batch::new(Column::unit(1), Column::unit(2)).err(),
            Some(Malformed::Unequal { keys: 1, values: 2 })
        );
    }

    #[test]
    fn a_padded_copy_keeps_only_the_cell() {
        let source: Vec<u8> = (0..40).collect();
        let spans = [0..0, 3..5, 1..33, 2..35, 38..40];
        let mut column = ColumnBuf::new(Encoding::Bytes);
        for span in spans.clone() {
            column.push_from(&source, span);
        }
        assert!(column.view().cells().eq(spans.map(|span| &source[span])));
    }
}
