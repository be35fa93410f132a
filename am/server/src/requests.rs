//! Answers the one request that each stream carries.

use crate::shell::Shell;
use crate::{access, journal, workers};
use heddle_am_core::Input;
use heddle_net::{Connection, NetError, Receiver, Sender};
use heddle_proto::client::{Request, Response};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::JobStatus;
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure, JobId};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long a peer may keep the AM waiting for its request, or for more of an upload.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a job that is being followed is looked at. Its end is told without delay.
const FOLLOW_PERIOD: Duration = Duration::from_millis(100);
const EVENTS_PER_MESSAGE: usize = 500;
/// Well below a frame, because the plan travels on inside other messages.
const MAX_PLAN_BYTES: usize = 16 << 20;

pub(crate) async fn serve(shell: &Shell, peer: &Connection, sender: Sender, receiver: Receiver) {
    let mut exchange = Exchange { shell, peer, sender, receiver };
    if let Err(failure) = exchange.answer().await {
        // If the failure is that the peer has gone, there is nobody to tell.
        let _ = exchange.send(Response::Refused(failure)).await;
    }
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
    shell: &'a Shell,
    peer: &'a Connection,
    sender: Sender,
    receiver: Receiver,
}

impl Exchange<'_> {
    async fn answer(&mut self) -> Result<(), Failure> {
        let Some(request) = patiently(self.receiver.recv()).await? else { return Ok(()) };
        access::check(self.peer.peer_role(), &request)?;
        let shell = self.shell;
        let last = match request {
            Request::Join(info) => {
                let (sender, receiver) = (&mut self.sender, &mut self.receiver);
                return workers::serve(shell, info, self.peer.remote_addr(), sender, receiver)
                    .await;
            }
            Request::GetBlob(hash) => return shell.blobs.send(hash, &mut self.sender).await,
            Request::FindBlobs(hashes) => Response::MissingBlobs(shell.blobs.touch(hashes)),
            Request::PutBlob { hash, size } => {
                shell.blobs.receive(hash, size, &mut self.receiver).await?;
                Response::Done
            }
            Request::Submit { token, plan } => {
                Response::Submitted(self.submit(token, *plan).await?)
            }
            Request::Jobs => Response::Jobs(shell.engine.with_core(|core| core.jobs())?),
            Request::Workers => Response::Workers(shell.engine.with_core(|core| core.workers())?),
            Request::Status(job) => Response::Status(self.status(job)?.into()),
            Request::Watch(job) => return self.watch(job).await,
            Request::Cancel(job) => {
                shell.ask(|request| Input::Cancel { request, job }).await?;
                Response::Done
            }
            Request::Logs { job, follow } => return self.logs(job, follow).await,
            Request::Events(job) => return self.events(job).await,
        };
        self.send(last).await
    }

    async fn submit(&self, token: u128, plan: JobPlan) -> Result<JobId, Failure> {
        let size = postcard::experimental::serialized_size(&plan).unwrap_or(usize::MAX);
        if size > MAX_PLAN_BYTES {
            let problem = format!("the job's plan is over {}", format_size(MAX_PLAN_BYTES as u64));
            let fix = "move large `config` values to side files";
            return Err(Failure::new(Code::LIMIT, problem).fix(fix).fatal());
        }
        plan.check()?;
        if let Some(hash) = self.shell.blobs.touch(plan.blobs()).first() {
            let problem = format!("the plugin or side file {hash} has not been uploaded");
            return Err(Failure::new(Code::BAD_JOB, problem).fix("submit the job again"));
        }
        let job = new_job_id()?;
        self.shell.ask(|request| Input::Submit { request, job, token, plan: plan.into() }).await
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

    async fn events(&mut self, job: JobId) -> Result<(), Failure> {
        let known = self.shell.engine.with_core(|core| core.transitions(job))?;
        let mut transitions = known.ok_or_else(|| unknown(job))?;
        if transitions.is_empty() {
            transitions = journal::read_set_aside(&self.shell.store, job).await?;
        }
        for part in transitions.chunks(EVENTS_PER_MESSAGE) {
            self.send(Response::Events(part.to_vec())).await?;
        }
        self.send(Response::Done).await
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
        Ok(self.sender.send(&response).await?)
    }
}

fn new_job_id() -> Result<JobId, Failure> {
    getrandom::u64().map(JobId).map_err(|cause| {
        Failure::new(Code::INTERNAL, format!("the system gives no random numbers: {cause}"))
    })
}

fn unknown(job: JobId) -> Failure {
    Failure::new(Code::UNKNOWN_JOB, format!("there is no job {job}"))
        .fix("`heddle jobs` lists the jobs that the AM knows")
        .fatal()
}
