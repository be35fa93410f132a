//! Hosts on which containers run as a container engine or a kubelet would start them.

use super::image::{Container, Image};
use crate::cluster::{Daemon, Host};
use crate::network::Network;
use crate::process::CommandExt;
use crate::project::Project;
use crate::{files, sample, wait};
use anyhow::{Context, Result};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) const AMS: [Host; 2] = [Host::numbered("am-0", 1), Host::numbered("am-1", 2)];
pub(super) const WORKERS: [Host; 2] =
    [Host::numbered("worker-0", 3), Host::numbered("worker-1", 4)];
const CLIENT: Host = Host::numbered("client", 5);
pub(super) const STREAM: &str = "stream";

pub(super) struct Stage<'a> {
    pub(super) project: &'a Project,
    pub(super) scratch: &'a Path,
    image: Image<'a>,
    network: Network,
}

impl<'a> Stage<'a> {
    pub(super) fn set(project: &'a Project, image: Image<'a>, scratch: &'a Path) -> Result<Self> {
        let network = Network::create(&[&AMS[..], &WORKERS, &[CLIENT]].concat())?;
        Ok(Self { project, scratch, image, network })
    }

    /// A new folder with a cluster's `keys`, in which the containers know the AMs by `names`.
    pub(super) fn scene(&self, scene: &str, names: &[String]) -> Result<PathBuf> {
        let folder = self.scratch.join(scene);
        let lines = AMS.iter().zip(names).map(|(am, name)| format!("{} {name}\n", am.listen.ip()));
        files::write(&folder.join("hosts"), &lines.collect::<String>())?;
        self.heddle(&folder).args(["cluster", "init", "keys"]).read()?;
        Ok(folder)
    }

    pub(super) fn start(&self, scene: &Path, host: Host, mut it: Container) -> Result<Daemon> {
        it.mount(&scene.join("hosts"), "/etc/hosts", true);
        let buildah = self.network.command(self.project, &host, "buildah".as_ref());
        Daemon::start(host, self.image.command(buildah, &it)?, scene)
    }

    /// Waits until the host answers with success, and gives the body.
    pub(super) fn get(&self, host: &Host, port: &Value, path: &str) -> Result<String> {
        let url = format!("http://{}:{port}{path}", host.listen.ip());
        let mut curl = self.network.command(self.project, &CLIENT, "curl".as_ref());
        curl.args(["--fail", "--silent", "--noproxy", "*", "--max-time", "5", &url]);
        wait::until(&url, || Ok(curl.read().ok()))
    }

    /// Runs the sample job in `data`, once both workers have joined.
    pub(super) fn run_job(&self, scene: &Path, data: &Path) -> Result<()> {
        wait::until("the workers to join", || {
            let listed = self.heddle(scene).args(["workers", "--json"]).read();
            let listed = listed.ok().map(|text| text.parse::<Value>()).transpose()?;
            Ok(listed.filter(|listed| items(&listed["workers"]).len() == WORKERS.len()))
        })?;
        self.heddle(scene).arg("submit").arg(sample::write(data)?).limited("5m").read()?;
        sample::check(data)
    }

    /// Leaves a streaming job running in `data`, with a standby for each task.
    pub(super) fn start_stream(&self, scene: &Path, data: &Path) -> Result<()> {
        let (input, output) = (data.join("bids"), data.join("windows"));
        let bids = self.project.root.join("examples").join(STREAM).join("data");
        Command::new("cp").arg("--recursive").args([&bids, &input]).run()?;
        let mut submit = self.heddle(scene);
        submit.args(["submit", "--detach", "--set=follow=true", "--set=standbys=1"]);
        submit.args(self.project.example(STREAM, Some(&input), &output)).read().map(drop)
    }

    fn heddle(&self, scene: &Path) -> Command {
        let mut heddle = self.network.command(self.project, &CLIENT, &self.scratch.join("heddle"));
        let ams = AMS.map(|am| format!("{}:7700", am.listen.ip())).join(",");
        heddle.current_dir(scene).env("HEDDLE_AM", ams).env("HEDDLE_IDENTITY", "keys/admin.pem");
        heddle
    }
}

/// Adds the logs to a failure. Otherwise it stops the containers, last first, and requires clean exits.
pub(super) fn conclude(outcome: Result<()>, daemons: &mut [Daemon]) -> Result<()> {
    outcome.with_context(|| daemons.iter().map(Daemon::logged).collect::<String>())?;
    for daemon in daemons.iter_mut().rev() {
        // Buildah would answer SIGTERM by killing the container.
        let server = daemon.process_id().and_then(|buildah| server_below(&buildah.to_string()));
        let server = server.with_context(|| format!("it has ended{}", daemon.logged()))?;
        Command::new("sh").args(["-c", "kill -TERM $0", &server]).run()?;
        daemon.await_clean_exit()?;
    }
    Ok(())
}

/// The id of the first `heddle` among a process and its descendants.
fn server_below(process: &str) -> Option<String> {
    let folder = Path::new("/proc").join(process);
    if fs::read_to_string(folder.join("comm")).ok()? == "heddle\n" {
        return Some(process.into());
    }
    files::names(&folder.join("task")).iter().find_map(|thread| {
        let children = fs::read_to_string(folder.join("task").join(thread).join("children"));
        children.ok()?.split_whitespace().find_map(server_below)
    })
}

/// Gives files to a container's `UID:GID`.
pub(super) fn hand_over(path: &Path, user: &str) -> Result<()> {
    Command::new("chown").args(["--recursive", user]).arg(path).run()
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
