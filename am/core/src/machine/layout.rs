//! A plan, with the look-ups that machines make often worked out once.

use crate::limits;
use heddle_proto::Failure;
use heddle_proto::limits::STREAM_TASKS;
use heddle_proto::plan::{EdgeId, Gang, Gangs, JobPlan, Route};
use heddle_proto::units::format_size;
use heddle_proto::{TaskId, VertexId};
use std::sync::Arc;

pub(crate) struct Layout {
    pub(crate) plan: Arc<JobPlan>,
    pub(super) gangs: Gangs,
    into: Vec<Vec<EdgeId>>,
    from: Vec<Vec<EdgeId>>,
    followers: Vec<Vec<VertexId>>,
    needs_a_task: Vec<bool>,
}

impl Layout {
    pub(crate) fn most_tasks_in_all(&self) -> u32 {
        let quota = self.plan.owner.as_ref().map_or(u32::MAX, |owner| owner.quotas.tasks);
        quota.min(limits::TASKS_PER_JOB)
    }

    /// For all that the AM keeps of one input's splits.
    pub(crate) fn check_splits(&self, bytes: usize) -> Result<(), Failure> {
        let Some(owner) = &self.plan.owner else { return Ok(()) };
        let inputs = self.plan.vertices.iter().filter(|vertex| vertex.input.is_some()).count();
        let all = u64::from(owner.quotas.tasks).max(1_000) * limits::SPLIT_BYTES_PER_TASK;
        let most = all / inputs.max(1) as u64;
        if bytes as u64 <= most {
            return Ok(());
        }
        let problem = format!("the splits of an input take more than {}", format_size(most));
        Err(Failure::over_quota(&owner.name, "tasks", owner.quotas.tasks, problem))
    }

    /// `what` takes `bytes`, and is one of as many as `copies` that the AM keeps.
    pub(crate) fn check_kept(&self, what: &str, bytes: usize, copies: u32) -> Result<(), Failure> {
        let Some(owner) = &self.plan.owner else { return Ok(()) };
        let all = u64::from(owner.quotas.tasks) * limits::KEPT_BYTES_PER_TASK;
        let most = all.max(limits::LEAST_KEPT_BYTES) / u64::from(copies);
        if bytes as u64 <= most {
            return Ok(());
        }
        let problem = format!("the AM would keep over {} of {what}", format_size(most));
        Err(Failure::over_quota(&owner.name, "tasks", owner.quotas.tasks, problem))
    }

    /// A limit that each of the admin's plugins has to itself, and that a tenant's `sharers` share.
    pub(crate) fn share_of(&self, bytes: usize, sharers: usize) -> usize {
        if self.plan.owner.is_some() { bytes / sharers.max(1) } else { bytes }
    }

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
        let gangs = plan.gangs();
        let mut layout = Self { plan, gangs, into, from, followers, needs_a_task: Vec::new() };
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
    pub(crate) fn needs_a_task(&self, vertex: VertexId) -> bool {
        self.needs_a_task[vertex as usize]
    }

    /// Whether its tasks start with their regions, and not one by one.
    pub(crate) fn is_ganged(&self, vertex: VertexId) -> bool {
        self.gangs.of(vertex).has_regions()
    }

    pub(crate) fn is_checkpointed(&self, vertex: VertexId) -> bool {
        self.gangs.of(vertex).checkpointed
    }

    pub(super) fn checkpointed(&self) -> impl Iterator<Item = VertexId> {
        (0..self.plan.vertices.len() as u32).filter(|&vertex| self.is_checkpointed(vertex))
    }

    /// Whether the two start together.
    pub(super) fn share_a_gang(&self, one: VertexId, other: VertexId) -> bool {
        self.gangs.index_of(one) == self.gangs.index_of(other)
    }

    /// The edges out of the vertex that leave no data behind, as bits.
    pub(super) fn pipelined_edges(&self, vertex: VertexId) -> u64 {
        let edges = self.edges_from(vertex).iter().filter(|&&edge| self.plan.edge(edge).pipelined);
        edges.fold(0, |bits, &edge| bits | self.bit(edge))
    }

    /// Whether its input never ends.
    pub(super) fn follows(&self, vertex: VertexId) -> bool {
        self.plan.vertex(vertex).input.as_ref().is_some_and(|input| input.source.follow)
    }

    /// The most tasks that a ganged vertex may have.
    pub(super) fn most_tasks(&self, vertex: VertexId) -> u32 {
        let stream = self.plan.stream.filter(|_| self.is_checkpointed(vertex));
        stream.map_or(STREAM_TASKS, |stream| stream.key_groups)
    }

    /// For a vertex that names no parallelism. Checkpointed gangs all run at once, and so share.
    pub(super) fn default_tasks(&self, vertex: VertexId, slots: u32) -> u32 {
        if !self.is_ganged(vertex) {
            return slots;
        }
        let (mut left, mut sharers) = (slots, 0);
        if self.is_checkpointed(vertex) {
            for gang in self.gangs.all.iter().filter(|gang| gang.checkpointed) {
                match self.planned_width(gang) {
                    Some(width) => left = left.saturating_sub(width),
                    None => sharers += 1,
                }
            }
        }
        (left / sharers.max(1)).clamp(1, self.most_tasks(vertex))
    }

    /// Absent if the plan leaves some of its parallelism open.
    fn planned_width(&self, gang: &Gang) -> Option<u32> {
        let is_free = |&&vertex: &&VertexId| self.sources(vertex, Route::Forward).next().is_none();
        let mut free = gang.vertices.iter().filter(is_free);
        free.try_fold(1, |width, &vertex| Some(self.plan.vertex(vertex).parallelism?.max(width)))
    }

    /// As a place in a failure.
    pub(super) fn describe(&self, task: TaskId) -> String {
        format!("vertex `{}`, task {}", self.plan.vertex(task.vertex).name, task.index)
    }

    fn find_needy(&self) -> Vec<bool> {
        let mut needy = vec![false; self.plan.vertices.len()];
        let edges = self.plan.edges.iter();
        let dividing = edges.filter(|edge| match edge.route {
            Route::Forward => false,
            Route::Broadcast => edge.pipelined,
            Route::Hash | Route::Range | Route::RoundRobin | Route::Plugin => true,
        });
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
