//! Saved values that say which version of their type they are of.

use super::Saved;
use crate::encoding::{Role, encode_nested, read_msgpack};
use crate::{Error, Result};

/// A value of a version above 0 is a MessagePack pair: an extension with the version, and the value.
const VERSIONED: [u8; 3] = [0x92, 0xd6, b'v'];

/// A value that an earlier version of the plugin saved.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    version: u32,
    bytes: &'a [u8],
}

pub(crate) type Migrate<V> = fn(Earlier<'_>) -> Result<V>;

impl Earlier<'_> {
    /// It is 0 if the plugin named none.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Reads it as the type that it had then.
    pub fn read<T: Saved>(&self) -> Result<T> {
        read_msgpack(self.bytes).map_err(|problem| {
            Error::fatal(format_args!(
                "a saved value of version {} is not a `{}`: {problem}",
                self.version,
                std::any::type_name::<T>()
            ))
        })
    }
}

/// Leaves the value in `bytes`.
#[inline]
pub(crate) fn encode(value: &impl Saved, version: u32, bytes: &mut Vec<u8>) -> Result {
    encode_nested(value, Role::Value, bytes)?;
    if version > 0 {
        bytes.splice(..0, VERSIONED.into_iter().chain(version.to_be_bytes()));
    }
    Ok(())
}

/// `read` takes a value that is of this `version`.
#[inline]
pub(crate) fn decode<V>(
    bytes: &[u8],
    (version, migrate): (u32, Migrate<V>),
    read: impl FnOnce(&[u8]) -> Result<V>,
) -> Result<V> {
    let marked = bytes.strip_prefix(&VERSIONED).and_then(<[u8]>::split_first_chunk);
    let (saved, bytes) = marked.map_or((0, bytes), |(it, rest)| (u32::from_be_bytes(*it), rest));
    match saved.cmp(&version) {
        std::cmp::Ordering::Equal => read(bytes),
        std::cmp::Ordering::Less => migrate(Earlier { version: saved, bytes }),
        std::cmp::Ordering::Greater => Err(Error::fatal(format_args!(
            "a saved `{}` is of version {saved}, and this plugin's is {version}; use the later \
             plugin, or give this one a higher version that migrates the state back",
            std::any::type_name::<V>()
        ))),
    }
}
