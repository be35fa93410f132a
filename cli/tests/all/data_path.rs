//! Records on their way from input to output, along every kind of edge.

use crate::support::{Cluster, Project, wait_for};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Two workers with the least memory, so that data crosses the network and spills.
const CRAMPED: [&str; 5] = ["--workers", "2", "--buffer-memory", "1MiB", "--json"];

/// `first` reads `in`, and `second` writes `out` in three tasks.
fn two_stages(first: &str, edge: &str, second: &str) -> Project {
    let parallelism = if edge.contains("forward") { "" } else { "parallelism = 3" };
    Project::with_job(&format!(
        "[vertex.first]\n{first}\ninput.path = 'in'\n\
         [vertex.second]\n{second}\n{parallelism}\nfrom.first = {{ {edge} }}\noutput.path = 'out'"
    ))
}

fn numbers(count: u32) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// The lines that each task got along an edge.
fn routed(first: &str, route: &str, lines: &[String]) -> BTreeMap<String, Vec<String>> {
    let first = format!("processor = \"{first}\"");
    let project = two_stages(&first, &format!("route = '{route}'"), "processor = \"testing.tag\"");
    project.file("in", lines.join("\n")).run(&CRAMPED).succeeds();
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for line in project.output("out") {
        let (task, value) = line.split_once('\t').unwrap();
        tasks.entry(task.to_owned()).or_default().push(value.to_owned());
    }
    tasks
}

fn total(job: &serde_json::Value, metric: &str) -> u64 {
    let vertices = job["vertices"].as_array().unwrap();
    vertices.iter().map(|vertex| vertex["metrics"][metric].as_u64().unwrap()).sum()
}

#[test]
fn broadcast_gives_every_task_everything() {
    let lines = numbers(50);
    assert_eq!(Vec::from_iter(routed("stock.pass", "broadcast", &lines).values()), [&lines; 3]);
}

#[test]
fn forward_keeps_a_tasks_records_together_and_in_order() {
    let lines = numbers(50_000);
    assert!(routed("stock.pass", "forward", &lines).into_values().eq([lines]));
}

#[test]
fn round_robin_and_plugin_routes_deal_records_out() {
    let lines = numbers(30);
    for (first, route) in [("stock.pass", "round-robin"), ("testing.scatter", "plugin")] {
        let tasks = routed(first, route, &lines);
        for task in 0..3 {
            let expected: Vec<_> = lines.iter().skip(task).step_by(3).cloned().collect();
            assert_eq!(tasks[&task.to_string()], expected, "{route}");
        }
    }
}

#[test]
fn a_range_edge_orders_typed_keys_by_value() {
    let cases: [(&str, &[&str]); 4] = [
        ("i64", &["-9223372036854775808", "-257", "-1", "0", "9", "10", "300"]),
        ("u64", &["0", "255", "256", "18446744073709551615"]),
        ("f64", &["-inf", "-10.5", "-0.25", "0", "2", "10", "inf"]),
        ("pair", &["a -2", "a 1", "a 10", "ab -5", "b 0"]),
    ];
    for (kind, ordered) in cases {
        let first = format!("processor = \"testing.typed_keys\"\nconfig.kind = '{kind}'");
        let project = two_stages(&first, "route = 'range'", "processor = 'stock.pass'");
        let mut lines = ordered.to_vec();
        lines.sort_by_key(|line| line.len() % 3);
        project.file("in", lines.join("\n")).run(&[]).succeeds();
        let expected: Vec<_> = ordered.iter().map(|line| line.replace(' ', "\t")).collect();
        assert_eq!(project.output("out"), expected);
    }
}

fn generated(route: &str, keys: u32, second: &str) -> Project {
    Project::with_job(&format!(
        "[vertex.first]\nprocessor = \"testing.generate\"\nconfig.keys = {keys}\n\
         input = {{ initializer = 'testing.generate', config = {{ tasks = 4, records = 50_000 }} }}\n\
         [vertex.second]\n{second}\nparallelism = 3\nfrom.first.route = '{route}'\n\
         output.path = 'out'"
    ))
}

#[test]
fn a_sort_that_spills_and_crosses_workers_is_whole_ordered_and_even() {
    let project = generated("range", 1_000_000, "processor = 'stock.pass'");
    let job = project.run(&CRAMPED).succeeds().json();
    assert!(total(&job, "spilled_bytes") > 0 && total(&job, "remote_bytes") > 0, "{job}");
    let lines = project.output("out");
    assert!(lines.is_sorted_by_key(|line| &line[..8]));
    let numbers: BTreeSet<u32> = lines.iter().map(|line| line[9..].parse().unwrap()).collect();
    assert!(lines.len() == 200_000 && numbers.into_iter().eq(0..200_000));
    for part in project.files("out").iter().filter(|name| name.starts_with("part-")) {
        let text = std::fs::read_to_string(project.path("out").join(part)).unwrap();
        assert!((55_000..80_000).contains(&text.lines().count()), "{part}");
    }
}

#[test]
fn groups_larger_than_a_batch_are_read_whole_or_skipped() {
    let sizes = |config: &str| {
        let project = generated("hash", 2, &format!("processor = 'testing.group_sizes'\n{config}"));
        project.run(&CRAMPED).succeeds();
        let lines = project.sorted_output("out");
        lines.iter().map(|line| line[9..].parse().unwrap()).collect::<Vec<u32>>()
    };
    let whole = sizes("");
    assert!(whole.len() == 2 && whole[0] + whole[1] == 200_000, "{whole:?}");
    assert_eq!(sizes("config.read = 7"), [7, 7]);
}

fn cogroup(route: &str, right_kind: &str) -> Project {
    let side = |name, kind| {
        format!(
            "[vertex.{name}]\nprocessor = \"testing.typed_keys\"\nconfig.kind = '{kind}'\n\
             input.path = '{name}'\n"
        )
    };
    Project::with_job(&format!(
        "{}{}[vertex.both]\nprocessor = 'testing.group_sizes'\nparallelism = 3\n\
         from.left.route = '{route}'\nfrom.right.route = '{route}'\noutput.path = 'out'",
        side("left", "i64"),
        side("right", right_kind)
    ))
}

#[test]
fn sorted_inputs_meet_by_key_even_if_one_is_empty() {
    for route in ["hash", "range"] {
        let project = cogroup(route, "u64");
        project.file("left", "1\n2\n2\n").file("right", "3\n2\n").run(&CRAMPED).succeeds();
        assert_eq!(project.sorted_output("out"), ["1\t1\t0", "2\t2\t1", "3\t0\t1"]);
        project.file("right", "").run(&["--overwrite"]).succeeds();
        assert_eq!(project.sorted_output("out"), ["1\t1\t0", "2\t2\t0"]);
    }
}

#[test]
fn sorted_inputs_whose_keys_could_never_meet_are_refused() {
    let project = cogroup("range", "text");
    project.file("left", "1\n").file("right", "1\n");
    project
        .run(&[])
        .exits(1)
        .says("keys from `left` are `ordered`, but keys from `right` are `bytes`");
}

#[test]
fn a_broadcast_side_comes_first_and_sorted_inputs_last() {
    let reader = |name| format!("[vertex.{name}]\nprocessor = 'stock.pass'\ninput.path = 'in'\n");
    let project = Project::with_job(&format!(
        "{}{}{}[vertex.all]\nprocessor = \"testing.ports\"\ninput.path = 'in'\noutput.path = 'out'\n\
         from.a = {{ route = 'hash', sorted = true }}\nfrom.b.route = 'round-robin'\n\
         from.c.route = 'broadcast'",
        reader("a"),
        reader("b"),
        reader("c")
    ));
    project.file("in", "x\ny\n").run(&[]).succeeds();
    let calls = "records c 2, end c, records input 2, end input, records b 2, end b, \
                 groups 1, end a, close";
    let report = project.output("out").join(", ");
    assert!(report.ends_with(calls), "{report}");
}

#[test]
fn a_sorted_broadcast_is_merged_with_the_other_sorted_inputs() {
    let project = Project::with_job(
        "vertex.a = { processor = 'stock.key', input.path = 'in' }\n\
         [vertex.all]\nprocessor = \"testing.ports\"\ninput.path = 'in'\noutput.path = 'out'\n\
         from.a = { route = 'broadcast', sorted = true }",
    );
    project.file("in", "x\ny\n").run(&[]).succeeds();
    let report = project.output("out").join(", ");
    assert!(report.ends_with("records input 2, end input, groups 2, end a, close"), "{report}");
}

#[test]
fn a_range_edge_refuses_records_without_a_key() {
    let pass = "processor = 'stock.pass'";
    let project = two_stages(pass, "route = 'range'", pass);
    project.file("in", "b\na\n").run(&[]).exits(1).says("`stock.key`");
}

#[test]
fn a_broken_link_or_a_bad_name_fails_only_an_input_that_selects_it() {
    let project = Project::sample("stock.pass", "");
    std::os::unix::fs::symlink("nowhere", project.path("data/broken.lock")).unwrap();
    std::fs::write(project.path("data").join(OsStr::from_bytes(b"caf\xe9.old")), "x\n").unwrap();
    let run = |input: &str| project.run(&["--overwrite", "--set", &format!("input={input}")]);
    for input in ["data/*.txt", "data/**/*.txt"] {
        run(input).succeeds();
        assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
    }
    run("data").exits(1).says("broken.lock leads nowhere");
    run("data/b*/*.txt").exits(1).says("broken.lock leads nowhere");
    run("data/*.old").exits(1).says("is not UTF-8");
}

#[test]
fn a_vertex_can_write_several_files_and_edges() {
    let project = Project::with_job(
        "[vertex.fan]\nprocessor = \"testing.fan_out\"\ninput.path = 'in'\n\
         outputs.red.path = 'red'\noutputs.unused.path = 'unused'\n\
         [vertex.blue]\nprocessor = 'stock.pass'\nfrom.fan.route = 'forward'\noutput.path = 'blue'",
    );
    project.file("in", "red 1\nblue 2\nred 3\n").run(&[]).succeeds();
    assert_eq!(project.output("red"), ["1", "3"]);
    assert_eq!(project.output("blue"), ["2"]);
    assert_eq!(project.files("unused"), ["_SUCCESS"]);
}

#[test]
fn files_saved_in_any_way_are_read_as_their_lines() {
    let project =
        two_stages("processor = 'stock.pass'", "route = 'forward'", "processor = 'stock.pass'");
    project.file("in/a [1].txt", "\u{feff}one\r\ntwo").file("in/b/empty", "");
    project.file("in/b/c", b"\xff\xc3\n").file("in/_SUCCESS", "no").file("in/.hidden/d", "no");
    project.run(&[]).succeeds();
    assert_eq!(project.output_bytes("out"), b"one\ntwo\n\xff\xc3\n");
    project.file("in/wide.txt", b"\xff\xfea\0\n\0");
    project.run(&["--overwrite"]).succeeds();
    assert_eq!(project.output_bytes("out"), b"one\ntwo\n\xff\xc3\na\n");
    project.file("in/wide.txt", b"\xff\xfe\0\0a\0\0\0");
    project.run(&["--overwrite"]).exits(1).says("UTF-32").says("wide.txt");
}

#[test]
fn a_combiner_with_little_memory_counts_exactly_across_splits() {
    let first = "processor = \"testing.words\"\nconfig.memory = 4096\nparallelism = 5";
    let project = two_stages(first, "route = 'hash'", "processor = 'stock.sum'");
    let (mut text, mut counts) = (String::new(), BTreeMap::<_, u32>::new());
    for number in 0..300_000usize {
        let word = format!("{}{}", "w,".repeat(number % 13), number * number % 401);
        text.extend([&word, [" ", "\t", "  ", " ", " ", "\n", "\r\n"][number % 7]]);
        *counts.entry(word).or_default() += 1;
    }
    let outcome = project.file("in", text).run(&CRAMPED).succeeds();
    assert!(outcome.vertex("first")["parallelism"].as_u64() > Some(1));
    let expected: Vec<_> = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
    assert!(project.sorted_output("out") == expected);
}

#[test]
fn an_edges_files_are_deleted_while_later_vertices_still_run() {
    let project = Project::with_job(
        "[vertex.a]\nprocessor = \"testing.generate\"\nconfig = { keys = 1, value_bytes = 100 }\n\
         input = { initializer = 'testing.generate', config.records = 50_000 }\n\
         [vertex.b]\nprocessor = 'testing.group_sizes'\nfrom.a.route = 'hash'\n\
         [vertex.c]\nprocessor = 'testing.misbehave'\nconfig.how = 'sleep'\n\
         from.b.route = 'forward'",
    );
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--buffer-memory", "1MiB"]);
    let id = cluster.detach(&[]);
    let status = wait_for("the second vertex to end", || {
        let status = cluster.heddle(&["status", &id, "--json"]).succeeds();
        (status.vertex("b")["state"] == "succeeded").then_some(status)
    });
    assert!(status.vertex("a")["metrics"]["spilled_bytes"].as_u64() > Some(1 << 20));
    wait_for("its input to be deleted", || {
        let folder = project.path("_cluster/worker-0");
        let size = |name: &String| folder.join(name).metadata().map_or(0, |file| file.len());
        (project.files("_cluster/worker-0").iter().map(size).sum::<u64>() < 1 << 10).then_some(())
    });
    assert_eq!(cluster.heddle(&["status", &id, "--json"]).json()["state"], "running");
}
