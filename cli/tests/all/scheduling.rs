//! The job file's settings about scheduling and failure, at work.

use crate::support::{Cluster, Project, one_vertex_job};
use serde_json::{Value, json};

/// A job of one task, with no input or output, that holds its slot for good.
const BLOCKER: &str = r#"
[vertex.block]
processor = "testing.misbehave"
config = { how = "sleep", when = "open" }
parallelism = 1
"#;
const IDLE: &str = "vertex.idle = { processor = 'stock.pass', parallelism = 3 }";

/// [`Project::sample`] with `testing.misbehave`, below some settings for the whole job.
fn misbehaving(settings: &str, config: &str) -> Project {
    let project = Project::sample("stock.pass", "");
    project.job(&format!("{settings}\n{}", one_vertex_job("testing.misbehave", config)));
    project
}

/// A cluster whose only slot is taken, and the job that has it.
fn full_cluster(project: &Project) -> (Cluster<'_>, String) {
    let mut cluster = Cluster::start(project.job(BLOCKER), 0);
    cluster.add_worker(&["--slots", "1"]);
    let blocker = cluster.detach(&[]);
    cluster.wait_for_log(&blocker, "misbehaving");
    (cluster, blocker)
}

fn entered(attempt: &Value, state: &str) -> u64 {
    attempt["entered_at_ms"][state].as_u64().unwrap_or_else(|| panic!("{attempt}"))
}

#[test]
fn a_free_slot_goes_to_the_job_with_the_highest_priority() {
    let project = Project::new();
    let (cluster, blocker) = full_cluster(&project);
    project.job(&format!("priority = 1\n{IDLE}"));
    let flags: [&[_]; 3] = [&["--priority", "-3"], &[], &["--priority", "8"]];
    let [low, middle, high] = flags.map(|flags| cluster.detach(flags));
    cluster.heddle(&["status", &low]).succeeds().prints("Priority: -3").prints("slot");

    cluster.heddle(&["cancel", &blocker]).succeeds();
    let starts = [high, middle, low].map(|id| {
        cluster.heddle(&["wait", &id]).succeeds();
        let mut starts =
            Vec::from_iter(cluster.attempts(&id).iter().map(|it| entered(it, "running")));
        starts.sort_unstable();
        starts
    });
    assert!(starts.concat().is_sorted(), "{starts:?}");
}

#[test]
fn a_job_that_gets_no_slot_in_time_fails() {
    let project = Project::new();
    let (cluster, _) = full_cluster(&project);
    project.job(&format!("slot_timeout = '300ms'\n{IDLE}"));
    cluster.heddle(&["submit", "job.toml"]).exits(1).says("H0107").says("slot_timeout");
}

#[test]
fn restart_runs_every_task_again_and_commits_once() {
    let project = Project::with_job(
        r#"
        vertex.read = { processor = "stock.pass", input.path = "data" }
        [vertex.hold]
        processor = "testing.misbehave"
        config = { how = "sleep", when = "close", attempts = 1 }
        from.read.route = "forward"
        output.path = "out"
        "#,
    );
    let cluster = Cluster::start(project.file("data", "warp\nweft\n"), 1);
    let id = cluster.detach(&[]);
    cluster.wait_for_log(&id, "misbehaving");
    cluster.heddle(&["restart", &id]).succeeds().prints(&id);
    assert_eq!(cluster.heddle(&["wait", &id, "--json"]).succeeds().json()["version"], 1);
    assert_eq!(project.output("out"), ["warp", "weft"]);
    cluster.heddle(&["attempts", &id]).prints("read/0.1  succeeded").prints("hold/0.0  killed");
    cluster.heddle(&["restart", &id]).exits(1).says("H0103");
}

#[test]
fn global_failover_runs_finished_tasks_again_and_local_does_not() {
    for (failover, runs) in [("local", 1), ("global", 2)] {
        let project = Project::with_job(&format!(
            r#"failover = "{failover}"
            vertex.read = {{ processor = "testing.chatter", input.path = "data" }}
            [vertex.flaky]
            processor = "testing.misbehave"
            config = {{ how = "error", when = "close", attempts = 1 }}
            from.read.route = "forward"
            output.path = "out""#
        ));
        let outcome = project.file("data", "warp\n").run(&[]).succeeds();
        assert_eq!(outcome.stderr.matches("info: hello").count(), runs, "{}", outcome.stderr);
        assert_eq!(project.output("out"), ["warp"]);
    }
}

#[test]
fn a_restart_strategy_ends_the_job_at_the_failure_past_its_limit() {
    for strategy in ["'fixed-delay'", "'failure-rate', interval = '1h'"] {
        let restart = format!("restart = {{ strategy = {strategy}, restarts = 2, delay = '1ms' }}");
        let survivor = misbehaving(&restart, "how = 'error', attempts = 2");
        survivor.run(&[]).succeeds().prints("Restarts: 2");
        let outcome = misbehaving(&restart, "how = 'error', attempts = 3").run(&["--json"]);
        assert_eq!(outcome.exits(1).says("as asked").vertex("work")["failed_attempts"], 3);
    }
}

#[test]
fn an_exponential_strategy_waits_longer_after_each_failure() {
    let restart =
        "restart = { strategy = 'exponential', initial = '100ms', factor = 3, jitter = 0 }";
    let project = misbehaving(restart, "how = 'error', attempts = 2");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.heddle(&["wait", &id]).succeeds();
    let attempts = cluster.attempts(&id);
    let pause =
        |at: usize| entered(&attempts[at + 1], "running") - entered(&attempts[at], "failed");
    assert!(pause(0) >= 100 && pause(1) >= 300, "{attempts:#?}");
}

#[test]
fn a_job_that_spends_its_budget_shows_each_distinct_cause() {
    let project = Project::with_job(
        r#"
        [vertex.flaky]
        processor = "testing.misbehave"
        config = { how = "panic", message = "snapped", attempts = 1 }
        input.path = "data"
        [vertex.broken]
        processor = "testing.misbehave"
        config = { how = "error", message = "tangled" }
        from.flaky.route = "forward"
        max_attempts = 3
        "#,
    );
    let outcome = project.file("data", "warp\n").run(&[]).exits(1).says("tangled");
    outcome.prints("1 attempt failed with H0203").prints("snapped").prints("3 attempts failed");
    let job = project.run(&["--json"]).exits(1).json();
    let causes = job["causes"].as_array().unwrap().iter();
    let causes = causes.map(|cause| json!([cause["failure"]["code"], cause["attempts"]]));
    assert_eq!(Value::from_iter(causes), json!([["H0203", 1], ["H0202", 3]]));
}

#[test]
fn an_attempt_that_stalls_fails_and_runs_again() {
    let project = Project::sample("stock.pass", "");
    let job = one_vertex_job("testing.misbehave", "how = 'sleep', attempts = 1");
    project.job(&format!("{job}stall_timeout = '3s'")).run(&[]).succeeds().prints("H0108");
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
}

#[test]
fn task_bytes_shrinks_a_vertex_to_fit_its_input() {
    for (task_bytes, tasks) in [("1GiB", 1..=1), ("16KiB", 2..=6), ("1", 12..=12)] {
        for route in ["hash", "range"] {
            let project = Project::with_job(&format!(
                r#"
                [vertex.make]
                processor = "testing.generate"
                input = {{ initializer = "testing.generate", config = {{ tasks = 4, records = 1000 }} }}
                config = {{ keys = 100 }}
                [vertex.count]
                processor = "stock.count"
                parallelism = 12
                task_bytes = "{task_bytes}"
                from.make.route = "{route}"
                output.path = "out"
                "#
            ));
            let vertex = project.run(&["--json", "--no-sync"]).succeeds().vertex("count");
            assert!(tasks.contains(&vertex["parallelism"].as_u64().unwrap()), "{route}: {vertex}");
            let count = |line: &String| line.split_once('\t').unwrap().1.parse::<u32>().unwrap();
            let output = project.output("out");
            assert_eq!((output.len(), output.iter().map(count).sum()), (100, 4_000), "{route}");
        }
    }
}

#[test]
fn a_straggler_is_overtaken_by_a_copy_on_another_worker() {
    let project = Project::with_job(
        r#"
        speculation = true
        [vertex.make]
        processor = "testing.generate"
        input = { initializer = "testing.generate", config = { tasks = 6, records = 10 } }
        [vertex.work]
        processor = "testing.misbehave"
        config = { how = "sleep", task = 2, attempts = 1 }
        from.make.route = "forward"
        output.path = "out"
        "#,
    );
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    cluster.heddle(&["wait", &id]).succeeds().prints("(speculative attempts)");
    assert_eq!(project.output("out").len(), 60);
    let mut attempts = cluster.attempts(&id);
    attempts.retain(|attempt| attempt["vertex"] == "work" && attempt["task"] == 2);
    let [straggler, copy] = &attempts[..] else { panic!("{attempts:#?}") };
    assert_eq!((&straggler["state"], &copy["speculative"]), (&json!("killed"), &json!(true)));
    assert_ne!(straggler["worker"], copy["worker"]);
    cluster.heddle(&["attempts", &id]).succeeds().prints("speculative");
}

#[test]
fn a_worker_on_which_an_attempt_failed_is_blacklisted_and_avoided() {
    let project = Project::with_job(
        r#"
        blacklist.failures = 1
        [vertex.flaky]
        processor = "testing.misbehave"
        config = { how = "error", when = "open", attempts = 1 }
        parallelism = 1
        [vertex.later]
        processor = "stock.pass"
        parallelism = 8
        from.flaky.route = "hash"
        "#,
    );
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    let ended = cluster.heddle(&["wait", &id]).succeeds();
    let attempts = cluster.attempts(&id);
    let (failed, others) = attempts.split_first().unwrap();
    assert_eq!((&failed["state"], others.len()), (&json!("failed"), 9));
    assert!(others.iter().all(|it| it["worker"] != failed["worker"]), "{attempts:#?}");
    ended.prints(&format!("Blacklisted workers: w{}", failed["worker"]));
}

#[test]
fn a_blacklist_that_holds_every_worker_is_ignored() {
    let project = misbehaving("blacklist.failures = 1", "how = 'error', attempts = 2");
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
}
