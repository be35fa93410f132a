//! One live guest: calls into it under a time limit, and says why one failed.

use crate::compile::bad_plugin;
use crate::log::clip;
use crate::state::{Spent, State};
use crate::{Plugin, limits};
use heddle_proto::{Code, Failure};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use tokio::time::Instant;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower};
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};

pub(crate) struct Instance {
    store: Store<State>,
    instance: wasmtime::component::Instance,
    timer: Timer,
}

struct Timer {
    limit: Duration,
    excused_us: Arc<AtomicU64>,
}

/// A function that a plugin exports.
pub(crate) struct Export {
    pub name: &'static str,
    pub index: ComponentExportIndex,
}

impl Instance {
    pub(crate) async fn new(plugin: &Plugin, state: State) -> Result<Self, Failure> {
        let limit = Duration::from_millis(state.context.limits.call_timeout_ms);
        let timer = Timer { limit, excused_us: state.excused_us.clone() };
        let call_bytes = state.call_bytes as usize;
        let mut store = Store::new(plugin.pre().engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(call_bytes);
        store.set_max_component_handles(limits::HANDLES);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets timers fire, which the time limit depends on.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        match timer.bound("start-up", plugin.pre().instantiate_async(&mut store)).await {
            Ok(instance) => Ok(Self { store, instance, timer }),
            Err(error) => Err(explain(store.data_mut(), &error)),
        }
    }

    pub(crate) fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub(crate) async fn call<P, R>(&mut self, export: &Export, params: P) -> Result<R, Failure>
    where
        P: ComponentNamedList + Lower,
        R: Lift + 'static,
    {
        let name = export.name;
        let function = (self.instance.get_typed_func::<P, (R,)>(&mut self.store, &export.index))
            .map_err(|error| bad_plugin(format!("its `{name}` has the wrong type: {error:#}")))?;
        self.state().spent = Spent::default();
        match self.timer.bound(name, function.call_async(&mut self.store, params)).await {
            Ok((result,)) => Ok(result),
            Err(error) => Err(explain(self.state(), &error)),
        }
    }

    /// Calls a function that returns `result<R, string>`.
    pub(crate) async fn try_call<P, R>(&mut self, export: &Export, params: P) -> Result<R, Failure>
    where
        P: ComponentNamedList + Lower,
        Result<R, String>: Lift + 'static,
    {
        self.call::<P, Result<R, String>>(export, params).await?.map_err(|message| Failure {
            fatal: self.state().fatal,
            ..Failure::new(Code::PLUGIN_FAILED, clip(&message))
        })
    }
}

impl Timer {
    /// Covers a guest that sleeps in WASI, or keeps the host busy, as well as one that spins.
    async fn bound<T>(
        &self,
        name: &str,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        self.excused_us.store(0, Relaxed);
        let start = Instant::now();
        let (mut call, mut alarm) = (pin!(call), None);
        std::future::poll_fn(|context| {
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            // The clock decides. The alarm only wakes, and a call that uses up the task's turn
            // would keep it from ever ringing.
            let deadline =
                start + self.limit + Duration::from_micros(self.excused_us.load(Relaxed));
            let alarm = alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            alarm.as_mut().reset(deadline);
            if Instant::now() < deadline && alarm.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            let message = format!("the plugin spent more than {:?} in `{name}`", self.limit);
            let fix = "look for an endless loop, or raise `call_timeout` in the job file";
            Poll::Ready(Err(wasmtime::Error::new(Failure::new(Code::TIMED_OUT, message).fix(fix))))
        })
        .await
    }
}

fn explain(state: &mut State, error: &wasmtime::Error) -> Failure {
    let mut failure = if let Some(failure) = error.downcast_ref::<Failure>() {
        failure.clone()
    } else if let Some(failure) = limits::recognise(error, state.call_bytes) {
        failure
    } else if let Some(message) = state.panic.take() {
        Failure::new(Code::PLUGIN_PANICKED, format!("the plugin panicked: {message}"))
    } else if let Some(trap) = error.downcast_ref::<Trap>() {
        let limit = if *trap == Trap::StackOverflow { "; the limit is 1 MiB" } else { "" };
        let failure =
            Failure::new(Code::PLUGIN_PANICKED, format!("the plugin stopped: {trap}{limit}"));
        let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
        let mut functions: Vec<_> = frames.iter().filter_map(|frame| frame.func_name()).collect();
        functions.dedup();
        functions.into_iter().take(4).fold(failure, |failure, function| {
            failure.within(format!("function {}", &function[..function.floor_char_boundary(200)]))
        })
    } else {
        let cause = error.root_cause().to_string();
        Failure::new(Code::BROKEN_CONTRACT, format!("the plugin was stopped: {}", clip(&cause)))
    };
    failure.fatal |= state.fatal;
    failure
}
