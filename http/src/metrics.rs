//! Prometheus metrics, and the probes that are served beside them.

use crate::{Listener, Request, Response, StatusCode, reply, text};
use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, IntCounter, Opts, Registry, TextEncoder,
};
use std::sync::Arc;

const VALID: &str = "a metric's name and labels are constants";

pub trait Monitored: Send + Sync + 'static {
    /// Says how it stands, as an error if it is not ready.
    fn readiness(&self, query: Option<&str>) -> Result<&'static str, &'static str>;
    fn expose(&self, metrics: &Exposition);
}

/// One scrape.
pub struct Exposition(Registry);

/// Of seconds, from 10 microseconds to 10 s.
pub fn histogram(name: &str, help: &str) -> Histogram {
    let buckets = vec![1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0];
    Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets)).expect(VALID)
}

pub fn counter(name: &str, help: &str) -> IntCounter {
    IntCounter::new(name, help).expect(VALID)
}

impl Exposition {
    pub fn include(&self, metric: &(impl Collector + Clone + 'static)) {
        self.0.register(Box::new(metric.clone())).expect(VALID);
    }

    pub fn value(&self, name: &str, help: &str, value: f64) {
        self.values(name, help, [], [([], value)]);
    }

    /// Rows with the same labels are summed. A name that ends in `_total` is a counter's.
    pub fn values<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let (options, rows) = (Opts::new(name, help), rows.into_iter());
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels).expect(VALID);
            rows.for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
            self.include(&family);
        } else {
            let family = GaugeVec::new(options, &labels).expect(VALID);
            rows.for_each(|(labels, value)| family.with_label_values(&labels).add(value));
            self.include(&family);
        }
    }

    pub fn reply(subject: &impl Monitored) -> Response {
        let metrics = Self(Registry::new());
        let version = [([env!("CARGO_PKG_VERSION")], 1.0)];
        metrics.values("heddle_build_info", "The release of Heddle.", ["version"], version);
        subject.expose(&metrics);
        match TextEncoder::new().encode_to_string(&metrics.0.gather()) {
            Ok(body) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }
}

/// Answers `/healthz` and `/readyz`.
pub fn probe(subject: &impl Monitored, request: &Request) -> Option<Response> {
    Some(match request.uri.path() {
        "/healthz" => text(StatusCode::OK, "alive"),
        "/readyz" => match subject.readiness(request.uri.query()) {
            Ok(standing) => text(StatusCode::OK, standing),
            Err(standing) => text(StatusCode::SERVICE_UNAVAILABLE, standing),
        },
        _ => return None,
    })
}

impl Listener {
    /// Serves the probes and `/metrics` to anyone.
    pub async fn monitor(self, subject: Arc<impl Monitored>) {
        let answer = move |request: Request, _| {
            let subject = subject.clone();
            async move {
                probe(&*subject, &request).unwrap_or_else(|| match request.uri.path() {
                    "/metrics" => Exposition::reply(&*subject),
                    _ => {
                        text(StatusCode::NOT_FOUND, "this port has /metrics, /healthz and /readyz")
                    }
                })
            }
        };
        self.serve(answer).await;
    }
}
