//! A vertex's two sides: what it knows of the vertices at the other end of each edge, and what it
//! tells them. All of it is per edge, never per pair of tasks.

use super::bounds::Sketch;
use super::{Context, Illegal, Layout, VertexEvent};
use crate::Bounds;
use heddle_proto::VertexId;
use heddle_proto::control::{EdgeSummary, KeyRange, ToWorker};
use heddle_proto::plan::{EdgeId, Route};

struct Source {
    edge: EdgeId,
    vertex: VertexId,
    tasks: u32,
    ready: bool,
}

pub(super) struct Sources {
    edges: Vec<Source>,
    ranged: bool,
    samples: Sketch,
    /// Chosen once, so that every attempt of a task reads the same keys.
    bounds: Option<Bounds>,
}

struct Consumer {
    edge: EdgeId,
    vertex: VertexId,
    route: Route,
    tasks: Option<u32>,
    /// The consumer has yet to succeed.
    wanted: bool,
    /// Workers have been told to delete the edge's data.
    released: bool,
    samples: Sketch,
}

pub(super) struct Consumers {
    edges: Vec<Consumer>,
}

impl Sources {
    pub(super) fn new(vertex: VertexId, layout: &Layout) -> Self {
        let source =
            |&edge| Source { edge, vertex: layout.plan.edge(edge).from, tasks: 0, ready: false };
        Self {
            edges: layout.edges_into(vertex).iter().map(source).collect(),
            ranged: layout.sources(vertex, Route::Range).next().is_some(),
            samples: Sketch::default(),
            bounds: None,
        }
    }

    pub(super) fn are_ready(&self) -> bool {
        self.edges.iter().all(|source| source.ready)
    }

    pub(super) fn sizes(&self) -> Vec<u32> {
        self.edges.iter().map(|source| source.tasks).collect()
    }

    pub(super) fn keys(&self, task: u32) -> KeyRange {
        self.bounds.as_ref().map(|bounds| bounds.keys(task)).unwrap_or_default()
    }

    pub(super) fn set_size(&mut self, edge: EdgeId, tasks: u32) -> Result<(), Illegal> {
        self.find(edge)?.tasks = tasks;
        Ok(())
    }

    pub(super) fn set_ready(&mut self, edge: EdgeId, samples: Sketch) -> Result<(), Illegal> {
        self.find(edge)?.ready = true;
        self.samples.merge(samples);
        Ok(())
    }

    pub(super) fn set_unready(&mut self, edge: EdgeId) -> Result<(), Illegal> {
        self.find(edge)?.ready = false;
        Ok(())
    }

    pub(super) fn choose_bounds(&mut self, tasks: u32) {
        if self.ranged {
            self.bounds.get_or_insert_with(|| std::mem::take(&mut self.samples).divide(tasks));
        }
    }

    pub(super) fn announce_size(&self, tasks: u32, cx: &mut Context) {
        for source in &self.edges {
            cx.tell_vertex(source.vertex, VertexEvent::ConsumerSized(source.edge, tasks));
        }
    }

    pub(super) fn finish(&self, cx: &mut Context) {
        for source in &self.edges {
            cx.tell_vertex(source.vertex, VertexEvent::ConsumerFinished(source.edge));
        }
    }

    pub(super) fn ask_again(&mut self, cx: &mut Context) {
        for source in &mut self.edges {
            source.ready = false;
            cx.tell_vertex(source.vertex, VertexEvent::ConsumerReopened(source.edge));
        }
    }

    fn find(&mut self, edge: EdgeId) -> Result<&mut Source, Illegal> {
        self.edges.iter_mut().find(|source| source.edge == edge).ok_or(Illegal)
    }
}

impl Consumer {
    fn supply(&mut self, cx: &mut Context) {
        let samples = std::mem::take(&mut self.samples);
        cx.tell_vertex(self.vertex, VertexEvent::SourceReady(self.edge, samples));
    }

    fn release(&mut self, cx: &mut Context) {
        self.released = true;
        cx.links.send_to_all(&ToWorker::Release { job: cx.job, edge: self.edge }, cx.out);
    }

    fn partitions(&self) -> Option<u32> {
        if self.route.partitions_at_producer() { self.tasks } else { Some(1) }
    }
}

impl Consumers {
    pub(super) fn new(vertex: VertexId, layout: &Layout) -> Self {
        let consumer = |&edge| Consumer {
            edge,
            vertex: layout.plan.edge(edge).to,
            route: layout.plan.edge(edge).route,
            tasks: None,
            wanted: true,
            released: false,
            samples: Sketch::default(),
        };
        Self { edges: layout.edges_from(vertex).iter().map(consumer).collect() }
    }

    pub(super) fn are_sized(&self) -> bool {
        self.edges.iter().all(|consumer| consumer.partitions().is_some())
    }

    pub(super) fn partitions(&self) -> Vec<u32> {
        self.edges.iter().filter_map(Consumer::partitions).collect()
    }

    pub(super) fn want_output(&self) -> bool {
        self.edges.iter().any(|consumer| consumer.wanted)
    }

    pub(super) fn set_size(&mut self, edge: EdgeId, tasks: u32) -> Result<(), Illegal> {
        self.find(edge)?.tasks = Some(tasks);
        Ok(())
    }

    /// Data that is still being written is released later, by [`Self::supply_all`].
    pub(super) fn set_finished(
        &mut self,
        edge: EdgeId,
        all_written: bool,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        let consumer = self.find(edge)?;
        consumer.wanted = false;
        if all_written {
            consumer.release(cx);
        }
        Ok(())
    }

    /// Returns whether the edge had been released, so that every task must write it again.
    pub(super) fn set_wanted(&mut self, edge: EdgeId) -> Result<bool, Illegal> {
        let consumer = self.find(edge)?;
        consumer.wanted = true;
        Ok(std::mem::take(&mut consumer.released))
    }

    pub(super) fn add_samples(&mut self, summaries: Vec<EdgeSummary>) {
        for summary in summaries {
            if let Ok(consumer) = self.find(summary.edge)
                && consumer.route == Route::Range
            {
                consumer.samples.add(summary.samples);
            }
        }
    }

    pub(super) fn announce_size(&self, tasks: u32, cx: &mut Context) {
        for consumer in &self.edges {
            cx.tell_vertex(consumer.vertex, VertexEvent::SourceSized(consumer.edge, tasks));
        }
    }

    pub(super) fn supply(&mut self, edge: EdgeId, cx: &mut Context) -> Result<(), Illegal> {
        self.find(edge)?.supply(cx);
        Ok(())
    }

    pub(super) fn supply_all(&mut self, cx: &mut Context) {
        for consumer in &mut self.edges {
            if consumer.wanted { consumer.supply(cx) } else { consumer.release(cx) }
        }
    }

    pub(super) fn withdraw(&self, cx: &mut Context) {
        for consumer in &self.edges {
            cx.tell_vertex(consumer.vertex, VertexEvent::SourceReopened(consumer.edge));
        }
    }

    fn find(&mut self, edge: EdgeId) -> Result<&mut Consumer, Illegal> {
        self.edges.iter_mut().find(|consumer| consumer.edge == edge).ok_or(Illegal)
    }
}
