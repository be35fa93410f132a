//! Joins an AM and carries out what it sends.

use crate::job::Job;
use crate::outbox::Outbox;
use crate::{Node, Standing, calls, task};
use heddle_net::{Connection, NetError, Receiver, Role, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{ToWorker, WorkerInfo};
use heddle_proto::{Code, Failure, PROTOCOL_VERSION, WorkerId};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// One registration with an AM.
pub(crate) struct Session {
    pub node: Arc<Node>,
    pub id: WorkerId,
    pub am: Connection,
    pub outbox: Outbox,
}

pub(crate) async fn keep_joined(node: Arc<Node>, standing: watch::Sender<Standing>) {
    // One warning for each address, until something changes.
    let mut warnings = node.config.ams.len();
    for address in node.config.ams.iter().cycle() {
        match join(&node, address).await {
            Ok((id, am, sender, receiver)) => {
                tracing::info!("joined the AM at {address} as {id}");
                standing.send_replace(Standing::Joined);
                let (outbox, sending) = Outbox::new(sender);
                let session = Arc::new(Session { node: node.clone(), id, am, outbox });
                let ending = tokio::select! {
                    ending = sending => ending,
                    ending = session.receive(receiver) => ending,
                };
                session.am.close();
                node.close_jobs();
                standing.send_replace(Standing::Joining);
                let cause = ending.err().map_or("it hung up".into(), |error| error.to_string());
                tracing::warn!("lost the AM at {address}: {cause}");
                warnings = node.config.ams.len();
            }
            Err(failure) if failure.fatal => {
                standing.send_replace(Standing::Failed(failure));
                return;
            }
            Err(failure) if warnings > 0 => {
                warnings -= 1;
                tracing::warn!("waiting for the AM: {}", failure.message);
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn join(
    node: &Node,
    address: &str,
) -> Result<(WorkerId, Connection, Sender, Receiver), Failure> {
    let failed = |error: NetError| Failure { fatal: !error.is_transient(), ..error.into() };
    let am = node.endpoint.connect(address, Role::Am, PROTOCOL_VERSION).await.map_err(failed)?;
    let (mut sender, mut receiver) = am.open().await.map_err(failed)?;
    let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let info = WorkerInfo {
        host: node.config.host.clone().unwrap_or_else(host),
        address: advertised(node, am.remote_addr())?,
        slots: node.config.slots,
    };
    sender.send(&Request::Join(info)).await.map_err(failed)?;
    match receiver.recv().await.map_err(failed)? {
        Some(Response::Joined(id)) => Ok((id, am, sender, receiver)),
        Some(Response::Refused(failure)) => {
            Err(Failure { fatal: failure.code != Code::UNREACHABLE, ..failure })
        }
        _ => Err(Failure::new(Code::PROTOCOL, "the AM did not answer the request to join")),
    }
}

/// A worker that listens on every interface gives the address of the one that leads to the AM.
fn advertised(node: &Node, am: SocketAddr) -> Result<String, Failure> {
    let local = node.endpoint.local_addr();
    let with_port = |ip: IpAddr| SocketAddr::new(ip.to_canonical(), local.port()).to_string();
    match &node.config.advertise {
        Some(given) => Ok(match given.trim_matches(['[', ']']).parse() {
            Ok(ip) => with_port(ip),
            Err(_) if given.contains(':') => given.clone(),
            Err(_) => format!("{given}:{}", local.port()),
        }),
        None if local.ip().is_unspecified() => {
            let any: IpAddr = if am.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            // Connecting a datagram socket picks a route and sends nothing.
            let route = UdpSocket::bind((any, 0))
                .and_then(|socket| socket.connect(am).and_then(|()| socket.local_addr()));
            route.map(|from| with_port(from.ip())).map_err(|error| {
                Failure::new(Code::UNREACHABLE, format!("cannot tell this host's address: {error}"))
            })
        }
        None => Ok(local.to_string()),
    }
}

impl Session {
    async fn receive(self: &Arc<Self>, mut receiver: Receiver) -> Result<(), NetError> {
        let mut ticks = tokio::time::interval(PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = receiver.recv() => match message? {
                    Some(message) => _ = self.obey(message),
                    None => return Ok(()),
                },
                _ = ticks.tick() => self.node.jobs.lock().values().for_each(|job| job.ask_progress()),
            }
        }
    }

    /// Gives `None` for a message about something that has already ended.
    fn obey(self: &Arc<Self>, message: ToWorker) -> Option<()> {
        let node = &self.node;
        match message {
            ToWorker::OpenJob { job, fence, plan } => {
                let opened = Arc::new(Job::new(self.clone(), job, fence, plan));
                node.jobs.lock().insert(job, opened)?.close();
            }
            ToWorker::CloseJob(job) => node.jobs.lock().remove(&job)?.close(),
            ToWorker::Launch(launch) => task::start(node.job(launch.attempt.task.job)?, *launch),
            ToWorker::Kill(attempt) => node.job(attempt.task.job)?.attempt(attempt)?.kill(),
            ToWorker::CommitAnswer { attempt, answer } => {
                node.job(attempt.task.job)?.attempt(attempt)?.answer(answer);
            }
            ToWorker::Locations { job, vertex, updates } => {
                node.job(job)?.locations.update(vertex, updates);
            }
            ToWorker::Release { job, edge } => node.job(job)?.release(edge),
            ToWorker::Call { id, call } => calls::start(node.job(id.job)?, id, call),
            ToWorker::CancelCall(id) => node.job(id.job)?.calls.lock().get(&id)?.cancel(),
        }
        Some(())
    }
}
