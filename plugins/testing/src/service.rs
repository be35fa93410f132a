//! Guests that wait, and that call services.
//!
//! - The async processor `steps` does what the words of each value say, in order:
//!   - `sleep:MS` waits, and `hang:N` waits for ever in the value's first N tries;
//!   - `get:PATH` asks the service at `url`, with the secret that `token` names, and emits the body;
//!     `try:PATH` emits the status or the kind of failure instead;
//!   - `fail:N` fails the value's first N tries, and `fatal` fails for good;
//!   - `count` adds 1 to the key's state around a wait, and emits the sum (with `keyed = true`);
//!   - `timer:MS` sets a processing-time timer, which emits `timer`; `at:TIME` emits at that time;
//!   - `commit` and `shutdown` ask for those;
//!   - any other word is emitted.
//!
//!   It emits with the record's key. `window` emits `window`. With `framed = true`, `open` and `close`
//!   emit their names. It panics if one of them, or a timer, overlaps a record, or two records of a
//!   key do. The accumulator `pending` has how many were pending as each began.
//! - `fetch` is an initializer that makes a split of each line of `url/splits`, and a committer that
//!   posts the number of records to `url/commit`. Both send the secret that `token` names.
//! - `leak` is an initializer that does `how` with the secret `TOKEN`: `log`, `error`, `panic`,
//!   `split` or `counter`.
//! - `describe` emits each Kafka message as a line, and `rewrite` passes it on with one more header.

use heddle::kafka::Message;
use heddle::{Accumulator, AsyncProcessor, AsyncRecord, Clock, Committer, Context, Destination};
use heddle::{Error, Output, Raw, RecordState, Result, Secret, Source, Split, StagedFile, Task};
use heddle::{Timer, Timers, bail, http};
use serde::Deserialize;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    url: String,
    token: Option<String>,
    keyed: bool,
    framed: bool,
}

impl Config {
    fn request(&self, method: &str, path: &str) -> Result<http::Request> {
        let request = http::Request::new(method, format!("{}/{path}", self.url));
        Ok(match &self.token {
            Some(name) => request.bearer(&Secret::named(name)?),
            None => request,
        })
    }
}

pub(crate) struct Steps {
    config: Config,
    out: Output,
    counts: Option<RecordState<u64>>,
    timers: RefCell<Timers>,
    tries: RefCell<HashMap<String, u64>>,
    /// The keys of the pending records.
    pending: RefCell<Vec<Vec<u8>>>,
}

struct Pending<'a>(&'a Steps, &'a [u8]);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut pending = self.0.pending.borrow_mut();
        let at = pending.iter().position(|key| key == self.1).expect("it was added");
        pending.swap_remove(at);
    }
}

impl Steps {
    fn announce(&mut self, what: &str) {
        assert!(self.pending.get_mut().is_empty(), "`{what}` overlaps a record");
        self.out.emit((), what);
    }

    fn is_among_first(&self, count: u64, value: &str) -> bool {
        let mut tries = self.tries.borrow_mut();
        let tries = tries.entry(value.into()).or_default();
        *tries += 1;
        *tries <= count
    }

    async fn step(&self, word: &str, record: &AsyncRecord) -> Result {
        let (key, value): (Raw, &str) = (record.key()?, record.value()?);
        let sleep = |ms| heddle::sleep(Duration::from_millis(ms));
        match word.split_once(':').unwrap_or((word, "")) {
            ("sleep", ms) => sleep(ms.parse()?).await,
            ("hang", count) if self.is_among_first(count.parse()?, value) => sleep(u64::MAX).await,
            ("fail", count) if self.is_among_first(count.parse()?, value) => {
                bail!("failing as asked")
            }
            ("hang" | "fail", _) => {}
            ("fatal", _) => return Err(Error::fatal("failing for good")),
            ("get", path) => {
                let response = self.config.request("GET", path)?.send().await?;
                record.emit(key, response.success()?.body());
            }
            ("try", path) => match self.config.request("GET", path)?.send().await {
                Ok(response) => record.emit(key, response.status().to_string()),
                Err(error) => record.emit(key, error.kind()),
            },
            ("count", _) => {
                let counts = self.counts.as_ref().context("set `keyed`")?;
                let before = counts.get(record)?.unwrap_or(0);
                sleep(1).await;
                counts.set(record, before + 1);
                record.emit(key, counts.get(record)?.unwrap_or(0).to_string());
            }
            ("timer", ms) => {
                let time = heddle::now() + ms.parse::<i64>()?;
                self.timers.borrow_mut().set(Clock::Processing, key, time, &[])?;
            }
            ("at", time) => record.emit_at(time.parse()?, "k", 1),
            ("commit", _) => heddle::request_commit(),
            ("shutdown", _) => heddle::request_shutdown(),
            _ => record.emit(key, word),
        }
        Ok(())
    }
}

impl AsyncProcessor for Steps {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let config: Config = heddle::config()?;
        let counts = config.keyed.then(|| task.record_state("counts")).transpose()?;
        let (out, timers) = (task.output(), task.timers().into());
        let mut steps = Self {
            config,
            out,
            counts,
            timers,
            tries: RefCell::default(),
            pending: RefCell::default(),
        };
        steps.config.framed.then(|| steps.announce("open"));
        Ok(steps)
    }

    async fn record(&self, record: &AsyncRecord) -> Result {
        let key = record.key::<Raw>()?.bytes();
        let is_busy = self.pending.borrow().iter().any(|other| other == key);
        assert!(!(is_busy && self.config.keyed), "two records of a key overlap");
        self.pending.borrow_mut().push(key.into());
        let _pending = Pending(self, key);
        Accumulator::new("pending").observe(self.pending.borrow().len() as i64);
        for word in record.value::<&str>()?.split_whitespace() {
            self.step(word, record).await?;
        }
        Ok(())
    }

    fn window(&mut self) -> Result {
        self.announce("window");
        Ok(())
    }

    fn timer(&mut self, _: Timer<'_>) -> Result {
        self.announce("timer");
        Ok(())
    }

    fn close(&mut self) -> Result {
        self.config.framed.then(|| self.announce("close"));
        Ok(())
    }
}

/// Emits the first word of each line as the key of the rest.
pub(crate) fn first_word(line: &str, out: &mut Output) -> Result {
    let (key, rest) = line.split_once(' ').context("the line has one word")?;
    out.emit(key, rest);
    Ok(())
}

pub(crate) fn fetch_splits(source: &mut Source) -> Result {
    let response =
        heddle::config::<Config>()?.request("GET", "splits")?.send().wait()?.success()?;
    source.add_task(response.text()?.lines().map(|line| Split::opaque(line, line)));
    Ok(())
}

pub(crate) struct Report;

impl Committer for Report {
    type Prepared = u64;

    fn setup(_: &Destination) -> Result {
        Ok(())
    }

    fn prepare(_: &Destination, files: &[StagedFile]) -> Result<u64> {
        Ok(files.iter().map(StagedFile::records).sum())
    }

    fn commit(output: &Destination, _: &[StagedFile], records: u64) -> Result {
        let request = heddle::config::<Config>()?.request("POST", "commit")?;
        request.json(&[records])?.send().wait()?.success()?;
        Self::abort(output)
    }
}

pub(crate) fn leak(source: &mut Source) -> Result {
    #[derive(Deserialize)]
    struct Leak {
        how: String,
    }
    let secret = Secret::named("TOKEN")?;
    let text = format!("it is {}!", secret.expose());
    match &*heddle::config::<Leak>()?.how {
        "log" => heddle::warn!("{text}"),
        "error" => bail!("{text}"),
        "panic" => panic!("{text}"),
        "split" => source.add_task([Split::opaque("label", text)]),
        _ => heddle::count(&text, 1),
    }
    Ok(())
}

pub(crate) fn describe(message: Message, out: &mut Output) -> Result {
    let shown =
        |bytes: Option<&[u8]>| bytes.map_or("null".into(), |it| format!("'{}'", it.escape_ascii()));
    let Message { topic, partition, offset, timestamp, key, value, headers, .. } = message;
    let headers = headers.iter().map(|(name, value)| format!(" {name}={}", shown(*value)));
    let (time, headers) = (timestamp.unwrap_or(-1), headers.collect::<String>());
    out.emit(
        (),
        format!("{topic}/{partition}@{offset} {time} {} {}{headers}", shown(key), shown(value)),
    );
    Ok(())
}

pub(crate) fn rewrite(mut message: Message, out: &mut Output) -> Result {
    message.headers.push(("via", Some(b"heddle")));
    out.emit((), message);
    Ok(())
}
