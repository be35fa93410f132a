//! The journal: one sequence of numbered segments that every AM on a store continues.
//!
//! A segment is written only if its number is free. An AM takes over by writing the next number,
//! its opening, so its predecessor's next write fails and that AM stops. A snapshot segment
//! restates every fact still needed, and lets those before it be deleted. Openings are spared:
//! each holds the number that a frozen predecessor would write when it wakes.
//!
//! Nothing is acted on until a later segment follows the one that holds it. A damaged last segment
//! can therefore always be skipped, and damage anywhere else never can.

mod history;
mod lookout;
mod reader;
mod segment;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

pub(crate) use history::{FOLDER as HISTORIES, History};
pub(crate) use lookout::Lookout;
pub use segment::facts_in_segment;
pub(crate) use segment::{FOLDER as SEGMENTS, Terms};
pub(crate) use writer::{Write, write_queued};

use crate::store::Store;
use bytes::Bytes;
use heddle_am_core::{Fact, Ledger};
use heddle_proto::{Code, Failure};
use object_store::path::Path;
use segment::{Header, Kind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::task::JoinSet;

/// A snapshot is due after this many segments, or this many bytes if the last one was smaller.
const SNAPSHOT_SEGMENTS: u64 = 1024;
const SNAPSHOT_BYTES: usize = 8 << 20;
const SPARED_OPENINGS: usize = 1024;

pub(crate) struct Journal {
    store: Store,
    /// Drawn at random, to tell this AM's segments from all others.
    writer: u64,
    /// Shared with the [`Lookout`].
    next: Arc<AtomicU64>,
    state: State,
    tidying: JoinSet<()>,
}

/// What the segments up to `last` add up to.
#[derive(Default)]
struct State {
    /// The last segment that is whole.
    last: u64,
    epoch: u64,
    terms: Terms,
    /// The numbers that the latest openings took or passed over, ascending.
    spared: Vec<u64>,
    ledger: Ledger,
    growth: Growth,
}

/// What has been written since the last snapshot.
#[derive(Default)]
struct Growth {
    segments: u64,
    bytes: usize,
    snapshot_bytes: usize,
}

/// What came of trying to create a segment.
enum Placed {
    Whole,
    Torn,
    Taken,
}

impl Journal {
    /// It knows nothing until [`catch_up`](Self::catch_up).
    pub(crate) fn new(store: Store, writer: u64) -> Self {
        let next = Arc::new(AtomicU64::new(1));
        Self { store, writer, next, state: State::default(), tidying: JoinSet::new() }
    }

    /// That of the latest opening, or 0.
    pub(crate) fn epoch(&self) -> u64 {
        self.state.epoch
    }

    pub(crate) fn terms(&self) -> Terms {
        self.state.terms
    }

    pub(crate) fn facts(&self) -> Vec<Fact> {
        self.state.ledger.facts()
    }

    pub(crate) fn lookout(&self) -> Lookout {
        Lookout { store: self.store.clone(), writer: self.writer, next: self.next.clone() }
    }

    /// False if another AM has written since [`catch_up`](Self::catch_up). The journal must then
    /// not be used again.
    pub(crate) async fn open_epoch(&mut self, epoch: u64, terms: Terms) -> Result<bool, Failure> {
        let torn = self.state.last + 1..self.next();
        (self.state.epoch, self.state.terms) = (epoch, terms);
        if !self.try_write(Kind::Opening, Vec::new()).await? {
            return Ok(false);
        }
        for path in torn.map(segment::path) {
            tracing::warn!("skipped the journal's torn tail, {}/{path}", self.store.root());
        }
        // Had this AM frozen since it read the journal, it might just have written into the gap
        // that another's snapshot left.
        let numbers = self.store.persist(|| segment::numbers(&self.store)).await?;
        Ok(numbers.into_iter().all(|number| number < self.next()))
    }

    /// Makes the facts durable together, waiting for as long as the store is away. An error means
    /// that another AM has taken over.
    async fn append(&mut self, mut facts: Vec<Fact>) -> Result<(), Failure> {
        let histories = facts.iter_mut().filter_map(History::take);
        history::write_all(&self.store, histories.collect()).await?;
        facts.iter().for_each(|fact| self.state.ledger.apply(fact));
        self.write(Kind::Batch, facts).await
    }

    fn is_snapshot_due(&self) -> bool {
        let Growth { segments, bytes, snapshot_bytes } = self.state.growth;
        segments >= SNAPSHOT_SEGMENTS || bytes >= snapshot_bytes.max(SNAPSHOT_BYTES)
    }

    async fn snapshot(&mut self) -> Result<(), Failure> {
        // Listed before the write that proves this AM leads, so no successor's file is among them.
        let mut orphans = self.store.persist(|| history::list(&self.store)).await?;
        orphans.retain(|job| !self.state.ledger.contains(*job));
        self.write(Kind::Snapshot { spared: self.state.spared.clone() }, self.facts()).await?;
        let (store, snapshot) = (self.store.clone(), self.state.last);
        self.write(Kind::Batch, Vec::new()).await?;

        // What is missed here goes with the next snapshot.
        let mut replaced = segment::numbers(&store).await.unwrap_or_default();
        replaced.retain(|old| *old < snapshot && self.state.spared.binary_search(old).is_err());
        let replaced = replaced.into_iter().map(segment::path);
        self.discard(replaced.chain(orphans.into_iter().map(history::path)).collect());
        Ok(())
    }

    /// Deletes files in the background.
    fn discard(&mut self, paths: Vec<Path>) {
        while self.tidying.try_join_next().is_some() {}
        let store = self.store.clone();
        self.tidying.spawn(async move {
            for path in paths {
                store.discard(&path).await;
            }
        });
    }

    async fn finish_tidying(&mut self) {
        while self.tidying.join_next().await.is_some() {}
    }

    async fn write(&mut self, kind: Kind, facts: Vec<Fact>) -> Result<(), Failure> {
        if self.try_write(kind, facts).await? { Ok(()) } else { Err(superseded(&self.store)) }
    }

    /// False if another AM has taken the number.
    async fn try_write(&mut self, kind: Kind, facts: Vec<Fact>) -> Result<bool, Failure> {
        let State { last: previous, epoch, terms, .. } = self.state;
        let mut header =
            Header { number: self.next(), previous, writer: self.writer, epoch, terms, kind };
        loop {
            let file = segment::encode(&header, &facts);
            match self.place(&segment::path(header.number), &file).await? {
                Placed::Taken => return Ok(false),
                Placed::Torn => header.number += 1,
                Placed::Whole => {
                    self.next.store(header.number + 1, Ordering::SeqCst);
                    self.state.advance(header, file.len());
                    return Ok(true);
                }
            }
        }
    }

    /// A write that failed may have left all of the file, some or none. Reading it back tells.
    async fn place(&self, path: &Path, file: &Bytes) -> Result<Placed, Failure> {
        let (store, mut tries) = (&self.store, 0);
        let create = || {
            tries += 1;
            store.create(path, file.clone())
        };
        if store.persist(create).await? {
            return Ok(Placed::Whole);
        }
        Ok(match store.persist(|| store.read(path)).await? {
            Some(found) if found == *file => Placed::Whole,
            Some(found) if tries > 1 && file.starts_with(&found) => Placed::Torn,
            _ => Placed::Taken,
        })
    }

    fn next(&self) -> u64 {
        self.next.load(Ordering::SeqCst)
    }
}

impl State {
    /// Moves past a segment that has been read or written.
    fn advance(&mut self, header: Header, bytes: usize) {
        (self.last, self.epoch, self.terms) = (header.number, header.epoch, header.terms);
        self.growth.segments += 1;
        self.growth.bytes += bytes;
        match header.kind {
            Kind::Batch => {}
            Kind::Opening => {
                self.spared.extend((header.previous + 1..=header.number).take(SPARED_OPENINGS));
                self.spared.drain(..self.spared.len().saturating_sub(SPARED_OPENINGS));
            }
            Kind::Snapshot { spared } => {
                self.spared = spared;
                self.growth = Growth { snapshot_bytes: bytes, ..Growth::default() };
            }
        }
    }
}

fn superseded(store: &Store) -> Failure {
    Failure::new(Code::STORE, format!("another AM has taken over the store {}", store.root()))
        .fix("start this AM again to make it the standby")
        .fatal()
}
