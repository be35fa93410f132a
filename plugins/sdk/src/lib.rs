//! Write Heddle processors, initializers, committers and managers in Rust.
//!
//! A plugin is a `cdylib` crate that lists what it offers in [`plugin!`]. This is word count:
//!
//! ```
//! use heddle::{Combiner, Output, Result, Values, text};
//!
//! heddle::plugin! { map split, reduce count }
//!
//! fn split(line: &[u8], counts: &mut Combiner<u64>) -> Result {
//!     for word in text::words(line) {
//!         counts.add(word, 1);
//!     }
//!     Ok(())
//! }
//!
//! fn count(word: &[u8], counts: Values<u64>, out: &mut Output) -> Result {
//!     out.emit(word, counts.sum::<u64>());
//!     Ok(())
//! }
//! # fn main() {}
//! ```
//!
//! Keys and values are any serde types; see [`Encode`] and [`Decode`]. For config, several inputs
//! or outputs, or state between records, implement [`Processor`]. For streaming jobs there are also
//! [`StreamProcessor`] and [`WindowProcessor`], and for calling services [`AsyncProcessor`].

#![warn(missing_docs)]

mod asynchronous;
mod block;
mod column;
mod combiner;
mod committer;
mod counter;
mod culprit;
mod driver;
mod encoding;
mod error;
mod event;
mod exports;
mod group;
mod host;
mod hot;
pub mod http;
mod initializer;
pub mod json;
pub mod kafka;
mod key_table;
mod manager;
mod output;
mod plugin;
mod processor;
pub mod row;
mod secret;
mod services;
mod state;
mod storage;
mod stream;
mod task;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
pub mod text;
mod ticket;
mod time;
mod timers;

pub use asynchronous::{
    AsyncProcessor, AsyncRecord, RecordState, request_commit, request_shutdown,
};
pub use combiner::{Combiner, Max, Merge, Min, Sum};
pub use committer::{Committer, Destination, StagedFile};
pub use counter::{Accumulator, Counter, count};
pub use encoding::{Decode, Encode, Encoding, Raw};
pub use error::{Context, Error, Result};
pub use event::{Event, send_event};
pub use group::{Group, Values};
pub use initializer::{Source, Split};
pub use manager::{Edge, Vertex};
pub use output::Output;
pub use plugin::Plugin;
pub use processor::{FromTask, Processor, Record};
pub use row::Row;
pub use secret::Secret;
pub use services::{Level, SideFile, config, job_id, job_name, log, memory_limit};
pub use state::{Earlier, Entries, ListState, MapState, Saved, ValueState};
pub use storage::{Entry, Storage};
pub use stream::{Reading, StreamProcessor, Window, WindowProcessor, Windows};
pub use task::{Input, Port, Task};
pub use ticket::sleep;
pub use time::{now, saw_time, watermark};
pub use timers::{Clock, Timer, Timers};

/// What the macros expand to. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::exports::{Exports, Offers};
    pub use crate::host::bindings;
    pub use crate::manager::manage;
    pub use crate::plugin::{
        Offer, map_streams, open_map, open_reduce, reduce_streams, source_streams,
    };
    pub use crate::stream::open_source;
}
