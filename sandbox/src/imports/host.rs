//! The `host` interface.

use super::READ_BYTES;
use crate::limits::passed;
use crate::log::clip;
use crate::state::{Context, State};
use crate::tape::Raw;
use heddle_proto::limits;
use heddle_proto::status::Level;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use wasmtime::component::LinkerInstance;

pub(super) fn define(mut host: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    host.func_wrap("config", |store, ()| Ok((store.data().context.config.clone(),)))?;
    host.func_wrap("fact", |store, (name,): (String,)| {
        let found = store.data().context.facts.iter().find(|(known, _)| *known == name);
        Ok((found.map(|(_, value)| value.clone()),))
    })?;
    host.func_wrap("log", |store, (level, message): (u8, String)| {
        let levels = [Level::Debug, Level::Info, Level::Warning, Level::Error];
        store.data().log.line(levels[usize::from(level.min(3))], &message);
        Ok(())
    })?;
    host.func_wrap("count", |mut store, (name, amount): (String, i64)| {
        store.data().context.secrets.check_absent(name.as_bytes(), "the name of a counter")?;
        let counters = &mut store.data_mut().counters;
        if name.len() > limits::NAME_BYTES {
            return Err(passed("the plugin named a counter with more than 128 bytes"));
        }
        let total = counters.entry(name).or_default();
        *total = total.wrapping_add(amount);
        if counters.len() > limits::COUNTERS {
            return Err(passed("the plugin made more than 256 counters"));
        }
        Ok(())
    })?;
    host.func_wrap("observe", |mut store, (name, numbers): (String, Vec<i64>)| {
        store.data().context.secrets.check_absent(name.as_bytes(), "the name of an accumulator")?;
        let accumulators = &mut store.data_mut().accumulators;
        if name.len() > limits::NAME_BYTES {
            return Err(passed("the plugin named an accumulator with more than 128 bytes"));
        }
        let accumulator = accumulators.entry(name).or_default();
        numbers.into_iter().for_each(|number| accumulator.observe(number));
        if accumulators.len() > limits::ACCUMULATORS {
            return Err(passed("the plugin made more than 64 accumulators"));
        }
        Ok(())
    })?;
    host.func_wrap("side-file-size", |store, (name,): (String,)| {
        let Context { side_files, tape, .. } = &store.data().context;
        tape.ask(("side-file-size", &name), || {
            let metadata = side_files.get(&name).map(|path| path.metadata()).transpose()?;
            Ok((metadata.map(|metadata| metadata.len()),))
        })
    })?;
    host.func_wrap("read-side-file", |store, (name, offset, length): (String, u64, u32)| {
        let (Context { side_files, tape, .. }, shown) = (&store.data().context, clip(&name));
        let bytes =
            tape.ask(("read-side-file", &name, offset, length), || match side_files.get(&name) {
                Some(path) => read(path, offset, length)
                    .map(Raw)
                    .map_err(|error| format!("cannot read the side file `{shown}`: {error}")),
                None if tape.is_playing() => {
                    Err(format!("the bundle lacks this part of `{shown}`"))
                }
                None => {
                    Err(format!("the job file lists no side file named `{shown}` under `files`"))
                }
            });
        Ok((bytes.map(|Raw(bytes)| bytes),))
    })?;
    host.func_wrap("secret", |store, (name,): (String,)| {
        Ok((store.data().context.secrets.tell(&name),))
    })?;
    host.func_wrap("panicked", |mut store, (message,): (String,)| {
        store.data_mut().panic = Some(clip(&message).to_owned());
        Ok(())
    })?;
    host.func_wrap("mark-fatal", |mut store, ()| {
        store.data_mut().fatal = true;
        Ok(())
    })
}

fn read(path: &Path, offset: u64, length: u32) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length.min(READ_BYTES).into()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
