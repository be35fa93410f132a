//! `cargo xtask sim`: the simulator, built in release.

use crate::process::CommandExt;
use crate::project::Project;
use anyhow::Result;

pub(crate) fn run(project: &Project, arguments: &[&str]) -> Result<()> {
    let mut cargo = project.cargo();
    cargo.args(["run", "--quiet", "--release", "--package", "heddle-sim", "--"]);
    cargo.args(arguments).run()
}
