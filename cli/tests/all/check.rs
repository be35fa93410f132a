//! `heddle check`, and the jobs that every command refuses before anything runs.

use crate::support::{Project, one_vertex_job, repository, testing_plugin};
use serde_json::json;
use std::fs;

const COUNT: &str = r#"
name = "tally"

[vertex.count]
processor = "stock.count"
parallelism = 3
from.read = { route = "hash" }
output = { path = "out" }

[vertex.read]
processor = "stock.key"
config = { field = 1 }
input = { path = "data" }
"#;

#[test]
fn the_plan_is_printed_and_nothing_is_run() {
    let project = Project::with_job(COUNT);
    let printed = project.heddle(&["check", "job.toml"]).succeeds().stdout;
    let expected = r#"Job tally

Vertex read
  runs    stock.key {"field":1}
  tasks   as its initializer decides
  reads   ./data (auto, stock.files)

Vertex count
  runs    stock.count
  tasks   3
  from    read (hash, sorted)
  writes  ./out (lines, stock.files)
"#;
    assert_eq!(printed.replace(project.path("").to_str().unwrap(), "./"), expected);
    assert_eq!(project.files("."), ["job.toml"]);
}

#[test]
fn the_plan_as_json_has_defaults_filled_in() {
    let outcome = Project::with_job(COUNT).heddle(&["check", "job.toml", "--json"]).succeeds();
    assert_eq!(outcome.vertex("read")["config"], json!({ "field": 1 }));
    let edge = json!({ "vertex": "read", "name": "read", "route": "hash", "sorted": true, "pipelined": false });
    assert_eq!(outcome.vertex("count")["from"], json!([edge]));
}

#[test]
fn settings_about_scheduling_and_failure_are_shown() {
    let job = "priority = -2\nfailover = 'global'\nslot_timeout = '90s'\nspeculation = true
               blacklist.failures = 0\nrestart.strategy = 'exponential'";
    let count = "task_bytes = '64MiB'\nslow_start.min = 0.1\nstall_timeout = '1h'\nparallelism";
    let late = "[vertex.late]\nprocessor = 'stock.pass'\ninput = { path = 'x', after = ['count'] }";
    let project = Project::with_job(&format!("{job}{}{late}", COUNT.replace("parallelism", count)));
    let printed = project.heddle(&["check", "job.toml"]).succeeds();
    let expected = [
        "  priority -2",
        "  a failure runs every task again",
        "  restarts: after 1s, growing 2 times up to 1m, with jitter 0.1, reset after 10m",
        "  fails after 90s without a slot",
        "  blacklists no worker",
        "  tasks   3, or fewer if each would read under 64 MiB",
        "  starts  as the share of producers done goes from 0.1 to 0.75",
        "  copies  tasks that straggle",
        "  stalls  after 1h without work",
        "  after   count",
    ];
    expected.into_iter().fold(printed, |printed, line| printed.prints(&format!("{line}\n")));

    let outcome = project.heddle(&["check", "job.toml", "--json"]).succeeds();
    assert_eq!(outcome.json()["restart"]["jitter"], 0.1);
    assert_eq!(outcome.vertex("count")["slow_start"], json!({ "min": 0.1, "max": 0.75 }));
    assert_eq!(outcome.vertex("late")["input"]["after"], json!(["count"]));
}

#[test]
fn a_faulty_job_is_refused_with_its_line_and_a_suggestion() {
    let cases = [
        ("parallelism", "paralelism", "job.toml:6:1", "did you mean `parallelism`?"),
        ("\"out\"", "\"${out}\"", "job.toml:8:19", "declare it with a default"),
        ("input = { path = \"data\" }", "from.count.route = 'hash'", "job.toml:13:6", "cycle"),
        ("stock.count", "stock.cuont", "job.toml:5:13", "did you mean `count`?"),
        ("name = \"tally\"", "plugins.mine = 'absent.wasm'", "job.toml:2:16", "check the path"),
    ];
    for (right, wrong, place, advice) in cases {
        let project = Project::with_job(&COUNT.replace(right, wrong));
        for command in ["check", "run"] {
            let outcome = project.heddle(&[command, "job.toml"]).exits(2).says(place).says(advice);
            assert_eq!(outcome.stdout, "");
        }
        assert!(!project.path("out").exists());
    }
}

fn project_with_plugin(path: &str) -> Project {
    Project::with_job(&format!("plugins.mine = '{path}'\n{}", one_vertex_job("mine.tag", "")))
}

#[test]
fn a_file_that_is_not_a_plugin_is_refused_at_its_line() {
    let whole = fs::read(testing_plugin()).unwrap();
    let cases: [(&[u8], _); 4] = [
        (b"", "not a WebAssembly component"),
        (b"#!/bin/sh\n", "not a WebAssembly component"),
        (b"\0asm\x01\0\0\0", "a core WebAssembly module"),
        (&whole[..whole.len() / 2], "not a valid component"),
    ];
    for (bytes, cause) in cases {
        let project = project_with_plugin("mine.wasm");
        project.file("mine.wasm", bytes);
        project.run(&[]).exits(2).says("H0201").says("job.toml:1:16").says(cause);
    }
}

#[test]
fn a_plugin_over_the_size_limit_is_refused_unread() {
    let project = project_with_plugin("mine.wasm");
    fs::File::create(project.path("mine.wasm")).unwrap().set_len((1 << 30) + 1).unwrap();
    project.run(&[]).exits(2).says("job.toml:1:16").says("over the limit of 1 GiB");
}

#[test]
fn a_source_folder_that_does_not_build_says_why() {
    let project = project_with_plugin("mine");
    project.file("mine/src/lib.rs", "pub fn broken() -> u8 { \"text\" }\n");
    project.run(&[]).exits(2).says("job.toml:1:16").says("no Cargo.toml");

    let package = "[package]\nname = 'mine'\nedition = '2024'\n";
    project.file("mine/Cargo.toml", format!("{package}[lib]\ncrate-type = ['cdylib']\n"));
    project.run(&[]).exits(2).says("Building plugin `mine`").says("mismatched types");
}

#[test]
fn the_job_in_the_manual_runs() {
    let manual = fs::read_to_string(repository("docs/job-files.md")).unwrap();
    let (job, _) = manual.split_once("```toml").unwrap().1.split_once("```").unwrap();
    let project = Project::with_job(job);
    project.file("logs/monday.log", "b\na\n").run(&["--set", "tasks=3"]).succeeds();
    assert_eq!(project.sorted_output("out"), ["a", "b"]);
}
