//! Answers the one request that a stream carries.

use crate::access::Caller;
use crate::journal::History;
use crate::line::Line;
use crate::shell::Shell;
use crate::throttle::Pass;
use crate::{bundles, streams, submission, why, workers};
use heddle_am_core::{Core, Input, RequestId};
use heddle_proto::client::{Request, Response};
use heddle_proto::status::{Explanation, JobStatus};
use heddle_proto::tenancy::Tenant;
use heddle_proto::{Code, Failure, JobId};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How often a job that is being followed is looked at. Its end is told without delay.
const FOLLOW_PERIOD: Duration = Duration::from_millis(100);
const ROWS_PER_MESSAGE: usize = 500;

pub(crate) struct Exchange<'a> {
    pub(crate) shell: &'a Arc<Shell>,
    pub(crate) caller: &'a Caller,
    /// Present for a tenant's client.
    pub(crate) pass: Option<&'a Pass>,
    pub(crate) line: &'a mut Line,
}

impl Exchange<'_> {
    /// For a request that is authorised. Gives the last response, if that is yet to be sent.
    pub(crate) async fn answer(&mut self, request: Request) -> Result<Option<Response>, Failure> {
        let (shell, caller) = (self.shell, self.caller);
        shell.reign.lease.held().await;
        Ok(Some(match request {
            Request::Probe => Response::Done,
            Request::Join(info) => return workers::serve(self, info).await.map(|()| None),
            Request::GetBlob(hash) => {
                let sender = &mut self.line.stream()?.sender;
                return shell.blobs.send(caller.account(), hash, sender).await.map(|()| None);
            }
            Request::FindBlobs(hashes) => {
                Response::MissingBlobs(shell.blobs.touch(caller.account(), hashes))
            }
            Request::PutBlob { hash, size } => {
                shell.blobs.receive(hash, size, self).await?;
                Response::Done
            }
            Request::Submit { token, plan } => {
                Response::Submitted(submission::submit(shell, caller, token, *plan, None).await?)
            }
            Request::Jobs => {
                let jobs = shell.engine.with_core(|core| core.jobs_of(caller.scope()))?;
                Response::Jobs(crate::listing::fitted(jobs))
            }
            Request::Workers => Response::Workers(shell.workers_for(caller)?),
            Request::Usage => Response::Usage(shell.usage_of(caller.scope())?),
            Request::Tenants => {
                let register = shell.tenants.all();
                let seen = register.values().filter(|tenant| caller.sees(Some(&tenant.name)));
                Response::Tenants(seen.map(|tenant| Tenant::clone(tenant)).collect())
            }
            Request::ChangeTenant(name, change) => {
                let tenant = shell.tenants.change(name, *change).await?;
                shell.announce(&tenant);
                Response::Tenants(vec![Tenant::clone(&tenant)])
            }
            Request::Audit { tenant, last } => {
                let entries = shell.audit.read(tenant.as_ref(), last).await?;
                self.send_rows(entries, Response::Audit).await?
            }
            Request::SignIn { valid_ms } => {
                Response::SignedIn(crate::web::sign_in(shell.site.as_deref(), caller, valid_ms)?)
            }
            Request::Changes => return self.changes().await.map(|()| None),
            Request::Profile(job) => Response::Profile(shell.profile(job).await?),
            Request::Why { job, transition } => {
                let (profile, status) = (shell.profile(job).await?, self.status(job)?);
                let events = self.history(job, Core::transitions, |all| all.transitions).await?;
                let (mut workers, plan) = (shell.workers_for(caller)?, shell.jobs.plan(job));
                workers.retain(|it| it.tenant.as_ref() == plan.as_ref().and_then(|it| it.pool()));
                let findings = why::findings(&status, &profile, &workers);
                Response::Why(Explanation { findings, chain: why::chain(&events, transition)? })
            }
            Request::Status(job) => Response::Status(self.status(job)?.into()),
            Request::Watch(job) => return self.watch(job).await.map(|()| None),
            Request::Cancel(job) => self.order(|request| Input::Cancel { request, job }).await?,
            Request::Restart(job) => self.order(|request| Input::Restart { request, job }).await?,
            Request::Delete(job) => self.order(|request| Input::Delete { request, job }).await?,
            Request::Logs { job, follow } => return self.logs(job, follow).await.map(|()| None),
            Request::Stream(request) => streams::answer(shell, caller, self.pass, request).await?,
            Request::PutBundle { job, task, size } => {
                self.status(job)?;
                bundles::receive(&shell.store, (job, &task), size, self.line.stream()?).await?;
                Response::Done
            }
            Request::GetBundle { job, task } => {
                self.status(job)?;
                return bundles::send(&shell.store, (job, &task), self.line.stream()?)
                    .await
                    .map(|()| None);
            }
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
        }))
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

    async fn changes(&mut self) -> Result<(), Failure> {
        let mut changes = self.shell.jobs.changes();
        self.send(Response::Changes(Vec::new())).await?;
        loop {
            let change = tokio::select! {
                () = self.line.abandoned() => return Ok(()),
                change = changes.recv() => change.map_err(|_| {
                    Failure::new(Code::LIMIT, "this client fell too far behind the changes")
                        .fix("list the jobs, and follow the changes again")
                })?,
            };
            if self.caller.sees(change.tenant.as_ref()) {
                self.send(Response::Changes(vec![change])).await?;
            }
        }
    }

    async fn logs(&mut self, job: JobId, follow: bool) -> Result<(), Failure> {
        let ending = self.shell.jobs.ending(job);
        let mut position = 0;
        loop {
            // Asked before the log is read, so that the job's last lines cannot be missed.
            let last_round = self.status(job)?.state.has_ended() || !follow;
            let end = self.shell.jobs.log_end(job);
            while position < end {
                let lines = self.shell.jobs.read_log(job, &mut position);
                if lines.is_empty() {
                    break;
                }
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
            () = self.line.abandoned() => false,
            () = ending.cancelled() => true,
            () = tokio::time::sleep(FOLLOW_PERIOD * self.pass.map_or(1, Pass::slowdown)) => true,
        }
    }

    fn status(&self, job: JobId) -> Result<JobStatus, Failure> {
        self.shell
            .engine
            .with_core(|core| core.status(job))?
            .ok_or_else(|| Failure::unknown_job(job))
    }

    pub(crate) async fn send(&mut self, response: Response) -> Result<(), Failure> {
        self.shell.reign.lease.held().await;
        self.line.send(response).await
    }
}

pub(crate) fn random() -> Result<u64, Failure> {
    getrandom::u64().map_err(|cause| {
        Failure::new(Code::INTERNAL, format!("the system gives no random numbers: {cause}"))
    })
}
