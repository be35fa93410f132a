//! Where a job's finished tasks left their output, as far as the AM has said.

use heddle_proto::VertexId;
use heddle_proto::control::{Location, LocationUpdate};
use std::collections::HashMap;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Locations(watch::Sender<HashMap<(VertexId, u32), Location>>);

impl Locations {
    pub(crate) fn update(&self, vertex: VertexId, updates: &[LocationUpdate]) {
        self.0.send_modify(|known| {
            for LocationUpdate { task, location } in updates.iter().cloned() {
                match location {
                    Some(location) => known.insert((vertex, task), location),
                    None => known.remove(&(vertex, task)),
                };
            }
        });
    }

    /// Waits until some of `tasks` have a location, and takes those out of it.
    pub(super) async fn take(
        &self,
        vertex: VertexId,
        tasks: &mut Vec<u32>,
    ) -> Vec<(u32, Location)> {
        let mut found = Vec::new();
        let mut news = self.0.subscribe();
        let waiting = news.wait_for(|known| {
            tasks.retain(|&task| {
                known.get(&(vertex, task)).map(|at| found.push((task, at.clone()))).is_none()
            });
            !found.is_empty()
        });
        drop(waiting.await.expect("`self` holds the sender"));
        found
    }
}
