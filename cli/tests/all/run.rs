//! `heddle run`: its flags, what it shows, and how it stops.

use crate::support::{Process, Project, Signal, guests_can_print, one_vertex_job};
use std::io::Read;
use std::os::unix::process::CommandExt;

#[test]
fn a_job_commits_its_output_and_leaves_nothing_else() {
    let project = Project::sample("stock.pass", "");
    let outcome = project.run(&[]).succeeds().prints("Job sample (").prints("succeeded");
    outcome.prints(&format!("Output: {}", project.path("out").display()));
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
    assert_eq!(project.files(".").len(), 4, "{:?}", project.files("."));
    assert!(project.leftovers().is_empty());
}

#[test]
fn json_describes_the_ended_job() {
    let outcome = Project::sample("testing.chatter", "").run(&["--json"]).succeeds();
    let (job, metrics) = (outcome.json(), &outcome.vertex("work")["metrics"]);
    assert_eq!(job["state"], "succeeded");
    assert_eq!(job["id"].as_str().unwrap().len(), 16);
    assert_eq!(metrics["records_in"], 3);
    assert_eq!(metrics["counters"]["bytes"], 12);
}

#[test]
fn logs_go_to_stderr_and_counters_to_the_summary() {
    let project = Project::sample("testing.chatter", "");
    let outcome = project.run(&[]).succeeds().says("[work/0.0] info: hello");
    assert_eq!(outcome.stderr.contains("stdout: hello"), guests_can_print());
    assert!(!outcome.stderr.contains("debug: hello") && !outcome.stdout.contains("hello"));
    let is_counter = |line: &str| line.split_whitespace().eq(["work", "bytes", "12"]);
    assert!(outcome.stdout.lines().any(is_counter), "{}", outcome.stdout);

    let mut command = project.command(&["run", ".", "--overwrite"]);
    Process::start(command.env("HEDDLE_LOG", "heddle=debug")).finish().says("debug: hello");
}

#[test]
fn a_plugin_cannot_drive_the_terminal() {
    let message = r#"message = "a\u001b[2J\u009b\nerror: forged""#;
    for (processor, how) in [("testing.chatter", ""), ("testing.misbehave", ", how = 'fatal'")] {
        let project = Project::sample(processor, &format!("{message}{how}"));
        let outcome = project.run(&["--json"]).says(r"a\u{1b}[2J\u{9b}");
        let text = outcome.stdout + &outcome.stderr;
        assert!(!text.contains(['\x1b', '\u{9b}']), "{text:?}");
        assert!(!text.contains("\nerror: forged"), "{text}");
    }
}

#[test]
fn set_paths_are_relative_to_the_caller_and_others_to_the_file() {
    let project = Project::new();
    project.file("my job [1]/job.toml", one_vertex_job("stock.pass", ""));
    project.file("my job [1]/data", "beside the job\n").file("data", "beside the caller\n");
    project.heddle(&["run", "my job [1]/job.toml", "--set", "output=a=b"]).succeeds();
    assert_eq!(project.output("a=b"), ["beside the job"]);
    project.heddle(&["run", "my job [1]", "--set", "input=data"]).succeeds();
    assert_eq!(project.output("my job [1]/out"), ["beside the caller"]);
}

#[test]
fn existing_output_is_kept_unless_overwrite_is_given() {
    let project = Project::sample("stock.pass", "");
    project.run(&["--no-sync"]).succeeds();
    project.file("data/lines.txt", "shuttle\n");
    project.run(&[]).exits(1).says("overwrite");
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
    project.run(&["--overwrite"]).succeeds();
    assert_eq!(project.output("out"), ["shuttle"]);
}

#[test]
fn overwriting_the_input_is_refused() {
    let project = Project::sample("stock.pass", "");
    project.run(&["--overwrite", "--set", "output=."]).exits(2).says("would replace the input");
    assert_eq!(project.files("."), ["data/lines.txt", "job.toml"]);
}

#[test]
fn several_workers_share_a_shuffle() {
    let project = Project::with_job(
        r#"
        [vertex.make]
        processor = "testing.generate"
        input = { initializer = "testing.generate", config = { tasks = 6, records = 100 } }
        config = { keys = 10 }

        [vertex.count]
        processor = "stock.count"
        from.make = { route = "hash" }
        output = { path = "out" }
        "#,
    );
    let flags = ["--workers", "3", "--slots", "2", "--buffer-memory", "8MiB", "--dir", "scratch"];
    let outcome = project.run(&[&flags[..], &["--json"]].concat()).succeeds();
    assert_eq!(outcome.vertex("count")["parallelism"], 6);
    let count = |line: &String| line.split_once('\t').unwrap().1.parse::<u32>().unwrap();
    assert_eq!(project.output("out").iter().map(count).sum::<u32>(), 600);
    assert_eq!(project.path("scratch").read_dir().unwrap().count(), 0);
}

#[test]
fn a_dash_prints_the_first_records_and_nothing_else() {
    let project = Project::sample("stock.pass", "");
    let outcome = project.run(&["--set", "output=-", "--limit", "2"]).succeeds().says("succeeded");
    assert_eq!(outcome.stdout, "warp\nweft\n");
    assert_eq!(project.files("."), ["data/lines.txt", "job.toml"]);
    assert!(project.leftovers().is_empty());
    project.run(&["--set", "output=-", "--json"]).exits(2).says("both write to stdout");
}

#[test]
fn a_pipe_gets_the_exact_bytes() {
    let (project, bytes) = (Project::sample("stock.pass", ""), b"caf\xe9\x1b\0\n");
    project.file("data/lines.txt", bytes);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let args = ["run", ".", "--set", "output=-"];
    let run = Process::start_writing_to(&mut project.command(&args), Some(writer.into()));
    run.finish().succeeds();
    let mut printed = Vec::new();
    reader.read_to_end(&mut printed).unwrap();
    assert_eq!(printed, bytes);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let project = Project::sample("stock.pass", "");
    for args in [&["run", ".", "--set", "output=-"][..], &["run", "."], &["check", "."], &["-h"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let run = Process::start_writing_to(&mut project.command(args), Some(writer.into()));
        let outcome = run.finish().succeeds();
        assert!(!outcome.stderr.contains("error"), "{}", outcome.stderr);
    }
    assert!(project.leftovers().is_empty());
}

#[test]
fn an_interrupt_ends_printing_to_a_reader_that_has_stalled() {
    let project = Project::sample("stock.pass", "");
    project.file("data/lines.txt", "a line of text\n".repeat(100_000));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let args = ["run", ".", "--set", "output=-"];
    let run = Process::start_writing_to(&mut project.command(&args), Some(writer.into()));
    reader.read_exact(&mut [0]).unwrap();
    run.signal(Signal::INT);
    run.finish().exits(1).says("interrupted");
    assert!(project.leftovers().is_empty());
}

#[test]
fn a_panic_shows_its_message_vertex_and_split() {
    let project = Project::sample("testing.misbehave", "how = 'panic', message = 'snapped'");
    let outcome = project.run(&[]).exits(1).prints("failed");
    outcome.says("H0203").says("snapped").says("vertex `work`").says("data/lines.txt");
    assert!(!project.path("out").exists());
}

#[test]
fn a_missing_input_is_named() {
    let project = Project::sample("stock.pass", "");
    project.run(&["--set", "input=absent.txt"]).exits(1).says("H0301").says("absent.txt");
    assert!(!project.path("out").exists());
}

/// Starts `heddle run` with SIGHUP set to `SIG_DFL` or `SIG_IGN`, whatever the tests inherited.
fn start_run(project: &Project, on_hangup: libc::sighandler_t) -> Process {
    let mut command = project.command(&["run", "job.toml"]);
    // SAFETY: `signal` is async-signal-safe, and neither value is a handler that could run.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, on_hangup);
            Ok(())
        });
    }
    Process::start(&mut command)
}

#[test]
fn a_job_under_nohup_outlives_its_terminal() {
    let project = Project::sample("testing.misbehave", "how = 'sleep', millis = 1000");
    let mut run = start_run(&project, libc::SIG_IGN);
    run.wait_for_stderr("misbehaving in task 0");
    run.signal(Signal::HUP);
    run.finish().succeeds();
    assert_eq!(project.output("out").len(), 3);
}

#[test]
fn a_signal_cancels_the_job_and_cleans_up() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let project = Project::sample("testing.misbehave", "how = 'spin'");
        let mut run = start_run(&project, libc::SIG_DFL);
        run.wait_for_stderr("misbehaving in task 0");
        run.wait_for_stderr("running, 0/1 tasks");
        run.signal(signal);
        run.finish().exits(1).prints("killed").says("H0105");
        assert!(!project.path("out").exists());
        assert!(project.leftovers().is_empty());
    }
}

#[test]
fn a_second_interrupt_does_not_wait_for_the_job() {
    let project = Project::with_job(
        r#"
        [vertex.work]
        processor = "testing.misbehave"
        config = { how = "sleep", when = "open" }
        parallelism = 1
        output.path = "out"
        output.committer = "testing.misbehave"
        output.config = { how = "sleep", step = "abort" }
        "#,
    );
    let mut run = project.start(&["run", "job.toml"]);
    run.wait_for_stderr("misbehaving in task");
    run.signal(Signal::INT);
    run.wait_for_stderr("committer abort");
    run.signal(Signal::INT);
    run.finish().exits(130);
    assert!(project.leftovers().is_empty());
}

#[test]
fn side_files_reach_the_plugin() {
    let job = one_vertex_job("testing.lookup", "file = 'terms'");
    let project = Project::with_job(&format!("files.terms = 'terms.tsv'\n{job}"));
    // Long enough to be sent in several pieces.
    let filler: String = (0..3_000).map(|n| format!("{n}\t{}\n", "x".repeat(1_000))).collect();
    project.file("terms.tsv", filler + "warp\talong\n").file("data", "warp\nweft\n");
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["warp\talong", "weft\t?"]);
}

/// Starts a run whose one task never ends, and returns once that task runs.
fn start_stuck_run(project: &Project, output: &str) -> Process {
    project.job(&one_vertex_job("testing.misbehave", "how = 'sleep'"));
    let mut run = project.start(&["run", "job.toml", "--set", &format!("output={output}")]);
    run.wait_for_stderr("misbehaving in task 0");
    project.job(&one_vertex_job("stock.pass", ""));
    run
}

#[test]
fn an_output_belongs_to_one_run_at_a_time() {
    let project = Project::sample("stock.pass", "");
    let first = start_stuck_run(&project, "all/out");
    std::os::unix::fs::symlink("all/out", project.path("alias")).unwrap();
    for output in ["all/out", "all", "all/out/below", "alias", "alias/below"] {
        let second = project.run(&["--overwrite", "--set", &format!("output={output}")]);
        second.exits(1).says("H0104");
    }
    project.run(&["--set", "output=all/beside"]).succeeds();
    assert!(!project.path("all/out/below").exists());

    first.signal(Signal::KILL);
    first.finish();
    project.run(&["--set", "output=all/out"]).succeeds();
    assert_eq!(project.output("all/out"), ["warp", "weft", "reed"]);
}

#[test]
fn a_run_sweeps_the_scratch_folders_of_dead_runs_only() {
    let project = Project::sample("stock.pass", "");
    let _alive = start_stuck_run(&project, "first");
    let of_the_living = project.leftovers();
    let killed = start_stuck_run(&project, "second");
    killed.signal(Signal::KILL);
    killed.finish();
    assert_eq!(project.leftovers().len(), 2);
    project.run(&[]).succeeds();
    assert_eq!(project.leftovers(), of_the_living);
}
