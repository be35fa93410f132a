//! Requests, sleeps and secrets in a native build.

use super::Harness;
use super::imports::with_host;
use crate::host::{Failure, Request, Response};
use std::collections::BTreeMap;

type Service = dyn FnMut(&str, &str, &[u8]) -> (u16, Vec<u8>);

#[derive(Default)]
pub(super) struct Web {
    service: Option<Box<Service>>,
    secrets: BTreeMap<String, String>,
    answers: BTreeMap<u64, Result<Response, Failure>>,
    issued: u64,
    wishes: Vec<String>,
}

impl Harness {
    /// Answers each HTTP request, given its method, URL and body, with a status and a body.
    /// Without this they are denied. An async processor's records run one at a time, and are tried once.
    #[must_use]
    pub fn http(
        mut self,
        service: impl FnMut(&str, &str, &[u8]) -> (u16, Vec<u8>) + 'static,
    ) -> Self {
        self.host.web.service = Some(Box::new(service));
        self
    }

    /// Adds a secret.
    #[must_use]
    pub fn secret(mut self, name: &str, value: &str) -> Self {
        self.host.web.secrets.insert(name.into(), value.into());
        self
    }

    /// What an async processor asked for, in order: `commit` or `shutdown`.
    pub fn requests(&self) -> &[String] {
        &self.host.web.wishes
    }
}

pub(crate) fn secret(name: &str) -> Option<String> {
    with_host(|host| host.web.secrets.get(name).cloned())
}

/// All are ready at once.
pub(crate) mod tickets {
    use super::with_host;

    pub(crate) fn sleep(_ms: u32) -> u64 {
        with_host(|host| {
            host.web.issued += 1;
            host.web.issued
        })
    }

    pub(crate) fn wait(_ticket: u64) {}

    pub(crate) fn release(ticket: u64) {
        with_host(|host| host.web.answers.remove(&ticket));
    }
}

pub(crate) mod http {
    use super::{Failure, Request, Response, tickets, with_host};

    pub(crate) fn send(Request { method, url, body, .. }: &Request) -> u64 {
        let ticket = tickets::sleep(0);
        with_host(|host| {
            let answer = host.web.service.as_mut().map(|service| service(method, url, body));
            let answer =
                answer.map(|(status, body)| Response { status, headers: Vec::new(), body });
            let message = "the harness has no service; give it one with `http`".into();
            host.web
                .answers
                .insert(ticket, answer.ok_or(Failure { kind: "denied".into(), message }));
        });
        ticket
    }

    pub(crate) fn receive(ticket: u64) -> Result<Response, Failure> {
        with_host(|host| host.web.answers.remove(&ticket)).expect("the ticket is a request's")
    }
}

/// The harness runs each record to its end, and so has no tries to keep apart.
pub(crate) mod pending {
    pub(crate) fn enter(_id: u64) {}

    pub(crate) fn complete(_id: u64, _outcome: Result<(), &str>) {}

    pub(crate) fn separate_keys() {}

    pub(crate) fn ask(wish: &str) {
        super::with_host(|host| host.web.wishes.push(wish.into()));
    }
}
