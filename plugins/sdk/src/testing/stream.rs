//! Runs a processor through a stream, with the host's side of state and timers in memory.

use super::Harness;
use super::feed::pack;
use super::imports::with_host;
use crate::encoding::{Owned, Role};
use crate::exports::{self, settle};
use crate::host::{self, Batch};
use crate::{Clock, Context, Encode, Result, counter};
use std::collections::{BTreeMap, BTreeSet};

type KeyAndSubkey = (Vec<u8>, Vec<u8>);

/// One thing that happens to a streaming task. See [`Harness::stream`].
#[derive(Clone, Debug)]
pub struct Step(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Record { input: String, time: Option<i64>, key: Owned, value: Owned },
    Advance(Clock, i64),
    Checkpoint,
    Restart,
}

impl Step {
    /// A record with an event time comes on the input with this name.
    pub fn record(input: &str, time: i64, key: impl Encode, value: impl Encode) -> Self {
        Self::new(input, Some(time), key, value)
    }

    /// A line comes on the input with this name.
    pub fn line(input: &str, line: &str) -> Self {
        Self::new(input, None, (), line)
    }

    /// The watermark advances to this time.
    pub fn watermark(time: i64) -> Self {
        Self(Kind::Advance(Clock::Event, time))
    }

    /// Processing time advances to this time. It starts at 1.
    pub fn now(time: i64) -> Self {
        Self(Kind::Advance(Clock::Processing, time))
    }

    /// The task takes a checkpoint, and goes on.
    pub fn checkpoint() -> Self {
        Self(Kind::Checkpoint)
    }

    /// The task takes a checkpoint, and a fresh instance is restored from it.
    pub fn restart() -> Self {
        Self(Kind::Restart)
    }

    fn new(input: &str, time: Option<i64>, key: impl Encode, value: impl Encode) -> Self {
        let encoded =
            Owned::new(&key, Role::Key).and_then(|key| Ok((key, Owned::new(&value, Role::Value)?)));
        let (key, value) = encoded.expect("the record can be encoded");
        Self(Kind::Record { input: input.into(), time, key, value })
    }
}

#[derive(Default)]
pub(super) struct Kept {
    pub(super) now: i64,
    pub(super) watermark: Option<i64>,
    pub(super) saved: Option<Vec<u8>>,
    pub(super) tables: Vec<Table>,
    /// By clock, time, key and tag.
    pub(super) timers: BTreeSet<(u8, i64, Vec<u8>, Vec<u8>)>,
    pub(super) timer_keys: u8,
}

pub(super) struct Table {
    pub(super) name: String,
    pub(super) subkeys: u8,
    /// By key and subkey, each with the time at which it expires.
    pub(super) entries: BTreeMap<KeyAndSubkey, (Vec<u8>, i64)>,
}

impl Harness {
    /// Runs a processor as a task of a streaming job. After the last step its inputs end.
    /// An input that a step names need not have been added.
    pub fn stream(&mut self, name: &str, steps: impl IntoIterator<Item = Step>) -> Result {
        let steps: Vec<_> = steps.into_iter().map(|Step(kind)| kind).collect();
        for step in &steps {
            if let Kind::Record { input, .. } = step
                && self.host.inputs.iter().all(|port| port.name != *input)
            {
                let port = host::Port {
                    name: input.clone(),
                    route: "hash".into(),
                    sorted: false,
                    partitions: 1,
                };
                self.host.inputs.push(port);
            }
        }
        self.start_afresh();
        self.host.facts.insert("streaming".into(), "true".into());
        let (plugin, inputs) = (self.plugin, self.host.inputs.clone());
        let result = self.host.serve(|| {
            let mut processor = settle(|| plugin.open(name))?;
            let ending =
                [Clock::Event, Clock::Processing].map(|clock| Kind::Advance(clock, i64::MAX));
            for (step, is_last) in
                steps.into_iter().map(|step| (step, false)).chain(ending.map(|step| (step, true)))
            {
                match step {
                    Kind::Record { input, time, key, value } => {
                        let port = inputs
                            .iter()
                            .position(|port| port.name == input)
                            .context("no such input")?;
                        let batch = Batch { keys: pack([key.raw()]), values: pack([value.raw()]) };
                        exports::step(&mut *processor, |it| {
                            it.process(port as u32, &batch, time.as_slice())
                        })?;
                    }
                    Kind::Advance(clock, time) => {
                        for port in
                            (0..inputs.len() as u32).filter(|_| is_last && clock == Clock::Event)
                        {
                            exports::step(&mut *processor, |it| it.end_input(port))?;
                        }
                        with_host(|host| match clock {
                            Clock::Event => host.kept.watermark = Some(time),
                            Clock::Processing if is_last => {}
                            Clock::Processing => host.kept.now = time,
                        });
                        while exports::step(&mut *processor, |it| it.advance(clock, time))? {}
                    }
                    Kind::Checkpoint => _ = exports::step(&mut *processor, |it| it.snapshot())?,
                    Kind::Restart => {
                        let saved = exports::step(&mut *processor, |it| it.snapshot())?;
                        with_host(|host| host.kept.saved = Some(saved));
                        counter::forget_all();
                        processor = settle(|| plugin.open(name))?;
                    }
                }
            }
            exports::step(&mut *processor, |it| it.close())
        });
        self.host.facts.remove("streaming");
        result
    }

    /// The event time of each record of an output, for those that have one.
    pub fn times(&self, output: &str) -> Result<Vec<i64>> {
        Ok(self.sent_to(output)?.flat_map(|sent| sent.times.iter().copied()).collect())
    }

    /// How many entries the keyed state with this name was left with.
    pub fn state_entries(&self, name: &str) -> usize {
        self.host
            .kept
            .tables
            .iter()
            .find(|table| table.name == name)
            .map_or(0, |it| it.entries.len())
    }

    /// What was given to the [`Accumulator`](crate::Accumulator) with this name, in order.
    pub fn observed(&self, name: &str) -> &[i64] {
        self.host.observed.get(name).map_or(&[], Vec::as_slice)
    }
}
