//! The `events` interface.

use super::invalid;
use crate::limits::passed;
use crate::state::State;
use heddle_proto::limits;
use wasmtime::component::LinkerInstance;

/// What a processor has sent so far.
#[derive(Default)]
pub(crate) struct Sent {
    pub payloads: Vec<Vec<u8>>,
    bytes: usize,
}

pub(super) fn define(mut events: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    events.func_wrap("send", |mut store, (payload,): (Vec<u8>,)| {
        store.data().context.secrets.check_absent(&payload, "an event")?;
        let State { task: Some(_), sent, .. } = store.data_mut() else {
            return Err(invalid("only a processor can send events"));
        };
        sent.bytes += payload.len() + limits::EVENT_OVERHEAD_BYTES;
        if sent.bytes > limits::ATTEMPT_EVENT_BYTES {
            return Err(passed("the plugin sent more than 1 MiB of events from one attempt"));
        }
        sent.payloads.push(payload);
        Ok(())
    })?;
    events.func_wrap("received", |store, ()| match &store.data().tasks {
        Some(_) => Ok((store.data().received.clone(),)),
        None => Err(invalid("only an initializer can receive events")),
    })
}
