//! Each way of failing, in each kind of plugin.

use crate::delay;
use heddle::{Committer, Context, Counter, Destination, Error, Output, Processor, Raw, Record};
use heddle::{Result, Source, StagedFile, Task, Vertex};
use serde::Deserialize;
use std::hint::black_box;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    how: How,
    message: Option<String>,
    millis: Option<u64>,
    mib: Option<usize>,
    #[serde(default)]
    when: When,
    line: Option<String>,
    task: Option<u32>,
    attempts: Option<u32>,
    step: Option<String>,
    times: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum How {
    Panic,
    Error,
    Fatal,
    Spin,
    Sleep,
    Hog,
    Overflow,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum When {
    Open,
    #[default]
    Record,
    Close,
}

impl Config {
    fn misbehave(&self, place: &str) -> Result {
        heddle::info!("misbehaving in {place}");
        let message = self.message.as_deref().unwrap_or("misbehaving as asked");
        match self.how {
            How::Panic => panic!("{message}"),
            How::Error => return Err(Error::new(message)),
            How::Fatal => return Err(Error::fatal(message)),
            How::Spin => loop {
                black_box(());
            },
            How::Sleep => delay::sleep(self.millis.unwrap_or(3_600_000)),
            How::Hog => {
                for _ in 0..self.mib.unwrap_or(usize::MAX) {
                    black_box(vec![1_u8; 1 << 20].leak());
                }
            }
            How::Overflow => _ = recurse(0),
        }
        Ok(())
    }
}

/// Keeps nothing in linear memory, so that it is the host's stack that runs out.
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { 1 } else { recurse(depth + 1).rotate_left(7) ^ depth }
}

pub(crate) struct Misbehave {
    config: Config,
    /// Names the attempt, while it has yet to misbehave.
    armed: Option<String>,
    records: Counter,
    out: Output,
}

impl Misbehave {
    fn reach(&mut self, point: When) -> Result {
        let place = self.armed.take_if(|_| self.config.when == point);
        place.map_or(Ok(()), |place| self.config.misbehave(&place))
    }
}

impl Processor for Misbehave {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let config: Config = heddle::config()?;
        let (index, attempt) = (task.index(), task.attempt());
        let chosen = config.task.is_none_or(|chosen| chosen == index)
            && config.attempts.is_none_or(|attempts| attempt < attempts);
        let armed = chosen.then(|| format!("task {index}, attempt {attempt}"));
        let mut this = Self { config, armed, records: Counter::new("records"), out: task.output() };
        this.reach(When::Open).map(|()| this)
    }

    fn record(&mut self, record: Record) -> Result {
        let (key, value): (Raw, Raw) = (record.key()?, record.value()?);
        self.records.add(1);
        if self.config.line.as_ref().is_none_or(|line| line.as_bytes() == value.bytes()) {
            self.reach(When::Record)?;
        }
        self.out.emit(key, value);
        Ok(())
    }

    fn close(&mut self) -> Result {
        self.reach(When::Close)
    }
}

pub(crate) fn initialize(_: &mut Source) -> Result {
    heddle::config::<Config>()?.misbehave("the initializer")
}

pub(crate) fn manage(vertex: &mut Vertex, (): &mut ()) -> Result {
    heddle::config::<Config>()?.misbehave("the manager").map(|()| vertex.release_all())
}

pub(crate) struct Commit;

impl Commit {
    fn reach(step: &str, output: &Destination) -> Result {
        let config: Config = heddle::config()?;
        if config.step.as_deref().context("the committer needs a `step`")? != step {
            return Ok(());
        }
        if let Some(times) = config.times {
            let tally = format!("{}/_misbehaved", output.staging());
            let done = output.storage().stat(&tally)?.map_or(0, |tally| tally.size());
            if done >= times {
                return Ok(());
            }
            output.storage().write(&tally, "x".repeat(done as usize + 1))?;
        }
        config.misbehave(step)
    }
}

impl Committer for Commit {
    type Prepared = usize;
    const STREAMS: bool = true;

    fn setup(output: &Destination) -> Result {
        heddle::info!("committer setup");
        Self::reach("setup", output)
    }

    fn prepare(output: &Destination, files: &[StagedFile]) -> Result<usize> {
        heddle::info!("committer prepare");
        Self::reach("prepare", output).map(|()| files.len())
    }

    fn commit(output: &Destination, files: &[StagedFile], prepared: usize) -> Result {
        heddle::info!("committer commit");
        assert_eq!(files.len(), prepared, "`commit` gets the files that `prepare` got");
        let round = output.checkpoint().map(|id| format!("{id:05}-")).unwrap_or_default();
        let mut publishing = files
            .iter()
            .enumerate()
            .map(|(n, file)| output.publish(file, &format!("part-{round}{n:05}")));
        publishing.next().transpose()?;
        Self::reach("commit", output)?;
        publishing.collect::<Result>()?;
        if !output.is_last() {
            return Ok(());
        }
        output.storage().remove(&output.staging())?;
        output.storage().write("_SUCCESS", "")
    }

    fn abort(output: &Destination) -> Result {
        heddle::info!("committer abort");
        Self::reach("abort", output)?;
        output.storage().remove(&output.staging())
    }
}
