//! Whole Kafka messages, for an input or output with `records = "messages"`.

use serde::{Deserialize, Serialize};

/// The value of such a record. Read it with [`Record::value`](crate::Record::value), or emit it.
///
/// An output takes the key from here, and ignores `topic`, `partition` and `offset`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Where it was read.
    pub topic: &'a str,
    /// Its partition there.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// In milliseconds since the Unix epoch. An output's default is the record's event time, or now.
    pub timestamp: Option<i64>,
    /// `None` is Kafka's null, which is not the same as empty.
    #[serde(borrow)]
    pub key: Option<&'a [u8]>,
    /// `None` makes it a tombstone.
    #[serde(borrow)]
    pub value: Option<&'a [u8]>,
    /// In order. A name may repeat.
    #[serde(borrow)]
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

impl<'a> Message<'a> {
    /// A message to emit, with no timestamp or headers until those fields are set.
    ///
    /// ```
    /// let mut message = heddle::kafka::Message::new(Some(b"loom-7"), Some(b"idle"));
    /// message.headers.push(("via", Some(b"heddle")));
    /// ```
    pub fn new(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, ..Self::default() }
    }
}
