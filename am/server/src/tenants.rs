//! The register of tenants. Each change writes the whole of it to a new file in the store.

use crate::engine::now_ms;
use crate::sealed::{self, Magic, Problem};
use crate::store::Store;
use heddle_net::{Principal, Role};
use heddle_proto::tenancy::{
    Credential, Grants, Issued, Quotas, Tenant, TenantChange, TenantName, check_tenant_name,
};
use heddle_proto::{Code, Failure};
use object_store::path::Path;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, watch};

pub(crate) const FOLDER: &str = "tenants";
const MAGIC: Magic = *b"HEDLTENA";
const MOST_TENANTS: usize = 10_000;
const MOST_CREDENTIALS: usize = 16;
/// The clock may be set, so an expiry is not simply slept for.
const EXPIRY_POLL: Duration = Duration::from_secs(10);

pub(crate) type Register = BTreeMap<TenantName, Arc<Tenant>>;

pub(crate) struct Tenants {
    store: Store,
    epoch: u64,
    register: watch::Sender<Arc<Register>>,
    /// How many files this AM has written, and those that the next one makes obsolete.
    files: Mutex<(u64, Vec<Path>)>,
}

impl Tenants {
    pub(crate) async fn open(store: Store, epoch: u64) -> Result<Self, Failure> {
        let listing = store.persist(|| store.list(FOLDER)).await?;
        let is_register = |path: &Path| {
            let numbers = path.filename().and_then(|name| name.split_once('-'));
            numbers.is_some_and(|(a, b)| a.parse::<u64>().is_ok() && b.parse::<u64>().is_ok())
        };
        let mut files =
            Vec::from_iter(listing.into_iter().map(|it| it.location).filter(is_register));
        files.sort();
        let mut register = Register::new();
        if let Some(path) = files.last() {
            let file = store.persist(|| store.read(path)).await?.ok_or(Problem::Damaged);
            let decoded = file.and_then(|file| sealed::decode(MAGIC, &file));
            register = decoded.map_err(|problem| problem.explain(&store, path))?;
        }
        let register = watch::Sender::new(Arc::new(register));
        Ok(Self { store, epoch, register, files: Mutex::new((0, files)) })
    }

    pub(crate) fn all(&self) -> Arc<Register> {
        self.register.borrow().clone()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Tenant>> {
        self.register.borrow().get(name).cloned()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Arc<Register>> {
        self.register.subscribe()
    }

    /// The tenant that the credential is bound to, if the credential is in force.
    pub(crate) fn vouch(&self, principal: &Principal) -> Result<Option<Arc<Tenant>>, Failure> {
        self.find(principal).map(|found| found.map(|(tenant, _)| tenant))
    }

    /// Waits until the credential is no longer in force.
    pub(crate) async fn lapsed(&self, principal: &Principal) {
        let mut changes = self.changes();
        while let Ok(found) = self.find(principal) {
            let Some((_, left)) = found else { return std::future::pending().await };
            _ = tokio::time::timeout(left.min(EXPIRY_POLL), changes.changed()).await;
        }
    }

    fn find(&self, principal: &Principal) -> Result<Option<(Arc<Tenant>, Duration)>, Failure> {
        let Some(name) = &principal.tenant else { return Ok(None) };
        let refuse = |problem: &str| {
            let again = match principal.role {
                Role::Tenant => format!("renew {name}"),
                role => format!("renew {name} --role {role}"),
            };
            Failure::new(Code::NOT_ALLOWED, format!("this credential of `{name}` {problem}"))
                .fix(format!("ask the cluster's admin for a new one: `heddle tenant {again}`"))
                .fatal()
        };
        let tenant = self.get(name).ok_or_else(|| refuse("is unknown to this cluster"))?;
        let own = tenant.credentials.iter().find(|it| it.fingerprint == principal.fingerprint);
        let own = own.ok_or_else(|| refuse("has been revoked or replaced"))?;
        match own.expires_at_ms.saturating_sub(now_ms()) {
            0 => Err(refuse("has expired")),
            left_ms => Ok(Some((tenant, Duration::from_millis(left_ms)))),
        }
    }

    /// Returns once the change is durable and in force.
    pub(crate) async fn change(
        &self,
        name: TenantName,
        change: TenantChange,
    ) -> Result<Arc<Tenant>, Failure> {
        let mut files = self.files.lock().await;
        let mut register = Register::clone(&self.all());
        let tenant = Arc::new(changed(&register, &name, change, now_ms())?);
        register.insert(name, tenant.clone());
        // A deposed AM's late write sorts before any of its successor's.
        files.0 += 1;
        let path = Path::from(format!("{FOLDER}/{:020}-{:020}", self.epoch, files.0));
        let file = sealed::encode(MAGIC, &register);
        self.store.persist(|| self.store.write(&path, file.clone())).await?;
        self.register.send_replace(register.into());
        for obsolete in std::mem::replace(&mut files.1, vec![path]) {
            self.store.discard(&obsolete).await;
        }
        Ok(tenant)
    }
}

fn bad(problem: impl Into<String>) -> Failure {
    Failure::new(Code::BAD_TENANT, problem).fatal()
}

fn changed(
    register: &Register,
    name: &TenantName,
    change: TenantChange,
    now_ms: u64,
) -> Result<Tenant, Failure> {
    check_tenant_name(name).map_err(bad)?;
    let existing = || {
        let tenant = register.get(name).map(|tenant| Tenant::clone(tenant));
        tenant.ok_or_else(|| Failure::unknown_tenant(name))
    };
    let mut tenant = match change {
        TenantChange::Add { .. } if register.contains_key(name) => {
            let fix = "change it with `heddle tenant update`, or give it a new credential with \
                       `heddle tenant renew`";
            return Err(bad(format!("there is already a tenant `{name}`")).fix(fix));
        }
        TenantChange::Add { .. } if register.len() >= MOST_TENANTS => {
            return Err(bad(format!("a cluster has at most {MOST_TENANTS} tenants")));
        }
        TenantChange::Add { issued, dedicated, grants, quotas } => {
            let observer = issued.role == Role::ReadOnly;
            let tenant = Tenant { observer, ..Tenant::new(name.clone(), now_ms) };
            with_credential(with_terms(tenant, dedicated, grants, quotas)?, issued, 0, now_ms)?
        }
        TenantChange::Update { revision, dedicated, grants, quotas } => {
            let tenant = existing()?;
            if tenant.revision != revision {
                return Err(
                    bad(format!("the tenant `{name}` was changed meanwhile")).fix("try again")
                );
            }
            with_terms(tenant, dedicated, grants, quotas)?
        }
        TenantChange::Issue { issued, grace_ms } => {
            with_credential(existing()?, issued, grace_ms, now_ms)?
        }
        TenantChange::Revoke(role) => {
            let mut tenant = existing()?;
            tenant.credentials.retain(|it| role.is_some_and(|role| role != it.role));
            Tenant { revoked: tenant.revoked || role.is_none(), ..tenant }
        }
    };
    tenant.revision += 1;
    Ok(tenant)
}

fn with_terms(
    tenant: Tenant,
    dedicated: bool,
    grants: Grants,
    quotas: Quotas,
) -> Result<Tenant, Failure> {
    grants.check().and(quotas.check()).map_err(bad)?;
    if tenant.observer && (dedicated || grants != Grants::default()) {
        return Err(bad("an observer runs no jobs, so it takes no grants or workers"));
    }
    Ok(Tenant { dedicated, grants, quotas, ..tenant })
}

fn with_credential(
    mut tenant: Tenant,
    Issued { role, fingerprint, valid_ms }: Issued,
    grace_ms: u64,
    now_ms: u64,
) -> Result<Tenant, Failure> {
    let name = &tenant.name;
    match role {
        Role::ReadOnly => {}
        Role::Tenant | Role::Worker if !tenant.observer => {}
        _ => return Err(bad(format!("`{name}` cannot have a credential whose role is `{role}`"))),
    }
    for earlier in tenant.credentials.iter_mut().filter(|it| it.role == role) {
        earlier.expires_at_ms = earlier.expires_at_ms.min(now_ms.saturating_add(grace_ms));
    }
    tenant.credentials.retain(|it| it.role != role || it.expires_at_ms > now_ms);
    if tenant.credentials.len() >= MOST_CREDENTIALS {
        let problem = format!("`{name}` already has {MOST_CREDENTIALS} credentials");
        return Err(bad(problem).fix("renew with `--grace 0s`, which ends the earlier ones"));
    }
    let expires_at_ms = now_ms.saturating_add(valid_ms);
    tenant.credentials.push(Credential { role, fingerprint, expires_at_ms });
    tenant.revoked &= role != Role::Tenant && !tenant.observer;
    Ok(tenant)
}
