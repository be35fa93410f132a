//! Output appears once and whole, or not at all.

use crate::support::{Cluster, Project, wait_for};
use std::os::unix::fs::symlink;

fn copying(rest: &str) -> Project {
    let project = Project::with_job(&format!(
        "[vertex.copy]\nprocessor = 'stock.pass'\ninput.path = 'in'\n{rest}"
    ));
    project.file("in", "new\n");
    project
}

fn with_committer(config: &str) -> Project {
    copying(&format!(
        "output = {{ path = 'out', committer = \"testing.misbehave\", config = {{ {config} }} }}"
    ))
}

const FAILING: &str = "[vertex.late]\nprocessor = \"testing.misbehave\"\nconfig.how = 'fatal'\n\
                       from.copy.route = 'forward'";

#[test]
fn a_failed_job_leaves_the_output_that_it_would_have_replaced() {
    let project = copying(&format!("output.path = 'out'\n{FAILING}"));
    project.file("out/old/part", "old\n").file("out/_SUCCESS", "");
    project.run(&["--overwrite"]).exits(1);
    assert_eq!(project.files("out"), ["_SUCCESS", "old/part"]);
    assert_eq!(project.output("out"), ["old"]);
}

#[test]
fn a_failed_job_removes_only_the_folders_that_it_made() {
    let project = copying(&format!("output.path = 'there/made/out'\n{FAILING}"));
    std::fs::create_dir(project.path("there")).unwrap();
    project.run(&[]).exits(1);
    assert_eq!(project.path("there").read_dir().unwrap().count(), 0);
}

#[test]
fn overwriting_replaces_committed_files_and_keeps_hidden_ones_and_link_targets() {
    let project = copying("output.path = 'out'");
    project.file("out/old/part", "old\n").file("out/.keep", "").file("elsewhere/mine", "mine\n");
    project.file("out/_SUCCESS", "");
    symlink(project.path("elsewhere"), project.path("out/link")).unwrap();
    project.run(&["--overwrite"]).succeeds();
    assert_eq!(project.output("out"), ["new"]);
    assert!(project.path("out/.keep").exists() && project.path("elsewhere/mine").exists());
}

#[test]
fn overwriting_refuses_a_folder_that_no_job_wrote() {
    let project = copying("output.path = 'out'");
    project.file("out/part-0", "old\n").file("out/notes/mine.txt", "mine\n");
    project.run(&["--overwrite"]).exits(1).says("it holds `notes/mine.txt` and no `_SUCCESS`");
    assert_eq!(project.files("out"), ["notes/mine.txt", "part-0"]);
    std::fs::remove_dir_all(project.path("out/notes")).unwrap();
    project.run(&["--overwrite"]).succeeds();
    assert_eq!(project.output("out"), ["new"]);
}

#[test]
fn overwriting_spares_an_input_reached_through_a_link_or_braces() {
    for input in ["links", "links/to-part", "{deep/out,other}/part-0", "*/part-0"] {
        let project = Project::with_job(&format!(
            "vertex.copy = {{ processor = 'stock.pass', input.path = '{input}', \
             output.path = 'deep/out' }}"
        ));
        project.file("deep/out/part-0", "old\n").file("deep/out/_SUCCESS", "");
        project.file("other/part-0", "other\n").file("links/own", "own\n");
        symlink("../deep/out/part-0", project.path("links/to-part")).unwrap();
        symlink("deep/out", project.path("shortcut")).unwrap();
        let outcome = project.run(&["--overwrite"]);
        assert!(outcome.code != Some(0) && outcome.stderr.contains("the input"), "{outcome:?}");
        assert_eq!(project.output("deep/out"), ["old"], "{input}");
    }
}

#[test]
fn an_output_that_is_a_file_is_refused_and_kept() {
    let project = copying("output.path = 'out'");
    let outcome = project.file("out", "mine").run(&["--overwrite"]);
    assert!(outcome.code != Some(0) && outcome.stderr.contains("a file"), "{outcome:?}");
    assert_eq!(std::fs::read(project.path("out")).unwrap(), b"mine");
}

#[test]
fn a_committer_that_fails_before_the_decision_is_aborted_once() {
    for step in ["setup", "prepare"] {
        let project = with_committer(&format!("step = '{step}', how = 'error'"));
        let outcome = project.run(&[]).exits(1).says("misbehaving as asked");
        assert_eq!(outcome.stderr.matches("committer abort").count(), 1);
        assert!(!project.path("out").exists());
    }
}

#[test]
fn a_commit_that_fails_midway_is_repeated_and_never_undone() {
    let project = with_committer("step = 'commit', how = 'panic', times = 1");
    let outcome = project.run(&[]).succeeds();
    assert_eq!(outcome.stderr.matches("committer commit").count(), 2);
    assert!(!outcome.stderr.contains("committer abort"));
    assert_eq!(project.output("out"), ["new"]);
}

#[test]
fn vertices_that_share_an_output_commit_it_together() {
    let project = copying(
        "output.path = 'out'\n\
         [vertex.again]\nprocessor = 'stock.pass'\ninput.path = 'in'\noutput.path = 'out'",
    );
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["new", "new"]);
}

#[test]
fn a_commit_by_vertex_outlasts_a_later_cancel() {
    let project = Project::with_job(
        "commit = 'vertex'\n\
         [vertex.copy]\nprocessor = 'stock.pass'\ninput.path = 'in'\noutput.path = 'early'\n\
         [vertex.slow]\nprocessor = \"testing.misbehave\"\nconfig.how = 'sleep'\n\
         input.path = 'in'\noutput.path = 'late'",
    );
    let cluster = Cluster::start(project.file("in", "new\n"), 1);
    let id = cluster.detach(&[]);
    wait_for("the first commit", || project.path("early/_SUCCESS").exists().then_some(()));
    cluster.heddle(&["cancel", &id]).succeeds();
    cluster.heddle(&["wait", &id]).exits(1);
    assert_eq!(project.output("early"), ["new"]);
    assert!(!project.path("late").exists());
}

#[test]
fn a_decided_commit_refuses_a_cancel_and_a_rival_and_outlives_its_worker() {
    let project = with_committer("step = 'commit', how = 'sleep', times = 1");
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let tally = project.path(&format!("out/_staging-{id}/_misbehaved"));
    wait_for("the commit to stall", || tally.metadata().ok().filter(|tally| tally.len() > 0));
    cluster.heddle(&["cancel", &id]).exits(1).says("H0103");
    cluster.heddle(&["submit", "job.toml"]).exits(1).says("H0104");
    cluster.workers.clear();
    cluster.add_worker(&[]);
    cluster.heddle(&["wait", &id]).succeeds();
    assert_eq!(project.output("out"), ["new"]);
}
