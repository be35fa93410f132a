//! Guests whose failures have more to them than a record's bytes.
//!
//! `touchy` passes records on, after doing as `how` in its config says:
//! - `early`: panics at an event time below 4;
//! - `shut`: panics unless the last of the lines `open` and `shut` was `open`;
//! - `hoard`: keeps 1 MiB;
//! - `merge`: adds 1 to a `u8` in a `Combiner`, with the value as the key;
//! - `clock`: notes the time of a line `TIME VALUE`, and then tastes the value as `picky` does;
//! - `text`: reads the value as text;
//! - or makes a mistake that any record would meet: `config`, `secret`, `file`, `number`, `pair`,
//!   `row`, `time`, `host`, `unwrapped` or `reworded`. `touchy_async` makes only these.
//!
//! `adder` tastes what follows each value's last comma, and passes the record on. At `close` it
//! emits how many it has counted. `group_adder` counts a key's values before it tastes them, and
//! emits only that total.

use crate::poison::taste;
use heddle::{AsyncProcessor, AsyncRecord, Combiner, Context, Error, FromTask, Group, Output};
use heddle::{Processor, Raw, Record, Result, Row, Secret, SideFile, StreamProcessor, Task};
use heddle::{http, text};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Config {
    how: String,
}

fn blunder(how: &str, value: Raw, time: Result<i64>) -> Result {
    match how {
        "config" => heddle::config::<Vec<u8>>().map(drop),
        "secret" => Secret::named("UNLISTED").map(drop),
        "file" => SideFile::open("unlisted").map(drop),
        "number" => value.decode::<u64>().map(drop).context("no number"),
        "pair" => value.decode::<(u64, u64)>().map(drop),
        "row" => value.decode::<Row<serde_json::Value>>().map(drop),
        "time" => time.map(drop),
        "host" => Ok(http::Request::new("GET", "http://127.0.0.1:1/").send().wait().map(drop)?),
        "unwrapped" => taste(Secret::named("UNLISTED").unwrap().expose().as_bytes(), || {}),
        "reworded" => Secret::named("UNLISTED").map(drop).map_err(Error::new),
        _ => value.decode::<&str>().map(drop),
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Touchy {
    is_open: bool,
    #[serde(skip)]
    hoard: Vec<Vec<u8>>,
}

pub(crate) struct Tools(Config, Combiner<u8>, Output);

impl FromTask for Tools {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self(heddle::config()?, task.combiner(), task.output()))
    }
}

impl StreamProcessor for Touchy {
    type Tools = Tools;

    fn record(&mut self, record: Record, Tools(config, counts, out): &mut Tools) -> Result {
        let (key, value): (Raw, Raw) = (record.key()?, record.value()?);
        match (&*config.how, value.bytes()) {
            ("early", _) => assert!(record.time()? >= 4, "it is too early"),
            ("shut", line @ (b"open" | b"shut")) => self.is_open = line == b"open",
            ("shut", _) => assert!(self.is_open, "it is shut"),
            ("hoard", _) => self.hoard.push(vec![1; 1 << 20]),
            ("merge", line) => counts.add(line, 1),
            ("clock", line) => {
                let [time, rest] = text::fields(line, b' ')?;
                let time = text::parse_i64(time)?;
                heddle::saw_time(time);
                return taste(rest, || out.emit_at(time, rest, 1_u64));
            }
            (how, _) => blunder(how, value, record.time())?,
        }
        out.emit(key, value);
        Ok(())
    }
}

pub(crate) struct TouchyAsync(Config);

impl AsyncProcessor for TouchyAsync {
    fn open(_: &Task) -> Result<Self> {
        heddle::config().map(Self)
    }

    async fn record(&self, record: &AsyncRecord) -> Result {
        blunder(&self.0.how, record.value()?, record.time())
    }
}

pub(crate) struct Adder(u64, Output);

impl Processor for Adder {
    fn open(task: &Task) -> Result<Self> {
        Ok(Self(0, task.output()))
    }

    fn record(&mut self, record: Record) -> Result {
        let (key, value): (Raw, &[u8]) = (record.key()?, record.value()?);
        let last = value.rsplit(|&byte| byte == b',').next().unwrap_or_default();
        taste(last, || self.1.emit(key, value))?;
        self.0 += 1;
        Ok(())
    }

    fn close(&mut self) -> Result {
        self.1.emit("total", self.0.to_string());
        Ok(())
    }
}

pub(crate) struct GroupAdder(Adder);

impl Processor for GroupAdder {
    const GROUPED: bool = true;

    fn open(task: &Task) -> Result<Self> {
        Adder::open(task).map(Self)
    }

    fn group(&mut self, group: Group) -> Result {
        let values: Vec<String> = group.values().collect();
        self.0.0 += values.len() as u64;
        let mut lasts = values.iter().filter_map(|value| value.rsplit(',').next());
        lasts.try_for_each(|last| taste(last.as_bytes(), || {}))
    }

    fn close(&mut self) -> Result {
        self.0.close()
    }
}
