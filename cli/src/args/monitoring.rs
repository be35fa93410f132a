//! The arguments about the web UI, `why` and metrics.

use super::{ClientArgs, JobRef, socket_address};
use clap::Args;
use heddle_am::HttpConfig;
use heddle_http::TlsFiles;
use heddle_proto::units::parse_duration;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub(crate) struct HttpArgs {
    /// Serve the web UI and the API there; a port alone is on loopback
    #[arg(long, value_name = "[HOST:]PORT", value_parser = tcp_address)]
    http: Option<SocketAddr>,
    /// Serve them over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "http", requires = "http_key")]
    http_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
    /// Where browsers reach them, if that is not --http
    #[arg(long, value_name = "URL", requires = "http", value_parser = http_url)]
    http_url: Option<String>,
}

#[derive(Args)]
pub(crate) struct MetricsArgs {
    /// Serve /metrics, /healthz and /readyz there, to anyone; a port alone is on loopback
    #[arg(long, value_name = "[HOST:]PORT", value_parser = tcp_address)]
    pub(crate) metrics: Option<SocketAddr>,
}

#[derive(Args)]
pub(crate) struct UiArgs {
    /// How long the link works, up to 366d
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = parse_duration)]
    pub(crate) valid_for: Duration,
    /// Print the token alone, for the API
    #[arg(long, conflicts_with = "json")]
    pub(crate) token: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct WhyArgs {
    #[command(flatten)]
    pub(crate) job: JobRef,
    /// Print what led to this transition, by its number in `events`
    #[arg(value_parser = |text: &str| text.trim_start_matches('#').parse::<u64>())]
    pub(crate) transition: Option<u64>,
}

impl HttpArgs {
    pub(crate) fn into_config(self) -> Option<HttpConfig> {
        let tls = self
            .http_cert
            .zip(self.http_key)
            .map(|(certificates, key)| TlsFiles { certificates, key });
        Some(HttpConfig { listen: self.http?, tls, url: self.http_url })
    }
}

pub(super) fn tcp_address(text: &str) -> Result<SocketAddr, String> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => socket_address(text),
    }
}

fn http_url(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.contains(|c: char| c.is_whitespace() || matches!(c, '#' | '?'));
    match text.split_once("://") {
        Some(("http" | "https", rest)) if is_plain && !rest.is_empty() => Ok(text.into()),
        _ => Err("write it as https://HOST[:PORT]"),
    }
}
