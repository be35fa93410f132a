//! Gives a guest its inputs, a batch at a time, in the order that `wit/processor.wit` promises.

use super::edge::{Incoming, UnsortedEdge};
use super::ports::Ports;
use super::sorted::SortedEdges;
use super::source::Source;
use super::{Mailbox, Stop};
use crate::job::Job;
use heddle_proto::control::Launch;
use heddle_proto::plan::Route;
use heddle_sandbox::Processor;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

pub(super) struct Feeds {
    /// Each with the indexes of its input ports.
    left: VecDeque<(Feed, Vec<u32>)>,
    count: usize,
}

enum Feed {
    Source(Source),
    Unsorted(UnsortedEdge),
    Sorted(Box<SortedEdges>),
}

/// `Break` once a feed has nothing more.
pub(super) type Step = Result<ControlFlow<()>, Stop>;

impl Feeds {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch) -> Self {
        let vertex = launch.attempt.task.vertex;
        let source = job.plan.vertex(vertex).input.as_ref();
        let source = source.map(|input| Feed::Source(Source::new(input, launch.splits.clone())));
        let mut left: VecDeque<_> = source.into_iter().map(|source| (source, vec![0])).collect();
        let (mut broadcasts, mut sorted) = (0, Vec::new());
        let edges = job.plan.edges_into(vertex).zip(&launch.producers);
        for (port, ((id, edge), &producers)) in (left.len() as u32..).zip(edges) {
            let incoming = Incoming::new(job, launch, id, producers, port);
            if edge.sorted {
                sorted.push(incoming);
                continue;
            }
            let feed = (Feed::Unsorted(UnsortedEdge::new(incoming)), vec![port]);
            if edge.route == Route::Broadcast {
                left.insert(broadcasts, feed);
                broadcasts += 1;
            } else {
                left.push_back(feed);
            }
        }
        if !sorted.is_empty() {
            let ports = sorted.iter().map(|incoming| incoming.port).collect();
            left.push_back((Feed::Sorted(Box::new(SortedEdges::new(job, sorted))), ports));
        }
        Self { count: left.len(), left }
    }

    pub(super) async fn step(
        &mut self,
        guest: &mut Processor<Ports>,
        mailbox: &mut Mailbox,
    ) -> Result<(), Stop> {
        let Some((feed, ports)) = self.left.front_mut() else {
            mailbox.postbox().finish();
            return Ok(());
        };
        let flow = match feed {
            Feed::Source(source) => source.step(guest).await?,
            Feed::Unsorted(edge) => edge.step(guest, mailbox).await?,
            Feed::Sorted(edges) => edges.step(guest, mailbox).await?,
        };
        if flow.is_break() {
            for &port in &*ports {
                guest.end_input(port).await?;
            }
            self.left.pop_front();
        }
        Ok(())
    }

    pub(super) fn fraction(&self, ports: &Ports) -> f32 {
        let current = match self.left.front() {
            Some((Feed::Source(source), _)) => source.fraction(),
            Some((Feed::Unsorted(edge), _)) => edge.fraction(),
            Some((Feed::Sorted(edges), _)) => edges.fraction(ports),
            None => return 1.0,
        };
        ((self.count - self.left.len()) as f32 + current.clamp(0.0, 1.0)) / self.count as f32
    }
}
