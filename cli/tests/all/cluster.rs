//! The commands that make, serve and use a cluster of separate processes.

use crate::support::{Cluster, Project, Signal};
use serde_json::json;
use std::net::UdpSocket;

#[test]
fn init_writes_four_keys_and_never_replaces_them() {
    let project = Project::new();
    let printed = project.heddle(&["cluster", "init", "keys", "--json"]).succeeds().json();
    assert_eq!(printed["files"].as_array().unwrap().len(), 4);
    assert_eq!(project.files("keys"), ["admin.pem", "am.pem", "ca.key", "worker.pem"]);
    project.heddle(&["cluster", "init", "keys"]).exits(1).says("already exists");
}

#[test]
fn a_submitted_job_runs_and_can_be_asked_about() {
    let project = Project::sample("testing.chatter", "");
    let cluster = Cluster::start(&project, 2);
    assert_eq!(cluster.heddle(&["jobs", "--json"]).succeeds().json(), json!({ "jobs": [] }));
    let job = cluster.heddle(&["submit", "job.toml", "--json"]).succeeds().json();
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);

    let id = job["id"].as_str().unwrap();
    assert_eq!(cluster.heddle(&["jobs", "--json"]).succeeds().json(), json!({ "jobs": [job] }));
    for command in ["status", "wait"] {
        assert_eq!(cluster.heddle(&[command, id, "--json"]).succeeds().json(), job);
        cluster.heddle(&[command, id]).succeeds().prints("succeeded").prints("records");
    }
    cluster.heddle(&["jobs"]).succeeds().prints(&format!("{id}  sample  admin   succeeded"));
    cluster.heddle(&["workers"]).succeeds().prints("127.0.0.1:").prints("0/2");

    cluster.heddle(&["logs", id]).succeeds().prints("[work/0.0] info: hello");
    let logs = cluster.heddle(&["logs", id, "--json"]).succeeds().json_lines();
    assert!(logs.iter().any(|line| line["level"] == "warning"), "{logs:?}");
    cluster.heddle(&["events", id]).succeeds().prints("vertex work: ").prints("caused by #");
    let events = cluster.heddle(&["events", id, "--json"]).succeeds().json_lines();
    assert_eq!(events.iter().rfind(|event| event["entity"] == "job").unwrap()["to"], "succeeded");
    cluster.heddle(&["cancel", id]).exits(1).says("H0103");
}

#[test]
fn a_detached_job_says_what_it_waits_for() {
    let project = Project::sample("stock.pass", "");
    let mut cluster = Cluster::start(&project, 0);
    let id = cluster.detach(&[]);
    cluster.heddle(&["status", &id]).succeeds().prints("waiting for a worker");
    let mut wait = cluster.start_client(&["wait", &id]);
    wait.wait_for_stderr("Waiting for a worker");
    cluster.add_worker(&["--host", "loom-1"]);
    wait.finish().succeeds();
    assert_eq!(project.output("out").len(), 3);
    assert_eq!(cluster.heddle(&["workers", "--json"]).json()["workers"][0]["host"], "loom-1");
}

#[test]
fn cancel_ends_the_job_and_those_who_follow_it() {
    let project = Project::sample("testing.misbehave", "how = 'spin'");
    let cluster = Cluster::start(&project, 1);
    let job = cluster.heddle(&["submit", "job.toml", "--detach", "--json"]).succeeds().json();
    let id = job["id"].as_str().unwrap();
    let logs = cluster.start_client(&["logs", id, "--follow"]);
    cluster.wait_for_log(id, "misbehaving");

    assert_eq!(cluster.heddle(&["cancel", id, "--json"]).succeeds().json()["id"], id);
    assert_eq!(cluster.heddle(&["wait", id, "--json"]).exits(1).json()["state"], "killed");
    cluster.heddle(&["status", id]).succeeds().prints("H0105");
    logs.finish().succeeds().prints("misbehaving in task 0");
    assert!(!project.path("out").exists());
}

#[test]
fn interrupting_submit_cancels_the_job() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    let cluster = Cluster::start(&project, 1);
    let mut submit = cluster.start_client(&["submit", "job.toml"]);
    let id = submit.wait_for_stderr("Submitted job ");
    submit.signal(Signal::INT);
    submit.finish().exits(1);
    assert_eq!(cluster.heddle(&["status", &id, "--json"]).json()["state"], "killed");
}

#[test]
fn an_am_that_stays_away_ends_wait_with_advice() {
    let project = Project::sample("stock.pass", "");
    let cluster = Cluster::start(&project, 0);
    let id = cluster.detach(&[]);
    let start = |patience| {
        let mut wait = cluster.start_client(&["wait", &id, "--reconnect-timeout", patience]);
        wait.wait_for_stderr("Waiting for a worker");
        wait
    };
    let (hasty, patient, advice) = (start("0s"), start("1s"), format!("heddle wait {id}"));
    cluster.am.as_ref().unwrap().signal(Signal::TERM);
    assert!(!hasty.finish().exits(3).says(&advice).stderr.contains("Waiting up to"));
    patient.finish().exits(3).says("Waiting up to 1s").says(&cluster.address).says(&advice);
}

#[test]
fn a_failed_job_fails_submit_with_its_cause() {
    let project = Project::sample("testing.misbehave", "how = 'fatal', message = 'snapped'");
    let cluster = Cluster::start(&project, 1);
    let outcome = cluster.heddle(&["submit", "job.toml", "--json"]).exits(1).says("snapped");
    assert_eq!(outcome.json()["state"], "failed");
    cluster.heddle(&["submit", "job.toml", "--set", "output=-"]).exits(2).says("heddle run");
}

#[test]
fn an_unknown_job_fails_each_request() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    for command in ["status", "wait", "cancel", "logs", "events", "attempts", "restart", "delete"] {
        cluster.heddle(&[command, "0123456789abcdef"]).exits(1).says("H0102");
    }
}

#[test]
fn history_outlives_the_am_and_workers_may_start_before_it() {
    let project = Project::sample("stock.pass", "");
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let status = cluster.heddle(&["wait", &id, "--json"]).succeeds().json();
    let events = cluster.heddle(&["events", &id]).succeeds().stdout;

    for server in [cluster.workers.remove(0), cluster.am.take().unwrap()] {
        server.signal(Signal::TERM);
        server.finish().succeeds();
    }
    cluster.add_worker(&[]);
    cluster.start_am();
    assert_eq!(cluster.heddle(&["status", &id, "--json"]).succeeds().json(), status);
    assert_eq!(cluster.heddle(&["events", &id]).succeeds().stdout, events);
    cluster.heddle(&["submit", "job.toml", "--overwrite", "--no-sync"]).succeeds();
}

#[test]
fn an_am_that_does_not_answer_is_named_or_passed_over() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let silent = socket.local_addr().unwrap().to_string();
    cluster.heddle(&["jobs", "--am", &silent]).exits(3).says("H0401").says(&silent);
    cluster.heddle(&["jobs", "--am", &format!("{silent},{}", cluster.address)]).succeeds();
}

#[test]
fn identities_work_only_in_their_role_and_cluster() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    project.heddle(&["cluster", "init", "other"]).succeeds();
    let worker = |identity| {
        let args = ["worker", "--listen", "127.0.0.1:0", "--dir", "w", "--am", &cluster.address];
        project.heddle(&[&args[..], &["--identity", identity]].concat())
    };
    worker("_cluster/admin.pem").exits(2).says("worker.pem");
    worker("other/worker.pem").exits(1).says("another cluster");
    cluster.heddle(&["jobs", "--identity", "other/admin.pem"]).exits(1).says("another cluster");
    cluster.heddle(&["jobs", "--identity", "_cluster/worker.pem"]).exits(1).says("H0402");
}

#[test]
fn an_address_in_use_is_named() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    let args = ["am", "--identity", "_cluster/am.pem", "--store", "second"];
    let outcome = project.heddle(&[&args[..], &["--listen", &cluster.address]].concat());
    outcome.exits(1).says(&format!("cannot listen on {}", cluster.address));
}
