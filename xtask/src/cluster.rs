//! An AM and two one-slot workers, each a process of its own.

use crate::process::CommandExt;
use anyhow::{Context, Error, Result, anyhow, bail};
use serde_json::Value;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub(crate) name: &'static str,
    pub(crate) listen: SocketAddr,
}

/// Makes the command that runs `heddle` on a host.
type Launcher<'a> = &'a dyn Fn(&Host) -> Command;

pub(crate) struct Cluster<'a> {
    launcher: Launcher<'a>,
    am: Host,
    identities: PathBuf,
    daemons: Vec<Daemon>,
}

/// Killed when dropped.
struct Daemon {
    name: &'static str,
    process: Child,
    log: PathBuf,
}

impl<'a> Cluster<'a> {
    /// Returns once both workers have joined. All the cluster's files go into `folder`.
    pub(crate) fn start(
        folder: &Path,
        am: Host,
        workers: [Host; 2],
        launcher: Launcher<'a>,
    ) -> Result<Self> {
        let identities = folder.join("identities");
        launcher(&am).args(["cluster", "init"]).arg(&identities).read()?;

        let mut daemons = Vec::new();
        for worker in &workers {
            let mut command = launcher(worker);
            command.args(["worker", "--slots", "1", "--am", &am.listen.to_string()]);
            command.arg("--identity").arg(identities.join("worker.pem"));
            command.arg("--dir").arg(folder.join(worker.name));
            daemons.push(Daemon::start(worker, command, folder)?);
        }
        let mut command = launcher(&am);
        command.arg("am").arg("--identity").arg(identities.join("am.pem"));
        command.arg("--store").arg(folder.join(am.name));
        daemons.push(Daemon::start(&am, command, folder)?);

        let mut cluster = Self { launcher, am, identities, daemons };
        cluster.await_workers(workers.len()).map_err(|error| cluster.explain(error))?;
        Ok(cluster)
    }

    /// A client command that runs on the AM's host.
    pub(crate) fn client(&self, subcommand: &str) -> Command {
        let mut command = (self.launcher)(&self.am);
        command.args([subcommand, "--am", &self.am.listen.to_string()]);
        command.arg("--identity").arg(self.identities.join("admin.pem"));
        command
    }

    pub(crate) fn query(&self, subcommand: &str, arguments: &[&str]) -> Result<Value> {
        let answer = self.client(subcommand).args(arguments).arg("--json").read()?;
        serde_json::from_str(&answer).with_context(|| format!("`{subcommand}` printed {answer:?}"))
    }

    pub(crate) fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.daemons.iter().map(|daemon| daemon.process.id())
    }

    /// Adds what the AM and the workers have logged.
    pub(crate) fn explain(&self, error: Error) -> Error {
        anyhow!("{error:#}{}", self.daemons.iter().map(Daemon::logged).collect::<String>())
    }

    /// Sends each process SIGTERM, and requires a clean exit.
    pub(crate) fn stop(mut self) -> Result<()> {
        self.daemons.iter_mut().try_for_each(Daemon::stop)
    }

    fn await_workers(&mut self, count: usize) -> Result<()> {
        wait_until("the workers to join", || {
            for daemon in &mut self.daemons {
                if let Some(status) = daemon.process.try_wait()? {
                    bail!("{} ended with {status}", daemon.name);
                }
            }
            // Until the AM listens, the query itself fails.
            let workers = self.query("workers", &[]).unwrap_or_default();
            Ok((workers.as_array().map(Vec::len) == Some(count)).then_some(()))
        })
    }
}

impl Daemon {
    fn start(host: &Host, mut command: Command, folder: &Path) -> Result<Self> {
        let log = folder.join(format!("{}.log", host.name));
        let file = File::create(&log)?;
        command.args(["--listen", &host.listen.to_string()]);
        let process =
            command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).start()?;
        Ok(Self { name: host.name, process, log })
    }

    fn logged(&self) -> String {
        format!(
            "\n--- {} logged:\n{}",
            self.name,
            fs::read_to_string(&self.log).unwrap_or_default()
        )
    }

    fn stop(&mut self) -> Result<()> {
        if self.process.try_wait()?.is_none() {
            // SAFETY: `kill` touches no memory. The child has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.process.id().cast_signed(), libc::SIGTERM) };
        }
        let status =
            wait_until(&format!("{} to stop", self.name), || Ok(self.process.try_wait()?))?;
        if !status.success() {
            bail!("{} ended with {status}{}", self.name, self.logged());
        }
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn wait_until<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    bail!("gave up waiting for {what} after {} s", PATIENCE.as_secs())
}
