//! The journal: one sequence of numbered segments that every AM on a store continues.
//!
//! A segment is written only if its number is free. An AM takes over by writing the next number,
//! its opening, so its predecessor's next write fails and that AM stops. A snapshot segment
//! restates every fact still needed, and lets those before it be deleted. Openings are spared:
//! each holds the number that a frozen predecessor would write when it wakes.

mod format;
mod live;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use writer::{Write, write_queued};

use crate::store::Store;
use format::{Entry, Header, Kind};
use heddle_am_core::Fact;
use heddle_proto::status::Transition;
use heddle_proto::{Code, Failure, JobId};
use live::Live;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::task::JoinHandle;

const SEGMENTS: &str = "journal";
const SET_ASIDE: &str = "events";

/// A snapshot is due after this many segments, or this many bytes if the last one was smaller.
const SNAPSHOT_SEGMENTS: u64 = 1024;
const SNAPSHOT_BYTES: usize = 8 << 20;
const SPARED_OPENINGS: usize = 1024;
/// An ended job's transitions go in a file of their own past this size, to keep snapshots small.
const INLINE_TRANSITION_BYTES: usize = 16 << 10;

pub(crate) struct Journal {
    store: Store,
    epoch: u64,
    next: u64,
    /// The numbers of the latest openings, ascending.
    openings: Vec<u64>,
    live: Live,
    /// Jobs to name as forgotten in the next segment. That can wait, so it costs no write.
    forgotten: Vec<JobId>,
    growth: Growth,
    tidying: Option<JoinHandle<()>>,
}

/// What has been written since the last snapshot.
#[derive(Default)]
struct Growth {
    segments: u64,
    bytes: usize,
    snapshot_bytes: usize,
}

impl Journal {
    /// Reads the journal and opens a new epoch. Returns the facts that matter, oldest first.
    pub(crate) async fn open(store: Store) -> Result<(Self, Vec<Fact>), Failure> {
        let mut journal = Self::recover(store).await?;
        journal.begin_epoch().await?;
        let facts = journal.live.facts();
        Ok((journal, facts))
    }

    async fn recover(store: Store) -> Result<Self, Failure> {
        let last = segment_numbers(&store).await?.into_iter().max().unwrap_or(0);
        let mut newest_first = Vec::new();
        for number in (1..=last).rev() {
            let segment = read_segment(&store, number).await?;
            let is_snapshot = matches!(segment.0.kind, Kind::Snapshot { .. });
            newest_first.push(segment);
            if is_snapshot {
                break;
            }
        }
        let mut journal = Self {
            store,
            epoch: 0,
            next: 1,
            openings: Vec::new(),
            live: Live::default(),
            forgotten: Vec::new(),
            growth: Growth::default(),
            tidying: None,
        };
        for (header, entries, bytes) in newest_first.into_iter().rev() {
            for entry in entries {
                journal.live.apply(&entry);
            }
            journal.advance(header, bytes);
        }
        Ok(journal)
    }

    async fn begin_epoch(&mut self) -> Result<(), Failure> {
        self.epoch += 1;
        self.write_segment(Kind::Opening, &[]).await?;
        // Had this AM frozen since it read the journal, it might just have written into the gap
        // that another's snapshot left.
        if segment_numbers(&self.store).await?.into_iter().any(|number| number >= self.next) {
            return Err(self.superseded());
        }
        self.snapshot_if_due().await
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Makes the facts durable together. After an error it is unknown whether they are, and the
    /// journal must not be used again.
    async fn append(&mut self, facts: Vec<Fact>) -> Result<(), Failure> {
        let forgotten = std::mem::take(&mut self.forgotten);
        let mut body = Vec::new();
        for &job in &forgotten {
            body.extend(self.live.apply(&Entry::Forgotten(job)));
        }
        for mut fact in facts {
            self.set_aside_transitions(&mut fact).await?;
            body.extend(self.live.apply(&Entry::Fact(fact)));
        }
        self.write_segment(Kind::Batch, &body).await
    }

    async fn set_aside_transitions(&self, fact: &mut Fact) -> Result<(), Failure> {
        let Fact::Ended { status, transitions, .. } = fact else { return Ok(()) };
        let file = format::encode_transitions(transitions);
        if file.len() > INLINE_TRANSITION_BYTES {
            // An AM that has been replaced must not overwrite what its successor wrote.
            self.check_leading().await?;
            self.store.write(&set_aside_path(status.id), file).await?;
            *transitions = Vec::new();
        }
        Ok(())
    }

    fn forget(&mut self, job: JobId) {
        self.forgotten.push(job);
    }

    /// Notices a takeover without having anything to write.
    async fn check_leading(&self) -> Result<(), Failure> {
        match self.store.objects.head(&segment_path(self.next)).await {
            Ok(_) => Err(self.superseded()),
            // Trouble with the store matters only once there is something to write.
            Err(_) => Ok(()),
        }
    }

    async fn snapshot_if_due(&mut self) -> Result<(), Failure> {
        let Growth { segments, bytes, snapshot_bytes } = self.growth;
        if segments < SNAPSHOT_SEGMENTS && bytes < snapshot_bytes.max(SNAPSHOT_BYTES) {
            return Ok(());
        }
        self.snapshot().await
    }

    async fn snapshot(&mut self) -> Result<(), Failure> {
        self.finish_tidying().await;
        // Listed before the write that proves this AM leads, so no successor's file is among them.
        let mut needless: Vec<_> = (self.store.list(SET_ASIDE).await?.into_iter())
            .map(|object| object.location)
            .filter(|path| {
                let job = path.filename().and_then(|name| name.parse().ok());
                job.is_some_and(|job| !self.live.has(job))
            })
            .collect();
        let number = self.next;
        let kind = Kind::Snapshot { openings: self.openings.clone() };
        self.write_segment(kind, &self.live.encoded()).await?;

        let (store, spared) = (self.store.clone(), self.openings.clone());
        self.tidying = Some(tokio::spawn(async move {
            // What is missed here goes with the next snapshot.
            let older = segment_numbers(&store).await.unwrap_or_default().into_iter();
            let replaced = older.filter(|old| *old < number && spared.binary_search(old).is_err());
            needless.extend(replaced.map(segment_path));
            for path in needless {
                store.discard(&path).await;
            }
        }));
        Ok(())
    }

    async fn finish_tidying(&mut self) {
        if let Some(tidying) = self.tidying.take()
            && let Err(error) = tidying.await
        {
            tracing::warn!("old journal segments were not deleted: {error}");
        }
    }

    async fn write_segment(&mut self, kind: Kind, entries: &[u8]) -> Result<(), Failure> {
        let header = Header { number: self.next, epoch: self.epoch, kind };
        let file = format::encode_segment(&header, entries);
        let bytes = file.len();
        if !self.store.create(&segment_path(header.number), file).await? {
            return Err(self.superseded());
        }
        self.advance(header, bytes);
        Ok(())
    }

    /// Moves past a segment that has been read or written.
    fn advance(&mut self, header: Header, bytes: usize) {
        (self.epoch, self.next) = (header.epoch, header.number + 1);
        self.growth.segments += 1;
        self.growth.bytes += bytes;
        match header.kind {
            Kind::Batch => {}
            Kind::Opening => {
                self.openings.push(header.number);
                self.openings.drain(..self.openings.len().saturating_sub(SPARED_OPENINGS));
            }
            Kind::Snapshot { openings } => {
                self.openings = openings;
                self.growth = Growth { snapshot_bytes: bytes, ..Growth::default() };
            }
        }
    }

    fn superseded(&self) -> Failure {
        let problem = format!("another AM has taken over the store {}", self.store.root());
        Failure::new(Code::STORE, problem).fix("run one AM on a store at a time").fatal()
    }
}

/// The transitions that an ended job's fact was stored without.
pub(crate) async fn read_set_aside(store: &Store, job: JobId) -> Result<Vec<Transition>, Failure> {
    let path = set_aside_path(job);
    let Some(file) = store.read(&path).await? else { return Ok(Vec::new()) };
    format::decode_transitions(&file).map_err(|problem| problem.explain(store, &path))
}

async fn read_segment(store: &Store, number: u64) -> Result<(Header, Vec<Entry>, usize), Failure> {
    let path = segment_path(number);
    let unreadable = |problem: format::Problem| problem.explain(store, &path);
    let file = store.read(&path).await?.ok_or_else(|| unreadable(format::Problem::Missing))?;
    let (header, entries) = format::decode_segment(&file, number).map_err(unreadable)?;
    Ok((header, entries, file.len()))
}

/// In no order. Files that are not named like segments are left alone.
async fn segment_numbers(store: &Store) -> Result<Vec<u64>, Failure> {
    let numbers = store.list(SEGMENTS).await?.into_iter().filter_map(|object| {
        let number = object.location.filename()?.parse().ok()?;
        (object.location == segment_path(number)).then_some(number)
    });
    Ok(numbers.collect())
}

fn segment_path(number: u64) -> Path {
    format!("{SEGMENTS}/{number:020}").into()
}

fn set_aside_path(job: JobId) -> Path {
    format!("{SET_ASIDE}/{job}").into()
}
