//! Requests to an AM.

use crate::args::ClientArgs;
use crate::error::{Error, Result};
use crate::job::{Blob, unreadable};
use bytes::BytesMut;
use heddle_net::{Connection, Endpoint, Identity, Receiver, Role, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{JobStatus, LogLine, Transition, WorkerStatus};
use heddle_proto::{BlobHash, Code, Failure, JobId, PROTOCOL_VERSION};
use std::collections::BTreeMap;
use std::path::Path;
use tokio::io::AsyncReadExt;

const UPLOAD_CHUNK_BYTES: usize = 1 << 20;

type Answer<T> = std::result::Result<T, Failure>;

pub(crate) struct Client {
    endpoint: Endpoint,
    connection: Connection,
}

/// One request's stream.
pub(crate) struct Exchange {
    sender: Sender,
    receiver: Receiver,
}

/// Connects, does `work`, and says goodbye so that the AM need not time the connection out.
pub(crate) async fn with_client(
    args: &ClientArgs,
    work: impl AsyncFnOnce(&Client) -> Result,
) -> Result {
    let client = Client::open(args).await?;
    let result = work(&client).await;
    client.close().await;
    result
}

impl Client {
    pub(crate) async fn open(args: &ClientArgs) -> Result<Self> {
        Self::connect(&Identity::load(&args.identity)?, &args.am).await
    }

    /// Takes the first of `addresses` to answer. There must be at least one.
    pub(crate) async fn connect(identity: &Identity, addresses: &[String]) -> Result<Self> {
        let endpoint = Endpoint::client(identity)?;
        let dial = |address| Box::pin(endpoint.connect(address, Role::Am, PROTOCOL_VERSION));
        let dials = addresses.iter().map(String::as_str).map(dial);
        let (connection, _) = futures::future::select_ok(dials).await?;
        Ok(Self { endpoint, connection })
    }

    pub(crate) async fn close(self) {
        self.endpoint.close().await;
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

    pub(crate) async fn submit(&self, plan: JobPlan) -> Result<JobId> {
        let mut token = [0; 16];
        getrandom::fill(&mut token)
            .map_err(|error| Failure::new(Code::INTERNAL, format!("no random numbers: {error}")))?;
        let request = Request::Submit { token: u128::from_le_bytes(token), plan: Box::new(plan) };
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

    pub(crate) async fn logs(
        &self,
        job: JobId,
        follow: bool,
        mut each: impl FnMut(&[LogLine]) -> Result,
    ) -> Result {
        let mut exchange = self.begin(Request::Logs { job, follow }).await?;
        loop {
            match exchange.next().await? {
                Response::Logs(lines) => each(&lines)?,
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
        sender.send(&request).await?;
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

fn unexpected() -> Failure {
    Failure::new(Code::PROTOCOL, "the AM's answer does not fit the request")
        .fix("run the same release of Heddle at both ends")
}
