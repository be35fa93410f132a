//! Corrects two habits of `rmp_serde` that other readers would misread: it writes a byte slice as
//! a list of numbers, and a 128-bit integer as a byte string.

use super::as_byte_string;
use serde::Serialize;
use serde::ser::{self, Error, Serializer};

/// Wraps a serializer, each of its compound writers, and each item given to those.
pub(super) struct Portable<T>(pub(super) T);

impl<T: Serialize + ?Sized> Serialize for Portable<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Portable(writer))
    }
}

type Name = &'static str;

macro_rules! unchanged {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

macro_rules! around_one {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<T>(self, $($argument: $type,)* item: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.0.$method($($argument,)* &Portable(item))
        }
    )*};
}

macro_rules! around_many {
    ($($method:ident($($argument:ident: $type:ty),*) -> $kind:ident;)*) => {$(
        type $kind = Portable<S::$kind>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$kind, S::Error> {
            self.0.$method($($argument),*).map(Portable)
        }
    )*};
}

impl<S: Serializer> Serializer for Portable<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    unchanged! {
        serialize_bool(item: bool);
        serialize_u8(item: u8);
        serialize_u16(item: u16);
        serialize_u32(item: u32);
        serialize_u64(item: u64);
        serialize_i8(item: i8);
        serialize_i16(item: i16);
        serialize_i32(item: i32);
        serialize_i64(item: i64);
        serialize_f32(item: f32);
        serialize_f64(item: f64);
        serialize_char(item: char);
        serialize_str(item: &str);
        serialize_bytes(item: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    around_one! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    around_many! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant;
    }

    fn serialize_u128(self, number: u128) -> Result<S::Ok, S::Error> {
        self.serialize_i128(number.try_into().unwrap_or(i128::MAX))
    }

    fn serialize_i128(self, number: i128) -> Result<S::Ok, S::Error> {
        match (u64::try_from(number), i64::try_from(number)) {
            (Ok(number), _) => self.serialize_u64(number),
            (_, Ok(number)) => self.serialize_i64(number),
            _ => Err(Error::custom(
                "an integer must be from -2^63 to 2^64 - 1; write a larger one as a string",
            )),
        }
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        use ser::SerializeSeq;
        if let Some(bytes) = as_byte_string(&items) {
            return self.serialize_bytes(bytes);
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut list = self.serialize_seq(most.filter(|&most| most == least))?;
        items.try_for_each(|item| list.serialize_element(&item))?;
        list.end()
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! compounds {
    ($($kind:ident: $($method:ident($($name:ident)?))*;)*) => {$(
        impl<S: ser::$kind> ser::$kind for Portable<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(
                #[inline]
                fn $method<T>(&mut self, $($name: Name,)? item: &T) -> Result<(), S::Error>
                where
                    T: Serialize + ?Sized,
                {
                    self.0.$method($($name,)? &Portable(item))
                }
            )*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
