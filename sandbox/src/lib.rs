//! Compiles, caches, limits and calls plugins. It knows `wit/` and nothing of the cluster.
//!
//! A [`Sandbox`] loads a [`Plugin`] once. Each attempt or call then gets a fresh instance of it.
//! Dropping the future of a call stops the guest.

mod cache;
mod calls;
mod compile;
mod engine;
mod imports;
mod instance;
mod log;
mod plugin;
mod processor;
mod secrets;
mod state;
mod wire;

pub use calls::CommitStep;
pub use compile::compile_main;
pub use imports::pending::Tries;
pub use imports::storage::Storage;
pub use imports::streams::{SavedStates, StreamContext, processing_time};
pub use imports::task::{Emitted, TaskHost};
pub use imports::tickets::{Bell, Charge, Web};
pub use log::LogSink;
pub use plugin::Plugin;
pub use processor::Processor;
pub use secrets::Secrets;
pub use state::{Context, SideFiles};
pub use wire::{
    Entry, Event, Header, HttpFailure, HttpRequest, HttpResponse, Offer, Port, Reading, Source,
    StagedFile, TaskCounts,
};

use cache::Cache;
use heddle_proto::{BlobHash, Code, Failure};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::OnceCell;
use wasmtime::component::Linker;

/// How many plugins stay loaded while no job uses them.
const LOADED_PLUGINS: usize = 64;

#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    linker: Linker<state::State>,
    cache: Cache,
    compiler: Vec<OsString>,
    /// The most recently used is last.
    loaded: Mutex<VecDeque<(BlobHash, Arc<OnceCell<Plugin>>)>>,
}

impl Sandbox {
    /// `compiler` is a command line that runs [`compile_main`]. Whoever can write to `cache_dir`
    /// can run code as this process.
    pub fn new(cache_dir: PathBuf, compiler: Vec<OsString>) -> Result<Self, Failure> {
        let internal = |error: wasmtime::Error| {
            Failure::new(Code::INTERNAL, format!("cannot start the sandbox: {error:#}"))
        };
        let engine = engine::new().map_err(internal)?;
        engine::start_ticking(&engine).map_err(internal)?;
        Ok(Self(Arc::new(Shared {
            linker: imports::linker(&engine).map_err(internal)?,
            cache: Cache::new(cache_dir, engine),
            compiler,
            loaded: Mutex::default(),
        })))
    }

    /// Loads the component with this hash. `fetch` is awaited only if it must be compiled.
    pub async fn load<B: AsRef<[u8]>>(
        &self,
        hash: BlobHash,
        fetch: impl Future<Output = Result<B, Failure>>,
    ) -> Result<Plugin, Failure> {
        let Shared { linker, cache, compiler, .. } = &*self.0;
        let link = || async {
            let component = match cache.get(hash) {
                Some(component) => component,
                None => cache.put(hash, &compile::run(compiler, fetch.await?.as_ref()).await?)?,
            };
            Plugin::link(linker, &component)
        };
        self.slot(hash).get_or_try_init(link).await.cloned()
    }

    /// Checks that `component` is a plugin, and lists what it offers.
    pub async fn describe(&self, component: &[u8]) -> Result<Vec<Offer>, Failure> {
        self.load(BlobHash::of(component), async { Ok(component) }).await?.describe().await
    }

    fn slot(&self, hash: BlobHash) -> Arc<OnceCell<Plugin>> {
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
