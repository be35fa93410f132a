//! The processors that give a number for each key: `count` and `sum`.
//!
//! Behind sorted edges they give each key once. Elsewhere they act as combiners, and a `sum`
//! behind a hash edge finishes the work.

use heddle::{Combiner, Context, Encode, Encoding, Error, Group, Merge, Output, Port, Processor};
use heddle::{Raw, Record, Result, Task, text};
use serde::Deserialize;

/// Where the number for a key goes.
enum Totals<V> {
    /// Every key comes once, so there is nothing to merge.
    Final(Output),
    Partial(Combiner<V>),
}

impl<V: Encode + Copy + 'static> Totals<V>
where
    heddle::Sum: Merge<V>,
{
    fn new(task: &Task) -> Self {
        if task.inputs().iter().all(Port::is_sorted) {
            Self::Final(task.output())
        } else {
            Self::Partial(task.combiner())
        }
    }

    fn add(&mut self, key: Raw, number: V) -> Result {
        match self {
            Self::Final(out) => out.emit(key, number),
            Self::Partial(combiner) => combiner.add(key, number),
        }
        Ok(())
    }
}

pub(crate) struct Count(Totals<u64>);

impl Processor for Count {
    const GROUPED: bool = true;
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        crate::refuse_config()?;
        Ok(Self(Totals::new(task)))
    }

    fn record(&mut self, record: Record) -> Result {
        self.0.add(record.key()?, 1)
    }

    fn group(&mut self, group: Group) -> Result {
        self.0.add(group.key()?, group.values::<()>().count_remaining())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SumConfig {
    #[serde(default)]
    float: bool,
}

pub(crate) struct Sum(Sums);

enum Sums {
    Whole(Totals<i64>),
    Float(Totals<f64>),
}

impl Processor for Sum {
    const GROUPED: bool = true;
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let SumConfig { float } = heddle::config()?;
        Ok(Self(if float {
            Sums::Float(Totals::new(task))
        } else {
            Sums::Whole(Totals::new(task))
        }))
    }

    fn record(&mut self, record: Record) -> Result {
        match &mut self.0 {
            Sums::Whole(totals) => totals.add(record.key()?, whole(record.value()?)?),
            Sums::Float(totals) => totals.add(record.key()?, float(record.value()?)?),
        }
    }

    fn group(&mut self, group: Group) -> Result {
        let mut values = group.values::<Raw>();
        match &mut self.0 {
            Sums::Whole(totals) => {
                // Wide, so that whether it fits does not depend on the order of the values.
                let mut sum = 0;
                while let Some(value) = values.next_borrowed()? {
                    sum += i128::from(whole(value)?);
                }
                let too_large =
                    |_| Error::fatal("the sum does not fit in 64 bits; set `float = true`");
                totals.add(group.key()?, sum.try_into().map_err(too_large)?)
            }
            Sums::Float(totals) => {
                let mut sum = 0.0;
                while let Some(value) = values.next_borrowed()? {
                    sum += float(value)?;
                }
                totals.add(group.key()?, sum)
            }
        }
    }
}

fn whole(value: Raw) -> Result<i64> {
    let number = match value.encoding() {
        Encoding::BYTES => text::parse_i64(value.bytes().trim_ascii()),
        _ => value.decode(),
    };
    number.context("`sum` takes whole numbers unless its `config` has `float = true`")
}

fn float(value: Raw) -> Result<f64> {
    match value.encoding() {
        Encoding::BYTES => text::parse_f64(value.bytes().trim_ascii()),
        _ => value.decode(),
    }
}
