//! What every request passes before it is answered: the lease, its credential, its rate and its rule.

use crate::access::{Caller, Rule, Trace};
use crate::am::Office;
use crate::line::Line;
use crate::requests::Exchange;
use crate::shell::Shell;
use heddle_net::{Principal, Role};
use heddle_proto::client::{Request, Response};
use heddle_proto::{Code, Failure};
use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) async fn serve(
    office: &Office,
    principal: Arc<Principal>,
    address: SocketAddr,
    mut line: Line,
) {
    let answering = async {
        let caller = Caller { principal, address, tenant: None };
        admit(&leader(office).await?, caller, &mut line).await
    };
    if let Some(Err(failure)) = office.halt.interrupt(answering).await {
        line.refuse(failure).await;
    }
}

pub(crate) async fn leader(office: &Office) -> Result<Arc<Shell>, Failure> {
    office.shell().await.ok_or_else(|| not_leader("this AM is a standby"))
}

async fn admit(shell: &Arc<Shell>, mut caller: Caller, line: &mut Line) -> Result<(), Failure> {
    let connecting = Rule::of(&Request::Probe);
    let vouch = |caller: &Caller, rule: &Rule| {
        let tenant = shell.tenants.vouch(&caller.principal);
        tenant.inspect_err(|refusal| shell.audit.record(caller, rule, Some(refusal.code)))
    };
    let tenant = vouch(&caller, &connecting)?;
    let of_client = tenant.as_ref().filter(|_| caller.principal.role != Role::Worker);
    let pass = of_client.map(|tenant| shell.throttles.admit(tenant)).transpose()?;
    if let Some(tenant) = tenant {
        let Some(bytes) = line.request_size().await? else { return Ok(()) };
        let paid = match &pass {
            Some(pass) => pass.pay_for_request(bytes).await,
            None => shell.throttles.pay_for_worker(&tenant.name, bytes).await,
        };
        paid.inspect_err(|refusal| shell.audit.record(&caller, &connecting, Some(refusal.code)))?;
    }
    let Some(request) = line.request().await? else { return Ok(()) };
    let mut rule = Rule::of(&request);
    let _turn = match pass.as_ref().filter(|_| rule.is_heavy) {
        Some(pass) => pass.heavy_turn().await,
        None => None,
    };
    // It may have been revoked during any of these waits.
    caller.tenant = vouch(&caller, &rule)?;
    let allowed = authorise(shell, &caller, &rule);
    if allowed.is_err() || rule.trace == Trace::Start {
        shell.audit.record(&caller, &rule, allowed.as_ref().err().map(|refusal| refusal.code));
    }
    let pass = pass.as_ref();
    let mut exchange = Exchange { shell, caller: &caller, pass, line };
    let lease = &shell.reign.lease;
    let lapse = async {
        lease.lapsed_for(lease.length()).await;
        Err(not_leader(&format!("this AM cannot renew its lease in {}", shell.store.root())))
    };
    // After a worker's first answer, its stream has no place for a refusal.
    if matches!(request, Request::Join(_) | Request::GetBlob(_)) {
        tokio::select! {
            () = lease.held() => allowed?,
            refusal = lapse => return refusal,
        }
        return exchange.answer(request).await.map(drop);
    }
    let answering = async {
        let outcome = async {
            allowed?;
            let is_about_tenant = matches!(request, Request::ChangeTenant(..));
            let outcome = exchange.answer(request).await;
            if rule.trace == Trace::Outcome {
                if let Ok(Some(Response::Submitted(job))) = outcome {
                    rule.job = Some(job);
                }
                shell.audit.record(&caller, &rule, outcome.as_ref().err().map(|it| it.code));
            }
            if is_about_tenant {
                shell.write_books(false).await;
            }
            let Some(last) = outcome? else { return Ok(()) };
            exchange.send(last).await
        };
        let outcome = outcome.await;
        // A refusal too says something about the state, which may be a successor's by now.
        lease.held().await;
        outcome
    };
    tokio::select! {
        outcome = answering => outcome,
        refusal = lapse => refusal,
    }
}

/// Another's job is answered for as one that does not exist.
fn authorise(shell: &Shell, caller: &Caller, rule: &Rule) -> Result<(), Failure> {
    caller.check(rule)?;
    match rule.job {
        Some(job) if !caller.sees(shell.jobs.owner(job).flatten().as_ref()) => {
            Err(Failure::unknown_job(job))
        }
        _ => Ok(()),
    }
}

fn not_leader(problem: &str) -> Failure {
    Failure::new(Code::NOT_LEADER, problem)
        .fix("give `--am` the address of every AM, or try again in a few seconds")
}
