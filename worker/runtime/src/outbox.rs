//! Messages on their way to the AM, in order and merged where they can be.
//!
//! The queue needs no bound of its own: progress reports are small and few, an instance's log is
//! capped, and no new work arrives from an AM that has stopped reading.

use heddle_net::{NetError, Sender};
use heddle_proto::control::{FromWorker, Outcome, Report};
use heddle_proto::limits::FRAME_BYTES;
use heddle_proto::stream::FromStream;
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use tokio::sync::mpsc;

/// How many messages are merged at most. With the next, it keeps a frame far below its limit.
const MERGED: usize = 32;
/// A larger report is merged with none.
const MERGEABLE_BYTES: usize = 1 << 20;
/// What a task of a tenant's may tell the AM at its end, or at a checkpoint.
const TENANT_REPORT_BYTES: usize = 16 << 20;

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

fn size(message: &FromWorker) -> usize {
    postcard::experimental::serialized_size(message).unwrap_or(usize::MAX)
}

/// Makes a result that is too large a failure of its own job. Sent as it is, it would end the session.
pub(crate) fn fit(message: &mut FromWorker, is_tenants: bool) {
    let is_call = matches!(message, FromWorker::CallEnded { .. });
    let most = if is_tenants && !is_call { TENANT_REPORT_BYTES } else { FRAME_BYTES };
    if size(message) <= most {
        return;
    }
    let problem = format!("what it has to tell the AM is over {}", format_size(most as u64));
    let fix = "use fewer splits or output files, or shorter names and positions for them";
    let failure = Failure::new(Code::LIMIT, problem).fix(fix).fatal();
    match message {
        FromWorker::Report(Report { ended, .. }) => {
            ended.iter_mut().for_each(|(_, outcome)| *outcome = Outcome::Failed(failure.clone()));
        }
        FromWorker::CallEnded { result, .. } => *result = Err(failure),
        FromWorker::Stream(FromStream::Answer { result, .. }) => *result = Err(failure),
        _ => {}
    }
}

fn merge(earlier: &mut FromWorker, later: &mut FromWorker) -> bool {
    let is_large =
        |it: &FromWorker| matches!(it, FromWorker::Report(_)) && size(it) > MERGEABLE_BYTES;
    if is_large(earlier) || is_large(later) {
        return false;
    }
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
