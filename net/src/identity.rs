//! Who a process is: a key, a certificate that names its role, and the cluster's certificate.

use crate::NetError;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, server::WebPkiClientVerifier};
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

const MAX_FILE_BYTES: u64 = 64 << 10;

/// What a member of a cluster is. A certificate states it in the DNS name `NAME.ROLE.heddle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Am,
    Worker,
    Admin,
}

/// The contents of an identity file. Cheap to clone.
#[derive(Clone)]
pub struct Identity {
    role: Role,
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) roots: Arc<RootCertStore>,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Am, Self::Worker, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Am => "am",
            Self::Worker => "worker",
            Self::Admin => "admin",
        }
    }

    pub(crate) fn dns_name(self, holder: &str) -> String {
        format!("{holder}.{}.heddle", self.name())
    }

    /// Says nothing of whether the certificate can be trusted.
    pub(crate) fn in_certificate(certificate: &CertificateDer<'_>) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        parsed.valid_dns_names().find_map(|name| {
            let (_holder, role) = name.strip_suffix(".heddle")?.split_once('.')?;
            Self::ALL.into_iter().find(|known| known.name() == role)
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Am { "AM" } else { self.name() })
    }
}

impl Identity {
    /// Reads a file that [`init_cluster`](crate::init_cluster) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, NetError> {
        let path = path.as_ref();
        Self::read(path).map_err(|problem| NetError::BadIdentity { path: path.into(), problem })
    }

    pub fn role(&self) -> Role {
        self.role
    }

    fn read(path: &Path) -> Result<Self, String> {
        let mut text = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text))
            .map_err(|cause| cause.to_string())?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err("it is over 64 KiB".into());
        }
        let identity = Self::parse(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text))?;
        identity.check_signature()?;
        Ok(identity)
    }

    pub(crate) fn parse(pem: &[u8]) -> Result<Self, String> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<_, _>>()
            .map_err(|_| "its PEM text is damaged")?;
        let [own, cluster] = <[_; 2]>::try_from(certificates).map_err(|found| {
            format!("it needs two certificates, its own and the cluster's, and has {}", found.len())
        })?;
        let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it has no private key")?;
        let role = Role::in_certificate(&own).ok_or("its certificate names no known role")?;
        let key = CertifiedKey::from_der(vec![own], key, &crate::transport::provider())
            .map_err(|_| "its key does not belong to its certificate")?;
        let mut roots = RootCertStore::empty();
        roots.add(cluster).map_err(|_| "the cluster's certificate in it is damaged")?;
        Ok(Self { role, key: Arc::new(key), roots: Arc::new(roots) })
    }

    /// Left to the handshake, a file pieced together wrongly would look like the peer's fault.
    fn check_signature(&self) -> Result<(), String> {
        let provider = crate::transport::provider();
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider)
            .build()
            .map_err(|cause| cause.to_string())?;
        verifier
            .verify_client_cert(&self.key.cert[0], &[], rustls::pki_types::UnixTime::now())
            .map(drop)
            .map_err(|cause| format!("its cluster does not vouch for its certificate ({cause})"))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("role", &self.role).finish_non_exhaustive()
    }
}
