//! Which vertices must run at the same time.

use super::{JobPlan, Route};
use crate::VertexId;

/// Vertices joined by pipelined edges, with any that they both wait for and are waited for by.
/// A vertex with no pipelined edge, and in no such cycle, is a gang alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gang {
    /// In plan order.
    pub vertices: Vec<VertexId>,
    /// Every edge within it is `forward`, so the tasks with one index are a region by themselves.
    /// Otherwise all its tasks are one region.
    pub pointwise: bool,
    /// It is in a streaming job, and nothing waits for it to end.
    pub checkpointed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gangs {
    /// In the order of their first vertices.
    pub all: Vec<Gang>,
    indexes: Vec<usize>,
}

impl Gang {
    /// Whether its tasks start with their regions, and not one by one.
    pub fn has_regions(&self) -> bool {
        self.checkpointed || self.vertices.len() > 1
    }
}

impl Gangs {
    pub fn index_of(&self, vertex: VertexId) -> usize {
        self.indexes[vertex as usize]
    }

    pub fn of(&self, vertex: VertexId) -> &Gang {
        &self.all[self.index_of(vertex)]
    }
}

impl JobPlan {
    /// How many slots must be free at once, as far as the plan says.
    pub fn slots_needed(&self) -> u32 {
        let (mut checkpointed, mut widest) = (0u32, 1);
        for gang in self.gangs().all {
            let tasks = gang.vertices.iter().filter_map(|&id| self.vertex(id).parallelism).max();
            if gang.checkpointed {
                checkpointed = checkpointed.saturating_add(tasks.unwrap_or(1));
            } else if !gang.pointwise {
                widest = widest.max(tasks.unwrap_or(1));
            }
        }
        checkpointed.max(widest)
    }

    /// The plan's edges and `after` lists must name vertices that exist.
    pub fn gangs(&self) -> Gangs {
        let blocking = self.edges.iter().filter(|edge| !edge.pipelined);
        let afters = (0..).zip(&self.vertices).flat_map(|(id, vertex)| {
            vertex.input.iter().flat_map(move |input| input.after.iter().map(move |&to| (to, id)))
        });
        let waits: Vec<_> = blocking.map(|edge| (edge.from, edge.to)).chain(afters).collect();
        // A pipelined edge ties both ways, so gangs are the strongly connected components.
        let pipelined = self.edges.iter().filter(|edge| edge.pipelined);
        let ties = pipelined.flat_map(|edge| [(edge.from, edge.to), (edge.to, edge.from)]);
        let mut graph = petgraph::Graph::<(), ()>::new();
        self.vertices.iter().for_each(|_| _ = graph.add_node(()));
        graph.extend_with_edges(waits.iter().copied().chain(ties));
        let mut all: Vec<_> = (petgraph::algo::kosaraju_scc(&graph).into_iter())
            .map(|nodes| {
                let mut vertices: Vec<_> = nodes.iter().map(|node| node.index() as u32).collect();
                vertices.sort_unstable();
                Gang { vertices, pointwise: true, checkpointed: self.stream.is_some() }
            })
            .collect();
        all.sort_by_key(|gang| gang.vertices[0]);
        let mut indexes = vec![0; self.vertices.len()];
        for (index, gang) in all.iter().enumerate() {
            gang.vertices.iter().for_each(|&vertex| indexes[vertex as usize] = index);
        }
        for (from, _) in waits {
            all[indexes[from as usize]].checkpointed = false;
        }
        for edge in &self.edges {
            let (from, to) = (indexes[edge.from as usize], indexes[edge.to as usize]);
            all[from].pointwise &= from != to || edge.route == Route::Forward;
        }
        Gangs { all, indexes }
    }
}
