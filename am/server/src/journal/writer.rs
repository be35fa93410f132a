//! Group commit: all the facts that arrive during one write share the next.

use super::Journal;
use crate::engine::Engine;
use crate::shell::Shell;
use heddle_am_core::{Fact, Input, Receipt};
use heddle_proto::{Failure, JobId};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedReceiver;

const MAX_WRITES_PER_SEGMENT: usize = 4096;
/// How often an AM with nothing to write looks whether another has taken over.
const TAKEOVER_CHECK_PERIOD: Duration = Duration::from_secs(1);

pub(crate) enum Write {
    Fact(Fact, Receipt),
    Forget(JobId),
    /// The last one sent.
    Finish,
}

/// Writes until [`Write::Finish`]. Any error ends the AM: the facts may or may not be stored, and
/// only recovery can tell.
pub(crate) async fn write_queued(
    mut journal: Journal,
    queue: UnboundedReceiver<Write>,
    shell: Arc<Shell>,
) {
    if let Err(failure) = write(&mut journal, queue, &shell.engine).await {
        shell.engine.fail(failure);
    }
    journal.finish_tidying().await;
}

async fn write(
    journal: &mut Journal,
    mut queue: UnboundedReceiver<Write>,
    engine: &Engine,
) -> Result<(), Failure> {
    let mut writes = Vec::new();
    loop {
        let arrival = queue.recv_many(&mut writes, MAX_WRITES_PER_SEGMENT);
        let Ok(count) = tokio::time::timeout(TAKEOVER_CHECK_PERIOD, arrival).await else {
            journal.check_leading().await?;
            continue;
        };
        let (mut facts, mut receipts, mut is_last) = (Vec::new(), Vec::new(), count == 0);
        for write in writes.drain(..) {
            match write {
                Write::Fact(fact, receipt) => {
                    facts.push(fact);
                    receipts.push(receipt);
                }
                Write::Forget(job) => journal.forget(job),
                Write::Finish => is_last = true,
            }
        }
        if !facts.is_empty() {
            journal.append(facts).await?;
        }
        for receipt in receipts {
            engine.push(Input::Journaled { receipt, result: Ok(()) });
        }
        if is_last {
            return Ok(());
        }
        journal.snapshot_if_due().await?;
    }
}
