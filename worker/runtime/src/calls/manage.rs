//! Asks a vertex's manager what to do next.

use crate::job::Job;
use heddle_proto::control::{ManagerOrders, ManagerView};
use heddle_proto::{Failure, VertexId};
use heddle_sandbox::{Source, TaskCounts};
use std::sync::Arc;

pub(super) async fn run(
    job: &Arc<Job>,
    id: VertexId,
    view: &ManagerView,
) -> Result<ManagerOrders, Failure> {
    let vertex = job.plan.vertex(id);
    let manager = vertex.manager.as_ref().expect("the AM asks only for managers that exist");
    let sources = job.plan.edges_into(id).zip(&view.sources).map(|((_, edge), progress)| Source {
        name: job.plan.input_name(edge).into(),
        route: edge.route.name().into(),
        tasks: progress.tasks,
        succeeded: progress.succeeded,
        bytes: progress.bytes,
    });
    let sources = sources.collect();
    let &ManagerView { parallelism, resizable, released, succeeded, slots, .. } = view;
    let facts = vec![("vertex", vertex.name.clone()), ("slots", slots.to_string())];
    let (plugin, context) = job.load(manager, format!("manager of {}", vertex.name), facts).await?;
    let tasks = TaskCounts { parallelism, resizable, released, succeeded };
    plugin.manage(&manager.offer, context, sources, tasks, &view.state).await
}
