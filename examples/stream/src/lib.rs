//! Counts each auction's bids, and finds the highest, in windows of event time.

use heddle::{Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows, json};
use serde::{Deserialize, Serialize};
use std::time::Duration;

heddle::plugin! { map parse, windows window = Bids }

fn parse(line: &[u8], out: &mut Output) -> Result {
    if !line.trim_ascii().is_empty() {
        let [auction, price, ts] = json::fields(line, ["auction", "price", "ts"])?;
        out.emit_at(ts.i64()?, auction.u64()?, price.u64()?);
    }
    Ok(())
}

struct Bids(Output);

#[derive(Default, Serialize, Deserialize)]
struct Total {
    count: u64,
    max_price: u64,
}

impl WindowProcessor for Bids {
    type Total = Total;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        Ok((Self(task.output()), Windows::Tumbling(Duration::from_secs(10))))
    }

    fn add(&self, total: &mut Total, bid: Record) -> Result {
        total.count += 1;
        total.max_price = total.max_price.max(bid.value()?);
        Ok(())
    }

    fn complete(&mut self, auction: Raw, window: Window, total: Total) -> Result {
        let auction: u64 = auction.decode()?;
        self.0.emit((window.start, auction, total.count, total.max_price), ());
        Ok(())
    }
}
