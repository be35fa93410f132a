//! Guests that cannot stand certain records.
//!
//! A value, or a group's key, fails them if it starts with `poison-` and one of:
//! - `error` or `fatal`: an error, before anything is emitted;
//! - `late`: an error, after the record has been emitted;
//! - `panic`; `trap`, which tells the host nothing; or `spin`.
//!
//! `picky` passes records on, and prints each that starts with `say`. `picky_count` is grouped, and
//! emits each key with its number of values. `picky_async` passes records on after a wait.
//! `moody` counts its records in keyed state, and at `poison-panic` panics with that count, the
//! time, a random number, the side file `notes` and the secret `TOKEN`.

use heddle::{AsyncProcessor, AsyncRecord, Error, Output, Processor, Raw, Record, Result};
use heddle::{Secret, SideFile, Task, ValueState, Values, bail};
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

/// Changing these bytes in the component mends it.
static POISON: &[u8] = b"poison-\0";

pub(crate) fn taste(text: &[u8], emit: impl FnOnce()) -> Result {
    let Some(how) = text.strip_prefix(&black_box(POISON)[..7]) else {
        emit();
        return Ok(());
    };
    match how.split(|&byte| byte == b' ').next().unwrap_or_default() {
        b"error" => bail!("it tastes bad"),
        b"fatal" => Err(Error::fatal("it tastes awful")),
        b"late" => {
            emit();
            bail!("it leaves a bad taste")
        }
        b"panic" => panic!("it is poison"),
        b"spin" => loop {
            black_box(());
        },
        _ => std::process::abort(),
    }
}

pub(crate) struct Picky(Output);

impl Processor for Picky {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        Ok(Self(task.output()))
    }

    fn record(&mut self, record: Record) -> Result {
        let (key, value): (Raw, Raw) = (record.key()?, record.value()?);
        if value.bytes().starts_with(b"say") {
            println!("{}", String::from_utf8_lossy(value.bytes()));
        }
        taste(value.bytes(), || self.0.emit(key, value))
    }
}

pub(crate) fn count(key: &[u8], values: Values<String>, out: &mut Output) -> Result {
    let count = values.count() as u64;
    taste(key, || out.emit(key, count))
}

pub(crate) struct PickyAsync;

impl AsyncProcessor for PickyAsync {
    fn open(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    async fn record(&self, record: &AsyncRecord) -> Result {
        heddle::sleep(Duration::from_millis(1)).await;
        let value: &[u8] = record.value()?;
        taste(value, || record.emit((), value))
    }
}

pub(crate) struct Moody {
    seen: ValueState<u64>,
    notes: String,
    token: Secret,
}

impl Processor for Moody {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let (notes, token) = (SideFile::open("notes")?.text()?, Secret::named("TOKEN")?);
        Ok(Self { seen: task.value_state("seen")?, notes, token })
    }

    fn record(&mut self, record: Record) -> Result {
        let seen = self.seen.update("all", |seen| std::mem::replace(seen, *seen + 1))?;
        if record.value::<&[u8]>()? == b"poison-panic" {
            let (now, dice) = (UNIX_EPOCH.elapsed()?.as_nanos(), RandomState::new().hash_one(0));
            let Self { notes, token, .. } = self;
            panic!("after {seen}, {notes}, at {now}, rolled {dice}, with {}", token.expose());
        }
        Ok(())
    }
}
