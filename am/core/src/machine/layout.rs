//! A plan, with the look-ups that machines make often worked out once.

use heddle_proto::plan::{EdgeId, JobPlan, Route};
use heddle_proto::{TaskId, VertexId};
use std::sync::Arc;

pub(crate) struct Layout {
    pub(crate) plan: Arc<JobPlan>,
    into: Vec<Vec<EdgeId>>,
    from: Vec<Vec<EdgeId>>,
    followers: Vec<Vec<VertexId>>,
    needs_a_task: Vec<bool>,
}

impl Layout {
    pub(crate) fn new(plan: Arc<JobPlan>) -> Self {
        let mut into = vec![Vec::new(); plan.vertices.len()];
        let mut from = into.clone();
        let mut followers = into.clone();
        for (id, vertex) in (0..).zip(&plan.vertices) {
            let senders = vertex.input.iter().flat_map(|input| &input.after);
            senders.for_each(|&sender| followers[sender as usize].push(id));
        }
        for (id, edge) in (0..).zip(&plan.edges) {
            followers[edge.from as usize].push(edge.to);
            into[edge.to as usize].push(id);
            from[edge.from as usize].push(id);
        }
        let mut layout = Self { plan, into, from, followers, needs_a_task: Vec::new() };
        layout.needs_a_task = layout.find_needy();
        layout
    }

    /// In plan order.
    pub(super) fn edges_into(&self, vertex: VertexId) -> &[EdgeId] {
        &self.into[vertex as usize]
    }

    /// In plan order.
    pub(crate) fn edges_from(&self, vertex: VertexId) -> &[EdgeId] {
        &self.from[vertex as usize]
    }

    /// Its consumers, and those whose initializers wait for it.
    pub(super) fn followers(&self, vertex: VertexId) -> &[VertexId] {
        &self.followers[vertex as usize]
    }

    /// Among the edges out of its producer.
    pub(super) fn position(&self, edge: EdgeId) -> usize {
        self.edges_from(self.plan.edge(edge).from).partition_point(|&other| other < edge)
    }

    /// Stands for the edge in a set of the edges out of its producer.
    pub(crate) fn bit(&self, edge: EdgeId) -> u64 {
        1 << self.position(edge)
    }

    /// The producers that reach a vertex by this route.
    pub(super) fn sources(&self, vertex: VertexId, route: Route) -> impl Iterator<Item = VertexId> {
        let edges = self.edges_into(vertex).iter().map(|&edge| self.plan.edge(edge));
        edges.filter(move |edge| edge.route == route).map(|edge| edge.from)
    }

    /// Whether records would be lost if the vertex had no task, even with an empty input: an edge
    /// divides records among its tasks, or those of a vertex that must have as many.
    pub(super) fn needs_a_task(&self, vertex: VertexId) -> bool {
        self.needs_a_task[vertex as usize]
    }

    /// As a place in a failure.
    pub(super) fn describe(&self, task: TaskId) -> String {
        format!("vertex `{}`, task {}", self.plan.vertex(task.vertex).name, task.index)
    }

    fn find_needy(&self) -> Vec<bool> {
        let mut needy = vec![false; self.plan.vertices.len()];
        let edges = self.plan.edges.iter();
        let dividing =
            edges.filter(|edge| !matches!(edge.route, Route::Forward | Route::Broadcast));
        let mut found: Vec<_> = dividing.map(|edge| edge.to).collect();
        while let Some(vertex) = found.pop() {
            if !std::mem::replace(&mut needy[vertex as usize], true) {
                let touching = self.edges_into(vertex).iter().chain(self.edges_from(vertex));
                let edges = touching.map(|&edge| self.plan.edge(edge));
                let forward = edges.filter(|edge| edge.route == Route::Forward);
                found.extend(forward.flat_map(|edge| [edge.from, edge.to]));
            }
        }
        needy
    }
}
