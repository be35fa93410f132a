//! Writes strings, numbers and `()` straight to their cell.

use super::{Encoding, Raw, Role, Sink, as_byte_string, cast, ordered_write};
use serde::Serialize;
use serde::ser::{Impossible, Serializer};
use std::fmt;

/// Returns whether the sink took the cell.
#[inline(always)]
pub(super) fn write<T: Serialize>(
    item: &T,
    role: Role,
    sink: &mut impl Sink,
) -> Result<bool, NotFlat> {
    let writer = Writer { role, sink };
    // Serde would make the same calls for these types, but not always inline them.
    macro_rules! directly {
        ($($type:ty => $method:ident),*) => {$(
            // SAFETY: the copy is used only while `item` is borrowed.
            if let Some(item) = unsafe { cast::<T, $type>(item) } {
                return writer.$method(item);
            }
        )*};
    }
    directly!(&[u8] => serialize_bytes, &str => serialize_str, f64 => serialize_f64);
    directly!(u64 => serialize_u64, u32 => serialize_u32, i64 => serialize_i64, i32 => serialize_i32);
    item.serialize(writer)
}

struct Writer<'a, S> {
    role: Role,
    sink: &'a mut S,
}

/// The item needs the `ordered` or `msgpack` writer. Nothing was written.
#[derive(Debug)]
pub(super) struct NotFlat;

impl fmt::Display for NotFlat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a string, a number or nothing")
    }
}

impl std::error::Error for NotFlat {}

impl serde::ser::Error for NotFlat {
    /// The other writer will meet the same error, and keep its message.
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

impl<S: Sink> Writer<'_, S> {
    #[inline(always)]
    fn number(self, as_key: ordered_write::Number, encoding: Encoding, bits: u64) -> bool {
        match self.role {
            Role::Key => self.sink.put_short(Encoding::ORDERED, as_key.halves, as_key.len),
            Role::Value => self.sink.put_short(encoding, [bits, 0], 8),
        }
    }
}

macro_rules! widen {
    ($($method:ident($narrow:ty) => $wide:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, number: $narrow) -> Result<bool, NotFlat> {
            self.$wide(number.into())
        }
    )*};
}

macro_rules! not_flat {
    ($($method:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $method(self, $(_: $argument),*) -> Result<$result, NotFlat> {
            Err(NotFlat)
        }
    )*};
}

type Never = Impossible<bool, NotFlat>;
type Name = &'static str;

impl<S: Sink> Serializer for Writer<'_, S> {
    /// Whether the sink took the cell.
    type Ok = bool;
    type Error = NotFlat;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    widen! {
        serialize_u8(u8) => serialize_u64;
        serialize_u16(u16) => serialize_u64;
        serialize_u32(u32) => serialize_u64;
        serialize_i8(i8) => serialize_i64;
        serialize_i16(i16) => serialize_i64;
        serialize_i32(i32) => serialize_i64;
        serialize_f32(f32) => serialize_f64;
    }

    not_flat! {
        serialize_bool(bool) -> bool;
        serialize_none() -> bool;
        serialize_unit_variant(Name, u32, Name) -> bool;
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }

    #[inline(always)]
    fn serialize_u64(self, number: u64) -> Result<bool, NotFlat> {
        Ok(self.number(ordered_write::Number::unsigned(number), Encoding::U64, number))
    }

    #[inline(always)]
    fn serialize_i64(self, number: i64) -> Result<bool, NotFlat> {
        Ok(self.number(ordered_write::Number::signed(number), Encoding::I64, number as u64))
    }

    #[inline(always)]
    fn serialize_f64(self, number: f64) -> Result<bool, NotFlat> {
        Ok(self.number(ordered_write::Number::float(number), Encoding::F64, number.to_bits()))
    }

    #[inline(always)]
    fn serialize_char(self, letter: char) -> Result<bool, NotFlat> {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<bool, NotFlat> {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> Result<bool, NotFlat> {
        Ok(self.sink.put(Raw { encoding: Encoding::BYTES, bytes }))
    }

    #[inline(always)]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<bool, NotFlat> {
        self.serialize_bytes(as_byte_string(&items).ok_or(NotFlat)?)
    }

    #[inline(always)]
    fn serialize_unit(self) -> Result<bool, NotFlat> {
        Ok(self.sink.put(Raw { encoding: Encoding::UNIT, bytes: &[] }))
    }

    #[inline(always)]
    fn serialize_unit_struct(self, _: Name) -> Result<bool, NotFlat> {
        self.serialize_unit()
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        inner: &T,
    ) -> Result<bool, NotFlat> {
        inner.serialize(self)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, _: &T) -> Result<bool, NotFlat> {
        Err(NotFlat)
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        _: &T,
    ) -> Result<bool, NotFlat> {
        Err(NotFlat)
    }
}
