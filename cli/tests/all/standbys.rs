//! Copies of keyed state on other workers, and on a worker's own disk.

use crate::support::stream::{events, tallies};
use crate::support::{Cluster, Project, Signal, wait_for};
use std::fs;

/// Workers join one after another, so each one's id is its position plus one.
fn start<'a>(project: &'a Project, workers: &[&[&str]]) -> Cluster<'a> {
    let mut cluster = Cluster::start_with(project, 0, &["--heartbeat-timeout", "2s"]);
    for flags in workers {
        cluster.add_worker(flags);
        cluster.wait_for_workers(cluster.workers.len());
    }
    cluster
}

/// Spoils the first block of each checkpoint file, so that only a local copy can restore the job.
fn spoil_checkpoints(project: &Project, id: &str) {
    for file in fs::read_dir(project.path(&format!("_cluster/store/checkpoints/{id}"))).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[24] ^= 1;
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_standby_in_another_zone_takes_over_and_the_output_stays_exact() {
    let project = Project::tally(0..1_000);
    let [a, b] = ["a", "b"].map(|zone| ["--slots", "1", "--zone", zone]);
    let mut cluster = start(&project, &[&a, &a, &b]);
    let id = cluster.detach(&["--set", "standbys=1"]);
    project.comes_to_hold("out", &tallies(0..1_000));
    assert_eq!(
        (cluster.homes(&id, "tally", 2), cluster.standbys(&id, 2)),
        (vec![1, 2], vec![3, 3])
    );
    cluster.heddle(&["status", &id]).succeeds().prints("STANDBY OF");

    cluster.add_worker(&a);
    project.append("data/a", &events(1_000..30_000));
    cluster.workers[0].signal(Signal::KILL);
    wait_for("the promotion", || (cluster.homes(&id, "tally", 2)[0] != 1).then_some(()));
    project.comes_to_hold("out", &tallies(0..30_000));
    assert_eq!(cluster.homes(&id, "tally", 2), [3, 2]);
    assert_eq!(cluster.standbys(&id, 2), [4, 3]);
}

#[test]
fn too_few_workers_are_a_warning_and_a_standby_is_read_as_stale_while_the_job_waits() {
    let project = Project::tally(0..70);
    let one = ["--slots", "1"];
    let cluster = start(&project, &[&one, &one]);
    let id = cluster.detach(&["--set", "standbys=2"]);
    project.comes_to_hold("out", &tallies(0..70));
    assert_eq!(cluster.standbys(&id, 2), [2, 1]);
    cluster.heddle(&["status", &id]).prints("`standbys = 2`, which takes 3 workers");
    let get = |key: &str| cluster.heddle(&["state", "get", &id, "tally", key]);
    assert!(get("k0").succeeds().json()["_stale"].is_null());

    cluster.workers[0].signal(Signal::KILL);
    wait_for("the job to wait", || cluster.status(&id)["waiting_for"].as_str().map(drop));
    let answers = (0..7).map(|key| get(&format!("k{key}"))).filter(|it| !it.stdout.is_empty());
    let answers: Vec<_> = answers.map(|it| it.json()).collect();
    assert!(!answers.is_empty());
    assert!(answers.iter().all(|it| it["count"] == 10 && it["_stale"]["checkpoint"].is_u64()));
}

#[test]
fn a_restarted_worker_uses_the_state_on_its_disk_and_rebuilds_it_if_it_is_damaged() {
    let project = Project::tally(0..60_000);
    let small = ["--slots", "1", "--state-memory", "1MiB"];
    let mut cluster = start(&project, &[&small]);
    let id = cluster.detach(&["--set", "tasks=1"]);
    let kept = project.path("_cluster/worker-0/heddle-kept");
    for (count, is_damaged) in [(60_000, true), (60_100, false)] {
        project.comes_to_hold("out", &tallies(0..count));
        let worker = cluster.workers.remove(0);
        worker.signal(Signal::TERM);
        worker.finish().succeeds();
        let folder = fs::read_dir(&kept).unwrap().next().unwrap().unwrap().path();
        match is_damaged {
            true => fs::read_dir(folder.join("tables")).unwrap().for_each(|table| {
                fs::write(table.unwrap().path(), "damaged").unwrap();
            }),
            false => spoil_checkpoints(&project, &id),
        }
        cluster.restart_worker(0, &small);
        if is_damaged {
            cluster.workers[0].wait_for_stderr("rebuilt from its checkpoint");
        }
        project.append("data/a", &events(count..count + 100));
    }
    project.comes_to_hold("out", &tallies(0..60_200));
    assert!(cluster.attempts(&id).iter().all(|attempt| attempt["state"] != "failed"));
}
