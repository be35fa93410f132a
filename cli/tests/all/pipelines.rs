//! Pipelined edges in batch jobs, and beside blocking ones.

use crate::support::{Cluster, Project, wait_for};

const RECORDS: u64 = 60_000;

/// `make`, and what follows it.
fn job(rest: &str) -> Project {
    Project::with_job(&format!(
        r#"
        [vertex.make]
        processor = "testing.generate"
        parallelism = 3
        input = {{ initializer = "testing.generate", config = {{ tasks = 3, records = 20000 }} }}
        {rest}
        "#
    ))
}

#[track_caller]
fn assert_each_number_comes(times: u64, project: &Project) {
    let number = |line: &String| line.split_once('\t').unwrap().1.parse::<u64>().unwrap();
    let mut numbers: Vec<_> = project.output("out").iter().map(number).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq((0..RECORDS * times).map(|it| it / times)));
}

#[test]
fn every_route_delivers_each_record_within_and_between_workers() {
    for (route, times) in [("hash", 1), ("round-robin", 1), ("broadcast", 4)] {
        let project = job(&format!(
            "[vertex.take]
            processor = 'stock.pass'
            parallelism = 4
            from.make = {{ route = '{route}', pipelined = true }}
            output.path = 'out'"
        ));
        let cluster = Cluster::start(&project, 2);
        let outcome = cluster.heddle(&["submit", "job.toml", "--json"]).succeeds();
        assert_each_number_comes(times, &project);
        let metrics = &outcome.vertex("take")["metrics"];
        assert!(metrics["remote_bytes"] != 0 && metrics["local_bytes"] != 0, "{metrics}");
    }
}

#[test]
fn a_failure_reruns_its_region_and_not_the_vertex_before_a_blocking_edge() {
    let project = job("[vertex.relay]
        processor = 'stock.pass'
        parallelism = 2
        from.make = { route = 'hash' }

        [vertex.take]
        processor = 'testing.misbehave'
        config = { how = 'panic', when = 'close', task = 1, attempts = 1 }
        from.relay = { route = 'forward', pipelined = true }
        output.path = 'out'");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    cluster.heddle(&["wait", &id]).succeeds();
    assert_each_number_comes(1, &project);
    let again = cluster.attempts(&id).into_iter().filter(|it| it["attempt"] != 0);
    let mut again: Vec<_> = again.map(|it| format!("{}/{}", it["vertex"], it["task"])).collect();
    again.sort();
    assert_eq!(again, [r#""relay"/1"#, r#""take"/1"#]);
}

#[test]
fn a_task_with_a_pipelined_and_a_blocking_edge_from_one_region_does_not_deadlock() {
    let project = job("config.value_bytes = 500
        [vertex.relay]
        processor = 'stock.pass'
        parallelism = 2
        from.make = { route = 'hash' }

        [vertex.take]
        processor = 'stock.pass'
        parallelism = 2
        from.relay = { route = 'hash' }
        from.make = { route = 'hash', pipelined = true }
        output.path = 'out'");
    project.run(&[]).succeeds();
    assert_eq!(project.output("out").len() as u64, 2 * RECORDS);
}

#[test]
fn a_stopped_sink_stops_an_endless_source() {
    let project = Project::with_job(
        r#"
        stream = { interval = "1h" }
        [vertex.make]
        processor = "testing.numbers"
        config = { keys = 10 }
        parallelism = 3
        input = { initializer = "testing.numbers", config = { splits = 3 } }

        [vertex.take]
        processor = "testing.misbehave"
        config = { how = "sleep" }
        parallelism = 3
        from.make = { route = "hash" }
        "#,
    );
    let cluster = Cluster::start(&project, 2);
    let id = cluster.detach(&[]);
    let metric = |name: &str| cluster.status(&id)["vertices"][0]["metrics"][name].as_u64().unwrap();
    wait_for("the source to have waited", || (metric("blocked_ms") > 3_000).then_some(()));
    assert!(metric("bytes_out") < 64 << 20, "{}", metric("bytes_out"));
}

#[test]
fn a_stream_reads_a_blocking_broadcast_once_and_keeps_it_through_a_restart() {
    let project = Project::with_job(
        r#"
        stream = { interval = "50ms" }
        vertex.names = { processor = "stock.pass", input = { path = "names" } }
        vertex.read = { processor = "testing.stamp", parallelism = 1, input = { path = "data", follow = true } }

        [vertex.name]
        processor = "testing.enrich"
        parallelism = 2
        from.names = { route = "broadcast", pipelined = false }
        from.read = { route = "hash" }
        output = { path = "out" }
        "#,
    );
    project.file("names/all", "a warp\nb weft\n").file("data/a", "0 a 1\n");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    project.comes_to_hold("out", &["warp\t1"]);
    std::fs::remove_dir_all(project.path("names")).unwrap();
    cluster.heddle(&["restart", &id]).succeeds();
    project.append("data/a", "0 b 2\n");
    project.comes_to_hold("out", &["warp\t1", "weft\t2"]);
}

#[test]
fn a_blocking_hash_edge_sends_each_key_to_the_task_that_has_its_state() {
    let project = Project::with_job(
        r#"
        stream = { interval = "1h" }
        vertex.table = { processor = "testing.stamp", input = { path = "data" } }
        vertex.read = { processor = "testing.stamp", parallelism = 1, input = { path = "data" } }

        [vertex.tally]
        processor = "testing.tally"
        parallelism = 3
        from.table = { route = "hash", pipelined = false }
        from.read = { route = "hash" }
        output = { path = "out" }
        "#,
    );
    project.file("data/a", String::from_iter((0..2_000).map(|key| format!("0 k{key} 1\n"))));
    project.run(&[]).succeeds();
    let counts = (0..2_000).flat_map(|key| [1, 2].map(|count| format!("k{key}\t{count}")));
    let mut expected = Vec::from_iter(counts);
    expected.sort();
    assert_eq!(project.sorted_output("out"), expected);
}
