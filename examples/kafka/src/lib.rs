//! Aggregates one topic into another. A message's value is a whole number, as text.

use heddle::{Context, Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows};
use serde::{Deserialize, Serialize};
use std::time::Duration;

heddle::plugin! { map_keyed parse, windows total = Totals }

fn parse(key: Option<&[u8]>, value: Option<&str>, out: &mut Output) -> Result {
    // A tombstone has no number.
    if let Some(text) = value {
        let number: i64 = text.trim().parse().context("the message is not a whole number")?;
        out.emit(key.unwrap_or_default(), number);
    }
    Ok(())
}

struct Totals(Output);

#[derive(Default, Serialize, Deserialize)]
struct Total {
    count: u64,
    sum: i64,
}

impl WindowProcessor for Totals {
    type Total = Total;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        Ok((Self(task.output()), Windows::Tumbling(Duration::from_secs(10))))
    }

    fn add(&self, total: &mut Total, number: Record) -> Result {
        total.count += 1;
        total.sum = total.sum.checked_add(number.value()?).context("the sum is too large")?;
        Ok(())
    }

    /// A total that is written twice is the same both times, and says which window it is of.
    fn complete(&mut self, key: Raw, window: Window, Total { count, sum }: Total) -> Result {
        #[derive(Serialize)]
        struct Row {
            start: i64,
            count: u64,
            sum: i64,
        }
        self.0.emit(key, Row { start: window.start, count, sum });
        Ok(())
    }
}
