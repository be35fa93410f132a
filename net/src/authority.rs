//! The certificate authority that makes a cluster's identities.

use crate::identity::read_pem;
use crate::transport::SERVER_NAME;
use crate::{Identity, NetError, Role};
use heddle_proto::tenancy::is_dns_label;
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

/// A new identity, and the text of its file.
pub struct Issue {
    pub identity: Identity,
    pem: String,
}

impl Authority {
    pub fn generate() -> Result<Self, NetError> {
        let key = new_key()?;
        let params = params_of_authority(&key);
        let certificate_pem = params.self_signed(&key).map_err(NetError::tls)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), certificate_pem })
    }

    /// Reads the `ca.key` that [`init_cluster`] wrote.
    pub fn load(path: &Path) -> Result<Self, NetError> {
        Self::read(path).map_err(|problem| NetError::BadAuthority { path: path.into(), problem })
    }

    fn read(path: &Path) -> Result<Self, String> {
        let text = String::from_utf8(read_pem(path)?).map_err(|_| "it is not text")?;
        let start = text.find("-----BEGIN CERTIFICATE-----").ok_or("it has no certificate")?;
        let key = KeyPair::from_pem(&text[..start]).map_err(|_| "it does not start with a key")?;
        let certificate_pem = format!("{}\n", text[start..].trim_end());
        let authority =
            Self { issuer: Issuer::new(params_of_authority(&key), key), certificate_pem };
        let trial = authority.issue(Role::Admin, "trial").map_err(|cause| cause.to_string())?;
        trial.check_signature().map_err(|_| "its key does not belong to its certificate")?;
        Ok(authority)
    }

    /// `name` is 1 to 63 lowercase letters, digits and inner hyphens.
    pub fn issue(&self, role: Role, name: &str) -> Result<Identity, NetError> {
        Ok(self.sign(role, name, None)?.identity)
    }

    /// An AM accepts it only once it is told of it.
    pub fn issue_to_tenant(&self, role: Role, tenant: &str) -> Result<Issue, NetError> {
        self.sign(role, tenant, Some(tenant))
    }

    fn sign(&self, role: Role, name: &str, tenant: Option<&str>) -> Result<Issue, NetError> {
        if !is_dns_label(name) {
            return Err(NetError::BadName(name.into()));
        }
        let key = new_key()?;
        let labels = [Some(name), Some(role.name()), tenant, Some("heddle")];
        let dns_name = Vec::from_iter(labels.into_iter().flatten()).join(".");
        let mut params =
            CertificateParams::new([dns_name, SERVER_NAME.into()]).map_err(NetError::tls)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer).map_err(NetError::tls)?;
        let pem = certificate.pem() + &self.certificate_pem + &key.serialize_pem();
        Ok(Issue { identity: Identity::parse(pem.as_bytes()).map_err(NetError::Tls)?, pem })
    }
}

impl Issue {
    /// Into a new file, which only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), NetError> {
        create_private(path, &self.pem, &mut Vec::new()).map_err(|cause| unwritten(path, cause))
    }
}

/// They follow from the key alone, so loading it needs no parser of certificates.
fn params_of_authority(key: &KeyPair) -> CertificateParams {
    // A name of its own lets a handshake tell another cluster from a forged signature.
    let tag: String = key.public_key_raw()[1..9].iter().map(|byte| format!("{byte:02x}")).collect();
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Heddle cluster {tag}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn unwritten(path: &Path, cause: io::Error) -> NetError {
    match cause.kind() {
        io::ErrorKind::AlreadyExists => NetError::AlreadyExists(path.into()),
        _ => NetError::Write { path: path.into(), cause },
    }
}

/// Makes a cluster in `dir`: `ca.key`, `am.pem`, `worker.pem` and `admin.pem`, which only their
/// owner can read. Returns their paths. It writes all four or none, and overwrites nothing.
pub fn init_cluster(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, NetError> {
    let dir = dir.as_ref();
    let authority = Authority::generate()?;
    let secret = authority.issuer.key().serialize_pem() + &authority.certificate_pem;
    let mut files = vec![(dir.join("ca.key"), secret)];
    for role in [Role::Am, Role::Worker, Role::Admin] {
        let name = role.name();
        files.push((dir.join(format!("{name}.pem")), authority.sign(role, name, None)?.pem));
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
            return Err(unwritten(&path, cause));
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
