//! Deletes an edge's data once it has been read.
//!
//! The journal hears first, so that no later AM counts on data that is gone.

use super::{Context, Neighbours, State, Vertex};
use crate::api::Subject;
use crate::{Fact, Step};
use heddle_proto::VertexId;
use heddle_proto::control::ToWorker;
use heddle_proto::plan::EdgeId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outlet {
    Empty,
    Holding,
    /// The release with this number has gone to the journal.
    Releasing(u32),
}

pub(super) struct Outlets {
    /// One for each edge out of the vertex.
    edges: Vec<Outlet>,
    releases: u32,
}

impl Outlets {
    pub(super) fn new(edges: usize) -> Self {
        Self { edges: vec![Outlet::Empty; edges], releases: 0 }
    }

    /// Also calls off any release that is under way, which would delete the new data.
    pub(super) fn fill(&mut self) {
        self.edges.fill(Outlet::Holding);
    }

    pub(super) fn recorded(
        &mut self,
        vertex: VertexId,
        edge: EdgeId,
        number: u32,
        durable: bool,
        cx: &mut Context,
    ) {
        // The release may be older than the plan.
        let Some(position) = cx.layout.edges_from(vertex).iter().position(|&it| it == edge) else {
            return;
        };
        let outlet = &mut self.edges[position];
        if *outlet == Outlet::Releasing(number) && durable {
            *outlet = Outlet::Empty;
            cx.links.send_to_all(&ToWorker::Release { job: cx.job, edge }, cx.out);
        }
    }
}

impl Vertex {
    pub(super) fn release_what_was_read(&mut self, others: &Neighbours, cx: &mut Context) {
        let (job, vertex, tasks) = (cx.job, self.id, self.tasks());
        for (outlet, &edge) in self.outlets.edges.iter_mut().zip(cx.layout.edges_from(vertex)) {
            let planned = cx.layout.plan.edge(edge);
            let consumer = others.consumer(planned.to);
            let was_read =
                consumer.state == State::Succeeded || consumer.has_no_use_for_stored_data();
            if *outlet == Outlet::Holding && was_read && !planned.pipelined {
                self.outlets.releases += 1;
                let (number, bit) = (self.outlets.releases, cx.layout.bit(edge));
                *outlet = Outlet::Releasing(number);
                (0..tasks).for_each(|task| self.results.lose(task, bit));
                let fact = Fact::Vertex { job, vertex, step: Step::Released(edge) };
                cx.journal(Subject::Release { vertex, edge, number }, fact);
            }
        }
    }
}
