//! From cells to Arrow's columns, of a type that has observed them.

use crate::rows::calendar::{DAY, Moment};
use crate::rows::cast::{Digits, number_text};
use crate::rows::names::Names;
use crate::rows::{Fields as Cells, NULL, Problem, Token, excerpt, in_column, whole_value};
use arrow_array::types::*;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray, NullArray,
    PrimitiveArray, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Fields, TimeUnit};
use std::sync::Arc;

/// A struct takes room for every field of every item, however few are there.
const MOST_CELLS: usize = 16 << 20;

fn unfit(token: Token<'_>) -> Problem {
    match token {
        Token::Typed(_, text) => format!("{} does not fit beside the other values", excerpt(text)),
        _ => format!("{} does not fit beside the other values", token.kind()),
    }
}

fn scalars<'a, T, A: FromIterator<Option<T>>>(
    cells: &[&'a [u8]],
    value: impl Fn(Token<'a>) -> Option<T>,
) -> Result<A, Problem> {
    let each = cells.iter().map(|cell| match Token::first(cell)? {
        Token::Null => Ok(None),
        token => value(token).map(Some).ok_or_else(|| unfit(token)),
    });
    each.collect()
}

fn primitives<T: ArrowPrimitiveType>(
    kind: &DataType,
    cells: &[&[u8]],
    value: impl Fn(Token<'_>) -> Option<T::Native>,
) -> Result<ArrayRef, Problem> {
    let array: PrimitiveArray<T> = scalars(cells, value)?;
    Ok(Arc::new(array.with_data_type(kind.clone())))
}

fn integer<T: TryFrom<i128>>(token: Token<'_>) -> Option<T> {
    if let Token::Int(value) = token { value.try_into().ok() } else { None }
}

fn moment<T: TryFrom<i128>>(unit: i128) -> impl Fn(Token<'_>) -> Option<T> {
    move |token| {
        let Token::Typed(kind, text) = token else { return None };
        (Moment::parse(kind, text).ok()?.nanoseconds / unit).try_into().ok()
    }
}

fn bytes(token: Token<'_>) -> Option<&[u8]> {
    if let Token::Text(bytes) | Token::Bytes(bytes) = token { Some(bytes) } else { None }
}

fn nulls(cells: &[&[u8]]) -> Option<NullBuffer> {
    cells.contains(&NULL).then(|| cells.iter().map(|&cell| cell != NULL).collect())
}

/// The values in all the lists or maps, and where each one's end. A map has `each` for an item.
fn items<'a>(
    cells: &[&'a [u8]],
    each: usize,
) -> Result<(Vec<&'a [u8]>, OffsetBuffer<i32>), Problem> {
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for mut rest in cells.iter().copied() {
        let count = match Token::read(&mut rest)? {
            Token::List(count) | Token::Struct(count) | Token::Map(count) => count,
            _ => 0,
        };
        for _ in 0..each * count {
            items.push(whole_value(&mut rest)?);
        }
        lengths.push(count);
    }
    Ok((items, OffsetBuffer::from_lengths(lengths)))
}

pub(super) fn of_struct(fields: &Fields, cells: &[&[u8]]) -> Result<StructArray, Problem> {
    if fields.len() * cells.len() > MOST_CELLS {
        return Err(format!(
            "{} structs with {} fields among them are too many at once",
            cells.len(),
            fields.len()
        ));
    }
    let names = Names::from_iter(fields.iter().map(|field| field.name()));
    let mut columns = vec![vec![NULL; cells.len()]; fields.len()];
    for (index, &cell) in cells.iter().enumerate().filter(|(_, cell)| **cell != NULL) {
        let (mut inside, mut next) = (Cells::of(cell)?, 0);
        while let Some((name, cell)) = inside.next()? {
            let at = names
                .find(name, &mut next)
                .ok_or_else(|| format!("the name {} is not UTF-8", excerpt(name)))?;
            columns[at][index] = cell;
        }
    }
    let arrays = fields
        .iter()
        .zip(columns)
        .map(|(it, cells)| of(it.data_type(), &cells).map_err(in_column(it.name().as_bytes())));
    StructArray::try_new(fields.clone(), arrays.collect::<Result<_, _>>()?, nulls(cells))
        .map_err(|it| it.to_string())
}

fn of(kind: &DataType, cells: &[&[u8]]) -> Result<ArrayRef, Problem> {
    use {DataType as Type, TimeUnit::Nanosecond};
    let text = |error: arrow_schema::ArrowError| error.to_string();
    Ok(match kind {
        Type::Boolean => {
            Arc::new(scalars::<_, BooleanArray>(cells, |it| Some(it == Token::Bool(true)))?)
        }
        Type::Utf8 => {
            Arc::new(scalars::<_, StringArray>(cells, |it| str::from_utf8(bytes(it)?).ok())?)
        }
        Type::Binary => Arc::new(scalars::<_, BinaryArray>(cells, bytes)?),
        Type::Int64 => primitives::<Int64Type>(kind, cells, integer)?,
        Type::UInt64 => primitives::<UInt64Type>(kind, cells, integer)?,
        Type::Float32 => primitives::<Float32Type>(kind, cells, |token| match token {
            Token::Single(value) => Some(value),
            _ => None,
        })?,
        Type::Float64 => primitives::<Float64Type>(kind, cells, |token| match token {
            Token::Float(value) => Some(value),
            Token::Single(value) => Some(value.into()),
            Token::Int(value) => Some(value as f64),
            _ => None,
        })?,
        &Type::Decimal128(precision, scale) => {
            primitives::<Decimal128Type>(kind, cells, |token| {
                Digits::parse(number_text(token, &mut String::new())?)
                    .ok()?
                    .scaled(precision, scale as u8)
            })?
        }
        Type::Date32 => primitives::<Date32Type>(kind, cells, moment(DAY))?,
        Type::Time64(Nanosecond) => primitives::<Time64NanosecondType>(kind, cells, moment(1))?,
        Type::Time64(_) => primitives::<Time64MicrosecondType>(kind, cells, moment(1_000))?,
        Type::Timestamp(Nanosecond, _) => {
            primitives::<TimestampNanosecondType>(kind, cells, moment(1))?
        }
        Type::Timestamp(..) => primitives::<TimestampMicrosecondType>(kind, cells, moment(1_000))?,
        Type::Struct(fields) => Arc::new(of_struct(fields, cells)?),
        Type::List(item) => {
            let (items, ends) = items(cells, 1)?;
            Arc::new(
                ListArray::try_new(item.clone(), ends, of(item.data_type(), &items)?, nulls(cells))
                    .map_err(text)?,
            )
        }
        Type::Map(entry, _) if let Type::Struct(pair) = entry.data_type() => {
            let (items, ends) = items(cells, 2)?;
            let side = |at: usize| {
                of(pair[at].data_type(), &Vec::from_iter(items.iter().skip(at).step_by(2).copied()))
            };
            let entries =
                StructArray::try_new(pair.clone(), vec![side(0)?, side(1)?], None).map_err(text)?;
            Arc::new(
                MapArray::try_new(entry.clone(), ends, entries, nulls(cells), false)
                    .map_err(text)?,
            )
        }
        _ => Arc::new(NullArray::new(cells.len())),
    })
}
