//! What the host keeps for one instance.

use crate::imports::events::Sent;
use crate::imports::splits::Tasks;
use crate::imports::tickets::Tickets;
use crate::imports::vertex::Managed;
use crate::log::{Log, LogSink, Printed};
use crate::{Bell, Event, Secrets, Storage, TaskHost, Web};
use heddle_proto::plan::GuestLimits;
use heddle_proto::status::{Accumulator, Level};
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use wasmtime::ResourceLimiter;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

/// Open WASI streams and pollables.
const RESOURCES: usize = 10_000;

/// Where each of a job's side files is on this machine, by name.
pub type SideFiles = Arc<BTreeMap<String, PathBuf>>;

/// What an instance is given, whatever its kind.
#[derive(Clone)]
pub struct Context {
    pub limits: GuestLimits,
    /// A JSON object.
    pub config: String,
    pub facts: Vec<(&'static str, String)>,
    pub side_files: SideFiles,
    pub log: LogSink,
    pub secrets: Arc<Secrets>,
    pub web: Option<Arc<dyn Web>>,
    /// Present for an async processor.
    pub bell: Option<Bell>,
}

pub(crate) struct State {
    pub context: Context,
    pub log: Arc<Log>,
    pub counters: BTreeMap<String, i64>,
    pub accumulators: BTreeMap<String, Accumulator>,
    pub sent: Sent,
    pub received: Vec<Event>,
    pub panic: Option<String>,
    pub fatal: bool,
    pub tickets: Tickets,
    /// Time that the host spent working for the guest, which no timeout counts.
    pub excused_us: Arc<AtomicU64>,
    /// Each of these is present only for the kinds of plugin that may use it.
    pub task: Option<Box<dyn TaskHost>>,
    pub storage: Option<Box<dyn Storage>>,
    pub tasks: Option<Tasks>,
    pub managed: Option<Managed>,
    memory_bytes: u64,
    wasi: WasiCtx,
    resources: ResourceTable,
}

impl State {
    pub(crate) fn new(context: Context) -> Self {
        let log = Log::new(context.log.clone());
        let wasi = WasiCtx::builder()
            .stdout(Printed::new(&log, Level::Info))
            .stderr(Printed::new(&log, Level::Warning))
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(16 << 20)
            .build();
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(RESOURCES);
        Self {
            context,
            log,
            counters: BTreeMap::new(),
            accumulators: BTreeMap::new(),
            sent: Sent::default(),
            received: Vec::new(),
            panic: None,
            fatal: false,
            tickets: Tickets::default(),
            excused_us: Arc::default(),
            task: None,
            storage: None,
            tasks: None,
            managed: None,
            memory_bytes: 0,
            wasi,
            resources,
        }
    }

    /// Memories and tables share one limit. Passing it traps, since a guest that is merely refused
    /// tends to abort without saying why.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let wanted = self.memory_bytes.saturating_add(bytes as u64);
        let limit = self.context.limits.memory_bytes;
        if wanted > limit {
            let (wanted, limit) = (format_size(wanted), format_size(limit));
            let message = format!("the plugin asked for {wanted} of memory; its limit is {limit}");
            let fix = "keep less in memory, or raise `memory` in the job file";
            return Err(wasmtime::Error::new(Failure::new(Code::OUT_OF_MEMORY, message).fix(fix)));
        }
        self.memory_bytes = wanted;
        Ok(true)
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        1_000
    }

    fn tables(&self) -> usize {
        100
    }

    /// Each reserves gigabytes of address space.
    fn memories(&self) -> usize {
        8
    }
}
