//! Group commit: all the facts that arrive during one write share the next.

use super::{Journal, history};
use crate::lease::Lease;
use heddle_am_core::{Fact, Receipt};
use heddle_proto::{Failure, JobId};
use object_store::path::Path;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout_at};

const MAX_FACTS_PER_SEGMENT: usize = 65_536;
/// How long a fact that is not urgent waits for others to share its write.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) enum Write {
    Fact(Fact, Option<Receipt>),
    Forget(JobId),
    /// The last one sent.
    Finish,
}

#[derive(Default)]
struct Batch {
    facts: Vec<Fact>,
    is_urgent: bool,
    is_last: bool,
    sequel: Sequel,
}

/// What must wait until another segment follows the batch's own.
#[derive(Default)]
struct Sequel {
    receipts: Vec<Receipt>,
    needless: Vec<Path>,
}

/// Writes until [`Write::Finish`]. An error means that another AM has taken over.
pub(crate) async fn write_queued(
    mut journal: Journal,
    mut queue: UnboundedReceiver<Write>,
    lease: &Lease,
    confirm: impl Fn(Receipt),
) -> Result<(), Failure> {
    let (mut due, mut is_finishing) = (Sequel::default(), false);
    while !(is_finishing && due.is_empty()) {
        if journal.is_snapshot_due() {
            lease.held().await;
            journal.snapshot().await?;
        }
        let batch = Batch::gather(&mut queue, &journal, !due.is_empty()).await;
        is_finishing |= batch.is_last;
        if batch.facts.is_empty() && due.is_empty() {
            continue;
        }
        lease.held().await;
        journal.append(batch.facts).await?;
        // A write proves nothing if the lease lapsed meanwhile: it may have gone into a gap.
        lease.held().await;
        std::mem::replace(&mut due, batch.sequel).carry_out(&mut journal, &confirm);
    }
    journal.finish_tidying().await;
    Ok(())
}

impl Batch {
    async fn gather(queue: &mut UnboundedReceiver<Write>, journal: &Journal, hurry: bool) -> Self {
        let mut batch = Self { is_urgent: hurry, ..Self::default() };
        let mut deadline = None;
        while !batch.is_last && batch.facts.len() < MAX_FACTS_PER_SEGMENT {
            let write = match (queue.try_recv(), deadline) {
                (Ok(write), _) => Some(write),
                _ if batch.is_urgent => break,
                (_, None) => queue.recv().await,
                (_, Some(deadline)) => match timeout_at(deadline, queue.recv()).await {
                    Ok(write) => write,
                    Err(_) => break,
                },
            };
            deadline.get_or_insert_with(|| Instant::now() + LINGER);
            match write.unwrap_or(Write::Finish) {
                Write::Fact(fact, receipt) => {
                    batch.is_urgent |= fact.is_urgent();
                    batch.add(fact, receipt);
                }
                Write::Forget(job) if journal.state.ledger.contains(job) => {
                    batch.add(Fact::Deleted { job }, None);
                }
                Write::Forget(_) => {}
                Write::Finish => batch.is_last = true,
            }
        }
        batch
    }

    fn add(&mut self, fact: Fact, receipt: Option<Receipt>) {
        if let Fact::Deleted { job } = fact {
            self.sequel.needless.push(history::path(job));
        }
        self.sequel.receipts.extend(receipt);
        self.facts.push(fact);
    }
}

impl Sequel {
    fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.needless.is_empty()
    }

    fn carry_out(self, journal: &mut Journal, confirm: impl Fn(Receipt)) {
        self.receipts.into_iter().for_each(confirm);
        if !self.needless.is_empty() {
            journal.discard(self.needless);
        }
    }
}
