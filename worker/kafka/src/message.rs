//! A whole message as one MessagePack value, as `docs/kafka.md` specifies.

use crate::queue::Message;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};
use std::borrow::Cow;

#[derive(Serialize)]
struct Read<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Binary<'a>>,
    value: Option<Binary<'a>>,
    headers: Vec<(Cow<'a, str>, Option<Binary<'a>>)>,
}

/// Where it was read from is ignored, so that one can be passed on as it is.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToWrite<'a> {
    #[serde(rename = "topic")]
    _topic: IgnoredAny,
    #[serde(rename = "partition")]
    _partition: IgnoredAny,
    #[serde(rename = "offset")]
    _offset: IgnoredAny,
    pub timestamp: Option<i64>,
    #[serde(borrow)]
    pub key: Option<&'a [u8]>,
    #[serde(borrow)]
    pub value: Option<&'a [u8]>,
    #[serde(borrow)]
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

struct Binary<'a>(&'a [u8]);

impl Serialize for Binary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

pub(crate) fn pack(
    (topic, partition): (&str, i32),
    message: &Message,
    packed: &mut Vec<u8>,
) -> Result<(), String> {
    let headers = message.headers().map_err(|error| format!("its headers are damaged: {error}"))?;
    let whole = Read {
        topic,
        partition,
        offset: message.offset(),
        timestamp: message.timestamp(),
        key: message.key().map(Binary),
        value: message.value().map(Binary),
        headers: headers.into_iter().map(|(name, value)| (name, value.map(Binary))).collect(),
    };
    packed.clear();
    rmp_serde::encode::write_named(packed, &whole).map_err(|error| error.to_string())
}

impl<'a> ToWrite<'a> {
    pub(crate) fn plain(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, ..Self::default() }
    }

    pub(crate) fn unpack(packed: &'a [u8]) -> Result<Self, String> {
        // Serde would take a list for the fields in order.
        if !matches!(packed.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
            return Err("it is not a map".into());
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(packed);
        reader.set_max_depth(8);
        Self::deserialize(&mut reader).map_err(|error| error.to_string())
    }
}
