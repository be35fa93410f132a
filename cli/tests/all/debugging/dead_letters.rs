use super::{letters, picky, source_line};
use crate::support::{Cluster, Project, wait_for};

const SET_ASIDE: &str = "dead_letter.path = 'failed'\nmax_attempts = 1\n";

fn sorted<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn values(lines: Vec<String>) -> Vec<String> {
    sorted(letters(lines).iter().map(|letter| letter["value"].as_str().unwrap()))
}

/// Numbered lines, with one of `poisons` after each hundred.
fn mixed(poisons: &[&str]) -> String {
    let hundred = |at: usize| String::from_iter((0..100).map(|it| format!("{}\n", at * 100 + it)));
    poisons.iter().enumerate().map(|(at, how)| format!("{}poison-{how}\n", hundred(at))).collect()
}

/// The good lines and the bad.
fn parted(lines: &str) -> (Vec<String>, Vec<String>) {
    let (bad, good): (Vec<_>, Vec<_>) = lines.lines().partition(|it| it.starts_with("poison-"));
    (sorted(good), sorted(bad))
}

#[test]
fn errors_are_set_aside_in_one_attempt_with_their_causes_and_places() {
    let project = picky("picky", SET_ASIDE, b"a\npoison-error\nb\npoison-fatal \xff\n");
    let vertex = project.run(&["--json"]).succeeds().vertex("work");
    assert_eq!(project.output("out"), ["a", "b"]);
    assert_eq!(
        (&vertex["killed_attempts"], &vertex["metrics"]["dead_letters"]),
        (&0.into(), &2.into())
    );
    let mut letters = letters(project.output("failed"));
    let traceback = letters[0].as_object_mut().unwrap().remove("traceback").unwrap();
    assert!(traceback.as_str().unwrap().contains(&source_line("it tastes bad")));
    let expected = serde_json::json!({
        "vertex": "work", "task": 0, "input": "input", "code": "H0202", "error": "it tastes bad",
        "value": "poison-error", "file": project.path("in"), "line": 2, "offset": 2,
    });
    assert_eq!(letters[0], expected);
    assert_eq!(letters[1]["value_base64"], "cG9pc29uLWZhdGFsIP8=");
}

#[test]
fn records_that_trap_or_fail_half_done_are_set_aside_and_the_rest_is_exact() {
    let lines = mixed(&["panic", "error", "trap", "late", "spin", "panic", "trap 2", "fatal"]);
    for processor in ["picky", "picky_async"] {
        let project = picky(processor, &format!("{SET_ASIDE}call_timeout = '1s'"), &lines);
        let vertex = project.run(&["--json"]).succeeds().vertex("work");
        assert_eq!(
            (project.sorted_output("out"), values(project.output("failed"))),
            parted(&lines)
        );
        assert_eq!(vertex["failed_attempts"], 0);
    }
}

#[test]
fn a_key_that_fails_is_set_aside_with_all_its_values() {
    let project = Project::with_job(
        "[vertex.read]\nprocessor = 'stock.key'\ninput.path = 'in'\n\
         config = { separator = ',', field = 1 }\n\
         [vertex.work]\nprocessor = \"testing.picky_count\"\nfrom.read.route = 'hash'\n\
         parallelism = 1\noutput.path = 'out'\n\
         dead_letter = { path = 'failed', max_records = 'unlimited' }",
    );
    // The large groups do not fit in one call.
    let sizes = [("a", 2), ("poison-error", 3), ("poison-error large", 40_000), ("poison-late", 1)];
    let sizes = sizes.into_iter().chain([("poison-trap", 40_000), ("z", 1)]);
    let group = |(key, size)| (0..size).map(move |number| format!("{key},{number}\n"));
    let lines: String = sizes.flat_map(group).collect();
    project.file("in", &lines).run(&[]).succeeds();
    assert_eq!(project.output("out"), ["a\t2", "z\t1"]);
    assert!(values(project.output("failed")) == parted(&lines).1);
}

#[test]
fn the_budget_holds_for_a_task_and_for_the_whole_vertex_and_nothing_is_committed_past_it() {
    let job = |top: &str, most: u32| {
        format!(
            "{top}[vertex.work]\nprocessor = \"testing.picky\"\nparallelism = 2\ninput.path = 'in'\n\
             output.path = 'out'\ndead_letter = {{ path = 'failed', max_records = {most} }}"
        )
    };
    for top in ["", "[stream]\n"] {
        let project = Project::with_job(&job(top, 1));
        let lines = "a\npoison-error\npoison-error\n";
        project.file("in/a", lines).file("in/b", lines);
        let failed = project.run(&[]).exits(1).says("H0208: more than 1 records failed");
        failed.says("the last with H0202: it tastes bad").says(", line 3, byte 15");
        project.job(&job(top, 3)).run(&[]).exits(1).says("H0208").says("over all its tasks");
        assert!(project.committed("failed").len() <= 3 && !project.path("out/_SUCCESS").exists());
        project.job(&job(top, 4)).run(&["--overwrite"]).succeeds().prints("(dead letters)");
        assert_eq!(project.output("failed").len(), 4);
    }
}

#[test]
fn a_stream_goes_on_past_its_poisons_exactly_once_through_the_loss_of_a_worker() {
    let project = Project::with_job(
        "restart = { strategy = 'fixed-delay', restarts = 0 }\nstream.interval = '50ms'\n\
         [vertex.read]\nprocessor = 'stock.pass'\nparallelism = 1\n\
         input = { path = 'in', follow = true }\n\
         [vertex.work]\nprocessor = \"testing.picky\"\nfrom.read.route = 'round-robin'\n\
         parallelism = 2\nmax_attempts = 1\noutput.path = 'out'\ndead_letter.path = 'failed'",
    );
    let mut lines = mixed(&["panic 1", "error", "trap 1"]);
    project.file("in/lines", &lines);
    let mut cluster = Cluster::start_with(&project, 2, &["--heartbeat-timeout", "3s"]);
    let id = cluster.detach(&[]);
    let expect = |cluster: &Cluster, lines: &str| {
        wait_for("every line to be committed", || {
            let status = cluster.heddle(&["status", &id, "--json"]).json();
            assert!(status["failure"].is_null(), "{}", status["failure"]);
            let count = project.committed("out").len() + project.committed("failed").len();
            (count >= lines.lines().count()).then_some(())
        });
        assert_eq!((project.committed("out"), values(project.committed("failed"))), parted(lines));
    };
    expect(&cluster, &lines);

    let more = mixed(&["late", "panic 1", "trap 2"]);
    project.append("in/lines", &more);
    lines += &more;
    cluster.workers.remove(0);
    expect(&cluster, &lines);
}

#[test]
fn a_failure_that_is_of_no_record_still_fails_the_job() {
    let settings = format!("{SET_ASIDE}config = {{ how = 'panic', when = 'close' }}");
    picky("misbehave", &settings, "a\n").run(&[]).exits(1).says("misbehaving as asked");
}

#[test]
fn a_dead_letter_table_is_checked() {
    let cases = [
        ("dead_letter.max_records = 5", "`path`"),
        ("dead_letter = { path = 'failed', max_records = -1 }", "or \"unlimited\""),
        ("dead_letter = { path = 'failed', format = 'lines' }", "unknown key `format`"),
        ("dead_letter.path = 'failed'\noutputs.dead_letter.path = 'other'", "dead_letter"),
    ];
    for (settings, cause) in cases {
        picky("picky", settings, "a\n").heddle(&["check", "job.toml"]).exits(2).says(cause);
    }
}
