//! Workers that die, freeze or lose their files in the middle of a job.

use crate::support::{Cluster, Project, Signal, wait_for};
use std::fs;
use std::path::{Path, PathBuf};

const RECORDS: usize = 60_000;
/// Too little memory for what `make` writes, which therefore spills.
const SMALL_WORKER: [&str; 4] = ["--slots", "1", "--buffer-memory", "1MiB"];
const MAKE: &str = r#"
    [vertex.make]
    processor = "testing.generate"
    input = { initializer = "testing.generate", config = { tasks = 1, records = 60000 } }
    config = { value_bytes = 60 }
"#;

/// On a worker with one slot, this finishes `write/0` and then holds in `write/1`.
fn half_consumed(middle: &str, route: &str) -> Project {
    Project::with_job(&format!(
        r#"{MAKE}
        [vertex.middle]
        processor = "{middle}"
        from.make.route = "forward"
        [vertex.write]
        processor = "testing.misbehave"
        config = {{ how = "sleep", when = "open", task = 1, attempts = 1 }}
        parallelism = 2
        from.middle.route = "{route}"
        output.path = "out"
        "#
    ))
}

/// `gate` takes the first worker, and keeps `write` from starting until that worker goes.
fn gated() -> Project {
    Project::with_job(&format!(
        r#"
        [vertex.gate]
        processor = "testing.misbehave"
        config = {{ how = "sleep", when = "open", attempts = 1 }}
        parallelism = 1
        {MAKE}
        [vertex.write]
        processor = "stock.pass"
        parallelism = 1
        slow_start.min = 1.0
        from = {{ gate.route = "hash", make.route = "hash" }}
        output.path = "out"
        "#
    ))
}

fn wait_for_make(cluster: &Cluster, id: &str) {
    wait_for("the producer", || {
        let status = cluster.heddle(&["status", id, "--json"]);
        (status.vertex("make")["state"] == "succeeded").then_some(())
    });
}

/// Starts the job on one worker, and returns once a task holds.
fn start_held(project: &Project) -> (Cluster<'_>, String) {
    let mut cluster = Cluster::start_with(project, 0, &["--heartbeat-timeout", "3s"]);
    cluster.add_worker(&SMALL_WORKER);
    let id = cluster.detach(&["--no-sync"]);
    cluster.wait_for_log(&id, "misbehaving");
    (cluster, id)
}

fn attempts_of(cluster: &Cluster, id: &str, vertex: &str, task: u32) -> usize {
    let attempts = cluster.attempts(id);
    attempts.iter().filter(|it| it["vertex"] == vertex && it["task"] == task).count()
}

#[track_caller]
fn assert_each_record_once(project: &Project) {
    let mut lines = project.output("out");
    assert_eq!(lines.len(), RECORDS);
    lines.sort_unstable();
    lines.dedup();
    assert_eq!(lines.len(), RECORDS);
}

fn worker_folder(project: &Project, worker: usize) -> PathBuf {
    project.path(&format!("_cluster/worker-{worker}"))
}

fn spills(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.flat_map(|entry| match entry.metadata() {
        Ok(about) if about.is_dir() => spills(&entry.path()),
        _ => Vec::from_iter(Some(entry.path()).filter(|it| it.to_string_lossy().contains("spill"))),
    });
    found.collect()
}

#[test]
fn a_killed_worker_reruns_its_producers_and_keeps_finished_consumers() {
    let project = half_consumed("stock.pass", "hash");
    let (mut cluster, id) = start_held(&project);
    cluster.add_worker(&SMALL_WORKER);
    cluster.workers[0].signal(Signal::KILL);

    let ended = cluster.heddle(&["wait", &id, "--json"]).succeeds();
    assert_each_record_once(&project);
    let counts = [("make", 0), ("middle", 0), ("write", 0)]
        .map(|(vertex, task)| attempts_of(&cluster, &id, vertex, task));
    assert_eq!(counts, [2, 2, 1]);
    assert_eq!(ended.vertex("write")["failed_attempts"], 0, "a lost worker spends no budget");
    assert_eq!(ended.vertex("write")["metrics"]["counters"]["records"], RECORDS);
}

#[test]
fn a_rerun_that_partitions_differently_restarts_finished_consumers() {
    let project = half_consumed("testing.spray", "plugin");
    let (mut cluster, id) = start_held(&project);
    cluster.add_worker(&SMALL_WORKER);
    cluster.workers[0].signal(Signal::KILL);

    let ended = cluster.heddle(&["wait", &id, "--json"]).succeeds();
    assert_each_record_once(&project);
    assert_eq!(attempts_of(&cluster, &id, "write", 0), 2);
    assert_eq!(ended.vertex("write")["metrics"]["counters"]["records"], RECORDS);
}

#[test]
fn a_frozen_worker_is_replaced_and_then_rejoins_without_its_data() {
    let project = half_consumed("stock.pass", "hash");
    let (mut cluster, id) = start_held(&project);
    assert!(!spills(&worker_folder(&project, 0)).is_empty());
    cluster.workers[0].signal(Signal::STOP);
    cluster.add_worker(&SMALL_WORKER);
    cluster.heddle(&["wait", &id]).succeeds();

    cluster.workers[0].signal(Signal::CONT);
    cluster.wait_for_workers(2);
    wait_for("its files to go", || spills(&worker_folder(&project, 0)).is_empty().then_some(()));
    assert_each_record_once(&project);
}

#[test]
fn damaged_or_deleted_shuffle_data_reruns_its_producer_alone() {
    let flip = |file: &Path| {
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(file, bytes).unwrap();
    };
    let truncate = |file: &Path| fs::write(file, "").unwrap();
    let delete = |file: &Path| fs::remove_file(file).unwrap();
    for damage in [flip, truncate, delete] {
        let project = gated();
        let (mut cluster, id) = start_held(&project);
        cluster.add_worker(&SMALL_WORKER);
        wait_for_make(&cluster, &id);
        let files = spills(&worker_folder(&project, 1));
        assert!(!files.is_empty());
        files.iter().for_each(|file| damage(file));
        cluster.workers[0].signal(Signal::KILL);

        cluster.heddle(&["wait", &id]).succeeds().prints("H0303");
        assert_each_record_once(&project);
        assert_eq!(attempts_of(&cluster, &id, "make", 0), 2);
        assert_eq!(attempts_of(&cluster, &id, "gate", 0), 2, "only for the kill");
    }
}

#[test]
fn a_worker_that_cannot_spill_fails_the_attempt_and_lives_on() {
    let project = Project::with_job(&format!(
        r#"restart = {{ strategy = "fixed-delay", restarts = 100, delay = "200ms" }}
        {MAKE}
        max_attempts = 100
        [vertex.write]
        processor = "stock.pass"
        from.make.route = "hash"
        output.path = "out"
        "#
    ));
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&SMALL_WORKER);
    fs::remove_dir_all(worker_folder(&project, 0)).unwrap();
    let id = cluster.detach(&["--no-sync"]);
    wait_for("a failure", || cluster.heddle(&["status", &id]).stdout.find("H0304"));

    cluster.add_worker(&SMALL_WORKER);
    cluster.heddle(&["wait", &id]).succeeds();
    assert_each_record_once(&project);
    cluster.wait_for_workers(2);
}

#[test]
fn a_new_worker_at_a_dead_ones_address_does_not_get_its_producers_blamed() {
    let project = gated();
    // The AM is not to notice the death during the test.
    let mut cluster = Cluster::start_with(&project, 0, &["--heartbeat-timeout", "10m"]);
    cluster.add_worker(&SMALL_WORKER);
    let id = cluster.detach(&["--no-sync"]);
    cluster.wait_for_log(&id, "misbehaving");
    let address = cluster.add_worker_at("127.0.0.1:0", &SMALL_WORKER);
    wait_for_make(&cluster, &id);

    // Dropping a process kills it.
    drop(cluster.workers.remove(1));
    cluster.add_worker_at(&address, &["--slots", "4"]);
    cluster.wait_for_workers(3);
    cluster.workers[0].signal(Signal::TERM);
    wait_for("a fetch", || cluster.heddle(&["attempts", &id]).stdout.find("has restarted"));
    let status = cluster.heddle(&["status", &id, "--json"]);
    assert_eq!(status.vertex("make")["failed_attempts"], 0);
}
