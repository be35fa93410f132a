//! The control stream of each worker that has joined.

use crate::requests::patiently;
use crate::shell::Shell;
use heddle_am_core::Input;
use heddle_am_core::limits::SLOTS_PER_WORKER;
use heddle_net::{NetError, Receiver, Sender};
use heddle_proto::client::Response;
use heddle_proto::control::{FromWorker, Outcome, Report, ToWorker, WorkerInfo};
use heddle_proto::{Code, Failure, WorkerId};
use parking_lot::RwLock;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use tokio::sync::mpsc;

/// A worker that falls this many messages behind is counted as lost.
const MAX_UNSENT_MESSAGES: usize = 1 << 18;
/// Messages that are waiting share writes of about this size.
const WRITE_BYTES: usize = 256 << 10;
/// A host name, or one with a port.
const MAX_HOST_BYTES: usize = 261;
/// So many locations fit in a frame even with the longest addresses.
const LOCATIONS_PER_MESSAGE: usize = 100_000;

#[derive(Default)]
pub(crate) struct Workers {
    outboxes: RwLock<HashMap<WorkerId, mpsc::Sender<ToWorker>>>,
    last_id: AtomicU32,
}

impl Workers {
    /// Never waits. The message is dropped if the worker is gone.
    pub(crate) fn send(&self, worker: WorkerId, message: ToWorker) {
        let refused = |outbox: &mpsc::Sender<_>| outbox.try_send(message).is_err();
        let is_behind = self.outboxes.read().get(&worker).is_some_and(refused);
        if is_behind {
            // It must get nothing after a gap. Its stream ends when the outbox runs dry.
            self.outboxes.write().remove(&worker);
        }
    }
}

/// Joins a worker, and talks with it until it is lost. An error means that it did not join.
pub(crate) async fn serve(
    shell: &Shell,
    info: WorkerInfo,
    peer: SocketAddr,
    sender: &mut Sender,
    receiver: &mut Receiver,
) -> Result<(), Failure> {
    let info = checked(info, peer)?;
    let workers = &shell.workers;
    let worker = WorkerId(workers.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1));
    sender.queue(&Response::Joined(worker))?;
    let (outbox, unsent) = mpsc::channel(MAX_UNSENT_MESSAGES);
    workers.outboxes.write().insert(worker, outbox);
    tracing::info!("worker {worker} joined from {} with {} slots", info.address, info.slots);
    shell.engine.push_when_ready(Input::WorkerJoined { worker, info }).await;

    let parting = tokio::select! {
        parting = write(shell, worker, sender, unsent) => parting,
        parting = read(shell, worker, receiver) => parting,
    };
    workers.outboxes.write().remove(&worker);
    shell.engine.push(Input::WorkerLost(worker));
    let cause = parting.map_or_else(|failure| failure.message, String::from);
    tracing::info!("worker {worker} is gone: {cause}");
    Ok(())
}

fn checked(mut info: WorkerInfo, peer: SocketAddr) -> Result<WorkerInfo, Failure> {
    if !(1..=SLOTS_PER_WORKER).contains(&info.slots) {
        let problem = format!("a worker has 1 to {SLOTS_PER_WORKER} slots, not {}", info.slots);
        return Err(Failure::new(Code::LIMIT, problem).fatal());
    }
    for (what, text) in [("host name", &info.host), ("address", &info.address)] {
        if !(1..=MAX_HOST_BYTES).contains(&text.len()) || text.contains(char::is_control) {
            let problem = format!("a worker's {what} is 1 to {MAX_HOST_BYTES} bytes of plain text");
            return Err(Failure::new(Code::LIMIT, problem).fatal());
        }
    }
    // A worker that listens on all its interfaces can be reached on the one that reached the AM.
    if let Ok(address) = info.address.parse::<SocketAddr>()
        && address.ip().is_unspecified()
    {
        info.address = SocketAddr::new(peer.ip(), address.port()).to_string();
    }
    Ok(info)
}

/// Like [`write`], it ends with the reason why the worker is gone.
async fn read(
    shell: &Shell,
    worker: WorkerId,
    receiver: &mut Receiver,
) -> Result<&'static str, Failure> {
    while let Some(message) = receiver.recv().await? {
        match message {
            FromWorker::Logs { job, lines } => shell.jobs.append_log(job, lines),
            message => shell.engine.push_when_ready(Input::FromWorker { worker, message }).await,
        }
        // Frames that have already arrived are read without ever waiting.
        tokio::task::consume_budget().await;
    }
    Ok("it left")
}

async fn write(
    shell: &Shell,
    worker: WorkerId,
    sender: &mut Sender,
    mut unsent: mpsc::Receiver<ToWorker>,
) -> Result<&'static str, Failure> {
    loop {
        if unsent.is_empty() || sender.queued_bytes() >= WRITE_BYTES {
            patiently(sender.flush()).await?;
        }
        let Some(message) = unsent.recv().await else { return Ok("it fell too far behind") };
        if let Err(error) = queue(sender, &message) {
            let message = answer_for_unsendable(&message, error.into())?;
            shell.engine.push(Input::FromWorker { worker, message });
        }
    }
}

fn queue(sender: &mut Sender, message: &ToWorker) -> Result<(), NetError> {
    match *message {
        ToWorker::Locations { job, vertex, ref updates }
            if updates.len() > LOCATIONS_PER_MESSAGE =>
        {
            updates.chunks(LOCATIONS_PER_MESSAGE).try_for_each(|part| {
                sender.queue(&ToWorker::Locations { job, vertex, updates: part.to_vec() })
            })
        }
        _ => sender.queue(message),
    }
}

/// Work that is too large to send fails its own job. Dropping the worker instead would pass the
/// same message to the next, and so cost every job all its workers.
fn answer_for_unsendable(message: &ToWorker, failure: Failure) -> Result<FromWorker, Failure> {
    let failure = failure.fix("use fewer tasks, splits or output files");
    match message {
        ToWorker::Call { id, .. } => Ok(FromWorker::CallEnded { id: *id, result: Err(failure) }),
        ToWorker::Launch(launch) => Ok(FromWorker::Report(Report {
            progress: Vec::new(),
            ended: vec![(launch.attempt, Outcome::Failed(failure))],
        })),
        _ => Err(failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::JobId;

    #[test]
    fn a_worker_that_falls_behind_gets_nothing_after_the_gap() {
        let (workers, worker) = (Workers::default(), WorkerId(1));
        let (outbox, mut unsent) = mpsc::channel(1);
        workers.outboxes.write().insert(worker, outbox);
        let send = |number| workers.send(worker, ToWorker::CloseJob(JobId(number)));
        send(1);
        send(2);
        assert_eq!(unsent.try_recv(), Ok(ToWorker::CloseJob(JobId(1))));
        send(3);
        assert_eq!(unsent.try_recv(), Err(mpsc::error::TryRecvError::Disconnected));
    }
}
