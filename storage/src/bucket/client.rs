//! Requests to a bucket. They run on threads of their own, so that they go on while a task computes.

use super::S3Settings;
use super::settings::PATIENCE;
use crate::{Cancelled, Result};
use heddle_proto::{Code, Failure};
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{
    HttpClient, HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use object_store::path::Path;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};
use tokio::runtime::{Handle, Runtime, RuntimeFlavor};
use tokio::task::AbortHandle;

/// More than [`PATIENCE`] has time for.
const RETRIES: usize = 1_000;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const CANCEL_POLL: Duration = Duration::from_millis(50);
const MOST_THREADS: usize = 8;

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MOST_THREADS))
        .thread_name("heddle-s3")
        .enable_all()
        .build()
        .expect("a runtime with default settings starts")
});

/// One job's connections, by bucket.
pub(crate) struct Clients {
    settings: Box<dyn Fn() -> Result<S3Settings> + Send + Sync>,
    open: Mutex<HashMap<String, Arc<Client>>>,
}

pub(super) struct Client {
    pub(super) store: AmazonS3,
    settings: S3Settings,
    bucket: String,
    /// For the one request that `object_store` lacks.
    http: OnceLock<Option<HttpClient>>,
}

/// Work under way, which stops when this is dropped.
pub(super) struct Request<T> {
    answer: Receiver<T>,
    work: AbortHandle,
}

impl Clients {
    pub(crate) fn new(settings: Box<dyn Fn() -> Result<S3Settings> + Send + Sync>) -> Self {
        Self { settings, open: Mutex::default() }
    }

    pub(super) fn of(&self, bucket: &str) -> Result<Arc<Client>> {
        let mut open = self.open.lock();
        if let Some(client) = open.get(bucket) {
            return Ok(client.clone());
        }
        let settings = (self.settings)()?;
        let options = settings.options().with_read_timeout(SILENCE_TIMEOUT);
        let store = settings.connect(bucket, options, RETRIES)?;
        let client = Client { store, settings, bucket: bucket.into(), http: OnceLock::new() };
        Ok(open.entry(bucket.into()).or_insert(Arc::new(client)).clone())
    }
}

impl Client {
    /// The ids of the unfinished uploads to one key, or nothing if the service will not tell.
    pub(super) async fn uploads_to(&self, key: &Path) -> object_store::Result<Option<Vec<String>>> {
        let connect = || ReqwestConnector::default().connect(&self.settings.options()).ok();
        let (Some(http), Some(credential)) =
            (self.http.get_or_init(connect), &self.settings.credential)
        else {
            return Ok(None);
        };
        let prefix =
            String::from_iter(url::form_urlencoded::byte_serialize(key.as_ref().as_bytes()));
        let address = self.settings.address(&self.bucket);
        let address = format!("{address}?uploads=&prefix={}", prefix.replace('+', "%20"));
        let started = Instant::now();
        loop {
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.uri_mut() = address.parse().map_err(other)?;
            AwsAuthorizer::new(credential, "s3", &self.settings.region)
                .try_authorize(&mut request, None)?;
            let problem = match http.execute(request).await {
                Ok(answer) if answer.status().is_success() => {
                    match answer.into_body().bytes().await {
                        Ok(body) => return Ok(Some(upload_ids(&String::from_utf8_lossy(&body)))),
                        Err(error) => other(error),
                    }
                }
                Ok(answer) if matches!(answer.status().as_u16(), 429 | 500 | 502..) => {
                    other(format!("the service answered {}", answer.status()))
                }
                Ok(_) => return Ok(None),
                Err(error) => other(error),
            };
            if started.elapsed() > PATIENCE {
                return Err(problem);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// A longer key's upload may be among them, but its id then aborts nothing under this key.
fn upload_ids(xml: &str) -> Vec<String> {
    let ids = xml.split("<UploadId>").skip(1).filter_map(|rest| rest.split_once('<'));
    ids.map(|(id, _)| id.to_owned()).collect()
}

pub(super) fn other(
    cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> object_store::Error {
    object_store::Error::Generic { store: "S3", source: cause.into() }
}

impl<T: Send + 'static> Request<T> {
    pub(super) fn start(work: impl Future<Output = T> + Send + 'static) -> Self {
        let (reply, answer) = sync_channel(1);
        let work = RUNTIME.spawn(async move { _ = reply.send(work.await) }).abort_handle();
        Self { answer, work }
    }

    pub(super) fn wait(self, cancelled: &Cancelled) -> Result<T> {
        if let Ok(answer) = self.answer.try_recv() {
            return Ok(answer);
        }
        let wait = || {
            loop {
                match self.answer.recv_timeout(CANCEL_POLL) {
                    Ok(answer) => return Ok(answer),
                    Err(RecvTimeoutError::Timeout) if !cancelled() => {}
                    Err(RecvTimeoutError::Timeout) => {
                        return Err(Failure::new(Code::WORKER_LOST, "the work was given up"));
                    }
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(Failure::new(Code::INTERNAL, "a request to S3 broke down"));
                    }
                }
            }
        };
        // Other tasks must not wait for the service with this one.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
            _ => wait(),
        }
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        self.work.abort();
    }
}
