//! Guests that fail, overreach or break the contract.

use crate::support::{Process, Project, Signal, renamed, repository, testing_plugin};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

fn misbehaving(settings: &str) -> Project {
    let project = Project::with_job(&format!(
        "[vertex.bad]\nprocessor = \"testing.misbehave\"\ninput.path = 'in'\n\
         output.path = 'out'\n{settings}"
    ));
    project.file("in", "a\nb\nc\n");
    project
}

#[test]
fn a_guest_that_overreaches_is_stopped_and_told_why() {
    let cases = [
        ("config.how = 'spin'\ncall_timeout = '500ms'", "H0205", "`call_timeout`"),
        ("config.how = 'sleep'\ncall_timeout = '500ms'", "H0205", "500ms"),
        ("config.how = 'hog'\nmemory = '16MiB'", "H0204", "its limit is 16 MiB"),
        ("config.how = 'overflow'", "H0203", "call stack exhausted"),
        ("config = { how = 'error', when = 'close' }", "H0202", "misbehaving as asked"),
    ];
    for (settings, code, cause) in cases {
        let project = misbehaving(&format!("max_attempts = 1\n{settings}"));
        project.run(&[]).exits(1).says(code).says(cause).says("`bad`");
        assert!(!project.path("out").exists());
    }
}

#[test]
fn an_instance_from_the_pool_has_the_same_limits() {
    for (how, code) in [("spin", "H0205"), ("hog", "H0204"), ("overflow", "H0203")] {
        let project = Project::with_job(&format!(
            "[vertex.bad]\nprocessor = \"testing.misbehave\"\nparallelism = 40\nmax_attempts = 1\n\
             config = {{ how = '{how}', when = 'open', task = 39 }}\n\
             call_timeout = '3s'\nmemory = '16MiB'"
        ));
        project.run(&["--slots", "1"]).exits(1).says(code).says("task 39");
    }
}

#[test]
fn no_instance_sees_the_memory_of_an_earlier_one() {
    let job = repository("bench/tasks/noop.toml");
    // More slots than the pool has places.
    let run = ["run", job.to_str().unwrap(), "--set", "tasks=300", "--slots", "100", "--json"];
    let vertex = Project::new().heddle(&run).succeeds().vertex("noop");
    assert_eq!(vertex["metrics"]["counters"]["fresh instances"], 300);
}

#[test]
fn a_failed_attempt_is_retried_and_its_records_and_counters_count_once() {
    let project = misbehaving("config = { how = 'panic', when = 'close', attempts = 2 }");
    let vertex = project.run(&["--json"]).succeeds().vertex("bad");
    assert_eq!(project.output("out"), ["a", "b", "c"]);
    assert_eq!(vertex["failed_attempts"], 2);
    assert_eq!(vertex["metrics"]["counters"]["records"], 3);
    assert!(vertex["metrics"]["mails"].as_u64() > Some(0));
}

#[test]
fn failures_spend_the_budget_unless_one_is_fatal() {
    for (how, attempts) in [("error", 3), ("fatal", 1)] {
        let project = misbehaving(&format!("max_attempts = 3\nconfig.how = '{how}'"));
        assert_eq!(project.run(&["--json"]).exits(1).vertex("bad")["failed_attempts"], attempts);
    }
}

#[test]
fn a_spinning_guest_on_the_only_thread_can_be_cancelled() {
    let project = misbehaving("config.how = 'spin'");
    let mut run = project.start(&["run", "job.toml", "--slots", "1", "--json"]);
    run.wait_for_stderr("misbehaving in task");
    run.signal(Signal::INT);
    assert_eq!(run.finish().exits(1).json()["state"], "killed");
}

#[test]
fn a_guest_that_breaks_the_contract_fails_with_the_cause() {
    let cases = [
        ("decreasing_offsets", "hash", "offsets decrease"),
        ("offsets_past_end", "hash", "end at offset"),
        ("missing_offsets", "hash", "end offsets, not"),
        ("short_numbers", "hash", "it has 4 bytes"),
        ("unequal_columns", "hash", "2 keys but 1 values"),
        ("unknown_encoding", "hash", "encoding 99"),
        ("bad_output", "hash", "output 99"),
        ("encoding_change", "hash", "changed an edge's encoding"),
        ("valid", "plugin", "chose no partitions"),
        ("bad_partition", "plugin", "chose partition 2, but there are 2"),
        ("missing_partitions", "plugin", "0 partitions"),
        ("huge_key", "range", "64 KiB"),
        ("malformed_ordered", "hash", "`ordered`"),
        ("malformed_msgpack", "hash", "`msgpack`"),
        ("stray_more_values", "hash", "outside a group"),
        ("stray_storage", "hash", "only an initializer or committer"),
        ("stray_add_task", "hash", "only an initializer"),
    ];
    for (processor, route, cause) in cases {
        let project = Project::with_job(&format!(
            "[vertex.bad]\nprocessor = \"raw.{processor}\"\ninput.path = 'in'\n\
             [vertex.next]\nprocessor = 'stock.pass'\nparallelism = 2\n\
             from.bad.route = '{route}'\noutput.path = 'out'"
        ));
        project.file("in", "a\n").run(&[]).exits(1).says(cause);
        assert!(!project.path("out").exists(), "{processor}");
    }
}

#[test]
fn a_plugin_for_another_interface_version_is_refused_by_name() {
    let cases = [
        ("catalog@1.0.0", "catalog@2.0.0", "built for version 2.0.0"),
        ("heddle:plugin/catalog", "heddle:plugin/unknown", "not a Heddle plugin"),
        ("mark-fatal", "mark-later", "mark-later"),
    ];
    for (old, new, cause) in cases {
        let bytes = renamed(testing_plugin(), old, new);
        let project = Project::with_job(
            "plugins.other = 'other.wasm'\n[vertex.v]\nprocessor = 'other.chatter'\ninput.path = 'in'",
        );
        project.file("other.wasm", bytes).run(&[]).exits(2).says(cause);
    }
}

#[test]
fn floods_of_logs_and_counters_are_cut_off() {
    let chatter = |config: &str| {
        let job =
            format!("[vertex.v]\nprocessor = \"testing.chatter\"\ninput.path = 'in'\n{config}");
        Project::with_job(&job).file("in", "a\n").run(&[])
    };
    let flood = format!("config = {{ repeat = 2000, message = '{}' }}", "x".repeat(500));
    assert!(chatter(&flood).succeeds().says("the rest is dropped").stderr.len() < 2 << 20);
    chatter("config.counters = 300").exits(1).says("more than 256 counters");
}

#[test]
fn a_failing_initializer_fails_the_job_with_its_message() {
    for (how, cause) in [("error", "no list today"), ("panic", "no list today"), ("spin", "H0205")]
    {
        let project = Project::with_job(&format!(
            "[vertex.v]\nprocessor = 'stock.pass'\noutput.path = 'out'\n[vertex.v.input]\n\
             initializer = \"testing.misbehave\"\ncall_timeout = '2s'\n\
             config = {{ how = '{how}', message = 'no list today' }}"
        ));
        project.run(&[]).exits(1).says(cause);
        assert!(!project.path("out").exists());
    }
}

#[test]
fn a_compile_cache_that_others_can_write_to_gets_a_warning() {
    let project = Project::sample("stock.pass", "");
    let cache = project.path("cache");
    std::fs::create_dir(&cache).unwrap();
    std::fs::set_permissions(&cache, Permissions::from_mode(0o775)).unwrap();
    let mut check = project.command(&["check", "job.toml"]);
    Process::start(check.env("HEDDLE_CACHE", &cache)).finish().succeeds().says("`chmod go-w`");
    assert!(project.files("cache").is_empty());
}
