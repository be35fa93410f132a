//! Finds the AM that leads, registers with it, and does so again whenever it is lost.

use crate::lease::Lease;
use crate::session::{self, Registration};
use crate::{Node, Standing};
use heddle_net::{NetError, Role, address_towards};
use heddle_proto::client::{Request, Response};
use heddle_proto::control::WorkerInfo;
use heddle_proto::{Code, Failure, PROTOCOL_VERSION};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// The delay doubles up to this while an AM refuses the worker.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);
/// For an AM that accepts a connection and then says nothing.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn keep_joined(node: Arc<Node>, standing: watch::Sender<Standing>) {
    loop {
        // All at once, since one that is dead takes seconds to give up on.
        let hopes = Mutex::new(node.config.ams.iter().map(String::as_str).collect());
        let tries = node.config.ams.iter().map(|am| Box::pin(keep_asking(&node, am, &hopes)));
        let (address, registration) = match futures::future::select_all(tries).await.0 {
            Ok(joined) => joined,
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

/// `hopes` are the addresses whose last answer was no refusal, and it fails once there are none.
/// Until then one that refused is asked again, since it may be upgraded, or its name may move.
async fn keep_asking<'a>(
    node: &Node,
    address: &'a str,
    hopes: &Mutex<BTreeSet<&'a str>>,
) -> Result<(&'a str, Registration), Failure> {
    let (mut told, mut delay) = (String::new(), RETRY_DELAY);
    loop {
        let silent = |_| Failure::new(Code::UNREACHABLE, format!("{address} does not answer"));
        let joining = tokio::time::timeout(ANSWER_TIMEOUT, join(node, address));
        let failure = match joining.await.map_err(silent).flatten() {
            Ok(registration) => return Ok((address, registration)),
            Err(failure) => failure,
        };
        let is_news = told != failure.message;
        if failure.fatal {
            hopes.lock().remove(address);
            if is_news && node.config.ams.len() > 1 {
                tracing::warn!("cannot join the AM at {address}: {failure}");
            }
            if hopes.lock().is_empty() {
                return Err(failure);
            }
            delay = (2 * delay).min(LONGEST_RETRY_DELAY);
        } else {
            hopes.lock().insert(address);
            if is_news {
                tracing::info!("waiting for the AM at {address}: {}", failure.message);
            }
            delay = RETRY_DELAY;
        }
        told = failure.message;
        tokio::time::sleep(delay).await;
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
                matches!(failure.code, Code::UNREACHABLE | Code::NOT_LEADER | Code::STORE)
                    || (failure.code == Code::LIMIT && !failure.fatal);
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
            address_towards(am).map(with_port).map_err(|error| {
                Failure::new(Code::UNREACHABLE, format!("cannot tell this host's address: {error}"))
            })
        }
        None => Ok(local.to_string()),
    }
}
