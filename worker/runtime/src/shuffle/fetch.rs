//! Brings one attempt its part of one edge, from this worker and from others.

use crate::job::Job;
use heddle_data::shuffle::{Block, MAX_FRAME_BYTES};
use heddle_net::Receiver;
use heddle_proto::batch::{Encoding, Encodings};
use heddle_proto::control::{Location, Outcome};
use heddle_proto::plan::EdgeId;
use heddle_proto::shuffle::{Ask, Fetch, Fetched, Part};
use heddle_proto::{AttemptId, Code, Failure, TaskId};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::mpsc;

/// How many producers one request names.
const PRODUCERS: usize = 4_096;
/// Keeps consumers from spinning until the AM too has noticed that the worker is gone.
const STRANGER_PAUSE: Duration = Duration::from_secs(1);

/// For each producer in turn: `Producer`, then its runs.
pub(crate) enum Piece {
    Producer(AttemptId, Option<Encodings>),
    LocalRun(Vec<Block>),
    /// Its blocks follow as `Frame`s.
    RemoteRun,
    Frame(Vec<u8>),
    /// Every producer has been fetched.
    End,
}

pub(crate) struct Fetcher {
    pub job: Arc<Job>,
    pub edge: EdgeId,
    pub part: Part,
    pub pieces: mpsc::Sender<Piece>,
    /// Set while no producer that is left has a location.
    pub unlocated: Arc<AtomicBool>,
}

/// Why a producer's output could not be had, and whether its own worker said so.
struct Lost {
    certain: bool,
    failure: Failure,
}

impl<E: Into<Failure>> From<E> for Lost {
    fn from(error: E) -> Self {
        Self { certain: false, failure: error.into() }
    }
}

impl Fetcher {
    pub(crate) async fn fetch(&self, mut tasks: Vec<u32>) -> Result<(), Outcome> {
        let (job, vertex) = (self.job.id, self.job.plan.edge(self.edge).from);
        let here = self.job.session.id;
        while !tasks.is_empty() {
            self.unlocated.store(true, Relaxed);
            let mut found = self.job.locations.take(vertex, &mut tasks).await;
            self.unlocated.store(false, Relaxed);
            // Each worker starts with itself, so that they do not all ask the same one first.
            found.sort_by_key(|(_, at)| at.worker.0.wrapping_sub(here.0));
            let by_worker = found.chunk_by(|a, b| a.1.worker == b.1.worker);
            for some in by_worker.flat_map(|all| all.chunks(PRODUCERS)) {
                let attempts = some.iter().map(|&(index, ref at)| AttemptId {
                    task: TaskId { job, vertex, index },
                    number: at.attempt,
                });
                match &some[0].1 {
                    at if at.worker == here => self.fetch_local(attempts.collect()).await?,
                    at => self.fetch_remote(attempts.collect(), at).await?,
                }
            }
        }
        self.deliver(Piece::End).await;
        Ok(())
    }

    async fn fetch_local(&self, producers: Vec<AttemptId>) -> Result<(), Outcome> {
        for producer in producers {
            let lost = |failure| Outcome::InputLost { producer, certain: true, failure };
            let output = self
                .job
                .node()
                .held
                .get(self.edge, producer, self.job.fence.epoch)
                .map_err(lost)?;
            self.deliver(Piece::Producer(producer, output.encodings)).await;
            for run in output.runs(&self.part) {
                self.deliver(Piece::LocalRun(run)).await;
            }
        }
        Ok(())
    }

    async fn fetch_remote(&self, producers: Vec<AttemptId>, at: &Location) -> Result<(), Outcome> {
        let blame = |producer| {
            move |Lost { certain, failure }| {
                let place = format!("fetching from worker {} at {}", at.worker, at.address);
                Outcome::InputLost { producer, certain, failure: failure.within(place) }
            }
        };
        let fetch = Fetch {
            fence: self.job.fence,
            instance: at.instance,
            edge: self.edge,
            producers,
            part: self.part.clone(),
        };
        let mut stream = self.request(&fetch, at).await.map_err(blame(fetch.producers[0]))?;
        for producer in fetch.producers {
            self.receive(producer, &mut stream).await.map_err(blame(producer))?;
        }
        Ok(())
    }

    async fn request(&self, fetch: &Fetch, at: &Location) -> Result<Receiver, Lost> {
        let node = self.job.node();
        let (mut sender, receiver) = node.peers.connect(&node.endpoint, at).await?.open().await?;
        sender.send(&Ask::Fetch(fetch.clone())).await?;
        sender.finish();
        Ok(receiver)
    }

    async fn receive(&self, producer: AttemptId, stream: &mut Receiver) -> Result<(), Lost> {
        let Fetched::Begin { encodings, runs } = next(stream).await? else {
            return Err(confused());
        };
        let known = |code| Encoding::from_code(code).map_err(|_| confused());
        let encodings = match encodings {
            Some((keys, values)) => Some((known(keys)?, known(values)?)),
            None => None,
        };
        self.deliver(Piece::Producer(producer, encodings)).await;
        for _ in 0..runs {
            let Fetched::Run { blocks } = next(stream).await? else { return Err(confused()) };
            self.deliver(Piece::RemoteRun).await;
            for _ in 0..blocks {
                let mut frame = match next(stream).await? {
                    Fetched::Block { size } if size as usize <= MAX_FRAME_BYTES => {
                        vec![0; size as usize]
                    }
                    _ => return Err(confused()),
                };
                stream.read_raw(&mut frame).await?;
                self.deliver(Piece::Frame(frame)).await;
            }
        }
        Ok(())
    }

    async fn deliver(&self, piece: Piece) {
        // The receiver goes only with the attempt, which then stops this fetch.
        let _ = self.pieces.send(piece).await;
    }
}

async fn next(stream: &mut Receiver) -> Result<Fetched, Lost> {
    match stream.recv().await? {
        Some(Fetched::Lost(failure)) => Err(Lost { certain: true, failure }),
        Some(Fetched::Stranger) => {
            tokio::time::sleep(STRANGER_PAUSE).await;
            Err(Failure::new(Code::WORKER_LOST, "the worker has restarted").into())
        }
        Some(message) => Ok(message),
        None => Err(Failure::new(Code::SHUFFLE, "the shuffle data ended early").into()),
    }
}

fn confused() -> Lost {
    Failure::new(Code::PROTOCOL, "the other worker's answer is malformed").into()
}
