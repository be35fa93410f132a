//! Watermarks, windows, timers and late records.

use crate::support::{Cluster, Project, wait_for};

/// Sums the numbers of `TIME KEY NUMBER` in windows, and sends late records to `late`.
fn windows(config: &str, input: &str) -> Project {
    Project::with_job(&format!(
        r#"
        stream = {{ interval = "50ms" }}

        [vertex.read]
        processor = "testing.stamp"
        parallelism = 2
        input = {{ path = "data", {input} }}

        [vertex.sum]
        processor = "testing.windows"
        config = {{ {config} }}
        parallelism = 2
        from.read = {{ route = "hash" }}
        outputs = {{ sums = {{ path = "out" }}, late = {{ path = "late" }} }}
        "#
    ))
}

#[test]
fn each_kind_of_window_sums_what_falls_in_it() {
    let cases: [(_, &[_]); 3] = [
        ("size = 10", &["a\t-10\t0\t1", "a\t0\t10\t2", "a\t10\t20\t4", "a\t30\t40\t8"]),
        (
            "size = 20, every = 10",
            &[
                "a\t-10\t10\t3",
                "a\t-20\t0\t1",
                "a\t0\t20\t6",
                "a\t10\t30\t4",
                "a\t20\t40\t8",
                "a\t30\t50\t8",
            ],
        ),
        ("size = 10, sessions = true", &["a\t-1\t20\t7", "a\t35\t45\t8"]),
    ];
    for (config, expected) in cases {
        let project = windows(config, "max_delay = '1s'");
        project.file("data/a", "10 a 4\n-1 a 1\n35 a 8\n").file("data/b", "5 a 2\n");
        project.run(&[]).succeeds();
        assert_eq!(project.sorted_output("out"), expected, "{config}");
    }
}

#[test]
fn a_split_that_is_not_yet_read_holds_the_watermark_back() {
    let project = windows("size = 10", "");
    for file in 0..40 {
        project.file(&format!("data/{file:02}"), format!("{} a 1\n", 4_000 - 100 * file));
    }
    project.run(&[]).succeeds();
    assert_eq!((project.output("out").len(), project.output("late").len()), (40, 0));
}

#[test]
fn a_late_record_is_counted_and_goes_to_its_own_output() {
    let project = windows("size = 10", "follow = true, max_delay = '5ms', idle_after = '100ms'");
    project.file("data/a", "1 a 1\n14 a 2\n");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.pass_a_checkpoint(&id);
    project.append("data/a", "9 a 4\n15 a 8\n");
    project.comes_to_hold("out", &["a\t0\t10\t5"]);
    cluster.heddle(&["restart", &id]).succeeds();
    project.append("data/a", "3 a 16\n");
    project.comes_to_hold("late", &["a\t16"]);
    let status = cluster.heddle(&["suspend", &id, "--json"]).succeeds();
    assert_eq!(status.vertex("sum")["metrics"]["counters"]["late records"], 1);
}

#[test]
fn an_idle_file_stops_holding_windows_open() {
    let project = windows("size = 10", "follow = true, idle_after = '100ms'");
    project
        .file("data/empty", "")
        .file("data/quiet", "1 a 1\n")
        .file("data/busy", "2 a 2\n50 a 4\n");
    let _run = project.start(&["run", "job.toml"]);
    project.comes_to_hold("out", &["a\t0\t10\t3"]);
}

#[test]
fn a_processing_time_timer_fires_with_no_input_and_survives_a_restart() {
    let job = crate::support::stream::TALLY.replace("testing.tally", "testing.alarm");
    let project = Project::with_job(&job);
    project.file("data/a", "0 soon 1\n0 later 3000\n0 never 86400000\n");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.pass_a_checkpoint(&id);
    cluster.heddle(&["restart", &id]).succeeds();
    project.comes_to_hold("out", &["later\trang", "soon\trang"]);
}

#[test]
fn max_drift_holds_a_fast_source_back_for_a_slow_one_and_still_lets_checkpoints_pass() {
    let project = Project::with_job(
        r#"
        stream = { interval = "1h", max_drift = "1s" }

        [vertex.fast]
        processor = "testing.numbers"
        config = { keys = 10 }
        parallelism = 1
        input = { initializer = "testing.numbers", config = { splits = 1 } }

        [vertex.slow]
        processor = "testing.numbers"
        config = { keys = 10, rate = 10 }
        parallelism = 1
        input = { initializer = "testing.numbers", config = { splits = 1 } }

        [vertex.sum]
        processor = "testing.windows"
        config = { size = 100000 }
        parallelism = 2
        from = { fast = { route = "hash" }, slow = { route = "hash" } }
        outputs = { sums = { path = "out" }, late = { path = "late" } }
        "#,
    );
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let mut stood_since = (0, 0);
    wait_for("the fast source to stand still for a second", || {
        let status = cluster.heddle(&["status", &id, "--json"]).succeeds();
        let metric = |name: &str| status.vertex("fast")["metrics"][name].as_u64().unwrap();
        if metric("records_out") != stood_since.0 {
            stood_since = (metric("records_out"), metric("blocked_ms"));
        }
        (metric("blocked_ms") > stood_since.1 + 1_000).then_some(())
    });
    cluster.heddle(&["suspend", &id]).succeeds();
}

#[test]
fn the_least_drift_changes_no_result_and_needs_no_checkpoint_to_get_on() {
    let job = |stream: &str| {
        let project = Project::with_job(&format!(
            r#"
            stream = {{ {stream} }}

            [vertex.make]
            processor = "testing.numbers"
            config = {{ keys = 5, count = 400000 }}
            parallelism = 3
            input = {{ initializer = "testing.numbers", config = {{ splits = 3 }} }}

            [vertex.sum]
            processor = "testing.windows"
            config = {{ size = 10000 }}
            parallelism = 3
            from.make = {{ route = "hash" }}
            outputs = {{ sums = {{ path = "out" }}, late = {{ path = "late" }} }}
            "#
        ));
        project.run(&["--workers", "2"]).succeeds();
        project.sorted_output("out")
    };
    let free = job("interval = '1h'");
    assert_eq!(free.len(), 200);
    assert_eq!(job("interval = '1h', max_drift = '10ms'"), free);
    assert_eq!(job("interval = '20ms', max_drift = '10ms'"), free);
}
