//! The contract's imports in a native build, served from memory.

pub(crate) use super::keyed::{now, observe, state, streams, timers};
pub(crate) use super::managed::vertex;
pub(crate) use super::web::{http, pending, secret, tickets};

use super::managed::Managed;
use crate::host::{Batch, Column, Event, Port, Split};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub(super) struct Host {
    pub(super) config: String,
    pub(super) facts: BTreeMap<String, String>,
    pub(super) side_files: BTreeMap<String, Vec<u8>>,
    pub(super) log: Vec<String>,
    pub(super) counters: BTreeMap<String, i64>,
    pub(super) observed: BTreeMap<String, Vec<i64>>,
    pub(super) kept: super::stream::Kept,
    pub(super) web: super::web::Web,
    pub(super) inputs: Vec<Port>,
    pub(super) outputs: Vec<Port>,
    pub(super) emitted: Vec<Sent>,
    pub(super) more_values: BTreeMap<u32, VecDeque<Column>>,
    pub(super) tasks: Vec<Vec<Split>>,
    pub(super) sent_events: Vec<Vec<u8>>,
    pub(super) received_events: Vec<Event>,
    pub(super) managed: Managed,
    /// A folder exists while there is a file below it.
    pub(super) files: BTreeMap<String, Vec<u8>>,
    pub(super) protected: Vec<String>,
    pub(super) changes_left: Option<usize>,
}

pub(super) struct Sent {
    pub(super) output: u32,
    pub(super) batch: Batch,
    pub(super) partitions: Vec<u32>,
    pub(super) times: Vec<i64>,
}

thread_local! {
    static SERVING: RefCell<Option<Host>> = const { RefCell::new(None) };
}

impl Host {
    /// Answers this thread's imports while `work` runs.
    pub(super) fn serve<T>(&mut self, work: impl FnOnce() -> T) -> T {
        crate::services::CONFIG_READ.set(false);
        SERVING.set(Some(std::mem::take(self)));
        let result = work();
        *self = Self { changes_left: None, ..SERVING.take().unwrap_or_default() };
        result
    }
}

pub(super) fn with_host<T>(work: impl FnOnce(&mut Host) -> T) -> T {
    SERVING.with_borrow_mut(|host| {
        work(host.as_mut().expect("a native build has no host but `heddle::testing::Harness`"))
    })
}

pub(crate) fn config() -> String {
    with_host(|host| host.config.clone())
}

pub(crate) fn fact(name: &str) -> Option<String> {
    with_host(|host| host.facts.get(name).cloned())
}

pub(crate) fn log(_level: u8, message: &str) {
    with_host(|host| host.log.push(message.into()));
}

pub(crate) fn count(name: &str, amount: i64) {
    with_host(|host| *host.counters.entry(name.into()).or_default() += amount);
}

pub(crate) fn side_file_size(name: &str) -> Option<u64> {
    with_host(|host| host.side_files.get(name).map(|bytes| bytes.len() as u64))
}

pub(crate) fn read_side_file(name: &str, offset: u64, len: u32) -> Result<Vec<u8>, String> {
    with_host(|host| read_part(&host.side_files, name, offset, len))
}

pub(crate) fn panicked(message: &str) {
    log(3, message);
}

/// A harness has no dead-letter output, and returns the first error.
pub(crate) mod failures {
    pub(crate) fn blame(_index: u32) {}

    pub(crate) fn absolve() {}

    pub(crate) fn ungroup() {}

    pub(crate) fn traceback(_text: &str) {}

    pub(crate) fn reject(_index: u32, _message: &str) -> bool {
        false
    }
}

/// A harness returns the error itself, which says whether it is fatal.
pub(crate) fn mark_fatal() {}

pub(crate) fn add_task(splits: &[Split], _hosts: &[String]) {
    with_host(|host| host.tasks.push(splits.into()));
}

fn read_part(
    files: &BTreeMap<String, Vec<u8>>,
    path: &str,
    offset: u64,
    len: u32,
) -> Result<Vec<u8>, String> {
    let bytes = files.get(path).ok_or_else(|| missing(path))?;
    Ok(bytes.iter().skip(offset as usize).take(len as usize).copied().collect())
}

fn missing(path: &str) -> String {
    format!("there is no file `{path}`")
}

pub(crate) mod task {
    use super::{Batch, Column, Port, with_host};

    pub(crate) fn inputs() -> Vec<Port> {
        with_host(|host| host.inputs.clone())
    }

    pub(crate) fn outputs() -> Vec<Port> {
        with_host(|host| host.outputs.clone())
    }

    pub(crate) fn emit(output: u32, batch: &Batch) {
        emit_to(output, batch, &[]);
    }

    pub(crate) fn emit_to(output: u32, batch: &Batch, partitions: &[u32]) {
        super::streams::emit_at(output, batch, &[], partitions);
    }

    pub(crate) fn more_values(input: u32) -> Column {
        let next = with_host(|host| host.more_values.get_mut(&input)?.pop_front());
        next.unwrap_or_else(|| crate::testing::feed::pack([]))
    }
}

pub(crate) mod events {
    use super::{Event, with_host};

    pub(crate) fn send(payload: &[u8]) {
        with_host(|host| host.sent_events.push(payload.into()));
    }

    pub(crate) fn received() -> Vec<Event> {
        with_host(|host| host.received_events.clone())
    }
}

pub(crate) mod storage {
    use super::{BTreeMap, missing, read_part, with_host};
    use crate::host::Entry;

    type Files = BTreeMap<String, Vec<u8>>;

    /// The rest of `path`, if it lies below `folder`.
    fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
        if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
    }

    fn entry(name: &str, file: Option<&Vec<u8>>) -> Entry {
        let size = file.map_or(0, |bytes| bytes.len() as u64);
        Entry { name: name.into(), is_folder: file.is_none(), size, version: String::new() }
    }

    fn change(work: impl FnOnce(&mut Files) -> Result<(), String>) -> Result<(), String> {
        with_host(|host| {
            if let Some(left) = &mut host.changes_left {
                *left = left.checked_sub(1).ok_or("the call was interrupted")?;
            }
            work(&mut host.files)
        })
    }

    pub(crate) fn stat(path: &str) -> Result<Option<Entry>, String> {
        with_host(|host| {
            let file = host.files.get(path);
            let is_folder =
                path.is_empty() || host.files.keys().any(|file| below(path, file).is_some());
            let name = path.rsplit('/').next().unwrap_or_default();
            Ok((file.is_some() || is_folder).then(|| entry(name, file)))
        })
    }

    pub(crate) fn list_folder(folder: &str, hidden: bool) -> Result<Vec<Entry>, String> {
        with_host(|host| {
            let mut entries = BTreeMap::new();
            for (path, bytes) in &host.files {
                let Some(rest) = below(folder, path) else { continue };
                let name = rest.split('/').next().unwrap_or(rest);
                if hidden
                    || !(name.starts_with('.') || name.starts_with('_') && !name.contains('='))
                {
                    entries.insert(name, entry(name, (name == rest).then_some(bytes)));
                }
            }
            Ok(entries.into_values().collect())
        })
    }

    pub(crate) fn read(path: &str, offset: u64, len: u32) -> Result<Vec<u8>, String> {
        with_host(|host| read_part(&host.files, path, offset, len))
    }

    pub(crate) fn write(path: &str, bytes: &[u8]) -> Result<(), String> {
        change(|files| {
            files.insert(path.into(), bytes.into());
            Ok(())
        })
    }

    pub(crate) fn append(path: &str, bytes: &[u8]) -> Result<(), String> {
        change(|files| {
            files.get_mut(path).map(|file| file.extend(bytes)).ok_or_else(|| missing(path))
        })
    }

    pub(crate) fn rename(source: &str, target: &str) -> Result<(), String> {
        change(|files| {
            let bytes = files.remove(source).ok_or_else(|| missing(source))?;
            files.insert(target.into(), bytes);
            Ok(())
        })
    }

    pub(crate) fn remove(path: &str) -> Result<(), String> {
        if path.is_empty() {
            return Err("the root cannot be removed".into());
        }
        check_removable(path)?;
        change(|files| {
            files.retain(|file, _| file != path && below(path, file).is_none());
            Ok(())
        })
    }

    pub(crate) fn remove_if_empty(_folder: &str) -> Result<(), String> {
        change(|_| Ok(()))
    }

    pub(crate) fn check_removable(path: &str) -> Result<(), String> {
        match with_host(|host| host.protected.iter().any(|protected| protected == path)) {
            true => Err(format!("cannot remove {path}: it is protected")),
            false => Ok(()),
        }
    }

    pub(crate) fn sync() -> Result<(), String> {
        change(|_| Ok(()))
    }
}
