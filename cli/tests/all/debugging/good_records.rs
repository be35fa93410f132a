//! What must not become a dead letter.

use super::{letters, picky};
use crate::kafka::job;
use crate::support::kafka::Kafka;
use crate::support::{Project, Signal, wait_for};
use rdkafka::Message;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const SET_ASIDE: &str = "dead_letter.path = 'failed'\nmax_attempts = 1\n";

fn field(lines: Vec<String>, name: &str) -> Value {
    letters(lines).iter().map(|letter| letter[name].clone()).collect()
}

fn touchy(processor: &str, how: &str, lines: impl AsRef<[u8]>) -> Project {
    picky(processor, &format!("{SET_ASIDE}config.how = '{how}'\nmemory = '32MiB'"), lines)
}

/// From the files `a` and `b`, by the field before the first comma.
fn behind_sorted_edges(processor: &str) -> Project {
    let read = |name| {
        format!(
            "[vertex.{name}]\nprocessor = 'stock.key'\ninput.path = '{name}'\n\
             config = {{ separator = ',', field = 1 }}\n"
        )
    };
    Project::with_job(&format!(
        "{}{}[vertex.work]\nprocessor = \"testing.{processor}\"\nparallelism = 1\n\
         from.a = {{ route = 'hash', sorted = true }}\nfrom.b = {{ route = 'hash', sorted = true }}\n\
         output.path = 'out'\n{SET_ASIDE}",
        read("a"),
        read("b")
    ))
}

#[test]
fn records_that_differ_only_in_time_are_told_apart_and_their_letters_have_it() {
    let project = Project::with_job(&format!(
        "[stream]\n[vertex.read]\nprocessor = \"testing.stamp\"\ninput.path = 'in'\n\
         [vertex.work]\nprocessor = \"testing.touchy\"\nconfig.how = 'early'\nparallelism = 1\n\
         from.read.route = 'hash'\noutput.path = 'out'\n{SET_ASIDE}"
    ));
    let lines = [1, 2, 3, 4, 5, 0, 6, 7, 8, 9].map(|time| format!("{time} k 1\n"));
    project.file("in", lines.concat()).run(&[]).succeeds();
    assert_eq!(project.committed("out").len(), 6);
    let mut times = field(project.committed("failed"), "time");
    times.as_array_mut().unwrap().sort_by_key(Value::as_i64);
    assert_eq!(times, json!([0, 1, 2, 3]));
}

#[test]
fn an_equal_record_is_tried_however_many_have_failed_before_it() {
    let project = touchy("touchy", "shut", "x\nx\nx\nx\nopen\nx\nx\nshut\nx\nopen\nx\n");
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["open", "x", "x", "shut", "open", "x"]);
    assert_eq!(field(project.output("failed"), "line"), json!([1, 2, 3, 4, 9]));
}

/// Checkpoints go on while each restarted task connects, and either task's failure restarts both.
#[test]
fn a_stream_from_kafka_sets_aside_just_the_messages_that_fail() {
    let kafka = Kafka::with_topics(&[("in", 2)]);
    let settings = format!(
        "config.how = 'shut'\nparallelism = 2\n{SET_ASIDE}\
         [vertex.keep]\nprocessor = 'stock.pass'\nfrom.work.route = 'round-robin'\noutput.path = 'out'"
    );
    let top = "stream.interval = '10ms'";
    let project = Project::with_job(&job(&kafka.brokers, top, "testing.touchy", "", &settings));
    let run = project.start(&["run", "--state", "state"]);
    let mut sent = 0;
    for values in [&["x", "x", "x"][..], &["open", "x", "x"], &["shut", "x", "open", "x"]] {
        let messages = Vec::from_iter(values.iter().map(|value| (7, value)));
        (0..2).for_each(|partition| kafka.send("in", partition, &messages));
        sent += 2 * values.len();
        wait_for("every message to be committed", || {
            (project.committed("out").len() + project.committed("failed").len() >= sent)
                .then_some(())
        });
    }
    run.signal(Signal::INT);
    run.finish().succeeds();
    assert_eq!(project.committed("out"), [&["open"; 4][..], &["shut"; 2], &["x"; 6]].concat());
    assert_eq!(field(project.committed("failed"), "time"), Value::from(vec![7; 8]));
}

#[test]
fn a_batch_from_kafka_sets_aside_just_the_messages_that_fail() {
    let kafka = Kafka::with_topics(&[("in", 1), ("failed", 1)]);
    let values = ["a", "poison-error", "b", "poison-trap", "poison-late", "c"];
    kafka.send("in", 0, &values.map(|value| (1, value)));
    let brokers = &kafka.brokers;
    let settings = format!(
        "output.path = 'out'\ndead_letter.kafka = {{ brokers = '{brokers}', topic = 'failed' }}"
    );
    let project = Project::with_job(&job(brokers, "", "testing.picky", "", &settings));
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["a", "b", "c"]);
    let messages = kafka.messages("failed", 1);
    let lines = messages.iter().map(|it| it.payload_view::<str>().unwrap().unwrap().to_owned());
    // A topic is written at least once, and an attempt that restarts may have sent some.
    let letters = letters(lines.collect());
    let found = BTreeSet::from_iter(letters.iter().map(|letter| letter["value"].as_str()));
    assert_eq!(found, ["poison-error", "poison-late", "poison-trap"].map(Some).into());
}

#[test]
fn behind_sorted_edges_a_processor_of_records_loses_only_the_values_that_fail() {
    // The key `large` does not fit in one call.
    let large =
        |range: std::ops::Range<u32>| String::from_iter(range.map(|it| format!("large,{it}\n")));
    let a = format!(
        "j,1\nk,1\nk,poison-error\nk,2\n{}large,poison-trap\n{}",
        large(0..40_000),
        large(0..9)
    );
    let b = format!("k,3\nk,poison-late\n{}large,poison-error\nz,1\n", large(0..40_000));
    let project = behind_sorted_edges("adder");
    project.file("a", &a).file("b", &b).run(&[]).succeeds();

    let good = a.lines().chain(b.lines()).filter(|line| !line.contains("poison"));
    let good = good.map(|line| format!("{}\t{line}", line.split_once(',').unwrap().0));
    let mut expected = Vec::from_iter(good);
    expected.push(format!("total\t{}", expected.len()));
    expected.sort();
    assert!(project.sorted_output("out") == expected);
    assert!(project.output("out").iter().map(|line| &line[..1]).rev().skip(1).rev().is_sorted());
    let bad = ["k,poison-error", "k,poison-late", "large,poison-trap", "large,poison-error"];
    assert_eq!(field(project.output("failed"), "value"), json!(bad));
    assert_eq!(field(project.output("failed"), "input"), json!(["a", "b", "a", "b"]));
}

#[test]
fn a_key_that_is_set_aside_leaves_nothing_in_the_processors_fields() {
    let project = behind_sorted_edges("group_adder");
    project.file("a", "j,1\nk,1\nk,poison-error\n").file("b", "k,2\nz,1\n").run(&[]).succeeds();
    assert_eq!(project.output("out"), ["total\t2"]);
    assert_eq!(project.output("failed").len(), 3);
}

#[test]
fn running_out_of_memory_fails_the_job() {
    let lines = String::from_iter((0..40).map(|number| format!("{number}\n")));
    let failed = touchy("touchy", "hoard", lines).run(&[]).exits(1).says("H0204");
    failed
        .says("raise `memory`")
        .says("`dead_letter` cannot help, since what earlier records left");
}

#[test]
fn a_mistake_that_any_record_would_meet_fails_the_job() {
    let cases = [
        ("config", "the `config` in the job file is wrong"),
        ("secret", "no secret named `UNLISTED`"),
        ("unwrapped", "no secret named `UNLISTED`"),
        ("reworded", "no secret named `UNLISTED`"),
        ("file", "no side file"),
        ("number", "as `u64`"),
        ("row", "as a row"),
        ("time", "no event time"),
        ("host", "may not reach"),
    ];
    for (how, cause) in cases {
        for processor in ["touchy", "touchy_async"] {
            let failed = touchy(processor, how, "a\nb\n").run(&[]).exits(1).says(cause);
            let failed = failed.says("no record is at fault").says("record: \"a\"");
            assert!(!failed.stderr.contains("starting again"), "{}", failed.stderr);
        }
    }
    let settings = format!("{SET_ASIDE}config.how = 'pair'\ninput.format = 'jsonl'");
    picky("touchy", &settings, "{}\n").run(&[]).exits(1).says("no record is at fault");
}

#[test]
fn a_value_of_the_right_type_that_cannot_be_read_is_still_set_aside() {
    let project = touchy("touchy", "text", b"a\n\xff\nb\n");
    project.run(&[]).succeeds();
    assert_eq!(field(project.output("failed"), "line"), json!([2]));
}

#[test]
fn a_panic_in_a_combiner_names_no_record_and_fails_the_job_at_once() {
    for key in ["short", "a key that is longer than a block"] {
        let lines = format!("{key}\n").repeat(256) + &"other\n".repeat(1_000);
        let failed = touchy("touchy", "merge", lines).run(&["--json"]).exits(1);
        let failed = failed.says("the sum does not fit in u8").says("no record is at fault");
        assert!(failed.json()["failure"]["evidence"]["record"].is_null(), "{}", failed.stderr);
        assert_eq!(failed.vertex("work")["killed_attempts"], 0);
    }
}

#[test]
fn the_time_of_a_record_that_is_set_aside_makes_no_other_late() {
    let project = Project::with_job(&format!(
        "stream.interval = '10ms'\n[vertex.read]\nprocessor = \"testing.touchy\"\n\
         config.how = 'clock'\ninput = {{ path = 'in', follow = true }}\nparallelism = 1\n{SET_ASIDE}\
         [vertex.work]\nprocessor = \"testing.windows\"\nconfig.size = 10\nfrom.read.route = 'hash'\n\
         output.path = 'out'"
    ));
    project.file("in/lines", "1 k\n5000 poison-error\n");
    let run = project.start(&["run", "--state", "state"]);
    wait_for("the letter", || (project.committed("failed").len() == 1).then_some(()));
    project.append("in/lines", "2 k\n9000 k\n");
    wait_for("the window", || (!project.committed("out").is_empty()).then_some(()));
    run.signal(Signal::INT);
    run.finish().succeeds();
    assert_eq!(project.committed("out"), ["k\t0\t10\t2"]);
}
