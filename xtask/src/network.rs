//! Hosts as network namespaces, with a link of its own between each two.
//!
//! With no switch in the middle, a link's counters hold what two hosts said to each other
//! and nothing else.

use crate::cluster::Host;
use crate::isolation::{IP, NFT};
use crate::process::CommandExt;
use crate::project::Project;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) struct Network {
    ip: PathBuf,
}

/// Drops packets as they reach a host, until it is given to [`Network::remove`].
pub(crate) struct Filter {
    host: Host,
    table: String,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Packets {
    pub(crate) seen: u64,
    pub(crate) dropped: u64,
}

impl Network {
    /// Only for a process inside an `Isolation`, with which the network disappears.
    pub(crate) fn create(hosts: &[Host]) -> Result<Self> {
        ensure!(std::process::id() == 1, "not in private namespaces; leave out `--isolated`");
        // `ip netns` keeps its names in /run, which the real host shares.
        Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/run"]).read()?;

        let network = Self { ip: IP.find()? };
        let mut script: Vec<_> =
            hosts.iter().map(|host| format!("netns add {}", host.name)).collect();
        for (index, Host { name: a, .. }) in hosts.iter().enumerate() {
            script.extend(hosts[..index].iter().map(|Host { name: b, .. }| {
                format!("link add to-{b} netns {a} type veth peer name to-{a} netns {b}")
            }));
        }
        network.batch(&[], &script)?;

        for near in hosts {
            let mut script = vec!["link set lo up".to_owned()];
            for far in hosts.iter().filter(|&far| far != near) {
                let (own, peer, name) = (near.listen.ip(), far.listen.ip(), far.name);
                script.push(format!("address add {own} peer {peer} dev to-{name}"));
                // Otherwise a burst of datagrams travels, and is dropped, as one packet.
                script.push(format!("link set to-{name} gso_max_segs 1 up"));
            }
            network.batch(&["-n", near.name], &script)?;
        }
        Ok(network)
    }

    pub(crate) fn command(&self, project: &Project, host: &Host, program: &Path) -> Command {
        let mut command = project.command(&self.ip);
        command.args(["netns", "exec", host.name]).arg(program);
        command
    }

    /// The bytes that `receiver` has had from `sender`, headers included.
    pub(crate) fn bytes_received(&self, receiver: &Host, sender: &Host) -> Result<u64> {
        let mut show = Command::new(&self.ip);
        show.args(["-n", receiver.name, "-json", "-stats", "link", "show"]);
        let answer = show.arg(format!("to-{}", sender.name)).read()?;
        let links: Value = serde_json::from_str(&answer)?;
        links[0]["stats64"]["rx"]["bytes"]
            .as_u64()
            .with_context(|| format!("no byte count in {answer}"))
    }

    /// Drops at random `percent` of what `senders` send to `host`. Filters on one host need
    /// different numbers.
    pub(crate) fn drop_packets(
        &self,
        number: usize,
        host: Host,
        senders: &[Host],
        percent: u8,
    ) -> Result<Filter> {
        let senders: Vec<_> = senders.iter().map(|host| host.listen.ip().to_string()).collect();
        let from = format!("ip saddr {{ {} }}", senders.join(", "));
        let chance = match percent {
            100.. => String::new(),
            _ => format!("numgen random mod 100 < {percent}"),
        };
        let table = format!("filter{number}");
        // Counting on both sides of the rule shows what it did, not what it matched.
        let rules = format!("{from} counter; {from} {chance} drop; {from} counter;");
        let chain = format!("chain arriving {{ type filter hook input priority 0; {rules} }}");
        self.nft(&host, &[&format!("add table ip {table} {{ {chain}; }}")])?;
        Ok(Filter { host, table })
    }

    pub(crate) fn remove(&self, Filter { host, table }: Filter) -> Result<Packets> {
        let listed = self.nft(&host, &["list", "table", "ip", &table])?;
        self.nft(&host, &["delete", "table", "ip", &table])?;
        let counts = listed.split("counter packets ").skip(1);
        let mut counts = counts.filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok());
        let (seen, passed) =
            counts.next().zip(counts.next()).with_context(|| format!("no counters in {listed}"))?;
        // The two are not read at the same instant.
        Ok(Packets { seen, dropped: seen.saturating_sub(passed) })
    }

    fn nft(&self, host: &Host, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.ip);
        command.args(["netns", "exec", host.name]).arg(NFT.find()?).args(arguments).read()
    }

    fn batch(&self, flags: &[&str], script: &[String]) -> Result<()> {
        let file = "/run/ip-batch";
        fs::write(file, script.join("\n"))?;
        Command::new(&self.ip).args(flags).args(["-batch", file]).read().map(drop)
    }
}

impl std::ops::AddAssign for Packets {
    fn add_assign(&mut self, more: Self) {
        self.seen += more.seen;
        self.dropped += more.dropped;
    }
}
