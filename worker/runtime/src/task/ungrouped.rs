//! Gives groups as single records, so that a value can be set aside without the rest of its key's.

use super::delivery::{Delivery, cells};
use super::ports::Ports;
use heddle_proto::Failure;
use heddle_proto::batch::{BatchBuf, Column, Groups, Side};
use heddle_sandbox::{Processor, TaskHost};
use std::ops::Range;

/// A key is repeated for each value, so the size of the groups does not bound that of a batch.
const BATCH_BYTES: usize = 256 << 10;

/// Joins the records that follow each other from one input.
struct Run<'a> {
    guest: &'a mut Processor<Ports>,
    keys: Column<'a>,
    held: Option<(u32, BatchBuf)>,
}

/// In the order in which a guest goes through them: by key, and then by input.
pub(super) async fn process(guest: &mut Processor<Ports>, groups: &Groups) -> Result<(), Failure> {
    let mut run = Run { guest, keys: groups.keys.view(), held: None };
    for key in 0..groups.keys.len() {
        for Side { input, values, ends, unfinished } in &groups.sides {
            let start = key.checked_sub(1).map_or(0, |before| ends[before]);
            run.add(*input, key, values.view(), start as usize..ends[key] as usize).await?;
            let mut has_more = *unfinished && key + 1 == groups.keys.len();
            while has_more {
                let more = run.guest.host().more_values(*input).map(|it| cells(it, 0..it.len()))?;
                run.add(*input, key, more.view(), 0..more.len()).await?;
                has_more = !more.is_empty();
            }
        }
    }
    run.give().await
}

impl Run<'_> {
    async fn add(
        &mut self,
        port: u32,
        key: usize,
        values: Column<'_>,
        range: Range<usize>,
    ) -> Result<(), Failure> {
        for index in range {
            let is_full = |held: &BatchBuf| held.view().bytes() + 8 * held.len() >= BATCH_BYTES;
            if self.held.as_ref().is_some_and(|(own, held)| *own != port || is_full(held)) {
                self.give().await?;
            }
            let fresh = || (port, BatchBuf::new((self.keys.encoding(), values.encoding())));
            self.held.get_or_insert_with(fresh).1.push(self.keys.cell(key), values.cell(index));
        }
        Ok(())
    }

    async fn give(&mut self) -> Result<(), Failure> {
        let Some((port, records)) = self.held.take() else { return Ok(()) };
        let delivery = Delivery { port, records: records.view(), times: &[] };
        let outcome = Ports::sift(self.guest, delivery).await;
        self.guest.host().settle(outcome, |_| None)
    }
}
