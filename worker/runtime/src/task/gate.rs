//! The receiving ends of all a task's pipelined edges.

use super::{Mailbox, Stop};
use crate::job::Job;
use crate::pipe::{self, Item, PipeEnd, Subscriber};
use heddle_proto::Failure;
use heddle_proto::control::{Launch, Outcome};
use heddle_proto::plan::Route;
use heddle_proto::shuffle::Signal;
use heddle_proto::status::Metrics;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use tokio::task::JoinSet;

struct Inlet {
    port: u32,
    /// Absent once it has ended.
    channel: Option<PipeEnd>,
    is_local: bool,
}

pub(super) struct Gate {
    inlets: Vec<Inlet>,
    /// For each input port, how many of its channels have not ended.
    unended: Vec<usize>,
    /// The inlet that is looked at first, so that all take turns.
    next: usize,
    local_bytes: u64,
    remote_bytes: Arc<AtomicU64>,
    _subscribers: JoinSet<()>,
}

pub(super) struct Arrival {
    pub inlet: usize,
    pub port: u32,
    pub item: Item,
}

impl Gate {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch, mailbox: &Mailbox) -> Result<Self, Failure> {
        let (vertex, index) = (launch.attempt.task.vertex, launch.attempt.task.index);
        let (mut inlets, mut subscribers) = (Vec::new(), JoinSet::new());
        let mut unended = Vec::from_iter(job.plan.vertex(vertex).input.iter().map(|_| 0));
        let remote_bytes = Arc::<AtomicU64>::default();
        let is_narrow = job.plan.pace(vertex).is_some();
        for ((edge, planned), &producers) in job.plan.edges_into(vertex).zip(&launch.producers) {
            let tasks = match planned.route {
                _ if !planned.pipelined => 0..0,
                Route::Forward => index..index + 1,
                _ => 0..producers,
            };
            let port = unended.len() as u32;
            unended.push(tasks.len());
            for from in tasks {
                let (id, producer) = pipe::locate(job, launch, (edge, is_narrow), (from, index))?;
                let is_local = producer.worker == job.session.id;
                let channel = if is_local {
                    job.node().pipes.attach(id)
                } else {
                    let [channel, own] = PipeEnd::pair(id);
                    let (job, producer) = (job.clone(), producer.clone());
                    let (network, received_bytes) =
                        (job.node().network.clone(), remote_bytes.clone());
                    let subscriber = Subscriber { job, id, producer, channel, received_bytes };
                    subscribers.spawn_on(subscribe(subscriber, mailbox), &network);
                    own
                };
                inlets.push(Inlet { port, channel: Some(channel), is_local });
            }
        }
        Ok(Self {
            inlets,
            unended,
            next: 0,
            local_bytes: 0,
            remote_bytes,
            _subscribers: subscribers,
        })
    }

    pub(super) fn inlets(&self) -> usize {
        self.inlets.len()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.unended.iter().all(|&channels| channels == 0)
    }

    pub(super) fn port_has_ended(&self, port: u32) -> bool {
        self.unended[port as usize] == 0
    }

    /// The next item from an inlet that `is_open`.
    pub(super) fn poll(
        &mut self,
        context: &mut Context<'_>,
        is_open: impl Fn(usize) -> bool,
    ) -> Poll<Arrival> {
        for at in (self.next..self.inlets.len()).chain(0..self.next) {
            let inlet = &mut self.inlets[at];
            let Some(channel) = inlet.channel.as_ref().filter(|_| is_open(at)) else { continue };
            // A producer that has gone without an end has failed, and the AM stops this task too.
            let Poll::Ready(Some(item)) = channel.poll_pop(context) else { continue };
            match &item {
                Item::Records(parcel) if inlet.is_local => self.local_bytes += parcel.size() as u64,
                Item::Signal(Signal::End) => {
                    inlet.channel = None;
                    self.unended[inlet.port as usize] -= 1;
                }
                Item::Records(_) | Item::Signal(_) => {}
            }
            self.next = at + 1;
            return Poll::Ready(Arrival { inlet: at, port: inlet.port, item });
        }
        Poll::Pending
    }

    /// Moves what has been received since the last call into `read`.
    pub(super) fn count(&mut self, read: &mut Metrics) {
        let (local, remote) =
            (std::mem::take(&mut self.local_bytes), self.remote_bytes.swap(0, Relaxed));
        super::Ports::count_shuffle(read, local, remote);
    }
}

fn subscribe(subscriber: Subscriber, mailbox: &Mailbox) -> impl Future<Output = ()> + use<> {
    let postbox = mailbox.postbox().clone();
    async move {
        if let Err(failure) = crate::without_panic(subscriber.run()).await.flatten() {
            // If the producer or its worker has failed, the AM knows better, and says so by then.
            tokio::time::sleep(2 * subscriber.job.session.heartbeat_timeout()).await;
            postbox.fail(Stop(Box::new(Outcome::PeerLost(failure))));
        }
    }
}
