//! Finds out why an address does not answer. QUIC itself ignores the system's reports of that.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;
use tokio::time::sleep;

/// A connection that is made sooner costs no probe.
const FIRST_PROBE: Duration = Duration::from_millis(2_500);
/// Hosts report a closed port only about once a second, so one probe is not enough.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Silence {
    #[error("its name does not resolve")]
    UnknownName,
    #[error("its host says that nothing listens on that UDP port")]
    PortClosed,
    #[error("there is no route to its host")]
    NoRoute,
    #[error("this host's firewall does not let UDP out to it")]
    BlockedHere,
    #[error("no answer to UDP in 5 s, so a firewall drops it, or the host or process is stuck")]
    Dropped,
}

impl Silence {
    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::UnknownName => "check the name's spelling, and this host's DNS",
            Self::PortClosed => "start it, or check the port, and that no firewall rejects UDP",
            Self::NoRoute => "check the address, that the host is up, and that no firewall bars it",
            Self::BlockedHere => "allow outgoing UDP to that port",
            Self::Dropped => "allow UDP to that port and back; a rule for TCP is not enough",
        }
    }
}

/// Probes `target` until it is dropped, and keeps what it last learned in `found`.
pub(crate) async fn investigate(target: SocketAddr, found: &mut Silence) -> ! {
    sleep(FIRST_PROBE).await;
    loop {
        match probe(target).await.map_err(|error| error.kind()) {
            Err(ErrorKind::ConnectionRefused) => *found = Silence::PortClosed,
            Err(ErrorKind::PermissionDenied) => *found = Silence::BlockedHere,
            Err(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                *found = Silence::NoRoute;
            }
            Ok(()) | Err(_) => {}
        }
    }
}

/// Only a connected socket is told of errors. A listener discards the one byte as too short.
async fn probe(target: SocketAddr) -> io::Result<()> {
    let sent = connected(target).and_then(|socket| socket.send(&[0]).map(|_| socket));
    sleep(PROBE_INTERVAL).await;
    sent?.take_error()?.map_or(Ok(()), Err)
}

/// The address of this host from which packets leave for `target`. It sends none.
pub fn address_towards(target: SocketAddr) -> io::Result<IpAddr> {
    Ok(connected(target)?.local_addr()?.ip())
}

fn connected(target: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_nonblocking(true)?;
    socket.connect(target)?;
    Ok(socket)
}
