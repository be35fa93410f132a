//! The operator's own certificate, for browsers.

use heddle_proto::{Code, Failure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// PEM, with the server's own certificate first.
    pub certificates: PathBuf,
    pub key: PathBuf,
}

fn unusable(path: &Path, problem: impl Display) -> Failure {
    Failure::new(Code::NOT_ALLOWED, format!("cannot use {} for HTTPS: {problem}", path.display()))
        .fix("give --http-cert a current certificate in PEM, and --http-key its key")
        .fatal()
}

impl TlsFiles {
    pub(crate) fn load(&self) -> Result<TlsAcceptor, Failure> {
        let chain: Vec<_> = (CertificateDer::pem_file_iter(&self.certificates))
            .and_then(Iterator::collect)
            .map_err(|cause| unusable(&self.certificates, cause))?;
        let own = chain.first().ok_or("it holds no certificate".to_owned());
        own.and_then(check_dates).map_err(|problem| unusable(&self.certificates, problem))?;
        let key =
            PrivateKeyDer::from_pem_file(&self.key).map_err(|cause| unusable(&self.key, cause))?;
        let config = rustls::ServerConfig::builder_with_provider(heddle_net::crypto_provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| {
                unusable(&self.key, format!("it does not go with the certificate ({cause})"))
            })?;
        Ok(Arc::new(config).into())
    }
}

/// Dates are checked before the issuer, which is the browser's to trust.
fn check_dates(certificate: &CertificateDer<'_>) -> Result<(), String> {
    let parsed =
        webpki::EndEntityCert::try_from(certificate).map_err(|_| "its certificate is damaged")?;
    let (now, usage) = (UnixTime::now(), webpki::KeyUsage::server_auth());
    match parsed.verify_for_usage(&[], &[], &[], now, usage, None, None) {
        Err(webpki::Error::CertExpired { not_after, .. }) => {
            let days = now.as_secs().saturating_sub(not_after.as_secs()) / 86_400;
            Err(format!("its certificate expired {days} days ago"))
        }
        Err(webpki::Error::CertNotValidYet { .. }) => {
            Err("its certificate is not valid yet, by this host's clock".into())
        }
        _ => Ok(()),
    }
}
