//! What the host keeps for one instance.

use crate::imports::events::Sent;
use crate::imports::failures::Testimony;
use crate::imports::splits::Tasks;
use crate::imports::tickets::Tickets;
use crate::imports::vertex::Managed;
use crate::instance::Timer;
use crate::log::{Log, LogSink, Printed};
use crate::meter::Share;
use crate::{Bell, Event, Meter, Profile, Secrets, Storage, Tape, TaskHost, Web, limits};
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
    pub meter: Arc<Meter>,
    /// Whether a processor may reject records.
    pub has_dead_letters: bool,
    pub tape: Arc<Tape>,
    pub profile: Option<Arc<Profile>>,
}

/// Grants nothing.
impl Default for Context {
    fn default() -> Self {
        Self {
            limits: GuestLimits::DEFAULT,
            config: "{}".into(),
            facts: Vec::new(),
            side_files: Arc::default(),
            log: Arc::new(|_, line| tracing::debug!("plugin: {line:?}")),
            secrets: Arc::default(),
            web: None,
            bell: None,
            meter: Arc::default(),
            has_dead_letters: false,
            tape: Arc::default(),
            profile: None,
        }
    }
}

/// What the guest has used during the present call into it.
#[derive(Default)]
pub(crate) struct Spent {
    pub timers: usize,
    pub syncs: u32,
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
    /// Time that the guest had to wait through no fault of its own, which no timeout counts.
    pub excused_us: Arc<AtomicU64>,
    pub spent: Spent,
    pub timer: Option<Timer>,
    pub testimony: Testimony,
    /// How many records of the next call may be rejected.
    pub next_rejectable: usize,
    /// The processor has said that it takes the values of a key one by one.
    pub is_ungrouped: bool,
    /// The names of the open tables of keyed state, whose numbers may differ in a replay.
    pub tables: BTreeMap<u32, String>,
    /// The most that the guest may give the host at once, however its lists overlap.
    pub call_bytes: u64,
    /// Each of these is present only for the kinds of plugin that may use it.
    pub task: Option<Box<dyn TaskHost>>,
    pub storage: Option<Box<dyn Storage>>,
    pub tasks: Option<Tasks>,
    pub managed: Option<Managed>,
    memory: Share,
    wasi: WasiCtx,
    resources: ResourceTable,
}

impl State {
    pub(crate) fn new(context: Context) -> Self {
        let log = Log::new(context.log.clone());
        let mut wasi = WasiCtx::builder();
        if context.tape.is_running() {
            crate::tape::tap(&mut wasi, &context.tape);
        }
        let wasi = wasi
            .stdout(Printed::new(&log, Level::Info))
            .stderr(Printed::new(&log, Level::Warning))
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(limits::RANDOM_BYTES)
            .build();
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(limits::HANDLES);
        Self {
            call_bytes: context.limits.memory_bytes.min(limits::CALL_BYTES),
            memory: Share::of(context.meter.clone()),
            spent: Spent::default(),
            timer: None,
            testimony: Testimony::default(),
            next_rejectable: 0,
            is_ungrouped: false,
            tables: BTreeMap::new(),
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
            wasi,
            resources,
        }
    }

    /// Memories and tables share one limit. Passing it traps, since a guest that is merely refused
    /// tends to abort without saying why.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let wanted = self.memory.bytes().saturating_add(bytes as u64);
        let limit = self.context.limits.memory_bytes;
        if wanted > limit {
            let (wanted, limit) = (format_size(wanted), format_size(limit));
            let message = format!("the plugin asked for {wanted} of memory; its limit is {limit}");
            let fix = "keep less in memory, or raise `memory` in the job file";
            return Err(wasmtime::Error::new(Failure::new(Code::OUT_OF_MEMORY, message).fix(fix)));
        }
        self.memory.add(bytes as u64);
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
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // The end of the address space is a want of memory too, and not the guest's own bound.
        Ok(maximum.is_none_or(|most| desired <= most || most > u32::MAX as usize)
            && self.grow(desired.saturating_sub(current))?)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > limits::TABLE_ELEMENTS {
            return Err(limits::passed("the plugin wants a table of more than 250,000 elements"));
        }
        let bytes = desired.saturating_sub(current).saturating_mul(size_of::<usize>());
        Ok(maximum.is_none_or(|most| desired <= most) && self.grow(bytes)?)
    }

    fn instances(&self) -> usize {
        limits::INSTANCES
    }

    fn tables(&self) -> usize {
        limits::TABLES
    }

    fn memories(&self) -> usize {
        limits::MEMORIES
    }
}
