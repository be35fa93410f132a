//! Async processors. `testing.steps` does what each line says.

use crate::support::service::Service;
use crate::support::stream::tallies;
use crate::support::{Cluster, Project, Signal, wait_for};

/// One task of `testing.steps`. The arguments are the insides of tables.
fn job(config: &str, asynchrony: &str, lines: &str) -> Project {
    stream_job("", "", config, asynchrony, lines)
}

fn stream_job(top: &str, input: &str, config: &str, asynchrony: &str, lines: &str) -> Project {
    let project = Project::with_job(&format!(
        "{top}
        [vertex.work]
        processor = \"testing.steps\"
        config = {{ {config} }}
        async = {{ {asynchrony} }}
        parallelism = 1
        max_attempts = 1
        input = {{ path = 'data' {input} }}
        output.path = 'out'"
    ));
    project.file("data/a", lines);
    project
}

/// Follows its input, and commits only when it is asked to.
fn patient_stream(lines: &str) -> Project {
    stream_job("stream.interval = '1d'", ", follow = true", "", "ordered = false", lines)
}

#[test]
fn output_is_in_order_between_open_and_close_with_so_many_pending() {
    let lines: String = (0..200).map(|it| format!("{it}a sleep:{} {it}b\n", it * 7 % 11)).collect();
    let project = job("framed = true", "max_concurrency = 8", &lines);
    let run = project.run(&["--json"]).succeeds();
    let records = (0..200).flat_map(|it| [format!("{it}a"), format!("{it}b")]);
    let expected =
        Vec::from_iter(["open".into()].into_iter().chain(records).chain(["close".into()]));
    assert_eq!(project.output("out"), expected);
    assert_eq!(run.vertex("work")["metrics"]["accumulators"]["pending"]["max"], 8);
}

#[test]
fn unordered_output_leaves_as_records_complete() {
    let service = Service::start(None);
    let lines = "get:gather/3\nsecond\nget:x get:x\n";
    let config = format!("url = '{}'", service.url);
    let hosts = format!("http.hosts = ['{}']", service.url);
    let project = stream_job(&hosts, "", &config, "ordered = false, max_concurrency = 2", lines);
    project.run(&[]).succeeds();
    assert_eq!(project.output("out")[0], "second");
    assert_eq!(project.sorted_output("out"), ["<gather/3>", "<x>", "<x>", "second"]);
}

#[test]
fn windows_and_timers_run_alone_however_steady_the_input() {
    let lines = "sleep:5 timer:1 x\n".repeat(300);
    let project = stream_job("stream.interval = '20ms'", "", "", "window = '10ms'", &lines);
    let run = project.run(&["--json"]).succeeds();
    let output = project.output("out");
    let last = output.iter().rposition(|line| line == "x").unwrap();
    for (word, least) in [("x", 299), ("window", 2), ("timer", 2)] {
        assert!(output[..last].iter().filter(|line| *line == word).count() >= least, "{word}");
    }
    assert!(run.json()["stream"]["completed_checkpoints"].as_u64() > Some(1));
}

#[test]
fn a_window_runs_while_there_is_no_input() {
    let project =
        stream_job("stream.interval = '20ms'", ", follow = true", "", "window = '1ms'", "");
    let _run = project.start(&["run", "job.toml"]);
    wait_for("windows", || (project.committed("out").len() > 100).then_some(()));
}

#[test]
fn only_the_try_that_succeeds_counts_and_the_last_failure_names_the_record() {
    let policy = "retries = 2, backoff = '1ms', timeout = '2s'";
    let project = job("keyed = true", policy, "a count fail:2\nb count hang:1\nc count\n");
    let run = project.run(&["--json"]).succeeds().says("trying again: failing as asked");
    assert_eq!(project.output("out"), ["a", "1", "b", "2", "c", "3"]);
    assert_eq!(run.vertex("work")["metrics"]["counters"]["retries"], 3);

    let project = job("", policy, "a\nb fail:3\nc\n");
    project.run(&[]).exits(1).says("b fail:3").says("the last of 3 tries");
    assert_eq!(project.files("out"), [""; 0]);
    let run = job("", "retries = 0, timeout = '50ms'", "hang:1\n").run(&[]).exits(1);
    run.says("H0205: the record \"hang:1\" was not done within 50ms").says("async.timeout");
    let run = job("", "retries = 100", "fatal\n").run(&[]).exits(1).says("failing for good");
    assert!(!run.stderr.contains("trying again"));
}

#[test]
fn a_commit_that_is_asked_for_covers_the_records_before_it() {
    let project = patient_stream("sleep:300 slow\ncommit quick\n");
    let _run = project.start(&["run", "job.toml"]);
    assert_eq!(wait_for("a commit", || project.committed("out").pop()), "slow");
    assert_eq!(project.committed("out"), ["quick", "slow"]);
    project.append("data/a", "then commit\n");
    project.comes_to_hold("out", &["quick", "slow", "then"]);
}

#[test]
fn a_shutdown_suspends_a_stream_where_it_can_go_on_and_ends_a_batch_task() {
    let project = patient_stream("sleep:100 first\nshutdown second\n");
    project.run(&["--state", "state"]).succeeds().says("A plugin has stopped the job");
    assert_eq!(project.committed("out"), ["first", "second"]);
    project.append("data/a", "third shutdown\n");
    project.run(&["--state", "state"]).succeeds();
    assert_eq!(project.committed("out"), ["first", "second", "third"]);

    let project = patient_stream("only shutdown\n");
    project.run(&[]).succeeds();
    assert_eq!((project.committed("out"), project.files("out").len()), (vec!["only".into()], 1));

    let lines = "sleep:50 first\nshutdown second\n".to_owned() + &"later\n".repeat(100_000);
    let project = job("", "max_concurrency = 2", &lines);
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["first", "second", "later", "later"]);
}

#[test]
fn a_watermark_does_not_overtake_a_slow_record() {
    let project = Project::with_job(
        r#"
        stream.interval = "20ms"
        [vertex.work]
        processor = "testing.steps"
        async.ordered = false
        parallelism = 1
        input = { path = "data", follow = true }
        [vertex.count]
        processor = "testing.windows"
        config.size = 10
        from.work.route = "hash"
        output.path = "out"
        "#,
    );
    project.file("data/a", "at:1\nsleep:300 at:2\nat:15\nat:25\n");
    let _run = project.start(&["run", "job.toml"]);
    project.comes_to_hold("out", &["k\t0\t10\t2", "k\t10\t20\t1"]);
}

#[test]
fn an_async_stream_with_state_stays_exact_through_kills_and_an_outage_of_its_service() {
    let service = Service::start(None);
    let project = Project::with_job(&format!(
        r#"
        stream.interval = "50ms"
        http.hosts = ["{url}"]
        [vertex.read]
        processor = "testing.first_word"
        parallelism = 2
        input = {{ path = "data", follow = true, discover_every = "20ms" }}
        [vertex.work]
        processor = "testing.steps"
        config = {{ url = "{url}", keyed = true }}
        async = {{ ordered = false, retries = 100000, backoff = "5ms", max_backoff = "50ms" }}
        parallelism = 4
        from.read.route = "hash"
        outputs.output.path = "out"
        "#,
        url = service.url
    ));
    let lines = |numbers: std::ops::Range<u64>| -> String {
        numbers.map(|it| format!("k{} count get:x\n", it % 7)).collect()
    };
    let counted = |count| {
        let counts =
            || Vec::from_iter(project.committed("out").into_iter().filter(|it| !it.ends_with('>')));
        assert_eq!(
            wait_for("the counts", || Some(counts()).filter(|it| it.len() >= count)),
            tallies(0..count as u64)
        );
        assert_eq!(project.committed("out").len(), 2 * count);
    };
    let midway =
        |count| wait_for("requests", || (service.seen().requests.len() > count).then_some(()));
    project.file("data/a", lines(0..700));
    let mut cluster = Cluster::start_with(&project, 2, &["--heartbeat-timeout", "2s"]);
    let id = cluster.detach(&[]);
    midway(200);
    cluster.workers.remove(0).signal(Signal::KILL);
    cluster.add_worker(&["--slots", "2"]);
    counted(700);

    let before = service.seen().requests.len();
    project.file("data/b", lines(700..1400));
    midway(before + 200);
    cluster.am = None;
    cluster.start_am();
    counted(1400);

    service.set_down(true);
    project.append("data/a", &lines(1400..1500));
    cluster.wait_for_log(&id, "trying again");
    service.set_down(false);
    counted(1500);
}
