//! Deciding how many tasks a vertex has, and when each starts.

use crate::services::number_fact;
use crate::{Context, Result, host};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ops::Range;

/// The vertex that a manager serves. None of its tasks starts until it is released.
///
/// The manager is called once the vertices that feed this one know their parallelism, and again
/// after one of their tasks or its own succeeds, until all are released. One call may cover several
/// successes. The job fails if tasks are still held back when there is no more news to come.
///
/// Each call runs in a fresh instance. Its second argument, of any serde type with a [`Default`]
/// and up to 1 MiB, is as the last call left it. It can go back to the default when the AM
/// restarts, so keep there only what the manager can do without.
///
/// ```
/// use heddle::{Edge, Result, Vertex};
///
/// heddle::plugin! { manager one_task_if_small }
///
/// fn one_task_if_small(vertex: &mut Vertex, calls: &mut u32) -> Result {
///     *calls += 1;
///     if vertex.edges().iter().all(Edge::is_complete) {
///         let bytes: u64 = vertex.edges().iter().map(Edge::bytes).sum();
///         if bytes < 1 << 20 && vertex.is_resizable() {
///             vertex.set_parallelism(1);
///         }
///         vertex.release_all();
///         heddle::info!("decided in call {calls}");
///     }
///     Ok(())
/// }
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct Vertex {
    edges: Vec<Edge>,
    tasks: host::Progress,
}

impl Vertex {
    /// Its name in the job file.
    pub fn name(&self) -> String {
        host::fact("vertex").unwrap_or_default()
    }

    /// How many tasks the cluster can run at once; at least 1.
    pub fn slots(&self) -> u32 {
        number_fact("slots").unwrap_or(1).max(1)
    }

    /// The edges into it.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// How many tasks it has.
    pub fn parallelism(&self) -> u32 {
        self.tasks.parallelism
    }

    /// Whether [`set_parallelism`](Self::set_parallelism) may be called. It may not once a task has
    /// been released, nor where an input or a forward edge sets the number.
    pub fn is_resizable(&self) -> bool {
        self.tasks.resizable
    }

    /// How many of its tasks earlier calls have released.
    pub fn released(&self) -> u32 {
        self.tasks.released
    }

    /// How many of its tasks have succeeded.
    pub fn succeeded(&self) -> u32 {
        self.tasks.succeeded
    }

    /// Shrinks the vertex, so that each task reads several adjacent partitions.
    ///
    /// The job fails if `tasks` is 0 or more than it has, or if the vertex is not
    /// [resizable](Self::is_resizable) and this would change it.
    pub fn set_parallelism(&mut self, tasks: u32) {
        host::vertex::set_parallelism(tasks);
        self.tasks.parallelism = tasks;
    }

    /// Lets these tasks run. They may start before their input is complete, and then wait for it.
    /// Releasing a task again does nothing. The job fails if one does not exist.
    pub fn release(&mut self, tasks: Range<u32>) {
        if tasks.start != tasks.end {
            host::vertex::release(tasks.start, tasks.end);
            self.tasks.resizable = false;
        }
    }

    /// Lets every task run, after which the manager is not called again.
    pub fn release_all(&mut self) {
        self.release(0..self.parallelism());
    }
}

/// An edge into a managed [`Vertex`], and how far its producer has come.
#[derive(Clone, Debug)]
pub struct Edge(host::Edge);

impl Edge {
    /// The producer's name, unless the job file names the edge.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its route as the job file spells it.
    pub fn route(&self) -> &str {
        &self.0.route
    }

    /// How many tasks the producer has.
    pub fn tasks(&self) -> u32 {
        self.0.tasks
    }

    /// How many of those have succeeded. It can fall, when a worker is lost with their output.
    pub fn succeeded(&self) -> u32 {
        self.0.succeeded
    }

    /// Whether all of them have.
    pub fn is_complete(&self) -> bool {
        self.0.succeeded == self.0.tasks
    }

    /// The size of the keys and values that the tasks that succeeded wrote to it.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }
}

/// Makes one call to a manager, and gives its new state.
pub fn manage<S: Default + Serialize + DeserializeOwned>(
    state: &[u8],
    manager: impl FnOnce(&mut Vertex, &mut S) -> Result,
) -> Result<Vec<u8>> {
    let mut state = match state {
        [] => S::default(),
        kept => rmp_serde::from_slice(kept).context("cannot read the manager's state back")?,
    };
    let edges = host::vertex::sources().into_iter().map(Edge).collect();
    manager(&mut Vertex { edges, tasks: host::vertex::tasks() }, &mut state)?;
    rmp_serde::to_vec_named(&state).context("cannot write the manager's state")
}
