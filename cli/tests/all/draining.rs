//! Planned moves: a worker that joins, is drained, or gets SIGTERM.

use crate::support::stream::{events, tallies};
use crate::support::{Cluster, Project, Signal, wait_for};

#[test]
fn tasks_spread_to_a_worker_that_joins_and_leave_one_that_drains() {
    let project = Project::tally(0..500);
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &tallies(0..500));
    let mut draining = cluster.start_client(&["drain", "w1"]);
    draining.wait_for_stderr("no other has room");
    cluster.heddle(&["drain", "w1", "--undo"]).succeeds().prints("serving");
    drop(draining);

    cluster.add_worker(&["--slots", "2"]);
    let comes_to = |homes: [u64; 2]| {
        wait_for("a move", || {
            let mut found = cluster.homes(&id, "tally", 2);
            found.sort_unstable();
            (found == homes).then_some(())
        });
    };
    comes_to([1, 2]);
    project.append("data/a", &events(500..20_000));
    cluster.heddle(&["drain", "w1"]).succeeds().prints("drained");
    assert_eq!(cluster.homes(&id, "tally", 2), [2, 2]);
    cluster.heddle(&["drain", "w1", "--undo"]).succeeds();
    comes_to([1, 2]);
    project.comes_to_hold("out", &tallies(0..20_000));
    let attempts = cluster.attempts(&id).len();
    cluster.pass_a_checkpoint(&id);
    assert_eq!(
        (cluster.attempts(&id).len(), &cluster.status(&id)["restarts"]),
        (attempts, &0.into())
    );
    cluster.heddle(&["drain", "w9"]).exits(1).says("no worker `w9`");
}

#[test]
fn a_rolling_restart_of_every_worker_and_the_am_under_load_is_exact() {
    let project = Project::tally(0..0);
    let mut cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&["--set", "standbys=1"]);
    for (number, from) in [(0, 0), (1, 10_000)] {
        cluster.pass_a_checkpoint(&id);
        project.append("data/a", &events(from..from + 10_000));
        let worker = cluster.workers.remove(0);
        worker.signal(Signal::TERM);
        assert!(!worker.finish().succeeds().stderr.contains("before all its work has moved"));
        cluster.restart_worker(number, &["--slots", "2"]);
        cluster.wait_for_workers(2);
    }
    assert!(cluster.attempts(&id).iter().all(|it| it["reason"] != "its worker was lost"));
    project.append("data/a", &events(20_000..30_000));
    let am = cluster.am.take().unwrap();
    am.signal(Signal::TERM);
    am.finish().succeeds();
    cluster.start_am();
    project.comes_to_hold("out", &tallies(0..30_000));
}

#[test]
fn a_worker_that_gets_sigterm_finishes_its_batch_task_and_waits_until_that_is_read() {
    let project = Project::with_job(
        r#"
        [vertex.slow]
        processor = "testing.misbehave"
        config = { how = "sleep", millis = 1000, when = "close" }
        input.path = "data"
        [vertex.write]
        processor = "stock.pass"
        parallelism = 1
        from.slow.route = "hash"
        output.path = "out""#,
    );
    project.file("data/a", "warp\nweft\n");
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.wait_for_log(&id, "misbehaving");
    let worker = cluster.workers.remove(0);
    worker.signal(Signal::TERM);
    cluster.add_worker(&["--slots", "2"]);
    worker.finish().succeeds();
    cluster.heddle(&["wait", &id]).succeeds();
    assert_eq!(project.sorted_output("out"), ["warp", "weft"]);
    assert_eq!(cluster.attempts(&id).len(), 2);
}
