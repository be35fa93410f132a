//! Gives a guest its inputs, a batch at a time, in the order that `wit/processor.wit` promises.

use super::edge::{Incoming, UnsortedEdge};
use super::gate::{Arrival, Gate};
use super::ports::Ports;
use super::sorted::SortedEdges;
use super::source::Source;
use super::{Mailbox, Stop};
use crate::job::Job;
use crate::pipe::Item;
use heddle_proto::control::Launch;
use heddle_proto::plan::Route;
use heddle_proto::shuffle::Signal;
use heddle_proto::stream::Restore;
use heddle_sandbox::Processor;
use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

pub(super) struct Feeds {
    /// Each with the indexes of its input ports.
    left: VecDeque<(Feed, Vec<u32>)>,
    count: usize,
}

enum Feed {
    Source(Source),
    Unsorted(UnsortedEdge),
    /// All of them together, since their producers may wait for each other.
    Pipelined(Gate),
    Sorted(Box<SortedEdges>),
}

/// The order in which feeds are read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Broadcast,
    Source,
    Stored,
    Pipelined,
    /// Its producer runs beside this task, and may not end before the pipelined edges are read.
    StoredByMate,
    Sorted,
}

/// `Break` once a feed has nothing more.
pub(super) type Step = Result<ControlFlow<()>, Stop>;

impl Feeds {
    pub(super) fn for_batch(job: &Arc<Job>, launch: &Launch, gate: Gate, is_source: bool) -> Self {
        let input = job.plan.vertex(launch.attempt.task.vertex).input.as_ref();
        let source = input.map(|input| Source::new(input, launch.splits.clone(), is_source));
        let mut feeds = stored_edges(job, launch);
        feeds.extend(source.map(|source| (Turn::Source, Feed::Source(source), vec![0])));
        feeds.extend(
            (!gate.has_ended()).then(|| (Turn::Pipelined, Feed::Pipelined(gate), Vec::new())),
        );
        Self::in_order(feeds)
    }

    /// Only the blocking inputs, which a restored task has already read.
    pub(super) fn for_stream(job: &Arc<Job>, launch: &Launch, restore: &Restore) -> Self {
        Self::in_order(if restore.tasks == 0 { stored_edges(job, launch) } else { Vec::new() })
    }

    fn in_order(mut feeds: Vec<(Turn, Feed, Vec<u32>)>) -> Self {
        feeds.sort_by_key(|(turn, ..)| *turn);
        Self {
            count: feeds.len(),
            left: feeds.into_iter().map(|(_, feed, ports)| (feed, ports)).collect(),
        }
    }

    pub(super) async fn step(
        &mut self,
        guest: &mut Processor<Ports>,
        mailbox: &mut Mailbox,
    ) -> Step {
        if guest.host().appetite() == 0 {
            guest.host().await_records(mailbox);
            return Ok(Continue(()));
        }
        let Some((feed, ports)) = self.left.front_mut() else { return Ok(Break(())) };
        if !guest.host().has_room(mailbox) {
            return Ok(Continue(()));
        }
        let flow = match feed {
            Feed::Source(source) => source.step(guest, mailbox).await?,
            Feed::Unsorted(edge) => edge.step(guest, mailbox).await?,
            Feed::Pipelined(gate) => step_pipelined(gate, guest, mailbox).await?,
            Feed::Sorted(edges) => edges.step(guest, mailbox).await?,
        };
        if flow.is_break() {
            for &port in &*ports {
                Ports::end_input(guest, port).await?;
            }
            self.left.pop_front();
        } else if mailbox.is_input_suspended() {
            guest.host().outputs.outlets().for_each(|outlet| outlet.flush());
        }
        Ok(Continue(()))
    }

    pub(super) fn fraction(&self, ports: &Ports) -> f32 {
        let current = match self.left.front() {
            Some((Feed::Source(source), _)) => source.fraction(),
            Some((Feed::Unsorted(edge), _)) => edge.fraction(),
            Some((Feed::Pipelined(_), _)) => 0.0,
            Some((Feed::Sorted(edges), _)) => edges.fraction(ports),
            None => return 1.0,
        };
        ((self.count - self.left.len()) as f32 + current.clamp(0.0, 1.0)) / self.count as f32
    }
}

fn stored_edges(job: &Arc<Job>, launch: &Launch) -> Vec<(Turn, Feed, Vec<u32>)> {
    let vertex = launch.attempt.task.vertex;
    let gangs = launch.deployment.as_ref().map(|_| job.plan.gangs());
    let (mut feeds, mut sorted) = (Vec::new(), Vec::new());
    let first_port = u32::from(job.plan.vertex(vertex).input.is_some());
    for (port, ((id, edge), &producers)) in
        (first_port..).zip(job.plan.edges_into(vertex).zip(&launch.producers))
    {
        let incoming = Incoming::new(job, launch, id, producers, port);
        let is_mate =
            gangs.as_ref().is_some_and(|it| it.index_of(edge.from) == it.index_of(vertex));
        let turn = match edge.route {
            _ if edge.pipelined => continue,
            _ if edge.sorted => {
                sorted.push(incoming);
                continue;
            }
            Route::Broadcast => Turn::Broadcast,
            _ if is_mate => Turn::StoredByMate,
            _ => Turn::Stored,
        };
        feeds.push((turn, Feed::Unsorted(UnsortedEdge::new(incoming)), vec![port]));
    }
    if !sorted.is_empty() {
        let ports = sorted.iter().map(|incoming| incoming.port).collect();
        feeds.push((Turn::Sorted, Feed::Sorted(Box::new(SortedEdges::new(job, sorted))), ports));
    }
    feeds
}

async fn step_pipelined(
    gate: &mut Gate,
    guest: &mut Processor<Ports>,
    mailbox: &mut Mailbox,
) -> Step {
    if let Some(Arrival { port, item, .. }) =
        mailbox.poll_input(|context| gate.poll(context, |_| true))
    {
        gate.count(&mut guest.host().read);
        match item {
            Item::Records(parcel) => Ports::process_parcel(guest, port, &parcel).await?,
            Item::Signal(Signal::End) if gate.port_has_ended(port) => {
                Ports::end_input(guest, port).await?
            }
            Item::Signal(_) => {}
        }
    }
    Ok(if gate.has_ended() { Break(()) } else { Continue(()) })
}
