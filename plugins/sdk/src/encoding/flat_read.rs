//! Reads cells of the encodings `unit`, `bytes`, `u64`, `i64` and `f64`.

use super::{Encoding, Problem, Raw};
use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Error, IntoDeserializer, Unexpected, Visitor};
use serde::forward_to_deserialize_any;

pub(super) struct Reader<'a>(pub(super) Raw<'a>);

/// Tries the encoding that the type is normally written in before the general route.
macro_rules! expect_number {
    ($encoding:ident, $visit:ident($number:ty): $($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
            match (self.0.encoding, self.0.bytes.first_chunk()) {
                (Encoding::$encoding, Some(&bits)) => visitor.$visit(<$number>::from_le_bytes(bits)),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Problem;

    #[inline(never)]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        let Raw { encoding, bytes } = self.0;
        match (encoding, bytes.first_chunk()) {
            (Encoding::UNIT, _) => visitor.visit_unit(),
            (Encoding::BYTES, _) => match std::str::from_utf8(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_borrowed_bytes(bytes),
            },
            (Encoding::U64, Some(&bits)) => visitor.visit_u64(u64::from_le_bytes(bits)),
            (Encoding::I64, Some(&bits)) => visitor.visit_i64(i64::from_le_bytes(bits)),
            (Encoding::F64, Some(&bits)) => visitor.visit_f64(f64::from_le_bytes(bits)),
            _ => Err(Problem::new("this SDK does not know the encoding")),
        }
    }

    expect_number!(U64, visit_u64(u64): deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    expect_number!(I64, visit_i64(i64): deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    expect_number!(F64, visit_f64(f64): deserialize_f32 deserialize_f64);

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.encoding {
            Encoding::BYTES => visitor.visit_borrowed_bytes(self.0.bytes),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.encoding {
            Encoding::BYTES => visitor.visit_borrowed_str(
                std::str::from_utf8(self.0.bytes).map_err(|_| Problem::new("it is not UTF-8"))?,
            ),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.encoding {
            Encoding::BYTES => visit_as_byte_vec(self.0.bytes, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.encoding {
            Encoding::UNIT => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i128 u128 char byte_buf unit unit_struct tuple tuple_struct map struct enum identifier
        ignored_any
    }
}

/// Lets `Vec<u8>`, which asks for a sequence, read a byte string.
pub(crate) fn visit_as_byte_vec<'a, V: Visitor<'a>>(
    bytes: &[u8],
    visitor: V,
) -> Result<V::Value, Problem> {
    SeqDeserializer::new(bytes.iter().copied().map(Byte)).deserialize_any(visitor)
}

/// Answers only to `u8`, so that text is never mistaken for a list of other numbers.
struct Byte(u8);

impl<'a> Deserializer<'a> for Byte {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        Err(Problem::invalid_type(Unexpected::Other("a byte of a string"), &visitor))
    }

    #[inline]
    fn deserialize_u8<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_u8(self.0)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for Byte {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
