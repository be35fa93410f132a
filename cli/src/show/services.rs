//! The parts of a plan that deal with services: async processors, HTTP, secrets and Kafka.

use heddle_proto::plan::{
    AsyncPolicy, HttpPolicy, JobPlan, KafkaCluster, KafkaInput, KafkaSink, Mark, OptionValue,
};
use serde_json::{Map, Value, json};

pub(super) fn job_lines(plan: &JobPlan) -> impl Iterator<Item = String> {
    let hosts = plan.http.hosts.iter().map(|site| format!("  may reach {site}"));
    hosts.chain(plan.all_secrets().into_iter().map(|name| format!("  secret {name}")))
}

pub(super) fn async_line(policy: &AsyncPolicy) -> String {
    let order = if policy.ordered { "in order" } else { "in any order" };
    let AsyncPolicy { max_concurrency, retries, .. } = policy;
    format!("  async   {max_concurrency} records at once, {order}, with {retries} retries")
}

pub(super) fn input_line(input: &KafkaInput) -> String {
    let (topics, brokers) = (input.topics.join(", "), &input.cluster.brokers);
    let end = input.end.map(|end| format!(" to {}", mark_text(end))).unwrap_or_default();
    let (shape, start) = (input.records.name(), mark_text(input.start));
    format!("  reads   {topics} on Kafka at {brokers} ({shape}, from {start}{end})")
}

pub(super) fn sink_line(sink: &KafkaSink) -> String {
    let KafkaSink { name, cluster, topic, records } = sink;
    let name = if name == "output" { String::new() } else { format!(" as {name}") };
    format!(
        "  writes  {topic} on Kafka at {} ({}, at least once){name}",
        cluster.brokers,
        records.name()
    )
}

fn mark_text(mark: Mark) -> String {
    match mark {
        Mark::Earliest => "earliest".into(),
        Mark::Latest => "latest".into(),
        Mark::Committed => "committed".into(),
        Mark::Time(ms) => jiff::Timestamp::from_millisecond(ms)
            .map_or_else(|_| ms.to_string(), |it| it.to_string()),
    }
}

pub(super) fn http_json(http: &HttpPolicy) -> Value {
    json!({
        "hosts": Vec::from_iter(http.hosts.iter().map(ToString::to_string)),
        "timeout_ms": http.timeout_ms,
        "max_response_bytes": http.max_response_bytes,
    })
}

pub(super) fn async_json(policy: AsyncPolicy) -> Value {
    json!({
        "max_concurrency": policy.max_concurrency,
        "ordered": policy.ordered,
        "timeout_ms": policy.timeout_ms,
        "retries": policy.retries,
        "backoff_ms": policy.backoff_ms,
        "max_backoff_ms": policy.max_backoff_ms,
        "window_ms": policy.window_ms,
    })
}

pub(super) fn input_json(input: &KafkaInput) -> Value {
    json!({
        "brokers": input.cluster.brokers,
        "topics": input.topics,
        "group": input.group,
        "start": mark_text(input.start),
        "end": input.end.map(mark_text),
        "records": input.records.name(),
        "timestamps": input.timestamps,
        "options": options_json(&input.cluster),
    })
}

pub(super) fn sink_json(sink: &KafkaSink) -> Value {
    let kafka = json!({
        "brokers": sink.cluster.brokers,
        "topic": sink.topic,
        "records": sink.records.name(),
        "options": options_json(&sink.cluster),
    });
    json!({ "name": sink.name, "kafka": kafka })
}

fn options_json(cluster: &KafkaCluster) -> Map<String, Value> {
    let options = cluster.options.iter().map(|(name, value)| match value {
        OptionValue::Text(text) => (name.clone(), json!(text)),
        OptionValue::Secret(secret) => (name.clone(), json!({ "secret": secret })),
    });
    options.collect()
}
