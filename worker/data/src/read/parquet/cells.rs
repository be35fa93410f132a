//! From Arrow's columns to cells.

use crate::rows::calendar::{DAY, Moment, SECOND};
use crate::rows::cast::put_decimal;
use crate::rows::{Problem, Token, Typed, begin_map, end_map, excerpt, in_column, put_text};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use heddle_proto::limits::RECORD_BYTES;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::schema::types::ColumnDescPtr;
use std::sync::Arc;

/// In a field's metadata.
const UUID_MARK: &str = "heddle.uuid";

/// Appends the cell of a row.
pub(super) type Cells = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<(), Problem> + Send>;

/// The field as it is to be read. `leaves` goes on to those of the next field.
pub(super) fn adapt(
    field: &FieldRef,
    leaves: &mut std::slice::Iter<'_, ColumnDescPtr>,
) -> FieldRef {
    let mut adapted = Field::clone(field);
    match field.data_type() {
        DataType::Struct(fields) => {
            adapted.set_data_type(DataType::Struct(
                fields.iter().map(|it| adapt(it, leaves)).collect(),
            ));
        }
        DataType::List(item) => adapted.set_data_type(DataType::List(adapt(item, leaves))),
        DataType::Map(pair, sorted) => {
            adapted.set_data_type(DataType::Map(adapt(pair, leaves), *sorted))
        }
        plain => match leaves.next() {
            // A view does not copy a value for each time that a dictionary repeats it.
            _ if *plain == DataType::Utf8 => adapted.set_data_type(DataType::Utf8View),
            _ if *plain == DataType::Binary => adapted.set_data_type(DataType::BinaryView),
            // As nanoseconds, years past 2262 would wrap around.
            Some(leaf) if leaf.physical_type() == PhysicalType::INT96 => {
                adapted.set_data_type(DataType::Timestamp(TimeUnit::Microsecond, None));
            }
            Some(leaf) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
                adapted = adapted.with_metadata(std::collections::HashMap::from([(
                    UUID_MARK.to_owned(),
                    String::new(),
                )]));
            }
            _ => {}
        },
    }
    Arc::new(adapted)
}

pub(super) fn of_struct(fields: &[FieldRef], columns: &[ArrayRef]) -> Result<Cells, Problem> {
    let mut names = std::collections::HashSet::new();
    if let Some(again) = fields.iter().find(|field| !names.insert(field.name())) {
        // Whatever finds columns by name would lose one of them.
        return Err(format!("two columns are named {}", excerpt(again.name().as_bytes())));
    }
    let cells = fields.iter().zip(columns).map(|(field, column)| {
        let name = field.name().as_bytes().to_vec();
        Ok((of(field, column).map_err(in_column(&name))?, name))
    });
    let cells: Vec<_> = cells.collect::<Result<_, Problem>>()?;
    Ok(Box::new(move |row, out| {
        Token::Struct(cells.len()).put(out);
        cells.iter().try_for_each(|(cell, name)| {
            put_text(name, out);
            cell(row, out).map_err(in_column(name))
        })
    }))
}

fn of(field: &Field, column: &ArrayRef) -> Result<Cells, Problem> {
    let present = of_present(field, column)?;
    let Some(nulls) = column.logical_nulls().filter(|it| it.null_count() > 0) else {
        return Ok(present);
    };
    Ok(Box::new(move |row, out| match nulls.is_null(row) {
        true => plain(Token::Null, out),
        false => present(row, out),
    }))
}

#[inline]
fn plain(token: Token<'_>, out: &mut Vec<u8>) -> Result<(), Problem> {
    token.put(out);
    // A value that a dictionary repeats takes no room in the file.
    if out.len() > RECORD_BYTES {
        Err("the row is over the limit of 64 MiB".into())
    } else {
        Ok(())
    }
}

fn values<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    put: impl Fn(T::Native, &mut Vec<u8>) -> Result<(), Problem> + Send + 'static,
) -> Cells {
    let values = column.as_primitive::<T>().values().clone();
    Box::new(move |row, out| put(values[row], out))
}

fn integers<T: ArrowPrimitiveType<Native: Into<i128>>>(column: &ArrayRef) -> Cells {
    values::<T>(column, |value, out| plain(Token::Int(value.into()), out))
}

fn moments<T: ArrowPrimitiveType<Native: Into<i128>>>(
    column: &ArrayRef,
    kind: Typed,
    unit: i128,
) -> Cells {
    let is_utc = matches!(column.data_type(), DataType::Timestamp(_, Some(_)));
    values::<T>(column, move |value, out| {
        Moment { nanoseconds: value.into() * unit, is_utc }.put(kind, out)
    })
}

fn decimals<T: ArrowPrimitiveType<Native: ToString>>(column: &ArrayRef, scale: i8) -> Cells {
    values::<T>(column, move |value, out| {
        put_decimal(&value.to_string(), scale.unsigned_abs().into(), out);
        Ok(())
    })
}

fn of_present(field: &Field, column: &ArrayRef) -> Result<Cells, Problem> {
    use {DataType as Type, TimeUnit::*};
    const MILLISECOND: i128 = SECOND / 1_000;
    const MICROSECOND: i128 = SECOND / 1_000_000;
    Ok(match column.data_type() {
        Type::Null => Box::new(|_, out| plain(Token::Null, out)),
        Type::Boolean => {
            let column = column.as_boolean().clone();
            Box::new(move |row, out| plain(Token::Bool(column.value(row)), out))
        }
        Type::Int8 => integers::<Int8Type>(column),
        Type::Int16 => integers::<Int16Type>(column),
        Type::Int32 => integers::<Int32Type>(column),
        Type::Int64 => integers::<Int64Type>(column),
        Type::UInt8 => integers::<UInt8Type>(column),
        Type::UInt16 => integers::<UInt16Type>(column),
        Type::UInt32 => integers::<UInt32Type>(column),
        Type::UInt64 => integers::<UInt64Type>(column),
        Type::Float16 => {
            values::<Float16Type>(column, |it, out| plain(Token::Single(it.into()), out))
        }
        Type::Float32 => values::<Float32Type>(column, |it, out| plain(Token::Single(it), out)),
        Type::Float64 => values::<Float64Type>(column, |it, out| plain(Token::Float(it), out)),
        Type::Decimal128(_, scale @ 0..) => decimals::<Decimal128Type>(column, *scale),
        Type::Decimal256(_, scale @ 0..) => decimals::<Decimal256Type>(column, *scale),
        Type::Date32 => moments::<Date32Type>(column, Typed::Date, DAY),
        Type::Time32(Millisecond) => {
            moments::<Time32MillisecondType>(column, Typed::Time, MILLISECOND)
        }
        Type::Time64(Microsecond) => {
            moments::<Time64MicrosecondType>(column, Typed::Time, MICROSECOND)
        }
        Type::Time64(Nanosecond) => moments::<Time64NanosecondType>(column, Typed::Time, 1),
        Type::Timestamp(Millisecond, _) => {
            moments::<TimestampMillisecondType>(column, Typed::Timestamp, MILLISECOND)
        }
        Type::Timestamp(Microsecond, _) => {
            moments::<TimestampMicrosecondType>(column, Typed::Timestamp, MICROSECOND)
        }
        Type::Timestamp(Nanosecond, _) => {
            moments::<TimestampNanosecondType>(column, Typed::Timestamp, 1)
        }
        Type::Utf8View => {
            let column = column.as_string_view().clone();
            Box::new(move |row, out| plain(Token::Text(column.value(row).as_bytes()), out))
        }
        Type::BinaryView => {
            let column = column.as_binary_view().clone();
            Box::new(move |row, out| plain(Token::Bytes(column.value(row)), out))
        }
        Type::FixedSizeBinary(_) => {
            let is_uuid = field.metadata().contains_key(UUID_MARK);
            let column = column.as_fixed_size_binary().clone();
            Box::new(move |row, out| match column.value(row).try_into().map(u128::from_be_bytes) {
                Ok(bits) if is_uuid => {
                    let mut text = format!("{bits:032x}");
                    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
                    plain(Token::Text(text.as_bytes()), out)
                }
                _ => plain(Token::Bytes(column.value(row)), out),
            })
        }
        Type::Struct(fields) => of_struct(fields, column.as_struct().columns())?,
        Type::List(item) => {
            let list = column.as_list::<i32>();
            let (ends, items) = (list.offsets().clone(), of(item, list.values())?);
            Box::new(move |row, out| {
                let mut span = ends[row] as usize..ends[row + 1] as usize;
                plain(Token::List(span.len()), out)?;
                span.try_for_each(|item| items(item, out))
            })
        }
        Type::Map(..) => {
            let (map, (key, value)) = (column.as_map(), column.as_map().entries_fields());
            let (ends, keys, values) =
                (map.offsets().clone(), of(key, map.keys())?, of(value, map.values())?);
            Box::new(move |row, out| {
                let mut span = ends[row] as usize..ends[row + 1] as usize;
                let start = begin_map(span.len(), out);
                span.try_for_each(|pair| keys(pair, out).and_then(|()| values(pair, out)))?;
                end_map(start, out);
                Ok(())
            })
        }
        other => return Err(format!("the type {other} cannot be read")),
    })
}
