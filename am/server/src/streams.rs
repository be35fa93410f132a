//! The requests about suspension, upgrades, savepoints and state.

use crate::access::Caller;
use crate::shell::Shell;
use crate::submission::{check_committed, check_state_at_rest, checked_again, submit};
use crate::tenancy::check_still_allowed;
use crate::throttle::Pass;
use heddle_am_core::Input;
use heddle_proto::client::Response;
use heddle_proto::control::ToWorker;
use heddle_proto::plan::JobPlan;
use heddle_proto::stream::{StreamRequest, StreamResponse, ToStream, merge_shown_state};
use heddle_proto::{Code, Failure, JobId, WorkerId, limits};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// How long tasks have to show a key.
const STATE_TIMEOUT: Duration = Duration::from_secs(30);
const SAVEPOINTS_PER_TENANT: usize = 100;

pub(crate) async fn answer(
    shell: &Arc<Shell>,
    caller: &Caller,
    pass: Option<&Pass>,
    request: StreamRequest,
) -> Result<Response, Failure> {
    let savepoints = |all| Response::Stream(StreamResponse::Savepoints(all));
    match request {
        StreamRequest::Suspend(job) => {
            shell.ask(|request| Input::Suspend { request, job }).await.map(|_| Response::Done)
        }
        StreamRequest::Resume { job, plan, rescale, drop_state } => {
            let plan = plan.map(|plan| checked_again(shell, caller, job, *plan)).transpose()?;
            if let Some(plan) = plan.clone().or_else(|| shell.jobs.plan(job))
                && let Some(tenant) = plan.tenant().and_then(|name| shell.tenants.get(name))
            {
                check_still_allowed(&plan, &tenant)
                    .and_then(|()| shell.usage.check_day(&tenant))?;
            }
            let input = |request| Input::Resume { request, job, plan, rescale, drop_state };
            shell.ask(input).await.map(|_| Response::Done)
        }
        StreamRequest::Upgrade { job, token, plan, drop_state } => {
            let plan = checked_again(shell, caller, job, *plan)?;
            // So that the job's tasks wait for no compiler, wherever they start.
            let plugins = BTreeSet::from_iter(plan.plugin_uses().map(|plugin| plugin.component));
            let compile =
                |query| ToWorker::Compile { query, plugins: Vec::from_iter(plugins.clone()) };
            if shell.jobs.is_unfinished(job) {
                shell.workers.ask(shell.workers.of_pool(plan.pool()), compile).await?;
            }
            let input = |request| Input::Upgrade { request, job, token, plan, drop_state };
            shell.ask(input).await.map(|_| Response::Done)
        }
        StreamRequest::SubmitFrom { token, plan, origin, drop_state } => {
            let origin = Some((origin, drop_state));
            submit(shell, caller, token, *plan, origin).await.map(Response::Submitted)
        }
        StreamRequest::Save { job, name } => {
            let name = caller.savepoint(&name)?;
            check_committed(shell, job)?;
            let _turn = match pass {
                Some(pass) => pass.keeping_turn().await,
                None => None,
            };
            if let Some(tenant) = &caller.tenant
                && check_state_at_rest(shell, tenant).await? >= SAVEPOINTS_PER_TENANT
            {
                let problem = format!("a tenant has at most {SAVEPOINTS_PER_TENANT} savepoints");
                return Err(Failure::new(Code::LIMIT, problem).fix("delete some").fatal());
            }
            let wanted = name.clone();
            shell.vault.run(move |files| files.check_free(&wanted)).await?;
            shell.save(job, name).await.map(|saved| savepoints(vec![saved]))
        }
        StreamRequest::Savepoints => {
            let tenant = caller.scope().cloned();
            shell.vault.run(move |files| files.savepoints(tenant.as_deref())).await.map(savepoints)
        }
        StreamRequest::DeleteSavepoint(name) => {
            let name = caller.savepoint(&name)?;
            shell.vault.run(move |files| files.delete(&name)).await.map(|()| Response::Done)
        }
        StreamRequest::ReadState { job, vertex, key } => {
            let shown = read_state(shell, job, &vertex, key).await?;
            Ok(Response::Stream(StreamResponse::State(shown)))
        }
    }
}

async fn read_state(shell: &Shell, job: JobId, name: &str, key: String) -> Result<String, Failure> {
    let (status, plan, attempts) =
        shell.engine.with_core(|it| (it.status(job), it.plan(job), it.attempts(job)))?;
    let status = status.ok_or_else(|| Failure::unknown_job(job))?;
    let refuse = |problem: String| Failure::new(Code::WRONG_STATE, format!("job {job} {problem}"));
    let Some(vertex) = status.vertices.iter().position(|vertex| vertex.name == name) else {
        let names =
            Vec::from_iter(status.vertices.iter().map(|it| format!("`{}`", it.name))).join(", ");
        let message = format!("job {job} has no vertex {name:?}");
        return Err(Failure::new(Code::BAD_JOB, message).fix(format!("it has {names}")));
    };
    if key.len() > 2 * limits::STATE_KEY_BYTES {
        return Err(Failure::new(Code::LIMIT, "no key of state is that long"));
    }
    let vertex = vertex as u32;
    let is_live = |plan: &Arc<JobPlan>| plan.vertices.len() == status.vertices.len();
    if plan.filter(is_live).is_some_and(|plan| !plan.gangs().of(vertex).checkpointed) {
        return Err(refuse(format!(
            "does not checkpoint vertex `{name}`, so that has no state to read"
        )));
    }
    let running =
        attempts.into_iter().flatten().filter(|it| it.vertex == name && it.state == "running");
    let workers: BTreeSet<WorkerId> = running.filter_map(|attempt| attempt.worker).collect();
    let standbys = status.stream.iter().flat_map(|stream| &stream.standbys);
    let mut standbys = Vec::from_iter(standbys.filter(|standby| standby.vertex == name));
    standbys.sort_by_key(|standby| std::cmp::Reverse(standby.checkpoint));

    let ask = async |workers, of_standby| {
        let question = |query| {
            let message = ToStream::ReadState { query, vertex, key: key.clone(), of_standby };
            ToWorker::Stream { job, message }
        };
        shell.workers.ask(workers, question).await
    };
    let gathering = async {
        let mut parts = ask(workers, None).await?;
        for standby in standbys {
            if parts.is_empty() {
                parts = ask([standby.worker].into(), Some(standby.task)).await?;
            }
        }
        Ok(parts)
    };
    let late = refuse(format!("did not show the key within {} s", STATE_TIMEOUT.as_secs()));
    let late = late.fix("a task of the vertex is busy or held up; see `heddle status`");
    let parts = tokio::time::timeout(STATE_TIMEOUT, gathering).await.unwrap_or(Err(late))?;
    parts.into_iter().reduce(merge_shown_state).ok_or_else(|| {
        refuse(format!("is {}, and no running task or standby holds that key", status.state.name()))
            .fix("state can be read while the vertex's tasks run, or if it has `standbys`")
    })
}
