//! Between offsets by partition, and librdkafka's lists of them.

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use std::collections::BTreeMap;

pub(crate) type Offsets = BTreeMap<(String, i32), i64>;

pub(crate) fn list<'a>(
    offsets: impl Iterator<Item = (&'a str, i32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, number, offset) in offsets {
        list.add_partition(topic, number).set_offset(offset)?;
    }
    Ok(list)
}

pub(crate) fn found(answer: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for partition in answer.elements() {
        partition.error()?;
        if let Offset::Offset(offset) = partition.offset() {
            offsets.insert((partition.topic().into(), partition.partition()), offset);
        }
    }
    Ok(offsets)
}
