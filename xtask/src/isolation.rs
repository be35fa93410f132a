//! Private namespaces, in which a command reaches no network and can leave nothing running.

use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

/// The argument with which xtask starts itself again inside private namespaces.
pub(crate) const ISOLATED: &str = "--isolated";

pub(crate) const IP: Tool = Tool { program: "ip", package: "iproute2" };
pub(crate) const NFT: Tool = Tool { program: "nft", package: "nftables" };

pub(crate) struct Isolation<'a> {
    project: &'a Project,
    ip: PathBuf,
    xtask: PathBuf,
}

impl<'a> Isolation<'a> {
    /// Installs `ip` if it is missing, and checks that the system allows namespaces.
    pub(crate) fn prepare(project: &'a Project) -> Result<Self> {
        let isolation = Self { project, ip: IP.provide(project)?, xtask: env::current_exe()? };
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

    /// Runs the isolated part of one of xtask's own tasks.
    pub(crate) fn task(&self, name: &str) -> Command {
        let mut command = self.command(&self.xtask);
        command.args([name, ISOLATED]).env("CARGO_MANIFEST_DIR", self.project.root.join("xtask"));
        command
    }
}

/// A system program, and the Debian package that holds it.
pub(crate) struct Tool {
    pub(crate) program: &'static str,
    pub(crate) package: &'static str,
}

impl Tool {
    pub(crate) fn find(&self) -> Result<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_default();
        // An ordinary user's path often lacks these two.
        let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
        let found = folders.map(|folder| folder.join(self.program)).find(|file| file.is_file());
        found.with_context(|| format!("the `{}` command is missing", self.program))
    }

    /// Installs it, if it is missing.
    pub(crate) fn provide(&self, project: &Project) -> Result<PathBuf> {
        let Self { program, package } = self;
        self.find().or_else(|_| self.install(project)).with_context(|| {
            format!("cannot install `{program}`; install your system's {package} package")
        })
    }

    fn install(&self, project: &Project) -> Result<PathBuf> {
        ensure!(is_root(), "only root can install packages");
        step(format_args!("installing {}", self.package));
        for arguments in [&["update"][..], &["install", "--yes", self.package]] {
            project.command("apt-get").args(arguments).stdout(io::stderr()).run()?;
        }
        self.find()
    }
}

fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}
