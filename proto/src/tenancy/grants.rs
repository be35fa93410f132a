//! What a tenant's jobs may reach.

use super::Network;
use super::network::is_public;
use crate::plan::Site;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// In each list.
const MOST_GRANTS: usize = 1_000;
const GRANT_BYTES: usize = 4_096;

/// Names of topics, groups and secrets may end in `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    /// Absolute paths, or `s3://BUCKET/PREFIX`.
    pub read: Vec<String>,
    /// What may be written may be read too.
    pub write: Vec<String>,
    pub hosts: Vec<Site>,
    /// The addresses that are not public, and to which `hosts` may lead all the same.
    pub networks: Vec<Network>,
    /// `HOST:PORT`.
    pub brokers: Vec<String>,
    pub read_topics: Vec<String>,
    pub write_topics: Vec<String>,
    /// Besides those that start with the tenant's name and a dot.
    pub groups: Vec<String>,
    pub secrets: Vec<String>,
}

pub(crate) fn matches_pattern(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

impl Grants {
    /// Whether a request for the granted `host` may go to `address`. To grant an address as a host
    /// is to grant that address.
    pub fn allows_address(&self, host: &str, address: IpAddr) -> bool {
        let is_itself = |site: &Site| site.host == host && site.address() == Some(address);
        is_public(address)
            || self.networks.iter().any(|network| network.contains(address))
            || self.hosts.iter().any(is_itself)
    }

    pub fn check(&self) -> Result<(), String> {
        let paths = [&self.read, &self.write];
        let patterns = [&self.read_topics, &self.write_topics, &self.groups, &self.secrets];
        let texts = paths.into_iter().chain(patterns).chain([&self.brokers]);
        let counts = texts.clone().map(Vec::len).chain([self.hosts.len(), self.networks.len()]);
        if counts.max() > Some(MOST_GRANTS) {
            return Err(format!("a tenant has at most {MOST_GRANTS} grants of each kind"));
        }
        let is_text = |it: &str| (1..=GRANT_BYTES).contains(&it.len()) && !it.contains('\0');
        if !texts.flatten().all(|text| is_text(text)) {
            return Err(format!("a grant is 1 to {GRANT_BYTES} bytes of text"));
        }
        let is_plain = |path: &str| path == "/" || crate::plan::is_plain_absolute(path);
        if let Some(path) = paths.into_iter().flatten().find(|path| !is_plain(path)) {
            return Err(format!("{path:?} is no plain absolute path or s3:// prefix"));
        }
        let is_odd = |it: &&String| it.strip_suffix('*').unwrap_or(it).contains('*');
        if let Some(pattern) = patterns.into_iter().flatten().find(is_odd) {
            return Err(format!("in {pattern:?}, `*` can stand only at the end"));
        }
        self.hosts.iter().try_for_each(Site::check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_needs_a_grant_of_its_own() {
        let site = |host: &str| Site { tls: false, host: host.into(), port: 80 };
        let grants = Grants {
            hosts: vec![site("api.example"), site("10.9.9.9"), site("[::1]")],
            networks: vec!["10.1.0.0/16".parse().unwrap()],
            ..Grants::default()
        };
        for (host, address, want) in [
            ("api.example", "93.184.216.34", true),
            ("api.example", "10.1.2.3", true),
            ("api.example", "::ffff:10.1.2.3", true),
            ("api.example", "10.2.0.1", false),
            ("api.example", "127.0.0.1", false),
            ("api.example", "169.254.169.254", false),
            ("api.example", "10.9.9.9", false),
            ("10.9.9.9", "10.9.9.9", true),
            ("[::1]", "::1", true),
        ] {
            let allowed = grants.allows_address(host, address.parse().unwrap());
            assert_eq!(allowed, want, "{host} at {address}");
        }
    }
}
