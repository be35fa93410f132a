//! librdkafka's mock cluster, and a front for it that adds what it lacks.

use super::server::{Socket, Tls, listen};
use super::{PATIENCE, wait_for};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use std::ffi::CString;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) const PASSWORD: &str = "correct horse battery";

/// One broker.
pub(crate) struct Kafka {
    producer: BaseProducer,
    /// The mock lives in this client, which cannot find it again after an outage.
    home: BaseProducer,
    pub(crate) brokers: String,
    /// While it is set, the front shows Heddle only the first partition of a topic that has two.
    pub(crate) hides_second: Arc<AtomicBool>,
}

impl Kafka {
    pub(crate) fn with_topics(topics: &[(&str, i32)]) -> Self {
        let home: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        let brokers = home.client().mock_cluster().unwrap().bootstrap_servers();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &brokers).set("enable.idempotence", "true");
        let producer = config.set("reconnect.backoff.max.ms", "200").create().unwrap();
        let kafka = Self { producer, home, brokers, hides_second: Arc::default() };
        topics.iter().for_each(|&(name, count)| kafka.mock().create_topic(name, count, 1).unwrap());
        kafka
    }

    pub(crate) fn mock(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.home.client().mock_cluster().unwrap()
    }

    fn native(&self) -> *mut bindings::rd_kafka_mock_cluster_t {
        // SAFETY: the client is live.
        unsafe { bindings::rd_kafka_handle_mock_cluster(self.home.client().native_ptr()) }
    }

    pub(crate) fn send_all<'a>(
        &self,
        records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>,
    ) {
        for record in records {
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    /// Messages with no key, each with its timestamp.
    pub(crate) fn send(&self, topic: &str, partition: i32, values: &[(i64, impl AsRef<str>)]) {
        self.send_all(values.iter().map(|(time, value)| {
            let record = BaseRecord::to(topic).partition(partition).timestamp(*time);
            record.payload(value.as_ref().as_bytes())
        }));
    }

    /// As retention would.
    pub(crate) fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let topic = CString::new(topic).unwrap();
        // SAFETY: the cluster and the name are live.
        let result = unsafe {
            let delete = bindings::rd_kafka_mock_partition_delete_records;
            delete(self.native(), topic.as_ptr(), partition, offset)
        };
        assert_eq!(result, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("group.id", group);
        config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").create().unwrap()
    }

    /// All that the topic holds, each partition in order.
    pub(crate) fn messages(&self, topic: &str, partitions: i32) -> Vec<OwnedMessage> {
        let consumer = self.consumer("test");
        consumer.assign(&list(topic, (0..partitions).map(|_| Offset::Beginning))).unwrap();
        let (mut messages, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
        while ended.len() < partitions as usize {
            match consumer.poll(PATIENCE).expect("the broker answers") {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                Err(error) => panic!("{error}"),
            }
        }
        messages
    }

    pub(crate) fn commit(&self, group: &str, topic: &str, offsets: &[i64]) {
        let offsets = list(topic, offsets.iter().map(|&offset| Offset::Offset(offset)));
        self.consumer(group).commit(&offsets, CommitMode::Sync).unwrap();
    }

    #[track_caller]
    pub(crate) fn comes_to_commit(&self, group: &str, topic: &str, offsets: &[i64]) {
        let (consumer, asked) = (self.consumer(group), || offsets.iter().map(|_| Offset::Invalid));
        let expected =
            list(topic, offsets.iter().map(|&offset| Offset::Offset(offset))).to_topic_map();
        wait_for("the group's offsets", || {
            let found = consumer.committed_offsets(list(topic, asked()), PATIENCE).ok()?;
            (found.to_topic_map() == expected).then_some(())
        });
    }

    /// From now on the broker is reached through a front, whose address this returns. It takes SASL
    /// PLAIN with [`PASSWORD`], and finds offsets by time as if each message came a second after the
    /// one before, up to `messages` of them.
    pub(crate) fn front(&self, tls: Option<&Tls>, messages: i64) -> String {
        use RDKafkaApiKey::{Fetch, ListOffsets, Metadata};
        // Versions that are simple to edit.
        for (api, version) in [(ListOffsets, 1), (Metadata, 4), (Fetch, 11)] {
            self.mock().apiversion(api, Some(version), Some(version)).unwrap();
        }
        let (broker, hides) = (self.brokers.clone(), self.hides_second.clone());
        let port = listen(tls, move |client| {
            relay(client, TcpStream::connect(&broker)?, messages, &hides)
        });
        // SAFETY: the cluster and the name are live.
        unsafe {
            let move_to = bindings::rd_kafka_mock_broker_set_host_port;
            move_to(self.native(), 1, c"127.0.0.1".as_ptr(), port.into());
        }
        format!("127.0.0.1:{port}")
    }
}

fn list(topic: &str, offsets: impl Iterator<Item = Offset>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    (0..).zip(offsets).for_each(|(at, it)| list.add_partition_offset(topic, at, it).unwrap());
    list
}

fn read_frame(from: &mut dyn Socket) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    from.read_exact(&mut size)?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(to: &mut dyn Socket, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
    to.flush()
}

fn relay(
    client: &mut dyn Socket,
    mut broker: TcpStream,
    messages: i64,
    hides_second: &AtomicBool,
) -> io::Result<()> {
    const LIST_OFFSETS: u8 = 2;
    const METADATA: u8 = 3;
    const PARTITION_BYTES: usize = 26;
    const SASL_HANDSHAKE: u8 = 17;
    const API_VERSIONS: u8 = 18;
    const SASL_AUTHENTICATE: u8 = 36;
    loop {
        let request = read_frame(client)?;
        let (api, version, number) = (request[1], request[3], &request[4..8]);
        let body = &request[10 + usize::from(request[9])..];
        let last_number = body.last_chunk().map_or(-1, |&bytes| i64::from_be_bytes(bytes));
        let answer = match api {
            SASL_HANDSHAKE => [number, b"\0\0\0\0\0\x01\0\x05PLAIN"].concat(),
            SASL_AUTHENTICATE if body.ends_with(PASSWORD.as_bytes()) => {
                [number, b"\0\0\xff\xff\0\0\0\0"].concat()
            }
            SASL_AUTHENTICATE => [number, b"\0\x3a\0\x0ewrong password\0\0\0\0"].concat(),
            // For one partition, whose time comes last.
            LIST_OFFSETS if last_number >= 0 => {
                let offset = Some((last_number + 999) / 1000).filter(|&it| it < messages);
                let (partition, offset) = (&body[4..body.len() - 8], offset.unwrap_or(-1));
                [number, partition, &[0; 10], &offset.to_be_bytes()].concat()
            }
            _ => {
                write_frame(&mut broker, &request)?;
                let mut answer = read_frame(&mut broker)?;
                let names_a_topic = api == METADATA && body[..4] == [0, 0, 0, 1];
                if names_a_topic
                    && hides_second.load(Relaxed)
                    && request[10..].starts_with(b"heddle")
                {
                    answer.truncate(answer.len() - PARTITION_BYTES);
                    let count_at = answer.len() - PARTITION_BYTES - 1;
                    answer[count_at] = 1;
                }
                if api == API_VERSIONS && answer[4..6] == [0, 0] {
                    let (count_at, tags): (_, &[u8]) =
                        if version < 3 { (9, &[]) } else { (6, &[0]) };
                    let more = [
                        &[0, SASL_HANDSHAKE, 0, 0, 0, 1],
                        tags,
                        &[0, SASL_AUTHENTICATE, 0, 0, 0, 0],
                        tags,
                    ];
                    answer[count_at] += 2;
                    answer.splice(count_at + 1..count_at + 1, more.concat());
                }
                answer
            }
        };
        write_frame(client, &answer)?;
    }
}
