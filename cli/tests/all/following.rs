//! Inputs that are followed as files appear, grow and change.

use crate::support::stream::{TALLY, events, tallies};
use crate::support::{Cluster, Project, Signal};
use std::fs;

#[test]
fn new_files_and_new_lines_are_read_as_they_come() {
    let project = Project::with_job(TALLY);
    fs::create_dir(project.path("data")).unwrap();
    let mut run = project.start(&["run", "job.toml"]);
    project.file("data/a", events(0..10)).comes_to_hold("out", &tallies(0..10));
    project.append("data/a", &events(10..20));
    project.file("data/later/b", events(20..30)).file("data/_hidden", "not a record\n");
    project.comes_to_hold("out", &tallies(0..30));
    run.signal(Signal::INT);
    run.wait_for_stderr("Committing what is done");
    run.finish();
    assert_eq!(project.files("out").iter().find(|it| !it.starts_with("part-")), None);
    assert_eq!(project.leftovers(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    let project = Project::with_job(TALLY);
    project.file("data/a", "\u{feff}1 warp 1\r\n2 we");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &["warp\t1"]);
    project.append("data/a", "ft 2\r");
    cluster.pass_a_checkpoint(&id);
    cluster.heddle(&["restart", &id]).succeeds();
    project.append("data/a", "\n");
    project.comes_to_hold("out", &["warp\t1", "weft\t1"]);
}

#[test]
fn a_truncated_or_replaced_file_fails_the_job_by_name() {
    for (contents, what) in [(events(0..2), "truncated"), (events(100..200), "replaced")] {
        let project = Project::tally(0..10);
        let run = project.start(&["run", "job.toml"]);
        project.comes_to_hold("out", &tallies(0..10));
        project.file("new", contents);
        fs::rename(project.path("new"), project.path("data/a")).unwrap();
        run.finish().exits(1).says(&format!("the followed file was {what}")).says("data/a");
        assert_eq!(project.committed("out"), tallies(0..10));
    }
}

#[test]
fn a_file_that_was_read_whole_may_be_removed() {
    let project = Project::tally(0..10);
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..10));
    fs::remove_file(project.path("data/a")).unwrap();
    cluster.heddle(&["restart", &id]).succeeds();
    project.file("data/b", events(10..20)).comes_to_hold("out", &tallies(0..20));
}

#[test]
fn an_output_of_a_dash_is_printed_as_it_is_committed() {
    let project = Project::tally(0..10);
    let run = project.start(&["run", "job.toml", "--set", "output=-"]);
    crate::support::wait_for("the output", || (run.stdout().lines().count() >= 10).then_some(()));
    run.signal(Signal::INT);
    let mut lines: Vec<_> = run.finish().stdout.lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, tallies(0..10));
}
