//! HTTP for the AM and workers: a listener that no client can hold up, probes, and metrics.

mod listener;
mod metrics;
mod tls;

pub use hyper::{Method, StatusCode, header};
pub use listener::Listener;
pub use metrics::{Exposition, Monitored, counter, histogram, probe};
pub use prometheus::{Histogram, IntCounter};
pub use tls::TlsFiles;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use header::HeaderValue;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use std::convert::Infallible;

/// No route reads a body.
pub type Request = hyper::http::request::Parts;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = typed(content_type, Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    response
}

pub fn text(status: StatusCode, line: &str) -> Response {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// `pieces` is polled only as fast as the client reads, and dropped when it leaves.
pub fn stream(
    content_type: &'static str,
    pieces: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    let frames = pieces.map(|piece| Ok(hyper::body::Frame::data(piece)));
    typed(content_type, StreamBody::new(frames).boxed_unsync())
}

fn typed(content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        ),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
