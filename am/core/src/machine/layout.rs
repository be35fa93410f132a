//! A plan, with the look-ups that machines make often worked out once.

use heddle_proto::VertexId;
use heddle_proto::plan::{EdgeId, JobPlan, Route};
use std::sync::Arc;

pub(crate) struct Layout {
    pub(crate) plan: Arc<JobPlan>,
    into: Vec<Vec<EdgeId>>,
    from: Vec<Vec<EdgeId>>,
    needs_a_task: Vec<bool>,
}

impl Layout {
    pub(crate) fn new(plan: Arc<JobPlan>) -> Self {
        let mut into = vec![Vec::new(); plan.vertices.len()];
        let mut from = into.clone();
        for (id, edge) in (0..).zip(&plan.edges) {
            into[edge.to as usize].push(id);
            from[edge.from as usize].push(id);
        }
        let mut layout = Self { plan, into, from, needs_a_task: Vec::new() };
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

    /// Stands for the edge in a set of the edges out of its producer.
    pub(crate) fn bit(&self, edge: EdgeId) -> u64 {
        1 << self.edges_from(self.plan.edge(edge).from).partition_point(|&other| other < edge)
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
