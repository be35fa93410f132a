//! The `state` and `timers` interfaces.

use super::invalid;
use super::streams::processing_time;
use super::task::{serve, serve_taped};
use crate::limits::{STATE_CALL_ENTRIES, TIMERS_PER_CALL, passed};
use crate::state::State;
use crate::wire::{Due, Entries, GuestColumn};
use heddle_proto::Failure;
use heddle_proto::batch::{Column, Encoding, Malformed};
use heddle_state::{Clock, Table, TaskState};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::StoreContextMut;
use wasmtime::component::{LinkerInstance, WasmList};

type Store<'a> = StoreContextMut<'a, State>;
type Timers = (u8, GuestColumn, GuestColumn, WasmList<i64>);

pub(super) fn define_state(mut state: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    type Shape = (String, String, u8, u8, u8);
    state.func_wrap("open", |mut store, (name, kind, keys, subkeys, values): Shape| {
        let encoding = |code| Encoding::from_code(code).map_err(malformed);
        let (keys, subkeys, values) = (encoding(keys)?, encoding(subkeys)?, encoding(values)?);
        let table = Table { name: name.clone(), kind, keys, subkeys, values };
        let opened = serve(&mut store, |host, _| Ok(host.stream().state.open(table)?))?;
        store.data_mut().tables.extend(opened.as_ref().map(|&number| (number, name)));
        Ok((opened,))
    })?;
    state.func_wrap("is-empty", |store, (table,): (u32,)| {
        with(store, |state, store| ask(store, table, "is-empty", || Ok((state.is_empty(table)?,))))
    })?;
    state.func_wrap("get", |store, (table, keys, subkeys): (u32, GuestColumn, GuestColumn)| {
        with(store, |state, store| {
            let (keys, subkeys) = (column(&keys, store)?, column(&subkeys, store)?);
            let question = ("get", keys.data(), keys.ends(), subkeys.data(), subkeys.ends());
            ask(store, table, question, || {
                Ok((Entries::from(state.get(table, keys, subkeys, processing_time())?),))
            })
        })
    })?;
    type Scan = (u32, WasmList<u8>, WasmList<u8>, u32);
    state.func_wrap("scan", |store, (table, key, start, limit): Scan| {
        with(store, |state, store| {
            let (key, start) = (key.as_le_slice(store), start.as_le_slice(store));
            ask(store, table, ("scan", key, start, limit), || {
                Ok((Entries::from(state.scan(table, key, start, limit, processing_time())?),))
            })
        })
    })?;
    type Put = (u32, GuestColumn, GuestColumn, GuestColumn, WasmList<i64>);
    state.func_wrap("put", |store, (table, keys, subkeys, values, expires_at): Put| {
        with(store, |state, store| {
            let (keys, subkeys) = (column(&keys, store)?, column(&subkeys, store)?);
            let (values, expires_at) = (column(&values, store)?, expires_at.as_le_slice(store));
            Ok(state.put(table, keys, subkeys, values, expires_at, processing_time())?)
        })
    })?;
    state.func_wrap("clear", |store, (table, keys): (u32, GuestColumn)| {
        with(store, |state, store| Ok(state.clear(table, column(&keys, store)?)?))
    })
}

pub(super) fn define_timers(mut timers: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    timers.func_wrap("set", |mut store, given: Timers| {
        let set = &mut store.data_mut().spent.timers;
        *set += given.3.len();
        if *set > TIMERS_PER_CALL {
            return Err(passed("the plugin set more than 4,194,304 timers in one call"));
        }
        change(store, given, TaskState::set_timers)
    })?;
    timers.func_wrap("cancel", |store, given| change(store, given, TaskState::cancel_timers))?;
    timers.func_wrap("take-due", |mut store, (clock, until, limit): (u8, i64, u32)| {
        let (question, limit) = (("take-due", clock), limit.min(STATE_CALL_ENTRIES as u32));
        let (count, due) = serve_taped(&mut store, question, |host| {
            let due = host.stream().state.take_due(Clock::from_code(clock)?, until, limit)?;
            Ok((due.times.len(), Due::from(due)))
        })?;
        let set = &mut store.data_mut().spent.timers;
        *set = set.saturating_sub(count);
        Ok((due,))
    })
}

fn change(
    store: Store<'_>,
    (clock, keys, tags, times): Timers,
    change: impl Fn(&mut TaskState, Clock, Column<'_>, Column<'_>, &[i64]) -> Result<(), Failure>,
) -> wasmtime::Result<()> {
    with(store, |state, store| {
        let (keys, tags) = (column(&keys, store)?, column(&tags, store)?);
        Ok(change(state, Clock::from_code(clock)?, keys, tags, times.as_le_slice(store))?)
    })
}

fn ask<T: Serialize + DeserializeOwned>(
    store: &Store<'_>,
    table: u32,
    question: impl Serialize,
    live: impl FnOnce() -> wasmtime::Result<T>,
) -> wasmtime::Result<T> {
    let State { context, tables, .. } = store.data();
    context.tape.ask((tables.get(&table), question), live)
}

fn with<T>(
    mut store: Store<'_>,
    work: impl FnOnce(&mut TaskState, &Store<'_>) -> wasmtime::Result<T>,
) -> wasmtime::Result<T> {
    serve(&mut store, |host, store| work(&mut host.stream().state, store))
}

fn column<'a>(given: &GuestColumn, store: &'a Store<'_>) -> wasmtime::Result<Column<'a>> {
    let column = given.check(store).map_err(malformed)?;
    if column.len() > STATE_CALL_ENTRIES {
        return Err(passed("the plugin gave more than 1,048,576 keys of state or timers at once"));
    }
    Ok(column)
}

fn malformed(cause: Malformed) -> wasmtime::Error {
    invalid(format!("the plugin gave its state a malformed column: {cause}"))
}
