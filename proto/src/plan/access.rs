//! What a job's plugins may reach outside the sandbox.

use super::check::require;
use super::{JobPlan, KafkaCluster, OptionValue};
use crate::limits;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

const MOST_HOSTS: usize = 1_000;
const MOST_SECRETS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpPolicy {
    pub hosts: Vec<Site>,
    /// For a whole request, unless the plugin sets its own.
    pub timeout_ms: u64,
    pub max_response_bytes: u64,
    /// Certificates, as PEM, that are trusted in place of the machine's.
    pub ca: Option<String>,
}

/// A scheme, host and port. The host is lower-case ASCII, and may start with `*.`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub tls: bool,
    pub host: String,
    pub port: u16,
}

impl Default for HttpPolicy {
    fn default() -> Self {
        Self { hosts: Vec::new(), timeout_ms: 30_000, max_response_bytes: 16 << 20, ca: None }
    }
}

impl HttpPolicy {
    pub const CA_BYTES: usize = 1 << 20;

    pub fn allows(&self, site: &Site) -> bool {
        site.is_among(&self.hosts)
    }

    pub fn check(&self) -> Result<(), String> {
        require!(self.hosts.len() <= MOST_HOSTS, "`hosts` can list at most {MOST_HOSTS}");
        self.hosts.iter().try_for_each(Site::check)?;
        require!(
            (1..=86_400_000).contains(&self.timeout_ms),
            "`timeout` must be from 1 ms to 24 hours"
        );
        require!(
            self.max_response_bytes <= limits::BODY_BYTES as u64,
            "`max_response` must be 256 MiB or less"
        );
        require!(self.ca.as_ref().map_or(0, String::len) <= Self::CA_BYTES, "`ca` is over 1 MiB");
        Ok(())
    }
}

impl Site {
    /// Whether every host that this names is one that some site of `list` does.
    pub(super) fn is_among(&self, list: &[Self]) -> bool {
        list.iter().any(|listed| {
            let is_host = match listed.host.strip_prefix('*') {
                Some(domain) => self.host.ends_with(domain),
                None => self.host == listed.host,
            };
            is_host && (self.tls, self.port) == (listed.tls, listed.port)
        })
    }

    /// Absent if the host is a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub fn check(&self) -> Result<(), String> {
        let name = self.host.strip_prefix("*.").unwrap_or(&self.host);
        require!(
            (1..=255).contains(&name.len()) && !name.contains('*'),
            "a host is a name or an address, and `*` can stand only before its first dot"
        );
        Ok(())
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual_port) = if self.tls { ("https", 443) } else { ("http", 80) };
        write!(f, "{scheme}://{}", self.host)?;
        if self.port == usual_port { Ok(()) } else { write!(f, ":{}", self.port) }
    }
}

/// The name is part of a variable's name, and a file's.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    require!(
        (1..=limits::NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        "a secret's name has 1 to {} of the letters A to Z, digits and `_`",
        limits::NAME_BYTES
    );
    Ok(())
}

impl JobPlan {
    /// Those that plugins may read, and those that Kafka's options and `s3` name.
    pub fn all_secrets(&self) -> BTreeSet<&str> {
        let options = self.kafka_clusters().flat_map(|cluster| cluster.options.values());
        let of_kafka = options.filter_map(|value| match value {
            OptionValue::Secret(name) => Some(name),
            OptionValue::Text(_) => None,
        });
        self.secrets
            .iter()
            .chain(of_kafka)
            .chain(self.s3.keys.secrets())
            .map(String::as_str)
            .collect()
    }

    pub(super) fn kafka_clusters(&self) -> impl Iterator<Item = &KafkaCluster> {
        self.vertices.iter().flat_map(|vertex| {
            let read = vertex.kafka_input().map(|input| &input.cluster);
            read.into_iter().chain(vertex.topics.iter().map(|sink| &sink.cluster))
        })
    }

    pub(super) fn check_access(&self) -> Result<(), String> {
        self.http.check()?;
        self.check_s3()?;
        let secrets = self.all_secrets();
        require!(secrets.len() <= MOST_SECRETS, "a job has at most {MOST_SECRETS} secrets");
        secrets.into_iter().try_for_each(check_secret_name)?;
        self.kafka_clusters().try_for_each(KafkaCluster::check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_host_allows_only_its_own_scheme_port_and_names() {
        let site = |tls, host: &str, port| Site { tls, host: host.into(), port };
        let hosts = vec![site(true, "api.example", 443), site(false, "*.lan.example", 8080)];
        let policy = HttpPolicy { hosts, ..HttpPolicy::default() };
        assert!(policy.allows(&site(true, "api.example", 443)));
        assert!(policy.allows(&site(false, "a.b.lan.example", 8080)));
        let others = [
            site(false, "api.example", 443),
            site(true, "api.example", 444),
            site(true, "xapi.example", 443),
            site(true, "api.example.other.example", 443),
            site(false, "lan.example", 8080),
            site(false, "plan.example", 8080),
        ];
        assert_eq!(others.iter().find(|site| policy.allows(site)), None);
        assert!(!HttpPolicy::default().allows(&site(true, "api.example", 443)));
    }
}
