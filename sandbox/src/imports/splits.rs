//! The `splits` interface.

use super::invalid;
use crate::limits::passed;
use crate::log::clip;
use crate::state::State;
use heddle_proto::control::{Split, TaskInput};
use heddle_proto::limits;
use wasmtime::component::{ComponentType, Lift, LinkerInstance};

/// Allows for the numbers and lengths of a split, host or task in a message.
const OVERHEAD_BYTES: usize = 16;

/// What an initializer has added so far.
#[derive(Default)]
pub(crate) struct Tasks {
    pub inputs: Vec<TaskInput>,
    bytes: usize,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct FileRange {
    path: String,
    start: u64,
    end: u64,
    version: String,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct Payload {
    label: String,
    bytes: Vec<u8>,
}

#[derive(ComponentType, Lift)]
#[component(variant)]
enum GuestSplit {
    #[component(name = "file")]
    File(FileRange),
    #[component(name = "opaque")]
    Opaque(Payload),
}

pub(super) fn define(mut splits: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    splits.func_wrap("add-task", |mut store, (parts, hosts)| match &mut store.data_mut().tasks {
        Some(tasks) => tasks.add(parts, hosts),
        None => Err(invalid("only an initializer can call the `splits` interface")),
    })
}

impl Tasks {
    fn add(&mut self, parts: Vec<GuestSplit>, hosts: Vec<String>) -> wasmtime::Result<()> {
        let sizes = parts.iter().map(|part| match part {
            GuestSplit::File(range) => range.path.len() + range.version.len(),
            GuestSplit::Opaque(payload) => payload.label.len() + payload.bytes.len(),
        });
        let sizes = sizes.chain(hosts.iter().map(String::len)).chain([0]);
        self.bytes += sizes.map(|size| size + OVERHEAD_BYTES).sum::<usize>();
        if self.bytes > limits::SPLIT_BYTES {
            return Err(passed("the initializer made more than 48 MiB of splits"));
        }
        if self.inputs.len() == limits::TASKS_PER_VERTEX as usize {
            return Err(passed("the initializer made more than 1,000,000 tasks"));
        }
        let splits = parts.into_iter().map(|part| match part {
            GuestSplit::File(FileRange { path, start, end, version }) => {
                Split::File { path, start, end, version }
            }
            GuestSplit::Opaque(Payload { label, bytes }) => {
                Split::Opaque { label: clip(&label).to_owned(), bytes }
            }
        });
        self.inputs.push(TaskInput { splits: splits.collect(), hosts });
        Ok(())
    }
}
