//! The trait behind every processor.

use crate::encoding::Role;
use crate::{Combiner, Decode, Encode, Error, Group, Input, Merge, Output, Raw, Result, Task};

/// A processor with config, several inputs or outputs, or state between records.
///
/// After `open` come the unsorted inputs one by one, broadcast ones first, then the sorted inputs
/// together (a sorted broadcast among them), then `close`. Each attempt has its own instance.
///
/// ```
/// use heddle::{Output, Processor, Record, Result, Task};
///
/// heddle::plugin! { processor long_lines = LongLines }
///
/// #[derive(serde::Deserialize)]
/// struct Config {
///     min_bytes: usize,
/// }
///
/// struct LongLines {
///     config: Config,
///     out: Output,
/// }
///
/// impl Processor for LongLines {
///     fn open(task: &Task) -> Result<Self> {
///         Ok(Self { config: heddle::config()?, out: task.output() })
///     }
///
///     fn record(&mut self, record: Record) -> Result {
///         let line: &[u8] = record.value()?;
///         if line.len() >= self.config.min_bytes {
///             self.out.emit((), line);
///         }
///         Ok(())
///     }
/// }
/// # fn main() {}
/// ```
pub trait Processor: Sized + 'static {
    /// Set this when implementing [`group`](Self::group). Edges into the processor, other than
    /// broadcasts, are then sorted unless the job file says otherwise.
    const GROUPED: bool = false;

    /// Set this to allow the processor in streaming jobs, if it holds nothing that a failure may not
    /// lose: config, outputs and [keyed state](crate::ValueState), but no data in its own fields.
    const STREAMS: bool = false;

    /// Starts an attempt.
    fn open(task: &Task) -> Result<Self>;

    /// Handles a record of an unsorted input, or of any input if `group` is not implemented.
    fn record(&mut self, record: Record<'_>) -> Result {
        let _ = record;
        Err(needs_sorted_input())
    }

    /// Handles one key of the sorted inputs, with all of its values. Keys come in ascending order.
    #[inline]
    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }

    /// Called once for each input, after its last record.
    fn end_input(&mut self, input: Input) -> Result {
        let _ = input;
        Ok(())
    }

    /// Called after all inputs have ended. It can still emit.
    fn close(&mut self) -> Result {
        Ok(())
    }
}

pub(crate) fn needs_sorted_input() -> Error {
    Error::misuse(
        "this processor takes only groups, so feed it by `hash` or `range` edges with \
         `sorted = true`, from a vertex that gives the records keys, such as `stock.key`",
    )
}

/// A key and a value. A line of a file, or an opaque split, is a byte string value with no key.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) input: Input,
    pub(crate) key: Raw<'a>,
    pub(crate) value: Raw<'a>,
    pub(crate) time: Option<i64>,
}

impl<'a> Record<'a> {
    /// Where it came from.
    #[inline]
    pub fn input(&self) -> Input {
        self.input
    }

    /// Reads the key.
    ///
    /// # Errors
    ///
    /// If it is not a `K`.
    #[inline(always)]
    pub fn key<K: Decode<'a>>(&self) -> Result<K> {
        K::decode(self.key, Role::Key)
    }

    /// Reads the value.
    ///
    /// # Errors
    ///
    /// If it is not a `V`.
    #[inline(always)]
    pub fn value<V: Decode<'a>>(&self) -> Result<V> {
        V::decode(self.value, Role::Value)
    }

    /// Its event time. It is late if that is before the [watermark](crate::watermark).
    ///
    /// # Errors
    ///
    /// If it has none.
    #[inline(always)]
    pub fn time(&self) -> Result<i64> {
        self.time.ok_or_else(|| {
            Error::misuse(
                "the record has no event time; send it with `emit_at`, over a pipelined edge of a \
                 job with a `[stream]` table",
            )
        })
    }
}

/// What a `map` or `reduce` function can take as its last argument: an [`Output`], a [`Combiner`],
/// or your own struct of outputs, config and counters. One is made for each attempt.
pub trait FromTask: Sized + 'static {
    /// As [`Processor::STREAMS`], for the functions that take it.
    const STREAMS: bool = false;

    /// Makes it when the attempt starts.
    fn from_task(task: &Task) -> Result<Self>;
}

impl FromTask for Output {
    const STREAMS: bool = true;

    fn from_task(task: &Task) -> Result<Self> {
        Ok(task.output())
    }
}

impl<V: Encode + Copy + 'static, M: Merge<V> + 'static> FromTask for Combiner<V, M> {
    const STREAMS: bool = true;

    fn from_task(task: &Task) -> Result<Self> {
        Ok(task.combiner())
    }
}
