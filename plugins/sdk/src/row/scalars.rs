//! The types that files have and MessagePack lacks. Each travels as text in an extension.

use serde::de::{Deserializer, Error, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;

/// How `rmp_serde` is told to read or write an extension.
pub(super) const EXTENSION: &str = rmp_serde::MSGPACK_EXT_STRUCT_NAME;

macro_rules! scalars {
    ($($(#[$doc:meta])* $name:ident = $code:literal;)*) => {$(
        $(#[$doc])*
        ///
        /// It holds text, which the host checks when it writes a file. A `String` field can read
        /// the same cells, but is written as text.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub String);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
                writer.serialize_newtype_struct(EXTENSION, &($code, Payload(&self.0)))
            }
        }

        impl<'a> Deserialize<'a> for $name {
            fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
                reader.deserialize_newtype_struct(EXTENSION, Text).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

scalars! {
    /// An exact number, such as `-12.50`.
    Decimal = 1_i8;
    /// A day, such as `2026-03-01`.
    Date = 2_i8;
    /// A time of day, such as `09:30:00.25`.
    Time = 3_i8;
    /// An instant, such as `2026-03-01T09:30:00Z`, or without the `Z` a time in no known zone.
    Timestamp = 4_i8;
}

struct Payload<'a>(&'a str);

impl Serialize for Payload<'_> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_bytes(self.0.as_bytes())
    }
}

struct Text;

impl<'a> Visitor<'a> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal, date or time")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_newtype_struct<D: Deserializer<'a>>(self, reader: D) -> Result<String, D::Error> {
        <(i8, String)>::deserialize(reader).map(|(_, text)| text)
    }
}
