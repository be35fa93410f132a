//! Answers the one request that each stream carries.

use crate::am::Office;
use crate::journal::History;
use crate::shell::Shell;
use crate::{access, streams, workers};
use heddle_am_core::{Core, Input, RequestId};
use heddle_net::{Connection, NetError, Receiver, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::status::JobStatus;
use heddle_proto::{Code, Failure, JobId};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long a peer may keep the AM waiting for its request, or for more of an upload.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a job that is being followed is looked at. Its end is told without delay.
const FOLLOW_PERIOD: Duration = Duration::from_millis(100);
const ROWS_PER_MESSAGE: usize = 500;

pub(crate) async fn serve(
    office: &Office,
    peer: &Connection,
    mut sender: Sender,
    mut receiver: Receiver,
) {
    let answering = async {
        let Some(request) = patiently(receiver.recv()).await? else { return Ok(()) };
        access::check(peer.peer_role(), &request)?;
        let shell = &office.shell().await.ok_or_else(|| not_leader("this AM is a standby"))?;
        let lease = &shell.reign.lease;
        let lapse = async {
            lease.lapsed_for(lease.length()).await;
            Err(not_leader(&format!("this AM cannot renew its lease in {}", shell.store.root())))
        };
        let (sender, receiver) = (&mut sender, &mut receiver);
        // After a worker's first answer, its stream has no place for a refusal.
        if matches!(request, Request::Join(_) | Request::GetBlob(_)) {
            tokio::select! {
                () = lease.held() => {}
                refusal = lapse => return refusal,
            }
            return Exchange { shell, peer, sender, receiver }.answer(request).await;
        }
        let mut exchange = Exchange { shell, peer, sender, receiver };
        let answering = async {
            let outcome = exchange.answer(request).await;
            // A refusal too says something about the state, which may be a successor's by now.
            lease.held().await;
            outcome
        };
        tokio::select! {
            outcome = answering => outcome,
            refusal = lapse => refusal,
        }
    };
    if let Err(failure) = answering.await {
        // If the failure is that the peer has gone, there is nobody to tell.
        let _ = sender.send(&Response::Refused(failure)).await;
    }
}

fn not_leader(problem: &str) -> Failure {
    Failure::new(Code::NOT_LEADER, problem)
        .fix("give `--am` the address of every AM, or try again in a few seconds")
}

/// Bounds a wait that only the peer can end.
pub(crate) async fn patiently<T>(
    wait: impl Future<Output = Result<T, NetError>>,
) -> Result<T, Failure> {
    let Ok(outcome) = tokio::time::timeout(PEER_TIMEOUT, wait).await else {
        let problem = format!("the AM waited {} s for the other end", PEER_TIMEOUT.as_secs());
        return Err(Failure::new(Code::PROTOCOL, problem));
    };
    Ok(outcome?)
}

struct Exchange<'a> {
    shell: &'a Arc<Shell>,
    peer: &'a Connection,
    sender: &'a mut Sender,
    receiver: &'a mut Receiver,
}

impl Exchange<'_> {
    async fn answer(&mut self, request: Request) -> Result<(), Failure> {
        let shell = self.shell;
        shell.reign.lease.held().await;
        let last = match request {
            Request::Join(info) => {
                return workers::serve(shell, info, self.peer, self.sender, self.receiver).await;
            }
            Request::GetBlob(hash) => return shell.blobs.send(hash, self.sender).await,
            Request::FindBlobs(hashes) => Response::MissingBlobs(shell.blobs.touch(hashes)),
            Request::PutBlob { hash, size } => {
                shell.blobs.receive(hash, size, self.receiver).await?;
                Response::Done
            }
            Request::Submit { token, plan } => {
                Response::Submitted(streams::submit(shell, token, *plan, None).await?)
            }
            Request::Jobs => Response::Jobs(shell.engine.with_core(|core| core.jobs())?),
            Request::Workers => Response::Workers(shell.engine.with_core(|core| core.workers())?),
            Request::Status(job) => Response::Status(self.status(job)?.into()),
            Request::Watch(job) => return self.watch(job).await,
            Request::Cancel(job) => self.order(|request| Input::Cancel { request, job }).await?,
            Request::Restart(job) => self.order(|request| Input::Restart { request, job }).await?,
            Request::Delete(job) => self.order(|request| Input::Delete { request, job }).await?,
            Request::Logs { job, follow } => return self.logs(job, follow).await,
            Request::Stream(request) => streams::answer(shell, request).await?,
            Request::Drain { worker, undo } => {
                shell.workers.drain(worker, !undo).map(|()| Response::Done)?
            }
            Request::Events(job) => {
                let rows = self.history(job, Core::transitions, |all| all.transitions).await?;
                self.send_rows(rows, Response::Events).await?
            }
            Request::Attempts(job) => {
                let rows = self.history(job, Core::attempts, |all| all.attempts).await?;
                self.send_rows(rows, Response::Attempts).await?
            }
        };
        self.send(last).await
    }

    async fn order(&self, input: impl FnOnce(RequestId) -> Input) -> Result<Response, Failure> {
        self.shell.ask(input).await.map(|_| Response::Done)
    }

    async fn watch(&mut self, job: JobId) -> Result<(), Failure> {
        let ending = self.shell.jobs.ending(job);
        let mut shown = None;
        loop {
            let status = self.status(job)?;
            if shown.as_ref() != Some(&status) {
                self.send(Response::Status(status.clone().into())).await?;
            }
            if status.state.has_ended() || !self.pause(&ending).await {
                return Ok(());
            }
            shown = Some(status);
        }
    }

    async fn logs(&mut self, job: JobId, follow: bool) -> Result<(), Failure> {
        let ending = self.shell.jobs.ending(job);
        let mut position = 0;
        loop {
            // Asked before the log is read, so that the job's last lines cannot be missed.
            let last_round = self.status(job)?.state.has_ended() || !follow;
            let lines = self.shell.jobs.read_log(job, &mut position);
            if !lines.is_empty() {
                self.send(Response::Logs(lines)).await?;
            }
            if last_round {
                return self.send(Response::Done).await;
            }
            if !self.pause(&ending).await {
                return Ok(());
            }
        }
    }

    /// Rows that the core holds until the job ends, and the store from then on.
    async fn history<T>(
        &self,
        job: JobId,
        in_core: fn(&Core, JobId) -> Option<Vec<T>>,
        in_store: fn(History) -> Vec<T>,
    ) -> Result<Vec<T>, Failure> {
        let rows = self.shell.engine.with_core(|core| in_core(core, job))?;
        if !self.status(job)?.state.has_ended() {
            return Ok(rows.unwrap_or_default());
        }
        History::read(&self.shell.store, job).await.map(in_store)
    }

    /// Returns the response that ends them.
    async fn send_rows<T: Clone>(
        &mut self,
        rows: Vec<T>,
        response: fn(Vec<T>) -> Response,
    ) -> Result<Response, Failure> {
        for part in rows.chunks(ROWS_PER_MESSAGE) {
            self.send(response(part.to_vec())).await?;
        }
        Ok(Response::Done)
    }

    /// Waits until a followed job is due another look. False if the client has left.
    async fn pause(&self, ending: &CancellationToken) -> bool {
        tokio::select! {
            biased;
            () = self.sender.abandoned() => false,
            () = ending.cancelled() => true,
            () = tokio::time::sleep(FOLLOW_PERIOD) => true,
        }
    }

    fn status(&self, job: JobId) -> Result<JobStatus, Failure> {
        self.shell.engine.with_core(|core| core.status(job))?.ok_or_else(|| unknown(job))
    }

    async fn send(&mut self, response: Response) -> Result<(), Failure> {
        self.shell.reign.lease.held().await;
        Ok(self.sender.send(&response).await?)
    }
}

pub(crate) fn random() -> Result<u64, Failure> {
    getrandom::u64().map_err(|cause| {
        Failure::new(Code::INTERNAL, format!("the system gives no random numbers: {cause}"))
    })
}

pub(crate) fn unknown(job: JobId) -> Failure {
    Failure::new(Code::UNKNOWN_JOB, format!("there is no job {job}"))
        .fix("`heddle jobs` lists the jobs that the AM knows")
        .fatal()
}
