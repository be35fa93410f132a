//! The `tickets` and `http` interfaces.

use super::invalid;
use crate::limits::passed;
use crate::state::{Context, State};
use crate::wire::{HttpFailure, HttpRequest, HttpResponse};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use wasmtime::component::LinkerInstance;

const MOST_TICKETS: usize = 1 << 16;

type Answer = Result<(HttpResponse, Charge), HttpFailure>;

/// Carries out a job's requests. They come from the guest, unchecked.
pub trait Web: Send + Sync {
    /// Where the work is done.
    fn runtime(&self) -> &Handle;

    /// All that is read must be added to `charge`.
    fn fetch<'a>(
        &'a self,
        request: HttpRequest,
        charge: &'a mut Charge,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpFailure>> + Send + 'a>>;
}

/// One request's share of what the host may hold for an instance.
pub struct Charge {
    held: Arc<AtomicU64>,
    limit: u64,
    own: u64,
}

/// Called when a ticket becomes ready and no other is waiting to be taken. It must not block.
pub type Bell = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub(crate) struct Tickets {
    issued: u64,
    held: HashMap<u64, Ticket>,
    held_bytes: Arc<AtomicU64>,
    ready: Arc<Mutex<Vec<u64>>>,
}

struct Ticket {
    coming: Option<oneshot::Receiver<Option<Answer>>>,
    answer: Option<Answer>,
    work: AbortHandle,
}

impl Charge {
    pub fn add(&mut self, bytes: usize) -> Result<(), HttpFailure> {
        self.own += bytes as u64;
        if self.held.fetch_add(bytes as u64, Relaxed) + bytes as u64 <= self.limit {
            return Ok(());
        }
        let message = "the requests and responses in hand take more than the plugin's `memory`; \
                       raise that, or lower `max_concurrency`";
        Err(HttpFailure { kind: "too-large".into(), message: message.into() })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.held.fetch_sub(self.own, Relaxed);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.work.abort();
    }
}

impl Tickets {
    /// Those that have become ready since the last call.
    pub(crate) fn take_ready(&mut self) -> Vec<u64> {
        let mut ready = std::mem::take(&mut *self.ready.lock());
        ready.retain(|ticket| self.held.contains_key(ticket));
        ready
    }

    async fn wait(&mut self, ticket: u64) -> wasmtime::Result<&mut Option<Answer>> {
        let Ticket { coming, answer, .. } = self.held.get_mut(&ticket).ok_or_else(not_held)?;
        if let Some(coming) = coming.take() {
            *answer = coming.await.map_err(|_| wasmtime::Error::msg("a request broke down"))?;
        }
        Ok(answer)
    }

    fn release(&mut self, ticket: u64) -> wasmtime::Result<()> {
        // A guest that never returns would let these pile up.
        let mut ready = self.ready.lock();
        if ready.len() > 2 * MOST_TICKETS {
            ready.retain(|ticket| self.held.contains_key(ticket));
        }
        self.held.remove(&ticket).map(drop).ok_or_else(not_held)
    }
}

fn not_held() -> wasmtime::Error {
    invalid("the plugin named a ticket that it does not hold")
}

impl State {
    fn web(&self) -> wasmtime::Result<Arc<dyn Web>> {
        self.context.web.clone().ok_or_else(|| invalid("`describe` can take no tickets"))
    }

    /// A replay holds no tickets. It gives the recorded numbers, or else ones that have no answers.
    fn issue_taped(
        &mut self,
        question: impl serde::Serialize,
        issue: impl FnOnce(&mut Self) -> wasmtime::Result<(u64,)>,
    ) -> wasmtime::Result<(u64,)> {
        let tape = self.context.tape.clone();
        tape.ask(question, || {
            if !tape.is_playing() {
                return issue(self);
            }
            self.tickets.issued += 1;
            Ok((u64::MAX - self.tickets.issued,))
        })
    }

    fn send(&mut self, request: HttpRequest) -> wasmtime::Result<(u64,)> {
        let (held, limit) = (self.tickets.held_bytes.clone(), self.context.limits.memory_bytes);
        let (web, mut charge) = (self.web()?, Charge { held, limit, own: 0 });
        // One that is refused is freed at once, however long the runtime takes to get to it.
        let accepted = charge.add(request.size()).map(|()| (request, charge));
        self.issue(async move {
            Some(match accepted {
                Ok((request, mut charge)) => {
                    web.fetch(request, &mut charge).await.map(|response| (response, charge))
                }
                Err(refusal) => Err(refusal),
            })
        })
    }

    async fn receive(
        &mut self,
        ticket: u64,
    ) -> wasmtime::Result<Result<HttpResponse, HttpFailure>> {
        let (tape, question) = (&self.context.tape, ("receive", ticket));
        if tape.is_playing() {
            let message = "the bundle has no answer to this request".into();
            return Ok(tape
                .recall(&question)
                .unwrap_or(Err(HttpFailure { kind: "connect".into(), message })));
        }
        let answer = self.tickets.wait(ticket).await?.take();
        let answer = answer.ok_or_else(|| invalid("the plugin took a sleep for a request"))?;
        self.tickets.release(ticket)?;
        let answer = answer.map(|(response, _)| response);
        if tape.is_running() {
            tape.note(&question, &answer.as_ref().map(HttpResponse::without_cookies));
        }
        Ok(answer)
    }

    fn issue(
        &mut self,
        work: impl Future<Output = Option<Answer>> + Send + 'static,
    ) -> wasmtime::Result<(u64,)> {
        let (web, tickets) = (self.web()?, &mut self.tickets);
        if tickets.held.len() == MOST_TICKETS {
            return Err(passed("the plugin has more than 65,536 requests and sleeps in hand"));
        }
        // A ticket's work is freed by the runtime, which a guest could outrun.
        if Arc::strong_count(&tickets.ready) > 4 * MOST_TICKETS {
            return Err(passed("the plugin has more than 262,144 requests and sleeps to be freed"));
        }
        tickets.issued += 1;
        let (number, (done, coming)) = (tickets.issued, oneshot::channel());
        let (ready, bell) = (tickets.ready.clone(), self.context.bell.clone());
        let work = web.runtime().spawn(async move {
            if done.send(work.await).is_ok()
                && let Some(ring) = bell
            {
                let mut ready = ready.lock();
                ready.push(number);
                if ready.len() == 1 {
                    ring();
                }
            }
        });
        let ticket = Ticket { coming: Some(coming), answer: None, work: work.abort_handle() };
        tickets.held.insert(number, ticket);
        Ok((number,))
    }
}

pub(super) fn define_tickets(mut tickets: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    tickets.func_wrap("sleep", |mut store, (ms,): (u32,)| {
        let sleep = async move {
            tokio::time::sleep(Duration::from_millis(ms.into())).await;
            None
        };
        store.data_mut().issue_taped("sleep", |state| state.issue(sleep))
    })?;
    tickets.func_wrap_async("wait", |mut store, (ticket,): (u64,)| {
        Box::new(async move {
            let State { context, tickets, .. } = store.data_mut();
            if context.tape.is_playing() { Ok(()) } else { tickets.wait(ticket).await.map(drop) }
        })
    })?;
    tickets.func_wrap("release", |mut store, (ticket,): (u64,)| {
        let State { context, tickets, .. } = store.data_mut();
        if context.tape.is_playing() { Ok(()) } else { tickets.release(ticket) }
    })
}

pub(super) fn define_http(mut http: LinkerInstance<'_, State>) -> wasmtime::Result<()> {
    http.func_wrap("send", |mut store, (request,): (HttpRequest,)| {
        let Context { tape, secrets, .. } = &store.data().context;
        // A replay has no secrets, so its URLs may differ.
        let url = (tape.is_running() && !secrets.is_any_told()).then(|| request.url.clone());
        store.data_mut().issue_taped(("send", url), |state| state.send(request))
    })?;
    http.func_wrap_async("receive", |mut store, (ticket,): (u64,)| {
        Box::new(async move { Ok((store.data_mut().receive(ticket).await?,)) })
    })
}
