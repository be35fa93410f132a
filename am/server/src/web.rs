//! What `--http` serves: the UI's files and the probes to anyone, and the rest to a token's holder.

mod api;
mod assets;
mod tokens;

pub(crate) use tokens::sign_in;

use crate::am::Office;
use heddle_http::{Listener, Request, Response, StatusCode, TlsFiles, header, probe, text};
use heddle_net::Identity;
use heddle_proto::Failure;
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct HttpConfig {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// Where browsers reach it, if that is not where it listens.
    pub url: Option<String>,
}

pub(crate) struct Site {
    /// With no `/` at its end.
    pub(crate) url: String,
    /// All the cluster's AMs have it, so a token outlasts a takeover.
    identity: Identity,
}

impl Site {
    pub(crate) async fn bind(
        config: &HttpConfig,
        identity: &Identity,
    ) -> Result<(Arc<Self>, Listener), Failure> {
        let listener = Listener::bind(config.listen, config.tls.as_ref(), "--http").await?;
        if config.tls.is_none() && !config.listen.ip().is_loopback() {
            tracing::warn!(
                "tokens will cross the network unencrypted; give --http-cert and --http-key"
            );
        }
        let url = config
            .url
            .as_ref()
            .map_or_else(|| listener.url(), |it| it.trim_end_matches('/').into());
        Ok((Arc::new(Self { url, identity: identity.clone() }), listener))
    }

    /// Browsers say where a page's request comes from, and other clients say nothing.
    fn is_own_origin(&self, request: &Request) -> bool {
        let said = |name: &str| request.headers.get(name).map(|it| it.to_str().unwrap_or("?"));
        let is_own = |origin: &str| {
            origin.split_once("://").map(|(_, host)| host)
                == Some(said(header::HOST.as_str()).unwrap_or("/"))
                || self
                    .url
                    .strip_prefix(origin)
                    .is_some_and(|path| path.is_empty() || path.starts_with('/'))
        };
        said("origin").is_none_or(is_own)
            && said("sec-fetch-site").is_none_or(|it| matches!(it, "same-origin" | "none"))
    }
}

pub(crate) async fn serve(listener: Listener, office: Arc<Office>) {
    listener.serve(move |request, peer| answer(office.clone(), request, peer)).await;
}

async fn answer(office: Arc<Office>, request: Request, peer: SocketAddr) -> Response {
    let path = request.uri.path();
    match &office.site {
        Some(site) if path.starts_with("/api/") || path == "/metrics" => {
            api::answer(&office, site, &request, peer).await
        }
        _ => (probe(&*office, &request).or_else(|| assets::find(path)))
            .unwrap_or_else(|| text(StatusCode::NOT_FOUND, "there is no such page")),
    }
}
