//! Checkpoints, state and exactly-once output through faults.

use crate::support::stream::{TALLY, events, tallies};
use crate::support::{Cluster, Project, Signal, wait_for};
use serde_json::json;
use std::fs;

#[test]
fn output_and_accumulators_stay_exact_when_a_worker_and_then_the_am_are_killed() {
    let project = Project::tally(0..100);
    let mut cluster = Cluster::start_with(&project, 2, &["--heartbeat-timeout", "2s"]);
    let id = cluster.detach(&["--set", "tasks=4"]);
    project.comes_to_hold("out", &tallies(0..100));

    project.file("data/b", events(100..20_000));
    cluster.workers.remove(0).signal(Signal::KILL);
    cluster.add_worker(&["--slots", "2"]);
    project.comes_to_hold("out", &tallies(0..20_000));

    project.append("data/a", &events(20_000..40_000));
    cluster.am = None;
    cluster.start_am();
    project.comes_to_hold("out", &tallies(0..40_000));

    let status = cluster.heddle(&["suspend", &id, "--json"]).succeeds();
    let numbers = &status.vertex("tally")["metrics"]["accumulators"]["numbers"];
    let shown = ["count", "min", "max", "sum"].map(|field| numbers[field].as_u64().unwrap());
    assert_eq!(shown, [40_000, 0, 39_999, (0..40_000).sum()]);
    cluster.heddle(&["status", &id]).prints("ACCUMULATOR").prints("SLOWEST TASK");
}

#[test]
fn a_plugins_source_goes_on_from_its_own_position_after_a_failure() {
    let project = Project::with_job(
        r#"
        stream = { interval = "20ms" }
        [vertex.make]
        processor = "testing.numbers"
        config = { count = 3000, keys = 1, rate = 1000 }
        parallelism = 2
        input = { initializer = "testing.numbers", config = { splits = 3 } }
        output = { path = "out" }
        "#,
    );
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    wait_for("some output", || project.committed("out").pop());
    // On a slow machine the job may be over already.
    cluster.heddle(&["restart", &id]);
    cluster.heddle(&["wait", &id]).succeeds();
    let mut expected: Vec<_> = (0..3_000).map(|number| format!("0\t{number}")).collect();
    expected.sort();
    assert_eq!(project.sorted_output("out"), expected);
}

#[test]
fn a_commit_that_fails_halfway_is_finished_and_nothing_comes_twice() {
    let committer =
        "committer = 'testing.misbehave', config = { step = 'commit', how = 'error', times = 2 }";
    let job = TALLY.replace(r#"path = "${output}""#, &format!("path = 'out', {committer}"));
    let project = Project::with_job(&job);
    project.file("data/a", events(0..50));
    let mut run = project.start(&["run", "job.toml"]);
    run.wait_for_stderr("misbehaving in commit");
    project.comes_to_hold("out", &tallies(0..50));
    project.file("data/b", events(50..60)).comes_to_hold("out", &tallies(0..60));
}

#[test]
fn files_roll_by_size_across_checkpoints_and_restarts_and_none_is_empty() {
    let job = TALLY.replace(r#"path = "${output}""#, "path = 'out', roll_size = '1KiB'");
    let project = Project::with_job(&job);
    project.file("data/a", events(0..20));
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&["--set", "tasks=1"]);
    cluster.pass_a_checkpoint(&id);
    assert_eq!(project.committed("out"), [""; 0]);
    cluster.heddle(&["restart", &id]).succeeds();
    project.append("data/a", &events(20..1_000));
    wait_for("a full file", || project.committed("out").pop());
    cluster.pass_a_checkpoint(&id);
    cluster.heddle(&["suspend", &id]).succeeds();

    assert_eq!(project.committed("out"), tallies(0..1_000));
    let parts = project.files("out").into_iter().filter(|name| name.starts_with("part-"));
    let sizes: Vec<_> =
        parts.map(|it| project.path("out").join(it).metadata().unwrap().len()).collect();
    let (last, full) = sizes.split_last().unwrap();
    assert!(*last > 0 && full.iter().all(|&size| size >= 1_024) && !full.is_empty(), "{sizes:?}");
}

#[test]
fn a_file_rolls_by_age_with_no_further_record() {
    let job = TALLY
        .replace(r#"path = "${output}""#, "path = 'out', roll_size = '1GiB', roll_after = '300ms'");
    let project = Project::with_job(&job);
    project.file("data/a", events(0..20));
    let _run = project.start(&["run", "job.toml"]);
    project.comes_to_hold("out", &tallies(0..20));
}

#[test]
fn state_get_shows_each_table_of_a_key_as_json() {
    let project = Project::tally(0..15);
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&["--set", "tasks=4"]);
    project.comes_to_hold("out", &tallies(0..15));
    let get = |vertex, key| cluster.heddle(&["state", "get", &id, vertex, key]);
    let expected = json!({ "count": 3, "numbers": [0, 7, 14], "parity": { "even": 2, "odd": 1 } });
    assert_eq!(get("tally", "k0").succeeds().json(), expected);
    assert_eq!(get("tally", "absent").succeeds().json(), json!({}));
    get("tallly", "k0").exits(2).says("tally");
}

#[test]
fn expired_state_is_gone() {
    let project = Project::with_job(&format!("{TALLY}config = {{ expire_ms = 100 }}"));
    project.file("data/a", "0 a 0\n");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &["a\t1"]);
    let get = || cluster.heddle(&["state", "get", &id, "tally", "a"]).succeeds().json();
    wait_for("the state to expire", || (get() == json!({})).then_some(()));
    project.append("data/a", "0 a 0\n");
    project.comes_to_hold("out", &["a\t1", "a\t1"]);
}

#[test]
fn state_beyond_its_memory_is_kept_on_disk_and_restored_whole() {
    let project = Project::with_job(
        r#"
        stream = { interval = "100ms" }
        vertex.read = { processor = "testing.stamp", parallelism = 1, input = { path = "data", follow = true } }
        vertex.keep = { processor = "testing.ballast", config = { bytes = 4000 }, parallelism = 1, from.read.route = "hash" }
        "#,
    );
    let keys: String = (0..10_000).map(|key| format!("0 {key} {key}\n")).collect();
    project.file("data/a", &keys);
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--state-memory", "8MiB"]);
    let id = cluster.detach(&[]);
    let wait_for_records = |count: u64| {
        let metrics = || cluster.status(&id)["vertices"][1]["metrics"].clone();
        wait_for("the records", || Some(metrics()).filter(|it| it["records_in"] == count))
    };
    wait_for_records(10_000);
    cluster.heddle(&["suspend", &id]).succeeds();
    cluster.heddle(&["resume", &id]).succeeds();
    project.file("data/b", &keys);
    wait_for_records(20_000);
    let status = cluster.heddle(&["suspend", &id, "--json"]).succeeds();
    assert_eq!(status.vertex("keep")["metrics"]["counters"]["found"], 10_000);
}

#[test]
fn old_checkpoints_are_cleaned_up_and_a_deleted_job_leaves_none() {
    let project = Project::tally(0..10);
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&["--set", "tasks=1"]);
    let stored = || project.files("_cluster/store/checkpoints");
    let first = wait_for("a checkpoint's file", || stored().pop());
    let mut next = 10;
    wait_for("that file to go", || {
        project.append("data/a", &events(next..next + 10));
        next += 10;
        (!stored().contains(&first)).then_some(())
    });
    cluster.heddle(&["cancel", &id]).succeeds();
    cluster.heddle(&["wait", &id]);
    cluster.heddle(&["delete", &id]).succeeds();
    wait_for("all files to go", || stored().is_empty().then_some(()));
}

#[test]
fn a_corrupt_checkpoint_is_named_and_the_job_goes_on_from_an_older_one() {
    let project = Project::tally(0..10);
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&["--set", "tasks=1", "--set", "interval=1h"]);
    let read = |count: u64| {
        let records = || cluster.status(&id)["vertices"][1]["metrics"]["records_in"].clone();
        wait_for("the records", || (records() == count).then_some(()));
    };
    read(10);
    cluster.heddle(&["savepoint", "create", &id, "first"]).succeeds();
    project.append("data/a", &events(10..20));
    read(20);
    cluster.heddle(&["suspend", &id]).succeeds();

    let folder = format!("_cluster/store/checkpoints/{id}");
    let name = project.files(&folder).into_iter().find(|it| it.starts_with("2-")).unwrap();
    let path = project.path(&folder).join(&name);
    fs::write(&path, fs::read(&path).unwrap().iter().map(|it| it ^ 1).collect::<Vec<_>>()).unwrap();
    // The worker's own copy would do instead.
    cluster.workers.remove(0).signal(Signal::INT);
    cluster.add_worker(&["--slots", "2"]);
    cluster.heddle(&["resume", &id]).succeeds();
    let from = format!("{id}@1");
    cluster
        .heddle(&["wait", &id])
        .exits(1)
        .says(&name)
        .says(&format!("--from {from}"))
        .says("twice");
    assert_eq!(cluster.status(&id)["restarts"], 0);

    cluster.detach(&["--from", &from, "--set", "output=again"]);
    project.comes_to_hold("again", &tallies(10..20));
}
