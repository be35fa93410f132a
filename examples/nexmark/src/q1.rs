//! Currency conversion: a map with no state.

use heddle::{Output, Result, json};

const EUROS_PER_1000_DOLLARS: u64 = 908;

pub(crate) fn in_euros(line: &[u8], out: &mut Output) -> Result {
    let [auction, bidder, price, ts] = json::fields(line, ["auction", "bidder", "price", "ts"])?;
    let price = price.u64()? * EUROS_PER_1000_DOLLARS / 1000;
    out.emit((auction.u64()?, bidder.u64()?, price, ts.i64()?), ());
    Ok(())
}
