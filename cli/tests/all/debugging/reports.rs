use super::{letters, picky, source_line};
use crate::support::{Cluster, Project};
use std::fmt::Write;

#[test]
fn a_panic_on_one_record_in_ten_million_is_reported_replayed_and_set_aside() {
    const BAD: usize = 7_654_321;
    let (mut lines, mut offset) = (String::new(), 0);
    for number in 1..=10_000_000 {
        if number == BAD {
            offset = lines.len();
            lines += "poison-panic here\n";
        } else {
            writeln!(lines, "{number}").unwrap();
        }
    }
    let project = picky("picky", "max_attempts = 2", &lines);
    let failed = project.run(&[]).exits(1).says("the plugin panicked: it is poison");
    let failed = failed.says("record: \"poison-panic here\"");
    let failed = failed.says(&format!("in, line {BAD}, byte {offset}\n"));
    let frame = format!("{}\n", source_line("panic!(\"it is poison"));
    let failed = failed.says(&frame);
    assert!(!failed.stderr.contains("driver.rs"), "{}", failed.stderr);

    let bundle = failed.stderr.split_once("heddle replay ").unwrap().1.trim_end();
    let replayed = Project::new().heddle(&["replay", bundle]).exits(1).prints("is reproduced");
    replayed.says(&frame).says("record: \"poison-panic here\"");

    let project = picky("picky", "dead_letter.path = 'failed'", &lines);
    project.run(&["--no-sync"]).succeeds();
    assert!(project.output_bytes("out") == lines.replace("poison-panic here\n", "").as_bytes());
    let [letter] = &letters(project.output("failed"))[..] else { panic!("not one letter") };
    assert_eq!(
        (&letter["value"], &letter["offset"]),
        (&"poison-panic here".into(), &offset.into())
    );
}

#[test]
fn each_way_of_failing_names_the_record_its_place_the_source_line_and_the_last_lines() {
    let cases = [
        ("error", "H0202", "bail!(\"it tastes bad"),
        ("fatal", "H0202", "it tastes awful"),
        ("panic", "H0203", "panic!(\"it is poison"),
        ("trap", "H0203", "process::abort"),
        ("spin", "H0205", "black_box(())"),
    ];
    for (how, code, source) in cases {
        let lines = format!("say one\r\nsay \x1b[2Jtwo\npoison-{how} \x1b\nsay three\n");
        let project = picky("picky", "max_attempts = 2\ncall_timeout = '1s'", lines);
        let outcome = project.run(&["--json"]).exits(1).says(&source_line(source));
        let (failure, text) = (&outcome.json()["failure"], &outcome.stderr);
        let (record, log) = (&failure["evidence"]["record"], &failure["evidence"]["log"]);
        assert_eq!(failure["code"], code, "{text}");
        assert_eq!(record["value"], format!("poison-{how} \x1b"), "{text}");
        assert_eq!((&record["place"]["line"], &record["place"]["offset"]), (&3.into(), &21.into()));
        assert_eq!(*log, serde_json::json!(["say one", "say \x1b[2Jtwo"]));
        assert!(!text.contains('\x1b') && !text.contains("/rustc/"), "{text}");
    }
}

#[test]
fn a_committer_that_panics_has_a_backtrace_too() {
    let settings = "output.committer = \"testing.misbehave\"\n\
                    output.config = { how = 'panic', step = 'prepare' }";
    let failed = picky("picky", settings, "a\n").run(&["--json"]).exits(1);
    let evidence = &failed.json()["failure"]["evidence"];
    assert!(evidence["backtrace"][0]["file"].as_str().unwrap().ends_with("src/misbehave.rs"));
    assert_eq!(evidence["log"][1], "misbehaving in prepare");
}

#[test]
fn an_error_of_the_stock_plugin_has_no_traceback() {
    let project = picky("picky", "", "a\n");
    project.run(&[]).succeeds();
    let failed = project.run(&["--json"]).exits(1).says("already exists");
    assert!(failed.json()["failure"]["evidence"]["traceback"].is_null(), "{}", failed.stderr);
}

#[test]
fn a_test_case_that_panics_shows_the_record_and_the_source_line() {
    let project = picky("picky", "", "");
    let case = "[[case]]\nname = 'one'\ninput.work = ['a', 'poison-panic']\nexpect.work = []";
    let failed = project.file("tests/a.toml", case).heddle(&["test"]).exits(1);
    let frame = format!("{}\n", source_line("panic!(\"it is poison"));
    failed.prints("at: the record \"poison-panic\"").prints(&frame);
}

#[test]
fn what_a_plugin_prints_can_be_followed_and_filtered() {
    let project = Project::with_job(
        "[vertex.first]\nprocessor = \"testing.picky\"\ninput.path = 'in'\n\
         [vertex.first2]\nprocessor = \"testing.chatter\"\nfrom.first.route = 'forward'",
    );
    project.file("in", "say warp\nsay weft\n");
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    let logs = |flags: &[&str]| {
        let lines = cluster.heddle(&[&["logs", &id, "--json"], flags].concat()).succeeds();
        Vec::from_iter(lines.json_lines().iter().map(|line| line["message"].to_string())).join(" ")
    };
    assert_eq!(logs(&["--follow", "--source", "first"]), r#""say warp" "say weft""#);
    assert_eq!(logs(&["--source", "first/0.0", "--grep", "weft"]), r#""say weft""#);
    assert_eq!(logs(&["--source", "first/1"]), "");
    assert_eq!(logs(&["--level", "error"]), r#""error: hello""#);
    cluster.heddle(&["logs", &id, "--level", "loud"]).exits(2).says("debug, info, warning");
}

#[test]
fn a_profile_puts_the_time_in_the_function_that_spent_it() {
    let project = picky("burn", "config.rounds = 100000000", "a\nb\nc\n");
    project.run(&["--profile"]).succeeds().says("profile/work.folded");
    let profile = std::fs::read_to_string(project.path("profile/work.folded")).unwrap();
    let samples = |function| -> u64 {
        let stacks = profile.lines().map(|line| line.rsplit_once(' ').unwrap());
        stacks.filter(|it| it.0.contains(function)).map(|it| it.1.parse::<u64>().unwrap()).sum()
    };
    assert!(2 * samples(";burn") > samples(""), "{profile}");
}
