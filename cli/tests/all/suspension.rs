//! Suspending, savepoints, other parallelisms, and the state folder of `heddle run`.

use crate::support::stream::{TALLY, events, tallies};
use crate::support::{Cluster, Project, Signal};

#[test]
fn a_job_resumed_at_other_parallelisms_keeps_its_state_and_its_place() {
    let project = Project::tally(0..100);
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..100));
    for (tasks, from) in [("3", 100), ("1", 200)] {
        cluster.heddle(&["suspend", &id]).succeeds().prints("suspended");
        project.append("data/a", &events(from..from + 50));
        project.file(&format!("data/{tasks}"), events(from + 50..from + 100));
        cluster.heddle(&["resume", &id, "--parallelism", tasks]).succeeds();
        project.comes_to_hold("out", &tallies(0..from + 100));
        assert_eq!(cluster.status(&id)["vertices"][1]["parallelism"].to_string(), tasks);
    }
    cluster.heddle(&["resume", &id]).exits(1).says("is not suspended");
}

#[test]
fn a_savepoint_outlives_its_job_and_starts_others() {
    let project = Project::tally(0..30);
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..30));
    cluster.heddle(&["savepoint", "create", &id, "monday"]).succeeds();
    cluster.heddle(&["savepoint", "create", &id, "monday"]).exits(1).says("monday");
    cluster.heddle(&["savepoint", "create", &id, "../x"]).exits(2).says("a savepoint's name");
    cluster.heddle(&["cancel", &id]).succeeds();
    cluster.heddle(&["wait", &id]);
    cluster.heddle(&["delete", &id]).succeeds();
    let listed = &cluster.heddle(&["savepoint", "list", "--json"]).succeeds().json()["savepoints"];
    assert_eq!((&listed[0]["name"], &listed[0]["job_name"]), (&"monday".into(), &"tally".into()));

    let id = cluster.detach(&["--from", "monday", "--set", "tasks=3"]);
    cluster.heddle(&["savepoint", "delete", "monday"]).succeeds();
    cluster.heddle(&["restart", &id]).succeeds();
    project.file("data/b", events(30..60)).comes_to_hold("out", &tallies(0..60));
    cluster.heddle(&["submit", "job.toml", "--from", "monday"]).exits(1).says("monday");
}

#[test]
fn state_that_does_not_fit_the_job_is_refused_unless_it_is_dropped() {
    let project = Project::tally(0..7);
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..7));
    cluster.heddle(&["savepoint", "create", &id, "s"]).succeeds();
    let submit = ["submit", "job.toml", "--from", "s", "--set", "output=new"];
    cluster
        .heddle(&[&submit[..], &["--set", "groups=64"]].concat())
        .exits(1)
        .says("128 key groups");
    project.job(&TALLY.replace("vertex.tally", "vertex.count"));
    cluster.heddle(&submit).exits(1).says("vertex `tally`").says("--drop-state");

    cluster.detach(&["--from", "s", "--set", "output=new", "--drop-state"]);
    project.file("data/b", events(7..14)).comes_to_hold("new", &tallies(0..7));
}

#[test]
fn a_run_with_a_state_folder_goes_on_after_ctrl_c_and_after_a_crash() {
    let project = Project::tally(0..0);
    let run = |tasks: &str| project.start(&["run", "job.toml", "--state", "state", "--set", tasks]);
    project.append("data/a", &events(0..100));
    let first = run("tasks=2");
    project.comes_to_hold("out", &tallies(0..100));
    project.run(&["--state", "state"]).exits(2).says("another run is using it");
    first.signal(Signal::INT);
    first.finish().succeeds().says("Run the same command again");

    project.append("data/a", &events(100..200));
    let second = run("tasks=3");
    project.comes_to_hold("out", &tallies(0..200));
    project.file("data/b", events(200..30_000));
    second.signal(Signal::KILL);
    second.finish();

    let mut third = run("tasks=1");
    third.wait_for_stderr("Going on from checkpoint");
    project.comes_to_hold("out", &tallies(0..30_000));
}

#[test]
fn a_run_with_a_state_folder_goes_on_once_what_failed_it_is_mended() {
    let project = Project::tally(0..10);
    let run = project.start(&["run", "job.toml", "--state", "state"]);
    project.comes_to_hold("out", &tallies(0..10));
    project.file("data/b", "not an event\n");
    run.finish().exits(1).says("data/b");

    project.file("data/b", events(10..20));
    let _run = project.start(&["run", "job.toml", "--state", "state"]);
    project.comes_to_hold("out", &tallies(0..20));
}

#[test]
fn a_suspended_batch_job_frees_its_slots_and_finishes_when_resumed() {
    let project = Project::sample("testing.misbehave", "how = 'sleep', attempts = 1");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.wait_for_log(&id, "misbehaving");
    cluster.heddle(&["suspend", &id]).succeeds();
    assert_eq!(cluster.heddle(&["workers", "--json"]).json()["workers"][0]["busy_slots"], 0);
    cluster.heddle(&["resume", &id]).succeeds();
    cluster.heddle(&["wait", &id]).succeeds();
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
}
