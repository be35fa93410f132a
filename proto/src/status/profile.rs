//! Where a job's time goes. It is as large for a million tasks as for a few thousand.

use super::{Metrics, State, Transition};
use crate::plan::JobPlan;
use crate::tenancy::TenantName;
use crate::{JobId, VertexId, WorkerId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobProfile {
    pub at_ms: u64,
    pub graph: Graph,
    /// In the order of the graph's.
    pub vertices: Vec<VertexProfile>,
    pub timeline: Vec<WorkerTimeline>,
    /// Why attempts were killed, the latest first, up to a limit.
    pub setbacks: Vec<Setback>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Graph {
    pub vertices: Vec<GraphVertex>,
    pub edges: Vec<GraphEdge>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphVertex {
    pub name: String,
    /// As `PLUGIN.NAME`.
    pub processor: String,
    #[serde(rename = "async")]
    pub is_async: bool,
    /// A path, topics or an initializer.
    pub reads: Option<String>,
    /// Paths and topics.
    pub writes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphEdge {
    /// Positions among the vertices.
    pub from: VertexId,
    pub to: VertexId,
    pub route: String,
    pub sorted: bool,
    pub pipelined: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VertexProfile {
    pub queued_tasks: u32,
    /// Over the last 5 to 10 s while pipelined tasks run, and otherwise over all their time.
    pub load: Load,
    /// Of one attempt of each task that runs or has succeeded.
    pub records: Spread,
    pub duration_ms: Spread,
    /// The split of its own that is furthest behind in event time.
    pub holder: Option<Holder>,
}

/// Summed over tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub running_ms: u64,
    pub cpu_ms: u64,
    pub idle_ms: u64,
    pub blocked_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    pub tasks: u32,
    pub total: u64,
    pub min: u64,
    pub median: u64,
    pub max: u64,
    pub max_task: u32,
    /// How many tasks are in each of some equal steps from 0 to `max`.
    pub histogram: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub split: String,
    pub watermark: Option<i64>,
    /// Since it last had a record.
    pub quiet_ms: u64,
    /// The watermark of the split that is furthest ahead.
    pub highest: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerTimeline {
    pub worker: WorkerId,
    /// The bars of one lane are in order, and do not overlap.
    pub lanes: Vec<Vec<Bar>>,
}

/// One attempt or, in a large job, several short ones that succeeded one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    /// These two are of the first.
    pub vertex: VertexId,
    pub task: u32,
    pub attempts: u32,
    /// `running`, `succeeded`, `failed` or `killed`.
    pub state: State,
    pub started_at_ms: u64,
    /// For one that runs, the present.
    pub ended_at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub reason: String,
    /// Present if that was lost under them.
    pub lost_worker: Option<WorkerId>,
    pub attempts: u32,
    pub latest_at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// The most important first.
    pub findings: Vec<Finding>,
    /// From the root to the transition that was asked about.
    pub chain: Vec<Transition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// `docs/monitoring.md` lists them.
    pub kind: String,
    pub vertex: Option<String>,
    pub text: String,
    pub fix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobChange {
    pub id: JobId,
    pub tenant: Option<TenantName>,
    pub state: State,
    pub at_ms: u64,
}

impl Graph {
    pub fn of(plan: &JobPlan) -> Self {
        let vertices = plan.vertices.iter().map(|vertex| {
            let reads =
                vertex.input.as_ref().and_then(|input| match (input.kafka(), &input.path) {
                    (Some(kafka), _) => Some(kafka.topics.join(", ")),
                    (None, Some(path)) => Some(path.written.clone()),
                    (None, None) => {
                        input.initializer().map(|it| format!("{}.{}", it.plugin, it.offer))
                    }
                });
            let paths = vertex.sinks.iter().map(|sink| plan.output(sink.output).path.clone());
            GraphVertex {
                name: vertex.name.clone(),
                processor: format!("{}.{}", vertex.processor.plugin, vertex.processor.offer),
                is_async: vertex.asynchrony.is_some(),
                reads,
                writes: paths.chain(vertex.topics.iter().map(|sink| sink.topic.clone())).collect(),
            }
        });
        let edges = plan.edges.iter().map(|edge| GraphEdge {
            from: edge.from,
            to: edge.to,
            route: edge.route.name().into(),
            sorted: edge.sorted,
            pipelined: edge.pipelined,
        });
        Self { vertices: vertices.collect(), edges: edges.collect() }
    }
}

impl Load {
    pub fn of(metrics: &Metrics) -> Self {
        let &Metrics { running_ms, cpu_ms, idle_ms, blocked_ms, .. } = metrics;
        Self { running_ms, cpu_ms, idle_ms, blocked_ms }
    }

    #[must_use]
    pub fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            running_ms: each(self.running_ms, other.running_ms),
            cpu_ms: each(self.cpu_ms, other.cpu_ms),
            idle_ms: each(self.idle_ms, other.idle_ms),
            blocked_ms: each(self.blocked_ms, other.blocked_ms),
        }
    }

    /// Neither waiting for input nor for room.
    pub fn busy_ms(self) -> u64 {
        self.running_ms.saturating_sub(self.idle_ms).saturating_sub(self.blocked_ms)
    }

    /// From 0 to 1.
    pub fn share(self, ms: u64) -> f64 {
        (ms as f64 / self.running_ms.max(1) as f64).min(1.0)
    }
}

impl Holder {
    /// The one of the two that is further behind.
    #[must_use]
    pub fn or_earlier(self, other: Self) -> Self {
        let highest = self.highest.max(other.highest);
        Self { highest, ..if other.watermark < self.watermark { other } else { self } }
    }
}
