//! Accepts connections, and bounds what each can cost.

use crate::{Request, Response, TlsFiles};
use heddle_proto::{Code, Failure};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

const MOST_CONNECTIONS: usize = 512;
/// For a handshake or a request's head, and so also between requests.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client that has stopped reading, or is gone.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 64 << 10;
/// After a failure to accept, such as from a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// `flag` is how the user named the address.
    pub async fn bind(
        address: SocketAddr,
        tls: Option<&TlsFiles>,
        flag: &str,
    ) -> Result<Self, Failure> {
        let tls = tls.map(TlsFiles::load).transpose()?;
        let bound = TcpListener::bind(address).await.and_then(|tcp| Ok((tcp.local_addr()?, tcp)));
        let (address, tcp) = bound.map_err(|cause| {
            let (problem, fix) = match cause.kind() {
                ErrorKind::AddrInUse => (
                    format!("the TCP port {address} is in use"),
                    format!("stop the program that has it, or give {flag} another port"),
                ),
                _ => (
                    format!("cannot serve HTTP on {address}: {cause}"),
                    format!("give {flag} an address of this host, and a port above 1023"),
                ),
            };
            Failure::new(Code::UNREACHABLE, problem).fix(fix).fatal()
        })?;
        Ok(Self { tcp, address, tls })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Dropping the future closes every connection.
    pub async fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        answer: impl Fn(Request, SocketAddr) -> F + Send + Sync + 'static,
    ) {
        let (answer, mut connections) = (Arc::new(answer), JoinSet::new());
        loop {
            let Ok((socket, peer)) = self.tcp.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() >= MOST_CONNECTIONS {
                continue;
            }
            // Either fails only for a connection that has already ended.
            let _ = socket.set_nodelay(true);
            let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(WRITE_TIMEOUT));
            let (tls, answer) = (self.tls.clone(), answer.clone());
            connections.spawn(async move {
                let answer = move |request| answer(request, peer);
                let Some(tls) = tls else { return converse(socket, answer).await };
                if let Ok(Ok(socket)) = tokio::time::timeout(READ_TIMEOUT, tls.accept(socket)).await
                {
                    converse(socket, answer).await;
                }
            });
        }
    }
}

async fn converse<F: Future<Output = Response>>(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request) -> F,
) {
    let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
        let answering = answer(request.into_parts().0);
        async { Ok::<_, Infallible>(answering.await) }
    });
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(BUFFER_BYTES);
    // However a client leaves, there is nothing more to do for it.
    let _ = settings.serve_connection(TokioIo::new(socket), service).await;
}
