//! Hot items: a count in sliding windows, and then the highest counts of each window.

use heddle::{Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows, json};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const SIZE: Duration = Duration::from_secs(10);
const EVERY: Duration = Duration::from_secs(2);

pub(crate) fn bid_auction(line: &[u8], out: &mut Output) -> Result {
    let [auction, ts] = json::fields(line, ["auction", "ts"])?;
    out.emit_at(ts.i64()?, auction.u64()?, ());
    Ok(())
}

pub(crate) struct CountBids(Output);

impl WindowProcessor for CountBids {
    type Total = u64;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        Ok((Self(task.output()), Windows::Sliding { size: SIZE, every: EVERY }))
    }

    fn add(&self, bids: &mut u64, _: Record) -> Result {
        *bids += 1;
        Ok(())
    }

    fn complete(&mut self, auction: Raw, window: Window, bids: u64) -> Result {
        self.0.emit(window.start, (auction.decode::<u64>()?, bids));
        Ok(())
    }
}

/// All the counts of a sliding window have its last millisecond as their time, so one short
/// window gathers them.
pub(crate) struct Hottest(Output);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Leaders {
    bids: u64,
    auctions: Vec<u64>,
}

impl WindowProcessor for Hottest {
    type Total = Leaders;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        Ok((Self(task.output()), Windows::Tumbling(EVERY)))
    }

    fn add(&self, leaders: &mut Leaders, count: Record) -> Result {
        let (auction, bids): (u64, u64) = count.value()?;
        if bids > leaders.bids {
            *leaders = Leaders { bids, auctions: vec![auction] };
        } else if bids == leaders.bids {
            leaders.auctions.push(auction);
        }
        Ok(())
    }

    fn complete(&mut self, start: Raw, _: Window, leaders: Leaders) -> Result {
        let start: i64 = start.decode()?;
        for auction in leaders.auctions {
            self.0.emit((start, auction), leaders.bids);
        }
        Ok(())
    }
}
