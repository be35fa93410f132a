//! Tenants: who they are, what they may reach, and how much they may use. Most of these types are
//! also `--json` output, so their field names are public.

mod grants;
mod network;
mod pace;
mod quotas;
mod usage;

pub use grants::Grants;
pub(crate) use grants::matches_pattern;
pub use network::Network;
pub use pace::Pace;
pub use quotas::Quotas;
pub use usage::{Gauge, Holding, TenantUsage, Use};

use crate::{Code, Failure, JobId};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

pub type TenantName = Arc<str>;

/// Files that `cluster init` writes have these names.
const RESERVED_NAMES: [&str; 4] = ["admin", "am", "ca", "worker"];

/// What a member of a cluster is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Am,
    Worker,
    Admin,
    Tenant,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: TenantName,
    /// It runs no jobs, and its read-only credential sees every tenant's.
    pub observer: bool,
    /// Its jobs were stopped, and it has had no credential of its own since.
    pub revoked: bool,
    pub added_at_ms: u64,
    /// Rises at each change.
    pub revision: u64,
    /// Its jobs run only on workers with a credential in its name.
    pub dedicated: bool,
    pub grants: Grants,
    pub quotas: Quotas,
    /// No other is accepted, though the cluster's key signed it.
    pub credentials: Vec<Credential>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub role: Role,
    /// The BLAKE3 hash of its certificate, in hexadecimal.
    pub fingerprint: Arc<str>,
    pub expires_at_ms: u64,
}

/// A certificate that the admin has signed. The AM's clock sets when it expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    pub role: Role,
    pub fingerprint: Arc<str>,
    pub valid_ms: u64,
}

/// Each is answered by `Tenants`, with that one, once the change is durable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TenantChange {
    /// With a read-only credential it is an observer.
    Add { issued: Issued, dedicated: bool, grants: Grants, quotas: Quotas },
    /// Refused unless `revision` is the tenant's. Jobs that are no longer allowed are stopped.
    Update { revision: u64, dedicated: bool, grants: Grants, quotas: Quotas },
    /// Earlier credentials of the same role last for at most `grace_ms` more.
    Issue { issued: Issued, grace_ms: u64 },
    /// Without a role, every credential, and the tenant's jobs are stopped.
    Revoke(Option<Role>),
}

/// One request that changed something, gave out data, or was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at_ms: u64,
    pub role: Role,
    /// That the credential is bound to.
    pub tenant: Option<TenantName>,
    /// The start of its fingerprint.
    pub credential: String,
    pub address: String,
    pub action: String,
    pub job: Option<JobId>,
    /// What else it named, such as a tenant or a savepoint.
    pub subject: Option<String>,
    /// Absent if it was done.
    pub refusal: Option<Code>,
}

impl Tenant {
    /// With no grants or credentials, and the default quotas.
    pub fn new(name: TenantName, added_at_ms: u64) -> Self {
        Self {
            name,
            observer: false,
            revoked: false,
            added_at_ms,
            revision: 0,
            dedicated: false,
            grants: Grants::default(),
            quotas: Quotas::default(),
            credentials: Vec::new(),
        }
    }
}

impl Failure {
    pub fn unknown_tenant(name: &str) -> Self {
        let problem = format!("there is no tenant `{name}`");
        Self::new(Code::BAD_TENANT, problem).fix("`heddle tenant list` lists them").fatal()
    }
}

impl Role {
    pub const ALL: [Self; 5] = [Self::Am, Self::Worker, Self::Admin, Self::Tenant, Self::ReadOnly];

    pub fn name(self) -> &'static str {
        match self {
            Self::Am => "am",
            Self::Worker => "worker",
            Self::Admin => "admin",
            Self::Tenant => "tenant",
            Self::ReadOnly => "read-only",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Am { "AM" } else { self.name() })
    }
}

pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// The name is part of a certificate's DNS name, and of files' names.
pub fn check_tenant_name(name: &str) -> Result<(), String> {
    if !is_dns_label(name) {
        return Err("a tenant's name is 1 to 63 lowercase letters, digits and inner hyphens".into());
    }
    match RESERVED_NAMES.contains(&name) {
        true => Err(format!("a tenant cannot be named {}", RESERVED_NAMES.join(", "))),
        false => Ok(()),
    }
}
