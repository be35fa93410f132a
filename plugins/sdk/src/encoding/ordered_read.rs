//! Reads what `ordered_write` writes.

use super::flat_read::visit_as_byte_vec;
use super::ordered_write::{
    END, ESCAPED, FALSE, FLOAT, NULL, STRING, STRING_END, TRUE, TUPLE, ZERO,
};
use super::{MAX_DEPTH, Problem};
use crate::block::Block;
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use std::borrow::Cow;

const MOST_NEGATIVE: u8 = ZERO - 8;
const MOST_POSITIVE: u8 = ZERO + 8;

#[inline(never)]
pub(super) fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Problem> {
    let mut reader = Reader { rest: bytes, depth: 0 };
    let key = T::deserialize(&mut reader)?;
    if reader.rest.is_empty() { Ok(key) } else { Err(malformed()) }
}

struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

fn malformed() -> Problem {
    Problem::new("it is malformed")
}

impl<'a> Reader<'a> {
    /// Takes the next byte if it is `tag`.
    #[inline]
    fn eat(&mut self, tag: u8) -> bool {
        self.rest.strip_prefix(&[tag]).map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn big_endian(&mut self, len: u8) -> Result<u64, Problem> {
        let bytes = self.rest.split_off(..usize::from(len)).ok_or_else(malformed)?;
        let [low, _] = Block::load(bytes, 0).halves();
        Ok(low.swap_bytes().unbounded_shr(64 - 8 * u32::from(len)))
    }

    /// Reads a string whose tag has been taken.
    fn string(&mut self) -> Result<Cow<'a, [u8]>, Problem> {
        let mut unescaped = Vec::new();
        loop {
            let zero = self.rest.iter().position(|&byte| byte == 0).ok_or_else(malformed)?;
            let piece = &self.rest[..zero];
            self.rest = &self.rest[zero + 1..];
            let ended = self.eat(STRING_END);
            if ended && unescaped.is_empty() {
                return Ok(Cow::Borrowed(piece));
            }
            unescaped.extend_from_slice(piece);
            if ended {
                return Ok(Cow::Owned(unescaped));
            } else if !self.eat(ESCAPED) {
                return Err(malformed());
            }
            unescaped.push(0);
        }
    }

    /// Reads the items and the end of a tuple whose tag has been taken.
    fn tuple<T>(
        &mut self,
        items: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if self.depth == MAX_DEPTH {
            return Err(Problem::new(format_args!("it nests more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let tuple = items(self)?;
        self.depth -= 1;
        if self.eat(END) { Ok(tuple) } else { Err(Problem::new("it has more items than that")) }
    }
}

impl<'a> Deserializer<'a> for &mut Reader<'a> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match *self.rest.split_off_first().ok_or_else(malformed)? {
            NULL => visitor.visit_unit(),
            FALSE => visitor.visit_bool(false),
            TRUE => visitor.visit_bool(true),
            tag @ MOST_NEGATIVE..ZERO => {
                let sign = u64::MAX.unbounded_shl(8 * u32::from(ZERO - tag));
                visitor.visit_i64((sign | self.big_endian(ZERO - tag)?) as i64)
            }
            tag @ ZERO..=MOST_POSITIVE => visitor.visit_u64(self.big_endian(tag - ZERO)?),
            FLOAT => {
                let bits = self.big_endian(8)?;
                visitor.visit_f64(f64::from_bits(if bits >> 63 == 1 {
                    bits ^ 1 << 63
                } else {
                    !bits
                }))
            }
            STRING => match self.string()? {
                Cow::Borrowed(bytes) => match std::str::from_utf8(bytes) {
                    Ok(text) => visitor.visit_borrowed_str(text),
                    Err(_) => visitor.visit_borrowed_bytes(bytes),
                },
                Cow::Owned(bytes) => match String::from_utf8(bytes) {
                    Ok(text) => visitor.visit_string(text),
                    Err(error) => visitor.visit_byte_buf(error.into_bytes()),
                },
            },
            TUPLE => self.tuple(|items| visitor.visit_seq(items)),
            _ => Err(malformed()),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.eat(STRING) {
            visit_as_byte_vec(&self.string()?, visitor)
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.eat(NULL) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if name == rmp_serde::MSGPACK_EXT_STRUCT_NAME {
            return self.deserialize_str(visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if self.eat(TUPLE) {
            self.tuple(|variant| visitor.visit_enum(variant))
        } else {
            self.deserialize_any(visitor)
        }
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'a> SeqAccess<'a> for Reader<'a> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        if self.rest.first() == Some(&END) { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'a> EnumAccess<'a> for &mut Reader<'a> {
    type Error = Problem;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self), Problem> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'a> VariantAccess<'a> for &mut Reader<'a> {
    type Error = Problem;

    fn unit_variant(self) -> Result<(), Problem> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_seq(self)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_seq(self)
    }
}
