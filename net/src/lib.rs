//! QUIC between the members of a cluster: identities, connections and framed streams.
//!
//! Both ends of a connection prove with a certificate that they belong to the same cluster, and in
//! which [`Role`]. What a role may ask for, and what the messages mean, is up to the caller.

mod authority;
mod congestion;
mod connection;
mod endpoint;
mod error;
mod frames;
mod hello;
mod identity;
mod silence;
mod stream;
mod transport;

pub use authority::{Authority, Issue, init_cluster};
pub use connection::Connection;
pub use endpoint::{Endpoint, Incoming};
pub use error::NetError;
pub use frames::{BadFrame, Frames};
pub use heddle_proto::tenancy::Role;
pub use hello::Release;
pub use identity::{Identity, Principal};
pub use silence::{Silence, address_towards};
pub use stream::{Receiver, Sender};
pub use transport::{MAX_PATIENCE, provider as crypto_provider};
