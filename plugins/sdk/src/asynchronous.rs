//! Processors that have many records in hand at once, while they wait for services.

mod executor;
mod record;

pub(crate) use executor::{Concurrent, open};
pub use record::{AsyncRecord, RecordState};

use crate::stream::unexpected_timer;
use crate::{Input, Result, Task, Timer, host};

/// A processor whose records wait for something, such as [HTTP](crate::http). The vertex's `async`
/// table says how many are pending at once, how long each may take, and how often it is tried.
///
/// Records take turns on one thread, at each `await`. The methods with `&mut self` run only while
/// none is pending.
///
/// ```
/// use heddle::{AsyncProcessor, AsyncRecord, Result, Task, http};
///
/// heddle::plugin! { async prices = Prices }
///
/// struct Prices;
///
/// impl AsyncProcessor for Prices {
///     const STREAMS: bool = true;
///
///     fn open(_: &Task) -> Result<Self> {
///         Ok(Self)
///     }
///
///     async fn record(&self, record: &AsyncRecord) -> Result {
///         let item: &str = record.value()?;
///         let request = http::get("https://shop.example.com/price").query("item", item);
///         record.emit(item, request.send().await?.success()?.text()?);
///         Ok(())
///     }
/// }
/// # fn main() {}
/// ```
pub trait AsyncProcessor: Sized + 'static {
    /// As [`Processor::STREAMS`](crate::Processor::STREAMS). A cache is no data in this sense.
    const STREAMS: bool = false;

    /// Starts an attempt. If it opens any keyed state, the records of one key never overlap.
    fn open(task: &Task) -> Result<Self>;

    /// Handles one try of a record. If it fails or runs out of time, what it emitted and what it
    /// wrote to a [`RecordState`] are dropped. Whatever else it did stays done.
    fn record(&self, record: &AsyncRecord) -> impl Future<Output = Result>;

    /// Called periodically, if the vertex has an `async.window`.
    fn window(&mut self) -> Result {
        Ok(())
    }

    /// Handles a timer that has fired.
    fn timer(&mut self, timer: Timer<'_>) -> Result {
        let _ = timer;
        Err(unexpected_timer())
    }

    /// Called once for each input that ends, after its last record has completed.
    fn end_input(&mut self, input: Input) -> Result {
        let _ = input;
        Ok(())
    }

    /// Called last, if all inputs end.
    fn close(&mut self) -> Result {
        Ok(())
    }
}

/// From an [`AsyncProcessor`], asks for a checkpoint that closes every output file, once this record
/// and all before it have succeeded. A batch job commits only at its end.
pub fn request_commit() {
    host::pending::ask("commit");
}

/// From an [`AsyncProcessor`], asks to stop once this record and all before it have succeeded.
/// The records in hand are finished. Then a streaming job takes a checkpoint and is suspended, and a
/// batch task succeeds without the rest of its input.
pub fn request_shutdown() {
    host::pending::ask("shutdown");
}
