//! Runs the `kafka` example against a real broker, Tansu, between topics that kafka-python serves.

use crate::cluster::{Daemon, Host};
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, step, wait};
use anyhow::{Result, anyhow};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

const BROKER_VERSION: &str = "0.6.0";
/// The namespace is private, so the port is free.
const ADDRESS: &str = "127.0.0.1:9092";

fn broker_folder(project: &Project) -> PathBuf {
    project.target.join(format!("tansu-{BROKER_VERSION}"))
}

fn python_folder(project: &Project) -> PathBuf {
    project.target.join("kafka-venv")
}

fn job_file(project: &Project) -> PathBuf {
    project.root.join("examples/kafka/job.toml")
}

/// Does all that needs the network.
pub(super) fn prepare(project: &Project, heddle: &Path) -> Result<()> {
    project.command(heddle).arg("check").arg(job_file(project)).read()?;
    project.python(&python_folder(project), "xtask/kafka-requirements.txt")?;
    let folder = broker_folder(project);
    if !folder.join("bin/tansu").exists() {
        step("building the Kafka broker Tansu, which takes some minutes once");
        let mut install = project.cargo();
        install.args(["install", "tansu", "--version", BROKER_VERSION, "--locked", "--debug"]);
        install.args(["--quiet", "--features", "dynostore", "--root"]).arg(&folder);
        install.arg("--target-dir").arg(folder.join("build"));
        install.env("CARGO_PROFILE_DEV_DEBUG", "false").run()?;
        files::remove(&folder.join("build"))?;
    }
    Ok(())
}

pub(super) fn aggregates_a_topic(project: &Project, scratch: &Path) -> Result<()> {
    let (mut broker, url) =
        (project.command(broker_folder(project).join("bin/tansu")), format!("tcp://{ADDRESS}"));
    broker.args(["broker", "--listener-url", &url, "--advertised-listener-url", &url]);
    broker.args(["--storage-engine", "memory://tansu/"]);
    let broker = Daemon::start(Host::numbered("tansu", 1), broker, scratch)?;
    let checked =
        wait::until("the broker", || Ok(TcpStream::connect(ADDRESS).ok())).and_then(|_| {
            let mut check = project.command(python_folder(project).join("bin/python"));
            check.args(["xtask/kafka_check.py", ADDRESS]).arg(project.heddle(Profile::Dev));
            check.arg("run").arg(job_file(project)).args(["--set", &format!("brokers={ADDRESS}")]);
            check.arg("--state").arg(scratch.join("kafka-state")).arg("--dir").arg(scratch);
            check.limited("10m").run()
        });
    checked.map_err(|error| anyhow!("{error:#}{}", broker.logged()))
}
