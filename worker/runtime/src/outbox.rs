//! Messages on their way to the AM, in order and merged where they can be.
//!
//! The queue needs no bound of its own: progress reports are small and few, an instance's log is
//! capped, and no new work arrives from an AM that has stopped reading.

use heddle_net::{NetError, Sender};
use heddle_proto::control::{FromWorker, Report};
use tokio::sync::mpsc;

/// How many messages are merged at most. It keeps a frame far below its limit.
const MERGED: usize = 32;

#[derive(Clone)]
pub(crate) struct Outbox(mpsc::UnboundedSender<FromWorker>);

impl Outbox {
    /// The future sends what is posted, until the stream breaks.
    pub(crate) fn new(mut am: Sender) -> (Self, impl Future<Output = Result<(), NetError>>) {
        let (outbox, mut posted) = mpsc::unbounded_channel();
        let sending = async move {
            let mut messages = Vec::new();
            while posted.recv_many(&mut messages, MERGED).await > 0 {
                messages.dedup_by(|later, earlier| merge(earlier, later));
                messages.drain(..).try_for_each(|message| am.queue(&message))?;
                am.flush().await?;
            }
            Ok(())
        };
        (Self(outbox), sending)
    }

    pub(crate) fn post(&self, message: FromWorker) {
        // Once the stream has broken, the AM has written off all that this worker was doing.
        let _ = self.0.send(message);
    }
}

fn merge(earlier: &mut FromWorker, later: &mut FromWorker) -> bool {
    match (earlier, later) {
        (FromWorker::Report(report), FromWorker::Report(Report { progress, ended })) => {
            report.progress.append(progress);
            report.ended.append(ended);
        }
        (FromWorker::Logs { job, lines }, FromWorker::Logs { job: same, lines: more })
            if job == same =>
        {
            lines.append(more);
        }
        _ => return false,
    }
    true
}
