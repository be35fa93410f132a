//! A TCP server on loopback, with or without TLS, for as long as the tests run.

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

pub(crate) trait Socket: Read + Write {}

impl<T: Read + Write> Socket for T {}

pub(crate) struct Tls {
    config: Arc<ServerConfig>,
    /// Of the authority that signed its certificate, as PEM.
    pub(crate) ca: String,
}

impl Tls {
    /// For 127.0.0.1.
    #[expect(deprecated, reason = "the provider that Heddle is built with")]
    pub(crate) fn new() -> Self {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let [signer, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
        let authority = rcgen::CertifiedIssuer::self_signed(authority, signer).unwrap();
        let own = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let chain = vec![own.signed_by(&key, &authority).unwrap().der().clone()];
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::try_from(key.serialize_der()).unwrap());
        Self { config: Arc::new(config.unwrap()), ca: authority.pem() }
    }
}

/// Serves each connection on a thread of its own, and returns the port.
pub(crate) fn listen(
    tls: Option<&Tls>,
    serve: impl Fn(&mut dyn Socket) -> io::Result<()> + Send + Sync + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (tls, serve) = (tls.map(|tls| tls.config.clone()), Arc::new(serve));
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let (tls, serve) = (tls.clone(), serve.clone());
            std::thread::spawn(move || {
                socket.set_nodelay(true)?;
                match tls.map(|config| ServerConnection::new(config).unwrap()) {
                    Some(connection) => serve(&mut StreamOwned::new(connection, socket)),
                    None => serve(&mut socket),
                }
            });
        }
    });
    port
}
