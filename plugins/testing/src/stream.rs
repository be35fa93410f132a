//! Guests for streaming jobs.

use crate::Configured;
use heddle::{Accumulator, Clock, Context, FromTask, ListState, MapState, Output, Raw, Reading};
use heddle::{Record, Result, Source, Split, StreamProcessor, Task, Timer, Timers, ValueState};
use heddle::{Window, WindowProcessor, Windows, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

const NUMBERS_PER_CALL: u64 = 4_096;

fn micros() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SplitsConfig {
    splits: u64,
}

/// Lists `splits` splits for the processor `numbers`.
pub(crate) fn number_splits(source: &mut Source) -> Result {
    let SplitsConfig { splits } = heddle::config()?;
    for index in 0..splits {
        source.add_task([Split::opaque(format!("numbers {index}"), format!("{index} {splits}"))]);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NumbersConfig {
    /// Of all splits together. Without one they never end.
    count: Option<u64>,
    /// The key of the number N is N modulo this.
    keys: u64,
    /// How many numbers a second, of all splits together. The first `burst` come at once.
    rate: Option<u64>,
    #[serde(default)]
    burst: u64,
    /// The value is not the number, but the microsecond at which the record was due.
    #[serde(default)]
    stamped: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Position {
    emitted: u64,
    paced_since_us: Option<u64>,
}

/// Emits the numbers from 0, each with itself as its event time. The splits take turns.
pub(crate) fn numbers(
    split: &[u8],
    at: &mut Position,
    task: &mut Configured<NumbersConfig>,
) -> Result<Reading> {
    let [index, splits] = text::fields(split, b' ')?.map(text::parse_u64);
    let (index, splits, now_us) = (index?, splits?, micros());
    let NumbersConfig { count, keys, rate, burst, stamped } = task.config;
    for _ in 0..NUMBERS_PER_CALL {
        let number = at.emitted * splits + index;
        if count.is_some_and(|count| number >= count) {
            return Ok(Reading::Done);
        }
        let due_us = rate.filter(|_| number >= burst).map_or(now_us, |rate| {
            *at.paced_since_us.get_or_insert(now_us) + (number - burst) * 1_000_000 / rate
        });
        if due_us > now_us {
            return Ok(Reading::Wait(Duration::from_micros(due_us - now_us)));
        }
        task.out.emit_at(number as i64, number % keys, if stamped { due_us } else { number });
        at.emitted += 1;
    }
    Ok(Reading::More)
}

/// Emits a line `TIME KEY NUMBER` with that time and key.
pub(crate) fn stamp(line: &[u8], out: &mut Output) -> Result {
    let [time, key, number] = text::fields(line, b' ')?;
    out.emit_at(text::parse_i64(time)?, key, text::parse_u64(number)?);
    Ok(())
}

/// For each record, emits its key and how many records that has had. It keeps the key's `count`, its
/// `numbers` as a list, and how many of them are odd and even in the map `parity`. It observes each
/// in the accumulator `numbers`. At its end it logs `task saw N records`, from its own field.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    records: u64,
}

pub(crate) struct TallyTools {
    count: ValueState<u64>,
    numbers: ListState<u64>,
    parity: MapState<String, u64>,
    observed: Accumulator,
    out: Output,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TallyConfig {
    expire_ms: Option<u64>,
}

impl FromTask for TallyTools {
    fn from_task(task: &Task) -> Result<Self> {
        let TallyConfig { expire_ms } = heddle::config()?;
        let lifetime = expire_ms.map_or(Duration::MAX, Duration::from_millis);
        Ok(Self {
            count: task.value_state("count")?.expiring(lifetime),
            numbers: task.list_state("numbers")?.expiring(lifetime),
            parity: task.map_state("parity")?.expiring(lifetime),
            observed: Accumulator::new("numbers"),
            out: task.output(),
        })
    }
}

impl StreamProcessor for Tally {
    type Tools = TallyTools;

    fn record(&mut self, record: Record, tools: &mut TallyTools) -> Result {
        let (key, number): (Raw, u64) = (record.key()?, record.value()?);
        self.records += 1;
        let count = tools.count.update(key, |count| {
            *count += 1;
            *count
        })?;
        tools.numbers.push(key, number)?;
        let parity = if number % 2 == 0 { "even" } else { "odd" };
        tools.parity.update(key, &parity.to_owned(), |count| *count += 1)?;
        tools.observed.observe(number as i64);
        tools.out.emit(key, count);
        Ok(())
    }

    fn close(&mut self, _: &mut TallyTools) -> Result {
        heddle::info!("task saw {} records", self.records);
        Ok(())
    }

    fn rescale(saved: Vec<Self>, task: &Task) -> Result<Self> {
        let own = saved.iter().skip(task.index() as usize).step_by(task.parallelism() as usize);
        Ok(Self { records: own.map(|tally| tally.records).sum() })
    }
}

/// A later version of `tally`, which keeps its `count` as text and emits it after a `#`. With `fails`
/// it fails at its first record.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Recount(u64);

pub(crate) struct RecountTools(ValueState<String>, Configured<RecountConfig>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RecountConfig {
    #[serde(default)]
    fails: bool,
}

impl FromTask for RecountTools {
    fn from_task(task: &Task) -> Result<Self> {
        let count = task.value_state("count")?.version(1, |it| Ok(it.read::<u64>()?.to_string()));
        Ok(Self(count, Configured::from_task(task)?))
    }
}

impl StreamProcessor for Recount {
    type Tools = RecountTools;
    const VERSION: u32 = 1;

    fn migrate(earlier: heddle::Earlier) -> Result<Self> {
        Ok(Self(earlier.read::<Tally>()?.records))
    }

    fn record(&mut self, record: Record, RecountTools(count, task): &mut RecountTools) -> Result {
        if task.config.fails {
            heddle::bail!("failing as asked");
        }
        let key = record.key::<Raw>()?;
        let next = count.get(key)?.map_or(Ok(0), |it| text::parse_u64(it.as_bytes()))? + 1;
        self.0 += 1;
        task.out.emit(key, format!("#{next}"));
        count.set(key, next.to_string())
    }

    fn rescale(saved: Vec<Self>, task: &Task) -> Result<Self> {
        Ok(Self(saved.iter().filter(|_| task.index() == 0).map(|it| it.0).sum()))
    }
}

/// Emits each key with `rang`, as many milliseconds of processing time later as its number says.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Alarm;

pub(crate) struct AlarmTools(Timers, Output);

impl FromTask for AlarmTools {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self(task.timers(), task.output()))
    }
}

impl StreamProcessor for Alarm {
    type Tools = AlarmTools;

    fn record(&mut self, record: Record, AlarmTools(timers, _): &mut AlarmTools) -> Result {
        timers.set(
            Clock::Processing,
            record.key::<Raw>()?,
            heddle::now() + record.value::<i64>()?,
            &[],
        )
    }

    fn timer(&mut self, timer: Timer, AlarmTools(_, out): &mut AlarmTools) -> Result {
        out.emit(timer.key::<Raw>()?, "rang");
        Ok(())
    }
}

/// Keeps the lines `KEY NAME` of its first input, a blocking broadcast, in its own field, and gives
/// each other record's key its name. It cannot be rescaled.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Enrich {
    names: BTreeMap<String, String>,
}

impl StreamProcessor for Enrich {
    type Tools = Output;

    fn record(&mut self, record: Record, out: &mut Output) -> Result {
        if record.input().index() == 0 {
            let (key, name) = record.value::<&str>()?.split_once(' ').context("no name")?;
            self.names.insert(key.into(), name.into());
        } else {
            out.emit(
                self.names.get(record.key::<&str>()?).context("no such key")?,
                record.value::<Raw>()?,
            );
        }
        Ok(())
    }
}

/// Emits `KEY START END SUM` for each window of `size` ms. They slide by `every`, if that is set, or
/// are `sessions`.
pub(crate) struct Counts(Output);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WindowsConfig {
    size: u64,
    every: Option<u64>,
    #[serde(default)]
    sessions: bool,
}

impl WindowProcessor for Counts {
    type Total = u64;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        let WindowsConfig { size, every, sessions } = heddle::config()?;
        let windows = match (Duration::from_millis(size), every.map(Duration::from_millis)) {
            (gap, _) if sessions => Windows::Sessions(gap),
            (size, Some(every)) => Windows::Sliding { size, every },
            (size, None) => Windows::Tumbling(size),
        };
        Ok((Self(task.output()), windows))
    }

    fn add(&self, total: &mut u64, record: Record) -> Result {
        self.merge(total, record.value()?)
    }

    fn merge(&self, total: &mut u64, later: u64) -> Result {
        *total += later;
        Ok(())
    }

    fn complete(&mut self, key: Raw, Window { start, end }: Window, total: u64) -> Result {
        self.0.emit(key, format!("{start}\t{end}\t{total}"));
        Ok(())
    }
}

/// Counts `stamped` numbers by key, and observes in `latency us` how long one in 61 took to get here.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Latency {
    #[serde(skip)]
    records: u64,
}

pub(crate) struct LatencyTools(ValueState<u64>, Accumulator);

impl FromTask for LatencyTools {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self(task.value_state("count")?, Accumulator::new("latency us")))
    }
}

impl StreamProcessor for Latency {
    type Tools = LatencyTools;

    fn record(
        &mut self,
        record: Record,
        LatencyTools(counts, latency): &mut LatencyTools,
    ) -> Result {
        counts.update(record.key::<Raw>()?, |count| *count += 1)?;
        self.records += 1;
        if self.records.is_multiple_of(61) {
            latency.observe(micros() as i64 - record.value::<i64>()?);
        }
        Ok(())
    }
}

/// Keeps `bytes` seeded bytes for each key, which cannot be compressed, and changes them at each
/// record. It counts the records whose key had some in `found`. With `mark` it emits each record's
/// number, with the mark and the microsecond at which it handled the record.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ballast;

pub(crate) struct BallastTools(ValueState<Vec<u8>>, BallastConfig, Option<Output>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BallastConfig {
    bytes: usize,
    mark: Option<String>,
}

impl FromTask for BallastTools {
    fn from_task(task: &Task) -> Result<Self> {
        let config: BallastConfig = heddle::config()?;
        let out = config.mark.is_some().then(|| task.output());
        Ok(Self(task.value_state("ballast")?, config, out))
    }
}

impl StreamProcessor for Ballast {
    type Tools = BallastTools;

    fn record(&mut self, record: Record, tools: &mut BallastTools) -> Result {
        let (BallastTools(state, config, out), number) = (tools, record.value()?);
        if let Some((out, mark)) = out.as_mut().zip(config.mark.as_ref()) {
            out.emit(number, format!("{mark}\t{}", micros()));
        }
        let mut random = fastrand::Rng::with_seed(number);
        state.update(record.key::<Raw>()?, |bytes| {
            heddle::count("found", (!bytes.is_empty()).into());
            bytes.resize(config.bytes, 0);
            random.fill(bytes);
        })
    }
}
