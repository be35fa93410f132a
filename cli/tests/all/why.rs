//! `heddle why` names the right cause.

use crate::support::stream::{TALLY, events};
use crate::support::{Cluster, Project, Signal, wait_for};
use serde_json::Value;

/// Gives its text.
#[track_caller]
fn comes_to_find(cluster: &Cluster, id: &str, kind: &str, vertex: Option<&str>) -> String {
    wait_for(&format!("a finding of `{kind}`"), || {
        let why = cluster.heddle(&["why", id, "--json"]).succeeds().json();
        let is_it = |it: &&Value| it["kind"] == kind && it["vertex"].as_str() == vertex;
        Some(why["findings"].as_array()?.iter().find(is_it)?["text"].as_str()?.to_owned())
    })
}

#[test]
fn a_job_waits_for_a_worker_for_a_slot_or_for_its_quota() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_tenant("acme", &["--read", "data", "--write", "acme", "--slots", "1"]);
    let detach = |cluster: &Cluster, output: &str| {
        let submit = ["submit", "job.toml", "--detach", "--set", &format!("output=acme/{output}")];
        cluster.heddle_as("acme", &submit).succeeds().stdout.trim().to_owned()
    };
    let first = detach(&cluster, "first");
    assert!(comes_to_find(&cluster, &first, "slots", None).contains("a worker to join"));
    cluster.add_worker(&["--slots", "2"]);
    cluster.wait_for_log(&first, "misbehaving");
    let second = detach(&cluster, "second");
    assert!(comes_to_find(&cluster, &second, "quota", None).contains("`slots` quota"));
    cluster.wait_for_log(&cluster.detach(&[]), "misbehaving");
    let crowded = cluster.detach(&["--set", "output=other"]);
    assert!(
        comes_to_find(&cluster, &crowded, "slots", None)
            .contains("2 of the workers' 2 slots are busy")
    );
}

#[test]
fn the_slots_of_drained_workers_and_of_another_pool_are_not_counted_as_free() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    let mut cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--dedicated"]);
    cluster
        .heddle(&["tenant", "issue", "acme", "--cluster", "_cluster", "--role", "worker"])
        .succeeds();
    let identity = ["worker", "--identity", "_cluster/acme.worker.pem", "--dir", "_cluster/own"];
    let _dedicated = project
        .start(&[&identity[..], &["--am", &cluster.address, "--listen", "127.0.0.1:0"]].concat());
    cluster.wait_for_workers(2);
    cluster.heddle(&["drain", "w1"]).succeeds();
    cluster.add_worker(&["--slots", "1"]);
    cluster.wait_for_log(&cluster.detach(&[]), "misbehaving");
    let crowded = cluster.detach(&["--set", "output=other"]);
    let text = comes_to_find(&cluster, &crowded, "slots", None);
    assert!(
        text.contains("1 of the workers' 1 slots are busy, and another worker is drain"),
        "{text}"
    );
}

#[test]
fn the_task_with_the_hot_key_is_skewed_and_even_keys_are_not() {
    for (keys, is_skewed) in [(1, true), (10_000, false)] {
        let project = Project::with_job(&format!(
            "[vertex.make]\nprocessor = \"testing.generate\"\nconfig.keys = {keys}
            input = {{ initializer = 'testing.generate', config = {{ records = 5000, tasks = 2 }} }}
            [vertex.take]\nprocessor = 'stock.pass'\nparallelism = 4\nfrom.make.route = 'hash'\noutput.path = 'out'"
        ));
        let cluster = Cluster::start(&project, 1);
        let id = cluster.detach(&[]);
        cluster.heddle(&["wait", &id]).succeeds();
        let why = cluster.heddle(&["why", &id]).succeeds().stdout;
        assert_eq!(
            why.contains("is skewed: it got 10,000 records, and the others 0"),
            is_skewed,
            "{why}"
        );
        assert_eq!(why.contains("skewed"), is_skewed, "{why}");
    }
}

#[test]
fn a_slow_sink_is_the_bottleneck_and_not_the_vertices_that_it_holds_up() {
    let project = Project::with_job(
        "[stream]\ninterval = '100ms'
        [vertex.read]\nprocessor = \"testing.numbers\"\nconfig.keys = 100\nparallelism = 1
        input = { initializer = 'testing.numbers', config.splits = 1 }
        [vertex.middle]\nprocessor = 'stock.pass'\nparallelism = 1\nfrom.read.route = 'hash'
        [vertex.sink]\nprocessor = 'testing.burn'\nconfig.rounds = 20000\nparallelism = 1
        from.middle.route = 'hash'\noutput.path = 'out'",
    );
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    wait_for("back pressure", || {
        comes_to_find(&cluster, &id, "cpu", Some("sink"))
            .contains("holds `middle` up")
            .then_some(())
    });
}

#[test]
fn an_idle_split_holds_the_watermark_and_a_quiet_job_waits_for_input() {
    let project = Project::tally(0..50);
    project.job(&TALLY.replace("follow = true", "follow = true, idle_after = '1h'"));
    project.file("data/quiet", events(0..1));
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let text = comes_to_find(&cluster, &id, "watermark", Some("read"));
    assert!(text.contains("data/quiet") && text.contains("has had no record for"), "{text}");
    wait_for("an idle job", || {
        cluster.heddle(&["why", &id]).stdout.contains("It waits for input").then_some(())
    });
}

#[test]
fn a_task_that_does_not_answer_holds_the_checkpoint() {
    let project = Project::tally(0..5);
    project.job(
        &TALLY
            .replace(
                "\"testing.tally\"",
                "\"testing.misbehave\"\nconfig = { how = 'sleep', task = 1, line = 'stop' }",
            )
            .replace("testing.stamp", "stock.pass")
            .replace("\"hash\"", "'broadcast'"),
    );
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.pass_a_checkpoint(&id);
    project.append("data/a", "stop\n");
    assert!(comes_to_find(&cluster, &id, "checkpoint", Some("tally")).contains("for task tally/1"));
}

#[test]
fn a_lost_worker_is_named_and_a_transition_is_traced_to_its_root() {
    let project = Project::sample("testing.misbehave", "how = 'sleep', attempts = 1");
    let mut cluster = Cluster::start_with(&project, 1, &["--heartbeat-timeout", "2s"]);
    let id = cluster.detach(&[]);
    cluster.wait_for_log(&id, "misbehaving");
    cluster.workers[0].signal(Signal::KILL);
    assert!(comes_to_find(&cluster, &id, "lost-worker", None).starts_with("Worker w1 was lost"));
    cluster.add_worker(&[]);
    cluster.heddle(&["wait", &id]).succeeds();
    cluster.heddle(&["why", &id]).succeeds().prints("Worker w1 was lost").prints("-> succeeded");

    let events = cluster.heddle(&["events", &id, "--json"]).json_lines();
    let retry =
        events.iter().find(|it| it["entity"] == "attempt work/0.1").unwrap()["id"].to_string();
    let why = cluster.heddle(&["why", &id, &retry, "--json"]).succeeds().json();
    let chain = why["chain"].as_array().unwrap();
    assert_eq!(
        (&chain[0]["event"], chain[chain.len() - 1]["id"].to_string()),
        (&"worker-lost".into(), retry)
    );
    assert!(
        chain[0]["cause"].is_null()
            && chain.windows(2).all(|pair| pair[1]["cause"] == pair[0]["id"])
    );
    cluster.heddle(&["why", &id, "999999"]).exits(1).says("no transition #999999");
}

#[test]
fn the_plan_is_printed_for_graphviz_with_paths_as_text() {
    let project = Project::sample("stock.pass", "");
    let dot =
        project.heddle(&["check", "job.toml", "--dot", "--set", r#"output=a"b\N"#]).succeeds();
    dot.prints("v0 [label=\"work\\nstock.pass\"];")
        .prints(r#"/a\"b\\N", shape=plaintext];"#)
        .prints("v0 -> out0;");
}
