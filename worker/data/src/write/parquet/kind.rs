//! The type of a column, as the values so far show it.

use crate::rows::calendar::Moment;
use crate::rows::cast::{Digits, number_text};
use crate::rows::names::Names;
use crate::rows::{Problem, Token, Typed, in_column};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use heddle_proto::plan::{ColumnType, MOST_COLUMNS};
use std::sync::Arc;

/// A list takes two levels of a schema, of which Heddle reads 64.
const DEPTH: usize = 31;
/// Every whole number up to this is a float too.
const EXACT_IN_FLOAT: u128 = 1 << 53;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Null,
    Bool,
    Int,
    /// Some value is over what a signed integer holds.
    Unsigned,
    Single,
    Float,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Text,
    Bytes,
    Date,
    Time(TimeUnit),
    /// Whether it is an instant is open until there is a value.
    Timestamp(TimeUnit, Option<bool>),
    List(Box<Kind>),
    Struct(Names, Vec<Kind>),
    Map(Box<[Kind; 2]>),
}

const DECIMAL: Kind = Kind::Decimal { precision: ColumnType::DECIMAL_DIGITS, scale: 0 };

impl From<ColumnType> for Kind {
    fn from(stated: ColumnType) -> Self {
        match stated {
            ColumnType::Text => Self::Text,
            ColumnType::Bool => Self::Bool,
            ColumnType::Int => Self::Int,
            ColumnType::Float => Self::Float,
            ColumnType::Decimal(None) => DECIMAL,
            ColumnType::Decimal(Some((precision, scale))) => Self::Decimal { precision, scale },
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time(TimeUnit::Microsecond),
            ColumnType::Timestamp => Self::Timestamp(TimeUnit::Microsecond, None),
        }
    }
}

impl Kind {
    /// Takes a value, and widens to hold it. Earlier values may not fit the wider kind, so they must be
    /// observed again until it stays as it is. `columns` counts the fields of all structs.
    pub(super) fn observe(
        &mut self,
        rest: &mut &[u8],
        depth: usize,
        columns: &mut usize,
    ) -> Result<(), Problem> {
        let token = Token::read(rest)?;
        if matches!(self, Self::Null) {
            *self = Self::first_for(token);
        }
        match (&mut *self, token) {
            (Self::List(_) | Self::Struct(..) | Self::Map(_), _) if depth == DEPTH => {
                Err(format!("it is nested over {DEPTH} deep"))
            }
            (Self::List(item), Token::List(count)) => {
                (0..count).try_for_each(|_| item.observe(rest, depth + 1, columns))
            }
            // A map of a plugin's own may have keys that are no names.
            (Self::Map(pair), Token::Map(count) | Token::Struct(count)) => (0..2 * count)
                .try_for_each(|at| match rest {
                    [0xc0, ..] if at % 2 == 0 => Err("a map has a null key".into()),
                    _ => pair[at % 2].observe(rest, depth + 1, columns),
                }),
            (Self::Struct(names, _), Token::Struct(count @ 1..))
                if depth > 0
                    && names.len() == 0
                    && !matches!(Token::first(rest)?, Token::Text(_) | Token::Bytes(_)) =>
            {
                let mut pair = <[Self; 2]>::default();
                (0..2 * count).try_for_each(|at| pair[at % 2].observe(rest, depth + 1, columns))?;
                *self = Self::Map(Box::new(pair));
                Ok(())
            }
            (Self::Struct(names, kinds), Token::Struct(count)) => {
                let mut next = 0;
                (0..count).try_for_each(|_| {
                    let name = match Token::read(rest)? {
                        Token::Text(name) | Token::Bytes(name) => name,
                        other => {
                            return Err(format!("a column's name is {}, not text", other.kind()));
                        }
                    };
                    let at = names.find(name, &mut next).unwrap_or_else(|| {
                        *columns += 1;
                        kinds.push(Self::Null);
                        names.add(name)
                    });
                    if *columns > MOST_COLUMNS / 4 {
                        return Err(format!("the rows have over {} columns", MOST_COLUMNS / 4));
                    }
                    kinds[at].observe(rest, depth + 1, columns).map_err(in_column(name))
                })
            }
            _ => self.observe_scalar(token),
        }
    }

    fn first_for(token: Token<'_>) -> Self {
        match token {
            Token::Null => Self::Null,
            Token::Bool(_) => Self::Bool,
            Token::Int(_) => Self::Int,
            Token::Single(_) => Self::Single,
            Token::Float(_) => Self::Float,
            Token::Text(_) => Self::Text,
            Token::Bytes(_) => Self::Bytes,
            Token::Typed(Typed::Decimal, _) => DECIMAL,
            Token::Typed(Typed::Date, _) => Self::Date,
            Token::Typed(Typed::Time, _) => ColumnType::Time.into(),
            Token::Typed(Typed::Timestamp, _) => ColumnType::Timestamp.into(),
            Token::List(_) => Self::List(Box::default()),
            Token::Struct(_) => Self::Struct(Names::default(), Vec::new()),
            Token::Map(_) => Self::Map(Box::default()),
        }
    }

    fn observe_scalar(&mut self, token: Token<'_>) -> Result<(), Problem> {
        let is_number = matches!(
            token,
            Token::Int(_) | Token::Single(_) | Token::Float(_) | Token::Typed(Typed::Decimal, _)
        );
        match (&mut *self, token) {
            (_, Token::Null)
            | (Self::Bool, Token::Bool(_))
            | (Self::Single, Token::Single(_))
            | (Self::Float, Token::Single(_) | Token::Float(_))
            | (Self::Bytes, Token::Text(_) | Token::Bytes(_))
            | (Self::Date, Token::Typed(Typed::Date, _))
            | (Self::Unsigned, Token::Int(0..)) => {}
            (Self::Text, Token::Text(text)) if str::from_utf8(text).is_ok() => {}
            (Self::Text, Token::Text(_) | Token::Bytes(_)) => *self = Self::Bytes,
            (Self::Int, Token::Int(value)) if i64::try_from(value).is_ok() => {}
            (Self::Int, Token::Int(_)) => *self = Self::Unsigned,
            (Self::Single | Self::Float, Token::Int(it)) if it.unsigned_abs() <= EXACT_IN_FLOAT => {
                *self = Self::Float
            }
            (Self::Int | Self::Unsigned | Self::Single, Token::Single(_) | Token::Float(_)) => {
                *self = Self::Float
            }
            (Self::Int | Self::Unsigned | Self::Single | Self::Float, _) if is_number => {
                *self = DECIMAL
            }
            (Self::Decimal { precision, scale }, _) if is_number => {
                let mut scratch = String::new();
                let digits = Digits::parse(number_text(token, &mut scratch).unwrap_or_default())?;
                *scale = (*scale).max(digits.fraction.len().min(usize::from(*precision)) as u8);
            }
            (Self::Time(unit), Token::Typed(kind @ Typed::Time, text)) => {
                _ = refine(unit, kind, text)?
            }
            (Self::Timestamp(unit, is_utc), Token::Typed(kind @ Typed::Timestamp, text)) => {
                let moment = refine(unit, kind, text)?;
                if *is_utc.get_or_insert(moment.is_utc) != moment.is_utc {
                    return Err("some timestamps have a zone and some have none".into());
                }
            }
            _ => {
                return Err(format!(
                    "one value is {}, but others are {}",
                    token.kind(),
                    self.name()
                ));
            }
        }
        Ok(())
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "booleans",
            Self::Int | Self::Unsigned | Self::Single | Self::Float | Self::Decimal { .. } => {
                "numbers"
            }
            Self::Text | Self::Bytes => "text",
            Self::Date => "dates",
            Self::Time(_) => "times",
            Self::Timestamp(..) => "timestamps",
            Self::List(_) => "lists",
            Self::Struct(..) => "structs",
            Self::Map(_) => "maps",
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        let field = |name: &str, kind: &Self| Field::new(name, kind.data_type(), true);
        match self {
            Self::Null => DataType::Null,
            // Parquet has no struct without fields.
            Self::Struct(_, kinds) if kinds.is_empty() => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Single => DataType::Float32,
            Self::Float => DataType::Float64,
            &Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            &Self::Time(unit) => DataType::Time64(unit),
            &Self::Timestamp(unit, is_utc) => {
                DataType::Timestamp(unit, (is_utc != Some(false)).then(|| "UTC".into()))
            }
            Self::List(item) => DataType::List(Arc::new(field("element", item))),
            Self::Struct(names, kinds) => {
                let fields = names
                    .iter()
                    .zip(kinds)
                    .map(|(name, kind)| field(&String::from_utf8_lossy(name), kind));
                DataType::Struct(fields.collect())
            }
            Self::Map(pair) => {
                let key = field("key", if pair[0] == Self::Null { &Self::Text } else { &pair[0] });
                let pair = Fields::from(vec![key.with_nullable(false), field("value", &pair[1])]);
                DataType::Map(
                    Arc::new(Field::new("key_value", DataType::Struct(pair), false)),
                    false,
                )
            }
        }
    }
}

fn refine(unit: &mut TimeUnit, kind: Typed, text: &[u8]) -> Result<Moment, Problem> {
    let moment = Moment::parse(kind, text)?;
    if moment.nanoseconds % 1_000 != 0 {
        *unit = TimeUnit::Nanosecond;
    }
    Ok(moment)
}
