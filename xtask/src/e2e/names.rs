//! An AM and a worker that move to other hosts and keep their names, and addresses that are silent.

use crate::cluster::{Daemon, Host};
use crate::network::Network;
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, sample, wait};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

const STAYING: Host = Host::numbered("staying", 1);
/// The hosts of `am.test` and `moving.test`, first and later.
const PLACES: [[Host; 2]; 2] = [
    [Host::numbered("am-1", 2), Host::numbered("moving-1", 3)],
    [Host::numbered("am-2", 4), Host::numbered("moving-2", 5)],
];

struct Site<'a> {
    project: &'a Project,
    network: Network,
    folder: &'a Path,
}

pub(super) fn are_resolved_again(project: &Project, folder: &Path) -> Result<()> {
    let network = Network::create(&[&[STAYING], PLACES.as_flattened()].concat())?;
    let site = Site { project, network, folder };
    let names = folder.join("hosts");
    files::write(&names, "")?;
    Command::new("mount").arg("--bind").arg(&names).arg("/etc/hosts").read()?;
    site.heddle(&STAYING, "cluster init keys").read()?;

    let mut staying = site.worker(STAYING, "staying.test")?;
    for [am, moving] in PLACES {
        let named = [(STAYING, "staying"), (am, "am"), (moving, "moving")];
        let lines = named.map(|(host, name)| format!("{} {name}.test\n", host.listen.ip()));
        files::write(&names, &lines.concat())?;
        let mut am = site.serve(am, "am --identity keys/am.pem --store store")?;
        let mut moving = site.worker(moving, "moving.test")?;
        site.shuffles().with_context(|| [&am, &staying, &moving].map(Daemon::logged).concat())?;
        moving.stop()?;
        am.stop()?;
    }
    staying.stop()?;
    site.explains_silence()?;
    Command::new("umount").arg("/etc/hosts").read().map(drop)
}

impl Site<'_> {
    fn heddle(&self, host: &Host, line: &str) -> Command {
        let heddle = self.project.heddle(Profile::Dev);
        let mut command = self.network.command(self.project, host, &heddle);
        command.args(line.split(' ')).current_dir(self.folder);
        command.envs([("HEDDLE_AM", "am.test:7400"), ("HEDDLE_IDENTITY", "keys/admin.pem")]);
        command
    }

    fn serve(&self, host: Host, line: &str) -> Result<Daemon> {
        let command = self.heddle(&host, &format!("{line} --listen 0.0.0.0:7400"));
        Daemon::start(host, command, self.folder)
    }

    fn worker(&self, host: Host, name: &str) -> Result<Daemon> {
        let start = "worker --identity keys/worker.pem --am am.test:7400 --slots 1";
        self.serve(host, &format!("{start} --dir {} --advertise {name}", host.name))
    }

    fn shuffles(&self) -> Result<()> {
        wait::until("both workers to join under their names", || {
            let listed = self.heddle(&STAYING, "workers").read().unwrap_or_default();
            let names = ["staying.test:7400", "moving.test:7400"];
            Ok(names.iter().all(|name| listed.contains(name)).then_some(()))
        })?;
        let data = self.folder.join("data");
        let mut submit = self.heddle(&STAYING, "submit --json");
        let job: Value = submit.arg(sample::write(&data)?).limited("5m").read()?.parse()?;
        let crossed = job["vertices"][1]["metrics"]["remote_bytes"].as_u64();
        ensure!(crossed > Some(0), "nothing was shuffled between the workers: {job:#}");
        sample::check(&data)
    }

    fn explains_silence(&self) -> Result<()> {
        let [[closed, blocked], _] = PLACES;
        self.network.drop_packets(0, blocked, &[STAYING], 100)?;
        let cases = [
            (closed.listen.to_string(), "nothing listens on that UDP port"),
            (blocked.listen.to_string(), "a firewall drops it"),
            (Host::numbered("absent", 9).listen.to_string(), "no route"),
            ("absent.test:7400".into(), "does not resolve"),
        ];
        let all = cases.each_ref().map(|(address, _)| address.as_str()).join(",");
        let refusal = self.heddle(&STAYING, &format!("jobs --am {all}")).read().err();
        let said = refusal.context("a client found an AM where none runs")?.to_string();
        for (address, cause) in cases {
            let about = said.split("cannot reach the AM at ").find(|it| it.starts_with(&address));
            ensure!(about.is_some_and(|it| it.contains(cause)), "no `{cause}` in: {said}");
        }
        Ok(())
    }
}
