//! One UDP socket, from which connections are made and accepted.

use crate::connection::{Link, canonical};
use crate::silence::{self, Silence};
use crate::transport::{self, IDLE_TIMEOUT, SERVER_NAME};
use crate::{Connection, Identity, NetError, Role};
use parking_lot::Mutex;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How many of a host name's addresses are tried, all at once.
const MAX_ADDRESSES: usize = 8;
/// The longest that closing waits for its packets to leave.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// Must be made inside a tokio runtime. Clones share the socket.
#[derive(Clone, Debug)]
pub struct Endpoint {
    quic: quinn::Endpoint,
    local: SocketAddr,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
}

/// A peer that has knocked but not yet proved who it is. Dropping this turns it away.
#[derive(Debug)]
pub struct Incoming {
    quic: quinn::Incoming,
    endpoint: Endpoint,
}

impl Endpoint {
    /// An endpoint that accepts connections at `address`, and can make them too.
    pub fn listen(identity: &Identity, address: SocketAddr) -> Result<Self, NetError> {
        Self::listen_patiently(identity, address, IDLE_TIMEOUT)
    }

    /// Like [`listen`](Self::listen), but both ends of an accepted connection bear a silence of
    /// `patience`, which counts as at least 5 s and at most [`MAX_PATIENCE`](crate::MAX_PATIENCE).
    pub fn listen_patiently(
        identity: &Identity,
        address: SocketAddr,
        patience: Duration,
    ) -> Result<Self, NetError> {
        let server = transport::server_config(identity, patience)?;
        Self::new(identity, address, transport::bind(address, Some(server)))
    }

    /// An endpoint that only makes connections.
    pub fn client(identity: &Identity) -> Result<Self, NetError> {
        let any_v4 = (Ipv4Addr::UNSPECIFIED, 0).into();
        let bound = transport::bind((Ipv6Addr::UNSPECIFIED, 0).into(), None)
            .or_else(|_no_ipv6| transport::bind(any_v4, None));
        Self::new(identity, any_v4, bound)
    }

    fn new(
        identity: &Identity,
        address: SocketAddr,
        bound: io::Result<quinn::Endpoint>,
    ) -> Result<Self, NetError> {
        let (local, mut quic) =
            bound.and_then(|quic| Ok((quic.local_addr()?, quic))).map_err(|cause| {
                match cause.kind() {
                    io::ErrorKind::AddrInUse => NetError::PortInUse(address),
                    _ => NetError::Bind { address, cause },
                }
            })?;
        quic.set_default_client_config(transport::client_config(identity)?);
        Ok(Self { quic, local, links: Arc::default() })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Connects to `HOST:PORT`, which must have the role `expect` and speak `version`.
    /// Keeps knocking for 5 s, so the peer may still be starting. A name is resolved anew each time.
    pub async fn connect(
        &self,
        address: &str,
        expect: Role,
        version: u32,
    ) -> Result<Connection, NetError> {
        let unreachable =
            |cause| NetError::Unreachable { role: expect, address: address.into(), cause };
        let silent = |cause| NetError::Silent { role: expect, address: address.into(), cause };
        let mut suspected = Silence::UnknownName;
        let attempt = async {
            let targets = self.resolve(address).await.map_err(|cause| match cause.kind() {
                io::ErrorKind::InvalidInput => NetError::BadAddress(address.into()),
                _ => silent(Silence::UnknownName),
            })?;
            let mut error = unreachable("it has no address that this socket can send to".into());
            // Of a name's addresses, the IPv6 ones are the likeliest to be unused.
            let Some(&probed) = targets.iter().min_by_key(|target| target.is_ipv6()) else {
                return Err(error);
            };
            let mut dials: JoinSet<_> =
                targets.into_iter().map(|target| self.clone().dial(target, version)).collect();
            let first = async {
                while let Some(Ok(dialled)) = dials.join_next().await {
                    match dialled {
                        Ok(connection) => return Ok(connection),
                        Err(NetError::Lost { cause, .. }) => error = unreachable(cause),
                        Err(refusal) => return Err(refusal),
                    }
                }
                Err(error)
            };
            suspected = Silence::Dropped;
            tokio::select! {
                dialled = first => dialled,
                never = silence::investigate(probed, &mut suspected) => never,
            }
        };
        let connection = timeout(IDLE_TIMEOUT, attempt).await.map_err(|_| silent(suspected))??;
        let (peer, found) = (connection.remote_addr(), connection.peer().role);
        if found != expect {
            return Err(NetError::WrongRole { peer, expected: expect, found });
        }
        Ok(connection)
    }

    async fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        let found = tokio::net::lookup_host(address).await?;
        let usable = found.filter(|target| target.is_ipv4() || self.local.is_ipv6());
        Ok(usable.map(loopback_if_unspecified).take(MAX_ADDRESSES).collect())
    }

    async fn dial(self, target: SocketAddr, version: u32) -> Result<Connection, NetError> {
        let connecting = self.quic.connect(target, SERVER_NAME).map_err(|error| match error {
            quinn::ConnectError::InvalidRemoteAddress(_) => {
                NetError::BadAddress(target.to_string())
            }
            other => NetError::lost(target, other),
        })?;
        let quic = connecting.await.map_err(|error| NetError::from_quic(target, error))?;
        Connection::greet(self.register(quic), version).await
    }

    /// Gives `None` once the endpoint is closed. Cancel-safe.
    pub async fn accept(&self) -> Option<Incoming> {
        Some(Incoming { quic: self.quic.accept().await?, endpoint: self.clone() })
    }

    /// Closes every connection. Returns as soon as the packets that say so have left, so that the
    /// process can exit without its peers having to time out.
    pub async fn close(&self) {
        let mut links = std::mem::take(&mut *self.links.lock());
        links.iter().for_each(|link| link.close());
        self.quic.close(0u32.into(), b"");
        let began = Instant::now();
        loop {
            links.retain(|link| !link.is_settled());
            let waited = began.elapsed();
            if links.is_empty() || waited > CLOSE_TIMEOUT {
                return;
            }
            // The packets usually leave in microseconds, far below the timer's resolution.
            if waited < Duration::from_millis(1) {
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    fn register(&self, quic: quinn::Connection) -> Arc<Link> {
        let link = Arc::new(Link::new(quic));
        let mut links = self.links.lock();
        links.retain(|link| Arc::strong_count(link) > 1 || !link.is_settled());
        links.push(link.clone());
        link
    }
}

impl Incoming {
    pub fn remote_addr(&self) -> SocketAddr {
        canonical(self.quic.remote_address())
    }

    /// Completes the handshake. It can take 5 s, so run it apart from the accepting loop.
    pub async fn establish(self, version: u32) -> Result<Connection, NetError> {
        let peer = self.remote_addr();
        let handshake = async {
            let quic = self.quic.await.map_err(|error| NetError::from_quic(peer, error))?;
            Connection::greet(self.endpoint.register(quic), version).await
        };
        (timeout(IDLE_TIMEOUT, handshake).await)
            .unwrap_or_else(|_| Err(NetError::lost(peer, "it did not finish the handshake")))
    }
}

/// Lets the address that a server listens on, such as `0.0.0.0:7700`, be dialled on its own host.
fn loopback_if_unspecified(mut target: SocketAddr) -> SocketAddr {
    if target.ip().is_unspecified() {
        target.set_ip(match target {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    target
}
