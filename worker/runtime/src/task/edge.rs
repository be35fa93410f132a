//! Receives an edge into a task, and streams an unsorted one to the guest.

use super::feed::Step;
use super::ports::Ports;
use super::{Mailbox, Stop};
use crate::job::Job;
use crate::shuffle::{Fetcher, Piece};
use heddle_data::shuffle::{Block, unpack};
use heddle_proto::control::{Launch, Outcome};
use heddle_proto::plan::{EdgeId, Route};
use heddle_proto::shuffle::Part;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::Processor;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

/// How many pieces are fetched ahead of the task.
const AHEAD: usize = 16;

/// Fetching starts at the first call to `next`, and stops on drop.
pub(super) struct Incoming {
    pub port: u32,
    pub part: Part,
    /// Whose pieces are arriving.
    pub producer: Option<AttemptId>,
    job: Arc<Job>,
    edge: EdgeId,
    tasks: Range<u32>,
    producers_begun: u32,
    fetching: Option<(mpsc::Receiver<Piece>, AbortHandle)>,
}

pub(super) struct UnsortedEdge {
    incoming: Incoming,
    local: std::vec::IntoIter<Block>,
}

impl Incoming {
    pub(super) fn new(
        job: &Arc<Job>,
        launch: &Launch,
        edge: EdgeId,
        producers: u32,
        port: u32,
    ) -> Self {
        let index = launch.attempt.task.index;
        let (part, tasks) = match job.plan.edge(edge).route {
            Route::Forward => (Part::Partitions(0..1), index..producers.min(index + 1)),
            Route::Broadcast => (Part::Partitions(0..1), 0..producers),
            Route::Range => (Part::Keys(launch.keys.clone()), 0..producers),
            Route::Hash | Route::RoundRobin | Route::Plugin => {
                (Part::Partitions(launch.partitions.clone()), 0..producers)
            }
        };
        let job = job.clone();
        Self { port, part, producer: None, job, edge, tasks, producers_begun: 0, fetching: None }
    }

    pub(super) fn name(&self) -> &str {
        self.job.plan.input_name(self.job.plan.edge(self.edge))
    }

    /// Suspends input if nothing has arrived.
    pub(super) fn next(&mut self, mailbox: &mut Mailbox, ports: &mut Ports) -> Option<Piece> {
        if self.fetching.is_none() {
            self.fetching = Some(self.start(mailbox, ports));
        }
        let (pieces, _) = self.fetching.as_mut()?;
        // The channel closes without an `End` only after the fetcher has failed the mailbox.
        let piece = mailbox.poll_input(|context| pieces.poll_recv(context))??;
        match &piece {
            Piece::Producer(producer, _) => {
                self.producer = Some(*producer);
                self.producers_begun += 1;
            }
            Piece::LocalRun(blocks) => {
                Ports::count_shuffle(
                    &mut ports.read,
                    blocks.iter().map(|block| block.size() as u64).sum::<u64>(),
                    0,
                );
            }
            Piece::Frame(frame) => Ports::count_shuffle(&mut ports.read, 0, frame.len() as u64),
            Piece::RemoteRun | Piece::End => {}
        }
        Some(piece)
    }

    fn start(&self, mailbox: &Mailbox, ports: &Ports) -> (mpsc::Receiver<Piece>, AbortHandle) {
        let (pieces, arriving) = mpsc::channel(AHEAD);
        let fetcher = Fetcher {
            job: self.job.clone(),
            edge: self.edge,
            part: self.part.clone(),
            pieces,
            unlocated: ports.unlocated.clone(),
        };
        let (postbox, tasks) = (mailbox.postbox().clone(), self.tasks.clone());
        let fetching = self.job.node().network.spawn(async move {
            let fetched = crate::without_panic(fetcher.fetch(tasks.collect())).await;
            if let Err(outcome) = fetched.map_err(Outcome::Failed).flatten() {
                postbox.fail(Stop(Box::new(outcome)));
            }
        });
        (arriving, fetching.abort_handle())
    }

    fn blame(&self, failure: Failure) -> Stop {
        match self.producer {
            Some(producer) => Stop::lost(producer, failure),
            None => failure.into(),
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some((_, fetching)) = &self.fetching {
            fetching.abort();
        }
    }
}

impl UnsortedEdge {
    pub(super) fn new(incoming: Incoming) -> Self {
        Self { incoming, local: Vec::new().into_iter() }
    }

    pub(super) async fn step(
        &mut self,
        guest: &mut Processor<Ports>,
        mailbox: &mut Mailbox,
    ) -> Step {
        let records = match self.local.next() {
            Some(block) => block.read(),
            None => match self.incoming.next(mailbox, guest.host()) {
                Some(Piece::Frame(frame)) => {
                    unpack(&frame).map(Arc::new).map_err(|cause| Failure::new(Code::SHUFFLE, cause))
                }
                Some(Piece::LocalRun(blocks)) => {
                    self.local = blocks.into_iter();
                    return Ok(Continue(()));
                }
                Some(Piece::End) => return Ok(Break(())),
                Some(Piece::Producer(..) | Piece::RemoteRun) | None => return Ok(Continue(())),
            },
        };
        let records = records.map_err(|failure| self.incoming.blame(failure))?;
        let processed = Ports::process(guest, self.incoming.port, records.view(), &[]).await;
        processed.map_err(|failure| failure.within(format!("input `{}`", self.incoming.name())))?;
        Ok(Continue(()))
    }

    pub(super) fn fraction(&self) -> f32 {
        let Incoming { producers_begun, tasks, .. } = &self.incoming;
        producers_begun.saturating_sub(1) as f32 / tasks.len().max(1) as f32
    }
}
