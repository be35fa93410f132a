//! Processors whose own fields are checkpointed, and functions that are sources.

pub(crate) mod totals;
mod windows;

pub(crate) use windows::Windowing;
pub use windows::{Window, WindowProcessor, Windows};

use crate::driver::{self, Drive, Handle};
use crate::encoding::{Role, encode_nested, read_msgpack};
use crate::host;
use crate::state::version;
use crate::{Earlier, Error, FromTask, Group, Input, Record, Result, Saved, Task, Timer};
use std::marker::PhantomData;
use std::time::Duration;

/// A processor for streaming jobs. Its fields are saved with every checkpoint, but for those marked
/// `#[serde(skip)]`. Keep them small, and anything large [by key](crate::ValueState).
///
/// ```
/// use heddle::{Clock, FromTask, Output, Record, Result, StreamProcessor, Task};
/// use heddle::{Timer, Timers, ValueState};
///
/// heddle::plugin! { stream silence = Silence }
///
/// /// Reports each sensor that sends nothing for a minute, and numbers the reports.
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Silence {
///     reports: u64,
/// }
///
/// struct Tools {
///     heard: ValueState<i64>,
///     timers: Timers,
///     out: Output,
/// }
///
/// impl FromTask for Tools {
///     fn from_task(task: &Task) -> Result<Self> {
///         Ok(Self { heard: task.value_state("heard")?, timers: task.timers(), out: task.output() })
///     }
/// }
///
/// impl StreamProcessor for Silence {
///     type Tools = Tools;
///
///     fn record(&mut self, record: Record, tools: &mut Tools) -> Result {
///         let (sensor, time): (&str, i64) = (record.key()?, record.time()?);
///         tools.heard.update(sensor, |heard| *heard = time.max(*heard))?;
///         tools.timers.set(Clock::Event, sensor, time + 60_000, &[])
///     }
///
///     fn timer(&mut self, timer: Timer, tools: &mut Tools) -> Result {
///         let sensor: &str = timer.key()?;
///         if tools.heard.get(sensor)? == Some(timer.time() - 60_000) {
///             self.reports += 1;
///             tools.out.emit(sensor, self.reports);
///         }
///         Ok(())
///     }
/// }
/// # fn main() {}
/// ```
pub trait StreamProcessor: Saved + Default {
    /// Outputs, config, keyed state and timers. They are made anew for each attempt.
    type Tools: FromTask;

    /// Raise it when the fields change in a way that needs [`migrate`](Self::migrate).
    const VERSION: u32 = 0;

    /// Makes the fields from those that a lower [`VERSION`](Self::VERSION) saved.
    fn migrate(earlier: Earlier<'_>) -> Result<Self> {
        earlier.read()
    }

    /// Handles a record.
    fn record(&mut self, record: Record<'_>, tools: &mut Self::Tools) -> Result;

    /// Handles a timer that has fired. What it emits has the time of an event-time timer.
    fn timer(&mut self, timer: Timer<'_>, tools: &mut Self::Tools) -> Result {
        let _ = (timer, tools);
        Err(unexpected_timer())
    }

    /// Called when the watermark has advanced, after the timers up to it have fired.
    fn watermark(&mut self, time: i64, tools: &mut Self::Tools) -> Result {
        let _ = (time, tools);
        Ok(())
    }

    /// Called once for each input that ends, after its last record.
    fn end_input(&mut self, input: Input, tools: &mut Self::Tools) -> Result {
        let _ = (input, tools);
        Ok(())
    }

    /// Called if all inputs end, after the last timer. It is not called when a job is stopped.
    fn close(&mut self, tools: &mut Self::Tools) -> Result {
        let _ = tools;
        Ok(())
    }

    /// Makes this task's fields from those of all the unfinished tasks that the vertex had before its
    /// parallelism changed. It is called only if some are not the default. To share them out, keep
    /// `saved.into_iter().skip(index).step_by(parallelism)`.
    fn rescale(saved: Vec<Self>, task: &Task) -> Result<Self> {
        let _ = (saved, task);
        Err(Error::fatal(
            "the parallelism has changed, and the processor has fields that cannot follow a key; \
             go back to the earlier parallelism, or implement `StreamProcessor::rescale`",
        ))
    }
}

pub(crate) fn unexpected_timer() -> Error {
    Error::fatal(
        "a timer has fired, and only a `StreamProcessor` with a `timer` method can handle one",
    )
}

struct Streaming<P: StreamProcessor> {
    processor: P,
    tools: P::Tools,
}

fn encode(item: &impl Saved) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_nested(item, Role::Value, &mut bytes).map(|_| bytes)
}

/// Nothing for a processor without fields, so that its vertex may count as stateless.
fn save<P: StreamProcessor>(processor: &P) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if size_of::<P>() > 0 {
        version::encode(processor, P::VERSION, &mut bytes)?;
    }
    Ok(bytes)
}

fn decode<T: Saved>(bytes: &[u8], what: &str) -> Result<T> {
    read_msgpack(bytes).map_err(|problem| {
        Error::fatal(format_args!(
            "the saved {what} cannot be read as a `{}`: {problem}; give new fields a \
             `#[serde(default)]`, or rename the vertex and drop its state",
            std::any::type_name::<T>()
        ))
    })
}

/// Starts a [`StreamProcessor`].
pub(crate) fn open<P: StreamProcessor>() -> Result<Box<dyn Drive>> {
    driver::open(|task| {
        let (saved, is_rescaled) = task.take_saved();
        let (fresh, version) = (save(&P::default())?, (P::VERSION, P::migrate as _));
        let read = |bytes: &Vec<u8>| match &bytes[..] {
            [] => Ok(P::default()),
            _ => version::decode(bytes, version, |bytes| decode::<P>(bytes, "processor")),
        };
        let processor = match &saved[..] {
            _ if saved.iter().all(|bytes| bytes.is_empty() || *bytes == fresh) => P::default(),
            [own] if !is_rescaled => read(own)?,
            _ => P::rescale(saved.iter().map(read).collect::<Result<_>>()?, task)?,
        };
        Ok(Streaming { processor, tools: P::Tools::from_task(task)? })
    })
}

impl<P: StreamProcessor> Handle for Streaming<P> {
    #[inline(always)]
    fn record(&mut self, record: Record<'_>) -> Result {
        self.processor.record(record, &mut self.tools)
    }

    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }

    #[inline(always)]
    fn timer(&mut self, timer: Timer<'_>) -> Result {
        self.processor.timer(timer, &mut self.tools)
    }

    fn watermark(&mut self, time: i64) -> Result {
        self.processor.watermark(time, &mut self.tools)
    }

    fn end_input(&mut self, input: Input) -> Result {
        self.processor.end_input(input, &mut self.tools)
    }

    fn close(&mut self) -> Result {
        self.processor.close(&mut self.tools)
    }

    fn save(&self) -> Result<Vec<u8>> {
        save(&self.processor)
    }
}

/// What a `source` function says of its split after reading a little of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reading {
    /// It has more, now.
    More,
    /// It may have more after this long.
    Wait(Duration),
    /// It has no more, and never will.
    Done,
}

struct Reader<F, P, O> {
    read: F,
    out: O,
    position: PhantomData<P>,
}

/// Starts a processor that reads its own splits by calling `read`.
pub fn open_source<P: Saved + Default, O: FromTask>(
    read: impl Fn(&[u8], &mut P, &mut O) -> Result<Reading> + 'static,
) -> Result<Box<dyn Drive>> {
    driver::open(|task| Ok(Reader { read, out: O::from_task(task)?, position: PhantomData }))
}

impl<F, P, O> Handle for Reader<F, P, O>
where
    F: Fn(&[u8], &mut P, &mut O) -> Result<Reading>,
    P: Saved + Default,
{
    fn record(&mut self, _: Record<'_>) -> Result {
        Err(Error::misuse("a `source` takes no records, only the opaque splits of its initializer"))
    }

    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }

    fn read_split(&mut self, payload: &[u8], position: Option<&[u8]>) -> Result<host::Reading> {
        let mut position =
            position.map_or_else(|| Ok(P::default()), |bytes| decode(bytes, "position"))?;
        let reading = (self.read)(payload, &mut position, &mut self.out)?;
        let wait_ms = match reading {
            Reading::Wait(time) => time.as_millis().clamp(1, u32::MAX.into()) as u32,
            Reading::More | Reading::Done => 0,
        };
        Ok(host::Reading { position: encode(&position)?, done: reading == Reading::Done, wait_ms })
    }
}
