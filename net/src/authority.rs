//! The certificate authority that makes a cluster's identities.

use crate::transport::SERVER_NAME;
use crate::{Identity, NetError, Role};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The root of trust of one cluster.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate_pem: String,
}

impl Authority {
    pub fn generate() -> Result<Self, NetError> {
        let key = new_key()?;
        // A name of its own lets a handshake tell another cluster from a forged signature.
        let tag: String =
            key.public_key_raw()[1..9].iter().map(|byte| format!("{byte:02x}")).collect();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Heddle cluster {tag}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate_pem = params.self_signed(&key).map_err(NetError::tls)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), certificate_pem })
    }

    /// `name` is 1 to 63 lowercase letters, digits and inner hyphens.
    pub fn issue(&self, role: Role, name: &str) -> Result<Identity, NetError> {
        Identity::parse(self.issue_pem(role, name)?.as_bytes()).map_err(NetError::Tls)
    }

    fn issue_pem(&self, role: Role, name: &str) -> Result<String, NetError> {
        if !is_dns_label(name) {
            return Err(NetError::BadName(name.into()));
        }
        let key = new_key()?;
        let mut params = CertificateParams::new([role.dns_name(name), SERVER_NAME.into()])
            .map_err(NetError::tls)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer).map_err(NetError::tls)?;
        Ok(certificate.pem() + &self.certificate_pem + &key.serialize_pem())
    }
}

/// Makes a cluster in `dir`: `ca.key`, `am.pem`, `worker.pem` and `admin.pem`, which only their
/// owner can read. Returns their paths. It writes all four or none, and overwrites nothing.
pub fn init_cluster(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, NetError> {
    let dir = dir.as_ref();
    let authority = Authority::generate()?;
    let secret = authority.issuer.key().serialize_pem() + &authority.certificate_pem;
    let mut files = vec![(dir.join("ca.key"), secret)];
    for role in Role::ALL {
        let name = role.name();
        files.push((dir.join(format!("{name}.pem")), authority.issue_pem(role, name)?));
    }

    (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .map_err(|cause| NetError::Write { path: dir.into(), cause })?;
    let mut created = Vec::new();
    for (path, text) in files {
        if let Err(cause) = create_private(&path, &text, &mut created) {
            for path in created {
                // The first error is the one to report.
                let _ = fs::remove_file(path);
            }
            return Err(match cause.kind() {
                io::ErrorKind::AlreadyExists => NetError::AlreadyExists(path),
                _ => NetError::Write { path, cause },
            });
        }
    }
    Ok(created)
}

fn create_private(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    created.push(path.into());
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn new_key() -> Result<KeyPair, NetError> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(NetError::tls)
}

fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.starts_with('-')
        && !name.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Endpoint;

    #[tokio::test]
    async fn a_client_that_trusts_the_cluster_must_still_belong_to_it() {
        let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
        let am = ours.issue(Role::Am, "am").unwrap();
        let mut stranger = theirs.issue(Role::Admin, "admin").unwrap();
        stranger.roots = am.roots.clone();

        let server = Endpoint::listen(&am, ([127, 0, 0, 1], 0).into()).unwrap();
        let (client, address) = (Endpoint::client(&stranger).unwrap(), server.local_addr());
        let outcomes =
            tokio::join!(async { server.accept().await.unwrap().establish(1).await }, async {
                client.connect(&address.to_string(), Role::Am, 1).await
            });
        for outcome in [outcomes.0, outcomes.1] {
            assert!(matches!(outcome, Err(NetError::ForeignCluster { .. })), "{outcome:?}");
        }
    }
}
