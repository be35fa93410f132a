//! Reads one partition in order, a batch at a time.

use crate::client::is_passing;
use crate::queue::Queue;
use crate::{Registry, Wake, message};
use heddle_proto::batch::{Batch, BatchBuf, Encoding};
use heddle_proto::control::Partition;
use heddle_proto::plan::Shape;
use heddle_proto::{Code, Failure, limits};
use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BATCH_BYTES: usize = 128 << 10;
/// A new leader may briefly report an earlier end than the old one did.
const LONGEST_SHORTFALL: Duration = Duration::from_secs(60);

pub struct PartitionReader {
    registry: Arc<Registry>,
    partition: Partition,
    skips_missing: bool,
    wake: Wake,
    queue: Queue,
    next: Option<i64>,
    /// Since when it has had all that the partition holds.
    caught_up_at: Option<Instant>,
    records: BatchBuf,
    times: Vec<i64>,
    packed: Vec<u8>,
}

pub enum Fetched<'a> {
    /// The times are each record's timestamp, or empty if they have none.
    Records(Batch<'a>, &'a [i64]),
    /// Otherwise there is more to come, or the brokers are away.
    Nothing {
        is_caught_up: bool,
    },
    Done,
}

fn open_queue(
    registry: &Registry,
    Partition { topic, number, .. }: &Partition,
    from: Option<i64>,
    wake: &Wake,
) -> Result<Queue, Failure> {
    let (consumer, from) = (registry.claim(topic, *number)?, from.map(Offset::Offset));
    Queue::open(consumer, (topic, *number), from.unwrap_or(Offset::Beginning), wake.clone())
        .map_err(|error| Failure::new(Code::INPUT, error.to_string()))
}

impl PartitionReader {
    /// `next` is an earlier reader's [`position`](Self::position).
    pub fn open(
        registry: Arc<Registry>,
        partition: &Partition,
        next: Option<i64>,
        skips_missing: bool,
        wake: Wake,
    ) -> Result<Self, Failure> {
        let next = next.or(partition.start);
        Ok(Self {
            queue: open_queue(&registry, partition, next, &wake)?,
            registry,
            partition: partition.clone(),
            skips_missing,
            wake,
            next,
            caught_up_at: None,
            records: BatchBuf::default(),
            times: Vec::new(),
            packed: Vec::new(),
        })
    }

    /// The offset after all that has been returned, if that is known yet.
    pub fn position(&self) -> Option<i64> {
        self.next
    }

    /// Never waits. After `Nothing`, ask again on being woken, and about once a second.
    pub fn fetch(&mut self, most: usize) -> Result<Fetched<'_>, Failure> {
        self.records.clear();
        self.times.clear();
        while !self.is_done() && self.records.len() < most && self.records.size() < BATCH_BYTES {
            let Some(first) = self.queue.first() else { break };
            match first.error() {
                None if self.take_message()? => {}
                Some(error) if self.records.is_empty() => self.take_news(error)?,
                _ => break,
            }
        }
        if !self.records.is_empty() {
            return Ok(Fetched::Records(self.records.view(), &self.times));
        }
        if self.is_done() {
            return Ok(Fetched::Done);
        }
        self.queue.consumer.watch().check()?;
        match (self.partition.end, self.caught_up_at) {
            (Some(end), Some(at)) if at.elapsed() > LONGEST_SHORTFALL => {
                let message = format!("it had messages up to offset {end}, and now ends earlier");
                Err(Failure::new(Code::INPUT, message).fix("run the job again"))
            }
            (_, at) => Ok(Fetched::Nothing { is_caught_up: at.is_some() }),
        }
    }

    fn is_done(&self) -> bool {
        self.partition.end.is_some_and(|end| self.next.unwrap_or(0) >= end)
    }

    /// Returns `false` if it must wait for the next batch.
    fn take_message(&mut self) -> Result<bool, Failure> {
        let Some(first) = self.queue.first() else { return Ok(false) };
        let (offset, time) = (first.offset(), first.timestamp());
        if self.partition.end.is_some_and(|end| offset >= end) {
            self.next = self.partition.end;
            return Ok(true);
        }
        let unusable = |cause: &str| {
            Failure::new(
                Code::INPUT,
                format!("cannot read the message at offset {offset}: {cause}"),
            )
        };
        let (key, value, encodings) = match self.registry.input.records {
            Shape::Values => {
                let encoding = |cell: Option<_>| cell.map_or(Encoding::Unit, |_| Encoding::Bytes);
                (first.key(), first.value(), (encoding(first.key()), encoding(first.value())))
            }
            Shape::Messages => {
                let place = (&*self.partition.topic, self.partition.number);
                message::pack(place, first, &mut self.packed).map_err(|cause| unusable(&cause))?;
                (first.key(), Some(&self.packed[..]), (Encoding::Bytes, Encoding::MsgPack))
            }
        };
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        if key.len() + value.len() > limits::RECORD_BYTES {
            return Err(unusable("it is over the limit of 64 MiB").fatal());
        }
        let is_alike = encodings == self.records.view().encodings();
        if self.records.is_empty() && !is_alike {
            self.records = BatchBuf::new(encodings);
        } else if !self.records.is_empty() && (!is_alike || time.is_some() == self.times.is_empty())
        {
            return Ok(false);
        }
        self.records.push(key, value);
        self.times.extend(time);
        (self.next, self.caught_up_at) = (Some(offset.saturating_add(1)), None);
        self.queue.pass();
        Ok(true)
    }

    fn take_news(&mut self, error: Error) -> Result<(), Failure> {
        let Some(news) = self.queue.first() else { return Ok(()) };
        let (offset, detail) = (news.offset(), news.value().map(String::from_utf8_lossy));
        let detail = detail.map_or_else(|| error.to_string(), |detail| detail.into_owned());
        self.queue.pass();
        match error {
            // This passes the markers of transactions, which take offsets and are no messages.
            Error::PartitionEOF => {
                self.next = self.next.max(Some(offset.min(self.partition.end.unwrap_or(offset))));
                self.caught_up_at = Some(Instant::now());
                Ok(())
            }
            Error::AutoOffsetReset => self.start_over(&detail),
            _ if is_passing(error) => Ok(()),
            // After a damaged batch librdkafka may go on behind it.
            _ => Err(self.queue.consumer.watch().topic_failure(
                &self.partition.topic,
                error,
                &detail,
            )),
        }
    }

    fn start_over(&mut self, detail: &str) -> Result<(), Failure> {
        let Partition { topic, number, .. } = &self.partition;
        if let Some(offset) = self.next {
            let loss =
                format!("Kafka no longer has offset {offset} of partition {number} of `{topic}`");
            if !self.skips_missing {
                let message = format!("{loss}, so messages are lost to this job: {detail}");
                let fix = "retention has removed them, or the topic was made anew; to go on from \
                           the earliest that is left, set the input's `skip_missing = true`";
                return Err(Failure::new(Code::INPUT, message).fix(fix).fatal());
            }
            self.registry
                .warn(&format!("{loss}, so the job goes on from the earliest that is left"));
        }
        self.queue = open_queue(&self.registry, &self.partition, None, &self.wake)?;
        (self.next, self.caught_up_at) = (None, None);
        Ok(())
    }
}
