//! The tenant that a job belongs to, and the check of a plan against what that tenant may do.

use super::check::require;
use super::paths::is_below;
use super::{InputPlan, JobPlan, KafkaCluster, Mark, OptionValue, Route};
use crate::tenancy::{Grants, Quotas, TenantName, matches_pattern};
use crate::units::format_size;
use crate::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// These keep the work of checking and showing a stranger's plan small.
const MOST_VERTICES: usize = 256;
const MOST_EDGES: usize = 1_024;
const MOST_OUTPUTS: usize = 64;
const MOST_SIDE_FILES: usize = 256;
const MOST_PLUGINS: usize = 16;
/// Each has threads and buffers of its own on a worker.
const MOST_KAFKA_PORTS: usize = 16;
/// Each has a channel, with a buffer, for every pair of a producer and a consumer.
const MOST_PIPELINED_EDGES: usize = 64;
/// Between two of a job's checkpoints, or two listings of an input.
pub const SHORTEST_PERIOD_MS: u64 = 100;
const MOST_RETAINED: u32 = 10;
const LONGEST_CALL_MS: u64 = 3_600_000;

/// Those of [`KAFKA_OPTIONS`](super::KAFKA_OPTIONS) that name no file of the worker's, size none of
/// its buffers, and set no rate at which it calls a broker.
const TENANT_KAFKA_OPTIONS: &[&str] = &[
    "client.id",
    "client.rack",
    "compression.type",
    "delivery.timeout.ms",
    "isolation.level",
    "linger.ms",
    "request.timeout.ms",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.key.password",
    "ssl.key.pem",
];
const TENANT_SASL_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// As the tenant stood when the plan was accepted. The AM sets it, whatever a client sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub name: TenantName,
    /// The job runs on the tenant's own workers, and on no others.
    pub is_dedicated: bool,
    pub grants: Grants,
    pub quotas: Quotas,
}

impl JobPlan {
    pub fn tenant(&self) -> Option<&TenantName> {
        self.owner.as_ref().map(|owner| &owner.name)
    }

    /// The tenant whose workers run the job, or none for the shared ones.
    pub fn pool(&self) -> Option<&TenantName> {
        self.owner.as_ref().filter(|owner| owner.is_dedicated).map(|owner| &owner.name)
    }

    /// The most memory that the guests in one of the job's slots may have together.
    pub fn slot_memory(&self) -> u64 {
        let memory = |&vertex: &u32| self.vertex(vertex).processor.limits.memory_bytes;
        self.gangs()
            .all
            .iter()
            .map(|gang| gang.vertices.iter().map(memory).sum())
            .max()
            .unwrap_or(0)
    }

    /// Comes before [`check`](Self::check), whose work it bounds.
    pub fn check_limits_for_tenant(&self) -> Result<(), Failure> {
        let kafka_ports = self.kafka_clusters().count();
        let plugins = self.plugin_uses().map(|plugin| plugin.component);
        let plugins = std::collections::BTreeSet::from_iter(plugins).len();
        let pipelined = self.edges.iter().filter(|it| it.pipelined && it.route != Route::Forward);
        for (count, most, what) in [
            (self.vertices.len(), MOST_VERTICES, "vertices"),
            (self.edges.len(), MOST_EDGES, "edges"),
            (pipelined.count(), MOST_PIPELINED_EDGES, "pipelined edges that are not `forward`"),
            (self.outputs.len(), MOST_OUTPUTS, "outputs"),
            (self.side_files.len(), MOST_SIDE_FILES, "side files"),
            (plugins, MOST_PLUGINS, "plugins"),
            (kafka_ports, MOST_KAFKA_PORTS, "Kafka inputs and outputs"),
        ] {
            if count > most {
                let problem = format!("a tenant's job has at most {most} {what}, not {count}");
                return Err(Failure::new(Code::LIMIT, problem).fix("split the job").fatal());
            }
        }
        self.check_pace().map_err(|problem| Failure::new(Code::LIMIT, problem).fatal())
    }

    /// Checkpoints, listings and calls take no slot, so the share of slots does not bound them.
    fn check_pace(&self) -> Result<(), String> {
        let inputs = self.vertices.iter().filter_map(|vertex| vertex.input.as_ref());
        let listings = inputs.clone().filter(|it| it.source.follow).map(|it| it.source.discover_ms);
        require!(
            listings.chain(self.stream.map(|it| it.interval_ms)).all(|ms| ms >= SHORTEST_PERIOD_MS),
            "a tenant's checkpoint `interval` and `discover_every` are {SHORTEST_PERIOD_MS}ms or more"
        );
        require!(
            self.stream.is_none_or(|stream| stream.retained <= MOST_RETAINED),
            "a tenant's job can `retain` at most {MOST_RETAINED} checkpoints"
        );
        let mut unslotted = (inputs.filter_map(InputPlan::initializer))
            .chain(self.vertices.iter().filter_map(|vertex| vertex.manager.as_ref()))
            .chain(self.outputs.iter().map(|output| &output.committer));
        require!(
            unslotted.all(|plugin| plugin.limits.call_timeout_ms <= LONGEST_CALL_MS),
            "a tenant's initializers, managers and committers have a `call_timeout` of at most 1h"
        );
        Ok(())
    }

    /// For a plan that has passed [`check`](Self::check).
    pub fn check_quotas(&self, tenant: &str, quotas: &Quotas) -> Result<(), Failure> {
        let alone = self.plugin_uses().map(|plugin| plugin.limits.memory_bytes);
        let wanted = alone.fold(self.slot_memory(), u64::max);
        for (quota, most) in [("slot-memory", Some(quotas.slot_memory)), ("memory", quotas.memory)]
        {
            if let Some(most) = most.filter(|&most| wanted > most) {
                let (wanted, most) = (format_size(wanted), format_size(most));
                let problem = format!("the plugins in one slot of the job may take {wanted}");
                return Err(Failure::over_quota(tenant, quota, most, problem)
                    .fix("lower `memory` for the job's vertices, or ask for a higher quota"));
            }
        }
        Ok(())
    }

    /// Goes by names alone. Workers see to it that a path or a host leads nowhere else.
    pub fn check_grants(&self, tenant: &str, grants: &Grants) -> Result<(), Failure> {
        let refuse = |verb: &str, what: &str, flag: &str| {
            let problem = format!("the tenant `{tenant}` may not {verb} {what:?}");
            let fix =
                format!("ask the cluster's admin for `heddle tenant update {tenant} --{flag}`");
            Err(Failure::new(Code::NOT_GRANTED, problem).fix(fix).fatal())
        };
        let has = |patterns: &[String], name: &str| {
            patterns.iter().any(|pattern| matches_pattern(pattern, name))
        };
        let inputs = self.vertices.iter().filter_map(|vertex| vertex.input.as_ref());
        for path in inputs.clone().filter_map(|input| input.path.as_ref()) {
            let path = match super::is_url(&path.written) {
                true => path.written.clone(),
                false => Path::new(&path.base).join(&path.written).to_string_lossy().into_owned(),
            };
            if !grants.read.iter().chain(&grants.write).any(|root| is_below(&path, root)) {
                return refuse("read", &path, "read PATH");
            }
        }
        for output in &self.outputs {
            if !grants.write.iter().any(|root| is_below(&output.path, root)) {
                return refuse("write", &output.path, "write PATH");
            }
        }
        self.check_s3_for_tenant().map_err(|it| Failure::new(Code::NOT_GRANTED, it).fatal())?;
        if let Some(site) = self.http.hosts.iter().find(|site| !site.is_among(&grants.hosts)) {
            return refuse("reach", &site.to_string(), "host URL");
        }
        if let Some(name) = self.all_secrets().iter().find(|name| !has(&grants.secrets, name)) {
            return refuse("use the secret", name, "secret NAME");
        }
        for cluster in self.kafka_clusters() {
            let is_granted = |it: &str| grants.brokers.iter().any(|ok| ok.eq_ignore_ascii_case(it));
            if let Some(broker) = cluster.brokers.split(',').find(|broker| !is_granted(broker)) {
                return refuse("reach the broker", broker, "broker HOST:PORT");
            }
            check_options(cluster).map_err(|it| Failure::new(Code::NOT_GRANTED, it).fatal())?;
        }
        for kafka in inputs.filter_map(|input| input.kafka()) {
            if let Some(topic) = kafka.topics.iter().find(|it| !has(&grants.read_topics, it)) {
                return refuse("read the topic", topic, "read-topic NAME");
            }
            let is_own = kafka.group.strip_prefix(tenant).is_some_and(|it| it.starts_with('.'));
            let is_used = self.stream.is_some()
                || [Some(kafka.start), kafka.end].contains(&Some(Mark::Committed));
            if is_used && !is_own && !has(&grants.groups, &kafka.group) {
                return refuse("use the consumer group", &kafka.group, "group NAME").map_err(
                    |it| {
                        let fix = it.fix.clone().unwrap_or_default();
                        it.fix(format!(
                            "give the input a `group` that starts with `{tenant}.`, or {fix}"
                        ))
                    },
                );
            }
        }
        let mut sinks = self.vertices.iter().flat_map(|vertex| &vertex.topics);
        match sinks.find(|sink| !has(&grants.write_topics, &sink.topic)) {
            Some(sink) => refuse("write the topic", &sink.topic, "write-topic NAME"),
            None => Ok(()),
        }
    }
}

fn check_options(cluster: &KafkaCluster) -> Result<(), String> {
    for (option, value) in &cluster.options {
        require!(
            TENANT_KAFKA_OPTIONS.contains(&option.as_str()),
            "a tenant's job cannot set the Kafka option {option:?}"
        );
        let is_plain = |text: &str| TENANT_SASL_MECHANISMS.contains(&text);
        require!(
            !option.starts_with("sasl.mechanism")
                || matches!(value, OptionValue::Text(text) if is_plain(text)),
            "a tenant's `{option}` is one of {}",
            TENANT_SASL_MECHANISMS.join(", ")
        );
    }
    Ok(())
}
