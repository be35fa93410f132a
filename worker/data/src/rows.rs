//! Rows as MessagePack, with the extensions that `docs/encodings.md` specifies.

pub(crate) mod calendar;
pub(crate) mod cast;
pub(crate) mod folders;
pub(crate) mod json;
pub(crate) mod names;
pub(crate) mod ordered;
pub(crate) mod shape;

use rmp::Marker;
use rmp::encode as pack;

/// How deep a value may nest.
pub(crate) const DEPTH: usize = 128;
pub(crate) const NULL: &[u8] = &[0xc0];
const MAP_EXTENSION: u8 = 5;

/// A sentence about a value, for the caller to say where it was.
pub(crate) type Problem = String;

/// A value without the values that it holds, which follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Single(f32),
    Float(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Typed(Typed, &'a [u8]),
    List(usize),
    Struct(usize),
    Map(usize),
}

/// The extensions that hold text, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Typed {
    Decimal = 1,
    Date,
    Time,
    Timestamp,
}

/// A name, and its cell still encoded.
type Field<'a> = (&'a [u8], &'a [u8]);

/// Those of a struct, in order.
pub(crate) struct Fields<'a> {
    rest: &'a [u8],
    left: usize,
}

#[cold]
fn damaged() -> Problem {
    "it is not whole MessagePack".into()
}

#[cold]
pub(crate) fn too_deep() -> Problem {
    format!("it is nested over {DEPTH} deep")
}

/// The start of some text, in quotes, for a message.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if text.len() > SHOWN_BYTES { "..." } else { "" })
}

pub(crate) fn in_column(name: &[u8]) -> impl Fn(Problem) -> Problem {
    move |problem| format!("in the column {}, {problem}", excerpt(name))
}

#[inline]
fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], Problem> {
    rest.split_off(..length).ok_or_else(damaged)
}

#[inline]
fn number(rest: &mut &[u8], length: usize) -> Result<u64, Problem> {
    Ok(take(rest, length)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

#[inline]
fn counted<'a>(rest: &mut &'a [u8], width: usize) -> Result<&'a [u8], Problem> {
    let length = number(rest, width)?;
    take(rest, length as usize)
}

impl<'a> Token<'a> {
    /// Of a whole value.
    #[inline]
    pub(crate) fn first(mut value: &'a [u8]) -> Result<Self, Problem> {
        Self::read(&mut value)
    }

    #[inline]
    pub(crate) fn read(rest: &mut &'a [u8]) -> Result<Self, Problem> {
        Ok(match Marker::from_u8(take(rest, 1)?[0]) {
            Marker::FixStr(length) => Self::Text(take(rest, length.into())?),
            Marker::FixPos(value) => Self::Int(value.into()),
            Marker::FixMap(count) => Self::Struct(count.into()),
            Marker::Null => Self::Null,
            marker => return Self::read_rarer(marker, rest),
        })
    }

    fn read_rarer(marker: Marker, rest: &mut &'a [u8]) -> Result<Self, Problem> {
        use Marker::*;
        let step = |first: Marker| usize::from(marker.to_u8() - first.to_u8());
        Ok(match marker {
            True | False => Self::Bool(marker == True),
            FixNeg(value) => Self::Int(value.into()),
            U8 | U16 | U32 | U64 => Self::Int(number(rest, 1 << step(U8))?.into()),
            I8 | I16 | I32 | I64 => {
                let unused = 64 - (8 << step(I8));
                Self::Int(((number(rest, 1 << step(I8))? << unused) as i64 >> unused).into())
            }
            F32 => Self::Single(f32::from_bits(number(rest, 4)? as u32)),
            F64 => Self::Float(f64::from_bits(number(rest, 8)?)),
            Str8 | Str16 | Str32 => Self::Text(counted(rest, 1 << step(Str8))?),
            Bin8 | Bin16 | Bin32 => Self::Bytes(counted(rest, 1 << step(Bin8))?),
            FixArray(count) => Self::List(count.into()),
            Array16 | Array32 => Self::List(number(rest, 2 << step(Array16))? as usize),
            Map16 | Map32 => Self::Struct(number(rest, 2 << step(Map16))? as usize),
            FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 => {
                Self::read_extension(rest, 1 << step(FixExt1))?
            }
            Ext8 | Ext16 | Ext32 => {
                let length = number(rest, 1 << step(Ext8))?;
                Self::read_extension(rest, length as usize)?
            }
            _ => return Err(damaged()),
        })
    }

    fn read_extension(rest: &mut &'a [u8], length: usize) -> Result<Self, Problem> {
        const TYPED: [Typed; 4] = [Typed::Decimal, Typed::Date, Typed::Time, Typed::Timestamp];
        match (take(rest, 1)?[0], rest.first()) {
            (code @ 1..MAP_EXTENSION, _) => {
                Ok(Self::Typed(TYPED[usize::from(code) - 1], take(rest, length)?))
            }
            (MAP_EXTENSION, Some(0x80..=0x8f | 0xde | 0xdf)) => match Self::read(rest)? {
                Self::Struct(count) => Ok(Self::Map(count)),
                _ => Err(damaged()),
            },
            (code, _) => Err(format!("the MessagePack extension {} is unknown", code as i8)),
        }
    }

    /// Appends it. A [`Map`](Self::Map) is begun with [`begin_map`] instead.
    #[inline]
    pub(crate) fn put(self, out: &mut Vec<u8>) {
        // A vector takes any write.
        match self {
            Self::Text(text) => put_text(text, out),
            Self::Null => out.extend(NULL),
            Self::Bool(value) => _ = pack::write_bool(out, value),
            Self::Int(value) => match (u64::try_from(value), i64::try_from(value)) {
                (Ok(value), _) => _ = pack::write_uint(out, value),
                (_, Ok(value)) => _ = pack::write_sint(out, value),
                _ => Token::Typed(Typed::Decimal, value.to_string().as_bytes()).put(out),
            },
            Self::Single(value) => _ = pack::write_f32(out, value),
            Self::Float(value) => _ = pack::write_f64(out, value),
            Self::Bytes(bytes) => _ = pack::write_bin(out, bytes),
            Self::Typed(kind, text) => {
                _ = pack::write_ext_meta(out, text.len() as u32, kind as i8);
                out.extend_from_slice(text);
            }
            Self::List(count) => _ = pack::write_array_len(out, count as u32),
            Self::Struct(count) | Self::Map(count) => _ = pack::write_map_len(out, count as u32),
        }
    }

    /// What it is, for a message.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "a whole number",
            Self::Single(_) | Self::Float(_) => "a float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Typed(Typed::Decimal, _) => "a decimal",
            Self::Typed(Typed::Date, _) => "a date",
            Self::Typed(Typed::Time, _) => "a time",
            Self::Typed(Typed::Timestamp, _) => "a timestamp",
            Self::List(_) => "a list",
            Self::Struct(_) => "a struct",
            Self::Map(_) => "a map",
        }
    }
}

#[inline]
pub(crate) fn put_text(text: &[u8], out: &mut Vec<u8>) {
    match text.len() {
        length @ 0..32 => out.push(0xa0 | length as u8),
        length => _ = pack::write_str_len(out, length as u32),
    }
    out.extend_from_slice(text);
}

/// Returns what [`end_map`] needs once the keys and values have been appended.
pub(crate) fn begin_map(count: usize, out: &mut Vec<u8>) -> usize {
    out.extend([Marker::Ext32.to_u8(), 0, 0, 0, 0, MAP_EXTENSION]);
    let start = out.len();
    Token::Map(count).put(out);
    start
}

pub(crate) fn end_map(start: usize, out: &mut [u8]) {
    let length = (out.len() - start) as u32;
    out[start - 5..start - 1].copy_from_slice(&length.to_be_bytes());
}

/// Writes the token of a list or struct over the one byte that was left for it at `at`.
#[inline]
pub(crate) fn put_count(token: Token<'_>, at: usize, out: &mut Vec<u8>) {
    match token {
        Token::Struct(count @ 0..16) => out[at] = 0x80 | count as u8,
        Token::List(count @ 0..16) => out[at] = 0x90 | count as u8,
        _ => {
            let mut head = Vec::new();
            token.put(&mut head);
            out.splice(at..=at, head);
        }
    }
}

/// Takes one value with all that it holds.
#[inline]
pub(crate) fn whole_value<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Problem> {
    let (start, mut left) = (*rest, 1_usize);
    while left > 0 {
        left += match Token::read(rest)? {
            Token::List(count) => count,
            Token::Struct(count) | Token::Map(count) => 2 * count,
            _ => 0,
        };
        left -= 1;
    }
    Ok(&start[..start.len() - rest.len()])
}

impl<'a> Fields<'a> {
    pub(crate) fn of(mut value: &'a [u8]) -> Result<Self, Problem> {
        match Token::read(&mut value)? {
            Token::Struct(left) => Ok(Self { rest: value, left }),
            other => Err(format!("it is {}, not a row", other.kind())),
        }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<Field<'a>>, Problem> {
        let Some(left) = self.left.checked_sub(1) else {
            return if self.rest.is_empty() { Ok(None) } else { Err(damaged()) };
        };
        self.left = left;
        match Token::read(&mut self.rest)? {
            Token::Text(name) | Token::Bytes(name) => {
                Ok(Some((name, whole_value(&mut self.rest)?)))
            }
            other => Err(format!("a column's name is {}, not text", other.kind())),
        }
    }
}
