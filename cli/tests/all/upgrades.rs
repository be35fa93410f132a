//! `heddle upgrade`.

use crate::support::stream::{TALLY, events, tallies};
use crate::support::{Cluster, Project, Signal, wait_for};
use std::ops::Range;

const COPY: &str = r#"
[vertex.copy]
processor = "stock.pass"
from.read = { route = "forward" }
output = { path = "copies" }
"#;

/// What `tally` writes for the first of these, and `recount` for the second.
fn of_both_versions(old: Range<u64>, new: Range<u64>) -> Vec<String> {
    let new = tallies(new).into_iter().map(|line| line.replace('\t', "\t#"));
    let mut lines = Vec::from_iter(tallies(old).into_iter().chain(new));
    lines.sort();
    lines
}

fn recount(config: &str) -> String {
    TALLY.replace(r#""testing.tally""#, &format!("\"testing.recount\"\nconfig = {{ {config} }}"))
}

#[test]
fn a_new_plugin_migrates_the_state_and_each_record_meets_one_version() {
    let project = Project::tally(0..100);
    let mut cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..100));
    project.job(&recount(""));
    cluster.heddle(&["upgrade", &id, "job.toml"]).succeeds().prints("running");
    project.append("data/a", &events(100..200));
    project.comes_to_hold("out", &of_both_versions(0..100, 100..200));
    assert_eq!(cluster.heddle(&["state", "get", &id, "tally", "k0"]).json()["count"], "29");

    cluster.heddle(&["upgrade", &id, "job.toml", "--set", "tasks=3"]).succeeds();
    cluster.am = None;
    cluster.start_am();
    project.append("data/a", &events(200..300));
    project.comes_to_hold("out", &of_both_versions(0..100, 100..300));
    assert_eq!(cluster.status(&id)["vertices"][1]["parallelism"], 3);
    project.job(TALLY);
    cluster
        .heddle(&["upgrade", &id, "job.toml"])
        .exits(1)
        .says("is of version 1")
        .says("gone back");
}

#[test]
fn a_version_that_fails_before_its_first_checkpoint_is_undone_though_the_am_dies() {
    let project = Project::tally(0..100);
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..100));
    project.job(&recount("fails = true"));
    let upgrading = cluster.start_client(&["upgrade", &id, "job.toml", "--set", "interval=1h"]);
    wait_for("the switch", || (cluster.status(&id)["version"] == 1).then_some(()));
    cluster.homes(&id, "tally", 2);
    cluster.heddle(&["suspend", &id]).exits(1).says("is being upgraded");
    cluster.am = None;
    project.append("data/a", &events(100..200));
    cluster.start_am();
    upgrading.finish().exits(1).says("failing as asked").says("gone back");
    project.comes_to_hold("out", &tallies(0..200));
    cluster.heddle(&["status", &id]).prints("running").prints("upgrade was undone");
}

#[test]
fn a_vertex_can_be_added_and_removed_and_its_output_is_the_jobs_only_meanwhile() {
    let project = Project::tally(0..7);
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..7));
    project.job(&[TALLY, COPY].concat());
    cluster.heddle(&["upgrade", &id, "job.toml"]).succeeds();
    project.append("data/a", &events(7..9));
    project.comes_to_hold("copies", &["k0\t7", "k1\t8"]);

    project.job(TALLY);
    let other = ["submit", "job.toml", "--detach", "--overwrite", "--set", "output=copies"];
    cluster.heddle(&other).exits(1).says("H0104");
    cluster.heddle(&["upgrade", &id, "job.toml"]).succeeds();
    cluster.heddle(&other).succeeds();
    project.append("data/a", &events(9..20));
    project.comes_to_hold("out", &tallies(0..20));
}

#[test]
fn an_upgrade_that_would_orphan_state_or_has_no_room_leaves_the_job_untouched() {
    let project = Project::tally(0..7);
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..7));
    let upgrade = |flags: &[&str]| cluster.heddle(&[&["upgrade", &id, "job.toml"], flags].concat());
    upgrade(&["--set", "tasks=3"]).exits(1).says("needs 3 slots at once").says("has 2");
    upgrade(&["--set", "groups=64"]).exits(1).says("128 key groups");
    project.job(&TALLY.replace("vertex.tally", "vertex.count"));
    upgrade(&[]).exits(1).says("vertex `tally`").says("--drop-state");
    assert_eq!((cluster.attempts(&id).len(), &cluster.status(&id)["version"]), (4, &0.into()));

    upgrade(&["--drop-state", "--set", "output=new"]).succeeds();
    project.append("data/a", &events(7..14));
    project.comes_to_hold("new", &tallies(0..7));
    cluster.heddle(&["suspend", &id]).succeeds();
    upgrade(&[]).exits(1).says("is suspended");
}

#[test]
fn a_waiting_job_gets_no_slot_from_an_upgrade_and_an_earlier_output_is_appended_to() {
    let project = Project::tally(0..7);
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..7));
    let waiting = cluster.detach(&["--set", "output=other", "--priority", "9"]);
    wait_for("it to wait", || cluster.status(&waiting)["waiting_for"].as_str().map(drop));
    cluster.heddle(&["upgrade", &id, "job.toml", "--set", "output=new"]).succeeds();
    cluster.heddle(&["upgrade", &id, "job.toml", "--overwrite"]).succeeds();
    project.append("data/a", &events(7..14));
    project.comes_to_hold("out", &tallies(0..14));
    assert!(cluster.attempts(&waiting).is_empty());
}

#[test]
fn an_output_with_open_files_is_not_dropped_while_no_checkpoint_can_close_them() {
    let project = Project::tally(0..7);
    project.job(&TALLY.replace("${output}\" }", "${output}\", roll_after = '1h' }"));
    let mut cluster = Cluster::start(&project, 0);
    (0..2).for_each(|_| cluster.add_worker(&["--slots", "1"]));
    let id = cluster.detach(&[]);
    cluster.pass_a_checkpoint(&id);
    cluster.workers[0].signal(Signal::INT);
    wait_for("the job to wait", || cluster.status(&id)["waiting_for"].as_str().map(drop));
    let upgrade = ["upgrade", &id, "job.toml", "--set", "tasks=1", "--set", "output=new"];
    cluster.heddle(&upgrade).exits(1).says("to close its files");
    cluster.heddle(&upgrade[..5]).succeeds();
    cluster.heddle(&upgrade).succeeds();
    project.comes_to_hold("out", &tallies(0..7));
}
