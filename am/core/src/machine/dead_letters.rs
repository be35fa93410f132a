//! Holds a vertex to its budget of dead letters, of which each task sees only its own.

use super::Context;
use heddle_proto::stream::Checkpoint;
use heddle_proto::{Failure, VertexId};

/// Fails the job if the vertex has made too many, before any are committed.
pub(super) fn check(vertex: VertexId, made: u64, cx: &mut Context) {
    let vertex = cx.layout.plan.vertex(vertex);
    if let Some(budget) = vertex.policy.max_dead_letters.filter(|&budget| made > budget) {
        let failure = Failure::over_dead_letter_budget(budget, None);
        cx.fail_job(failure.within(format!("vertex `{}`, over all its tasks", vertex.name)));
    }
}

pub(super) fn check_all(checkpoint: &Checkpoint, cx: &mut Context) {
    let plan = &cx.layout.plan;
    for (id, vertex) in
        (0..).zip(&plan.vertices).filter(|it| it.1.policy.max_dead_letters.is_some())
    {
        let saved = checkpoint.vertices.iter().filter(|saved| saved.name == vertex.name);
        let counts = saved.flat_map(|saved| &saved.tasks).map(|task| task.metrics.dead_letters);
        check(id, counts.fold(0, u64::saturating_add), cx);
    }
}
