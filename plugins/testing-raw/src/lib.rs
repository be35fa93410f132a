//! Guests that break the contract in ways that the SDK cannot, and those in `floods.rs`. Each is
//! offered as a processor, which ignores its input and commits its offence in `close`, on output 0,
//! and as an initializer and a committer, which commit it at once.
//!
//! | Processor | What it does |
//! |---|---|
//! | `valid` | nothing wrong: emits `("k", "v")` |
//! | `decreasing_offsets` | end offsets that go down |
//! | `offsets_past_end` | a last offset beyond the data |
//! | `missing_offsets` | fewer offsets than cells |
//! | `short_numbers` | a `u64` column of four bytes |
//! | `unequal_columns` | two keys and one value |
//! | `unknown_encoding` | the encoding 99 |
//! | `bad_output` | emits to output 99 |
//! | `encoding_change` | `bytes` values, then `u64` values |
//! | `bad_partition` | `emit-to` the task one past the last |
//! | `missing_partitions` | `emit-to` with a record and no partitions |
//! | `huge_key` | a key of 64 KiB and a byte |
//! | `malformed_ordered`, `malformed_msgpack` | a key, or a value, that stops short |
//! | `stray_more_values` | `more-values` outside `process-groups` |
//! | `stray_storage`, `stray_add_task`, `stray_received`, `stray_release` | imports meant for other kinds of plugin |

#![cfg(target_family = "wasm")]

mod floods;

mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "
            package heddle:testing;

            world raw {
                import heddle:plugin/task@1.0.0;
                import heddle:plugin/storage@1.0.0;
                import heddle:plugin/splits@1.0.0;
                import heddle:plugin/events@1.0.0;
                import heddle:plugin/vertex@1.0.0;
                import heddle:plugin/host@1.0.0;
                import heddle:plugin/timers@1.0.0;
                import heddle:plugin/tickets@1.0.0;
                export heddle:plugin/initializer@1.0.0;
                export heddle:plugin/committer@1.0.0;
                export heddle:plugin/catalog@1.0.0;
                export heddle:plugin/processor@1.0.0;
            }
        ",
        world: "heddle:testing/raw",
        generate_all,
    });
}

use bindings::exports::heddle::plugin::{catalog, committer, initializer, processor};
use bindings::heddle::plugin::data::{Batch, Column, Groups};
use bindings::heddle::plugin::{events, splits, storage, task, vertex};
use std::sync::OnceLock;

const BYTES: u8 = 1;
const U64: u8 = 2;
const ORDERED: u8 = 5;
const MSGPACK: u8 = 6;

type Offence = (&'static str, fn());

const OFFENCES: &[Offence] = &[
    ("valid", || emit(text(), cell(BYTES, b"v"))),
    ("decreasing_offsets", || emit(unit(3), column(BYTES, 3, b"abcd", &[3, 1, 4]))),
    ("offsets_past_end", || emit(unit(2), column(BYTES, 2, b"abcd", &[1, 4000]))),
    ("missing_offsets", || emit(unit(3), column(BYTES, 3, b"abcd", &[1, 4]))),
    ("short_numbers", || emit(unit(1), column(U64, 1, b"abcd", &[]))),
    ("unequal_columns", || emit(unit(2), text())),
    ("unknown_encoding", || emit(text(), cell(99, b"v"))),
    ("bad_output", || task::emit(99, &record())),
    ("encoding_change", || {
        emit(text(), text());
        emit(text(), column(U64, 1, &[0; 8], &[]));
    }),
    ("bad_partition", || task::emit_to(0, &record(), &[task::outputs()[0].partitions])),
    ("missing_partitions", || task::emit_to(0, &record(), &[])),
    ("huge_key", || emit(cell(BYTES, &vec![b'k'; (64 << 10) + 1]), unit(1))),
    ("malformed_ordered", || emit(cell(ORDERED, &[0x40, 0x1a, 0x01]), unit(1))),
    ("malformed_msgpack", || emit(unit(1), cell(MSGPACK, &[0x92, 0x01]))),
    ("stray_more_values", || drop(task::more_values(0))),
    ("stray_storage", || drop(storage::stat(""))),
    ("stray_add_task", || splits::add_task(&[], &[])),
    ("stray_received", || drop(events::received())),
    ("stray_release", || vertex::release(0, 1)),
];

fn column(encoding: u8, len: u32, data: &[u8], ends: &[u32]) -> Column {
    Column { encoding, len, data: data.into(), ends: ends.into() }
}

fn cell(encoding: u8, data: &[u8]) -> Column {
    column(encoding, 1, data, &[data.len() as u32])
}

fn unit(len: u32) -> Column {
    column(0, len, &[], &[])
}

fn text() -> Column {
    cell(BYTES, b"k")
}

fn record() -> Batch {
    Batch { keys: text(), values: text() }
}

fn emit(keys: Column, values: Column) {
    task::emit(0, &Batch { keys, values });
}

fn offences() -> impl Iterator<Item = &'static Offence> {
    OFFENCES.iter().chain(floods::FLOODS)
}

fn find(name: &str) -> Result<fn(), String> {
    offences().find(|offence| offence.0 == name).map(|offence| offence.1).ok_or("unknown".into())
}

static CHOSEN: OnceLock<fn()> = OnceLock::new();

struct Raw;

impl catalog::Guest for Raw {
    fn describe() -> Vec<catalog::Offer> {
        let offers = |&(name, _): &Offence| {
            ["processor", "initializer", "committer"].map(|kind| catalog::Offer {
                name: name.into(),
                kind: kind.into(),
                traits: Vec::new(),
            })
        };
        offences().flat_map(offers).collect()
    }
}

impl initializer::Guest for Raw {
    fn initialize(name: String) -> Result<(), String> {
        find(&name).map(|offence| offence())
    }
}

impl committer::Guest for Raw {
    fn setup(name: String) -> Result<(), String> {
        find(&name).map(|offence| offence())
    }

    fn prepare(_: String, _: Vec<committer::StagedFile>) -> Result<Vec<u8>, String> {
        Ok(vec![0; (16 << 20) + 1])
    }

    fn commit(_: String, _: Vec<committer::StagedFile>, _: Vec<u8>) -> Result<(), String> {
        Err("what `prepare` returned should have been refused".into())
    }

    fn abort(_: String) -> Result<(), String> {
        Ok(())
    }
}

impl processor::Guest for Raw {
    fn open(name: String) -> Result<(), String> {
        CHOSEN.set(find(&name)?).map_err(|_| "opened twice".into())
    }

    fn process(_: u32, _: Batch) -> Result<(), String> {
        Ok(())
    }

    fn process_groups(_: Groups) -> Result<(), String> {
        Ok(())
    }

    fn end_input(_: u32) -> Result<(), String> {
        Ok(())
    }

    fn close() -> Result<(), String> {
        CHOSEN.get().map(|offence| offence()).ok_or("not opened".into())
    }
}

bindings::export!(Raw with_types_in bindings);
