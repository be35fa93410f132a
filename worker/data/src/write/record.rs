//! From any record to a row, and from a row to its partition.

use crate::rows::names::Names;
use crate::rows::{Fields, Problem, Token, excerpt, folders, ordered, put_count, put_text};
use heddle_proto::batch::{Batch, Encoding};

/// Takes the columns of `partition_by` out of rows.
pub(super) struct Splitter(Names);

/// A struct gives its fields, and any other value the column `value`. A key comes first, as `key`.
pub(super) fn as_row<'a>(
    records: Batch<'a>,
    index: usize,
    row: &'a mut Vec<u8>,
) -> Result<&'a [u8], Problem> {
    let ((keys, values), value) = (records.encodings(), records.values().cell(index));
    let is_struct = values == Encoding::MsgPack && matches!(Token::first(value)?, Token::Struct(_));
    if is_struct && keys == Encoding::Unit {
        return Ok(value);
    }
    row.clear();
    row.push(0);
    let key = records.keys().cell(index);
    let mut count = put_columns("key", keys, key, row)?;
    if is_struct {
        let (mut fields, has_key) = (Fields::of(value)?, count > 0);
        let items = if is_tuple(keys, key) { count } else { 0 };
        while let Some((name, cell)) = fields.next()? {
            if name == b"key" && has_key {
                return Err("it has both a key and a field named `key`".into());
            } else if name.starts_with(b"key_")
                && let Some(item) = (1..=items).find(|it| name == format!("key_{it}").as_bytes())
            {
                return Err(format!(
                    "it has both a tuple for a key and a field named `key_{item}`"
                ));
            }
            put_text(name, row);
            row.extend_from_slice(cell);
            count += 1;
        }
    } else {
        count += put_columns("value", values, value, row)?;
    }
    put_count(Token::Struct(count), 0, row);
    Ok(row)
}

fn is_tuple(encoding: Encoding, cell: &[u8]) -> bool {
    encoding == Encoding::Ordered && ordered::is_tuple(cell)
}

/// Returns how many it appended. The items of a tuple are `NAME_1`, `NAME_2` and so on.
fn put_columns(
    name: &str,
    encoding: Encoding,
    cell: &[u8],
    row: &mut Vec<u8>,
) -> Result<usize, Problem> {
    let word = cell.first_chunk().copied().unwrap_or_default();
    if encoding == Encoding::Unit {
        return Ok(0);
    } else if is_tuple(encoding, cell) {
        let mut count = 0;
        let put = |item: Token<'_>| {
            count += 1;
            put_text(format!("{name}_{count}").as_bytes(), row);
            item.put(row);
        };
        return ordered::each_item(cell, put).map(|()| count);
    }
    put_text(name.as_bytes(), row);
    match encoding {
        Encoding::Unit | Encoding::Bytes => Token::Text(cell).put(row),
        Encoding::U64 => Token::Int(u64::from_le_bytes(word).into()).put(row),
        Encoding::I64 => Token::Int(i64::from_le_bytes(word).into()).put(row),
        Encoding::F64 => Token::Float(f64::from_le_bytes(word)).put(row),
        Encoding::Ordered => ordered::each_item(cell, |item| item.put(row))?,
        Encoding::MsgPack => row.extend_from_slice(cell),
    }
    Ok(1)
}

impl Splitter {
    pub(super) fn new(columns: &[String]) -> Self {
        Self(Names::from_iter(columns))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.len() == 0
    }

    pub(super) fn takes(&self, column: &[u8]) -> bool {
        self.0.contains(column)
    }

    /// Sets `folder` from some of the row's columns, and `kept` to the row without them.
    pub(super) fn split(
        &self,
        row: &[u8],
        folder: &mut String,
        kept: &mut Vec<u8>,
    ) -> Result<(), Problem> {
        let (mut fields, mut count, mut taken) = (Fields::of(row)?, 0, vec![None; self.0.len()]);
        kept.clear();
        kept.push(0);
        while let Some((name, cell)) = fields.next()? {
            match self.0.iter().position(|column| column == name) {
                Some(at) => taken[at] = Some(cell),
                None => {
                    put_text(name, kept);
                    kept.extend_from_slice(cell);
                    count += 1;
                }
            }
        }
        put_count(Token::Struct(count), 0, kept);
        folder.clear();
        self.0.iter().zip(taken).try_for_each(|(name, cell)| {
            let missing =
                || format!("it has no column {}, which `partition_by` names", excerpt(name));
            folders::push(name, cell.ok_or_else(missing)?, folder)
        })
    }
}
