//! What consumers and producers have in common: their settings, and what they hear of the brokers.

use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Error};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const WARNING_PERIOD: Duration = Duration::from_secs(30);
/// For one question to the brokers, after which the asker looks whether to go on.
pub(crate) const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
/// How soon a client's thread sees that it is no longer wanted.
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(100);

/// How to reach a cluster.
#[derive(Clone)]
pub struct Settings {
    pub brokers: String,
    /// With the values of their secrets.
    pub options: BTreeMap<String, String>,
    /// Takes a line for the job's log. It must not block.
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
}

/// Keeps what librdkafka reports of its connections, which it mends by itself.
pub(crate) struct Watch {
    settings: Settings,
    code: Code,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    trouble: Option<String>,
    /// What waiting will not mend.
    refusal: Option<Failure>,
    warned_at: Option<Instant>,
}

impl Settings {
    /// The job's options replace `defaults`.
    pub(crate) fn create<T: FromClientConfigAndContext<C>, C: ClientContext>(
        &self,
        defaults: &[(&str, &str)],
        context: C,
    ) -> Result<T, Failure> {
        let mut config = ClientConfig::new();
        let common = [
            ("bootstrap.servers", &*self.brokers),
            ("client.id", "heddle"),
            ("allow.auto.create.topics", "false"),
            ("enable.metrics.push", "false"),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
        ];
        let options = self.options.iter().map(|(name, value)| (&**name, &**value));
        for (name, value) in common.iter().chain(defaults).copied().chain(options) {
            config.set(name, value);
        }
        config.create_with_context(context).map_err(|error| {
            let cause = match error {
                // The rest of this error repeats the value.
                KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
                other => other.to_string(),
            };
            Failure::new(Code::BAD_JOB, format!("Kafka's client refuses its `options`: {cause}"))
                .fix("correct them; a file that they name must be on every worker")
                .fatal()
        })
    }

    /// How long the brokers may be away when a job starts.
    pub(crate) fn patience(&self) -> Duration {
        let set = self.options.get("socket.timeout.ms").and_then(|ms| ms.parse().ok());
        Duration::from_millis(set.unwrap_or(30_000))
    }
}

impl Watch {
    pub(crate) fn new(settings: &Settings, code: Code) -> Self {
        Self { settings: settings.clone(), code, heard: Mutex::default() }
    }

    /// At most one in a while.
    pub(crate) fn warn(&self, line: &str) {
        let warned_at = &mut self.heard.lock().warned_at;
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
            *warned_at = Some(Instant::now());
            (self.settings.warn)(line);
        }
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.heard.lock().refusal.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn unreachable(&self, error: &KafkaError) -> Failure {
        let cause = self.heard.lock().trouble.clone().unwrap_or_else(|| error.to_string());
        Failure::new(
            self.code,
            format!("Kafka at {} does not answer: {cause}", self.settings.brokers),
        )
        .fix("check `brokers`, and `security.protocol` in `options`; every worker must reach them")
    }

    /// For what a broker has said of a topic.
    pub(crate) fn topic_failure(&self, topic: &str, error: Error, detail: &str) -> Failure {
        let brokers = &self.settings.brokers;
        let (message, fix) = match error {
            Error::UnknownTopicOrPartition | Error::UnknownTopic | Error::UnknownPartition => (
                format!("Kafka at {brokers} does not know the topic `{topic}`"),
                "check its name, or create it; Heddle creates none",
            ),
            Error::TopicAuthorizationFailed
            | Error::GroupAuthorizationFailed
            | Error::ClusterAuthorizationFailed => (
                format!("Kafka at {brokers} denies this user the topic `{topic}`: {detail}"),
                "grant it in the brokers' ACLs, or give other credentials in `options`",
            ),
            Error::MessageSizeTooLarge | Error::MessageBatchTooLarge => (
                format!("a message is too large for the topic `{topic}`: {detail}"),
                "raise `message.max.bytes` in `options`, and the topic's `max.message.bytes`",
            ),
            _ => return Failure::new(self.code, format!("Kafka's topic `{topic}`: {detail}")),
        };
        Failure::new(self.code, message).fix(fix)
    }

    /// The topic's partitions, or `None` if the brokers are not sure of them yet.
    pub(crate) fn partitions(
        &self,
        topic: &str,
        of: &Metadata,
    ) -> Result<Option<Vec<i32>>, Failure> {
        let Some(found) = of.topics().iter().find(|it| it.name() == topic) else { return Ok(None) };
        match found.error().map(Error::from) {
            None if found.partitions().is_empty() => Ok(None),
            None => Ok(Some(found.partitions().iter().map(|partition| partition.id()).collect())),
            Some(error) if is_passing(error) => Ok(None),
            Some(error) => Err(self.topic_failure(topic, error, &error.to_string())),
        }
    }
}

/// Whether it comes of an outage or an election, and goes with it.
pub(crate) fn is_passing(error: Error) -> bool {
    matches!(
        error,
        Error::BrokerTransportFailure
            | Error::AllBrokersDown
            | Error::Resolve
            | Error::OperationTimedOut
            | Error::TimedOutQueue
            | Error::RequestTimedOut
            | Error::NetworkException
            | Error::BrokerNotAvailable
            | Error::LeaderNotAvailable
            | Error::NotLeaderForPartition
            | Error::ReplicaNotAvailable
            | Error::OffsetNotAvailable
            | Error::WaitingForCoordinator
            | Error::CoordinatorLoadInProgress
            | Error::CoordinatorNotAvailable
            | Error::NotCoordinator
    )
}

impl ClientContext for Watch {
    /// With the `debug` option closed to jobs, these repeat what `error` is told.
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let brokers = &self.settings.brokers;
        let mentions = |words: &[&str]| words.iter().any(|word| reason.contains(word));
        // A broker that goes down in the middle of a handshake gives these codes too.
        let was_cut_off = mentions(&["transport failure", "Timed out", "Disconnected"]);
        let (problem, fix) = match error.rdkafka_error_code() {
            Some(Error::Authentication | Error::SaslAuthenticationFailed) if !was_cut_off => {
                ("refused the credentials", "check the `sasl.` options, and their secrets")
            }
            Some(Error::SSL) if mentions(&["certificate"]) => {
                ("failed the TLS handshake", "check the `ssl.` options, such as `ssl.ca.location`")
            }
            Some(Error::Fatal) => ("has stopped this client", "look in the brokers' logs"),
            Some(Error::AllBrokersDown) => {
                let cause = self.heard.lock().trouble.clone().unwrap_or_else(|| reason.into());
                return self.warn(&format!("waiting for Kafka at {brokers}: {cause}"));
            }
            _ => return self.heard.lock().trouble = Some(reason.into()),
        };
        let refusal = Failure::new(self.code, format!("Kafka at {brokers} {problem}: {reason}"));
        self.heard.lock().refusal = Some(refusal.fix(fix));
    }
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    let spawned = std::thread::Builder::new().name("heddle-kafka".into()).spawn(work);
    spawned.map(drop).map_err(|error| {
        Failure::new(Code::INTERNAL, format!("cannot start a thread for Kafka: {error}"))
    })
}
