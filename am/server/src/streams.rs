//! Submissions, and the requests about suspension, upgrades, savepoints and state.

use crate::requests::{random, unknown};
use crate::shell::Shell;
use heddle_am_core::Input;
use heddle_proto::client::Response;
use heddle_proto::control::ToWorker;
use heddle_proto::plan::JobPlan;
use heddle_proto::stream::{
    Checkpoint, CheckpointId, Origin, StreamRequest, StreamResponse, ToStream, merge_shown_state,
};
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure, JobId, WorkerId, limits};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// Well below a frame, because the plan travels on inside other messages.
const MAX_PLAN_BYTES: usize = 16 << 20;
/// How long tasks have to show a key.
const STATE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn answer(
    shell: &Arc<Shell>,
    request: StreamRequest,
) -> Result<Response, Failure> {
    let savepoints = |all| Response::Stream(StreamResponse::Savepoints(all));
    match request {
        StreamRequest::Suspend(job) => {
            shell.ask(|request| Input::Suspend { request, job }).await.map(|_| Response::Done)
        }
        StreamRequest::Resume { job, plan, rescale, drop_state } => {
            let plan = plan.map(|plan| checked(shell, *plan)).transpose()?;
            let input = |request| Input::Resume { request, job, plan, rescale, drop_state };
            shell.ask(input).await.map(|_| Response::Done)
        }
        StreamRequest::Upgrade { job, token, plan, drop_state } => {
            let plan = checked(shell, *plan)?;
            shell.engine.with_core(|core| core.status(job))?.ok_or_else(|| unknown(job))?;
            // So that the job's tasks wait for no compiler, wherever they start.
            let plugins = BTreeSet::from_iter(plan.plugin_uses().map(|plugin| plugin.component));
            let compile =
                |query| ToWorker::Compile { query, plugins: Vec::from_iter(plugins.clone()) };
            shell.workers.ask(shell.workers.all(), compile).await?;
            let input = |request| Input::Upgrade { request, job, token, plan, drop_state };
            shell.ask(input).await.map(|_| Response::Done)
        }
        StreamRequest::SubmitFrom { token, plan, origin, drop_state } => {
            submit(shell, token, *plan, Some((origin, drop_state))).await.map(Response::Submitted)
        }
        StreamRequest::Save { job, name } => {
            check_committed(shell, job)?;
            let wanted = name.clone();
            shell.vault.run(move |files| files.check_free(&wanted)).await?;
            shell.save(job, name).await.map(|saved| savepoints(vec![saved]))
        }
        StreamRequest::Savepoints => {
            shell.vault.run(|files| files.savepoints()).await.map(savepoints)
        }
        StreamRequest::DeleteSavepoint(name) => {
            shell.vault.run(move |files| files.delete(&name)).await.map(|()| Response::Done)
        }
        StreamRequest::ReadState { job, vertex, key } => {
            let shown = read_state(shell, job, &vertex, key).await?;
            Ok(Response::Stream(StreamResponse::State(shown)))
        }
    }
}

pub(crate) async fn submit(
    shell: &Arc<Shell>,
    token: u128,
    plan: JobPlan,
    origin: Option<(Origin, bool)>,
) -> Result<JobId, Failure> {
    let (plan, job) = (checked(shell, plan)?, JobId(random()?));
    let has_folder = plan.stream.is_some() || origin.is_some();
    let submitting = async {
        let Some((origin, drop_state)) = origin else {
            if has_folder {
                shell.vault.run(move |files| files.make_job(job)).await?;
            }
            return shell.ask(|request| Input::Submit { request, job, token, plan }).await;
        };
        let checkpoint = seed(shell, job, origin).await?;
        shell
            .ask(|request| Input::SubmitFrom { request, job, token, plan, checkpoint, drop_state })
            .await
    };
    let submitted = submitting.await;
    // An AM that is stopping cannot tell whether the job is durable. The next one can.
    let is_unused =
        submitted.as_ref().map_or_else(|it| it.code != Code::UNREACHABLE, |&id| id != job);
    if has_folder && is_unused {
        shell.vault.tidy(move |files| files.remove_job(job));
    }
    submitted
}

fn checked(shell: &Shell, plan: JobPlan) -> Result<Arc<JobPlan>, Failure> {
    let size = postcard::experimental::serialized_size(&plan).unwrap_or(usize::MAX);
    if size > MAX_PLAN_BYTES {
        let problem = format!("the job's plan is over {}", format_size(MAX_PLAN_BYTES as u64));
        let fix = "move large `config` values to side files";
        return Err(Failure::new(Code::LIMIT, problem).fix(fix).fatal());
    }
    plan.check()?;
    if let Some(hash) = shell.blobs.touch(plan.blobs()).first() {
        let problem = format!("the plugin or side file {hash} has not been uploaded");
        return Err(Failure::new(Code::BAD_JOB, problem).fix("submit the job again"));
    }
    Ok(plan.into())
}

async fn seed(shell: &Arc<Shell>, job: JobId, origin: Origin) -> Result<Arc<Checkpoint>, Failure> {
    let asked = shell.clone();
    // It is chosen inside the chore, so that any sweep which could delete it comes later.
    let seeding = shell.vault.run(move |files| {
        let (checkpoint, folder) = match origin {
            Origin::Savepoint(name) => files.load(&name)?,
            Origin::Checkpoint { job, id } => (retained(&asked, job, id)?, files.of_job(job)),
        };
        files.seed_job(job, &checkpoint, &folder).map(|()| checkpoint)
    });
    seeding.await
}

fn retained(
    shell: &Shell,
    job: JobId,
    id: Option<CheckpointId>,
) -> Result<Arc<Checkpoint>, Failure> {
    if id.is_none() {
        check_committed(shell, job)?;
    }
    let all = shell.engine.with_core(|core| core.checkpoints(job))?.ok_or_else(|| unknown(job))?;
    let found = all.iter().rev().find(|checkpoint| id.is_none_or(|id| id == checkpoint.id));
    found.cloned().ok_or_else(|| {
        let which = id.map(|id| format!(" {id}")).unwrap_or_default();
        let ids = Vec::from_iter(all.iter().map(|checkpoint| checkpoint.id.to_string())).join(", ");
        let fix = if all.is_empty() { "start afresh".to_owned() } else { format!("it has {ids}") };
        Failure::new(Code::UNKNOWN_SAVEPOINT, format!("job {job} has no checkpoint{which}"))
            .fix(fix)
            .fatal()
    })
}

/// Refuses to pass over a checkpoint whose output is in place in part.
fn check_committed(shell: &Shell, job: JobId) -> Result<(), Failure> {
    let status = shell.engine.with_core(|core| core.status(job))?.filter(|it| it.state.has_ended());
    let Some(stream) = status.and_then(|status| status.stream) else { return Ok(()) };
    let Some(id) = stream.committing else { return Ok(()) };
    let message =
        format!("job {job} ended with the output of checkpoint {id} only partly committed");
    let how = stream.retained.last().map_or("start afresh".to_owned(), |before| {
        format!("name the checkpoint before it: `heddle submit --from {job}@{before}` or `heddle run --from {before}`")
    });
    let fix = format!("delete the files that it did commit, and then {how}");
    Err(Failure::new(Code::WRONG_STATE, message).fix(fix).fatal())
}

async fn read_state(shell: &Shell, job: JobId, name: &str, key: String) -> Result<String, Failure> {
    let (status, plan, attempts) =
        shell.engine.with_core(|it| (it.status(job), it.plan(job), it.attempts(job)))?;
    let status = status.ok_or_else(|| unknown(job))?;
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
