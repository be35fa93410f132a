//! One live guest: calls into it under a time limit.

use crate::compile::bad_plugin;
use crate::imports::failures::Testimony;
use crate::plugin::interface;
use crate::state::{Spent, State};
use crate::{Plugin, explain, limits};
use heddle_proto::{BlobHash, Code, Failure};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower};
use wasmtime::{Store, UpdateDeadline, WasmBacktrace};

pub(crate) struct Instance {
    store: Store<State>,
    instance: wasmtime::component::Instance,
    component: BlobHash,
    /// The interface of the last call.
    exports: Option<(&'static str, ComponentExportIndex)>,
    /// After `store`, and so dropped after it.
    _place: Option<OwnedSemaphorePermit>,
}

/// The time limit of the present call.
#[derive(Clone)]
pub(crate) struct Timer {
    name: &'static str,
    start: Instant,
    limit: Duration,
    excused_us: Arc<AtomicU64>,
}

/// A function that a plugin may export.
#[derive(Clone, Copy)]
pub(crate) struct Export {
    kind: &'static str,
    name: &'static str,
}

pub(crate) fn export(kind: &'static str, name: &'static str) -> Export {
    Export { kind, name }
}

impl Instance {
    pub(crate) async fn new(plugin: &Plugin, state: State) -> Result<Self, Failure> {
        let call_bytes = state.call_bytes as usize;
        let (pre, _place) = plugin.pre();
        let mut store = Store::new(pre.engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(call_bytes);
        store.set_max_component_handles(limits::HANDLES);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets timers fire, which the time limit depends on.
        store.epoch_deadline_callback(|store| {
            let State { context, timer, .. } = store.data();
            context.profile.iter().for_each(|it| it.sample(&WasmBacktrace::capture(&store)));
            // From here, the failure gets a backtrace.
            if let Some(timer) = timer.as_ref().filter(|it| Instant::now() >= it.deadline()) {
                return Err(timer.failure());
            }
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        let (timer, component) = (Timer::start("start-up", store.data_mut()), plugin.hash);
        match timer.bound(pre.instantiate_async(&mut store)).await {
            Ok(instance) => Ok(Self { store, instance, component, exports: None, _place }),
            Err(error) => Err(explain::trapped(store.data_mut(), &error, component)),
        }
    }

    pub(crate) fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub(crate) async fn call<P, R>(&mut self, export: Export, params: P) -> Result<R, Failure>
    where
        P: ComponentNamedList + Lower,
        R: Lift + 'static,
    {
        let Export { kind, name } = export;
        let index = (self.find(export))
            .ok_or_else(|| bad_plugin(format!("the plugin does not export `{kind}.{name}`")))?;
        let function = (self.instance.get_typed_func::<P, (R,)>(&mut self.store, &index))
            .map_err(|error| bad_plugin(format!("its `{name}` has the wrong type: {error:#}")))?;
        let state = self.store.data_mut();
        state.spent = Spent::default();
        state.testimony = Testimony::about(std::mem::take(&mut state.next_rejectable));
        let timer = Timer::start(name, state);
        if state.context.profile.is_some() {
            // A tick that fell between calls would be charged to this one's first function.
            self.store.set_epoch_deadline(1);
        }
        match timer.bound(function.call_async(&mut self.store, params)).await {
            Ok((result,)) => Ok(result),
            Err(error) => Err(explain::trapped(self.store.data_mut(), &error, self.component)),
        }
    }

    fn find(&mut self, Export { kind, name }: Export) -> Option<ComponentExportIndex> {
        let exports = match self.exports.filter(|(last, _)| *last == kind) {
            Some((_, exports)) => exports,
            None => self.instance.get_export_index(&mut self.store, None, &interface(kind))?,
        };
        self.exports = Some((kind, exports));
        self.instance.get_export_index(&mut self.store, Some(&exports), name)
    }

    /// Calls a function that returns `result<R, string>`.
    pub(crate) async fn try_call<P, R>(&mut self, export: Export, params: P) -> Result<R, Failure>
    where
        P: ComponentNamedList + Lower,
        Result<R, String>: Lift + 'static,
    {
        let result = self.call::<P, Result<R, String>>(export, params).await?;
        result.map_err(|message| explain::returned(self.state(), &message))
    }
}

impl Timer {
    fn start(name: &'static str, state: &mut State) -> Self {
        let limit = Duration::from_millis(state.context.limits.call_timeout_ms);
        let excused_us = state.excused_us.clone();
        excused_us.store(0, Relaxed);
        state.timer.insert(Self { name, start: Instant::now(), limit, excused_us }).clone()
    }

    fn deadline(&self) -> Instant {
        self.start + self.limit + Duration::from_micros(self.excused_us.load(Relaxed))
    }

    fn failure(&self) -> wasmtime::Error {
        let message = format!("the plugin spent more than {:?} in `{}`", self.limit, self.name);
        let fix = "look for an endless loop, or raise `call_timeout` in the job file";
        wasmtime::Error::new(Failure::new(Code::TIMED_OUT, message).fix(fix))
    }

    /// Covers a guest that sleeps in WASI, or keeps the host busy, as well as one that spins.
    async fn bound<T>(
        &self,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let (mut call, mut alarm) = (pin!(call), None);
        std::future::poll_fn(|context| {
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            // The clock decides. The alarm only wakes, and a call that uses up the task's turn
            // would keep it from ever ringing.
            let deadline = self.deadline();
            let alarm = alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            alarm.as_mut().reset(deadline);
            if Instant::now() < deadline && alarm.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            Poll::Ready(Err(self.failure()))
        })
        .await
    }
}
