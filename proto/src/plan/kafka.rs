//! Kafka topics as inputs and outputs.

use super::check::require;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MOST_TOPICS: usize = 1_000;
const OPTION_BYTES: usize = 1 << 20;

/// The settings of librdkafka that a job may change. The others decide what is read or lost, and so
/// are Heddle's, or make the worker load code or call elsewhere.
pub const KAFKA_OPTIONS: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "broker.address.family",
    "client.id",
    "client.rack",
    "compression.level",
    "compression.type",
    "connections.max.idle.ms",
    "delivery.timeout.ms",
    "enable.ssl.certificate.verification",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "isolation.level",
    "linger.ms",
    "max.partition.fetch.bytes",
    "message.max.bytes",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.sigalgs.list",
    "topic.metadata.refresh.interval.ms",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaCluster {
    /// `HOST:PORT`, with commas between.
    pub brokers: String,
    pub options: BTreeMap<String, OptionValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OptionValue {
    Text(String),
    /// The name of one.
    Secret(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaInput {
    pub cluster: KafkaCluster,
    /// In order, each once.
    pub topics: Vec<String>,
    /// Where a checkpointed vertex tells its offsets.
    pub group: String,
    pub start: Mark,
    /// Absent if the input is followed.
    pub end: Option<Mark>,
    pub records: Shape,
    /// The messages' timestamps are their event times. Otherwise the processor gives those.
    pub timestamps: bool,
}

/// A place in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    Earliest,
    Latest,
    /// The group's, or the earliest where it has none.
    Committed,
    /// The first message with this timestamp or a later one.
    Time(i64),
}

/// What a record holds of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// Its key and its value.
    Values,
    /// Its key, and all of it as the value.
    Messages,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaSink {
    /// What the processor calls it.
    pub name: String,
    pub cluster: KafkaCluster,
    pub topic: String,
    pub records: Shape,
}

impl Shape {
    pub const ALL: [Self; 2] = [Self::Values, Self::Messages];

    pub fn name(self) -> &'static str {
        match self {
            Self::Values => "values",
            Self::Messages => "messages",
        }
    }
}

impl KafkaCluster {
    pub fn check(&self) -> Result<(), String> {
        let is_address = |address: &str| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                let is_odd = |c: char| !c.is_ascii_graphic() || c == '/' || c == '@';
                !host.is_empty() && !host.contains(is_odd) && port.parse::<u16>().is_ok()
            })
        };
        require!(
            self.brokers.len() <= OPTION_BYTES && self.brokers.split(',').all(is_address),
            "`brokers` lists HOST:PORT, with commas between"
        );
        self.options.iter().try_for_each(|(name, value)| value.check(name))
    }
}

impl OptionValue {
    pub fn check(&self, option: &str) -> Result<(), String> {
        require!(KAFKA_OPTIONS.contains(&option), "a job cannot set the Kafka option {option:?}");
        let Self::Text(text) = self else { return Ok(()) };
        require!(
            !option.ends_with(".password") && option != "ssl.key.pem",
            "`{option}` would be stored with the job; write `{{ secret = \"NAME\" }}` for its value"
        );
        require!(
            text.len() <= OPTION_BYTES && !text.contains('\0'),
            "`{option}` must be text of at most 1 MiB"
        );
        Ok(())
    }
}

/// By Kafka's own rule.
pub fn check_topic(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    require!(
        (1..=249).contains(&name.len()) && name.bytes().all(is_legal),
        "a `topic` has 1 to 249 of the letters A to Z, digits, `.`, `_` and `-`"
    );
    Ok(())
}

impl KafkaInput {
    pub fn check(&self) -> Result<(), String> {
        require!(
            (1..=MOST_TOPICS).contains(&self.topics.len())
                && self.topics.is_sorted_by(|one, next| one < next),
            "`topic` names 1 to {MOST_TOPICS} topics, each once"
        );
        self.topics.iter().try_for_each(|topic| check_topic(topic))?;
        require!(
            (1..=512).contains(&self.group.len()) && !self.group.contains(char::is_control),
            "`group` must be 1 to 512 bytes of text"
        );
        require!(
            matches!(self.end, None | Some(Mark::Latest | Mark::Time(_))),
            "`end` is \"latest\" or a time"
        );
        for mark in [Some(self.start), self.end] {
            require!(!matches!(mark, Some(Mark::Time(..0))), "Kafka knows no time before 1970");
        }
        if let (Mark::Time(start), Some(Mark::Time(end))) = (self.start, self.end) {
            require!(start <= end, "`end` is before `start`");
        }
        Ok(())
    }
}
