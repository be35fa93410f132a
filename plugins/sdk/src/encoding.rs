//! Between Rust values and cells, as `docs/encodings.md` specifies.

mod flat_read;
mod flat_write;
mod msgpack_write;
mod ordered_read;
mod ordered_write;
#[cfg(test)]
mod tests;

use crate::error::excerpt;
use crate::{Error, Result, block};
pub(crate) use flat_read::visit_as_byte_vec;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What the bytes of a key or value mean. Later hosts may have more encodings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding(pub(crate) u8);

impl Encoding {
    /// Nothing: `()`, and the key of a line.
    pub const UNIT: Self = Self(0);
    /// A string or byte string.
    pub const BYTES: Self = Self(1);
    /// An unsigned integer value.
    pub const U64: Self = Self(2);
    /// A signed integer value.
    pub const I64: Self = Self(3);
    /// A float value.
    pub const F64: Self = Self(4);
    /// Any other key, written so that byte order is value order.
    pub const ORDERED: Self = Self(5);
    /// Any other value, as MessagePack.
    pub const MSGPACK: Self = Self(6);

    #[inline(always)]
    pub(crate) fn has_fixed_width(self) -> bool {
        matches!(self, Self::UNIT | Self::U64 | Self::I64 | Self::F64)
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; 7] = ["unit", "bytes", "u64", "i64", "f64", "ordered", "msgpack"];
        match NAMES.get(usize::from(self.0)) {
            Some(name) => f.write_str(name),
            None => write!(f, "{}", self.0),
        }
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A key or value of any type, still encoded. Read one to pass it on unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw<'a> {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Raw<'a> {
    /// What the bytes mean.
    #[inline]
    pub fn encoding(self) -> Encoding {
        self.encoding
    }

    /// The encoded bytes.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Reads it as a `T`.
    ///
    /// # Errors
    ///
    /// If it is not one.
    #[inline(always)]
    pub fn decode<T: Decode<'a>>(self) -> Result<T> {
        T::decode(self, Role::Value)
    }
}

/// Shows the start of the cell, for messages.
impl fmt::Display for Raw<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DECODED_BYTES: usize = 200;
        if self.encoding == Encoding::BYTES {
            return f.write_str(&excerpt(self.bytes));
        }
        match (self.bytes.len() <= DECODED_BYTES).then(|| self.decode::<serde_json::Value>()) {
            Some(Ok(value)) => value.fmt(f),
            _ => write!(f, "{} bytes of {}", self.bytes.len(), self.encoding),
        }
    }
}

/// Keys and values have different encodings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Key,
    Value,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}

/// Takes one encoded cell, or refuses it by returning `false`.
pub trait Sink {
    fn put(&mut self, cell: Raw<'_>) -> bool;

    /// The cell is the first `len` bytes, under 16, of two little-endian halves. The rest are zero.
    #[inline]
    fn put_short(&mut self, encoding: Encoding, [low, high]: [u64; 2], len: usize) -> bool {
        let bytes = (u128::from(low) | u128::from(high) << 64).to_le_bytes();
        self.put(Raw { encoding, bytes: &bytes[..len] })
    }
}

/// An encoded cell that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owned {
    encoding: Encoding,
    bytes: Vec<u8>,
}

impl Owned {
    pub(crate) fn new(item: &impl Encode, role: Role) -> Result<Self> {
        let mut owned = Self { encoding: Encoding::UNIT, bytes: Vec::new() };
        item.encode(role, &mut Vec::new(), &mut owned)?;
        Ok(owned)
    }

    pub(crate) fn raw(&self) -> Raw<'_> {
        Raw { encoding: self.encoding, bytes: &self.bytes }
    }
}

impl From<Raw<'_>> for Owned {
    fn from(cell: Raw<'_>) -> Self {
        Self { encoding: cell.encoding, bytes: cell.bytes.to_vec() }
    }
}

impl Sink for Owned {
    fn put(&mut self, cell: Raw<'_>) -> bool {
        *self = cell.into();
        true
    }
}

/// What can be emitted as a key or value: any [`Serialize`] type, and [`Raw`].
///
/// Strings, `&[u8]`, `Vec<u8>`, numbers and `()` are the fastest. An array, such as the literal
/// `b"abc"`, is a tuple of numbers to serde; pass it as a slice. A key cannot hold a map.
pub trait Encode {
    /// Returns whether `sink` took the cell.
    #[doc(hidden)]
    fn encode(&self, role: Role, scratch: &mut Vec<u8>, sink: &mut impl Sink) -> Result<bool>;
}

impl Encode for Raw<'_> {
    #[inline(always)]
    fn encode(&self, _: Role, _: &mut Vec<u8>, sink: &mut impl Sink) -> Result<bool> {
        Ok(sink.put(*self))
    }
}

impl<T: Serialize> Encode for T {
    #[inline(always)]
    fn encode(&self, role: Role, scratch: &mut Vec<u8>, sink: &mut impl Sink) -> Result<bool> {
        if !is_json::<T>()
            && let Ok(taken) = flat_write::write(self, role, sink)
        {
            return Ok(taken);
        }
        let encoding = encode_nested(self, role, scratch)?;
        Ok(sink.put(Raw { encoding, bytes: scratch }))
    }
}

/// A JSON value may be a number in one record and an object in the next, but the records of an
/// edge share one encoding.
#[inline(always)]
fn is_json<T>() -> bool {
    use serde_json::Value;
    typeid::of::<T>() == typeid::of::<Value>() || typeid::of::<T>() == typeid::of::<&Value>()
}

pub(crate) fn encode_nested<T: Serialize>(
    item: &T,
    role: Role,
    out: &mut Vec<u8>,
) -> Result<Encoding> {
    out.clear();
    let written = match role {
        Role::Key => item.serialize(&mut ordered_write::Writer(out)).map(|()| Encoding::ORDERED),
        Role::Value => write_msgpack(item, out).map(|()| Encoding::MSGPACK),
    };
    written.map_err(|problem| {
        let name = std::any::type_name::<T>();
        Error::misuse(format_args!("cannot write `{name}` as a {role}: {problem}"))
    })
}

#[inline(always)]
pub(crate) fn write_msgpack(item: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Problem> {
    let mut writer =
        rmp_serde::Serializer::new(Appender(out)).with_struct_map().with_human_readable();
    item.serialize(msgpack_write::Portable(&mut writer)).map_err(Problem::new)
}

/// 0 for an item that cannot be written, which is an error when it is.
#[inline(never)]
pub(crate) fn msgpack_size(item: &impl Serialize) -> usize {
    let mut bytes = Vec::new();
    write_msgpack(item, &mut bytes).map_or(0, |()| bytes.len())
}

struct Appender<'a>(&'a mut Vec<u8>);

impl std::io::Write for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        match *bytes {
            [byte] => self.0.push(byte),
            _ => block::append(self.0, bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Serde hands over `[u8]` and `Vec<u8>` as sequences of numbers. This recognises them.
#[inline(always)]
fn as_byte_string<I>(sequence: &I) -> Option<&[u8]> {
    // SAFETY: each reference is given the lifetime of `sequence`.
    unsafe { cast::<I, &[u8]>(sequence).or(cast::<I, &Vec<u8>>(sequence).map(Vec::as_slice)) }
}

/// Copies `item` if it is a `U`, lifetimes aside. The test costs nothing once compiled.
///
/// # Safety
///
/// No lifetime in `U` may outlast the borrow of `item`.
#[inline(always)]
unsafe fn cast<T, U: Copy>(item: &T) -> Option<U> {
    // SAFETY: the types differ at most in lifetimes, which the caller vouches for.
    (typeid::of::<T>() == typeid::of::<U>()).then(|| unsafe { *std::ptr::from_ref(item).cast() })
}

/// What a key or value can be read as: any [`Deserialize`] type, and [`Raw`].
///
/// `&[u8]` and `&str` borrow from the batch. In a compound key, a string that holds a zero byte
/// cannot be borrowed; read it as `String` or `Vec<u8>`.
pub trait Decode<'a>: Sized {
    #[doc(hidden)]
    fn decode(cell: Raw<'a>, role: Role) -> Result<Self>;
}

impl<'a> Decode<'a> for Raw<'a> {
    #[inline(always)]
    fn decode(cell: Raw<'a>, _: Role) -> Result<Self> {
        Ok(cell)
    }
}

impl<'a, T: Deserialize<'a>> Decode<'a> for T {
    #[inline(always)]
    fn decode(cell: Raw<'a>, role: Role) -> Result<Self> {
        let Raw { encoding, bytes } = cell;
        let read = match encoding {
            Encoding::ORDERED => ordered_read::read(bytes),
            Encoding::MSGPACK => read_msgpack(bytes),
            _ => T::deserialize(flat_read::Reader(cell)),
        };
        read.map_err(|problem| mismatch(problem, cell, role, std::any::type_name::<T>()))
    }
}

#[inline(never)]
pub(crate) fn read_msgpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Problem> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    reader.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut reader).map_err(Problem::new)
}

/// How deeply a key or value that is read may nest.
pub(crate) const MAX_DEPTH: usize = 128;

#[cold]
fn mismatch(problem: Problem, Raw { encoding, bytes }: Raw<'_>, role: Role, wanted: &str) -> Error {
    const NULL: &[u8] = &[0xc0];
    // What one producer emits is of one type, so the next record would fail too.
    let is_of_type = match encoding {
        Encoding::MSGPACK => bytes != NULL,
        Encoding::ORDERED => true,
        _ => problem.0.starts_with(WRONG_TYPE),
    };
    let error = Error::fatal(format_args!(
        "cannot read a {role} of encoding `{encoding}` as `{wanted}`: {problem}; \
         read it as the type that its producer emits (a line of a file is a `&[u8]` value)"
    ));
    if is_of_type { error.blameless() } else { error }
}

/// How a [`Problem`] starts if the type is wrong, and not the contents.
const WRONG_TYPE: &str = "found";

/// The error of the serializers and deserializers here.
#[derive(Debug)]
pub(crate) struct Problem(Box<str>);

impl Problem {
    #[cold]
    fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Problem {}

impl serde::ser::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    /// Leaves out a string's text, which may be a 64 MiB line.
    fn invalid_type(found: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        match found {
            serde::de::Unexpected::Str(_) => {
                Self::new(format_args!("{WRONG_TYPE} text, not {expected}"))
            }
            _ => Self::new(format_args!("{WRONG_TYPE} {found}, not {expected}")),
        }
    }
}
