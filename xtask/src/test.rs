//! `cargo xtask test`: every test that needs no outside service.

use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::Result;
use heddle_toolchain::{Clang, Componentize};

pub(crate) fn run(project: &Project, test_arguments: &[&str]) -> Result<()> {
    project.guest_compiler()?;
    Componentize::install()?;
    Clang::find()?;
    let test = ["test", "--workspace", "--no-fail-fast"];

    step("testing the host");
    let host = project.cargo().args(test).arg("--").args(test_arguments).run();

    step("testing the guests, compiled natively");
    let mut guests = project.cargo();
    guests.current_dir(project.guests()).args(test).arg("--target-dir").arg(project.guest_target());
    host.and(guests.arg("--").args(test_arguments).run())
}
