//! What one request comes by and is answered on. QUIC and HTTP then share every check and answer.

use heddle_net::{Connection, NetError, Receiver, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::{Code, Failure};
use std::time::Duration;
use tokio::sync::mpsc;

/// How long a peer may keep the AM waiting for its request, for more of an upload, or to be read.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(60);
const TENANT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Line {
    Quic(Stream),
    Http { request: Option<Request>, responses: mpsc::Sender<Response> },
}

pub(crate) struct Stream {
    pub(crate) peer: Connection,
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
}

impl Line {
    /// For the requests that are followed by more than responses.
    pub(crate) fn stream(&mut self) -> Result<&mut Stream, Failure> {
        match self {
            Self::Quic(stream) => Ok(stream),
            Self::Http { .. } => {
                Err(Failure::new(Code::PROTOCOL, "HTTP cannot carry this request"))
            }
        }
    }

    pub(crate) async fn request_size(&mut self) -> Result<Option<usize>, Failure> {
        match self {
            Self::Quic(Stream { peer, receiver, .. }) => {
                patiently(peer, receiver.next_size()).await
            }
            Self::Http { .. } => Ok(Some(0)),
        }
    }

    pub(crate) async fn request(&mut self) -> Result<Option<Request>, Failure> {
        match self {
            Self::Quic(Stream { peer, receiver, .. }) => patiently(peer, receiver.recv()).await,
            Self::Http { request, .. } => Ok(request.take()),
        }
    }

    pub(crate) async fn send(&mut self, response: Response) -> Result<(), Failure> {
        match self {
            Self::Quic(Stream { peer, sender, .. }) => {
                patiently(peer, sender.send(&response)).await
            }
            Self::Http { responses, .. } => {
                let sent = responses.send_timeout(response, TENANT_TIMEOUT).await;
                sent.map_err(|_| Failure::new(Code::PROTOCOL, "the client does not read"))
            }
        }
    }

    /// Waits until nobody is listening. Cancel-safe.
    pub(crate) async fn abandoned(&self) {
        match self {
            Self::Quic(stream) => stream.sender.abandoned().await,
            Self::Http { responses, .. } => responses.closed().await,
        }
    }

    /// If the failure is that the peer has gone, there is nobody to tell.
    pub(crate) async fn refuse(mut self, failure: Failure) {
        let refusal = Response::Refused(failure);
        let Self::Quic(Stream { peer, mut sender, receiver }) = self else {
            return drop(self.send(refusal).await);
        };
        // So that a client which is still sending stops, and reads.
        drop(receiver);
        let _ = patiently(&peer, sender.send(&refusal)).await;
    }
}

/// Bounds a wait that only the peer can end.
pub(crate) async fn patiently<T>(
    peer: &Connection,
    wait: impl Future<Output = Result<T, NetError>>,
) -> Result<T, Failure> {
    let patience = if peer.peer().tenant.is_some() { TENANT_TIMEOUT } else { PEER_TIMEOUT };
    let Ok(outcome) = tokio::time::timeout(patience, wait).await else {
        let problem = format!("the AM waits at most {} s for the other end", patience.as_secs());
        return Err(Failure::new(Code::PROTOCOL, problem));
    };
    Ok(outcome?)
}
