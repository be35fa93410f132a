//! Tenants, their usage and the audit log, as text for people.

use super::table::Align::{Left, Right};
use super::table::table;
use super::words::{count, setting_ms, time};
use crate::terminal::escape;
use heddle_proto::tenancy::{
    AuditEntry, Credential, Grants, Quotas, Tenant, TenantName, TenantUsage,
};
use heddle_proto::units::format_size;

/// No tenant can have this name.
pub(super) fn owner(tenant: Option<&TenantName>) -> String {
    tenant.map_or("admin", |name| name).to_owned()
}

fn standing(tenant: &Tenant) -> &'static str {
    match tenant {
        Tenant { revoked: true, .. } => "revoked",
        Tenant { observer: true, .. } => "observer",
        Tenant { dedicated: true, .. } => "dedicated",
        _ => "shared",
    }
}

fn bound<T>(quota: Option<T>, as_text: fn(T) -> String) -> String {
    quota.map_or("none".into(), as_text)
}

pub(crate) fn tenants(tenants: &[Tenant]) -> String {
    let columns = [
        ("NAME", Left),
        ("KIND", Left),
        ("WEIGHT", Right),
        ("SLOTS", Right),
        ("ADDED", Left),
        ("EXPIRES", Left),
    ];
    let row = |tenant: &Tenant| {
        // For each role the latest counts, and of those the first to end.
        let all = &tenant.credentials;
        let latest = |of: &Credential| {
            all.iter().filter(|it| it.role == of.role).map(|it| it.expires_at_ms).max()
        };
        [
            tenant.name.to_string(),
            standing(tenant).into(),
            count(tenant.quotas.weight),
            tenant.quotas.slots.map_or("-".into(), count),
            time(tenant.added_at_ms, 0),
            all.iter().filter_map(latest).min().map_or("-".into(), |at_ms| time(at_ms, 0)),
        ]
    };
    table(columns, tenants.iter().map(row))
}

pub(crate) fn tenant(tenant: &Tenant) -> String {
    let credential = |it: &Credential| {
        [it.role.to_string(), it.fingerprint.chars().take(16).collect(), time(it.expires_at_ms, 0)]
    };
    let mut parts = vec![format!("Tenant {} ({})", tenant.name, standing(tenant))];
    if !tenant.observer {
        parts.push(table([("GRANT", Left), ("TO", Left)], grant_rows(&tenant.grants)));
        parts.push(table([("QUOTA", Left), ("LIMIT", Right)], quota_rows(&tenant.quotas)));
    }
    let columns = [("CREDENTIAL", Left), ("FINGERPRINT", Left), ("EXPIRES", Left)];
    parts.push(table(columns, tenant.credentials.iter().map(credential)));
    parts.join("\n\n")
}

fn grant_rows(grants: &Grants) -> impl Iterator<Item = [String; 2]> {
    fn texts(list: &[impl ToString]) -> Vec<String> {
        list.iter().map(ToString::to_string).collect()
    }
    let kinds = [
        ("read", texts(&grants.read)),
        ("write", texts(&grants.write)),
        ("host", texts(&grants.hosts)),
        ("network", texts(&grants.networks)),
        ("broker", texts(&grants.brokers)),
        ("read-topic", texts(&grants.read_topics)),
        ("write-topic", texts(&grants.write_topics)),
        ("group", texts(&grants.groups)),
        ("secret", texts(&grants.secrets)),
    ];
    kinds.into_iter().flat_map(|(kind, list)| list.into_iter().map(move |it| [kind.into(), it]))
}

fn quota_rows(quotas: &Quotas) -> [[String; 2]; 13] {
    [
        ("weight", count(quotas.weight)),
        ("slots", bound(quotas.slots, count)),
        ("memory", bound(quotas.memory, format_size)),
        ("slot-memory", format_size(quotas.slot_memory)),
        ("cpu", bound(quotas.cpu_ms, setting_ms)),
        ("output", bound(quotas.output, format_size)),
        ("spill", bound(quotas.spill, format_size)),
        ("state", bound(quotas.state, format_size)),
        ("log-rate", format_size(quotas.log_rate)),
        ("jobs", count(quotas.jobs)),
        ("tasks", count(quotas.tasks)),
        ("storage", format_size(quotas.storage)),
        ("request-rate", count(quotas.request_rate)),
    ]
    .map(|(quota, limit)| [quota.into(), limit])
}

pub(crate) fn usage(usage: &[TenantUsage]) -> String {
    let columns = [
        ("TENANT", Left),
        ("JOBS", Right),
        ("SLOTS", Right),
        ("CPU-SECONDS", Right),
        ("TODAY", Right),
        ("MEMORY", Right),
        ("PEAK", Right),
        ("BYTES IN", Right),
        ("BYTES OUT", Right),
        ("OUTPUT", Right),
        ("SPILL", Right),
        ("STATE", Right),
        ("STORAGE", Right),
    ];
    let row = |it: &TenantUsage| {
        [
            owner(it.tenant.as_ref()),
            count(it.jobs),
            count(it.slots),
            format!("{:.1}", it.cpu_ms as f64 / 1e3),
            format!("{:.1}", it.cpu_ms_today as f64 / 1e3),
            format_size(it.memory_bytes),
            format_size(it.peak_memory_bytes),
            format_size(it.bytes_in),
            format_size(it.bytes_out),
            format_size(it.output_bytes),
            format_size(it.spill_bytes),
            format_size(it.state_bytes),
            format_size(it.storage_bytes),
        ]
    };
    table(columns, usage.iter().map(row))
}

pub(crate) fn audit_entry(entry: &AuditEntry) -> String {
    let AuditEntry { at_ms, role, tenant, credential, address, action, job, subject, refusal } =
        entry;
    let who = tenant.as_ref().map_or(role.to_string(), |tenant| format!("{role} {tenant}"));
    let named = job.iter().map(ToString::to_string).chain(subject.clone());
    let what = Vec::from_iter([action.clone()].into_iter().chain(named)).join(" ");
    let refusal = refusal.map(|code| format!(", refused with {code}")).unwrap_or_default();
    escape(&format!("{} {who} ({credential} at {address}): {what}{refusal}", time(*at_ms, 3)))
}
