//! Hosts as network namespaces, with a link of its own between each two.
//!
//! With no switch in the middle, a link's counters hold what two hosts said to each other
//! and nothing else.

use crate::cluster::Host;
use crate::isolation::find_ip;
use crate::process::CommandExt;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) struct Network {
    ip: PathBuf,
}

impl Network {
    /// Only for a process inside an `Isolation`, with which the network disappears.
    pub(super) fn create(hosts: &[Host]) -> Result<Self> {
        ensure!(std::process::id() == 1, "not in private namespaces; run `cargo xtask e2e`");
        // `ip netns` keeps its names in /run, which the real host shares.
        Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/run"]).read()?;

        let network = Self { ip: find_ip().context("the `ip` command is missing")? };
        for host in hosts {
            network.ip(&format!("netns add {}", host.name))?;
            network.ip(&format!("-n {} link set lo up", host.name))?;
        }
        for (index, first) in hosts.iter().enumerate() {
            hosts[..index].iter().try_for_each(|second| network.link(first, second))?;
        }
        Ok(network)
    }

    /// What goes before a program to run it on `host`.
    pub(super) fn launcher(&self, host: &Host) -> (&Path, [&'static str; 3]) {
        (&self.ip, ["netns", "exec", host.name])
    }

    /// The bytes that `receiver` has had from `sender`, headers included.
    pub(super) fn bytes_received(&self, receiver: &Host, sender: &Host) -> Result<u64> {
        let answer =
            self.ip(&format!("-n {} -json -stats link show to-{}", receiver.name, sender.name))?;
        let links: Value = serde_json::from_str(&answer)?;
        links[0]["stats64"]["rx"]["bytes"]
            .as_u64()
            .with_context(|| format!("no byte count in {answer}"))
    }

    fn link(&self, first: &Host, second: &Host) -> Result<()> {
        let (a, b) = (first.name, second.name);
        self.ip(&format!("link add to-{b} netns {a} type veth peer name to-{a} netns {b}"))?;
        for (near, far) in [(first, second), (second, first)] {
            let (host, device) = (near.name, format!("to-{}", far.name));
            let (own, peer) = (near.listen.ip(), far.listen.ip());
            self.ip(&format!("-n {host} address add {own} peer {peer} dev {device}"))?;
            self.ip(&format!("-n {host} link set {device} up"))?;
        }
        Ok(())
    }

    fn ip(&self, arguments: &str) -> Result<String> {
        Command::new(&self.ip).args(arguments.split(' ')).read()
    }
}
