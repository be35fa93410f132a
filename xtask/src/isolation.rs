//! Private namespaces, in which a command reaches no network and can leave nothing running.

use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

pub(crate) struct Isolation<'a> {
    project: &'a Project,
    ip: PathBuf,
}

impl<'a> Isolation<'a> {
    /// Installs `ip` if it is missing, and checks that the system allows namespaces.
    pub(crate) fn prepare(project: &'a Project) -> Result<Self> {
        let ip = match find_ip() {
            Some(ip) => ip,
            None => install_ip(project).context(
                "cannot install the `ip` command; install your system's iproute2 package",
            )?,
        };
        let isolation = Self { project, ip };
        isolation.command("true").read().context(
            "cannot make private namespaces; run as root, or allow unprivileged user namespaces",
        )?;
        Ok(isolation)
    }

    /// Runs `program` with loopback as its only network, and with mounts and processes of its own.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.project.command("unshare");
        command.args(["--net", "--mount-proc", "--pid", "--fork", "--kill-child"]);
        if !is_root() {
            command.arg("--map-root-user");
        }
        command.args(["sh", "-c", r#""$0" link set lo up && exec "$@""#]);
        command.arg(&self.ip).arg(program.as_ref());
        command
    }
}

pub(crate) fn find_ip() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // An ordinary user's path often lacks these two.
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join("ip")).find(|ip| ip.is_file())
}

fn install_ip(project: &Project) -> Result<PathBuf> {
    ensure!(is_root(), "only root can install packages");
    step("installing iproute2");
    for arguments in [&["update"][..], &["install", "--yes", "iproute2"]] {
        project.command("apt-get").args(arguments).stdout(io::stderr()).run()?;
    }
    find_ip().context("iproute2 brought no `ip`")
}

fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}
