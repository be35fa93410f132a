//! What attempts and users may read of a vertex.

use super::{End, Layout, Results, State, Vertex};
use crate::limits;
use crate::scheduler::Place;
use heddle_proto::control::Launch;
use heddle_proto::plan::Route;
use heddle_proto::status::{self, VertexStatus};
use heddle_proto::{AttemptId, Fence};

impl Vertex {
    pub(crate) fn parallelism(&self) -> Option<u32> {
        self.parallelism
    }

    pub(crate) fn results(&self) -> &Results {
        &self.results
    }

    /// Where a task's data is: on its splits' hosts, or with the producers that forward to it.
    pub(crate) fn places(&self, task: u32, vertices: &[Self], layout: &Layout) -> Box<[Place]> {
        let hosts = self.inputs.get(task as usize).into_iter().flat_map(|input| &input.hosts);
        let producers = (layout.sources(self.id, Route::Forward))
            .filter_map(|source| vertices[source as usize].results.location(task));
        (hosts.map(|host| Place::Host(host.as_str().into())))
            .chain(producers.map(|location| Place::Worker(location.worker)))
            .take(limits::HOSTS_PER_TASK)
            .collect()
    }

    pub(crate) fn launch(&self, attempt: AttemptId, fence: Fence) -> Launch {
        let task = attempt.task.index;
        Launch {
            deployment: None,
            restore: None,
            attempt,
            fence,
            parallelism: self.tasks(),
            splits: self.inputs.get(task as usize).map(|it| it.splits.clone()).unwrap_or_default(),
            producers: self.sources.sizes(),
            consumers: self.consumers.partitions(),
            partitions: task..task + 1,
            keys: self.sources.keys(task),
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
        let finished = self.results.finished();
        let share = finished as f32 / self.tasks().max(1) as f32;
        VertexStatus {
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
            metrics: self.results.metrics().clone(),
        }
    }
}
