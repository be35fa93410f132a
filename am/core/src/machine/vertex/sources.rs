//! What a vertex can see of those that feed it. All of it is per edge, never per pair of tasks.

use super::{Layout, Vertex};
use heddle_proto::VertexId;
use heddle_proto::control::SourceProgress;
use heddle_proto::plan::Route;

#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    consumer: VertexId,
    /// At least those before the consumer.
    pub(super) vertices: &'a [Vertex],
    layout: &'a Layout,
}

pub(super) struct Source<'a> {
    pub(super) route: Route,
    /// Of the edge, among those out of the producer.
    pub(super) position: usize,
    pub(super) producer: &'a Vertex,
    /// The two start together, so the consumer does not wait for it.
    pub(super) is_mate: bool,
}

impl<'a> Sources<'a> {
    pub(super) fn of(consumer: VertexId, vertices: &'a [Vertex], layout: &'a Layout) -> Self {
        Self { consumer, vertices, layout }
    }

    /// In plan order.
    pub(super) fn all(self) -> impl Iterator<Item = Source<'a>> {
        self.layout.edges_into(self.consumer).iter().map(move |&id| {
            let edge = self.layout.plan.edge(id);
            let producer = &self.vertices[edge.from as usize];
            let is_mate = self.layout.share_a_gang(edge.from, edge.to);
            Source { route: edge.route, position: self.layout.position(id), producer, is_mate }
        })
    }

    pub(super) fn by(self, route: Route) -> impl Iterator<Item = Source<'a>> {
        self.all().filter(move |source| source.route == route)
    }

    /// Those whose records are divided among the consumer's tasks.
    pub(super) fn shuffles(self) -> impl Iterator<Item = Source<'a>> {
        self.all().filter(|source| !matches!(source.route, Route::Forward | Route::Broadcast))
    }

    pub(super) fn are_settled(self) -> bool {
        self.all().all(|source| source.producer.parallelism.is_some())
    }

    /// Whether all that every task reads can be fetched. That leaves out forward edges.
    pub(super) fn feed_all(self) -> bool {
        let mut shared = self.all().filter(|it| it.route != Route::Forward && !it.is_mate);
        self.are_settled() && shared.all(|source| source.producer.results.is_located())
    }

    /// Whether what this task alone reads can be fetched.
    pub(super) fn forward(self, task: u32) -> bool {
        self.by(Route::Forward).all(|it| it.is_mate || it.producer.results.location(task).is_some())
    }

    pub(super) fn forward_all(self) -> bool {
        self.by(Route::Forward).all(|it| it.is_mate || it.producer.results.is_located())
    }

    /// The share of its tasks that `count` gives for the least advanced shuffle, if there is one.
    pub(super) fn least_share(self, count: impl Fn(&Vertex) -> u32) -> Option<f32> {
        let share = |Source { producer, .. }| match producer.tasks() {
            0 => 1.0,
            tasks => count(producer) as f32 / tasks as f32,
        };
        self.shuffles().map(share).reduce(f32::min)
    }
}

impl Source<'_> {
    pub(super) fn progress(&self) -> SourceProgress {
        let (tasks, results) = (self.producer.tasks(), &self.producer.results);
        SourceProgress { tasks, succeeded: results.won(), bytes: results.bytes(self.position) }
    }
}
