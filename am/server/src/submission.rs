//! Takes plans in: gives each its owner, checks it, and finds the state that it starts from.

use crate::access::Caller;
use crate::requests::random;
use crate::shell::Shell;
use heddle_am_core::Input;
use heddle_proto::plan::{JobPlan, Owner};
use heddle_proto::status::State;
use heddle_proto::stream::{Checkpoint, CheckpointId, Origin};
use heddle_proto::tenancy::Tenant;
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure, JobId};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Well below a frame, because the plan travels on inside other messages.
const MAX_PLAN_BYTES: usize = 16 << 20;

pub(crate) async fn submit(
    shell: &Arc<Shell>,
    caller: &Caller,
    token: u128,
    plan: JobPlan,
    origin: Option<(Origin, bool)>,
) -> Result<JobId, Failure> {
    let is_dedicated = caller.tenant.as_ref().is_some_and(|tenant| tenant.dedicated);
    let (plan, job) = (checked(shell, caller, plan, is_dedicated)?, JobId(random()?));
    let (token, has_folder) = (own_token(caller, token), plan.stream.is_some() || origin.is_some());
    if let Some(tenant) = caller.tenant.as_ref().filter(|_| has_folder) {
        check_state_at_rest(shell, tenant).await?;
    }
    let submitting = async {
        let Some((origin, drop_state)) = origin else {
            if has_folder {
                shell.vault.run(move |files| files.make_job(job)).await?;
            }
            return shell.ask(|request| Input::Submit { request, job, token, plan }).await;
        };
        let checkpoint = seed(shell, caller, job, origin).await?;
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

/// So that one tenant's token finds no job of another's.
fn own_token(caller: &Caller, token: u128) -> u128 {
    let Some(tenant) = caller.account() else { return token };
    let mut own = [0; 16];
    let mut hasher = blake3::Hasher::new();
    hasher.update(&token.to_le_bytes()).update(tenant.as_bytes()).finalize_xof().fill(&mut own);
    u128::from_le_bytes(own)
}

/// For a job that exists. It stays in its pool.
pub(crate) fn checked_again(
    shell: &Shell,
    caller: &Caller,
    job: JobId,
    plan: JobPlan,
) -> Result<Arc<JobPlan>, Failure> {
    match shell.jobs.owner(job).ok_or_else(|| Failure::unknown_job(job))? {
        Some(tenant) if caller.account() != Some(&tenant) => {
            let problem = format!("job {job} takes a new plan only from its tenant, `{tenant}`");
            Err(Failure::new(Code::NOT_ALLOWED, problem).fix(format!("use {tenant}.pem")).fatal())
        }
        _ => {
            checked(shell, caller, plan, shell.jobs.plan(job).is_some_and(|it| it.pool().is_some()))
        }
    }
}

fn checked(
    shell: &Shell,
    caller: &Caller,
    mut plan: JobPlan,
    is_dedicated: bool,
) -> Result<Arc<JobPlan>, Failure> {
    plan.owner = caller.tenant.as_deref().map(|Tenant { name, grants, quotas, .. }| Owner {
        name: name.clone(),
        is_dedicated,
        grants: grants.clone(),
        quotas: *quotas,
    });
    let size = postcard::experimental::serialized_size(&plan).unwrap_or(usize::MAX);
    if size > MAX_PLAN_BYTES {
        let problem = format!("the job's plan is over {}", format_size(MAX_PLAN_BYTES as u64));
        let fix = "move large `config` values to side files";
        return Err(Failure::new(Code::LIMIT, problem).fix(fix).fatal());
    }
    if let Some(tenant) = &caller.tenant {
        plan.check_limits_for_tenant()?;
        plan.check()?;
        plan.check_quotas(&tenant.name, &tenant.quotas)?;
        plan.check_grants(&tenant.name, &tenant.grants)?;
        shell.usage.check_day(tenant)?;
    } else {
        plan.check()?;
    }
    if let Some(hash) = shell.blobs.touch(caller.account(), plan.blobs()).first() {
        let problem = format!("the plugin or side file {hash} has not been uploaded");
        return Err(Failure::new(Code::BAD_JOB, problem).fix("submit the job again"));
    }
    Ok(plan.into())
}

/// Refuses if the tenant's savepoints, and the checkpoints of its jobs that do not run, are over its
/// quota. Gives how many savepoints it has.
pub(crate) async fn check_state_at_rest(shell: &Shell, tenant: &Tenant) -> Result<usize, Failure> {
    let name = tenant.name.clone();
    let savepoints = shell.vault.run(move |files| files.savepoints(Some(&name))).await?;
    let mut bytes: u64 = savepoints.iter().map(|savepoint| savepoint.bytes).sum();
    let Some(most) = tenant.quotas.state else { return Ok(savepoints.len()) };
    for job in shell.engine.with_core(|core| core.jobs_of(Some(&tenant.name)))? {
        if job.stream.is_some() && (job.state.has_ended() || job.state == State::Suspended) {
            let all = shell.engine.with_core(|core| core.checkpoints(job.id))?.unwrap_or_default();
            let files = BTreeSet::from_iter(all.iter().flat_map(|checkpoint| checkpoint.files()));
            bytes = files.iter().fold(bytes, |bytes, file| bytes.saturating_add(file.size));
        }
    }
    if bytes <= most {
        return Ok(savepoints.len());
    }
    let problem = format!("its savepoints and stopped jobs keep {} of state", format_size(bytes));
    let refusal = Failure::over_quota(&tenant.name, "state", format_size(most), problem);
    Err(refusal.fix("free some with `heddle delete` or `heddle savepoint delete`"))
}

async fn seed(
    shell: &Arc<Shell>,
    caller: &Caller,
    job: JobId,
    origin: Origin,
) -> Result<Arc<Checkpoint>, Failure> {
    let origin = match origin {
        Origin::Savepoint(name) => Origin::Savepoint(caller.savepoint(&name)?),
        other => other,
    };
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
    let all = shell
        .engine
        .with_core(|core| core.checkpoints(job))?
        .ok_or_else(|| Failure::unknown_job(job))?;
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
pub(crate) fn check_committed(shell: &Shell, job: JobId) -> Result<(), Failure> {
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
