//! The `storage` interface.

use super::{READ_BYTES, invalid};
use crate::limits::FREE_SYNCS;
use crate::state::State;
use crate::wire::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use wasmtime::component::{ComponentNamedList, Lift, LinkerInstance, Lower};

/// The files of one input or output, as `wit/storage.wit` describes. Paths come from the guest,
/// unchecked. Calls may block.
pub trait Storage: Send {
    fn stat(&mut self, path: &str) -> Result<Option<Entry>, String>;
    fn list_folder(&mut self, path: &str, hidden: bool) -> Result<Vec<Entry>, String>;
    fn read(&mut self, path: &str, offset: u64, length: u32) -> Result<Vec<u8>, String>;
    fn write(&mut self, path: &str, bytes: &[u8]) -> Result<(), String>;
    fn append(&mut self, path: &str, bytes: &[u8]) -> Result<(), String>;
    fn rename(&mut self, source: &str, target: &str) -> Result<(), String>;
    fn remove(&mut self, path: &str) -> Result<(), String>;
    fn remove_if_empty(&mut self, path: &str) -> Result<(), String>;
    fn check_removable(&mut self, path: &str) -> Result<(), String>;
    fn sync(&mut self) -> Result<(), String>;
}

pub(super) fn define(mut storage: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    let at = &mut storage;
    forward(at, "stat", |to, (path,): (String,)| to.stat(&path))?;
    forward(at, "list-folder", |to, (path, hidden): (String, bool)| to.list_folder(&path, hidden))?;
    forward(at, "read", |to, (path, offset, length): (String, u64, u32)| {
        to.read(&path, offset, length.min(READ_BYTES))
    })?;
    forward(at, "write", |to, (path, bytes): (String, Vec<u8>)| to.write(&path, &bytes))?;
    forward(at, "append", |to, (path, bytes): (String, Vec<u8>)| to.append(&path, &bytes))?;
    forward(at, "rename", |to, (source, target): (String, String)| to.rename(&source, &target))?;
    forward(at, "remove", |to, (path,): (String,)| to.remove(&path))?;
    forward(at, "remove-if-empty", |to, (path,): (String,)| to.remove_if_empty(&path))?;
    forward(at, "check-removable", |to, (path,): (String,)| to.check_removable(&path))?;
    forward(at, "sync", |to, ()| to.sync())
}

fn forward<P, R>(
    interface: &mut LinkerInstance<'_, State>,
    name: &'static str,
    method: fn(&mut dyn Storage, P) -> Result<R, String>,
) -> wasmtime::Result<()>
where
    P: ComponentNamedList + Lift + 'static,
    R: 'static,
    Result<R, String>: Lower,
{
    interface.func_wrap(name, move |mut store, params: P| {
        let state = store.data_mut();
        let Some(storage) = state.storage.as_deref_mut() else {
            return match state.tasks {
                Some(_) => Ok((Err("the input has no `path`, and so no files".to_owned()),)),
                None => Err(invalid("only an initializer or committer can call `storage`")),
            };
        };
        let start = Instant::now();
        let result = method(storage, params);
        // A large output takes as long to reach the disk as it takes.
        if name == "sync" && state.spent.syncs < FREE_SYNCS {
            state.spent.syncs += 1;
            state.excused_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        }
        Ok((result,))
    })
}
