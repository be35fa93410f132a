//! HTTP and HTTPS, to the hosts that the job file lists under `http.hosts`.
//!
//! An [`AsyncProcessor`](crate::AsyncProcessor) awaits what [`Request::send`] returns. Everything
//! else, such as an initializer or a committer, calls [`wait`](Answer::wait) on it:
//!
//! ```
//! use heddle::{Result, Secret, http};
//!
//! fn tables() -> Result<Vec<String>> {
//!     let request = http::get("https://api.example.com/tables").bearer(&Secret::named("TOKEN")?);
//!     request.send().wait()?.success()?.json()
//! }
//! ```

use crate::error::excerpt;
use crate::ticket::Ticket;
use crate::{Context as _, Result, Secret, host};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// A request that has not been sent.
#[must_use]
pub struct Request(pub(crate) host::Request);

/// A request on its way. Dropping it cancels it.
#[must_use]
pub struct Answer(Option<Ticket>);

/// What a service answered, whatever its status.
#[derive(Debug)]
pub struct Response(pub(crate) host::Response);

/// Why there is no response. `?` makes it fatal if trying again cannot help.
#[derive(Debug)]
pub struct Error(host::Failure);

/// Starts a `GET`.
pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

/// Starts a `POST`.
pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

/// Escapes text to be one segment of a URL's path, or one value in its query.
///
/// # Errors
///
/// For `.` and `..`, which no escaping keeps from leading to another path.
pub fn escape(text: impl AsRef<[u8]>) -> Result<String> {
    let text = text.as_ref();
    if matches!(text, b"." | b"..") {
        return Err(crate::Error::fatal(format_args!("{} cannot be part of a URL", excerpt(text))));
    }
    Ok(escaped(text))
}

fn escaped(text: &[u8]) -> String {
    text.iter().fold(String::new(), |mut escaped, &byte| {
        match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => escaped.push(byte.into()),
            false => write!(escaped, "%{byte:02X}").expect("a string takes any write"),
        }
        escaped
    })
}

impl Request {
    /// Starts a request with any method.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        let (method, url) = (method.into(), url.into());
        Self(host::Request { method, url, headers: Vec::new(), body: Vec::new(), timeout_ms: 0 })
    }

    /// Adds a parameter to the URL, escaped.
    pub fn query(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let mark = if self.0.url.contains('?') { "&" } else { "?" };
        self.0.url.extend([mark, &escaped(name.as_bytes()), "=", &escaped(value.as_ref())]);
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.headers.push(host::Header { name: name.into(), value: value.into() });
        self
    }

    /// Adds the header `authorization: Bearer TOKEN`.
    pub fn bearer(self, token: &Secret) -> Self {
        self.header("authorization", ["Bearer ", token.expose()].concat())
    }

    /// Sets the body.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.0.body = body.into();
        self
    }

    /// Sets the body to JSON, and says so in a header.
    ///
    /// # Errors
    ///
    /// If the value cannot be written as JSON.
    pub fn json(self, value: &impl Serialize) -> Result<Self> {
        Ok(self.header("content-type", "application/json").body(serde_json::to_vec(value)?))
    }

    /// Replaces the job's `http.timeout`.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.0.timeout_ms = limit.as_millis().try_into().unwrap_or(u32::MAX).max(1);
        self
    }

    /// Sends it at once, so that several can be on their way before any is waited for.
    pub fn send(self) -> Answer {
        Answer(Some(Ticket::new(host::http::send(&self.0))))
    }
}

impl Answer {
    /// Blocks the whole plugin, and so every pending record, until the response has come.
    pub fn wait(mut self) -> Result<Response, Error> {
        self.receive()
    }

    fn receive(&mut self) -> Result<Response, Error> {
        let ticket = self.0.take().expect("an answer is awaited only once");
        host::http::receive(ticket.hand_in()).map(Response).map_err(Error)
    }
}

impl Future for Answer {
    type Output = Result<Response, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_ref().map_or(Poll::Ready(()), |it| it.poll(context)).map(|()| self.receive())
    }
}

impl Response {
    /// Such as 200.
    pub fn status(&self) -> u16 {
        self.0.status
    }

    /// Passes on one with a status from 200 to 299.
    ///
    /// # Errors
    ///
    /// For any other, with the start of its body.
    pub fn success(self) -> Result<Self> {
        match self.0.status {
            200..300 => Ok(self),
            status => crate::bail!("the service answered {status}: {}", excerpt(&self.0.body)),
        }
    }

    /// The first header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let header = self.0.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        header.map(|header| &header.value[..])
    }

    /// All of it.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// The body as text.
    ///
    /// # Errors
    ///
    /// If it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        std::str::from_utf8(&self.0.body).context("the response is not UTF-8 text")
    }

    /// Reads the body as JSON.
    ///
    /// # Errors
    ///
    /// If it is not a `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.0.body)
            .context("the response is not the JSON that was expected")
    }
}

impl Error {
    /// `denied`, `invalid`, `timeout`, `too-large`, `connect` (nothing was sent) or `broken` (the
    /// service may have acted). Later hosts may have more.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Plugin code may be unwrapping it, or making an error of its own from the text.
        if self.kind() == "denied" {
            crate::culprit::excuse();
        }
        f.write_str(&self.0.message)
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error.kind() {
            "denied" => Self::misuse(error),
            "invalid" => Self::fatal(error),
            _ => Self::new(error),
        }
    }
}
