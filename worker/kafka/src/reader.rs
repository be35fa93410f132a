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
/// A quiet partition's leader is asked where it ends after the first of these. With no answer by the
/// second, the partition no longer counts as caught up.
const ASK_AFTER: Duration = Duration::from_millis(500);
const TRUST_FOR: Duration = Duration::from_secs(3);
/// How often the leader is asked for the sake of the lag. The ends that come with fetches will not
/// do, since a full queue stops those.
const LAG_PERIOD: Duration = Duration::from_secs(2);
/// How often in a row an offset may be refused though the partition begins before it.
const MOST_REFUSALS: u32 = 3;

pub struct PartitionReader {
    registry: Arc<Registry>,
    partition: Partition,
    skips_missing: bool,
    wake: Wake,
    queue: Queue,
    next: Option<i64>,
    /// Since when it has had all that the partition holds.
    caught_up_at: Option<Instant>,
    /// `next` was refused, so the queue starts at the earliest offset, which tells why.
    is_probing: bool,
    refusals: u32,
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
            is_probing: false,
            refusals: 0,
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
            let offset = first.offset();
            match first.error() {
                None | Some(Error::PartitionEOF) if self.is_probing => self.go_on_from(offset)?,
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
            _ => Ok(Fetched::Nothing { is_caught_up: self.is_caught_up() }),
        }
    }

    /// How many offsets it is behind, once that is known. Never waits.
    pub fn lag(&self) -> Option<u64> {
        let end = self.partition.end.or_else(|| Some(self.told_end(LAG_PERIOD)?.0))?;
        Some(end.saturating_sub(self.next?).try_into().unwrap_or(0))
    }

    fn told_end(&self, age: Duration) -> Option<(i64, Instant)> {
        self.queue.consumer.end_of(&self.partition.topic, self.partition.number, age)
    }

    fn is_caught_up(&self) -> bool {
        let Some(at) = self.caught_up_at else { return false };
        if at.elapsed() < ASK_AFTER {
            return true;
        }
        match self.told_end(Duration::ZERO).filter(|&(_, asked_at)| asked_at > at) {
            Some((end, asked_at)) => Some(end) <= self.next && asked_at.elapsed() < TRUST_FOR,
            None => at.elapsed() < TRUST_FOR,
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
        (self.next, self.caught_up_at, self.refusals) = (Some(offset.saturating_add(1)), None, 0);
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
                (self.caught_up_at, self.refusals) = (Some(Instant::now()), 0);
                Ok(())
            }
            Error::AutoOffsetReset => self.refused(&detail),
            _ if is_passing(error) => Ok(()),
            // After a damaged batch librdkafka may go on behind it.
            _ => Err(self.queue.consumer.watch().topic_failure(
                &self.partition.topic,
                error,
                &detail,
            )),
        }
    }

    fn refused(&mut self, detail: &str) -> Result<(), Failure> {
        if detail.contains("truncation") {
            return Err(self.cut_back(detail));
        }
        self.queue = open_queue(&self.registry, &self.partition, None, &self.wake)?;
        (self.is_probing, self.caught_up_at) = (self.next.is_some(), None);
        Ok(())
    }

    fn go_on_from(&mut self, earliest: i64) -> Result<(), Failure> {
        self.is_probing = false;
        let Some(next) = self.next.filter(|&next| next != earliest) else { return Ok(()) };
        if earliest < next {
            self.refusals += 1;
            if self.refusals == MOST_REFUSALS {
                return Err(self.cut_back("it now ends earlier"));
            }
            self.queue = open_queue(&self.registry, &self.partition, self.next, &self.wake)?;
        } else if self.skips_missing {
            let warning = "so the job goes on from the earliest that is left";
            self.registry.warn(&format!("{}, {warning}", self.loss()));
        } else {
            let message = format!("{}, and the earliest that is left is {earliest}", self.loss());
            let fix = "retention has removed those between; a streaming job goes on without them \
                       if its input has `skip_missing = true`";
            return Err(Failure::new(Code::INPUT, message).fix(fix).fatal());
        }
        Ok(())
    }

    /// Offsets that have been read may come to hold other messages, so no place is safe to go on from.
    fn cut_back(&self, detail: &str) -> Failure {
        let fix = "the topic was made anew, or its brokers lost messages; start the job afresh, or \
                   rename the vertex and drop its state";
        Failure::new(Code::INPUT, format!("{}: {detail}", self.loss())).fix(fix).fatal()
    }

    fn loss(&self) -> String {
        let (Partition { topic, number, .. }, offset) = (&self.partition, self.next.unwrap_or(0));
        format!("Kafka no longer has offset {offset} of partition {number} of `{topic}`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::tests::registry_for;
    use rdkafka::mocking::MockCluster;

    #[test]
    fn a_quiet_partition_is_caught_up_only_while_its_leader_answers() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("a", 1, 1).unwrap();
        let registry = Arc::new(registry_for(cluster.bootstrap_servers()));
        let partition = Partition { topic: "a".into(), number: 0, start: None, end: None };
        let mut reader =
            PartitionReader::open(registry, &partition, None, false, Arc::new(|| {})).unwrap();
        let mut comes_to_be = |wanted: bool| {
            let began = Instant::now();
            while !matches!(reader.fetch(1), Ok(Fetched::Nothing { is_caught_up }) if is_caught_up == wanted)
            {
                assert!(began.elapsed() < Duration::from_secs(120), "it never became {wanted}");
                std::thread::sleep(Duration::from_millis(10));
            }
        };
        comes_to_be(true);
        cluster.broker_down(1).unwrap();
        comes_to_be(false);
        cluster.broker_up(1).unwrap();
        comes_to_be(true);
    }
}
