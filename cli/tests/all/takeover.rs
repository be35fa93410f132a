//! Clients and jobs across a change of AM.

use crate::support::{Cluster, Project, Signal, wait_for};
use heddle_net::{Endpoint, Identity};
use heddle_proto::client::{Request, Response};
use heddle_proto::{JobId, PROTOCOL_VERSION};
use std::collections::BTreeSet;

/// `make` finishes. The first attempt of `hold` reads all that it made, and then never ends.
const HELD: &str = r#"
[vertex.make]
processor = "testing.generate"
input = { initializer = "testing.generate", config = { tasks = 3, records = 100 } }

[vertex.hold]
processor = "testing.misbehave"
config = { how = "sleep", when = "close", attempts = 1 }
parallelism = 1
from.make = { route = "hash" }
output = { path = "out" }
"#;
const HOLDING: &str = "misbehaving in task 0, attempt 0";

/// Returns once all that the job has done so far is in the store.
fn wait_until_held(project: &Project, cluster: &Cluster, id: &str) {
    cluster.wait_for_log(id, HOLDING);
    // A submission is answered only when it, and so all before it, is durable.
    project.file("idle.toml", "vertex.idle = { processor = 'stock.pass', parallelism = 1 }");
    cluster.heddle(&["submit", "idle.toml", "--detach"]).succeeds();
}

#[track_caller]
fn assert_only_hold_ran_again(project: &Project, cluster: &Cluster, id: &str) {
    let numbers = project.output("out").into_iter();
    let mut numbers: Vec<u32> =
        numbers.map(|line| line.split_once('\t').unwrap().1.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..300));
    let attempts = cluster.attempts(id);
    // Reruns that were queued while the worker was away never start.
    let started = attempts.iter().filter(|it| !it["entered_at_ms"]["running"].is_null());
    let of_make: Vec<_> = started.filter(|it| it["vertex"] == "make").collect();
    assert_eq!(of_make.len(), 3, "{attempts:#?}");
    assert!(of_make.iter().all(|it| it["attempt"] == 0), "{attempts:#?}");
}

#[track_caller]
fn assert_no_line_repeats(log: &str) {
    assert_eq!(BTreeSet::from_iter(log.lines()).len(), log.lines().count(), "{log}");
    assert_eq!(log.matches(HOLDING).count(), 1, "{log}");
}

#[test]
fn a_standby_takes_over_under_a_waiting_submit_and_keeps_finished_work() {
    let project = Project::with_job(HELD);
    let mut cluster = Cluster::start(&project, 0);
    let (_standby, address) = cluster.start_standby();
    (0..2).for_each(|_| cluster.add_worker(&["--slots", "2"]));
    let mut submit = cluster.start_client(&["submit", "job.toml", "--json"]);
    let id = submit.wait_for_stderr("Submitted job ");
    let logs = cluster.start_client(&["logs", &id, "--follow"]);
    wait_until_held(&project, &cluster, &id);
    wait_for("the log to be followed", || logs.stdout().contains(HOLDING).then_some(()));

    cluster.am.take().unwrap().signal(Signal::KILL);
    // This one starts while no AM leads.
    let wait = cluster.start_client(&["wait", &id]);
    let submitted = submit.finish().succeeds().says("Lost the AM");
    assert_eq!(submitted.says(&format!("Reconnected to the AM at {address}")).json()["id"], id);
    wait.finish().succeeds();
    assert_no_line_repeats(&logs.finish().succeeds().stdout);
    assert_only_hold_ran_again(&project, &cluster, &id);
}

#[test]
fn wait_rides_through_a_restart_of_the_am() {
    for signal in [Signal::KILL, Signal::TERM] {
        let project = Project::with_job(HELD);
        let mut cluster = Cluster::start(&project, 1);
        let id = cluster.detach(&[]);
        let mut wait = cluster.start_client(&["wait", &id]);
        wait.wait_for_stderr("hold: ");
        wait_until_held(&project, &cluster, &id);

        let am = cluster.am.take().unwrap();
        am.signal(signal);
        am.finish();
        cluster.start_am();
        wait.finish().succeeds().says("Lost the AM").says("Reconnected").prints("succeeded");
        assert_only_hold_ran_again(&project, &cluster, &id);
    }
}

#[test]
fn a_log_is_not_repeated_when_the_same_am_comes_back() {
    let project = Project::with_job(HELD);
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let mut logs = cluster.start_client(&["logs", &id, "--follow"]);
    wait_for("the log to be followed", || logs.stdout().contains(HOLDING).then_some(()));

    cluster.am.as_ref().unwrap().signal(Signal::STOP);
    logs.wait_for_stderr("Lost the AM");
    cluster.am.as_ref().unwrap().signal(Signal::CONT);
    assert_no_line_repeats(&logs.finish().succeeds().says("Reconnected").stdout);
}

#[test]
fn an_interrupt_while_the_am_is_away_cancels_the_job_once_it_is_back() {
    let project = Project::with_job(HELD);
    let mut cluster = Cluster::start(&project, 0);
    let mut submit = cluster.start_client(&["submit", "job.toml", "--json"]);
    let id = submit.wait_for_stderr("Submitted job ");
    let am = cluster.am.take().unwrap();
    am.signal(Signal::TERM);
    am.finish().succeeds();
    submit.wait_for_stderr("Lost the AM");
    submit.signal(Signal::INT);
    submit.wait_for_stderr("Cancelling the job");
    cluster.start_am();
    wait_for("the cancel", || {
        let job = cluster.heddle(&["status", &id, "--json"]).succeeds().json();
        matches!(job["state"].as_str(), Some("stopping" | "killed")).then_some(())
    });
    // The abort of the output would otherwise wait long for one.
    cluster.add_worker(&[]);
    assert_eq!(submit.finish().exits(1).json()["state"], "killed");
}

#[test]
fn a_standby_is_passed_over_or_named() {
    let project = Project::new();
    let mut cluster = Cluster::start(&project, 0);
    let (_standby, address) = cluster.start_standby();
    cluster.heddle(&["jobs"]).succeeds();
    let alone = cluster.heddle(&["jobs", "--am", &address]).exits(3).says("H0406");
    alone.says(&format!("{address} is a standby")).says("every AM");
}

/// Serves one connection as an AM would, up to a submission, which it answers with `answer` if any.
async fn take_submission(endpoint: &Endpoint, answer: Option<JobId>) -> u128 {
    let connection = endpoint.accept().await.unwrap().establish(PROTOCOL_VERSION).await.unwrap();
    loop {
        let (mut sender, mut receiver) = connection.accept().await.unwrap();
        match receiver.recv().await.unwrap().unwrap() {
            Request::Probe => sender.send(&Response::Done).await.unwrap(),
            Request::FindBlobs(_) => sender.send(&Response::MissingBlobs(vec![])).await.unwrap(),
            Request::Submit { token, .. } => {
                if let Some(job) = answer {
                    sender.send(&Response::Submitted(job)).await.unwrap();
                    connection.closed().await;
                }
                connection.close();
                return token;
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_submission_that_got_no_answer_is_sent_again_with_the_same_token() {
    let project = Project::sample("stock.pass", "");
    project.heddle(&["cluster", "init", "keys"]).succeeds();
    let identity = Identity::load(project.path("keys/am.pem")).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let endpoint = Endpoint::listen(&identity, "127.0.0.1:0".parse().unwrap()).unwrap();
    let (address, job) = (endpoint.local_addr().to_string(), JobId(7));
    let tokens = runtime.spawn(async move {
        [take_submission(&endpoint, None).await, take_submission(&endpoint, Some(job)).await]
    });

    let args = ["submit", ".", "--detach", "--identity", "keys/admin.pem", "--am", &address];
    project.heddle(&args).succeeds().says("Lost the AM").prints(&job.to_string());
    let [first, second] = runtime.block_on(tokens).unwrap();
    assert_eq!(first, second);
}

#[test]
fn a_frozen_am_wakes_after_a_takeover_and_exits_without_writing() {
    let project = Project::with_job(HELD);
    let mut cluster = Cluster::start_with(&project, 0, &["--heartbeat-timeout", "3s"]);
    let (mut standby, _) = cluster.start_standby();
    cluster.add_worker(&["--slots", "2"]);
    let id = cluster.detach(&[]);
    wait_until_held(&project, &cluster, &id);

    let frozen = cluster.am.take().unwrap();
    frozen.signal(Signal::STOP);
    standby.wait_for_stderr("AM leading");
    cluster.heddle(&["wait", &id]).succeeds();
    assert_only_hold_ran_again(&project, &cluster, &id);
    standby.signal(Signal::TERM);
    standby.finish().succeeds();

    // A name with `#` is a write under way, which the frozen AM may have been in the middle of.
    let segments = || {
        let files = project.files("_cluster/store/journal").into_iter();
        Vec::from_iter(files.filter(|name| !name.contains('#')))
    };
    let journal = segments();
    frozen.signal(Signal::CONT);
    frozen.finish().exits(1).says("another AM has taken over");
    assert_eq!(segments(), journal);
}

#[test]
fn a_store_that_is_away_delays_a_job_and_loses_none_of_it() {
    let project = Project::with_job(HELD);
    let mut cluster = Cluster::start(&project, 1);
    let mut submit = cluster.start_client(&["submit", "job.toml"]);
    let id = submit.wait_for_stderr("Submitted job ");
    wait_until_held(&project, &cluster, &id);

    let (store, away) = (project.path("_cluster/store"), project.path("_cluster/away"));
    std::fs::rename(&store, &away).unwrap();
    cluster.am.as_mut().unwrap().wait_for_stderr("the store is away");
    submit.wait_for_stderr("Lost the AM");
    cluster.workers[0].wait_for_stderr("lost the AM");
    // A write that was under way may have made the folder again.
    let _ = std::fs::remove_dir_all(&store);
    std::fs::rename(&away, &store).unwrap();
    submit.finish().succeeds();
    assert_only_hold_ran_again(&project, &cluster, &id);
}

#[test]
fn a_damaged_or_missing_journal_stops_the_am_with_the_name_of_the_file() {
    let project = Project::sample("stock.pass", "");
    let mut cluster = Cluster::start(&project, 0);
    cluster.detach(&[]);
    let am = cluster.am.take().unwrap();
    am.signal(Signal::TERM);
    am.finish().succeeds();

    let segment = "_cluster/store/journal/00000000000000000002";
    let before = project.file(segment, "moths").files("_cluster/store");
    let args = ["am", "--identity", "_cluster/am.pem", "--listen", "127.0.0.1:0"];
    let outcome = project.heddle(&[&args[..], &["--store", "_cluster/store"]].concat());
    outcome.exits(1).says(segment).says("it is damaged");
    assert_eq!(project.files("_cluster/store"), before);

    std::fs::remove_dir_all(project.path("_cluster/store/journal")).unwrap();
    let outcome = project.heddle(&[&args[..], &["--store", "_cluster/store"]].concat());
    outcome.exits(1).says("store/journal is missing");
}
