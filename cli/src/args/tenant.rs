//! The arguments of `tenant` and `audit`.

use super::{ClientArgs, Format, host_and_port};
use crate::error::{Error, Result};
use clap::{Args, Subcommand, ValueEnum};
use heddle_proto::plan::Site;
use heddle_proto::tenancy::{Network, Role, TenantName, check_tenant_name};
use heddle_proto::units::{parse_duration, parse_size};
use std::path::{Component, PathBuf};
use std::time::Duration;

type Parsed<T> = std::result::Result<T, String>;

#[derive(Subcommand)]
pub(crate) enum TenantCommand {
    /// Register a tenant with the running cluster, and write its credential to DIR/NAME.pem
    #[command(mut_arg("cluster", |it| it.required(true)))]
    Add {
        #[command(flatten)]
        tenant: TenantRef,
        /// Make it an observer: it sees every tenant's jobs and the audit log, and changes nothing
        #[arg(long)]
        read_only: bool,
        /// How long the credential lasts
        #[arg(long, value_name = "TIME", default_value = "365d", value_parser = parse_duration)]
        valid_for: Duration,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the tenants
    List(AdminArgs),
    /// Show a tenant's grants, quotas and credentials
    Show(TenantRef),
    /// Give a tenant more grants or other quotas; jobs that it may no longer run are stopped
    Update {
        #[command(flatten)]
        tenant: TenantRef,
        /// Take the named grants away instead
        #[arg(long)]
        remove: bool,
        /// Run its next jobs on the shared workers again
        #[arg(long, conflicts_with = "dedicated")]
        shared: bool,
        #[command(flatten)]
        terms: Terms,
    },
    /// Write a new credential for a tenant, in place of any earlier one of that role
    #[command(visible_alias = "issue", mut_arg("cluster", |it| it.required(true)))]
    Renew {
        #[command(flatten)]
        tenant: TenantRef,
        /// Any but the tenant's own goes to DIR/NAME.ROLE.pem
        #[arg(long)]
        role: Option<TenantRole>,
        /// How long the credential lasts
        #[arg(long, value_name = "TIME", default_value = "365d", value_parser = parse_duration)]
        valid_for: Duration,
        /// How much longer the earlier one works
        #[arg(long, value_name = "TIME", default_value = "1d", value_parser = parse_duration)]
        grace: Duration,
    },
    /// End a tenant's credentials at once, on open connections too, and stop its jobs
    Revoke {
        #[command(flatten)]
        tenant: TenantRef,
        /// Only those of this role, and let the jobs go on
        #[arg(long)]
        role: Option<TenantRole>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TenantRole {
    Tenant,
    /// For a worker that runs only this tenant's jobs
    Worker,
    /// Sees this tenant's jobs, and changes nothing
    ReadOnly,
}

#[derive(Args)]
pub(crate) struct TenantRef {
    /// Lowercase letters, digits and hyphens
    #[arg(value_parser = tenant_name)]
    pub(crate) name: TenantName,
    #[command(flatten)]
    pub(crate) admin: AdminArgs,
}

#[derive(Args)]
pub(crate) struct AdminArgs {
    /// The folder that `cluster init` wrote
    #[arg(long, value_name = "DIR")]
    pub(crate) cluster: Option<PathBuf>,
    /// The AMs' addresses; the one that leads is used
    #[arg(long, env = "HEDDLE_AM", value_name = "ADDR", required = true, value_delimiter = ',')]
    #[arg(value_parser = host_and_port, hide_env_values = true)]
    am: Vec<String>,
    /// Your .pem file [default: DIR/admin.pem]
    #[arg(long, env = "HEDDLE_IDENTITY", value_name = "FILE", hide_env_values = true)]
    identity: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct Terms {
    /// Run its jobs only on workers of its own; `tenant issue --role worker` writes their credential
    #[arg(long)]
    pub(crate) dedicated: bool,
    #[command(flatten)]
    pub(crate) grants: GrantArgs,
    #[command(flatten)]
    pub(crate) quotas: QuotaArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Grants (each can be repeated; a NAME may end in *)")]
pub(crate) struct GrantArgs {
    /// A folder, file or s3:// prefix that its jobs may read
    #[arg(long, value_name = "PATH", value_parser = granted_path)]
    pub(crate) read: Vec<String>,
    /// One that they may write, and read
    #[arg(long, value_name = "PATH", value_parser = granted_path)]
    pub(crate) write: Vec<String>,
    /// An HTTP host: HOST, HOST:PORT or *.DOMAIN for HTTPS, or an http:// URL
    #[arg(long, value_name = "URL", value_parser = heddle_jobfile::parse_site)]
    pub(crate) host: Vec<Site>,
    /// Private addresses that those hosts may resolve to, such as 10.1.0.0/16
    #[arg(long, value_name = "CIDR")]
    pub(crate) network: Vec<Network>,
    /// A Kafka broker
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(crate) broker: Vec<String>,
    /// A Kafka topic that they may read
    #[arg(long, value_name = "NAME")]
    pub(crate) read_topic: Vec<String>,
    /// One that they may write
    #[arg(long, value_name = "NAME")]
    pub(crate) write_topic: Vec<String>,
    /// A Kafka consumer group, besides those that start with the tenant's name and a dot
    #[arg(long, value_name = "NAME")]
    pub(crate) group: Vec<String>,
    /// A secret of the workers'
    #[arg(long, value_name = "NAME")]
    pub(crate) secret: Vec<String>,
}

/// A quota that can be `none`.
#[derive(Clone, Copy)]
pub(crate) struct Bound<T>(pub(crate) Option<T>);

#[derive(Args)]
#[command(next_help_heading = "Quotas")]
pub(crate) struct QuotaArgs {
    /// Its part of a busy cluster, against the other busy tenants' weights [default: 1]
    #[arg(long, value_name = "N")]
    pub(crate) weight: Option<u32>,
    /// Slots at once [default: none]
    #[arg(long, value_name = "N|none", value_parser = bound(|it| it.parse::<u32>().map_err(|it| it.to_string())))]
    pub(crate) slots: Option<Bound<u32>>,
    /// The `memory` of the plugins in all its slots [default: none]
    #[arg(long, value_name = "SIZE|none", value_parser = bound(parse_size))]
    pub(crate) memory: Option<Bound<u64>>,
    /// The `memory` of the plugins in one slot [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) slot_memory: Option<u64>,
    /// CPU time in a day [default: none]
    #[arg(long, value_name = "TIME|none", value_parser = bound(parse_duration))]
    pub(crate) cpu: Option<Bound<Duration>>,
    /// Bytes written to outputs and topics in a day [default: 1TiB]
    #[arg(long, value_name = "SIZE|none", value_parser = bound(parse_size))]
    pub(crate) output: Option<Bound<u64>>,
    /// Shuffle data on workers' disks [default: 32GiB]
    #[arg(long, value_name = "SIZE|none", value_parser = bound(parse_size))]
    pub(crate) spill: Option<Bound<u64>>,
    /// Keyed state on workers, and as much again at rest in the store [default: 32GiB]
    #[arg(long, value_name = "SIZE|none", value_parser = bound(parse_size))]
    pub(crate) state: Option<Bound<u64>>,
    /// Bytes of log a second, on each worker [default: 256KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) log_rate: Option<u64>,
    /// Jobs that have not ended [default: 50]
    #[arg(long, value_name = "N")]
    pub(crate) jobs: Option<u32>,
    /// Tasks in one job [default: 100000]
    #[arg(long, value_name = "N")]
    pub(crate) tasks: Option<u32>,
    /// Plugins and side files in the store [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) storage: Option<u64>,
    /// Requests a second [default: 50]
    #[arg(long, value_name = "N")]
    pub(crate) request_rate: Option<u32>,
}

#[derive(Args)]
pub(crate) struct AuditArgs {
    /// Only what this tenant did, and the changes to it
    #[arg(long, value_name = "NAME", value_parser = tenant_name)]
    pub(crate) tenant: Option<TenantName>,
    /// How many of the latest entries to print
    #[arg(long, value_name = "N", default_value_t = 1_000)]
    pub(crate) last: u32,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

impl AdminArgs {
    pub(crate) fn client(&self) -> Result<ClientArgs> {
        let identity =
            self.identity.clone().or(self.cluster.as_ref().map(|it| it.join("admin.pem")));
        let identity = identity.ok_or_else(|| Error::usage("give --identity or --cluster"))?;
        Ok(ClientArgs { am: self.am.clone(), identity, format: self.format })
    }
}

impl From<TenantRole> for Role {
    fn from(role: TenantRole) -> Self {
        match role {
            TenantRole::Tenant => Self::Tenant,
            TenantRole::Worker => Self::Worker,
            TenantRole::ReadOnly => Self::ReadOnly,
        }
    }
}

fn tenant_name(text: &str) -> Parsed<TenantName> {
    check_tenant_name(text).map(|()| text.into())
}

fn bound<T>(parse: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Bound<T>> + Clone {
    move |text| (text != "none").then(|| parse(text)).transpose().map(Bound)
}

/// It need not exist on this machine, so it is worked out by its names alone.
fn granted_path(text: &str) -> Parsed<String> {
    if text.contains("://") {
        return Ok(text.trim_end_matches('/').to_owned());
    }
    let mut plain = PathBuf::new();
    for name in std::path::absolute(text).map_err(|error| error.to_string())?.components() {
        match name {
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain.into_os_string().into_string().map_err(|_| "it is not valid UTF-8".into())
}
