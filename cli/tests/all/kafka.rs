//! Reading and writing Kafka topics.

use crate::support::kafka::{Kafka, PASSWORD};
use crate::support::server::Tls;
use crate::support::{Project, repository, wait_for};
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use std::sync::atomic::Ordering::Relaxed;

/// One vertex from the topic `in`. `input` continues its `kafka` table.
pub(crate) fn job(brokers: &str, top: &str, processor: &str, input: &str, output: &str) -> String {
    format!(
        "{top}
        [vertex.work]
        processor = \"{processor}\"
        input.kafka = {{ brokers = '{brokers}', topic = 'in' {input} }}
        {output}"
    )
}

pub(crate) const TO_FILES: &str = "output.path = 'out'";

pub(crate) fn to_topic(brokers: &str, more: &str) -> String {
    format!("output.kafka = {{ brokers = '{brokers}', topic = 'out' {more} }}")
}

/// Each a second after the one before, from 1970.
pub(crate) fn numbered(numbers: std::ops::Range<i64>) -> Vec<(i64, String)> {
    numbers.map(|it| ((it * 1000).max(1), it.to_string())).collect()
}

fn awkward_messages(kafka: &Kafka) {
    let headers = [("h", Some(&b"1"[..])), ("h", Some(b"")), ("none", None)].into_iter();
    let headers =
        headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    let at = |time| BaseRecord::<[u8], [u8]>::to("in").partition(0).timestamp(time);
    kafka.send_all([
        at(11).key(b"k\xff").payload(b"v\n\0").headers(headers),
        at(12).key(b"gone"),
        at(13).payload(b"keyless"),
        at(14).key(b"").payload(b""),
    ]);
}

fn described(kafka: &Kafka, topic: &str) -> Vec<String> {
    let text = job(&kafka.brokers, "", "testing.describe", ", records = 'messages'", TO_FILES);
    let project = Project::with_job(&text.replace("'in'", &format!("'{topic}'")));
    project.run(&[]).succeeds();
    project.output("out")
}

#[test]
fn keys_headers_timestamps_and_nulls_are_preserved_from_topic_to_topic() {
    let kafka = Kafka::with_topics(&[("in", 2), ("out", 1)]);
    awkward_messages(&kafka);
    let expected = [
        r"0@0 11 'k\xff' 'v\n\x00' h='1' h='' none=null",
        "0@1 12 'gone' null",
        "0@2 13 null 'keyless'",
        "0@3 14 '' ''",
    ];
    assert_eq!(described(&kafka, "in"), expected.map(|line| format!("in/{line}")));

    let whole = ", records = 'messages'";
    let output = to_topic(&kafka.brokers, whole);
    Project::with_job(&job(&kafka.brokers, "", "testing.rewrite", whole, &output))
        .run(&[])
        .succeeds();
    assert_eq!(described(&kafka, "out"), expected.map(|line| format!("out/{line} via='heddle'")));
}

#[test]
fn plain_records_keep_their_nulls_and_in_a_stream_their_times() {
    let kafka = Kafka::with_topics(&[("in", 1), ("out", 1)]);
    awkward_messages(&kafka);
    let output = to_topic(&kafka.brokers, "");
    let project = Project::with_job(&job(
        &kafka.brokers,
        "stream = {}",
        "stock.pass",
        ", end = 'latest'",
        &output,
    ));
    project
        .heddle(&["check", "job.toml"])
        .succeeds()
        .prints("from earliest to latest")
        .prints("at least once");
    project.run(&[]).succeeds();
    let expected = [r"11 'k\xff' 'v\n\x00'", "12 'gone' null", "13 null 'keyless'", "14 '' ''"];
    let expected = (0..).zip(expected).map(|(at, line)| format!("out/0@{at} {line}"));
    assert_eq!(described(&kafka, "out"), Vec::from_iter(expected));
}

#[test]
fn keys_go_to_the_partitions_that_the_java_client_chooses() {
    // Kafka's own tests give these hashes for its murmur2.
    let hashes: [(&str, i32); 4] = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let kafka = Kafka::with_topics(&[("out", 7)]);
    let output = to_topic(&kafka.brokers, "");
    let project = Project::with_job(&format!(
        "[vertex.work]\nprocessor = \"testing.first_word\"\ninput.path = 'data'\n{output}"
    ));
    project.file(
        "data",
        hashes.map(|(key, hash)| format!("{key} {}\n", (hash & i32::MAX) % 7)).concat(),
    );
    project.run(&[]).succeeds();
    let messages = kafka.messages("out", 7);
    assert_eq!(messages.len(), 4);
    for message in messages {
        assert_eq!(message.payload(), Some(message.partition().to_string().as_bytes()));
    }
}

#[test]
fn an_input_starts_and_ends_where_it_is_told() {
    let kafka = Kafka::with_topics(&[("in", 1)]);
    kafka.send("in", 0, &numbered(0..6));
    kafka.commit("ours", "in", &[4]);
    let front = kafka.front(None, 6);
    let cases = [
        (", end = 'latest'", "0 1 2 3 4 5"),
        (", start = 'latest', end = 'latest'", ""),
        (", start = 'committed', group = 'new', end = 'latest'", "0 1 2 3 4 5"),
        (", start = 'committed', group = 'ours', end = 'latest'", "4 5"),
        (", start = 'committed', group = 'ours', end = 'latest'", ""),
        (", start = 1970-01-01T00:00:01.5Z, end = '1970-01-01T01:00:04+01:00'", "2 3"),
        (", start = 1970-01-01T00:00:05Z, end = 1980-01-01T00:00:00Z", "5"),
        (", start = 1980-01-01T00:00:00Z, end = 'latest'", ""),
    ];
    for (input, expected) in cases {
        let project = Project::with_job(&job(&front, "stream = {}", "stock.pass", input, TO_FILES));
        project.run(&[]).succeeds();
        assert_eq!(project.output("out").join(" "), expected, "{input}");
    }
    let project = Project::with_job(&job(&front, "", "stock.pass", "", TO_FILES));
    project.run(&["--limit", "2"]).succeeds();
    assert_eq!(project.output("out"), ["0", "1"]);
}

#[test]
fn the_kafka_example_closes_windows_by_its_slowest_partition_and_commits_its_offsets() {
    let kafka = Kafka::with_topics(&[("readings", 2), ("totals", 3)]);
    let send = |partition, readings: &[(i64, &str)]| {
        kafka.send_all(readings.iter().map(|(second, value)| {
            let record = BaseRecord::to("readings").partition(partition).timestamp(second * 1000);
            record.key(&b"loom"[..]).payload(value.as_bytes())
        }));
    };
    send(0, &[(1, "5"), (12, "7"), (95, "0")]);
    send(1, &[(2, "1")]);
    let (job, brokers) =
        (repository("examples/kafka/job.toml"), format!("brokers={}", kafka.brokers));
    let project = Project::new();
    let _run = project.start(&["run", job.to_str().unwrap(), "--set", &brokers]);
    kafka.comes_to_commit("heddle.kafka.parse", "readings", &[3, 1]);
    assert!(kafka.messages("totals", 3).is_empty());

    send(1, &[(3, "-2"), (25, "0")]);
    let totals =
        wait_for("two totals", || Some(kafka.messages("totals", 3)).filter(|it| it.len() > 1));
    let totals = Vec::from_iter(totals.iter().map(|it| it.payload_view::<str>().unwrap().unwrap()));
    assert_eq!(
        totals,
        [r#"{"start":0,"count":3,"sum":4}"#, r#"{"start":10000,"count":1,"sum":7}"#]
    );
}

#[test]
fn a_new_partition_is_read_from_its_start_though_the_job_began_at_the_latest() {
    let kafka = Kafka::with_topics(&[("in", 2)]);
    kafka.send("in", 0, &[(1, "old")]);
    kafka.send("in", 1, &[(1, "in the new partition")]);
    kafka.hides_second.store(true, Relaxed);
    let (front, rest) =
        (kafka.front(None, 0), format!("input.discover_every = '50ms'\n{TO_FILES}"));
    let input = ", start = 'latest', group = 'ours'";
    let project =
        Project::with_job(&job(&front, "stream.interval = '50ms'", "stock.pass", input, &rest));
    let _run = project.start(&["run", "job.toml"]);
    kafka.comes_to_commit("ours", "in", &[1]);
    kafka.send("in", 0, &[(2, "fresh")]);
    project.comes_to_hold("out", &["fresh"]);
    kafka.hides_second.store(false, Relaxed);
    project.comes_to_hold("out", &["fresh", "in the new partition"]);
}

#[test]
fn tls_and_sasl_settings_pass_through_and_wrong_ones_are_named() {
    let (kafka, tls) = (Kafka::with_topics(&[("in", 1), ("out", 1)]), Tls::new());
    kafka.send("in", 0, &numbered(0..2));
    let front = kafka.front(Some(&tls), 2);
    let options = ", options = { 'security.protocol' = 'sasl_ssl', ssl.ca.location = 'ca.pem', \
        sasl = { mechanism = 'PLAIN', username = 'me', password.secret = 'PASSWORD' } }";
    let reading = Project::with_job(&job(&front, "", "stock.pass", options, TO_FILES));
    let writing = Project::with_job(&format!(
        "[vertex.work]\nprocessor = 'stock.pass'\nmax_attempts = 1\ninput.path = 'data'\n{}",
        to_topic(&front, options)
    ));
    for project in [&reading, &writing] {
        project
            .file("data", "line\n")
            .file("ca.pem", &tls.ca)
            .file("secrets/PASSWORD", "a wrong guess");
        let run = || project.run(&["--secrets", "secrets"]);
        let refused = run().exits(1).says("refused the credentials").says("wrong password");
        assert!(!refused.stderr.contains("a wrong guess"));
        project.file("secrets/PASSWORD", PASSWORD).file("ca.pem", Tls::new().ca);
        run().exits(1).says("failed the TLS handshake");
        project.file("ca.pem", &tls.ca);
        assert_eq!(run().succeeds().stderr.find("warning"), None);
    }
    assert_eq!(reading.output("out"), ["0", "1"]);
}
