//! The records of `wit/`, as wasmtime lifts and lowers them.
//!
//! Written by hand because generated bindings would copy every batch out of guest memory.

use crate::state::State;
use heddle_proto::batch::{Batch, Column, Encoding, Malformed};
use serde::{Deserialize, Serialize};
use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Lift, Lower, WasmList};

/// One named thing that a plugin offers.
#[derive(Clone, Debug, PartialEq, Eq, ComponentType, Lift)]
#[component(record)]
pub struct Offer {
    pub name: String,
    pub kind: String,
    pub traits: Vec<String>,
}

/// One input or output of a vertex.
#[derive(Clone, Debug, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Port {
    pub name: String,
    pub route: String,
    pub sorted: bool,
    pub partitions: u32,
}

/// A file or folder.
#[derive(Clone, Debug, ComponentType, Lower)]
#[component(record)]
pub struct Entry {
    pub name: String,
    #[component(name = "is-folder")]
    pub is_folder: bool,
    pub size: u64,
    pub version: String,
}

/// A file that a winning attempt wrote.
#[derive(Clone, Debug, ComponentType, Lower)]
#[component(record)]
pub struct StagedFile {
    pub path: String,
    pub vertex: String,
    pub task: u32,
    pub size: u64,
    pub records: u64,
}

/// What a task sent to an initializer.
#[derive(Clone, Debug, ComponentType, Lower)]
#[component(record)]
pub struct Event {
    pub vertex: String,
    pub task: u32,
    pub payload: Vec<u8>,
}

/// One edge into a managed vertex.
#[derive(Clone, Debug, ComponentType, Lower)]
#[component(record)]
pub struct Source {
    pub name: String,
    pub route: String,
    pub tasks: u32,
    pub succeeded: u32,
    pub bytes: u64,
}

/// A managed vertex's own tasks.
#[derive(Clone, Copy, Debug, ComponentType, Lower)]
#[component(record)]
pub struct TaskCounts {
    pub parallelism: u32,
    pub resizable: bool,
    pub released: u32,
    pub succeeded: u32,
}

/// What came of one read of a plugin's own source.
#[derive(Clone, Debug, ComponentType, Lift)]
#[component(record)]
pub struct Reading {
    pub position: Vec<u8>,
    pub done: bool,
    #[component(name = "wait-ms")]
    pub wait_ms: u32,
}

#[derive(ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Header {
    pub name: String,
    pub value: Vec<u8>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<Header>,
    pub body: Vec<u8>,
    #[component(name = "timeout-ms")]
    pub timeout_ms: u32,
}

#[derive(ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: Vec<Header>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct HttpFailure {
    pub kind: String,
    pub message: String,
}

impl Header {
    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.value.len()
    }
}

impl HttpResponse {
    /// They may be credentials.
    pub(crate) fn without_cookies(&self) -> Self {
        let header = |Header { name, value }: &Header| Header {
            name: name.clone(),
            value: if name == "set-cookie" { Vec::new() } else { value.clone() },
        };
        let headers = self.headers.iter().map(header).collect();
        Self { status: self.status, headers, body: self.body.clone() }
    }
}

impl HttpRequest {
    pub(crate) fn size(&self) -> usize {
        let headers = self.headers.iter().map(Header::size).sum::<usize>();
        self.method.len() + self.url.len() + headers + self.body.len()
    }
}

#[derive(ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub(crate) struct Entries {
    subkeys: OwnedColumn,
    values: OwnedColumn,
    #[component(name = "expires-at")]
    expires_at: Vec<i64>,
}

#[derive(ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub(crate) struct Due {
    keys: OwnedColumn,
    tags: OwnedColumn,
    times: Vec<i64>,
}

#[derive(ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub(crate) struct HostColumn<Data, Ends> {
    encoding: u8,
    len: u32,
    data: Data,
    ends: Ends,
}

pub(crate) type LentColumn<'a> = HostColumn<&'a [u8], &'a [u32]>;
pub(crate) type OwnedColumn = HostColumn<Vec<u8>, Vec<u32>>;

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct LentBatch<'a> {
    keys: LentColumn<'a>,
    values: LentColumn<'a>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct LentSide<'a> {
    pub input: u32,
    pub values: LentColumn<'a>,
    pub ends: &'a [u32],
    pub unfinished: bool,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct LentGroups<'a> {
    pub keys: LentColumn<'a>,
    pub sides: Vec<LentSide<'a>>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct GuestColumn {
    encoding: u8,
    len: u32,
    data: WasmList<u8>,
    ends: WasmList<u32>,
}

/// A batch that stays in guest memory.
#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct GuestBatch {
    keys: GuestColumn,
    values: GuestColumn,
}

impl<'a, Data: From<&'a [u8]>, Ends: From<&'a [u32]>> From<Column<'a>> for HostColumn<Data, Ends> {
    fn from(column: Column<'a>) -> Self {
        Self {
            encoding: column.encoding() as u8,
            len: column.len() as u32,
            data: column.data().into(),
            ends: column.ends().into(),
        }
    }
}

impl<'a> From<Batch<'a>> for LentBatch<'a> {
    fn from(records: Batch<'a>) -> Self {
        Self { keys: records.keys().into(), values: records.values().into() }
    }
}

impl From<heddle_state::Entries> for Entries {
    fn from(heddle_state::Entries { subkeys, values, expires_at }: heddle_state::Entries) -> Self {
        Self { subkeys: subkeys.view().into(), values: values.view().into(), expires_at }
    }
}

impl From<heddle_state::Due> for Due {
    fn from(heddle_state::Due { keys, tags, times }: heddle_state::Due) -> Self {
        Self { keys: keys.view().into(), tags: tags.view().into(), times }
    }
}

impl GuestColumn {
    pub(crate) fn check<'a>(
        &self,
        store: &'a StoreContextMut<'_, State>,
    ) -> Result<Column<'a>, Malformed> {
        let (data, ends) = (self.data.as_le_slice(store), self.ends.as_le_slice(store));
        Column::new(Encoding::from_code(self.encoding)?, self.len as usize, data, ends)
    }
}

impl GuestBatch {
    pub(crate) fn check<'a>(
        &self,
        store: &'a StoreContextMut<'_, State>,
    ) -> Result<Batch<'a>, Malformed> {
        Batch::new(self.keys.check(store)?, self.values.check(store)?)
    }
}
