//! The plugin contract as Rust. Only this module knows where the imports come from.

#[expect(missing_docs, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "plugin",
        pub_export_macro: true,
        export_macro_name: "__export_plugin",
    });
}

use bindings::heddle::plugin as contract;

pub(crate) use bindings::exports::heddle::plugin::committer::StagedFile;
pub(crate) use bindings::exports::heddle::plugin::source::Reading;
pub(crate) use contract::data::{Batch, Column, Groups, Side};
pub(crate) use contract::events::Event;
pub(crate) use contract::http::{Failure, Header, Request, Response};
pub(crate) use contract::splits::{FileRange, Payload, Split};
pub(crate) use contract::state::Entries;
pub(crate) use contract::storage::Entry;
pub(crate) use contract::task::Port;
pub(crate) use contract::timers::Due;
pub(crate) use contract::vertex::{Progress, Source as Edge};

#[cfg(not(target_family = "wasm"))]
pub(crate) use crate::testing::imports::*;
#[cfg(target_family = "wasm")]
pub(crate) use contract::{
    events, failures, host::*, http, pending, splits::add_task, state, storage, streams, task,
    tickets, timers, vertex,
};

#[cfg(target_family = "wasm")]
pub(crate) fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
