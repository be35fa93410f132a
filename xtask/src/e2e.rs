//! `cargo xtask e2e`: tests that need more than cargo can give them.

mod data;
mod kafka;
mod names;
mod shuffle;
mod ui;

use crate::isolation::{Isolation, NFT};
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, step};
use anyhow::Result;

pub(crate) fn run(project: &Project) -> Result<()> {
    let isolation = Isolation::prepare(project)?;
    NFT.provide(project)?;
    let heddle = project.build_heddle(Profile::Dev)?;
    // Building a plugin may download crates, which cannot be done in isolation.
    step("building the examples' plugins");
    let job = project.example(shuffle::EXAMPLE, None, &project.target.join("e2e/output"));
    project.command(&heddle).arg("check").args(job).read()?;
    kafka::prepare(project, &heddle)?;
    data::prepare(project, &heddle)?;
    ui::prepare(project, &heddle)?;

    isolation.task("e2e").run()
}

pub(crate) fn run_isolated(project: &Project) -> Result<()> {
    let scratch = project.target.join("e2e");
    files::recreate(&scratch)?;
    step("a shuffle crosses the network between two workers");
    shuffle::crosses_the_network(project, &scratch)?;
    step("names are resolved again, and silent addresses are explained");
    names::are_resolved_again(project, &scratch.join("names"))?;
    step("a job aggregates one topic of a real broker into another");
    kafka::aggregates_a_topic(project, &scratch)?;
    step("DuckDB and PyArrow read what Heddle writes, and it reads theirs");
    data::trades_files(project, &scratch)?;
    step("jobs on S3 stay exact through kills, a takeover and an outage");
    data::survives_faults_on_s3(project, &scratch)?;
    step("Chromium drives the web UI");
    ui::shows_jobs_and_tenants(project)?;
    // A failed test leaves its files to be looked at.
    files::remove(&scratch)
}
