//! A job as it is submitted: parameters filled in, plugins named by hash, nothing left to look up.

mod access;
mod asynchrony;
mod check;
mod format;
mod gangs;
mod kafka;
mod owner;
mod paths;
mod policy;
mod s3;
mod stream;

pub use access::{HttpPolicy, Site, check_secret_name};
pub use asynchrony::AsyncPolicy;
pub use format::{
    ColumnType, Columns, Compression, Format, Header, InputFormat, MOST_COLUMNS, OutputFormat,
    is_hidden,
};
pub use gangs::{Gang, Gangs};
pub use kafka::{
    KAFKA_OPTIONS, KafkaCluster, KafkaInput, KafkaSink, Mark, OptionValue, Shape, check_topic,
};
pub use owner::{Owner, SHORTEST_PERIOD_MS};
pub(crate) use paths::is_plain_absolute;
pub use paths::{has_plain_names, is_below, without_dots};
pub use policy::{
    Blacklist, DEAD_LETTER, Failover, JobPolicy, Recording, Restart, SlowStart, VertexPolicy,
};
pub use s3::{S3Access, S3Keys, is_url, split_url};
pub use stream::{Rolling, SourcePolicy, StreamPolicy};

use crate::{BlobHash, VertexId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A plan from the network must pass [`JobPlan::check`] before anything indexes into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobPlan {
    pub name: String,
    /// Producers come before their consumers.
    pub vertices: Vec<VertexPlan>,
    pub edges: Vec<EdgePlan>,
    pub outputs: Vec<OutputPlan>,
    pub side_files: BTreeMap<String, BlobHash>,
    pub commit: CommitMode,
    /// Whether committed output is synced to disk.
    pub sync: bool,
    pub policy: JobPolicy,
    /// Present for a streaming job: one that takes checkpoints, and commits at each.
    pub stream: Option<StreamPolicy>,
    pub http: HttpPolicy,
    pub s3: S3Access,
    /// The names of those that plugins may read. Only workers know their values.
    pub secrets: BTreeSet<String>,
    /// Absent for the admin's jobs, whose grant is what they list.
    pub owner: Option<Owner>,
}

/// An edge, by its position in [`JobPlan::edges`].
pub type EdgeId = u32;
/// An output, by its position in [`JobPlan::outputs`].
pub type OutputId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VertexPlan {
    pub name: String,
    pub processor: PluginUse,
    /// A vertex with an input has the tasks that its initializer makes, and this is passed to it as
    /// a wish. One with a forward edge has its producer's. Others default to the cluster's slots.
    pub parallelism: Option<u32>,
    pub input: Option<InputPlan>,
    /// Several vertices may write to one output.
    pub sinks: Vec<SinkPlan>,
    /// Tasks write to these as they go, so nothing commits them.
    pub topics: Vec<KafkaSink>,
    /// Present if the processor is async.
    pub asynchrony: Option<AsyncPolicy>,
    /// How many failed attempts fail a task.
    pub max_attempts: u32,
    pub policy: VertexPolicy,
    /// Decides parallelism and when tasks start, in place of slow start and `task_bytes`.
    pub manager: Option<PluginUse>,
}

/// One offer of a plugin, with what it is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginUse {
    /// The plugin's name in the job file, for messages.
    pub plugin: String,
    pub component: BlobHash,
    pub offer: String,
    /// A JSON object.
    pub config: String,
    pub limits: GuestLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestLimits {
    pub memory_bytes: u64,
    /// For one call into the guest.
    pub call_timeout_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputPlan {
    pub lister: Lister,
    /// Absent for an initializer that reads no files.
    pub path: Option<InputPath>,
    pub format: InputFormat,
    /// Read only this many records, from the start, in one task.
    pub limit: Option<u64>,
    /// Earlier vertices that must succeed before the initializer runs. It is given their events.
    pub after: Vec<VertexId>,
    /// Only a checkpointed vertex heeds it.
    pub source: SourcePolicy,
}

/// What finds an input's splits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lister {
    Initializer(PluginUse),
    Kafka(KafkaInput),
}

/// A file, folder or glob. Kept in two parts so that a `[` in `base` is never taken for a glob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputPath {
    /// The absolute folder that `written` is relative to, unless that is absolute itself.
    pub base: String,
    pub written: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkPlan {
    /// What the processor calls it.
    pub name: String,
    pub output: OutputId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPlan {
    pub committer: PluginUse,
    /// An absolute folder or an `s3://` URL, with no `.` or `..` name and no trailing `/`.
    pub path: String,
    pub format: OutputFormat,
    pub overwrite: bool,
    pub rolling: Rolling,
    /// The committer publishes each file under the name that it is bound to, if it has one.
    pub binds_names: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EdgePlan {
    pub from: VertexId,
    pub to: VertexId,
    /// Replaces the other vertex's name as the port's name, at both ends.
    pub name: Option<String>,
    pub route: Route,
    /// The consumer gets these records in key order, merged with its other sorted inputs.
    pub sorted: bool,
    /// Records flow while both ends run. Otherwise the edge is blocking: the producer stores them.
    pub pipelined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Hash,
    /// Always sorted. Every range edge into a vertex shares one set of bounds.
    Range,
    Broadcast,
    Forward,
    RoundRobin,
    Plugin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitMode {
    /// Outputs commit when every vertex has succeeded.
    Job,
    /// Each output commits when the vertices that write it have.
    Vertex,
}

impl GuestLimits {
    pub const DEFAULT: Self = Self { memory_bytes: 512 << 20, call_timeout_ms: 300_000 };
    pub const MEMORY_BYTES: std::ops::RangeInclusive<u64> = 2 << 20..=4 << 30;
    pub const CALL_TIMEOUT_MS: std::ops::RangeInclusive<u64> = 10..=86_400_000;
}

impl VertexPlan {
    pub const DEFAULT_MAX_ATTEMPTS: u32 = 4;
    pub const MAX_ATTEMPTS: std::ops::RangeInclusive<u32> = 1..=100;

    pub fn kafka_input(&self) -> Option<&KafkaInput> {
        self.input.as_ref()?.kafka()
    }
}

impl InputPlan {
    /// The name of the port through which a vertex reads its input.
    pub const PORT: &str = "input";

    pub fn initializer(&self) -> Option<&PluginUse> {
        if let Lister::Initializer(initializer) = &self.lister { Some(initializer) } else { None }
    }

    pub fn kafka(&self) -> Option<&KafkaInput> {
        if let Lister::Kafka(kafka) = &self.lister { Some(kafka) } else { None }
    }
}

impl Route {
    pub const ALL: [Self; 6] =
        [Self::Hash, Self::Range, Self::Broadcast, Self::Forward, Self::RoundRobin, Self::Plugin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hash => "hash",
            Self::Range => "range",
            Self::Broadcast => "broadcast",
            Self::Forward => "forward",
            Self::RoundRobin => "round-robin",
            Self::Plugin => "plugin",
        }
    }

    /// Whether a producer must know how many tasks its consumer has before it can start.
    pub fn partitions_at_producer(self) -> bool {
        matches!(self, Self::Hash | Self::RoundRobin | Self::Plugin)
    }
}

impl JobPlan {
    pub fn vertex(&self, id: VertexId) -> &VertexPlan {
        &self.vertices[id as usize]
    }

    pub fn edge(&self, id: EdgeId) -> &EdgePlan {
        &self.edges[id as usize]
    }

    pub fn output(&self, id: OutputId) -> &OutputPlan {
        &self.outputs[id as usize]
    }

    /// A vertex's input ports are its own input, if it has one, and then these.
    pub fn edges_into(&self, vertex: VertexId) -> impl Iterator<Item = (EdgeId, &EdgePlan)> {
        (0..).zip(&self.edges).filter(move |(_, edge)| edge.to == vertex)
    }

    /// A vertex's output ports are these, then its sinks, and then its topics.
    pub fn edges_from(&self, vertex: VertexId) -> impl Iterator<Item = (EdgeId, &EdgePlan)> {
        (0..).zip(&self.edges).filter(move |(_, edge)| edge.from == vertex)
    }

    /// What the consumer calls this edge.
    pub fn input_name<'a>(&'a self, edge: &'a EdgePlan) -> &'a str {
        edge.name.as_deref().unwrap_or(&self.vertex(edge.from).name)
    }

    /// What the producer calls this edge.
    pub fn output_name<'a>(&'a self, edge: &'a EdgePlan) -> &'a str {
        edge.name.as_deref().unwrap_or(&self.vertex(edge.to).name)
    }

    pub fn plugin_uses(&self) -> impl Iterator<Item = &PluginUse> {
        let inputs = self.vertices.iter().filter_map(|vertex| vertex.input.as_ref());
        (self.vertices.iter().map(|vertex| &vertex.processor))
            .chain(inputs.filter_map(InputPlan::initializer))
            .chain(self.vertices.iter().filter_map(|vertex| vertex.manager.as_ref()))
            .chain(self.outputs.iter().map(|output| &output.committer))
    }

    /// Every plugin and side file that the job needs.
    pub fn blobs(&self) -> BTreeSet<BlobHash> {
        let plugins = self.plugin_uses().map(|plugin| plugin.component);
        plugins.chain(self.side_files.values().copied()).collect()
    }
}

impl OutputPlan {
    /// Whether one of the two folders is, or is inside, the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mine, theirs) = (std::path::Path::new(&self.path), std::path::Path::new(&other.path));
        mine.starts_with(theirs) || theirs.starts_with(mine)
    }
}
