//! Writes one task's records to a topic, and knows which the brokers have taken.

use crate::client::{POLL_PERIOD, QUESTION_TIMEOUT, Settings, Watch, spawn};
use crate::message::ToWrite;
use heddle_data::lines::render;
use heddle_proto::batch::{Batch, Encoding};
use heddle_proto::plan::{KafkaSink, Shape};
use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig,
};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// The task waits between calls while this much is unacknowledged, and within one at twice as much.
const ROOM_BYTES: usize = 16 << 20;
/// What a message costs besides its content.
const MESSAGE_BYTES: usize = 256;

pub struct TopicWriter {
    producer: Arc<BaseProducer<Courier>>,
    ledger: Arc<Mutex<Ledger>>,
    records: Shape,
    /// Counts the receipts that have been given.
    round: u64,
    texts: [Vec<u8>; 2],
}

/// Ready once the brokers have all that was written before it was given.
pub struct Receipt {
    ledger: Arc<Mutex<Ledger>>,
    round: u64,
}

#[derive(Default)]
struct Ledger {
    /// How many messages of each round are unacknowledged.
    rounds: BTreeMap<u64, usize>,
    bytes: usize,
    failure: Option<Failure>,
    wants_room: Option<Waker>,
    want_receipts: Vec<Waker>,
}

struct Courier {
    watch: Watch,
    topic: String,
    ledger: Arc<Mutex<Ledger>>,
}

struct Slip {
    round: u64,
    bytes: usize,
}

impl Ledger {
    fn settle(&mut self, Slip { round, bytes }: Slip) {
        self.bytes -= bytes;
        self.wants_room.take_if(|_| self.bytes < ROOM_BYTES / 2).into_iter().for_each(Waker::wake);
        let left = self.rounds.entry(round).and_modify(|left| *left -= 1).or_default();
        if *left == 0 {
            self.rounds.remove(&round);
            self.want_receipts.drain(..).for_each(Waker::wake);
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.wants_room
            .take()
            .into_iter()
            .chain(self.want_receipts.drain(..))
            .for_each(Waker::wake);
    }
}

impl Courier {
    fn refused(&self, error: &KafkaError) -> Failure {
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        self.watch.topic_failure(&self.topic, code, &error.to_string())
    }
}

impl ClientContext for Courier {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.watch.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
        self.watch.check().unwrap_or_else(|refusal| self.ledger.lock().fail(refusal));
    }
}

impl ProducerContext for Courier {
    type DeliveryOpaque = Box<Slip>;

    fn delivery(&self, result: &DeliveryResult<'_>, slip: Box<Slip>) {
        let mut ledger = self.ledger.lock();
        if let Err((error, _)) = result {
            ledger.fail(self.refused(error));
        }
        ledger.settle(*slip);
    }
}

/// Runs on a thread of its own, which also closes the producer, since that may block.
fn serve(producer: &Arc<BaseProducer<Courier>>) {
    let (Courier { watch, topic, ledger }, mut is_checked) = (&**producer.context(), false);
    while Arc::strong_count(producer) > 1 {
        // Messages for an unknown topic would only wait, in case it appeared.
        if !is_checked
            && let Ok(found) = producer.client().fetch_metadata(Some(topic), QUESTION_TIMEOUT)
        {
            let partitions = watch.partitions(topic, &found);
            is_checked = !matches!(partitions, Ok(None));
            partitions.map(drop).unwrap_or_else(|failure| ledger.lock().fail(failure.fatal()));
        }
        producer.poll(POLL_PERIOD);
    }
}

impl TopicWriter {
    pub fn start(settings: &Settings, sink: &KafkaSink) -> Result<Self, Failure> {
        let defaults = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            // No limit, so that an outage is waited out.
            ("delivery.timeout.ms", "0"),
            // The ledger bounds these.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "1048576"),
        ];
        let (watch, ledger) = (Watch::new(settings, Code::OUTPUT), Arc::<Mutex<Ledger>>::default());
        let courier = Courier { watch, topic: sink.topic.clone(), ledger: ledger.clone() };
        let producer = Arc::new(settings.create(&defaults, courier)?);
        let served = Arc::clone(&producer);
        spawn(move || serve(&served))?;
        Ok(Self { producer, ledger, records: sink.records, round: 0, texts: Default::default() })
    }

    pub fn write(&mut self, records: Batch<'_>, times: Option<&[i64]>) -> Result<(), Failure> {
        self.ledger.lock().failure.clone().map_or(Ok(()), Err)?;
        let (encodings, mut texts) = (records.encodings(), std::mem::take(&mut self.texts));
        for (index, (key, value)) in records.records().enumerate() {
            let [key_text, value_text] = &mut texts;
            let mut message = match self.records {
                Shape::Values => ToWrite::plain(
                    as_text(encodings.0, key, key_text)?,
                    as_text(encodings.1, value, value_text)?,
                ),
                Shape::Messages => as_message(encodings.1, value)?,
            };
            message.timestamp = message.timestamp.or(times.map(|times| times[index]));
            self.send(&message)?;
        }
        self.texts = texts;
        Ok(())
    }

    fn send(&self, message: &ToWrite<'_>) -> Result<(), Failure> {
        let size = |cell: Option<&[u8]>| cell.map_or(0, <[u8]>::len);
        let mut bytes = MESSAGE_BYTES + size(message.key) + size(message.value);
        let mut headers = None;
        for &(key, value) in &message.headers {
            bytes += 32 + key.len() + size(value);
            headers = Some(headers.unwrap_or_else(OwnedHeaders::new).insert(Header { key, value }));
        }
        let (courier, round) = (self.producer.context(), self.round);
        {
            let mut ledger = self.ledger.lock();
            if ledger.bytes > 64 * ROOM_BYTES {
                return Err(Failure::new(Code::LIMIT, "one batch takes over 1 GiB as messages")
                    .fix("emit smaller batches")
                    .fatal());
            }
            *ledger.rounds.entry(round).or_default() += 1;
            ledger.bytes += bytes;
        }
        let record = BaseRecord {
            topic: &courier.topic,
            partition: None,
            key: message.key,
            payload: message.value,
            timestamp: message.timestamp.filter(|&time| time > 0),
            headers,
            delivery_opaque: Box::new(Slip { round, bytes }),
        };
        self.producer.send(record).map_err(|(error, _)| courier.refused(&error))
    }

    pub fn may_be_full(&self) -> bool {
        self.ledger.lock().bytes >= ROOM_BYTES
    }

    pub fn is_overdrawn(&self) -> bool {
        self.ledger.lock().bytes >= 2 * ROOM_BYTES
    }

    /// Also ready after a failure, which the next write returns.
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut ledger = self.ledger.lock();
        if ledger.bytes < ROOM_BYTES || ledger.failure.is_some() {
            return Poll::Ready(());
        }
        ledger.wants_room = Some(context.waker().clone());
        Poll::Pending
    }

    pub fn receipt(&mut self) -> Receipt {
        self.round += 1;
        Receipt { ledger: self.ledger.clone(), round: self.round - 1 }
    }
}

impl Drop for TopicWriter {
    /// What is left belongs to a failed attempt, and must not come behind what its successor writes.
    fn drop(&mut self) {
        self.ledger.lock().fail(Failure::new(Code::CANCELLED, "the attempt has ended"));
        self.producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

impl Future for Receipt {
    type Output = Result<(), Failure>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut ledger = self.ledger.lock();
        if let Some(failure) = &ledger.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        if ledger.rounds.range(..=self.round).next().is_none() {
            return Poll::Ready(Ok(()));
        }
        if !ledger.want_receipts.iter().any(|waker| waker.will_wake(context.waker())) {
            ledger.want_receipts.push(context.waker().clone());
        }
        Poll::Pending
    }
}

/// `None` is Kafka's null.
fn as_text<'a>(
    encoding: Encoding,
    cell: &'a [u8],
    text: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, Failure> {
    match (encoding, cell) {
        (Encoding::Unit, _) | (Encoding::MsgPack, [0xc0]) | (Encoding::Ordered, [0x01]) => Ok(None),
        (Encoding::Bytes, _) => Ok(Some(cell)),
        _ => {
            text.clear();
            render(encoding, cell, text).map(|()| Some(&text[..])).map_err(|cause| {
                let message = format!("cannot write a cell of `{}`: {cause}", encoding.name());
                Failure::new(Code::BROKEN_CONTRACT, message).fatal()
            })
        }
    }
}

fn as_message(encoding: Encoding, value: &[u8]) -> Result<ToWrite<'_>, Failure> {
    let unpacked = match encoding {
        Encoding::MsgPack => ToWrite::unpack(value),
        other => Err(format!("its encoding is `{}`", other.name())),
    };
    unpacked.map_err(|cause| {
        Failure::new(Code::BROKEN_CONTRACT, format!("a value is no Kafka message: {cause}"))
            .fix("emit a `heddle::kafka::Message`, or set the output's `records = \"values\"`")
            .fatal()
    })
}
