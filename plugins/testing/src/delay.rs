//! Taking time on purpose.

use heddle::{Counter, Output, Processor, Raw, Record, Result, Task};
use serde::Deserialize;
use std::hint::black_box;
use std::time::Duration;

/// At 3 GHz.
const ROUNDS_PER_MILLI: u64 = 600_000;

pub(crate) fn sleep(millis: u64) {
    if cfg!(target_os = "unknown") {
        burn(millis.saturating_mul(ROUNDS_PER_MILLI));
    } else {
        std::thread::sleep(Duration::from_millis(millis));
    }
}

/// Each round needs the last one's result, so none can be skipped or overlapped.
fn burn(rounds: u64) {
    let round = |x: u64, _| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..rounds).fold(black_box(1), round));
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    rounds: u64,
}

pub(crate) struct Burn {
    rounds: u64,
    records: Counter,
    out: Output,
}

impl Processor for Burn {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let Config { rounds } = heddle::config()?;
        Ok(Self { rounds, records: Counter::new("records"), out: task.output() })
    }

    fn record(&mut self, record: Record) -> Result {
        burn(self.rounds);
        self.records.add(1);
        self.out.emit(record.key::<Raw>()?, record.value::<Raw>()?);
        Ok(())
    }
}
