//! Vertex managers, and initializers that wait for events.

use crate::support::{Cluster, Outcome, Project, repository};
use std::collections::BTreeMap;
use std::fs;

/// Three tasks make 300 records of 10 keys. `count` asks for eight tasks, and has this manager.
fn managed(manager: &str, config: &str) -> Project {
    Project::with_job(&format!(
        "[vertex.make]\nprocessor = \"testing.generate\"\nconfig.keys = 10\n\
         input = {{ initializer = 'testing.generate', config = {{ tasks = 3, records = 100 }} }}\n\
         [vertex.count]\nprocessor = 'stock.count'\nparallelism = 8\nfrom.make.route = 'hash'\n\
         output.path = 'out'\n\
         manager = {{ name = 'testing.{manager}', call_timeout = '5s', config = {{ {config} }} }}"
    ))
}

#[track_caller]
fn assert_each_key_is_counted_once(project: &Project) {
    let lines = project.output("out");
    let counts: BTreeMap<_, u32> = (lines.iter().map(|line| line.split_once('\t').unwrap()))
        .map(|(key, count)| (key, count.parse().unwrap()))
        .collect();
    assert_eq!((lines.len(), counts.len(), counts.values().sum()), (10, 10, 300), "{lines:?}");
}

/// What `testing.scripted` was told at each call, from its number on.
fn calls(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().filter_map(|line| Some(line.split_once("] call ")?.1)).collect()
}

#[test]
fn a_manager_sees_its_sources_finish_and_shrinks_its_vertex() {
    for tasks in [1, 3, 5, 8] {
        let project = managed("scripted", &format!("wait = true, parallelism = {tasks}"));
        let outcome = project.run(&["--workers", "2", "--json"]).succeeds();
        assert_eq!(outcome.vertex("count")["parallelism"], tasks);
        assert_each_key_is_counted_once(&project);
        // Each record is a key of eight digits and a `u64`.
        let expected = "8 tasks, resizable, 0 released, 0 done; make hash 3/3 4800 bytes";
        assert!(calls(&outcome).last().is_some_and(|call| call.ends_with(expected)), "{outcome:?}");
    }
}

#[test]
fn a_manager_releases_tasks_in_waves_and_keeps_its_state() {
    let project = managed("scripted", "wait = true, wave = 3");
    let outcome = project.run(&[]).succeeds();
    assert_each_key_is_counted_once(&project);
    let outcome = outcome.says("fixed, 3 released, 3 done").says("fixed, 6 released, 6 done");
    for (number, call) in (1..).zip(calls(&outcome)) {
        assert!(call.starts_with(&format!("{number} to count")), "{outcome:?}");
    }
    assert!(calls(&outcome).len() >= 3);
}

#[test]
fn tasks_released_before_their_input_do_not_starve_its_producers() {
    let project = managed("scripted", "");
    project.run(&["--slots", "1"]).succeeds();
    assert_each_key_is_counted_once(&project);
}

#[test]
fn a_manager_that_fails_or_breaks_the_rules_fails_only_its_job() {
    let cases = [
        ("misbehave", "how = 'error', message = 'no plan today'", "no plan today"),
        ("misbehave", "how = 'panic', message = 'no plan today'", "no plan today"),
        ("scripted", "parallelism = 9", "asked for 9 tasks"),
        ("scripted", "parallelism = 0", "asked for 0 tasks"),
        ("scripted", "late_parallelism = 2", "a parallelism that is fixed"),
        ("scripted", "release = [[0, 9]]", "released tasks 0..9 of 8"),
        ("scripted", "release = [[0, 7]]", "manager"),
        ("scripted", "padding = 2_000_000", "1 MiB"),
        ("scripted", "wiat = true", "`wiat`"),
    ];
    let project = managed("scripted", "");
    let cluster = Cluster::start(&project, 1);
    for (manager, config, cause) in cases {
        fs::copy(managed(manager, config).path("job.toml"), project.path("bad.toml")).unwrap();
        let job = cluster.heddle(&["submit", "bad.toml", "--json"]).exits(1).json();
        assert!(job["failure"]["message"].as_str().unwrap().contains(cause), "{job}");
        assert!(!project.path("out").exists(), "{config}");
    }
    cluster.heddle(&["submit", "job.toml"]).succeeds();
    assert_each_key_is_counted_once(&project);
}

fn announcing(config: &str) -> Project {
    Project::with_job(&format!(
        "[vertex.tell]\nprocessor = \"testing.announce\"\nconfig = {{ {config} }}\n\
         input.path = 'in'\nparallelism = 2\n\
         [vertex.hear]\nprocessor = 'stock.pass'\noutput.path = 'out'\n\
         input = {{ initializer = 'testing.listen', after = ['tell'] }}"
    ))
}

#[test]
fn an_initializer_gets_the_events_of_winning_attempts_in_order() {
    let project = announcing("attempts = 1");
    project.file("in", "d\nc\nb\na\n").run(&[]).succeeds();
    assert_eq!(project.output("out"), ["tell 0 d", "tell 0 c", "tell 1 b", "tell 1 a"]);
    project.file("in", "").run(&["--overwrite"]).succeeds();
    assert_eq!(project.files("out"), ["_SUCCESS"]);
}

#[test]
fn too_many_events_fail_the_job_and_name_the_limit() {
    let project = announcing("padding = 600_000");
    project.file("in", "a\nb\nc\nd\n").run(&[]).exits(1).says("1 MiB of events");
}

/// The lines that `prune` should write for a hall, and how many logs that takes.
fn woven_in(hall: &str) -> (Vec<String>, usize) {
    let read = |name: &str| fs::read_to_string(repository("examples/prune/data").join(name));
    let table = read("looms.csv").unwrap();
    let looms = table.lines().filter_map(|line| line.strip_suffix(&format!(",{hall}")));
    let logs: Vec<_> = looms.map(|loom| read(&format!("logs/{loom}.log")).unwrap()).collect();
    let mut totals = BTreeMap::<_, u64>::new();
    for line in logs.iter().flat_map(|log| log.lines()) {
        let (cloth, metres) = line.split_once(' ').unwrap();
        *totals.entry(cloth).or_default() += metres.parse::<u64>().unwrap();
    }
    (totals.iter().map(|(cloth, total)| format!("{cloth}\t{total}")).collect(), logs.len())
}

#[test]
fn prune_reads_only_the_picked_logs_and_fits_its_last_vertex_to_them() {
    let (project, job) = (Project::new(), repository("examples/prune/job.toml"));
    let cluster = Cluster::start(&project, 2);
    let cases = [
        ("run", "north", 1_000_000, 1..=1),
        ("submit", "north", 10, 5..=31),
        ("submit", "south", 1_000_000, 1..=1),
        ("run", "cellar", 10, 1..=1),
    ];
    for (command, hall, task_bytes, tasks) in cases {
        let settings = format!(
            "--json --overwrite --set output=out --set hall={hall} --set task_bytes={task_bytes}"
        );
        let mut args = vec![command, job.to_str().unwrap()];
        args.extend(settings.split(' '));
        let outcome = if command == "run" { project.heddle(&args) } else { cluster.heddle(&args) };
        let (outcome, (lines, logs)) = (outcome.succeeds(), woven_in(hall));
        assert_eq!(project.sorted_output("out"), lines, "{hall}");
        assert_eq!(outcome.vertex("read")["parallelism"], logs);
        let sized = outcome.vertex("total")["parallelism"].as_u64().unwrap();
        assert!(tasks.contains(&sized), "{sized} tasks for {hall}");
    }
}
