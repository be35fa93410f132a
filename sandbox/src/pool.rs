//! Memories, tables and stacks that are mapped once, and wiped for each instance.
//!
//! Mapping them anew is most of a short task's time. A pool has fixed sizes, so it is only a short
//! cut: a plugin that does not fit, or finds it full, gets mappings of its own.

use crate::state::State;
use crate::{engine, imports, limits};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Enabled, PoolingAllocationConfig};

const INSTANCES: u32 = 64;
/// For each of those.
const CORE_INSTANCES: u32 = 16;
const TABLES: u32 = 4;
/// How many unused memories stay resident, and how much of each.
const WARM: u32 = 16;
const WARM_BYTES: usize = 2 << 20;
/// A plugin is loaded a second time for the pool, so it must be in demand, and not large.
const STARTS_BEFORE_POOLING: u32 = 16;
const CODE_BYTES: usize = 16 << 20;

pub(crate) struct Pool {
    /// Absent if the process may not reserve that much address space.
    linker: OnceLock<Option<Linker<State>>>,
    places: Arc<Semaphore>,
    tick_ms: Arc<AtomicU64>,
}

/// One plugin's use of the pool.
pub(crate) struct Pooling {
    pool: Arc<Pool>,
    starts: AtomicU32,
    pre: OnceLock<Option<InstancePre<State>>>,
}

impl Pool {
    pub(crate) fn new(tick_ms: Arc<AtomicU64>) -> Arc<Self> {
        let places = Semaphore::new(INSTANCES as usize).into();
        Arc::new(Self { linker: OnceLock::new(), places, tick_ms })
    }

    fn link(&self, component: &Component) -> Option<InstancePre<State>> {
        let range = component.image_range();
        (range.end.addr() - range.start.addr() <= CODE_BYTES).then_some(())?;
        let open = || self.open().inspect_err(|error| tracing::debug!("no pool: {error:#}")).ok();
        let linker = self.linker.get_or_init(open).as_ref()?;
        // SAFETY: the code is that of a component which this process has already loaded.
        let copy = unsafe { Component::deserialize(linker.engine(), component.serialize().ok()?) };
        linker.instantiate_pre(&copy.ok()?).ok()
    }

    fn open(&self) -> wasmtime::Result<Linker<State>> {
        // Without the scan, all that stays resident would be wiped, whether it was written or not.
        let warm_bytes =
            if PoolingAllocationConfig::is_pagemap_scan_available() { WARM_BYTES } else { 0 };
        let mut sizes = PoolingAllocationConfig::new();
        sizes
            .total_component_instances(INSTANCES)
            .total_stacks(INSTANCES)
            .total_memories(INSTANCES)
            .max_memories_per_component(1)
            .total_core_instances(INSTANCES * CORE_INSTANCES)
            .max_core_instances_per_component(CORE_INSTANCES)
            .total_tables(INSTANCES * TABLES)
            .max_tables_per_component(TABLES)
            .table_elements(limits::TABLE_ELEMENTS)
            .table_keep_resident(64 << 10)
            .max_unused_warm_slots(WARM)
            .linear_memory_keep_resident(warm_bytes)
            .pagemap_scan(Enabled::Auto);
        let engine = engine::with(sizes.into())?;
        engine::start_ticking(&engine, self.tick_ms.clone())?;
        imports::linker(&engine)
    }
}

impl Pooling {
    pub(crate) fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, starts: AtomicU32::new(0), pre: OnceLock::new() })
    }

    /// The place must be held until the instance has been dropped.
    pub(crate) fn take_place(
        &self,
        component: &Component,
    ) -> Option<(&InstancePre<State>, OwnedSemaphorePermit)> {
        if self.pre.get().is_none() && self.starts.fetch_add(1, Relaxed) < STARTS_BEFORE_POOLING {
            return None;
        }
        let pre = self.pre.get_or_init(|| self.pool.link(component)).as_ref()?;
        Some((pre, self.pool.places.clone().try_acquire_owned().ok()?))
    }
}
