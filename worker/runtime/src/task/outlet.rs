//! The sending ends of one pipelined edge.

use crate::job::Job;
use crate::pipe::{self, Item, PipeEnd};
use heddle_data::shuffle::{Parcel, Parceller};
use heddle_proto::Failure;
use heddle_proto::control::Launch;
use heddle_proto::plan::{EdgeId, Route};
use heddle_proto::shuffle::Signal;
use heddle_sandbox::Emitted;
use std::sync::Arc;
use std::task::{Context, Poll};

/// How far past its room a channel may be filled within one call of the guest.
const OVERDRAFT_BYTES: usize = 1 << 20;

pub(super) struct Outlet {
    parceller: Parceller,
    channels: Channels,
    /// Only checkpointed tasks know of event time.
    carries_times: bool,
    pub bytes: u64,
}

struct Channels {
    /// Each with the latest watermark that it has been sent.
    all: Vec<(PipeEnd, Option<i64>)>,
    is_broadcast: bool,
    /// It must follow the records that were emitted before it, and so waits for their parcel.
    watermark: Option<i64>,
    /// The most that any holds beyond its room, as far as is known.
    excess: Option<usize>,
    has_sent: bool,
}

impl Channels {
    fn send(&mut self, lane: usize, parcel: Parcel) {
        let item = Item::Records(Arc::new(parcel));
        for at in if self.is_broadcast { 0..self.all.len() } else { lane..lane + 1 } {
            self.push(at, item.clone());
            self.catch_up(at);
        }
    }

    fn catch_up(&mut self, at: usize) {
        if let Some(time) = self.watermark.filter(|_| self.all[at].1 < self.watermark) {
            self.all[at].1 = Some(time);
            self.push(at, Item::Signal(Signal::Watermark(time)));
        }
    }

    fn push(&mut self, at: usize, item: Item) {
        self.excess = self.excess.max(self.all[at].0.push(item));
        self.has_sent = true;
    }
}

impl Outlet {
    pub(super) fn new(
        job: &Job,
        launch: &Launch,
        edge: EdgeId,
        consumers: u32,
    ) -> Result<Self, Failure> {
        let (route, index) = (job.plan.edge(edge).route, launch.attempt.task.index);
        let tasks = if route == Route::Forward { index..index + 1 } else { 0..consumers };
        let is_narrow = job.plan.pace(job.plan.edge(edge).to).is_some();
        let attach = |to| {
            let (id, _) = pipe::locate(job, launch, (edge, is_narrow), (index, to))?;
            Ok((job.node().pipes.attach(id), None))
        };
        let all = tasks.map(attach).collect::<Result<Vec<_>, Failure>>()?;
        let key_groups = job.key_groups_of(job.plan.edge(edge).to);
        let is_broadcast = route == Route::Broadcast;
        Ok(Self {
            parceller: Parceller::new(route, all.len().max(1) as u32, key_groups, index),
            channels: Channels {
                all,
                is_broadcast,
                watermark: None,
                excess: None,
                has_sent: false,
            },
            carries_times: key_groups.is_some(),
            bytes: 0,
        })
    }

    pub(super) fn write(
        &mut self,
        Emitted { records, partitions, times }: Emitted<'_>,
    ) -> Result<(), Failure> {
        self.bytes += records.bytes() as u64;
        let times = times.filter(|_| self.carries_times);
        let mut send = |lane, parcel| self.channels.send(lane, parcel);
        self.parceller.write(records, partitions, times, &mut send)
    }

    pub(super) fn set_watermark(&mut self, time: i64) {
        self.channels.watermark = Some(time);
    }

    pub(super) fn flush(&mut self) {
        self.parceller.flush(&mut |lane, parcel| self.channels.send(lane, parcel));
        (0..self.channels.all.len()).for_each(|at| self.channels.catch_up(at));
    }

    /// Comes before a wait for room. Under `max_drift`, two consumers could otherwise each hold one
    /// producer back for the other's stale watermark.
    pub(super) fn flush_watermark(&mut self) {
        if self.channels.all.iter().any(|&(_, sent)| sent < self.channels.watermark) {
            self.flush();
        }
    }

    /// To every consumer, behind all that has been emitted.
    pub(super) fn signal(&mut self, signal: Signal) {
        self.flush();
        (0..self.channels.all.len()).for_each(|at| self.channels.push(at, Item::Signal(signal)));
    }

    /// Whether anything has left since the last call.
    pub(super) fn take_has_sent(&mut self) -> bool {
        std::mem::take(&mut self.channels.has_sent)
    }

    pub(super) fn may_be_full(&self) -> bool {
        self.channels.excess.is_some()
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.channels.excess > Some(OVERDRAFT_BYTES)
    }

    pub(super) fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.may_be_full() {
            std::task::ready!(self.poll_all(context, PipeEnd::poll_room));
            self.channels.excess = None;
        }
        Poll::Ready(())
    }

    pub(super) fn poll_joined(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_all(context, PipeEnd::poll_joined)
    }

    fn poll_all(
        &self,
        context: &mut Context<'_>,
        poll: fn(&PipeEnd, &mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let is_ready =
            self.channels.all.iter().all(|(channel, _)| poll(channel, context).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }
}
