//! What can go wrong on the network, in the user's terms.

use crate::{Release, Role, Silence};
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure, limits};
use quinn::{ConnectionError, TransportErrorCode};
use rustls::AlertDescription;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NetError {
    #[error("cannot use {} as an identity: {problem}", path.display())]
    BadIdentity { path: PathBuf, problem: String },
    #[error("cannot use {} as the cluster's key: {problem}", path.display())]
    BadAuthority { path: PathBuf, problem: String },
    #[error("{0:?} cannot name an identity")]
    BadName(String),
    #[error("{} already exists, and keys are never overwritten", .0.display())]
    AlreadyExists(PathBuf),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot listen on {address}: {cause}")]
    Bind { address: SocketAddr, cause: io::Error },
    #[error("cannot listen on {0}: its UDP port is already in use")]
    PortInUse(SocketAddr),
    #[error("{0:?} is not an address")]
    BadAddress(String),
    #[error("cannot reach the {role} at {address}: {cause}")]
    Unreachable { role: Role, address: String, cause: String },
    #[error("cannot reach the {role} at {address}: {cause}")]
    Silent { role: Role, address: String, cause: Silence },
    #[error("{peer} belongs to another cluster than this identity")]
    ForeignCluster { peer: SocketAddr },
    #[error("{peer} has the role `{found}`, not `{expected}`")]
    WrongRole { peer: SocketAddr, expected: Role, found: Role },
    #[error("{peer} does not speak Heddle's protocol")]
    NotHeddle { peer: SocketAddr },
    #[error(
        "the {} at {peer} runs {theirs}, which cannot work with this program's {ours}",
        program_of(*role)
    )]
    Version { peer: SocketAddr, role: Option<Role>, ours: Release, theirs: Release },
    #[error(
        "a message of {bytes} bytes is over the frame limit of {}",
        format_size(limits::FRAME_BYTES as u64)
    )]
    FrameTooLarge { bytes: u64 },
    #[error("a message could not be encoded: {0}")]
    Unencodable(String),
    #[error("{peer} sent a malformed message: {problem}")]
    Malformed { peer: SocketAddr, problem: String },
    #[error("lost the connection to {peer}: {cause}")]
    Lost { peer: SocketAddr, cause: String },
}

impl NetError {
    /// Whether the same attempt could work later, with nothing reconfigured.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Silent { .. } | Self::Lost { .. })
    }

    pub(crate) fn tls(cause: impl std::fmt::Display) -> Self {
        Self::Tls(cause.to_string())
    }

    pub(crate) fn lost(peer: SocketAddr, cause: impl std::fmt::Display) -> Self {
        Self::Lost { peer, cause: cause.to_string() }
    }

    pub(crate) fn from_quic(peer: SocketAddr, error: ConnectionError) -> Self {
        let code = match &error {
            ConnectionError::TransportError(error) => Some(error.code),
            ConnectionError::ConnectionClosed(close) => Some(close.error_code),
            _ => None,
        };
        let alerts = |alert| code == Some(TransportErrorCode::crypto(u8::from(alert)));
        if alerts(AlertDescription::UnknownCA) || alerts(AlertDescription::DecryptError) {
            return Self::ForeignCluster { peer };
        }
        if alerts(AlertDescription::NoApplicationProtocol) {
            return Self::NotHeddle { peer };
        }
        match error {
            ConnectionError::VersionMismatch => Self::NotHeddle { peer },
            ConnectionError::TimedOut => Self::lost(peer, "it stopped answering"),
            ConnectionError::ApplicationClosed(_) => Self::lost(peer, "it closed the connection"),
            ConnectionError::LocallyClosed => Self::lost(peer, "this end closed it"),
            other => Self::lost(peer, other.to_string().escape_debug()),
        }
    }

    fn code(&self) -> Code {
        use NetError::*;
        match self {
            Bind { .. } | PortInUse(_) | BadAddress(_) => Code::UNREACHABLE,
            Unreachable { .. } | Silent { .. } | Lost { .. } => Code::UNREACHABLE,
            BadIdentity { .. } | BadAuthority { .. } | BadName(_) | Tls(_) => Code::NOT_ALLOWED,
            ForeignCluster { .. } | WrongRole { .. } => Code::NOT_ALLOWED,
            AlreadyExists(_) | Write { .. } => Code::OUTPUT,
            NotHeddle { .. } | Version { .. } | Malformed { .. } => Code::PROTOCOL,
            FrameTooLarge { .. } => Code::LIMIT,
            Unencodable(_) => Code::INTERNAL,
        }
    }

    fn fix(&self) -> Option<String> {
        use NetError::*;
        let fix = match self {
            BadIdentity { .. } => "give a .pem file from `heddle cluster init` or `heddle tenant`",
            BadAuthority { .. } => "give --cluster the folder that `heddle cluster init` wrote",
            BadName(_) => "use 1 to 63 lowercase letters, digits and inner hyphens",
            AlreadyExists(_) => "choose another folder, or keep using the cluster that is there",
            Bind { .. } => "choose an address of this host, or 0.0.0.0, and a port above 1023",
            PortInUse(address) => {
                let holder = format!("`ss -ulpn sport = :{}`", address.port());
                return Some(format!(
                    "choose another port, or stop the process that {holder} shows"
                ));
            }
            Silent { cause, .. } => cause.fix(),
            BadAddress(_) => "write it as HOST:PORT, such as 127.0.0.1:7700 or [::1]:7700",
            Unreachable { .. } => "check the address, that it is running, and that UDP gets there",
            ForeignCluster { .. } => "use identities from the same `heddle cluster init`",
            WrongRole { .. } => "check the address, and the identity that it was started with",
            NotHeddle { .. } => "check the address and port",
            Version { role, ours, theirs, .. } => return Some(upgrade(*role, ours, theirs)),
            Write { .. } | Tls(_) | FrameTooLarge { .. } | Unencodable(_) => return None,
            Malformed { .. } | Lost { .. } => return None,
        };
        Some(fix.into())
    }
}

fn program_of(role: Option<Role>) -> &'static str {
    match role {
        Some(Role::Am) => "AM",
        Some(Role::Worker) => "worker",
        _ => "client",
    }
}

fn upgrade(peer: Option<Role>, ours: &Release, theirs: &Release) -> String {
    if ours.protocol < theirs.protocol {
        return format!("upgrade this program to Heddle {}", theirs.name);
    }
    format!("upgrade the {} to Heddle {}, or run {} here", program_of(peer), ours.name, theirs.name)
}

impl From<NetError> for Failure {
    fn from(error: NetError) -> Self {
        Self {
            fix: error.fix(),
            fatal: !error.is_transient(),
            ..Self::new(error.code(), error.to_string())
        }
    }
}
