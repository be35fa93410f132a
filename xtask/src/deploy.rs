//! `cargo xtask deploy-check`: tries all of `deploy/` with the real tools, short of real nodes.

mod chart;
mod compose;
mod image;
mod stage;

use crate::isolation::{Isolation, Tool};
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{dist, files, step};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

const PROGRAMS: [(&str, &str); 9] = [
    ("buildah", "buildah"),
    ("curl", "curl"),
    ("docker-compose", "docker-compose"),
    ("etcd", "etcd"),
    ("helm", "kubernetes-helm"),
    ("kube-apiserver", "kubernetes-server"),
    ("kubectl", "kubernetes-client"),
    ("promtool", "prometheus"),
    ("systemd-analyze", "systemd"),
];

/// Tries `binary`, or else a dev build.
pub(crate) fn run(project: &Project, binary: Option<&str>) -> Result<()> {
    for (program, package) in PROGRAMS {
        (Tool { program, package }.find())
            .with_context(|| format!("install {package}; see docs/development.md"))?;
    }
    let isolation = Isolation::prepare(project)?;
    let built = project.given_or_built(binary, Profile::Dev)?;
    let scratch = project.target.join("deploy-check");
    files::recreate(&scratch)?;
    dist::strip(&built, &scratch.join("heddle"))?;
    // Building a plugin may download crates, which cannot be done in isolation.
    let stream = project.example(stage::STREAM, None, &scratch.join("output"));
    project.command(&built).arg("check").args(stream).read()?;
    isolation.task("deploy-check").run()?;
    // A failed check leaves its files to be looked at.
    files::remove(&scratch)
}

pub(crate) fn run_isolated(project: &Project) -> Result<()> {
    let scratch = project.target.join("deploy-check");
    step("systemd accepts the units");
    units(project, &scratch)?;
    step("the image builds, and runs a job without root");
    let image = image::Image::build(project, &scratch)?;
    image.runs_a_job()?;
    let stage = stage::Stage::set(project, image, &scratch)?;
    step("the Compose file's containers run a job");
    compose::check(&stage)?;
    step("the chart installs, and its pods are admitted as restricted and run a job");
    chart::check(&stage)?;
    step("the alert rules are valid, and fire when they should");
    let rules = project.root.join("deploy/prometheus");
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        project.command("promtool").args(arguments).current_dir(&rules).run()?;
    }
    Ok(())
}

fn units(project: &Project, scratch: &Path) -> Result<()> {
    let mut verify = project.command("systemd-analyze");
    // Without this flag, a misspelled key is only a warning.
    verify.args(["verify", "--recursive-errors=no"]);
    for name in ["heddle-am.service", "heddle-worker.service"] {
        let unit = fs::read_to_string(project.root.join("deploy/systemd").join(name))?;
        // The program has to exist.
        let unit = unit.replace("/usr/local/bin", &scratch.to_string_lossy());
        files::write(&scratch.join(name), &unit)?;
        verify.arg(scratch.join(name));
    }
    verify.run()
}
