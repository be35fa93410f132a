//! Who a process is: a key, a certificate that names its role, and the cluster's certificate.

use crate::{NetError, Role};
use heddle_proto::BlobHash;
use heddle_proto::tenancy::{TenantName, check_tenant_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, server::WebPkiClientVerifier};
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

const MAX_FILE_BYTES: u64 = 64 << 10;

/// Whom a certificate names, in the DNS name `NAME.ROLE.heddle` or `NAME.ROLE.TENANT.heddle`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub role: Role,
    /// A worker may have one. The AM and the admin have none, and the other roles must.
    pub tenant: Option<TenantName>,
    /// The BLAKE3 hash of the certificate, in hexadecimal.
    pub fingerprint: Arc<str>,
}

/// The contents of an identity file. Cheap to clone.
#[derive(Clone)]
pub struct Identity {
    principal: Principal,
    secret: [u8; 32],
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) roots: Arc<RootCertStore>,
    path: Option<Arc<Path>>,
}

impl Principal {
    /// Says nothing of whether the certificate can be trusted.
    pub(crate) fn in_certificate(certificate: &CertificateDer<'_>) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        parsed.valid_dns_names().find_map(|name| {
            let (_holder, rest) = name.strip_suffix(".heddle")?.split_once('.')?;
            let (role, tenant) = rest.split_once('.').map_or((rest, None), |(a, b)| (a, Some(b)));
            let role = Role::ALL.into_iter().find(|known| known.name() == role)?;
            let fits = match (role, tenant) {
                (Role::Am | Role::Admin | Role::Worker, None) => true,
                (Role::Worker | Role::Tenant | Role::ReadOnly, Some(tenant)) => {
                    check_tenant_name(tenant).is_ok()
                }
                _ => false,
            };
            let fingerprint = BlobHash::of(certificate).to_string().into();
            fits.then(|| Self { role, tenant: tenant.map(Into::into), fingerprint })
        })
    }
}

impl Identity {
    /// Reads a file that [`init_cluster`](crate::init_cluster) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, NetError> {
        let path = path.as_ref();
        Self::read(path).map_err(|problem| NetError::BadIdentity { path: path.into(), problem })
    }

    pub fn role(&self) -> Role {
        self.principal.role
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// A tag that only a holder of this identity can make. Comparing tags takes constant time.
    pub fn seal(&self, message: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, message)
    }

    pub fn is_of_same_cluster(&self, other: &Self) -> bool {
        self.roots.roots == other.roots.roots
    }

    /// The file that it was loaded from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn read(path: &Path) -> Result<Self, String> {
        let identity = Self::parse(&read_pem(path)?)?;
        identity.check_signature()?;
        Ok(Self { path: std::path::absolute(path).ok().map(Into::into), ..identity })
    }

    pub(crate) fn parse(pem: &[u8]) -> Result<Self, String> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<_, _>>()
            .map_err(|_| "its PEM text is damaged")?;
        let [own, cluster] = <[_; 2]>::try_from(certificates).map_err(|found| {
            format!("it needs two certificates, its own and the cluster's, and has {}", found.len())
        })?;
        let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it has no private key")?;
        let principal =
            Principal::in_certificate(&own).ok_or("its certificate names no known role")?;
        let secret = blake3::derive_key("Heddle 2026-12-25 identity secret", key.secret_der());
        let key = CertifiedKey::from_der(vec![own], key, &crate::transport::provider())
            .map_err(|_| "its key does not belong to its certificate")?;
        let mut roots = RootCertStore::empty();
        roots.add(cluster).map_err(|_| "the cluster's certificate in it is damaged")?;
        Ok(Self { principal, secret, key: Arc::new(key), roots: Arc::new(roots), path: None })
    }

    /// Left to the handshake, a file pieced together wrongly would look like the peer's fault.
    pub(crate) fn check_signature(&self) -> Result<(), String> {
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

pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text))
        .map_err(|cause| cause.to_string())?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err("it is over 64 KiB".into());
    }
    Ok(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).to_vec())
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("principal", &self.principal).finish_non_exhaustive()
    }
}
