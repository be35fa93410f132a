//! The `failures` interface.

use crate::limits::{REJECTION_BYTES, passed};
use crate::log::clip;
use crate::state::State;
use wasmtime::component::LinkerInstance;

/// A record that the guest has passed over.
pub struct Rejection {
    pub index: usize,
    pub message: String,
    pub traceback: Option<String>,
}

/// What the guest has said of failures during the present call into it.
#[derive(Default)]
pub(crate) struct Testimony {
    /// How many of the call's records may be rejected.
    pub rejectable: usize,
    pub rejected: Vec<Rejection>,
    rejected_bytes: usize,
    pub blamed: Option<usize>,
    /// No record is at fault.
    pub is_absolved: bool,
    pub traceback: Option<String>,
}

impl Testimony {
    pub(crate) fn about(rejectable: usize) -> Self {
        Self { rejectable, ..Self::default() }
    }
}

pub(super) fn define(mut failures: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    failures.func_wrap("blame", |mut store, (index,): (u32,)| {
        store.data_mut().testimony.blamed = Some(index as usize);
        Ok(())
    })?;
    failures.func_wrap("absolve", |mut store, ()| {
        store.data_mut().testimony.is_absolved = true;
        Ok(())
    })?;
    failures.func_wrap("ungroup", |mut store, ()| {
        let state = store.data_mut();
        (state.is_ungrouped, state.testimony.rejectable) = (true, 0);
        Ok(())
    })?;
    failures.func_wrap("traceback", |mut store, (text,): (String,)| {
        store.data_mut().testimony.traceback = (!text.is_empty()).then(|| clip(&text).into());
        Ok(())
    })?;
    failures.func_wrap("reject", |mut store, (index, message): (u32, String)| {
        let (State { testimony, context, .. }, index) = (store.data_mut(), index as usize);
        let first = testimony.rejected.last().map_or(0, |last| last.index + 1);
        if !context.has_dead_letters || !(first..testimony.rejectable).contains(&index) {
            return Ok((false,));
        }
        let (message, traceback) = (clip(&message).to_owned(), testimony.traceback.take());
        testimony.rejected_bytes += message.len() + traceback.as_ref().map_or(0, String::len);
        if testimony.rejected_bytes > REJECTION_BYTES {
            return Err(passed("the plugin rejected records with over 64 MiB of messages at once"));
        }
        testimony.rejected.push(Rejection { index, message, traceback });
        Ok((true,))
    })
}
