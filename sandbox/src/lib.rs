//! Compiles, caches, limits and calls plugins. It knows `wit/` and nothing of the cluster.
//!
//! A [`Sandbox`] loads a [`Plugin`] once. Each attempt or call then gets a fresh instance of it.
//! Dropping the future of a call stops the guest.

mod bundle;
mod cache;
mod calls;
mod compile;
mod contract;
mod engine;
mod explain;
mod imports;
mod instance;
mod limits;
mod log;
mod meter;
mod plugin;
mod pool;
mod processor;
mod profile;
mod secrets;
mod sources;
mod state;
mod tape;
mod wire;

pub use bundle::{Bundle, Setting};
pub use calls::CommitStep;
pub use compile::{Compiler, compile_main};
pub use imports::failures::Rejection;
pub use imports::pending::Tries;
pub use imports::storage::Storage;
pub use imports::streams::{SavedStates, StreamContext, processing_time};
pub use imports::task::{Emitted, TaskHost};
pub use imports::tickets::{Bell, Charge, Web};
pub use log::LogSink;
pub use meter::Meter;
pub use plugin::Plugin;
pub use processor::{Given, Processor, Replayed};
pub use profile::Profile;
pub use secrets::Secrets;
pub use state::{Context, SideFiles};
pub use tape::Tape;
pub use wire::{
    Entry, Event, Header, HttpFailure, HttpRequest, HttpResponse, Offer, Port, Reading, Source,
    StagedFile, TaskCounts,
};

use cache::Cache;
use heddle_proto::{BlobHash, Code, Failure};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use tokio::sync::OnceCell;
use wasmtime::component::Linker;

/// How many plugins stay loaded while no job uses them.
const LOADED_PLUGINS: usize = 64;

#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

/// A refusal is kept too, so that a plugin which is costly to refuse is so only once.
type Slot = Arc<OnceCell<Result<Plugin, Failure>>>;

struct Shared {
    linker: Linker<state::State>,
    cache: Cache,
    pool: Arc<pool::Pool>,
    compiler: Compiler,
    lanes: compile::Lanes,
    /// The most recently used is last.
    loaded: Mutex<VecDeque<(BlobHash, Slot)>>,
    tick_ms: Arc<AtomicU64>,
    /// Present while profiling.
    profiles: Mutex<Option<BTreeMap<String, Arc<Profile>>>>,
}

impl Sandbox {
    /// Whoever can write to `cache_dir` can run code as this process.
    pub fn new(cache_dir: PathBuf, compiler: Compiler) -> Result<Self, Failure> {
        let internal = |error: wasmtime::Error| {
            Failure::new(Code::INTERNAL, format!("cannot start the sandbox: {error:#}"))
        };
        let engine = engine::new().map_err(internal)?;
        let tick_ms = Arc::new(AtomicU64::new(engine::TICK_MS));
        engine::start_ticking(&engine, tick_ms.clone()).map_err(internal)?;
        Ok(Self(Arc::new(Shared {
            pool: pool::Pool::new(tick_ms.clone()),
            tick_ms,
            profiles: Mutex::default(),
            linker: imports::linker(&engine).map_err(internal)?,
            cache: Cache::new(cache_dir, engine),
            compiler,
            lanes: compile::Lanes::new(),
            loaded: Mutex::default(),
        })))
    }

    /// Loads the component with this hash. `fetch` is awaited only if it must be compiled.
    pub async fn load<B: AsRef<[u8]>>(
        &self,
        hash: BlobHash,
        fetch: impl Future<Output = Result<B, Failure>>,
    ) -> Result<Plugin, Failure> {
        let Shared { linker, cache, pool, compiler, lanes, .. } = &*self.0;
        let link = || async {
            if let Some(component) = cache.get(hash) {
                return Ok(Plugin::link(linker, pool, &component, hash));
            }
            let fetched = fetch.await?;
            let bytes = fetched.as_ref();
            compile::check(bytes)?;
            match lanes.run(|| compiler.run(bytes)).await {
                Ok(code) => Ok(Plugin::link(linker, pool, &cache.put(hash, &code)?, hash)),
                Err(refusal) if refusal.fatal => Ok(Err(refusal)),
                Err(setback) => Err(setback),
            }
        };
        self.slot(hash).get_or_try_init(link).await?.clone()
    }

    /// Checks that `component` is a plugin. Gives its hash, and what it offers.
    pub async fn describe(&self, component: &[u8]) -> Result<(BlobHash, Vec<Offer>), Failure> {
        let hash = BlobHash::of(component);
        let plugin = self.load(hash, async { Ok(component) }).await?;
        Ok((hash, plugin.describe(&Context::default()).await?))
    }

    fn slot(&self, hash: BlobHash) -> Slot {
        let mut loaded = self.0.loaded.lock();
        let known = loaded.iter().rposition(|(known, _)| *known == hash);
        let (_, slot) = known.and_then(|at| loaded.remove(at)).unwrap_or((hash, Arc::default()));
        if loaded.len() == LOADED_PLUGINS {
            loaded.pop_front();
        }
        loaded.push_back((hash, slot.clone()));
        slot
    }
}
