//! `heddle test`.

use crate::languages;
use crate::support::{Outcome, Project};

const COUNTING: &str = "params = { field = 1 }\n\
    [vertex.key]\nprocessor = 'stock.key'\nconfig.field = '${field}'\ninput.path = 'absent'\n\
    [vertex.count]\nprocessor = 'stock.count'\nfrom.key.route = 'hash'\noutput.path = 'out'";

fn test(project: &Project, case: &str) -> Outcome {
    project.file("tests/a.toml", format!("[[case]]\nname = 'one'\n{case}")).heddle(&["test"])
}

#[test]
fn a_case_that_differs_shows_what_is_missing_and_what_is_extra() {
    let project = Project::with_job(COUNTING);
    let case = "input.key = ['b', 'a', 'b', \"\\u001b[2J\"]\nexpect.count = [\"b\\t1\", \"a\\t1\"]";
    let expected = [
        "FAILED  tests/a.toml: one",
        "    `count` differs (- expected, + emitted):",
        r#"    + "\u001b[2J\t1""#,
        r#"      "a\t1""#,
        r#"    - "b\t1""#,
        r#"    + "b\t2""#,
        "",
        "0 passed, 1 failed\n",
    ];
    assert_eq!(test(&project, case).exits(1).stdout, expected.join("\n"));
    assert_eq!(project.heddle(&["test", "--json"]).exits(1).json()["cases"][0]["passed"], false);
    assert!(!project.path("out").exists());
}

#[test]
fn each_kind_of_expectation_can_pass_and_fail() {
    let project = Project::with_job(COUNTING);
    let cases = [
        ("expect.count = [\"b\\t1\", \"a\\t1\"]", None),
        ("expect.count = [\"b\\t1\", \"a\\t1\"]\nordered = true", Some("`count` differs")),
        ("expect.count = [\"a\\t1\", \"b\\t1\", \"b\\t1\"]", Some("- \"b\\t1\"")),
        ("expect.count.output = [\"x\\t2\"]\nset.field = 2", None),
        ("expect.key = []", Some("+ \"a\\ta x\"")),
        ("counters.key.none = 0", None),
        ("counters.key.none = 1", Some("`key` counts 0 \"none\", not 1")),
        ("error = 'H0202'\nset.field = 3", None),
        ("error = 'other'\nset.field = 3", Some("expects an error with \"other\"")),
        ("error = 'H0202'", Some("nothing failed")),
        ("expect.count = []\nset.field = 3", Some("at: vertex `key`")),
    ];
    for (expectation, problem) in cases {
        let outcome = test(&project, &format!("input.key = '''\r\na x\r\nb x'''\n{expectation}"));
        outcome.exits(problem.is_some().into()).prints(problem.unwrap_or("1 passed"));
    }
}

#[test]
fn a_faulty_case_is_refused_with_its_fix() {
    let project = Project::with_job(COUNTING);
    let cases = [
        ("expected.count = []", "unknown field `expected`"),
        ("expect.count = [1]", "write a list of lines"),
        ("input.key = []", "it checks nothing"),
        ("expect.cuont = []", "choose from: key, count"),
        ("expect.count.late = []", "with one of: output"),
        ("input.count = []\nexpect.count = []", "`count` has no input"),
        ("records.count = []\nexpect.count = []", "stand in for"),
        ("error = 'x'\nexpect.count = []", "both an `error` and results"),
        ("set.feild = 2\nexpect.count = []", "did you mean `field`?"),
        ("[[case.step]]\nwatermark = 1", "the job does not stream"),
        ("[[case.step]]\nwatermark = 2026-03-01", "such as 2026-03-01T12:00:00Z"),
    ];
    for (case, advice) in cases {
        test(&project, case).exits(2).says(advice);
    }
    test(&project, "expect.count = []").succeeds();
    project.heddle(&["test", "--case", "two"]).exits(2).says("no case whose name has \"two\"");
    Project::new().heddle(&["test"]).exits(2).says("there are no cases");
}

#[test]
fn state_that_a_restart_would_lose_fails_the_case() {
    let project = languages::project(
        &["c"],
        "stream = {}\n[vertex.seen]\nprocessor = 'c.forgetful'\ninput.path = 'in'\noutput.path = 'out'",
    );
    let outcome = test(&project, "input.seen = ['a', 'b']\nexpect.seen = ['1', '2']").exits(1);
    outcome.prints("passes until its tasks are restarted").prints("- \"2\"\n    + \"1\"");
}

#[test]
fn a_failed_case_shows_the_last_lines_of_the_log() {
    let project = Project::sample("testing.chatter", "message = 'warp'");
    test(&project, "input.work = ['a']\nexpect.work = []").exits(1).prints("[work] warning: ");
    let passed = test(&project, "input.work = ['a']\nexpect.work = ['a']").succeeds();
    assert!(!passed.stdout.contains("warp"));
}

#[test]
fn input_is_read_in_the_format_that_the_job_or_a_files_name_gives() {
    let job = |input| {
        format!("[vertex.v]\nprocessor = 'stock.pass'\noutput.path = 'out'\ninput = {input}")
    };
    let expected = r#"expect.v = ['{"loom":"alder","metres":7}']"#;
    let project = Project::with_job(&job("{ path = '*.csv', schema.metres = 'int' }"));
    test(&project, &format!("input.v = ['loom,metres', 'alder,7']\n{expected}")).succeeds();

    project.job(&job("{ path = 'data', schema.metres = 'int' }"));
    project.file("tests/one.tsv", "loom\tmetres\r\nalder\t7\r\n");
    test(&project, &format!("input.v.file = 'one.tsv'\n{expected}")).succeeds();
    test(&project, &format!("input.v.file = 'two.tsv'\n{expected}")).exits(2).says("no file");
    test(&project, &format!("input.v = ['a']\n{expected}")).exits(2).says("a `format`");
}
