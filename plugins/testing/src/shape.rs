//! Processors that give records a chosen type or destination.

use crate::Configured;
use heddle::row::{Date, Decimal, Time, Timestamp};
use heddle::{Combiner, Context, Output, Processor, Raw, Record, Result, SideFile, Task};
use heddle::{bail, text};
use serde::Deserialize;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LookupConfig {
    file: Option<String>,
}

pub(crate) struct Lookup {
    entries: HashMap<String, String>,
    is_broadcast: Vec<bool>,
    looked_up: bool,
    out: Output,
}

impl Lookup {
    fn learn(&mut self, line: &str) -> Result {
        let (key, entry) = line.split_once('\t').context("an entry needs a tab")?;
        self.entries.insert(key.into(), entry.into());
        Ok(())
    }
}

impl Processor for Lookup {
    fn open(task: &Task) -> Result<Self> {
        let is_broadcast = task.inputs().iter().map(|port| port.route() == "broadcast").collect();
        let mut this =
            Self { entries: HashMap::new(), is_broadcast, looked_up: false, out: task.output() };
        if let Some(name) = heddle::config::<LookupConfig>()?.file {
            SideFile::open(&name)?.text()?.lines().try_for_each(|line| this.learn(line))?;
        }
        Ok(this)
    }

    fn record(&mut self, record: Record) -> Result {
        let line: &str = record.value()?;
        if !self.is_broadcast[record.input().index()] {
            self.looked_up = true;
            self.out.emit(line, self.entries.get(line).map_or("?", String::as_str));
            return Ok(());
        }
        if self.looked_up {
            bail!("a broadcast record came after another input's");
        }
        self.learn(line)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scatter {
    to: Option<u32>,
}

pub(crate) fn scatter(line: &[u8], Configured { config, out }: &mut Configured<Scatter>) -> Result {
    let partition = match config.to {
        Some(partition) => partition,
        None => {
            let number = text::parse_u64(text::words(line).next().unwrap_or_default())?;
            (number % u64::from(out.partitions())) as u32
        }
    };
    out.emit_to(partition, (), line);
    Ok(())
}

pub(crate) struct Spray {
    random: fastrand::Rng,
    partitions: u32,
    out: Output,
}

impl Processor for Spray {
    fn open(task: &Task) -> Result<Self> {
        // Without WASI the hasher's keys are fixed, and only the numbers tell attempts apart.
        let seed = RandomState::new().hash_one((task.index(), task.attempt()));
        let out = task.output();
        Ok(Self { random: fastrand::Rng::with_seed(seed), partitions: out.partitions(), out })
    }

    fn record(&mut self, record: Record) -> Result {
        let (key, value): (Raw, Raw) = (record.key()?, record.value()?);
        self.out.emit_to(self.random.u32(..self.partitions), key, value);
        Ok(())
    }
}

pub(crate) struct FanOut(HashMap<String, Output>);

impl Processor for FanOut {
    fn open(task: &Task) -> Result<Self> {
        let names = task.outputs().iter().map(|port| port.name());
        let outputs = names.map(|name| Ok((name.into(), task.output_named(name)?)));
        outputs.collect::<Result<_>>().map(Self)
    }

    fn record(&mut self, record: Record) -> Result {
        let [name, rest] = text::fields(record.value()?, b' ')?;
        self.0.get_mut(std::str::from_utf8(name)?).context("no such output")?.emit((), rest);
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TypedKeys {
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    U64,
    I64,
    F64,
    Text,
    Pair,
}

pub(crate) fn typed_keys(
    line: &[u8],
    Configured { config, out }: &mut Configured<TypedKeys>,
) -> Result {
    match config.kind {
        Kind::U64 => out.emit(text::parse_u64(line)?, ()),
        Kind::I64 => out.emit(text::parse_i64(line)?, ()),
        Kind::F64 => out.emit(text::parse_f64(line)?, ()),
        Kind::Text => out.emit(line, ()),
        Kind::Pair => {
            let [word, number] = text::fields(line, b' ')?;
            out.emit((word, text::parse_i64(number)?), ());
        }
    }
    Ok(())
}

pub(crate) fn typed_values(line: &[u8], out: &mut Output) -> Result {
    out.emit((), serde_json::from_slice::<serde_json::Value>(line)?);
    Ok(())
}

pub(crate) fn json_records(line: &[u8], out: &mut Output) -> Result {
    if line == b"scalars" {
        let stamps =
            ["2026-03-01T09:30:00Z", "2026-03-01T09:30:00.123456789", "1969-01-01T00:00:00.5Z"];
        let value = (
            Decimal("-12.50".into()),
            Time("09:30:00".into()),
            stamps.map(|it| Timestamp(it.into())),
        );
        out.emit(Date("2026-03-01".into()), value);
    } else {
        let [key, value]: [serde_json::Value; 2] = serde_json::from_slice(line)?;
        out.emit(Some(key), Some(value));
    }
    Ok(())
}

pub(crate) fn hex(key: Raw, value: Raw, out: &mut Output) -> Result {
    let shown = |cell: Raw| format!("{} {:02x?}", cell.encoding(), cell.bytes());
    out.emit(shown(key), shown(value));
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WordsConfig {
    memory: Option<usize>,
}

/// The SDK's own tests run natively, so only this reaches its `simd128` code.
pub(crate) struct Words(Combiner<u64>);

impl Processor for Words {
    fn open(task: &Task) -> Result<Self> {
        let WordsConfig { memory } = heddle::config()?;
        Ok(Self(task.combiner().with_memory(memory.unwrap_or(1 << 20))))
    }

    fn record(&mut self, record: Record) -> Result {
        let line: &[u8] = record.value()?;
        let pieces = line.split(|byte| matches!(byte, b'\t'..=b'\r' | b' '));
        assert!(text::words(line).eq(pieces.filter(|piece| !piece.is_empty())), "words");
        assert!(text::split(line, b',').eq(line.split(|&byte| byte == b',')), "split");
        for word in text::words(line) {
            let written = std::str::from_utf8(word).unwrap_or_default();
            assert_eq!(text::parse_u64(word).ok(), written.parse().ok());
            assert_eq!(text::parse_i64(word).ok(), written.parse().ok());
            self.0.add(word, 1);
        }
        Ok(())
    }
}
