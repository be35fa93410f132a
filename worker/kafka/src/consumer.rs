//! Consumers, and which of them each partition is read through.

use crate::client::{POLL_PERIOD, QUESTION_TIMEOUT, Settings, Watch, spawn};
use crate::offsets::{found, list};
use heddle_proto::plan::KafkaInput;
use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

impl ConsumerContext for Watch {}

/// A thread of its own serves its events, and closes it, since that may block.
pub(crate) struct Consumer {
    pub client: Arc<BaseConsumer<Watch>>,
    ends: Arc<Mutex<Ends>>,
}

/// Where partitions end. A fetch that finds nothing is not reported, so silence may be an outage.
#[derive(Default)]
struct Ends {
    wanted: Partitions,
    /// Each with the time at which it was asked for.
    told: HashMap<(String, i32), (i64, Instant)>,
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
        let (client, ends) = (Arc::new(client), Arc::<Mutex<Ends>>::default());
        let consumer = Arc::new(Self { client: client.clone(), ends: ends.clone() });
        spawn(move || {
            while Arc::strong_count(&client) > 1 {
                // Only errors come this way, and `Watch` has been told of them.
                let _ = client.poll(POLL_PERIOD);
                ask_ends(&client, &ends);
            }
        })?;
        Ok(consumer)
    }

    pub(crate) fn watch(&self) -> &Watch {
        self.client.context()
    }

    /// What the partition's leader last said, and when. It is asked again if that is older than `age`.
    pub(crate) fn end_of(&self, topic: &str, number: i32, age: Duration) -> Option<(i64, Instant)> {
        let (mut ends, partition) = (self.ends.lock(), (topic.to_owned(), number));
        let told = ends.told.get(&partition).copied();
        if told.is_none_or(|(_, asked_at)| asked_at.elapsed() >= age) {
            ends.wanted.insert(partition);
        }
        told
    }
}

fn ask_ends(client: &BaseConsumer<Watch>, ends: &Mutex<Ends>) {
    let (wanted, asked_at) = (std::mem::take(&mut ends.lock().wanted), Instant::now());
    if wanted.is_empty() {
        return;
    }
    let question = list(wanted.iter().map(|(topic, number)| (&**topic, *number, Offset::End)));
    let answer = question.and_then(|it| found(&client.offsets_for_times(it, QUESTION_TIMEOUT)?));
    let answers = answer.into_iter().flatten();
    ends.lock().told.extend(answers.map(|(partition, end)| (partition, (end, asked_at))));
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
pub(crate) mod tests {
    use super::*;
    use heddle_proto::plan::{KafkaCluster, Mark, Shape};
    use rdkafka::mocking::MockCluster;

    pub(crate) fn registry_for(brokers: String) -> Registry {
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
        Registry::new(settings, input)
    }

    #[test]
    fn tasks_share_a_consumer_and_no_consumer_is_given_a_partition_twice() {
        let cluster = MockCluster::new(1).unwrap();
        let registry = registry_for(cluster.bootstrap_servers());
        let claim = |number| registry.claim("a", number).unwrap();
        let (first, second) = (claim(0), claim(1));
        assert!(Arc::ptr_eq(&first, &second));
        drop(second);
        let again = claim(1);
        assert!(!Arc::ptr_eq(&first, &again));
        assert!(Arc::ptr_eq(&claim(0), &again));
    }
}
