//! How TLS, QUIC and the UDP socket are set up.

use crate::congestion::FlooredCubicFactory;
use crate::{Identity, NetError};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{AckFrequencyConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use socket2::{Domain, Protocol, Socket, Type};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// Every certificate has this name too, so TLS proves membership whatever address was dialled.
/// The role is checked afterwards, when a mismatch can be explained.
pub(crate) const SERVER_NAME: &str = "cluster.heddle";
const ALPN: &[u8] = b"heddle";

/// A peer that is silent for this long is gone, unless the listening end is more patient.
/// Connecting takes at most as long.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// QUIC takes the shorter of the two ends' timeouts. Diallers offer this, so the listener decides.
pub const MAX_PATIENCE: Duration = Duration::from_secs(600);
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Quinn hands the kernel ten packets at once, and drops them all if they pass 64 KiB together.
const MAX_PACKET_BYTES: u16 = 6500;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
pub(crate) const MAX_STREAMS: u32 = 1024;
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const SEND_WINDOW_BYTES: u64 = 16 << 20;
/// All that a stranger or a tenant can make a listener hold for one connection, each way.
const NARROW_WINDOW_BYTES: u32 = 512 << 10;
const NARROW_STREAMS: u32 = 64;

/// Fewer acknowledgements save a fifth of the CPU time in bulk transfers.
const PACKETS_PER_ACK: u32 = 10;
/// A transfer's last few packets wait this long for their acknowledgement.
const MAX_ACK_DELAY: Duration = Duration::from_millis(2);
/// Sets how soon a lost first packet is repeated. The default suits the internet, not a cluster.
const INITIAL_RTT: Duration = Duration::from_millis(10);

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..ring::default_provider()
    })
}

pub(crate) fn client_config(identity: &Identity) -> Result<quinn::ClientConfig, NetError> {
    let mut tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(NetError::tls)?
        .with_root_certificates(identity.roots.clone())
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
    tls.alpn_protocols = vec![ALPN.into()];
    tls.resumption = rustls::client::Resumption::disabled();
    let tls = QuicClientConfig::try_from(tls).map_err(NetError::tls)?;
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(tuning(MAX_PATIENCE).into());
    Ok(config)
}

pub(crate) fn server_config(
    identity: &Identity,
    patience: Duration,
) -> Result<quinn::ServerConfig, NetError> {
    let verifier = WebPkiClientVerifier::builder_with_provider(identity.roots.clone(), provider())
        .build()
        .map_err(NetError::tls)?;
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(NetError::tls)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
    tls.alpn_protocols = vec![ALPN.into()];
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).map_err(NetError::tls)?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    let mut narrow = tuning(patience.clamp(IDLE_TIMEOUT, MAX_PATIENCE));
    narrow
        .max_concurrent_bidi_streams(NARROW_STREAMS.into())
        .receive_window(NARROW_WINDOW_BYTES.into())
        .send_window(NARROW_WINDOW_BYTES.into());
    config.transport_config(narrow.into());
    Ok(config)
}

/// For a peer that has proved to be one of the cluster's own.
pub(crate) fn widen(connection: &quinn::Connection) {
    connection.set_max_concurrent_bi_streams(MAX_STREAMS.into());
    // Each stream has a window too, so this one need never be reached.
    connection.set_receive_window(VarInt::from_u64(1 << 50).unwrap_or(VarInt::MAX));
    connection.set_send_window(SEND_WINDOW_BYTES);
}

fn tuning(idle_timeout: Duration) -> TransportConfig {
    let mut mtu = MtuDiscoveryConfig::default();
    mtu.upper_bound(MAX_PACKET_BYTES);
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(PACKETS_PER_ACK.into()).max_ack_delay(Some(MAX_ACK_DELAY));

    let mut config = TransportConfig::default();
    config
        .max_idle_timeout(Some(VarInt::from_u32(idle_timeout.as_millis() as u32).into()))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .initial_rtt(INITIAL_RTT)
        .mtu_discovery_config(Some(mtu))
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(FlooredCubicFactory))
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(1u32.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .send_window(SEND_WINDOW_BYTES)
        .datagram_receive_buffer_size(None);
    config
}

pub(crate) fn bind(
    address: SocketAddr,
    server: Option<quinn::ServerConfig>,
) -> io::Result<quinn::Endpoint> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Small buffers cost speed only, so a system that refuses large ones is no error.
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER_BYTES);
    socket.bind(&address.into())?;

    let mut config = quinn::EndpointConfig::default();
    // A client is seldom connected for long enough to repay the probes for larger packets.
    if server.is_some() {
        config.max_udp_payload_size(MAX_PACKET_BYTES).map_err(io::Error::other)?;
    }
    quinn::Endpoint::new(config, server, socket.into(), Arc::new(quinn::TokioRuntime))
}
