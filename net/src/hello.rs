//! The first bytes of a connection: each end sends a magic number and its protocol version.
//!
//! This exchange must never change, so that any two releases can name each other's version.

use crate::NetError;
use quinn::{ConnectionError, VarInt};
use std::net::SocketAddr;

const MAGIC: [u8; 4] = *b"HEDL";
/// Closes a connection over a bad hello. The reason is the closer's own hello, because closing
/// discards whatever the peer has not read.
const REFUSED: VarInt = VarInt::from_u32(1);

pub(crate) async fn exchange(
    quic: &quinn::Connection,
    peer: SocketAddr,
    version: u32,
) -> Result<(), NetError> {
    let ours = [MAGIC, version.to_le_bytes()].concat();
    let theirs = match swap(quic, &ours).await {
        Some(theirs) => theirs,
        None => match quic.close_reason() {
            Some(ConnectionError::ApplicationClosed(close)) if close.error_code == REFUSED => {
                close.reason.into()
            }
            Some(error) => return Err(NetError::from_quic(peer, error)),
            None => Vec::new(),
        },
    };
    check(&theirs, peer, version).inspect_err(|_| quic.close(REFUSED, &ours))
}

async fn swap(quic: &quinn::Connection, ours: &[u8]) -> Option<Vec<u8>> {
    let mut sending = quic.open_uni().await.ok()?;
    sending.write_all(ours).await.ok()?;
    sending.finish().ok()?;
    quic.accept_uni().await.ok()?.read_to_end(ours.len()).await.ok()
}

fn check(hello: &[u8], peer: SocketAddr, ours: u32) -> Result<(), NetError> {
    let version = hello.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok());
    match version.map(u32::from_le_bytes) {
        Some(theirs) if theirs == ours => Ok(()),
        Some(theirs) => Err(NetError::Version { peer, ours, theirs }),
        None => Err(NetError::NotHeddle { peer }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_needs_the_magic_number_and_a_whole_version() {
        let peer = ([127, 0, 0, 1], 1).into();
        assert!(check(b"HEDL\x07\0\0\0", peer, 7).is_ok());
        for bad in [&b""[..], b"HEDL\x07", b"GET \x07\0\0\0"] {
            assert!(matches!(check(bad, peer, 7), Err(NetError::NotHeddle { .. })), "{bad:?}");
        }
    }
}
