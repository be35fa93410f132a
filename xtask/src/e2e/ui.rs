//! The web UI in Chromium, which `xtask/ui_check.py` drives.

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, job};
use anyhow::Result;
use std::path::Path;

const ENVIRONMENT: &str = "ui-venv";

/// All that needs the network.
pub(super) fn prepare(project: &Project, heddle: &Path) -> Result<()> {
    project.python(&project.target.join(ENVIRONMENT), "xtask/ui-requirements.txt")?;
    let file = project.target.join("ui/job.toml");
    let plugin = job::declare_plugin("testing", &project.root.join("plugins/testing"));
    files::write(&file, &(plugin + "[vertex.v]\nprocessor = 'testing.ports'\nparallelism = 1"))?;
    project.command(heddle).arg("check").arg(file).read().map(drop)
}

/// Its screenshots stay in `target/ui`.
pub(super) fn shows_jobs_and_tenants(project: &Project) -> Result<()> {
    let folder = project.target.join("ui");
    files::recreate(&folder)?;
    let mut check = project.command(project.target.join(ENVIRONMENT).join("bin/python"));
    check
        .arg("xtask/ui_check.py")
        .arg(project.heddle(Profile::Dev))
        .arg(&project.root)
        .arg(folder)
        .run()
}
