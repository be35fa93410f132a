//! An authenticated connection, and how it ends.

use crate::{NetError, Principal, Receiver, Role, Sender, hello, transport};
use rustls::pki_types::CertificateDer;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const MAX_LASTING_STREAMS: usize = 1 << 20;

/// A connection to another member of the cluster. It closes when its last clone and the last of
/// its streams are dropped; bytes that have not arrived by then are lost.
#[derive(Clone, Debug)]
pub struct Connection {
    guard: Arc<CloseOnDrop>,
    peer: SocketAddr,
    principal: Arc<Principal>,
}

/// The part of a connection that its endpoint keeps, to see the close on its way before exiting.
#[derive(Debug)]
pub(crate) struct Link {
    quic: quinn::Connection,
    notice: OnceLock<CloseNotice>,
}

/// How to tell that the packet announcing a close has left. Quinn does not say, short of waiting
/// out a draining period that would add tens of milliseconds to every command.
#[derive(Debug)]
enum CloseNotice {
    NotNeeded,
    /// It is the next packet after this many.
    Follows(u64),
    /// A packet left while closing, which may or may not have been the one.
    AssumedBy(Instant),
}

#[derive(Debug)]
struct CloseOnDrop(Arc<Link>);

impl Connection {
    /// Learns the role of a peer that TLS has accepted, and agrees on the version.
    pub(crate) async fn greet(link: Arc<Link>, version: u32) -> Result<Self, NetError> {
        let guard = Arc::new(CloseOnDrop(link));
        let quic = &guard.0.quic;
        let peer = canonical(quic.remote_address());
        let principal = (quic.peer_identity())
            .and_then(|chain| chain.downcast::<Vec<CertificateDer<'static>>>().ok())
            .and_then(|chain| Principal::in_certificate(chain.first()?));
        hello::exchange(quic, peer, principal.as_ref().map(|it| it.role), version).await?;
        let principal = principal.ok_or(NetError::NotHeddle { peer })?;
        if !matches!(principal.role, Role::Tenant | Role::ReadOnly) {
            transport::widen(quic);
        }
        Ok(Self { guard, peer, principal: principal.into() })
    }

    pub fn peer(&self) -> &Arc<Principal> {
        &self.principal
    }

    pub fn remote_addr(&self) -> SocketAddr {
        self.peer
    }

    pub fn is_closed(&self) -> bool {
        self.quic().close_reason().is_some()
    }

    /// Whether the peer itself ended the connection, as opposed to falling silent.
    pub fn was_closed_by_peer(&self) -> bool {
        matches!(self.quic().close_reason(), Some(quinn::ConnectionError::ApplicationClosed(_)))
    }

    /// Ends every stream at once, and tells the peer.
    pub fn close(&self) {
        self.guard.0.close();
    }

    /// Waits until the connection ends, and says why it did.
    pub async fn closed(&self) -> NetError {
        self.error(self.quic().closed().await)
    }

    /// Opens a stream, which the peer sees once something is sent. Waits while 1,024 are open.
    pub async fn open(&self) -> Result<(Sender, Receiver), NetError> {
        self.wrap(self.quic().open_bi().await)
    }

    /// Lets the peer open as many streams as usual, beside this many that may never end.
    pub fn make_room_beside(&self, lasting: usize) {
        let lasting = lasting.min(MAX_LASTING_STREAMS) as u32;
        self.quic().set_max_concurrent_bi_streams((transport::MAX_STREAMS + lasting).into());
    }

    /// Waits for the peer to open a stream. Cancel-safe.
    pub async fn accept(&self) -> Result<(Sender, Receiver), NetError> {
        self.wrap(self.quic().accept_bi().await)
    }

    fn wrap(
        &self,
        streams: Result<(quinn::SendStream, quinn::RecvStream), quinn::ConnectionError>,
    ) -> Result<(Sender, Receiver), NetError> {
        let (sending, receiving) = streams.map_err(|error| self.error(error))?;
        Ok((Sender::new(sending, self.clone()), Receiver::new(receiving, self.clone())))
    }

    pub(crate) fn error(&self, error: quinn::ConnectionError) -> NetError {
        NetError::from_quic(self.peer, error)
    }

    fn quic(&self) -> &quinn::Connection {
        &self.guard.0.quic
    }
}

impl Link {
    pub(crate) fn new(quic: quinn::Connection) -> Self {
        Self { quic, notice: OnceLock::new() }
    }

    pub(crate) fn close(&self) {
        self.notice.get_or_init(|| {
            if self.quic.close_reason().is_some() {
                return CloseNotice::NotNeeded;
            }
            let before = self.packets_sent();
            self.quic.close(0u32.into(), b"");
            if self.packets_sent() == before {
                CloseNotice::Follows(before)
            } else {
                CloseNotice::AssumedBy(Instant::now() + Duration::from_millis(1))
            }
        });
    }

    /// Whether it is closed and has nothing more to tell the peer.
    pub(crate) fn is_settled(&self) -> bool {
        match self.notice.get() {
            None => false,
            Some(CloseNotice::NotNeeded) => true,
            Some(CloseNotice::Follows(before)) => self.packets_sent() > *before,
            Some(CloseNotice::AssumedBy(moment)) => Instant::now() >= *moment,
        }
    }

    fn packets_sent(&self) -> u64 {
        self.quic.stats().udp_tx.datagrams
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Shows an IPv4 peer of a dual-stack socket as IPv4.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
