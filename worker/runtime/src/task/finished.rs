//! An attempt at a task that had finished in its checkpoint. It runs no plugin, and only ends again.

use super::flow::Flow;
use super::ports::Ports;
use super::{Mail, Mailbox, Stop};
use crate::mailbox;
use crate::pipe::Item;
use heddle_proto::stream::Restore;
use heddle_proto::{Code, Failure};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Finished<'a> {
    pub flow: &'a mut Flow,
    pub ports: &'a mut Ports,
    pub progress_asked: &'a AtomicBool,
}

pub(super) fn has_finished(restore: &Restore) -> bool {
    let has_input = restore.more_splits || !restore.splits.is_empty();
    restore.tasks > 0 && !has_input && restore.snapshots.iter().all(|snapshot| snapshot.finished)
}

impl mailbox::Task for Finished<'_> {
    type Mail = Mail;
    type Error = Stop;

    async fn input(&mut self, mailbox: &mut Mailbox) -> Result<(), Stop> {
        let gate = self.flow.gate();
        if gate.has_ended() {
            mailbox.postbox().finish();
        } else if let Some(arrival) = mailbox.poll_input(|context| gate.poll(context, |_| true))
            && let Item::Records(_) = arrival.item
        {
            let message = "records have come for a vertex that had finished in the checkpoint";
            let fix = "rename the vertex, and give `--drop-state` to start it afresh";
            return Err(Failure::new(Code::STATE_MISMATCH, message).fix(fix).fatal().into());
        }
        Ok(())
    }

    async fn mail(&mut self, mail: Mail, _: &mut Mailbox) -> Result<(), Stop> {
        if let Mail::ReportProgress = mail {
            self.progress_asked.store(false, Relaxed);
            self.ports.reporter.report(1.0, self.ports.metrics(), true);
        }
        Ok(())
    }
}
