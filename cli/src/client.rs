//! Requests to one AM.

use crate::error::{Error, Result};
use crate::job::{Blob, unreadable};
use bytes::BytesMut;
use heddle_net::{Connection, NetError, Receiver, Sender};
use heddle_proto::client::{Request, Response, Ticket};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{
    AttemptStatus, Explanation, JobStatus, LogLine, SavepointStatus, Transition, WorkerStatus,
};
use heddle_proto::stream::{Origin, StreamRequest, StreamResponse};
use heddle_proto::tenancy::{AuditEntry, Tenant, TenantChange, TenantName, TenantUsage};
use heddle_proto::{BlobHash, Code, Failure, JobId, WorkerId};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::AsyncReadExt;

const UPLOAD_CHUNK_BYTES: usize = 1 << 20;

pub(crate) type Answer<T> = std::result::Result<T, Failure>;

/// What a job starts from, if anything, and whether state that does not fit may be dropped.
pub(crate) type Start = Option<(Origin, bool)>;

#[derive(Clone)]
pub(crate) struct Client {
    connection: Rc<Connection>,
}

/// One request's stream.
pub(crate) struct Exchange {
    sender: Sender,
    receiver: Receiver,
}

/// Makes a submission safe to repeat: all that carry the same token start one job.
#[derive(Clone, Copy)]
pub(crate) struct Token(u128);

impl Token {
    pub(crate) fn new() -> Answer<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|error| Failure::new(Code::INTERNAL, format!("no random numbers: {error}")))?;
        Ok(Self(u128::from_le_bytes(bytes)))
    }
}

impl Client {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection: Rc::new(connection) }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.connection.remote_addr()
    }

    pub(crate) fn shares_connection_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.connection, &other.connection)
    }

    /// Asks for nothing, to learn whether this AM serves requests.
    pub(crate) async fn probe(&self) -> Answer<()> {
        self.ask(Request::Probe).await.map(drop)
    }

    /// Sends those of the blobs that the AM does not have yet.
    pub(crate) async fn upload(&self, blobs: &BTreeMap<BlobHash, Blob>) -> Result {
        let request = Request::FindBlobs(blobs.keys().copied().collect());
        let Response::MissingBlobs(missing) = self.ask(request).await? else {
            return Err(unexpected().into());
        };
        for hash in missing {
            self.put(hash, blobs.get(&hash).ok_or_else(unexpected)?).await?;
        }
        Ok(())
    }

    async fn put(&self, hash: BlobHash, blob: &Blob) -> Answer<()> {
        let size = match blob {
            Blob::Plugin(bytes) => bytes.len() as u64,
            Blob::SideFile { size, .. } => *size,
        };
        let mut exchange = self.begin(Request::PutBlob { hash, size }).await?;
        let sent = match blob {
            Blob::Plugin(bytes) => {
                exchange.sender.send_raw(bytes.clone()).await.map_err(Into::into)
            }
            Blob::SideFile { path, .. } => send_file(&mut exchange.sender, path, size).await,
        };
        match sent {
            // A stream that the AM stopped reading holds its reason.
            Ok(()) | Err(Failure { code: Code::UNREACHABLE, .. }) => exchange.done().await,
            Err(failure) => Err(failure),
        }
    }

    pub(crate) async fn submit(
        &self,
        Token(token): Token,
        plan: &JobPlan,
        start: Start,
    ) -> Result<JobId> {
        let plan = Box::new(plan.clone());
        let request = match start {
            None => Request::Submit { token, plan },
            Some((origin, drop_state)) => {
                Request::Stream(StreamRequest::SubmitFrom { token, plan, origin, drop_state })
            }
        };
        match self.ask(request).await? {
            Response::Submitted(job) => Ok(job),
            _ => Err(unexpected().into()),
        }
    }

    pub(crate) async fn jobs(&self) -> Answer<Vec<JobStatus>> {
        match self.ask(Request::Jobs).await? {
            Response::Jobs(jobs) => Ok(jobs),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn workers(&self) -> Answer<Vec<WorkerStatus>> {
        match self.ask(Request::Workers).await? {
            Response::Workers(workers) => Ok(workers),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn tenants(&self) -> Answer<Vec<Tenant>> {
        match self.ask(Request::Tenants).await? {
            Response::Tenants(tenants) => Ok(tenants),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn change_tenant(
        &self,
        name: &TenantName,
        change: TenantChange,
    ) -> Answer<Tenant> {
        match self.ask(Request::ChangeTenant(name.clone(), change.into())).await? {
            Response::Tenants(mut tenants) => tenants.pop().ok_or_else(unexpected),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn why(&self, job: JobId, transition: Option<u64>) -> Answer<Explanation> {
        match self.ask(Request::Why { job, transition }).await? {
            Response::Why(explanation) => Ok(explanation),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn sign_in(&self, valid_for: Duration) -> Answer<Ticket> {
        let valid_ms = valid_for.as_millis().try_into().unwrap_or(u64::MAX);
        let Response::SignedIn(mut ticket) = self.ask(Request::SignIn { valid_ms }).await? else {
            return Err(unexpected());
        };
        // An AM that listens on all its interfaces can be reached where this client reached it.
        if let Some((scheme, address)) = ticket.url.split_once("://")
            && let Some(address) =
                address.parse().ok().filter(|it: &SocketAddr| it.ip().is_unspecified())
        {
            ticket.url =
                format!("{scheme}://{}", SocketAddr::new(self.address().ip(), address.port()));
        }
        Ok(ticket)
    }

    pub(crate) async fn usage(&self) -> Answer<Vec<TenantUsage>> {
        match self.ask(Request::Usage).await? {
            Response::Usage(usage) => Ok(usage),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn audit(
        &self,
        tenant: Option<TenantName>,
        last: u32,
    ) -> Answer<Vec<AuditEntry>> {
        let mut exchange = self.begin(Request::Audit { tenant, last }).await?;
        let mut entries = Vec::new();
        loop {
            match exchange.next().await? {
                Response::Audit(more) => entries.extend(more),
                other => return is_done(&other).map(|()| entries),
            }
        }
    }

    pub(crate) async fn status(&self, job: JobId) -> Answer<JobStatus> {
        self.begin(Request::Status(job)).await?.status().await
    }

    /// Gives a [`status`](Exchange::status) for each change, until one that has ended.
    pub(crate) async fn watch(&self, job: JobId) -> Answer<Exchange> {
        self.begin(Request::Watch(job)).await
    }

    pub(crate) async fn cancel(&self, job: JobId) -> Answer<()> {
        self.begin(Request::Cancel(job)).await?.done().await
    }

    pub(crate) async fn restart(&self, job: JobId) -> Answer<()> {
        self.begin(Request::Restart(job)).await?.done().await
    }

    pub(crate) async fn delete(&self, job: JobId) -> Answer<()> {
        self.begin(Request::Delete(job)).await?.done().await
    }

    pub(crate) async fn drain(&self, worker: WorkerId, undo: bool) -> Answer<()> {
        self.begin(Request::Drain { worker, undo }).await?.done().await
    }

    pub(crate) async fn upgrade(
        &self,
        job: JobId,
        Token(token): Token,
        plan: &JobPlan,
        drop_state: bool,
    ) -> Answer<()> {
        self.order(StreamRequest::Upgrade { job, token, plan: plan.clone().into(), drop_state })
            .await
    }

    /// For the requests that are answered by `Done`.
    pub(crate) async fn order(&self, request: StreamRequest) -> Answer<()> {
        self.begin(Request::Stream(request)).await?.done().await
    }

    /// For the requests that are answered by `Savepoints`.
    pub(crate) async fn savepoints(&self, request: StreamRequest) -> Answer<Vec<SavepointStatus>> {
        match self.ask(Request::Stream(request)).await? {
            Response::Stream(StreamResponse::Savepoints(savepoints)) => Ok(savepoints),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn state(
        &self,
        job: JobId,
        vertex: String,
        key: String,
    ) -> Answer<serde_json::Value> {
        match self.ask(Request::Stream(StreamRequest::ReadState { job, vertex, key })).await? {
            Response::Stream(StreamResponse::State(json)) => {
                serde_json::from_str(&json).map_err(|_| unexpected())
            }
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn attempts(&self, job: JobId) -> Answer<Vec<AttemptStatus>> {
        let mut exchange = self.begin(Request::Attempts(job)).await?;
        let mut attempts = Vec::new();
        loop {
            match exchange.next().await? {
                Response::Attempts(more) => attempts.extend(more),
                other => return is_done(&other).map(|()| attempts),
            }
        }
    }

    pub(crate) async fn bundle(&self, job: JobId, task: String) -> Answer<Vec<u8>> {
        let mut exchange = self.begin(Request::GetBundle { job, task }).await?;
        let Response::Blob { size: size @ ..=heddle_proto::limits::BUNDLE_BYTES } =
            exchange.next().await?
        else {
            return Err(unexpected());
        };
        let mut file = vec![0; size as usize];
        exchange.receiver.read_raw(&mut file).await?;
        Ok(file)
    }

    pub(crate) async fn logs(
        &self,
        job: JobId,
        follow: bool,
        mut each: impl FnMut(Vec<LogLine>) -> Result,
    ) -> Result {
        let mut exchange = self.begin(Request::Logs { job, follow }).await?;
        loop {
            match exchange.next().await? {
                Response::Logs(lines) => each(lines)?,
                other => return is_done(&other).map_err(Error::from),
            }
        }
    }

    pub(crate) async fn events(
        &self,
        job: JobId,
        mut each: impl FnMut(&[Transition]) -> Result,
    ) -> Result {
        let mut exchange = self.begin(Request::Events(job)).await?;
        loop {
            match exchange.next().await? {
                Response::Events(transitions) => each(&transitions)?,
                other => return is_done(&other).map_err(Error::from),
            }
        }
    }

    async fn ask(&self, request: Request) -> Answer<Response> {
        self.begin(request).await?.next().await
    }

    async fn begin(&self, request: Request) -> Answer<Exchange> {
        let (mut sender, receiver) = self.connection.open().await?;
        match sender.send(&request).await {
            // A stream that the AM stopped reading holds its reason.
            Ok(()) | Err(NetError::Lost { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Exchange { sender, receiver })
    }
}

impl Exchange {
    /// Cancel-safe.
    pub(crate) async fn status(&mut self) -> Answer<JobStatus> {
        match self.next().await? {
            Response::Status(status) => Ok(*status),
            _ => Err(unexpected()),
        }
    }

    async fn done(&mut self) -> Answer<()> {
        is_done(&self.next().await?)
    }

    async fn next(&mut self) -> Answer<Response> {
        match self.receiver.recv().await? {
            Some(Response::Refused(failure)) => Err(failure),
            Some(response) => Ok(response),
            None => Err(Failure::new(Code::UNREACHABLE, "the AM hung up before it had answered")),
        }
    }
}

async fn send_file(sender: &mut Sender, path: &Path, size: u64) -> Answer<()> {
    let failed = |error| unreadable(path, &error);
    let mut rest = tokio::fs::File::open(path).await.map_err(failed)?.take(size);
    while rest.limit() > 0 {
        let mut chunk = BytesMut::with_capacity(UPLOAD_CHUNK_BYTES);
        if rest.read_buf(&mut chunk).await.map_err(failed)? == 0 {
            return Err(failed(std::io::Error::other("it changed while it was being sent")));
        }
        sender.send_raw(chunk.freeze()).await?;
    }
    Ok(())
}

fn is_done(response: &Response) -> Answer<()> {
    if matches!(response, Response::Done) { Ok(()) } else { Err(unexpected()) }
}

pub(crate) fn unexpected() -> Failure {
    Failure::new(Code::PROTOCOL, "the AM's answer does not fit the request")
        .fix("run the same release of Heddle at both ends")
}
