//! The control stream of each worker that has joined.

mod registry;

pub(crate) use registry::Workers;

use crate::line::{PEER_TIMEOUT, Stream};
use crate::requests::Exchange;
use crate::shell::{Reign, Shell};
use crate::tenancy;
use heddle_am_core::Input;
use heddle_am_core::limits::SLOTS_PER_WORKER;
use heddle_net::{NetError, Receiver, Sender};
use heddle_proto::client::Response;
use heddle_proto::control::{FromWorker, Outcome, Report, ToWorker, WorkerInfo};
use heddle_proto::stream::FromStream;
use heddle_proto::tenancy::TenantName;
use heddle_proto::{Code, Failure, JobId, WorkerId};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

/// Messages that are waiting share writes of about this size.
const WRITE_BYTES: usize = 256 << 10;
/// A host name, or one with a port.
const MAX_HOST_BYTES: usize = 261;
/// So many locations fit in a frame even with the longest addresses.
const LOCATIONS_PER_MESSAGE: usize = 100_000;
/// Silence is counted in ticks, so that a freeze of the AM itself adds at most one.
const TICKS_PER_TIMEOUT: u32 = 10;

enum Parting {
    Left,
    Silent(Duration),
    Behind,
}

/// Joins a worker, and talks with it until it is lost. An error means that it did not join.
pub(crate) async fn serve(exchange: &mut Exchange<'_>, info: WorkerInfo) -> Result<(), Failure> {
    let Exchange { shell, caller, line, .. } = exchange;
    let Stream { peer, sender, receiver } = line.stream()?;
    let tenant = caller.account();
    let info = checked(WorkerInfo { tenant: tenant.cloned(), ..info }, peer.remote_addr())?;
    let workers = &shell.workers;
    let (worker, unsent) = workers.enter(tenant);
    let Reign { epoch, heartbeat_timeout, .. } = shell.reign;
    let heartbeat_timeout_ms = heartbeat_timeout.as_millis() as u64;
    let (store, identity) = (shell.reign.store.clone(), shell.reign.identity.clone());
    let joined = Response::Joined { worker, epoch, heartbeat_timeout_ms, store, identity };
    sender.queue(&joined).inspect_err(|_| workers.remove(worker))?;
    if let Some(tenant) = tenant.and_then(|name| shell.tenants.get(name)) {
        workers.send(worker, tenancy::peers(&tenant));
    }
    tracing::info!("worker {worker} joined from {} with {} slots", info.address, info.slots);
    shell.engine.push_when_ready(Input::WorkerJoined { worker, info }).await;

    let mut heard = Instant::now();
    let parting = tokio::select! {
        parting = write(shell, worker, sender, unsent) => parting,
        parting = read(shell, worker, tenant, receiver, &mut heard) => parting,
    };
    workers.remove(worker);
    shell.usage.forget(|_, on| on == worker);
    let has_left = matches!(parting, Ok(Parting::Left)) || peer.was_closed_by_peer();
    if !has_left {
        peer.close();
        // Until then it may still change an output, so its work cannot go to another.
        tokio::time::sleep_until(heard + heartbeat_timeout).await;
    }
    shell.engine.push(Input::WorkerLost(worker));
    match parting {
        _ if has_left => tracing::info!("worker {worker} has hung up; its own log says why"),
        Ok(Parting::Silent(length)) => {
            tracing::warn!("worker {worker} is lost: it sent no heartbeat for {length:?}");
        }
        Ok(_) => tracing::warn!("worker {worker} is lost: it fell too far behind"),
        Err(failure) => tracing::warn!("worker {worker} is lost: {}", failure.message),
    }
    Ok(())
}

fn checked(mut info: WorkerInfo, peer: SocketAddr) -> Result<WorkerInfo, Failure> {
    if !(1..=SLOTS_PER_WORKER).contains(&info.slots) {
        let problem = format!("a worker has 1 to {SLOTS_PER_WORKER} slots, not {}", info.slots);
        return Err(Failure::new(Code::LIMIT, problem).fatal());
    }
    let zone = info.zone.iter().map(|zone| ("zone", zone));
    for (what, text) in zone.chain([("host name", &info.host), ("address", &info.address)]) {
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

/// Keeps `heard` at the time of the last message.
async fn read(
    shell: &Shell,
    worker: WorkerId,
    tenant: Option<&TenantName>,
    receiver: &mut Receiver,
    heard: &mut Instant,
) -> Result<Parting, Failure> {
    let timeout = shell.reign.heartbeat_timeout;
    let mut ticks = tokio::time::interval(timeout / TICKS_PER_TIMEOUT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // It outlasts the ticks, so that a message is paid for once.
        let (mut next, mut silent_ticks) = (pin!(next_message(shell, tenant, receiver)), 0);
        let mut message = loop {
            tokio::select! {
                biased;
                message = &mut next => break message?,
                _ = ticks.tick() => silent_ticks += 1,
            }
            if silent_ticks >= TICKS_PER_TIMEOUT && heard.elapsed() >= timeout {
                return Ok(Parting::Silent(timeout));
            }
        };
        *heard = Instant::now();
        let is_own = |job| shell.jobs.owner(job).flatten().as_ref() == tenant;
        let is_heeded = tenant.is_none() || message.as_mut().is_none_or(|it| confine(it, is_own));
        match message {
            None => return Ok(Parting::Left),
            Some(_) if !is_heeded => {}
            Some(FromWorker::Usage(jobs)) => {
                jobs.into_iter().for_each(|(job, used)| shell.count_use(worker, job, used));
            }
            Some(FromWorker::Heartbeat { sent_ms }) => {
                shell.workers.send(worker, ToWorker::HeartbeatAnswer { sent_ms });
            }
            Some(FromWorker::Logs { job, lines }) => shell.jobs.append_log(job, lines),
            Some(FromWorker::Stream(FromStream::State { query, result })) => {
                shell.workers.answer(query, (worker, result));
            }
            Some(FromWorker::Compiled { query, result }) => {
                let result = result.map_err(|failure| failure.within(format!("worker {worker}")));
                shell.workers.answer(query, (worker, result.map(|()| None)));
            }
            Some(message) => {
                shell.engine.push_when_ready(Input::FromWorker { worker, message }).await;
            }
        }
        // Frames that have already arrived are read without ever waiting.
        tokio::task::consume_budget().await;
    }
}

async fn next_message(
    shell: &Shell,
    tenant: Option<&TenantName>,
    receiver: &mut Receiver,
) -> Result<Option<FromWorker>, Failure> {
    if let Some(tenant) = tenant
        && let Some(bytes) = receiver.next_size().await?
    {
        shell.throttles.pay_for_worker(tenant, bytes).await?;
    }
    Ok(receiver.recv().await?)
}

/// Takes out what a dedicated worker says of jobs that are not its own. False if nothing is left.
fn confine(message: &mut FromWorker, is_own: impl Fn(JobId) -> bool) -> bool {
    match message {
        FromWorker::Report(Report { progress, ended }) => {
            progress.retain(|(attempt, _)| is_own(attempt.task.job));
            ended.retain(|(attempt, _)| is_own(attempt.task.job));
            true
        }
        FromWorker::Usage(jobs) => {
            jobs.retain(|&(job, _)| is_own(job));
            true
        }
        FromWorker::MayCommit(attempt)
        | FromWorker::Stream(
            FromStream::Ready(attempt)
            | FromStream::Wish(attempt, _)
            | FromStream::Leads(attempt, _)
            | FromStream::Answer { attempt, .. },
        ) => is_own(attempt.task.job),
        FromWorker::CallEnded { id, .. } => is_own(id.job),
        FromWorker::Logs { job, .. } | FromWorker::Stream(FromStream::Holds(job, _)) => {
            is_own(*job)
        }
        // An answer counts only if this worker was asked.
        FromWorker::Compiled { .. } | FromWorker::Stream(FromStream::State { .. }) => true,
        FromWorker::Heartbeat { .. } | FromWorker::Duty(_) => true,
    }
}

async fn write(
    shell: &Shell,
    worker: WorkerId,
    sender: &mut Sender,
    mut unsent: mpsc::Receiver<ToWorker>,
) -> Result<Parting, Failure> {
    loop {
        if unsent.is_empty() || sender.queued_bytes() >= WRITE_BYTES {
            shell.reign.lease.held().await;
            let patience = PEER_TIMEOUT.max(shell.reign.heartbeat_timeout);
            let Ok(flushed) = tokio::time::timeout(patience, sender.flush()).await else {
                return Ok(Parting::Behind);
            };
            flushed?;
        }
        let Some(message) = unsent.recv().await else { return Ok(Parting::Behind) };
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
                sender.queue(&ToWorker::Locations { job, vertex, updates: part.into() })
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
