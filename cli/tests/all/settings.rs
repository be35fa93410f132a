//! A server's settings from flags, variables and a config file, and its log as JSON.

use crate::support::{Cluster, Process, Project, Signal, repository};
use serde_json::Value;

const AM: [&str; 7] =
    ["am", "--identity", "keys/am.pem", "--listen", "127.0.0.1:0", "--store", "store"];

fn with_keys() -> Project {
    let project = Project::new();
    project.heddle(&["cluster", "init", "keys"]).succeeds();
    project
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    // As an editor on Windows saves it. Its paths start at its own folder.
    let file = format!(
        "\u{feff}identity = '../_cluster/worker.pem'\r\nam = ['{}']\r\nlisten = '127.0.0.1:0'\r\n\
         dir = 'scratch'\r\nslots = 3\r\nzone = 'file'\r\nhost = 'file'\r\ndrain_timeout = '1s'\r\n",
        cluster.address
    );
    project.file("etc/worker.toml", file);
    let mut command = project.command(&["worker", "--host", "flag"]);
    command.env("HEDDLE_WORKER_CONFIG", "etc/worker.toml");
    command.env("HEDDLE_WORKER_ZONE", "variable").env("HEDDLE_WORKER_HOST", "variable");
    // The clients' variables are often set in the same shell.
    command.env("HEDDLE_IDENTITY", "_cluster/admin.pem").env("HEDDLE_AM", "nonsense");
    let _worker = Process::start(&mut command);

    cluster.wait_for_workers(1);
    let worker = &cluster.heddle(&["workers", "--json"]).json()["workers"][0];
    assert_eq!(worker["slots"], 3);
    assert_eq!(worker["zone"], "variable");
    assert_eq!(worker["host"], "flag");
    assert!(project.path("etc/scratch").is_dir());
}

#[test]
fn a_job_cannot_touch_the_cache_or_the_config_file_that_a_worker_was_given() {
    let project = Project::sample("stock.pass", "");
    project.file("etc/worker.toml", "slots = 1");
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--config", "etc/worker.toml", "--cache", "etc/compiled"]);
    for path in ["output=etc/compiled/out", "input=etc/worker.toml"] {
        cluster.heddle(&["submit", "job.toml", "--set", path]).exits(1).says("no job may use it");
    }
    cluster.heddle(&["submit", "job.toml"]).succeeds();
    assert!(project.path("etc/compiled").read_dir().unwrap().next().is_some());
}

#[test]
fn a_faulty_setting_is_named_where_it_was_written() {
    let project = Project::new();
    let cases: [(&[u8], _); 11] = [
        (b"leese = '3s'", "`leese` in am.toml is not a setting of `heddle am`"),
        (b"retain_job = 3", "did you mean `retain_jobs`?"),
        (b"buffer_memory = '1GiB'", "`heddle am --help`"),
        (b"config = 'other.toml'", "`config` in am.toml is not a setting"),
        (b"[am]\nlanes = 2", "in no [table]"),
        (b"lease = 3", "invalid value '3' for `lease` in am.toml: "),
        (b"lanes = [1, 2]", "`lanes` in am.toml takes one value"),
        (b"log_format = 'xml'", "write text or json"),
        (b"retain_jobs = 1\nretain-jobs = 2", "is set again"),
        (b"lanes = 1\nlease = 3s", "line 2"),
        (b"\xff\xfel\0", "not UTF-8"),
    ];
    for (text, advice) in cases {
        project.file("am.toml", text);
        project.heddle(&[&AM[..], &["--config", "am.toml"]].concat()).exits(2).says(advice);
    }
    project.heddle(&["am", "--config", "absent.toml"]).exits(2).says("config file absent.toml");
    project.heddle(&["am", "--config", "/dev/zero"]).exits(2).says("over 1 MiB");
    project.heddle(&["am", "--config", "absent.toml", "--help"]).succeeds().prints("HEDDLE_AM_");
    for (variable, advice) in [("HEDDLE_AM_LEASE", "such as 500ms"), ("HEDDLE_LOG", "use off")] {
        let outcome = Process::start(project.command(&AM).env(variable, "soon")).finish();
        outcome.exits(2).says(&format!("'soon' for {variable}")).says(advice);
    }
}

#[test]
fn the_sample_config_files_hold_only_valid_settings() {
    let project = Project::new();
    for server in ["am", "worker"] {
        let file = repository(&format!("deploy/systemd/{server}.toml"));
        let args = [server, "--config", file.to_str().unwrap(), "--identity", "absent.pem"];
        project.heddle(&args).exits(2).says("cannot use absent.pem as an identity");
    }
}

fn entries(log: &str) -> Vec<Value> {
    let entry = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    log.lines().map(entry).collect()
}

#[test]
fn every_line_of_a_json_log_is_an_entry() {
    let project = with_keys();
    let mut am = Process::start(project.command(&AM).env("HEDDLE_LOG_FORMAT", "json"));
    am.wait_for_stderr("AM leading");
    am.signal(Signal::TERM);
    let log = entries(&am.finish().succeeds().stderr);
    for message in ["AM leading", "stopping"] {
        let entry = log.iter().find(|entry| entry["message"] == message).expect(message);
        assert_eq!(entry["level"], "INFO");
        assert!(entry["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    }
}

#[test]
fn the_error_that_ends_a_server_is_one_json_entry_whatever_the_level() {
    let name = "a\"\n\x1b[2J\u{9b}.pem";
    let flags = ["--log-format", "json", "--log", "off"];
    let outcome = Project::new().heddle(&[&["am", "--identity", name], &AM[3..], &flags].concat());
    let log = outcome.exits(2).stderr;
    assert!(!log.contains(['\x1b', '\u{9b}']), "{log:?}");
    let [entry] = &entries(&log)[..] else { panic!("{log}") };
    assert_eq!(entry["level"], "ERROR");
    assert!(entry["message"].as_str().unwrap().contains(name), "{entry}");
}

#[test]
fn a_faulty_setting_is_a_json_entry_wherever_that_format_was_asked_for() {
    let project = Project::new();
    project.file("am.toml", "leese = '3s'\nlog_format = 'json'").file("torn.toml", "lanes =");
    let cases: [(&[&str], _, _); 4] = [
        (&["--lanes", "x", "--log-format", "json"], "", "'x' for '--lanes"),
        (&["--log-format=json", "--unknown"], "", "--unknown"),
        (&["--config", "am.toml"], "", "did you mean `lease`?"),
        (&["--config", "torn.toml"], "json", "line 1"),
    ];
    for (flags, variable, advice) in cases {
        let mut am = project.command(&[&AM[..], flags].concat());
        let log = Process::start(am.env("HEDDLE_AM_LOG_FORMAT", variable)).finish().exits(2).stderr;
        let [entry] = &entries(&log)[..] else { panic!("{log}") };
        assert_eq!(entry["level"], "ERROR");
        assert!(entry["message"].as_str().unwrap().contains(advice), "{entry}");
    }
    let as_text = project.heddle(&["am", "--config", "am.toml", "--log-format", "text"]).exits(2);
    assert!(as_text.stderr.starts_with("error: "), "{}", as_text.stderr);
}
