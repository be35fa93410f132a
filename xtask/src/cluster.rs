//! AMs on one store and their workers, each a process of its own.

mod daemon;

pub(crate) use daemon::Daemon;

use crate::process::CommandExt;
use crate::wait;
use anyhow::{Context, Error, Result, anyhow, bail};
use serde_json::Value;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Host {
    pub(crate) name: &'static str,
    pub(crate) listen: SocketAddr,
}

impl Host {
    /// A host for a [`Network`](crate::network::Network).
    pub(crate) const fn numbered(name: &'static str, number: u8) -> Self {
        let address = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, number), 7400);
        Self { name, listen: SocketAddr::V4(address) }
    }

    /// Hosts that are free ports of this machine.
    pub(crate) fn on_loopback(names: &[&'static str]) -> Result<Vec<Self>> {
        // All stay bound until the end, so the ports differ.
        let sockets = names.iter().map(|_| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let hosts = names.iter().zip(&sockets);
        hosts.map(|(name, socket)| Ok(Self { name, listen: socket.local_addr()? })).collect()
    }
}

pub(crate) struct Layout<'a> {
    pub(crate) ams: &'a [Host],
    pub(crate) workers: &'a [Host],
    pub(crate) client: Host,
    pub(crate) am_flags: &'a [&'a str],
    pub(crate) worker_flags: &'a [&'a str],
}

impl<'a> Layout<'a> {
    /// One-slot workers, default settings, and clients on the first AM's host.
    pub(crate) fn plain(ams: &'a [Host], workers: &'a [Host]) -> Self {
        Self { ams, workers, client: ams[0], am_flags: &[], worker_flags: &["--slots", "1"] }
    }
}

/// Makes the command that runs `heddle` on a host.
pub(crate) type Launcher<'a> = &'a (dyn Fn(&Host) -> Command + Sync);

pub(crate) struct Cluster<'a> {
    launcher: Launcher<'a>,
    client: Host,
    /// With commas between, as `--am` takes them.
    pub(crate) am_addresses: String,
    folder: PathBuf,
    pub(crate) ams: Vec<Daemon>,
    pub(crate) workers: Vec<Daemon>,
}

impl<'a> Cluster<'a> {
    /// Returns once every worker has joined. All the cluster's files go into `folder`.
    pub(crate) fn start(folder: &Path, layout: &Layout, launcher: Launcher<'a>) -> Result<Self> {
        let addresses: Vec<_> = layout.ams.iter().map(|am| am.listen.to_string()).collect();
        let mut cluster = Self {
            launcher,
            client: layout.client,
            am_addresses: addresses.join(","),
            folder: folder.to_owned(),
            ams: Vec::new(),
            workers: Vec::new(),
        };
        launcher(&layout.client).args(["cluster", "init"]).arg(folder.join("identities")).read()?;

        for am in layout.ams {
            let mut command = cluster.serve(am, "am", layout.am_flags);
            command.arg("--store").arg(cluster.store());
            cluster.ams.push(Daemon::start(*am, command, folder)?);
        }
        for worker in layout.workers {
            let mut command = cluster.serve(worker, "worker", layout.worker_flags);
            command.args(["--am", &cluster.am_addresses]);
            command.arg("--dir").arg(cluster.worker_folder(worker));
            cluster.workers.push(Daemon::start(*worker, command, folder)?);
        }
        cluster.await_workers().map_err(|error| cluster.explain(error))?;
        Ok(cluster)
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.folder.join("store")
    }

    pub(crate) fn worker_folder(&self, worker: &Host) -> PathBuf {
        self.folder.join(worker.name)
    }

    /// A client command that is given every AM's address.
    pub(crate) fn client(&self, subcommand: &str) -> Command {
        self.client_as("admin", subcommand)
    }

    pub(crate) fn client_as(&self, identity: &str, subcommand: &str) -> Command {
        let mut command = (self.launcher)(&self.client);
        command.args(subcommand.split(' ')).args(["--am", &self.am_addresses]);
        command.arg("--identity").arg(self.folder.join(format!("identities/{identity}.pem")));
        command
    }

    /// It may read and write `home`.
    pub(crate) fn add_tenant(&self, name: &str, home: &Path, flags: &[&str]) -> Result<()> {
        let mut add = self.client("tenant add");
        add.arg(name).arg("--cluster").arg(self.folder.join("identities"));
        add.arg("--write").arg(home).args(flags).read().map(drop)
    }

    pub(crate) fn query(&self, subcommand: &str, arguments: &[&str]) -> Result<Value> {
        let answer = self.client(subcommand).args(arguments).arg("--json").limited("30s").read()?;
        serde_json::from_str(&answer).with_context(|| format!("`{subcommand}` printed {answer:?}"))
    }

    /// What a command such as `workers` lists.
    pub(crate) fn list(&self, subcommand: &str, arguments: &[&str]) -> Result<Value> {
        let mut answer = self.query(subcommand, arguments)?;
        answer.get_mut(subcommand).map(Value::take).with_context(|| format!("no {subcommand}"))
    }

    /// The live AM that says it leads. While a deposed one has yet to notice, there is no telling.
    pub(crate) fn leader(&self) -> Option<Host> {
        let mut claims = self.ams.iter().filter(|am| am.claims_to_lead());
        claims.next().filter(|_| claims.next().is_none()).map(|am| am.host)
    }

    pub(crate) fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.workers.iter().chain(&self.ams)
    }

    pub(crate) fn daemons_mut(&mut self) -> impl Iterator<Item = &mut Daemon> {
        self.workers.iter_mut().chain(&mut self.ams)
    }

    pub(crate) fn daemon(&mut self, host: &Host) -> Result<&mut Daemon> {
        let found = self.daemons_mut().find(|daemon| daemon.host == *host);
        found.with_context(|| format!("nothing runs on {}", host.name))
    }

    pub(crate) fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.daemons().filter_map(Daemon::process_id)
    }

    /// Adds what the AMs and the workers have logged.
    pub(crate) fn explain(&self, error: Error) -> Error {
        anyhow!("{error:#}{}", self.daemons().map(Daemon::logged).collect::<String>())
    }

    /// Sends each process SIGTERM, and requires a clean exit.
    pub(crate) fn stop(&mut self) -> Result<()> {
        self.daemons_mut().try_for_each(Daemon::stop)
    }

    fn serve(&self, host: &Host, role: &str, flags: &[&str]) -> Command {
        let mut command = (self.launcher)(host);
        command.args([role, "--listen", &host.listen.to_string()]).args(flags);
        command.arg("--identity").arg(self.folder.join(format!("identities/{role}.pem")));
        command
    }

    pub(crate) fn await_workers(&mut self) -> Result<()> {
        wait::until("the workers to join", || {
            for daemon in self.daemons_mut() {
                if let Some(status) = daemon.reap()? {
                    bail!("{} ended with {status}", daemon.host.name);
                }
            }
            if self.leader().is_none() {
                return Ok(None);
            }
            let workers = self.list("workers", &[])?;
            Ok((workers.as_array().map(Vec::len) == Some(self.workers.len())).then_some(()))
        })
    }
}
