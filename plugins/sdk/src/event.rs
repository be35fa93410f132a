//! Small messages from tasks to the initializers that wait for their vertex.

use crate::encoding::{read_msgpack, write_msgpack};
use crate::{Error, Result, host};
use serde::{Deserialize, Serialize};
use std::any::type_name;

/// From a processor, sends `value` to each initializer whose input lists this vertex under `after`.
///
/// Only the events of a task's winning attempt are delivered. An attempt that sends more than
/// 1 MiB, as MessagePack and counting 16 bytes more for each event, fails.
///
/// ```
/// use heddle::{Output, Result, Source, Split};
///
/// heddle::plugin! { map name_file, initializer named_files }
///
/// fn name_file(line: &str, _: &mut Output) -> Result {
///     heddle::send_event(line)
/// }
///
/// fn named_files(source: &mut Source) -> Result {
///     for event in source.events() {
///         if let Some(file) = source.storage().stat(event.value()?)? {
///             source.add_task([Split::file(&file)]);
///         }
///     }
///     Ok(())
/// }
/// # fn main() {}
/// ```
///
/// # Errors
///
/// If `value` cannot be serialized.
pub fn send_event(value: impl Serialize) -> Result {
    crate::culprit::note_effect();
    encode(&value).map(|payload| host::events::send(&payload))
}

pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    let mut payload = Vec::new();
    write_msgpack(value, &mut payload).map_err(|problem| {
        Error::misuse(format_args!("cannot write `{}` as an event: {problem}", type_name::<T>()))
    })?;
    Ok(payload)
}

/// What a task passed to [`send_event`]. Get them from [`Source::events`](crate::Source::events).
#[derive(Clone, Debug)]
pub struct Event(pub(crate) host::Event);

impl Event {
    /// The vertex that sent it.
    pub fn vertex(&self) -> &str {
        &self.0.vertex
    }

    /// The task that sent it.
    pub fn task(&self) -> u32 {
        self.0.task
    }

    /// Reads what was sent.
    ///
    /// # Errors
    ///
    /// If it is not a `T`.
    pub fn value<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        read_msgpack(self.bytes()).map_err(|problem| {
            Error::misuse(format_args!(
                "cannot read an event from `{}` as `{}`: {problem}; \
                 read it as the type that was sent",
                self.vertex(),
                type_name::<T>()
            ))
        })
    }

    /// What was sent, unread, for a sender that was not built with this SDK.
    pub fn bytes(&self) -> &[u8] {
        &self.0.payload
    }
}
