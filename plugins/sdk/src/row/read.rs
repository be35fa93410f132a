//! Reads MessagePack as a row: text is parsed where a type is asked for, and errors name the column.

use super::scalars::EXTENSION;
use crate::encoding::{MAX_DEPTH, Problem};
use crate::error::excerpt;
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use std::str::FromStr;

/// The extension that holds a map whose keys are data.
const MAP: u8 = 5;

type Read<T> = Result<T, Problem>;

pub(super) fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Read<T> {
    T::deserialize(&mut Reader { rest: bytes, depth: 0 })
}

struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// A string, or an extension that holds text.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    List(usize),
    Map(usize),
}

fn as_text(bytes: &[u8]) -> Read<&str> {
    std::str::from_utf8(bytes).map_err(|_| Problem::custom("it is not UTF-8"))
}

fn parse<T: FromStr>(text: &[u8], what: &str) -> Read<T> {
    let parsed = as_text(text.trim_ascii()).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| unfit(text, what))
}

#[cold]
fn unfit(text: &[u8], what: &str) -> Problem {
    match text {
        [] => Problem::custom("it is empty; make the field an `Option` to allow that"),
        _ => Problem::custom(format_args!("{} is not {what}", excerpt(text))),
    }
}

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| Problem::custom("it is cut short"))
    }

    /// Of 1, 2, 4 or 8 bytes, for a `scale` of 0 to 3.
    #[inline]
    fn number(&mut self, scale: u8) -> Read<u64> {
        Ok(self.take(1 << scale)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[inline]
    fn counted(&mut self, scale: u8) -> Read<&'a [u8]> {
        let length = self.number(scale)?;
        self.take(length as usize)
    }

    #[inline]
    fn token(&mut self) -> Read<Token<'a>> {
        match self.take(1)?[0] {
            tag @ 0xa0..=0xbf => self.take(usize::from(tag & 0x1f)).map(Token::Text),
            tag => self.rarer_token(tag),
        }
    }

    fn rarer_token(&mut self, tag: u8) -> Read<Token<'a>> {
        Ok(match tag {
            0x00..=0x7f => Token::Unsigned(tag.into()),
            0x80..=0x8f => Token::Map(usize::from(tag & 0x0f)),
            0x90..=0x9f => Token::List(usize::from(tag & 0x0f)),
            0xc0 => Token::Null,
            0xc2 | 0xc3 => Token::Bool(tag == 0xc3),
            0xc4..=0xc6 => Token::Bytes(self.counted(tag - 0xc4)?),
            0xc7..=0xc9 => return self.number(tag - 0xc7).and_then(|it| self.extension(it)),
            0xca => Token::Float(f32::from_bits(self.number(2)? as u32).into()),
            0xcb => Token::Float(f64::from_bits(self.number(3)?)),
            0xcc..=0xcf => Token::Unsigned(self.number(tag - 0xcc)?),
            0xd0..=0xd3 => {
                let unused = 64 - (8 << (tag - 0xd0));
                Token::Signed((self.number(tag - 0xd0)? << unused) as i64 >> unused)
            }
            0xd4..=0xd8 => return self.extension(1 << (tag - 0xd4)),
            0xd9..=0xdb => Token::Text(self.counted(tag - 0xd9)?),
            0xdc | 0xdd => Token::List(self.number(tag - 0xdb)? as usize),
            0xde | 0xdf => Token::Map(self.number(tag - 0xdd)? as usize),
            0xe0..=0xff => Token::Signed((tag as i8).into()),
            _ => return Err(Problem::custom("it is not MessagePack")),
        })
    }

    fn extension(&mut self, length: u64) -> Read<Token<'a>> {
        match (self.take(1)?[0], self.rest.first()) {
            (1..MAP, _) => self.take(length as usize).map(Token::Text),
            (MAP, Some(0x80..=0x8f | 0xde | 0xdf)) => self.token(),
            (code, _) => Err(Problem::custom(format_args!("its extension {code} is unknown"))),
        }
    }

    fn visit<V: Visitor<'a>>(&mut self, token: Token<'a>, visitor: V) -> Read<V::Value> {
        match token {
            Token::Null => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Float(value) => visitor.visit_f64(value),
            Token::Text(text) => visitor.visit_borrowed_str(as_text(text)?),
            Token::Bytes(bytes) => match as_text(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_borrowed_bytes(bytes),
            },
            Token::List(count) => self.inside(count, |items| visitor.visit_seq(items)),
            Token::Map(count) => self.inside(count, |items| visitor.visit_map(items)),
        }
    }

    fn inside<T>(
        &mut self,
        count: usize,
        read: impl FnOnce(&mut Items<'_, 'a>) -> Read<T>,
    ) -> Read<T> {
        if self.depth == MAX_DEPTH {
            return Err(Problem::custom("it is nested too deeply"));
        }
        self.depth += 1;
        let mut items = Items { reader: self, left: count, key: &[] };
        let value = read(&mut items)?;
        if items.left > 0 {
            return Err(Problem::custom(format_args!("its {count} items are too many")));
        }
        self.depth -= 1;
        Ok(value)
    }

    fn skip(&mut self) -> Read<()> {
        let mut left = 1_u64;
        while left > 0 {
            left += match self.token()? {
                Token::List(count) => count as u64,
                Token::Map(count) => 2 * count as u64,
                _ => 0,
            };
            left -= 1;
        }
        Ok(())
    }
}

macro_rules! parsing {
    ($visit:ident, $what:literal: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
            match self.token()? {
                Token::Text(text) => visitor.$visit(parse(text, $what)?),
                token => self.visit(token, visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Reader<'a> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        self.token().and_then(|token| self.visit(token, visitor))
    }

    parsing!(visit_u64, "a whole number of 0 or more":
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    parsing!(visit_i64, "a whole number":
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    parsing!(visit_u128, "a whole number of 0 or more": deserialize_u128);
    parsing!(visit_i128, "a whole number": deserialize_i128);
    parsing!(visit_f64, "a number": deserialize_f32 deserialize_f64);

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Text(text) => match &*text.trim_ascii().to_ascii_lowercase() {
                b"true" | b"1" => visitor.visit_bool(true),
                b"false" | b"0" => visitor.visit_bool(false),
                _ => Err(unfit(text, "true or false")),
            },
            token => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Text(bytes) | Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            token => self.visit(token, visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.token()? {
            Token::Text(bytes) | Token::Bytes(bytes) => {
                crate::encoding::visit_as_byte_vec(bytes, visitor)
            }
            token => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.rest {
            // A null, or an empty string.
            [0xc0 | 0xa0, rest @ ..] => {
                self.rest = rest;
                visitor.visit_none()
            }
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        if name != EXTENSION {
            return visitor.visit_newtype_struct(self);
        }
        match self.token()? {
            Token::Text([]) => Err(unfit(&[], "")),
            Token::Unsigned(value) => visitor.visit_string(value.to_string()),
            Token::Signed(value) => visitor.visit_string(value.to_string()),
            Token::Float(value) => visitor.visit_string(value.to_string()),
            token => self.visit(token, visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        match self.token()? {
            Token::Text(name) => visitor.visit_enum(BorrowedStrDeserializer::new(as_text(name)?)),
            Token::Map(1) => self.inside(1, |items| {
                visitor.visit_enum(de::value::MapAccessDeserializer::new(items))
            }),
            token => self.visit(token, visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        self.skip().and_then(|()| visitor.visit_unit())
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        char str string byte_buf unit unit_struct tuple tuple_struct map struct identifier
    }
}

struct Items<'r, 'a> {
    reader: &'r mut Reader<'a>,
    left: usize,
    /// From where the latest key starts.
    key: &'a [u8],
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = Problem;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = Problem;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.key = self.reader.rest;
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(&mut *self.reader).map_err(|problem| in_column(self.key, problem))
    }
}

#[cold]
fn in_column(key: &[u8], problem: Problem) -> Problem {
    match (Reader { rest: key, depth: 0 }).token() {
        Ok(Token::Text(name)) => Problem::custom(format_args!("in {}, {problem}", excerpt(name))),
        _ => problem,
    }
}
