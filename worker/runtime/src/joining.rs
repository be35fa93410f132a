//! Finds the AM that leads, registers with it, and does so again whenever it is lost.

use crate::lease::Lease;
use crate::session::{self, Registration};
use crate::{Node, Standing};
use heddle_net::{NetError, Role};
use heddle_proto::client::{Request, Response};
use heddle_proto::control::WorkerInfo;
use heddle_proto::{Code, Failure, PROTOCOL_VERSION};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// For an AM that accepts a connection and then says nothing.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn keep_joined(node: Arc<Node>, standing: watch::Sender<Standing>) {
    loop {
        // All at once, since one that is dead takes seconds to give up on.
        let tries = node.config.ams.iter().map(|address| Box::pin(keep_asking(&node, address)));
        let (address, registration) = match futures::future::select_ok(tries).await {
            Ok((joined, _)) => joined,
            Err(failure) => {
                standing.send_replace(Standing::Failed(failure));
                return;
            }
        };
        let Registration { id, epoch, .. } = registration;
        tracing::info!("joined the AM at {address} as {id}, in epoch {epoch}");
        standing.send_replace(Standing::Joined);
        let cause = session::serve(&node, registration).await;
        standing.send_replace(Standing::Joining);
        if !node.stopping.is_cancelled() {
            tracing::warn!("lost the AM at {address}: {cause}");
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Fails only where asking again cannot help.
async fn keep_asking<'a>(
    node: &Node,
    address: &'a str,
) -> Result<(&'a str, Registration), Failure> {
    let mut last_code = None;
    loop {
        let silent = |_| Failure::new(Code::UNREACHABLE, format!("{address} does not answer"));
        let joining = tokio::time::timeout(ANSWER_TIMEOUT, join(node, address));
        let failure = match joining.await.map_err(silent).flatten() {
            Ok(registration) => return Ok((address, registration)),
            Err(failure) => failure,
        };
        if failure.fatal && node.config.ams.len() > 1 {
            tracing::warn!("cannot join the AM at {address}: {}", failure.message);
        }
        if failure.fatal {
            return Err(failure);
        }
        if last_code.replace(failure.code) != Some(failure.code) {
            tracing::info!("waiting for the AM at {address}: {}", failure.message);
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn join(node: &Node, address: &str) -> Result<Registration, Failure> {
    let failed = |error: NetError| Failure { fatal: !error.is_transient(), ..error.into() };
    let am = node.endpoint.connect(address, Role::Am, PROTOCOL_VERSION).await.map_err(failed)?;
    let (mut sender, mut receiver) = am.open().await.map_err(failed)?;
    let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let info = WorkerInfo {
        host: node.config.host.clone().unwrap_or_else(host),
        address: advertised(node, am.remote_addr())?,
        slots: node.config.slots,
        instance: node.instance,
        jobs: node.held.jobs(),
        zone: node.config.zone.clone(),
        duty: *node.intent.borrow(),
        copies: node.copies.holdings(),
        tenant: node.config.identity.principal().tenant.clone(),
    };
    let asked = Instant::now();
    sender.send(&Request::Join(info)).await.map_err(failed)?;
    match receiver.recv().await.map_err(failed)? {
        Some(Response::Joined { worker, epoch, heartbeat_timeout_ms, store, identity }) => {
            let reserved = crate::files::reserved(&node.config, &store, identity.as_deref()).into();
            let lease = Lease::new(asked, heartbeat_timeout_ms);
            Ok(Registration { id: worker, epoch, lease, am, sender, receiver, reserved })
        }
        Some(Response::Refused(failure)) => {
            let passing =
                matches!(failure.code, Code::UNREACHABLE | Code::NOT_LEADER | Code::STORE);
            Err(Failure { fatal: !passing, ..failure })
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
