//! `heddle tenant`. Credentials are signed here, so the cluster's key never reaches the AM.

use super::answer::{print, print_list};
use crate::args::{GrantArgs, QuotaArgs, TenantCommand, TenantRef, Terms};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::link::with_client;
use crate::show::tenancy as show;
use crate::terminal;
use heddle_net::{Authority, Identity, NetError, Role};
use heddle_proto::tenancy::{Grants, Issued, Quotas, Tenant, TenantChange};
use heddle_proto::{Code, Failure};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) async fn tenant(command: TenantCommand) -> Result {
    match command {
        TenantCommand::Add { tenant, read_only, valid_for, terms } => {
            let role = if read_only { Role::ReadOnly } else { Role::Tenant };
            let blank = Tenant::new(tenant.name.clone(), 0);
            let Tenant { dedicated, grants, quotas, .. } = amended(blank, terms, false)?;
            let add = |issued| TenantChange::Add { issued, dedicated, grants, quotas };
            let file = folder(&tenant).join(format!("{}.pem", tenant.name));
            with_client(&tenant.admin.client()?, async |client| {
                // If the tenant exists, the AM has the better advice.
                if file.exists() && find(client, &tenant).await.is_err() {
                    return Err(NetError::AlreadyExists(file).into());
                }
                issue(client, &tenant, (role, valid_for), &file, add).await
            })
            .await
        }
        TenantCommand::Renew { tenant, role, valid_for, grace } => {
            with_client(&tenant.admin.client()?, async |client| {
                let is_observer = find(client, &tenant).await?.observer;
                let own = if is_observer { Role::ReadOnly } else { Role::Tenant };
                let role = role.map_or(own, Role::from);
                let suffix = if role == own { String::new() } else { format!(".{role}") };
                let file = folder(&tenant).join(format!("{}{suffix}.pem", tenant.name));
                let renew = |issued| TenantChange::Issue { issued, grace_ms: millis(grace) };
                issue(client, &tenant, (role, valid_for), &file, renew).await
            })
            .await
        }
        TenantCommand::List(admin) => {
            with_client(&admin.client()?, async |client| {
                print_list("tenants", &client.tenants().await?, admin.format, show::tenants)
            })
            .await
        }
        TenantCommand::Show(tenant) => {
            with_client(&tenant.admin.client()?, async |client| {
                print(&find(client, &tenant).await?, tenant.admin.format, show::tenant)
            })
            .await
        }
        TenantCommand::Update { tenant, remove, shared, terms } => {
            with_client(&tenant.admin.client()?, async |client| {
                let Tenant { revision, dedicated, grants, quotas, .. } =
                    amended(find(client, &tenant).await?, terms, remove)?;
                let dedicated = dedicated && !shared;
                let change = TenantChange::Update { revision, dedicated, grants, quotas };
                print(
                    &client.change_tenant(&tenant.name, change).await?,
                    tenant.admin.format,
                    show::tenant,
                )
            })
            .await
        }
        TenantCommand::Revoke { tenant, role } => {
            with_client(&tenant.admin.client()?, async |client| {
                let change = TenantChange::Revoke(role.map(Role::from));
                print(
                    &client.change_tenant(&tenant.name, change).await?,
                    tenant.admin.format,
                    show::tenant,
                )
            })
            .await
        }
    }
}

/// The commands that need it require it.
fn folder(tenant: &TenantRef) -> PathBuf {
    tenant.admin.cluster.clone().unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

async fn find(client: &Client, TenantRef { name, .. }: &TenantRef) -> Result<Tenant> {
    let found = client.tenants().await?.into_iter().find(|tenant| tenant.name == *name);
    Ok(found.ok_or_else(|| Failure::unknown_tenant(name))?)
}

/// The file takes its place only once the AM accepts what is in it.
async fn issue(
    client: &Client,
    tenant: &TenantRef,
    (role, valid_for): (Role, Duration),
    file: &Path,
    change: impl FnOnce(Issued) -> TenantChange,
) -> Result {
    let key = folder(tenant).join("ca.key");
    let issue = Authority::load(&key)?.issue_to_tenant(role, &tenant.name)?;
    if !issue.identity.is_of_same_cluster(&Identity::load(tenant.admin.client()?.identity)?) {
        let problem = format!("{} is the key of another cluster than the AM's", key.display());
        let fix = "give --cluster the folder that the AM's identity came from";
        return Err(Error::usage(Failure::new(Code::NOT_ALLOWED, problem).fix(fix)));
    }
    let unwritten = |cause| NetError::Write { path: file.into(), cause };
    let drafts = tempfile::tempdir_in(folder(tenant)).map_err(unwritten)?;
    let draft = drafts.path().join("new.pem");
    issue.save(&draft)?;
    let fingerprint = issue.identity.principal().fingerprint.clone();
    let issued = Issued { role, fingerprint, valid_ms: millis(valid_for) };
    let changed = client.change_tenant(&tenant.name, change(issued)).await?;
    std::fs::rename(draft, file).map_err(unwritten)?;

    let name = &changed.name;
    if changed.dedicated && changed.credentials.iter().all(|it| it.role != Role::Worker) {
        terminal::note(&format!(
            "Its workers need a credential: heddle tenant issue {name} --role worker"
        ));
    }
    let mut json = serde_json::json!(changed);
    json["file"] = file.to_string_lossy().into();
    print(&json, tenant.admin.format, |_| file.display().to_string())
}

fn amended(mut tenant: Tenant, terms: Terms, removes: bool) -> Result<Tenant> {
    tenant.dedicated |= terms.dedicated;
    amend_grants(&mut tenant.grants, terms.grants, removes)?;
    amend_quotas(&mut tenant.quotas, terms.quotas);
    tenant.grants.check().and(tenant.quotas.check()).map_err(Error::usage)?;
    Ok(tenant)
}

fn amend_grants(grants: &mut Grants, named: GrantArgs, removes: bool) -> Result {
    fn amend<T: PartialEq + Display>(list: &mut Vec<T>, named: Vec<T>, removes: bool) -> Result {
        for grant in named {
            match (list.iter().position(|it| *it == grant), removes) {
                (Some(at), true) => _ = list.remove(at),
                (None, true) => {
                    let problem = format!("the tenant has no such grant for `{grant}`");
                    let fix = "`heddle tenant show` lists its grants";
                    return Err(Failure::new(Code::BAD_TENANT, problem).fix(fix).into());
                }
                (None, false) => list.push(grant),
                (Some(_), false) => {}
            }
        }
        Ok(())
    }
    amend(&mut grants.read, named.read, removes)?;
    amend(&mut grants.write, named.write, removes)?;
    amend(&mut grants.hosts, named.host, removes)?;
    amend(&mut grants.networks, named.network, removes)?;
    amend(&mut grants.brokers, named.broker, removes)?;
    amend(&mut grants.read_topics, named.read_topic, removes)?;
    amend(&mut grants.write_topics, named.write_topic, removes)?;
    amend(&mut grants.groups, named.group, removes)?;
    amend(&mut grants.secrets, named.secret, removes)
}

fn amend_quotas(quotas: &mut Quotas, named: QuotaArgs) {
    *quotas = Quotas {
        weight: named.weight.unwrap_or(quotas.weight),
        slots: named.slots.map_or(quotas.slots, |it| it.0),
        memory: named.memory.map_or(quotas.memory, |it| it.0),
        slot_memory: named.slot_memory.unwrap_or(quotas.slot_memory),
        cpu_ms: named.cpu.map_or(quotas.cpu_ms, |it| it.0.map(millis)),
        output: named.output.map_or(quotas.output, |it| it.0),
        spill: named.spill.map_or(quotas.spill, |it| it.0),
        state: named.state.map_or(quotas.state, |it| it.0),
        log_rate: named.log_rate.unwrap_or(quotas.log_rate),
        jobs: named.jobs.unwrap_or(quotas.jobs),
        tasks: named.tasks.unwrap_or(quotas.tasks),
        storage: named.storage.unwrap_or(quotas.storage),
        request_rate: named.request_rate.unwrap_or(quotas.request_rate),
    };
}
