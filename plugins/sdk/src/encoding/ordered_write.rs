//! Writes keys whose byte order is their value order.

use super::{Problem, as_byte_string};
use crate::block::{self, Block};
use serde::Serialize;
use serde::ser::{self, Impossible, Serializer};

pub(super) const END: u8 = 0x00;
pub(super) const NULL: u8 = 0x01;
pub(super) const FALSE: u8 = 0x02;
pub(super) const TRUE: u8 = 0x03;
/// Integers of up to eight bytes lie on both sides of this tag.
pub(super) const ZERO: u8 = 0x18;
pub(super) const FLOAT: u8 = 0x28;
pub(super) const STRING: u8 = 0x30;
pub(super) const TUPLE: u8 = 0x40;
/// In a string, what follows a zero byte that belongs to it.
pub(super) const ESCAPED: u8 = 0xff;
/// In a string, what follows the zero byte that ends it.
pub(super) const STRING_END: u8 = 0x01;

/// An encoded number: the first `len` bytes of two little-endian halves, the rest zero.
pub(super) struct Number {
    pub(super) halves: [u64; 2],
    pub(super) len: usize,
}

impl Number {
    #[inline(always)]
    pub(super) fn unsigned(number: u64) -> Self {
        let bytes = 8 - number.leading_zeros() / 8;
        Self::tagged(ZERO + bytes as u8, number, bytes)
    }

    #[inline(always)]
    pub(super) fn signed(number: i64) -> Self {
        if number >= 0 {
            return Self::unsigned(number as u64);
        }
        let bytes = (8 - number.leading_ones() / 8).max(1);
        Self::tagged(ZERO - bytes as u8, number as u64, bytes)
    }

    #[inline(always)]
    pub(super) fn float(number: f64) -> Self {
        const QUIET_NAN: u64 = 0x7ff8 << 48;
        // Adding zero turns -0.0 into 0.0.
        let bits = if number.is_nan() { QUIET_NAN } else { (number + 0.0).to_bits() };
        Self::tagged(FLOAT, if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }, 8)
    }

    /// `tag`, then the low `bytes` bytes of `bits`, big-endian.
    #[inline(always)]
    fn tagged(tag: u8, bits: u64, bytes: u32) -> Self {
        let body = bits.unbounded_shl(64 - 8 * bytes).swap_bytes();
        Self { halves: [u64::from(tag) | body << 8, body >> 56], len: 1 + bytes as usize }
    }
}

pub(super) struct Writer<'a>(pub(super) &'a mut Vec<u8>);

type Written = Result<(), Problem>;
type Name = &'static str;

impl Writer<'_> {
    #[inline]
    fn tag(&mut self, tag: u8) -> Written {
        self.0.push(tag);
        Ok(())
    }

    #[inline]
    fn number(&mut self, number: Number) -> Written {
        Block::from_halves(number.halves).append_to(self.0, number.len);
        Ok(())
    }

    #[inline]
    fn begin(&mut self) -> Result<&mut Self, Problem> {
        self.tag(TUPLE).map(|()| self)
    }

    #[inline]
    fn begin_variant(&mut self, index: u32) -> Result<&mut Self, Problem> {
        self.begin()?.number(Number::unsigned(index.into())).map(|()| self)
    }
}

macro_rules! numbers {
    ($kind:ident: $($method:ident($number:ty))*) => {$(
        #[inline]
        fn $method(self, number: $number) -> Written {
            self.number(Number::$kind(number.into()))
        }
    )*};
}

impl Serializer for &mut Writer<'_> {
    type Ok = ();
    type Error = Problem;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Impossible<(), Problem>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(unsigned: serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64));
    numbers!(signed: serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64));
    numbers!(float: serialize_f32(f32) serialize_f64(f64));

    fn serialize_u128(self, number: u128) -> Written {
        self.serialize_i128(number.try_into().unwrap_or(i128::MAX))
    }

    fn serialize_i128(self, number: i128) -> Written {
        match (u64::try_from(number), i64::try_from(number)) {
            (Ok(number), _) => self.serialize_u64(number),
            (_, Ok(number)) => self.serialize_i64(number),
            _ => Err(Problem::new("an integer in a key must be from -2^63 to 2^64 - 1")),
        }
    }

    fn serialize_bool(self, truth: bool) -> Written {
        self.tag(if truth { TRUE } else { FALSE })
    }

    fn serialize_char(self, letter: char) -> Written {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Written {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        let mut before = STRING;
        for piece in crate::text::split(bytes, 0) {
            self.0.push(before);
            block::append(self.0, piece);
            self.0.push(0);
            before = ESCAPED;
        }
        self.tag(STRING_END)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        if let Some(bytes) = as_byte_string(&items) {
            return self.serialize_bytes(bytes);
        }
        self.begin()?;
        items.into_iter().try_for_each(|item| item.serialize(&mut *self))?;
        self.tag(END)
    }

    fn serialize_none(self) -> Written {
        self.tag(NULL)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Written {
        inner.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        self.tag(NULL)
    }

    fn serialize_unit_struct(self, _: Name) -> Written {
        self.tag(NULL)
    }

    fn serialize_unit_variant(self, _: Name, index: u32, _: Name) -> Written {
        self.begin_variant(index)?.tag(END)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, inner: &T) -> Written {
        let start = self.0.len();
        inner.serialize(&mut *self)?;
        if name == rmp_serde::MSGPACK_EXT_STRUCT_NAME {
            // Of a decimal, date or time, a key holds the text, and not the tuple with its type.
            self.0.pop();
            self.0.drain(start..self.0.len().min(start + 3));
        }
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        index: u32,
        _: Name,
        inner: &T,
    ) -> Written {
        inner.serialize(self.begin_variant(index)?)?;
        self.tag(END)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Problem> {
        self.begin()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Problem> {
        self.begin()
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self, Problem> {
        self.begin()
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self, Problem> {
        self.begin()
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        index: u32,
        _: Name,
        _: usize,
    ) -> Result<Self, Problem> {
        self.begin_variant(index)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        index: u32,
        _: Name,
        _: usize,
    ) -> Result<Self, Problem> {
        self.begin_variant(index)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Problem> {
        Err(Problem::new("a key cannot hold a map; use a struct or a sorted list of pairs"))
    }
}

macro_rules! tuples {
    ($($kind:ident::$method:ident($($name:ty)?);)*) => {$(
        impl ser::$kind for &mut Writer<'_> {
            type Ok = ();
            type Error = Problem;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? item: &T) -> Written {
                item.serialize(&mut **self)
            }

            $(
                /// Fields are known only by their place, so none can be left out.
                fn skip_field(&mut self, _: $name) -> Written {
                    self.tag(NULL)
                }
            )?

            fn end(self) -> Written {
                self.tag(END)
            }
        }
    )*};
}

tuples! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(Name);
    SerializeStructVariant::serialize_field(Name);
}
