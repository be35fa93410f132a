//! Carries out the HTTP requests of one job's plugins, over connections that they share.

mod resolver;

use futures::future::OptionFuture;
use heddle_proto::limits::BODY_BYTES;
use heddle_proto::plan::{JobPlan, Site};
use heddle_proto::units::format_size;
use heddle_sandbox::{Charge, Header, HttpFailure, HttpRequest, HttpResponse, Web};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Method, Request, Url, redirect};
use resolver::{Forbidden, GrantedOnly};
use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

const MOST_REDIRECTS: usize = 5;
const MOST_HEADERS: usize = 256;
const URL_BYTES: usize = 60 << 10;
/// With these a plugin could reach another site behind the same address, or frame a second request.
const HOSTS_HEADERS: [&str; 6] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te"];

pub(crate) struct JobWeb {
    plan: Arc<JobPlan>,
    runtime: Handle,
    /// Present for a tenant's job, and shared with its others.
    turns: Option<Arc<Semaphore>>,
    /// Made when first needed, since reading the machine's certificates takes a while.
    client: OnceCell<Result<Client, HttpFailure>>,
}

fn failure(kind: &str, message: impl Into<String>) -> HttpFailure {
    HttpFailure { kind: kind.into(), message: message.into() }
}

/// The outer errors name the whole URL, which may hold a secret.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "no cause is known".into(), ToString::to_string)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster")]
fn make_client(plan: &Arc<JobPlan>) -> Result<Client, HttpFailure> {
    let policy = &plan.http;
    // It fails only if there is one already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let redirects = redirect::Policy::custom(|next| {
        let is_near = next.previous().iter().all(|url| url.origin() == next.url().origin());
        if is_near && next.previous().len() <= MOST_REDIRECTS { next.follow() } else { next.stop() }
    });
    let builder = Client::builder().no_proxy().referer(false).redirect(redirects);
    let builder = builder.user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")));
    let builder = builder.dns_resolver(GrantedOnly(plan.clone()));
    let builder = match &policy.ca {
        Some(pem) => {
            Certificate::from_pem_bundle(pem.as_bytes()).map(|it| builder.tls_certs_only(it))
        }
        None if policy.hosts.iter().any(|site| site.tls) => Ok(builder),
        None => Ok(builder.tls_certs_only([])),
    };
    builder.and_then(|builder| builder.build()).map_err(|error| {
        let cause = root_cause(&error);
        let fix = "name good ones with `http.ca` in the job file, or install them on the workers";
        failure("invalid", format!("there are no certificates to trust: {cause}; {fix}"))
    })
}

impl JobWeb {
    pub(crate) fn new(plan: Arc<JobPlan>, runtime: Handle, turns: Option<Arc<Semaphore>>) -> Self {
        Self { plan, runtime, turns, client: OnceCell::new() }
    }

    fn vet(&self, asked: HttpRequest) -> Result<(Request, Site), HttpFailure> {
        let invalid = |problem: &str| failure("invalid", format!("the request {problem}"));
        if asked.url.len() > URL_BYTES || asked.headers.len() > MOST_HEADERS {
            return Err(failure(
                "too-large",
                "a request has at most 60 KiB of URL, and 256 headers",
            ));
        }
        let url =
            Url::parse(&asked.url).map_err(|error| invalid(&format!("has a bad URL: {error}")))?;
        let (scheme @ ("http" | "https"), Some(host), Some(port)) =
            (url.scheme(), url.host_str(), url.port_or_known_default())
        else {
            return Err(invalid("needs an http:// or https:// URL"));
        };
        let site = Site { tls: scheme == "https", host: host.into(), port };
        if !self.plan.http.allows(&site) {
            let line = match self.plan.http.hosts.is_empty() {
                true => {
                    format!("add this line at the top of the job file: http.hosts = [\"{site}\"]")
                }
                false => format!("add \"{site}\" to `http.hosts` in the job file"),
            };
            return Err(failure("denied", format!("the job may not reach {site}; {line}")));
        }
        // An address is not resolved, so the resolver never sees it.
        if let Some(address) = site.address() {
            resolver::check(&self.plan, host, address)
                .map_err(|it| failure("denied", it.to_string()))?;
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("has credentials in its URL; send an `authorization` header"));
        }
        let method = Method::try_from(&*asked.method).ok().filter(|it| it != Method::CONNECT);
        let mut request = Request::new(method.ok_or_else(|| invalid("has a bad method"))?, url);
        for Header { name, value } in asked.headers {
            let name = HeaderName::try_from(name).map_err(|_| invalid("has a bad header name"))?;
            if HOSTS_HEADERS.contains(&name.as_str()) {
                return Err(invalid(&format!("sets `{name}`, which is Heddle's to set")));
            }
            let value = HeaderValue::try_from(value)
                .map_err(|_| invalid(&format!("has a control character in its `{name}`")))?;
            request.headers_mut().append(name, value);
        }
        if asked.body.len() > BODY_BYTES {
            return Err(failure("too-large", "the request's body is over 256 MiB"));
        }
        if asked.body.is_empty() && ["POST", "PUT", "PATCH"].contains(&&*asked.method) {
            request.headers_mut().insert("content-length", 0.into());
        }
        *request.body_mut() = (!asked.body.is_empty()).then(|| asked.body.into());
        Ok((request, site))
    }

    async fn exchange(
        &self,
        request: Request,
        site: &Site,
        charge: &mut Charge,
    ) -> Result<HttpResponse, HttpFailure> {
        let _turn = OptionFuture::from(self.turns.as_deref().map(Semaphore::acquire)).await;
        let client = self.client.get_or_init(async || {
            let plan = self.plan.clone();
            let made = tokio::task::spawn_blocking(move || make_client(&plan)).await;
            made.unwrap_or_else(|error| Err(failure("connect", error.to_string())))
        });
        let client = client.await.clone()?;
        let lost = |error: reqwest::Error| match (error.is_connect(), root_cause(&error)) {
            (_, cause) if causes(&error).any(|it| it.is::<Forbidden>()) => failure("denied", cause),
            (true, cause) => failure("connect", format!("cannot connect to {site}: {cause}")),
            (false, cause) => {
                failure("broken", format!("the request to {site} broke off: {cause}"))
            }
        };
        let mut response = client.execute(request).await.map_err(lost)?;
        let most = self.plan.http.max_response_bytes;
        let check = |bytes: u64| {
            (bytes <= most).then_some(()).ok_or_else(|| {
                let (most, fix) = (format_size(most), "raise `http.max_response` in the job file");
                failure("too-large", format!("the response from {site} is over {most}; {fix}"))
            })
        };
        check(response.content_length().unwrap_or(0))?;
        let header = |(name, value): (&HeaderName, &HeaderValue)| Header {
            name: name.as_str().into(),
            value: value.as_bytes().into(),
        };
        let headers: Vec<_> = response.headers().iter().map(header).collect();
        charge.add(headers.iter().map(Header::size).sum())?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            check((body.len() + chunk.len()) as u64)?;
            charge.add(chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(HttpResponse { status: response.status().as_u16(), headers, body })
    }
}

impl Web for JobWeb {
    fn runtime(&self) -> &Handle {
        &self.runtime
    }

    fn fetch<'a>(
        &'a self,
        request: HttpRequest,
        charge: &'a mut Charge,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpFailure>> + Send + 'a>> {
        Box::pin(async move {
            let limit = Duration::from_millis(match request.timeout_ms {
                0 => self.plan.http.timeout_ms,
                own => own.into(),
            });
            let (request, site) = self.vet(request)?;
            let answer = tokio::time::timeout(limit, self.exchange(request, &site, charge)).await;
            answer.map_err(|_| {
                failure("timeout", format!("{site} did not answer within {limit:?}"))
            })?
        })
    }
}
