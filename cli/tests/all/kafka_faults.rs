//! Kafka when things go wrong.

use crate::kafka::{TO_FILES, job, numbered, to_topic};
use crate::support::kafka::Kafka;
use crate::support::{Cluster, Project, Signal, wait_for};
use rdkafka::Message;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use std::collections::BTreeSet;
use std::ops::Range;

const STREAM: &str = "name = 'copy'\nstream.interval = '50ms'";
const GROUP: &str = "heddle.copy.work";

fn lines(numbers: Range<i64>) -> Vec<String> {
    BTreeSet::from_iter(numbers.map(|number| number.to_string())).into_iter().collect()
}

/// Shares the numbers out evenly among four partitions.
fn send(kafka: &Kafka, numbers: Range<i64>) {
    let all = numbered(numbers);
    (0..).zip(all.chunks(all.len() / 4)).for_each(|(at, part)| kafka.send("in", at, part));
}

fn topic_values(kafka: &Kafka) -> Vec<String> {
    let messages = kafka.messages("out", 2);
    let values = messages.iter().map(|it| it.payload_view::<str>().unwrap().unwrap().to_owned());
    BTreeSet::from_iter(values).into_iter().collect()
}

#[test]
fn files_stay_exact_and_a_topic_misses_nothing_through_kills_and_an_outage() {
    let kafka = Kafka::with_topics(&[("in", 4), ("out", 2)]);
    let project = Project::with_job(&format!(
        r#"{STREAM}
        [vertex.work]
        processor = "testing.steps"
        parallelism = 3
        input = {{ kafka = {{ brokers = "{brokers}", topic = "in" }}, discover_every = "100ms" }}
        output.path = "out"
        outputs.topic.kafka = {{ brokers = "{brokers}", topic = "out" }}"#,
        brokers = kafka.brokers
    ));
    let mut cluster = Cluster::start_with(&project, 2, &["--heartbeat-timeout", "2s"]);
    let id = cluster.detach(&[]);
    let holds = |count| {
        project.comes_to_hold("out", &lines(0..count));
        // What a checkpoint has committed to files, the topic had before it.
        assert_eq!(topic_values(&kafka), lines(0..count));
    };
    send(&kafka, 0..400);
    holds(400);

    send(&kafka, 400..20_000);
    cluster.workers.remove(0).signal(Signal::KILL);
    cluster.add_worker(&["--slots", "2"]);
    holds(20_000);

    send(&kafka, 20_000..40_000);
    cluster.am = None;
    cluster.start_am();
    holds(40_000);

    send(&kafka, 40_000..60_000);
    kafka.mock().broker_down(1).unwrap();
    cluster.wait_for_log(&id, "waiting for Kafka");
    cluster.workers.remove(0).signal(Signal::KILL);
    cluster.add_worker(&["--slots", "2"]);
    let attempts = cluster.attempts(&id).len();
    wait_for("a restart in the outage", || (cluster.attempts(&id).len() > attempts).then_some(()));
    kafka.mock().broker_up(1).unwrap();
    send(&kafka, 60_000..60_400);
    holds(60_400);
    kafka.comes_to_commit(GROUP, "in", &[15_100; 4]);
    assert!(cluster.attempts(&id).iter().all(|attempt| attempt["state"] != "failed"));
}

#[test]
fn no_checkpoint_completes_while_the_output_topic_is_away() {
    let (source, sink) = (Kafka::with_topics(&[("in", 4)]), Kafka::with_topics(&[("out", 2)]));
    let output = to_topic(&sink.brokers, "");
    let project = Project::with_job(&job(&source.brokers, STREAM, "stock.pass", "", &output));
    let cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    send(&source, 0..4);
    source.comes_to_commit(GROUP, "in", &[1; 4]);

    sink.mock().broker_down(1).unwrap();
    send(&source, 4..8);
    let is_read = || cluster.status(&id)["vertices"][0]["metrics"]["records_in"] == 8;
    wait_for("the records to be read", || is_read().then_some(()));
    cluster.wait_for_log(&id, "waiting for Kafka");
    let latest = || cluster.status(&id)["stream"]["checkpoints"].as_array()?.last().cloned();
    wait_for("a checkpoint to wait", || {
        let (first, _) = (latest()?, source.messages("in", 4));
        (first["state"] == "pending" && latest()?["id"] == first["id"]).then_some(())
    });
    source.comes_to_commit(GROUP, "in", &[1; 4]);
    sink.mock().broker_up(1).unwrap();
    source.comes_to_commit(GROUP, "in", &[2; 4]);
    assert_eq!(sink.messages("out", 2).len(), 8);
}

#[test]
fn an_offset_lost_to_retention_stops_the_job_unless_it_may_skip() {
    let kafka = Kafka::with_topics(&[("in", 1)]);
    kafka.send("in", 0, &numbered(0..2));
    let text = job(&kafka.brokers, STREAM, "stock.pass", "", TO_FILES);
    let project = Project::with_job(&text);
    let run = project.start(&["run", "job.toml", "--state", "state"]);
    project.comes_to_hold("out", &["0", "1"]);
    run.signal(Signal::INT);
    run.finish().succeeds();

    (2..5).for_each(|number| kafka.send("in", 0, &numbered(number..number + 1)));
    kafka.delete_before("in", 0, 4);
    let run = project.run(&["--state", "state"]).exits(1);
    run.says("no longer has offset 2 of partition 0 of `in`").says("skip_missing = true");
    project.job(&(text + "\ninput.skip_missing = true"));
    let mut run = project.start(&["run", "job.toml", "--state", "state"]);
    run.wait_for_stderr("goes on from the earliest");
    project.comes_to_hold("out", &["0", "1", "4"]);
}

#[test]
fn an_offset_that_is_refused_in_passing_repeats_nothing_and_one_past_the_end_is_named() {
    let kafka = Kafka::with_topics(&[("in", 1)]);
    kafka.send("in", 0, &numbered(0..3));
    let text = job(&kafka.brokers, STREAM, "stock.pass", "", TO_FILES);
    let project = Project::with_job(&(text.clone() + "\ninput.skip_missing = true"));
    let run = project.start(&["run", "job.toml", "--state", "state"]);
    project.comes_to_hold("out", &lines(0..3));
    let refusal = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE];
    kafka.mock().request_errors(RDKafkaApiKey::Fetch, &refusal);
    for count in 4..7 {
        kafka.send("in", 0, &numbered(count - 1..count));
        project.comes_to_hold("out", &lines(0..count));
    }
    run.signal(Signal::INT);
    run.finish().succeeds();

    let anew = Kafka::with_topics(&[("in", 1)]);
    anew.send("in", 0, &numbered(0..2));
    project.job(&(text.replace(&kafka.brokers, &anew.brokers) + "\ninput.skip_missing = true"));
    project.run(&["--state", "state"]).exits(1).says("offset 6").says("made anew");
}

#[test]
fn the_latest_offsets_are_found_once_though_the_am_dies_before_any_checkpoint() {
    let kafka = Kafka::with_topics(&[("in", 1)]);
    kafka.send("in", 0, &numbered(0..1));
    let slow = "name = 'copy'\nstream.interval = '1h'";
    let text = job(&kafka.brokers, slow, "stock.pass", ", start = 'latest'", TO_FILES);
    let project = Project::with_job(&text);
    let mut cluster = Cluster::start(&project, 1);
    let id = cluster.detach(&[]);
    wait_for("a task", || (!cluster.attempts(&id).is_empty()).then_some(()));
    cluster.am = None;
    kafka.send("in", 0, &numbered(1..3));
    cluster.start_am();
    let is_read = || cluster.status(&id)["vertices"][0]["metrics"]["records_in"] == 2;
    wait_for("the records to be read", || is_read().then_some(()));
    cluster.heddle(&["suspend", &id]).succeeds();
    assert_eq!(project.committed("out"), lines(1..3));
}

#[test]
fn an_unknown_topic_a_denial_and_brokers_that_are_away_are_named() {
    let kafka = Kafka::with_topics(&[]);
    let fails = |input: &str, output: &str, message: &str| {
        let text =
            job(&kafka.brokers, "", "stock.pass", input, &format!("max_attempts = 1\n{output}"));
        Project::with_job(&text).run(&[]).exits(1).says(message);
    };
    fails("", TO_FILES, "does not know the topic `in`");
    kafka.mock().create_topic("in", 1, 1).unwrap();
    kafka.send("in", 0, &[(1, "x".repeat(2_000))]);
    fails("", &to_topic(&kafka.brokers, ""), "does not know the topic `out`");

    kafka.mock().create_topic("out", 1, 1).unwrap();
    let small = to_topic(&kafka.brokers, ", options = { 'message.max.bytes' = 1000 }");
    fails("", &small, "raise `message.max.bytes`");
    fails("", &to_topic(&kafka.brokers, ", records = 'messages'"), "is no Kafka message");
    fails(", options = { 'fetch.min.bytes' = 'many' }", TO_FILES, "fetch.min.bytes");
    fails(", end = 2999-01-01T00:00:00Z", TO_FILES, "is in the future");

    let denial = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED];
    kafka.mock().request_errors(RDKafkaApiKey::Produce, &denial);
    fails("", &to_topic(&kafka.brokers, ""), "denies this user the topic `out`");
    kafka.mock().request_errors(RDKafkaApiKey::Fetch, &denial);
    fails("", TO_FILES, "denies this user the topic `in`");

    kafka.mock().broker_down(1).unwrap();
    let hasty = ", options = { 'socket.timeout.ms' = 1500 }";
    fails(hasty, TO_FILES, &format!("Kafka at {} does not answer", kafka.brokers));
}
