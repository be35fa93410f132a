//! The JSON API. Each route is one of the client's requests, and passes the same gate.
//! `docs/api.md` describes it.

use super::{Site, tokens};
use crate::am::Office;
use crate::engine::now_ms;
use crate::gate;
use crate::line::Line;
use bytes::Bytes;
use futures::StreamExt;
use heddle_http::{Exposition, Method, StatusCode, header, reply};
use heddle_net::Role;
use heddle_proto::client::{Request, Response};
use heddle_proto::stream::StreamRequest;
use heddle_proto::{Code, Failure};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

/// A stream that has nothing to say says so this often, which keeps proxies from ending it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A stream's head waits this long for a refusal, which after that is an event.
const HEAD_WAIT: Duration = Duration::from_secs(1);

type Reply = heddle_http::Response;

struct Refusal(StatusCode, Failure);

impl From<Failure> for Refusal {
    fn from(mut failure: Failure) -> Self {
        if failure.code == Code::NOT_LEADER {
            // The advice for the command line is about `--am`.
            failure.fix = Some("`heddle ui` links to the AM that leads".into());
        }
        let status = match failure.code {
            Code::UNKNOWN_JOB | Code::UNKNOWN_SAVEPOINT => StatusCode::NOT_FOUND,
            Code::NOT_ALLOWED | Code::NOT_GRANTED => StatusCode::FORBIDDEN,
            Code::TOO_LATE | Code::STILL_RUNNING | Code::WRONG_STATE => StatusCode::CONFLICT,
            Code::QUOTA | Code::LIMIT => StatusCode::TOO_MANY_REQUESTS,
            Code::NOT_LEADER | Code::UNREACHABLE | Code::STORE => StatusCode::SERVICE_UNAVAILABLE,
            Code::INTERNAL => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, failure)
    }
}

pub(super) async fn answer(
    office: &Arc<Office>,
    site: &Site,
    request: &heddle_http::Request,
    peer: SocketAddr,
) -> Reply {
    try_answer(office, site, request, peer).await.unwrap_or_else(|Refusal(status, failure)| {
        let mut reply = as_json(&json!({ "error": failure }));
        *reply.status_mut() = status;
        if status == StatusCode::UNAUTHORIZED {
            reply
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        }
        reply
    })
}

async fn try_answer(
    office: &Arc<Office>,
    site: &Site,
    http: &heddle_http::Request,
    peer: SocketAddr,
) -> Result<Reply, Refusal> {
    if !site.is_own_origin(http) {
        return Err(Failure::new(
            Code::NOT_ALLOWED,
            "a page of another origin may not use this API",
        )
        .into());
    }
    let unauthorised = |failure| Refusal(StatusCode::UNAUTHORIZED, failure);
    let bearer =
        http.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let token = bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or("the request has no token");
    let (principal, expires_at_ms) =
        token.and_then(|(_, token)| tokens::open(site, token.trim())).map_err(|problem| {
            unauthorised(Failure::new(Code::NOT_ALLOWED, problem).fix("get one with `heddle ui`"))
        })?;
    let shell = gate::leader(office).await?;
    let tenant = shell.tenants.vouch(&principal).map_err(unauthorised)?;
    let sees_all = principal.role == Role::Admin || tenant.is_some_and(|tenant| tenant.observer);
    let request = match (&http.method, http.uri.path()) {
        (&Method::GET, "/metrics") if sees_all => return Ok(Exposition::reply(&**office)),
        (&Method::GET, "/metrics") => {
            return Err(
                Failure::new(Code::NOT_ALLOWED, "metrics are for the admin and observers").into()
            );
        }
        (&Method::GET, "/api/v1/session") => {
            let (role, tenant, version) =
                (principal.role, principal.tenant, env!("CARGO_PKG_VERSION"));
            return Ok(as_json(
                &json!({ "role": role, "tenant": tenant, "expires_at_ms": expires_at_ms, "version": version, "now_ms": now_ms() }),
            ));
        }
        _ => route(http)?,
    };
    let is_endless = matches!(request, Request::Changes | Request::Logs { follow: true, .. });
    let list = match request {
        Request::Logs { .. } => Some("logs"),
        Request::Events(_) => Some("events"),
        Request::Attempts(_) => Some("attempts"),
        Request::Audit { .. } => Some("audit"),
        _ => None,
    };

    // A task of its own, so that a client which hangs up leaves no change half made.
    let ((sender, mut responses), principal) = (mpsc::channel(1), Arc::new(principal));
    let (line, office, caller) = (
        Line::Http { request: Some(request), responses: sender },
        office.clone(),
        principal.clone(),
    );
    tokio::spawn(async move { gate::serve(&office, caller, peer, line).await });
    if !is_endless {
        return whole(responses, list).await;
    }
    let first = match tokio::time::timeout(HEAD_WAIT, responses.recv()).await {
        Ok(Some(Response::Refused(failure))) => return Err(failure.into()),
        first => first.ok().flatten().map(events),
    };
    let rest = futures::stream::unfold(responses, async |mut responses| {
        let next = tokio::time::timeout(KEEP_ALIVE, responses.recv()).await;
        Some((next.map_or(Some(Bytes::from_static(b":\n\n")), |it| it.map(events))?, responses))
    });
    let lapse = async move {
        let left = Duration::from_millis(expires_at_ms.saturating_sub(now_ms()));
        _ = tokio::time::timeout(left, shell.tenants.lapsed(&principal)).await;
    };
    Ok(heddle_http::stream(
        "text/event-stream",
        futures::stream::iter(first).chain(rest).take_until(lapse),
    ))
}

fn route(http: &heddle_http::Request) -> Result<Request, Refusal> {
    let missing = || {
        let problem = format!("there is no route {} {}", http.method, http.uri.path());
        Refusal(StatusCode::NOT_FOUND, Failure::new(Code::PROTOCOL, problem))
    };
    let path =
        Vec::from_iter(http.uri.path().strip_prefix("/api/v1/").ok_or_else(missing)?.split('/'));
    Ok(match (http.method.as_str(), &path[..]) {
        ("GET", ["jobs"]) => Request::Jobs,
        ("GET", ["changes"]) => Request::Changes,
        ("GET", ["workers"]) => Request::Workers,
        ("GET", ["usage"]) => Request::Usage,
        ("GET", ["tenants"]) => Request::Tenants,
        ("GET", ["savepoints"]) => Request::Stream(StreamRequest::Savepoints),
        ("GET", ["audit"]) => {
            let tenant = parameter::<String>(http, "tenant")?.map(Into::into);
            Request::Audit { tenant, last: parameter(http, "last")?.unwrap_or(1_000) }
        }
        (method, ["jobs", id, rest @ ..]) => {
            let job = id.parse().map_err(|_| missing())?;
            match (method, rest) {
                ("GET", []) => Request::Status(job),
                ("GET", ["profile"]) => Request::Profile(job),
                ("GET", ["why"]) => {
                    Request::Why { job, transition: parameter(http, "transition")? }
                }
                ("GET", ["attempts"]) => Request::Attempts(job),
                ("GET", ["events"]) => Request::Events(job),
                ("GET", ["logs"]) => {
                    Request::Logs { job, follow: parameter(http, "follow")?.unwrap_or(false) }
                }
                ("POST", ["cancel"]) => Request::Cancel(job),
                ("POST", ["restart"]) => Request::Restart(job),
                ("POST", ["suspend"]) => Request::Stream(StreamRequest::Suspend(job)),
                ("POST", ["resume"]) => Request::Stream(StreamRequest::Resume {
                    job,
                    plan: None,
                    rescale: Vec::new(),
                    drop_state: true,
                }),
                ("DELETE", []) => Request::Delete(job),
                _ => return Err(missing()),
            }
        }
        _ => return Err(missing()),
    })
}

fn parameter<T: std::str::FromStr<Err: std::fmt::Display>>(
    http: &heddle_http::Request,
    name: &str,
) -> Result<Option<T>, Failure> {
    let mut pairs = url::form_urlencoded::parse(http.uri.query().unwrap_or_default().as_bytes());
    let parsed = pairs.find(|(key, _)| key == name).map(|(_, value)| value.parse());
    parsed.transpose().map_err(|cause| {
        Failure::new(Code::PROTOCOL, format!("the parameter `{name}` is faulty: {cause}"))
    })
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data always encodes")
}

fn as_json(value: &impl Serialize) -> Reply {
    reply(StatusCode::OK, "application/json", encode(value))
}

/// A list is the field `name` of an object, which can gain others.
fn as_list(name: &str, rows: &[impl Serialize]) -> Reply {
    as_json(&BTreeMap::from([(name, rows)]))
}

/// Each row of a response, as JSON.
fn rows(response: &Response) -> Option<Vec<String>> {
    Some(match response {
        Response::Logs(rows) => rows.iter().map(encode).collect(),
        Response::Events(rows) => rows.iter().map(encode).collect(),
        Response::Attempts(rows) => rows.iter().map(encode).collect(),
        Response::Audit(rows) => rows.iter().map(encode).collect(),
        Response::Changes(rows) => rows.iter().map(encode).collect(),
        _ => return None,
    })
}

/// `list` names the rows, for a request that is answered with some.
async fn whole(
    mut responses: mpsc::Receiver<Response>,
    list: Option<&str>,
) -> Result<Reply, Refusal> {
    let mut all = Vec::new();
    loop {
        let response = responses
            .recv()
            .await
            .ok_or_else(|| Failure::new(Code::UNREACHABLE, "the AM is stopping"))?;
        if let Some(more) = rows(&response) {
            all.extend(more);
            continue;
        }
        if let (Response::Done, Some(name)) = (&response, list) {
            let body = format!(r#"{{"{name}":[{}]}}"#, all.join(","));
            return Ok(reply(StatusCode::OK, "application/json", body));
        }
        return Ok(match response {
            Response::Refused(failure) => return Err(failure.into()),
            Response::Jobs(jobs) => as_list("jobs", &jobs),
            Response::Status(job) => as_json(&job),
            Response::Workers(workers) => as_list("workers", &workers),
            Response::Usage(usage) => as_list("usage", &usage),
            Response::Tenants(tenants) => as_list("tenants", &tenants),
            Response::Profile(profile) => as_json(&profile),
            Response::Why(explanation) => as_json(&explanation),
            Response::Stream(heddle_proto::stream::StreamResponse::Savepoints(all)) => {
                as_list("savepoints", &all)
            }
            _ => as_json(&json!({})),
        });
    }
}

/// As server-sent events.
fn events(response: Response) -> Bytes {
    match (rows(&response), response) {
        (Some(rows), _) if rows.is_empty() => ":\n\n".to_owned(),
        (Some(rows), _) => rows.iter().flat_map(|row| ["data: ", row, "\n\n"]).collect(),
        (None, Response::Refused(failure)) => {
            format!("event: error\ndata: {}\n\n", json!({ "error": failure }))
        }
        (None, _) => "event: end\ndata: {}\n\n".to_owned(),
    }
    .into()
}
