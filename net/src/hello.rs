//! The first bytes of a connection: each end says which protocol it speaks, and which release it is.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | `HEDL` |
//! | 4 | The protocol version, little-endian |
//! | 1 | The length of the next field |
//! | any | The release, such as `1.2.0`, in printable ASCII |
//! | any | Room for later releases, up to 512 bytes in all. A reader skips what it does not know. |
//!
//! These fields must never change, so that any two releases can name each other.

use crate::{NetError, Role};
use quinn::{ConnectionError, VarInt};
use std::fmt;
use std::net::SocketAddr;

const MAGIC: [u8; 4] = *b"HEDL";
/// It must fit in the one packet that closes a connection.
const MAX_BYTES: usize = 512;
/// Closes a connection over a bad hello. The reason is the closer's own hello, because closing
/// discards whatever the peer has not read.
const REFUSED: VarInt = VarInt::from_u32(1);

/// What one end of a connection runs. Two releases work together if their protocols are the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub name: Box<str>,
    pub protocol: u32,
}

impl Release {
    fn hello(&self) -> Vec<u8> {
        let name = self.name.as_bytes();
        [&MAGIC[..], &self.protocol.to_le_bytes(), &[name.len() as u8], name].concat()
    }

    fn in_hello(hello: &[u8]) -> Option<Self> {
        let (protocol, rest) = hello.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (&length, rest) = rest.split_first()?;
        let name =
            rest.get(..length.into()).filter(|name| name.iter().all(u8::is_ascii_graphic))?;
        Some(Self {
            name: str::from_utf8(name).ok()?.into(),
            protocol: u32::from_le_bytes(*protocol),
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Heddle {} (protocol {})", self.name, self.protocol)
    }
}

/// `role` is the peer's, unless it has one that this release does not know.
pub(crate) async fn exchange(
    quic: &quinn::Connection,
    peer: SocketAddr,
    role: Option<Role>,
    protocol: u32,
) -> Result<(), NetError> {
    let ours = Release { name: env!("CARGO_PKG_VERSION").into(), protocol };
    let hello = ours.hello();
    let theirs = match swap(quic, &hello).await {
        Some(theirs) => theirs,
        None => match quic.close_reason() {
            Some(ConnectionError::ApplicationClosed(close)) if close.error_code == REFUSED => {
                close.reason.into()
            }
            Some(error) => return Err(NetError::from_quic(peer, error)),
            None => Vec::new(),
        },
    };
    check(&theirs, peer, role, ours).inspect_err(|_| quic.close(REFUSED, &hello))
}

async fn swap(quic: &quinn::Connection, ours: &[u8]) -> Option<Vec<u8>> {
    let mut sending = quic.open_uni().await.ok()?;
    sending.write_all(ours).await.ok()?;
    sending.finish().ok()?;
    quic.accept_uni().await.ok()?.read_to_end(MAX_BYTES).await.ok()
}

fn check(
    hello: &[u8],
    peer: SocketAddr,
    role: Option<Role>,
    ours: Release,
) -> Result<(), NetError> {
    match Release::in_hello(hello) {
        Some(theirs) if theirs.protocol == ours.protocol => Ok(()),
        Some(theirs) => Err(NetError::Version { peer, role, ours, theirs }),
        None => Err(NetError::NotHeddle { peer }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::Failure;

    fn ours() -> Release {
        Release { name: "1.2.0".into(), protocol: 7 }
    }

    fn hear(hello: &[u8]) -> Result<(), NetError> {
        check(hello, ([127, 0, 0, 1], 1).into(), Some(Role::Am), ours())
    }

    #[test]
    fn the_bytes_of_a_hello_stay_as_they_are() {
        assert_eq!(ours().hello(), b"HEDL\x07\0\0\0\x051.2.0");
    }

    #[test]
    fn another_release_of_the_same_protocol_is_welcome_whatever_it_adds() {
        hear(b"HEDL\x07\0\0\0\x051.2.9\xff\0more").unwrap();
    }

    #[test]
    fn a_hello_needs_every_field_whole_and_printable() {
        let bad: [&[u8]; 6] = [
            b"",
            b"HEDL\x07",
            b"HEDL\x07\0\0\0",
            b"HEDL\x07\0\0\0\x051.2",
            b"HEDL\x08\0\0\0\x04\x1b[2J",
            b"GET \x07\0\0\0\x051.2.0",
        ];
        for hello in bad {
            assert!(matches!(hear(hello), Err(NetError::NotHeddle { .. })), "{hello:?}");
        }
    }

    #[test]
    fn a_mismatch_names_both_releases_and_the_end_to_upgrade() {
        let newer = Failure::from(hear(b"HEDL\x08\0\0\0\x052.0.0").unwrap_err());
        assert_eq!(
            newer.message,
            "the AM at 127.0.0.1:1 runs Heddle 2.0.0 (protocol 8), which cannot work with this \
             program's Heddle 1.2.0 (protocol 7)"
        );
        assert_eq!(newer.fix.unwrap(), "upgrade this program to Heddle 2.0.0");
        let older = Failure::from(hear(b"HEDL\x06\0\0\0\x050.9.1").unwrap_err());
        assert_eq!(older.fix.unwrap(), "upgrade the AM to Heddle 1.2.0, or run 0.9.1 here");
    }
}
