//! What attempts and users may read of a vertex.

use super::sizing::share;
use super::{End, Layout, Sources, State, Vertex};
use crate::limits;
use crate::scheduler::Place;
use heddle_proto::control::{Launch, Location};
use heddle_proto::plan::Route;
use heddle_proto::status::{self, VertexStatus};
use heddle_proto::{AttemptId, Fence};

impl Vertex {
    pub(crate) fn parallelism(&self) -> Option<u32> {
        self.parallelism
    }

    pub(crate) fn location(&self, task: u32) -> Option<&Location> {
        self.results.location(task)
    }

    /// Whether the input that all its tasks share can be fetched.
    pub(crate) fn is_fed(&self, vertices: &[Self], layout: &Layout) -> bool {
        self.restored.is_some() || Sources::of(self.id, vertices, layout).feed_all()
    }

    pub(crate) fn feeds_task(&self, task: u32, vertices: &[Self], layout: &Layout) -> bool {
        self.is_fed(vertices, layout) && self.is_forwarded(Some(task), vertices, layout)
    }

    /// How long a task takes, once one has succeeded.
    pub(crate) fn usual_ms(&self) -> Option<u64> {
        self.roster.usual_ms()
    }

    /// Whether the worker with this instance went away with data that still counts.
    pub(crate) fn misses(&self, instance: u64) -> bool {
        self.results.absent_with(instance).next().is_some()
    }

    pub(crate) fn awaits_a_worker(&self) -> bool {
        self.results.awaits_a_worker()
    }

    /// Where a task's data is: on its splits' hosts, or with the producers that forward to it.
    pub(crate) fn places(&self, task: u32, vertices: &[Self], layout: &Layout) -> Box<[Place]> {
        let hosts = self.inputs.get(task as usize).into_iter().flat_map(|input| &input.hosts);
        let producers = (layout.sources(self.id, Route::Forward))
            .filter_map(|source| vertices[source as usize].location(task));
        (hosts.map(|host| Place::Host(host.as_str().into())))
            .chain(producers.map(|location| Place::Worker(location.worker)))
            .take(limits::HOSTS_PER_TASK)
            .collect()
    }

    pub(crate) fn launch(
        &self,
        attempt: AttemptId,
        fence: Fence,
        vertices: &[Self],
        layout: &Layout,
    ) -> Launch {
        let (task, parallelism) = (attempt.task.index, self.tasks());
        let sources = Sources::of(self.id, vertices, layout);
        let consumers = layout.edges_from(self.id).iter().map(|&edge| {
            let edge = layout.plan.edge(edge);
            let partitions = vertices[edge.to as usize].partitions;
            let is_broadcast = edge.pipelined && edge.route == Route::Broadcast;
            partitions.filter(|_| edge.route.partitions_at_producer() || is_broadcast).unwrap_or(1)
        });
        Launch {
            attempt,
            fence,
            parallelism,
            splits: self.inputs.get(task as usize).map(|it| it.splits.clone()).unwrap_or_default(),
            producers: sources.all().map(|source| source.producer.tasks()).collect(),
            consumers: consumers.collect(),
            partitions: share(self.partitions.unwrap_or(parallelism), parallelism, task),
            keys: self.bounds.as_ref().map(|bounds| bounds.keys(task)).unwrap_or_default(),
            deployment: None,
            restore: None,
            leads: None,
            convoy: None,
        }
    }

    pub(crate) fn state_name(&self) -> &'static str {
        match self.state {
            State::Initializing => "initializing",
            State::Waiting => "waiting",
            State::Running => "running",
            State::Succeeded => "succeeded",
            State::Stopping { .. } => "stopping",
            State::Stopped(end) => end.into(),
        }
    }

    /// The counts of attempts are left at zero.
    pub(crate) fn status(&self, name: &str) -> VertexStatus {
        let state = match self.state {
            State::Initializing | State::Waiting => status::State::Initializing,
            State::Running => status::State::Running,
            State::Stopping { .. } => status::State::Stopping,
            State::Succeeded | State::Stopped(End::Succeeded) => status::State::Succeeded,
            State::Stopped(End::Failed) => status::State::Failed,
            State::Stopped(End::Killed) => status::State::Killed,
        };
        let finished = self.results.done();
        let share = finished as f32 / self.tasks().max(1) as f32;
        VertexStatus {
            input_lag_records: None,
            name: name.to_owned(),
            state,
            parallelism: self.parallelism,
            running_tasks: 0,
            succeeded_tasks: finished,
            failed_attempts: 0,
            killed_attempts: 0,
            speculative_attempts: 0,
            progress: if state == status::State::Succeeded { 1.0 } else { share },
            started_at_ms: self.started_at_ms,
            ended_at_ms: self.ended_at_ms,
            metrics: self.results.metrics(),
        }
    }
}
