//! The `pending` interface.

use super::invalid;
use super::task::serve;
use crate::state::State;
use heddle_proto::Failure;
use heddle_proto::stream::Wish;
use wasmtime::StoreContextMut;
use wasmtime::component::LinkerInstance;

/// An async task's records, as `wit/async.wit` describes. Ids come from the guest, unchecked.
pub trait Tries {
    fn enter(&mut self, id: u64) -> Result<(), Failure>;
    /// An error that is returned ends the attempt.
    fn complete(&mut self, id: u64, outcome: Result<(), Failure>) -> Result<(), Failure>;
    fn ask(&mut self, wish: Wish) -> Result<(), Failure>;
    fn separate_keys(&mut self) -> Result<(), Failure>;
    /// Returns whether a try is entered, and has taken the time as its own.
    fn saw_time(&mut self, time: i64) -> bool;
}

fn with_tries(
    mut store: StoreContextMut<'_, State>,
    work: impl FnOnce(&mut dyn Tries) -> Result<(), Failure>,
) -> wasmtime::Result<()> {
    serve(&mut store, |host, _| {
        let refusal = || invalid("only an async processor can call the `pending` interface");
        Ok(work(host.tries().ok_or_else(refusal)?)?)
    })
}

pub(super) fn define(mut pending: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    pending.func_wrap("enter", |store, (id,): (u64,)| with_tries(store, |it| it.enter(id)))?;
    pending.func_wrap("complete", |mut store, (id, outcome): (u64, Result<(), String>)| {
        let outcome = outcome.map_err(|text| crate::explain::returned(store.data_mut(), &text));
        match outcome {
            Err(failure) if store.data().testimony.is_absolved => Err(failure.into()),
            outcome => with_tries(store, |tries| tries.complete(id, outcome)),
        }
    })?;
    pending.func_wrap("ask", |store, (wish,): (String,)| {
        let wish = match &*wish {
            "commit" => Wish::Commit,
            "shutdown" => Wish::Shutdown,
            _ => return Err(invalid("the plugin asked for something that this Heddle cannot do")),
        };
        with_tries(store, |tries| tries.ask(wish))
    })?;
    pending.func_wrap("separate-keys", |store, ()| with_tries(store, |it| it.separate_keys()))
}
