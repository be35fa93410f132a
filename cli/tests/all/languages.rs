//! The Python and C SDKs, against each other and against Rust.
//!
//! A Python plugin is slow to build and compile, so all these tests share one.

use crate::support::{Project, Signal, repository, wait_for};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;

const LANGUAGES: [&str; 2] = ["python", "c"];

/// The folder of `plugins/testing-LANGUAGE`, once that is built and compiled.
fn plugin(language: &str) -> PathBuf {
    static READY: [OnceLock<()>; 2] = [const { OnceLock::new() }; 2];
    let folder = repository(&format!("plugins/testing-{language}"));
    READY[usize::from(language == "c")].get_or_init(|| {
        Project::new().heddle(&["inspect", folder.to_str().unwrap()]).succeeds();
    });
    folder
}

/// The job can use each of the `languages` as a plugin.
pub(crate) fn project(languages: &[&str], job: &str) -> Project {
    let declared = languages.iter().map(|name| format!("plugins.{name} = {:?}\n", plugin(name)));
    Project::with_job(&(declared.collect::<String>() + job))
}

fn one_vertex(language: &str, processor: &str, settings: &str) -> Project {
    let job = format!(
        "[vertex.work]\nprocessor = '{language}.{processor}'\ninput.path = 'in'\n\
         output.path = 'out'\nmax_attempts = 1\n{settings}"
    );
    project(&[language], &job)
}

#[test]
fn the_cases_of_each_sdk_pass() {
    for language in LANGUAGES {
        Project::new().heddle(&["test", plugin(language).to_str().unwrap()]).succeeds();
    }
}

/// Sizes and numbers lie at the edges where an encoding changes its form.
fn random_item(random: &mut fastrand::Rng, depth: u32, is_key: bool) -> Value {
    let edge =
        |random: &mut fastrand::Rng| (1_u64 << random.u32(..64)).wrapping_sub(random.u64(..2));
    let size = |random: &mut fastrand::Rng| [0, 1, 2, 15, 16, 31, 32, 255, 256][random.usize(..9)];
    let count = if depth == 2 { size(random) } else { random.usize(..4) };
    match random.u32(..if depth == 0 { 6 } else { 8 }) {
        0 => [json!(null), json!(true), json!(false), json!(u64::MAX)][random.usize(..4)].clone(),
        1 => edge(random).into(),
        2 => (!((edge(random) & i64::MAX as u64) as i64)).into(),
        3 => [0.0, 1.0, -1.5, 0.1, 1e300, -5e-324][random.usize(..6)].into(),
        4 => "x".repeat(size(random)).into(),
        5 => (0..count)
            .map(|_| ['\0', '\u{1}', 'é', '😀'][random.usize(..4)])
            .collect::<String>()
            .into(),
        7 if !is_key => {
            (0..count).map(|at| (at.to_string(), random_item(random, depth - 1, false))).collect()
        }
        _ => (0..count).map(|_| random_item(random, depth - 1, is_key)).collect(),
    }
}

#[test]
fn keys_and_values_have_the_same_bytes_in_every_language() {
    let mut job = "[vertex.make]\nprocessor = \"testing.json_records\"\ninput.path = 'in'\n\
         [vertex.direct]\nprocessor = 'testing.hex'\nfrom.make.route = 'forward'\noutput.path = 'rust'\n"
        .to_owned();
    for name in LANGUAGES {
        job += &format!(
            "[vertex.{name}]\nprocessor = '{name}.echo'\nfrom.make.route = 'forward'\n\
             [vertex.{name}-hex]\nprocessor = 'testing.hex'\nfrom.{name}.route = 'forward'\n\
             output.path = '{name}'\n"
        );
    }
    let mut random = fastrand::Rng::with_seed(8);
    let mut pair = |_| json!([true, false].map(|is_key| random_item(&mut random, 2, is_key)));
    let mut lines: Vec<_> = (0..600).map(|at| pair(at).to_string()).collect();
    lines.push(json!([0, ["x".repeat(1 << 16), vec![0; 1 << 16]]]).to_string());
    lines.push("scalars".into());
    let project = project(&LANGUAGES, &job);
    project.file("in", lines.join("\n")).run(&[]).succeeds();

    let expected = project.output("rust");
    assert_eq!(expected.len(), lines.len());
    let date = "ordered [30, 32, 30, 32, 36, 2d, 30, 33, 2d, 30, 31, 00, 01]\t";
    assert!(expected[lines.len() - 1].starts_with(date), "{}", expected[lines.len() - 1]);
    for language in LANGUAGES {
        let found = project.output(language);
        assert_eq!(found.len(), expected.len());
        for ((found, expected), line) in found.iter().zip(&expected).zip(&lines) {
            assert_eq!(found, expected, "{language}: {line}");
        }
    }
}

#[test]
fn a_group_larger_than_a_batch_passes_from_rust_through_python_and_c() {
    let project = project(
        &LANGUAGES,
        "[vertex.make]\nprocessor = \"testing.generate\"\nconfig.keys = 2\n\
         input = { initializer = 'testing.generate', config = { tasks = 2, records = 100000 } }\n\
         [vertex.python]\nprocessor = 'python.total'\nfrom.make.route = 'hash'\n\
         [vertex.c]\nprocessor = 'c.total'\nfrom.make.route = 'hash'\n\
         [vertex.both]\nprocessor = 'stock.sum'\nfrom.python.route = 'hash'\nfrom.c.route = 'hash'\n\
         output.path = 'out'",
    );
    project.run(&["--workers", "2"]).succeeds();
    let output = project.output("out");
    let totals = output.iter().map(|line| line.split_once('\t').unwrap().1.parse::<u64>().unwrap());
    assert_eq!((output.len(), totals.sum()), (2, 2 * (0..200_000).sum::<u64>()));
}

#[test]
fn event_time_passes_from_c_to_pythons_state_and_timers() {
    let project = project(
        &LANGUAGES,
        "stream.interval = '10ms'\n\
         [vertex.stamp]\nprocessor = 'c.stamp'\ninput = { path = 'in', follow = true }\n\
         [vertex.echo]\nprocessor = 'c.echo'\nfrom.stamp.route = 'round-robin'\n\
         [vertex.tally]\nprocessor = 'python.tally'\nfrom.echo.route = 'hash'\noutput.path = 'out'",
    );
    let until = |count: usize| {
        let run = project.start(&["run", "--state", "state"]);
        let has_all = || (project.committed("out").len() >= count).then_some(());
        wait_for("the reports", has_all);
        run.signal(Signal::INT);
        run.finish().succeeds();
    };
    project.file("in/log", "1 a 5\n20 b 6\n");
    until(1);
    project.append("in/log", "25 b 7\n99 c 0\n");
    until(2);
    assert_eq!(project.committed("out"), ["a\t[[5],[[5,[1]]]]", "b\t[[6,7],[[6,[20]],[7,[25]]]]"]);
}

#[test]
fn printing_reaches_the_log_and_each_task_draws_its_own_numbers() {
    for language in LANGUAGES {
        let project = one_vertex(language, "draw", "parallelism = 2");
        let run = project.file("in/a", "warp\n").file("in/b", "weft\n").run(&[]).succeeds();
        run.says("] printed warp\n").says("] warning: logged weft");
        assert_eq!(BTreeSet::from_iter(project.output("out")).len(), 2, "{language}");
    }
}

#[test]
fn a_python_exception_shows_its_traceback_and_its_record() {
    let project = one_vertex("python", "inverse", "");
    let run = project.file("in", "2\n000\n").run(&[]).exits(1);
    let run = run.says("ZeroDivisionError: division by zero").says("record: \"000\"");
    let run = run.says("File \"src/plugin.py\", line").says("return 1 / int(text)");
    assert!(!run.stderr.contains("_driver.py"), "{}", run.stderr);
}

#[test]
fn a_failure_in_c_shows_its_message_record_and_source_line() {
    let run = one_vertex("c", "inverse", "").file("in", "1\n00\n").run(&[]).exits(1);
    let run = run.says("cannot invert 0").says("record: \"00\"");
    let frames = run.stderr.lines().skip_while(|line| line.trim() != "backtrace:").skip(1);
    let frames: Vec<_> = frames.take_while(|line| line.starts_with("    ")).collect();
    assert!(matches!(frames[..], [only] if only.contains("src/plugin.c:")), "{}", run.stderr);
}

#[test]
fn records_that_fail_are_set_aside_and_leave_nothing_behind() {
    for (language, passed) in [("python", &["a", "b", "a+b"][..]), ("c", &["a", "b"])] {
        let project = one_vertex(language, "fussy", "dead_letter.path = 'failed'");
        project.file("in", "a\nearly\nlate\nchanging\nb\n").run(&[]).succeeds();
        assert_eq!(project.output("out"), passed);
        let letters = project.output("failed").into_iter();
        let letters: Vec<Value> = letters.map(|it| serde_json::from_str(&it).unwrap()).collect();
        let values: Vec<_> = letters.iter().map(|letter| &letter["value"]).collect();
        assert_eq!(values, ["early", "late", "changing"], "{language}");
        assert!(letters[0]["error"].to_string().contains("too early"), "{}", letters[0]);

        let run = project.file("in", "a\nearly\n").run(&["--overwrite", "--json"]).succeeds();
        assert_eq!(run.vertex("work")["killed_attempts"], 0, "{language}");
    }
}

#[test]
fn a_wrong_config_is_not_put_down_to_the_records() {
    let project = one_vertex("python", "inverse", "config.limts = 1\ndead_letter.path = 'failed'");
    project.file("in", "1\n").run(&[]).exits(1).says("`limts`");
}

#[test]
fn a_mistake_that_any_record_would_meet_fails_the_job_in_spite_of_dead_letters() {
    let shared = [("file", "no side file"), ("number", "cannot read"), ("output", "needs an")];
    let own = [("reworded", "no token"), ("none\none\none", "that a `Combiner` holds")];
    let cases = LANGUAGES.into_iter().flat_map(|language| shared.map(|case| (language, case)));
    for (language, (lines, cause)) in cases.chain(own.map(|case| ("python", case))) {
        let project = one_vertex(language, "blunder", "dead_letter.path = 'failed'");
        project.file("in", lines).run(&[]).exits(1).says(cause).says("no record is at fault");
    }
}

#[test]
fn behind_a_sorted_edge_just_what_is_not_set_aside_is_counted() {
    for language in LANGUAGES {
        for (processor, total, letters) in
            [("adder", "total\t4", 1), ("group_adder", "total\t2", 3)]
        {
            let job = format!(
                "[vertex.read]\nprocessor = 'stock.key'\ninput.path = 'in'\n\
                 config = {{ separator = ',', field = 1 }}\n\
                 [vertex.work]\nprocessor = '{language}.{processor}'\nparallelism = 1\n\
                 from.read = {{ route = 'hash', sorted = true }}\n\
                 output.path = 'out'\ndead_letter.path = 'failed'"
            );
            let project = project(&[language], &job);
            project.file("in", "a,1\nb,1\nb,error\nb,2\nc,1\n").run(&[]).succeeds();
            assert_eq!(project.output("out"), [total], "{language}");
            assert_eq!(project.output("failed").len(), letters, "{language}");
        }
    }
}

#[test]
fn a_config_of_the_wrong_shape_names_the_field() {
    let cases = [
        ("python", "limits = [{ most = 1 }, { most = 'ten' }]", "at `limits[1].most`: found text"),
        ("python", "limits = [{}]", "at `limits[0]`: missing field `most`"),
        ("python", "limts = []", "at `limts`: the plugin has no such key; did you mean `limits`?"),
        ("c", "most = 1.5", "at `most`: found a float, not an integer"),
        ("c", "mots = 1", "the plugin has no key `mots`"),
    ];
    for (language, config, cause) in cases {
        let project = one_vertex(language, "inverse", &format!("config = {{ {config} }}"));
        project.file("in", "1\n").run(&[]).exits(1).says(cause);
    }
}

#[test]
fn c_reads_a_config_of_any_shape() {
    let config = r#"config.any = { a = [1, -2.5e3, true, [], {}], "b:" = "\"\\\n\u0001é😀,]" }"#;
    let project = one_vertex("c", "show_config", config);
    project.file("in", "\n").run(&[]).succeeds();
    let expected = json!({ "a": [1, -2500.0, true, [], {}], "b:": "\"\\\n\u{1}é😀,]" });
    assert_eq!(project.output("out")[0], expected.to_string());
}

#[test]
fn c_chooses_each_records_task() {
    let project = project(
        &["c"],
        "[vertex.scatter]\nprocessor = 'c.scatter'\ninput.path = 'in'\n[vertex.tag]\n\
         processor = \"testing.tag\"\nparallelism = 3\nfrom.scatter.route = 'plugin'\noutput.path = 'out'",
    );
    project.file("in", "5\n3\n").run(&[]).succeeds();
    assert_eq!(project.output("out"), ["0\t3", "2\t5"]);
}

#[test]
fn a_python_attribute_that_a_checkpoint_would_lose_is_named() {
    let (job, project) = (plugin("python").join("stream.toml"), Project::new());
    let cases = format!(
        "job = {job:?}\n[[case]]\nname = 'n'\nset.processor = 'undeclared'\n\
         input.stamp = ['1 a 2']\nexpect.work = []"
    );
    let test = project.file("tests/a.toml", cases).heddle(&["test"]);
    test.exits(1).prints("`self.last` has changed since `open`");
}

#[test]
fn rows_of_a_file_are_read_by_type_and_passed_on_unchanged() {
    let csv = "code,count,price,day,is_gift,discount,at\n007,3,0.50,2026-03-01,true,,2026-03-01T09:30:00.123456789Z\n";
    let expected =
        [("python", r#"["1.50",true,null]"#), ("c", r#"{"cost":1.5,"discounted":false}"#)];
    for (language, order) in expected {
        let project = one_vertex(language, "orders", "input.format = 'csv'");
        project.file("in", csv).run(&[]).succeeds();
        assert_eq!(project.output("out"), [format!("2026-03-01\t007\t{order}")]);

        let typed = "input.format = 'csv'\noutput.format = 'csv'\n\
            input.schema = { price = 'decimal', day = 'date', at = 'timestamp', count = 'int' }";
        let project = one_vertex(language, "rows", typed);
        project.file("in", csv).run(&[]).succeeds();
        assert_eq!(project.output("out"), Vec::from_iter(csv.lines()), "{language}");
    }
}
