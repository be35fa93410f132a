//! Sorts on an AM and two workers that each have a network namespace.

use crate::cluster::{Cluster, Host, Layout};
use crate::files;
use crate::network::Network;
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use anyhow::{Result, ensure};
use std::fs;
use std::path::Path;

pub(super) const EXAMPLE: &str = "sort";

const AM: Host = Host::numbered("am", 1);
const WORKERS: [Host; 2] = [Host::numbered("worker-1", 2), Host::numbered("worker-2", 3)];
const FILES: usize = 8;
const LINES_PER_FILE: usize = 50_000;
/// So that a job that hangs fails the test.
const JOB_TIMEOUT: &str = "5m";

pub(super) fn crosses_the_network(project: &Project, scratch: &Path) -> Result<()> {
    let (input, output) = (scratch.join("input"), scratch.join("output"));
    let mut lines = write_input(&input)?;
    lines.sort_unstable();
    let expected = lines.concat();

    let network = Network::create(&[AM, WORKERS[0], WORKERS[1]])?;
    let launcher = |host: &Host| network.command(project, host, &project.heddle(Profile::Dev));
    let mut cluster = Cluster::start(scratch, &Layout::plain(&[AM], &WORKERS), &launcher)?;
    let job = project.example(EXAMPLE, Some(&input), &output);
    let id = cluster.client("submit").args(job).arg("--detach").read()?;
    let mut wait = cluster.client("wait").arg(&id).limited(JOB_TIMEOUT);
    wait.read().map_err(|error| cluster.explain(error))?;

    let status = cluster.query("status", &[&id])?;
    ensure!(status["state"] == "succeeded", "the job did not succeed: {status:#}");
    ensure!(output.join("_SUCCESS").exists(), "the output has no _SUCCESS");
    ensure!(
        files::committed_text(&output)? == expected,
        "{} is not the sorted input",
        output.display()
    );

    let vertices = status["vertices"].as_array().into_iter().flatten();
    let reported: u64 =
        vertices.filter_map(|vertex| vertex["metrics"]["remote_bytes"].as_u64()).sum();
    let [first, second] = &WORKERS;
    let between_workers =
        network.bytes_received(first, second)? + network.bytes_received(second, first)?;
    let to_am = network.bytes_received(&AM, first)? + network.bytes_received(&AM, second)?;
    let size = expected.len() as u64;
    println!(
        "sorted {size} bytes: status reports {reported} remote, the link between the workers \
         carried {between_workers}, and the AM received {to_am}"
    );

    // About half the records change hosts, and random text hardly compresses.
    ensure!(reported > size / 8, "too little was shuffled between workers: {status:#}");
    ensure!(between_workers >= reported, "the status reports bytes that never crossed the link");
    ensure!(between_workers < 2 * reported, "the status leaves out much that crossed the link");
    ensure!(to_am < reported / 8, "records seem to pass through the AM");
    cluster.stop()
}

/// Writes seeded random lines in the example's format, and returns them.
fn write_input(folder: &Path) -> Result<Vec<String>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let lines: Vec<_> =
        (0..FILES * LINES_PER_FILE).map(|_| format!("{}\t{}\n", text(10), text(88))).collect();
    fs::create_dir(folder)?;
    for (index, part) in lines.chunks(LINES_PER_FILE).enumerate() {
        fs::write(folder.join(format!("part-{index}")), part.concat())?;
    }
    Ok(lines)
}
