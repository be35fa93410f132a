//! A job's Kafka clients on this worker.

use crate::job::Job;
use heddle_kafka::{Registry, Settings, Steward};
use heddle_proto::control::{Split, TaskInput};
use heddle_proto::plan::{KafkaCluster, KafkaInput, OptionValue};
use heddle_proto::status::Level;
use heddle_proto::stream::SavedSplit;
use heddle_proto::{Code, Failure, VertexId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// The first byte of a partition's saved position.
const POSITION_VERSION: u8 = 1;

type ByVertex<T> = Mutex<HashMap<VertexId, Arc<T>>>;

#[derive(Default)]
pub(crate) struct Clients {
    registries: ByVertex<Registry>,
    stewards: ByVertex<Steward>,
}

pub(crate) fn position(offset: i64) -> Vec<u8> {
    [&[POSITION_VERSION][..], &offset.to_le_bytes()].concat()
}

/// `None` if the position is of an unknown format.
pub(crate) fn offset_in(position: &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(position.strip_prefix(&[POSITION_VERSION])?.try_into().ok()?))
}

impl Job {
    pub(crate) fn kafka_settings(
        self: &Arc<Self>,
        vertex: VertexId,
        cluster: &KafkaCluster,
    ) -> Result<Settings, Failure> {
        let secrets = self.secrets()?;
        let options = cluster.options.iter().map(|(name, value)| match value {
            OptionValue::Text(text) => (name.clone(), text.clone()),
            OptionValue::Secret(it) => (name.clone(), secrets.value(it).unwrap_or_default().into()),
        });
        // Weak, since the job keeps its clients.
        let (job, source) = (Arc::downgrade(self), self.plan.vertex(vertex).name.clone());
        let warn = Arc::new(move |line: &str| {
            job.upgrade().inspect(|job| job.log(Level::Warning, &source, line));
        });
        Ok(Settings { brokers: cluster.brokers.clone(), options: options.collect(), warn })
    }

    fn client<T>(
        self: &Arc<Self>,
        all: &ByVertex<T>,
        vertex: VertexId,
        make: fn(Settings, KafkaInput) -> Result<T, Failure>,
    ) -> Result<Arc<T>, Failure> {
        let mut all = all.lock();
        if let Some(client) = all.get(&vertex) {
            return Ok(client.clone());
        }
        let input = self.plan.vertices.get(vertex as usize).and_then(|it| it.kafka_input());
        let input =
            input.ok_or_else(|| Failure::new(Code::PROTOCOL, "the vertex reads no topic"))?;
        let client = make(self.kafka_settings(vertex, &input.cluster)?, input.clone())?;
        Ok(all.entry(vertex).or_insert(Arc::new(client)).clone())
    }

    pub(crate) fn registry(self: &Arc<Self>, vertex: VertexId) -> Result<Arc<Registry>, Failure> {
        self.client(&self.kafka.registries, vertex, |it, input| Ok(Registry::new(it, input)))
    }

    fn steward(self: &Arc<Self>, vertex: VertexId) -> Result<Arc<Steward>, Failure> {
        self.client(&self.kafka.stewards, vertex, |it, input| Steward::start(&it, input))
    }

    /// Blocks. Each partition gets a task, unless the vertex asks for fewer.
    pub(crate) fn list_partitions(
        self: &Arc<Self>,
        vertex: VertexId,
        again: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Vec<TaskInput>, Failure> {
        let partitions = self.steward(vertex)?.list(again, is_wanted)?;
        let wanted = self.plan.vertex(vertex).parallelism.map_or(usize::MAX, |it| it as usize);
        let tasks = partitions.len().min(wanted);
        let task = |first| TaskInput {
            splits: partitions[first..]
                .iter()
                .step_by(tasks)
                .cloned()
                .map(Split::Partition)
                .collect(),
            hosts: Vec::new(),
        };
        Ok((0..tasks).map(task).collect())
    }

    /// The commit outlives the job, and a worker that stops waits a while for it.
    pub(crate) fn acknowledge(self: &Arc<Self>, vertex: VertexId, splits: Vec<SavedSplit>) {
        let offsets = splits.into_iter().filter_map(|saved| {
            let Split::Partition(partition) = saved.split else { return None };
            let offset = saved.position.map_or(partition.start, |position| offset_in(&position))?;
            Some(((partition.topic, partition.number), offset))
        });
        match self.steward(vertex) {
            Ok(steward) => {
                steward.note(offsets);
                self.node().compute.spawn_blocking(move || steward.commit());
            }
            Err(failure) => self.log(Level::Warning, "kafka", &failure.message),
        }
    }
}
