//! Arguments and variables that make no sense.

use crate::support::{Process, Project};

#[test]
fn bad_usage_exits_with_two_and_says_what_to_write() {
    let cases = [
        ("", "Usage: heddle"),
        ("sumbit", "'submit'"),
        ("run absent.toml", "cannot read the job file `absent.toml`"),
        ("run job.toml --set input", "NAME=VALUE"),
        ("run job.toml --set inptu=a", "did you mean `input`?"),
        ("run job.toml --workers 0", "1..=64"),
        ("run job.toml --buffer-memory lots", "such as 512MiB"),
        ("run job.toml --buffer-memory 1KiB", "at least 1 MiB"),
        ("jobs", "--am <ADDR>"),
        ("jobs --am localhost --identity a.pem", "HOST:PORT"),
        ("jobs --am 127.0.0.1:1 --identity absent.pem", "absent.pem"),
        ("status 12 --am 127.0.0.1:1 --identity a.pem", "16 hexadecimal digits"),
        ("delete --am 127.0.0.1:1 --identity a.pem", "<ID>..."),
        ("submit job.toml --priority high", "--priority"),
        ("wait 0123456789abcdef --reconnect-timeout 5", "such as 500ms"),
        ("am --lease soon", "such as 500ms"),
        ("am --identity job.toml --listen 127.0.0.1:0 --store s", "as an identity"),
        ("am --identity a.pem --listen 127.0.0.1:0 --store ftp://a", "must be a folder"),
    ];
    let project = Project::sample("stock.pass", "");
    for (line, advice) in cases {
        let args: Vec<_> = line.split_whitespace().collect();
        assert_eq!(project.heddle(&args).exits(2).says(advice).stdout, "", "{line}");
    }
}

#[test]
fn a_setting_of_the_am_that_is_out_of_range_is_bad_usage() {
    let project = Project::new();
    project.heddle(&["cluster", "init", "keys"]).succeeds();
    let am = ["am", "--identity", "keys/am.pem", "--listen", "127.0.0.1:0", "--store", "store"];
    let cases = [
        (["--lanes", "0"], "lanes, not 0"),
        (["--lease", "1ms"], "lease is 100 ms to"),
        (["--heartbeat-timeout", "1d"], "heartbeat timeout is 100 ms to"),
        (["--retain-jobs", "0"], "must keep ended jobs"),
    ];
    for (flag, advice) in cases {
        project.heddle(&[&am[..], &flag].concat()).exits(2).says(advice);
    }
}

#[test]
fn arguments_are_not_echoed_as_terminal_commands() {
    let project = Project::new();
    for args in [&["\x1b[2J\u{9b}"][..], &["run", "\x1b[2J\u{9b}"]] {
        let stderr = project.heddle(args).exits(2).stderr;
        assert!(!stderr.contains(['\x1b', '\u{9b}']), "{stderr:?}");
    }
}

#[test]
fn help_lists_the_public_commands_on_stdout() {
    let help = Project::new().heddle(&["--help"]).succeeds().prints("submit").prints("HEDDLE_AM");
    assert!(!help.stdout.contains("compile-plugin"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    let script = project.heddle(&["completions", "bash"]).succeeds().stdout;
    project.file("heddle.bash", script);
    for (before, word, offered) in
        [("heddle", "com", "completions"), ("worker", "--adv", "--advertise")]
    {
        let words = if before == "heddle" { String::new() } else { before.into() };
        let typing = format!(
            "source heddle.bash; COMP_WORDS=(heddle {words} {word}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _heddle heddle {word} {before}; \
             echo \"${{COMPREPLY[@]}}\""
        );
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", &typing]).current_dir(project.path(""));
        assert_eq!(Process::start(&mut bash).finish().succeeds().stdout.trim(), offered);
    }
}

#[test]
fn a_log_setting_that_is_no_level_is_refused() {
    let project = Project::sample("stock.pass", "");
    let mut command = project.command(&["check", "job.toml"]);
    Process::start(command.env("HEDDLE_LOG", "loud")).finish().exits(2).says("HEDDLE_LOG");
}
