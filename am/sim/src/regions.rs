//! Turns a random batch job into one with pipelined edges, and perhaps into a streaming job.

use crate::shape::{Shape, one_in, pick};
use fastrand::Rng;
use heddle_proto::VertexId;
use heddle_proto::plan::{CommitMode, JobPlan, Route, StreamPolicy};

/// No initializer lists more tasks, and no rescaling asks for more.
pub(crate) const MOST_TASKS: u32 = 5;

impl Shape {
    pub(crate) fn with_regions(rng: &mut Rng, folder: &str) -> Self {
        let streams = !one_in(rng, 4);
        loop {
            let batch = Self::random(rng, folder);
            let mut plan = JobPlan::clone(&batch.plan);
            pipeline(&mut plan, streams, rng);
            if plan.check().is_ok() {
                return Self { gangs: plan.gangs(), plan: plan.into(), ..batch };
            }
        }
    }

    pub(crate) fn is_checkpointed(&self, vertex: VertexId) -> bool {
        self.gangs.of(vertex).checkpointed
    }

    /// Whether its tasks take their slots by region.
    pub(crate) fn is_ganged(&self, vertex: VertexId) -> bool {
        self.gangs.of(vertex).has_regions()
    }

    pub(crate) fn has_regions(&self) -> bool {
        (0..self.plan.vertices.len() as u32).any(|vertex| self.is_ganged(vertex))
    }

    pub(crate) fn never_ends(&self) -> bool {
        self.plan.vertices.iter().flat_map(|it| &it.input).any(|input| input.source.follow)
    }

    /// Enough for the job at any parallelism that it may be given.
    pub(crate) fn most_slots(&self) -> u32 {
        let checkpointed = self.gangs.all.iter().filter(|gang| gang.checkpointed).count() as u32;
        MOST_TASKS * checkpointed.max(1)
    }
}

fn pipeline(plan: &mut JobPlan, streams: bool, rng: &mut Rng) {
    let share = pick(rng, &[1, 2, 3, 3]);
    for edge in plan.edges.iter_mut().filter(|edge| !edge.sorted) {
        edge.pipelined = rng.u8(..3) < share;
    }
    if streams {
        plan.commit = CommitMode::Job;
        plan.stream = Some(StreamPolicy {
            interval_ms: pick(rng, &[20, 200, 200, 1_000]),
            timeout_ms: pick(rng, &[3_000, 600_000]),
            tolerated_failures: pick(rng, &[0, 2]),
            retained: pick(rng, &[1, 3]),
            ..StreamPolicy::default()
        });
    }
    let (gangs, follows) = (plan.gangs(), one_in(rng, 3));
    let forwarded: Vec<_> =
        plan.edges.iter().filter(|it| it.route == Route::Forward).map(|it| it.to).collect();
    for (id, vertex) in (0..).zip(&mut plan.vertices) {
        let gang = gangs.of(id);
        // The default would follow the cluster's slots, which a crash can take for good.
        vertex.parallelism = (!forwarded.contains(&id)).then(|| rng.u32(1..=3));
        if gang.has_regions() {
            (vertex.manager, vertex.policy.task_bytes) = (None, None);
        }
        vertex.policy.standbys = if gang.checkpointed { pick(rng, &[0, 0, 1, 2]) } else { 0 };
        if let Some(input) = vertex.input.as_mut().filter(|_| gang.checkpointed && follows) {
            (input.source.follow, input.source.discover_ms) = (true, pick(rng, &[100, 1_000]));
        }
    }
}
