//! Consumers, and which of them each partition is read through.

use crate::client::{POLL_PERIOD, Settings, Watch, spawn};
use heddle_proto::plan::KafkaInput;
use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use std::collections::HashSet;
use std::sync::{Arc, Weak};

impl ConsumerContext for Watch {}

/// A thread of its own serves its events, and closes it, since that may block.
pub(crate) struct Consumer {
    pub client: Arc<BaseConsumer<Watch>>,
}

/// The consumers of one vertex on one worker. Its tasks share one, each partition in its own queue.
///
/// A consumer is given a partition only once. A second reader of it, after a failure or in a
/// speculative attempt, gets another consumer, and so nothing that was fetched for the first.
pub struct Registry {
    settings: Settings,
    pub(crate) input: KafkaInput,
    consumers: Mutex<Vec<(Weak<Consumer>, Partitions)>>,
}

type Partitions = HashSet<(String, i32)>;

impl Consumer {
    pub(crate) fn start(settings: &Settings, group: &str) -> Result<Arc<Self>, Failure> {
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            // Both are for each partition.
            ("queued.max.messages.kbytes", "2048"),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "10"),
            // A partition whose queue has just emptied waits for the others' fetch to return.
            ("fetch.wait.max.ms", "100"),
        ];
        let client: BaseConsumer<_> =
            settings.create(&defaults, Watch::new(settings, Code::INPUT))?;
        let client = Arc::new(client);
        let consumer = Arc::new(Self { client: client.clone() });
        spawn(move || {
            while Arc::strong_count(&client) > 1 {
                // Only errors come this way, and `Watch` has been told of them.
                let _ = client.poll(POLL_PERIOD);
            }
        })?;
        Ok(consumer)
    }

    pub(crate) fn watch(&self) -> &Watch {
        self.client.context()
    }
}

impl Registry {
    pub fn new(settings: Settings, input: KafkaInput) -> Self {
        Self { settings, input, consumers: Mutex::default() }
    }

    pub(crate) fn claim(&self, topic: &str, number: i32) -> Result<Arc<Consumer>, Failure> {
        let (mut consumers, partition) = (self.consumers.lock(), (topic.to_owned(), number));
        consumers.retain(|(consumer, _)| consumer.strong_count() > 0);
        for (consumer, given) in consumers.iter_mut() {
            if let Some(consumer) = consumer.upgrade().filter(|it| it.watch().check().is_ok())
                && given.insert(partition.clone())
            {
                return Ok(consumer);
            }
        }
        let consumer = Consumer::start(&self.settings, &self.input.group)?;
        consumers.push((Arc::downgrade(&consumer), [partition].into()));
        Ok(consumer)
    }

    pub(crate) fn warn(&self, line: &str) {
        (self.settings.warn)(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::plan::{KafkaCluster, Mark, Shape};
    use rdkafka::mocking::MockCluster;

    #[test]
    fn tasks_share_a_consumer_and_no_consumer_is_given_a_partition_twice() {
        let cluster = MockCluster::new(1).unwrap();
        let brokers = cluster.bootstrap_servers();
        let input = KafkaInput {
            cluster: KafkaCluster { brokers: brokers.clone(), options: [].into() },
            topics: vec!["a".into()],
            group: "group".into(),
            start: Mark::Earliest,
            end: None,
            records: Shape::Values,
            timestamps: true,
        };
        let settings = Settings { brokers, options: [].into(), warn: Arc::new(|_| {}) };
        let registry = Registry::new(settings, input);
        let claim = |number| registry.claim("a", number).unwrap();
        let (first, second) = (claim(0), claim(1));
        assert!(Arc::ptr_eq(&first, &second));
        drop(second);
        let again = claim(1);
        assert!(!Arc::ptr_eq(&first, &again));
        assert!(Arc::ptr_eq(&claim(0), &again));
    }
}
