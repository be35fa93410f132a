//! Reads the splits that an initializer gave a task.

use super::Mailbox;
use super::feed::Step;
use super::letters::{Cell, Subject};
use super::ports::Ports;
use heddle_data::read::{Manner, Piece, Reader};
use heddle_kafka::{Fetched, PartitionReader, Wake};
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_proto::control::{Partition, Split};
use heddle_proto::plan::{InputPlan, is_url};
use heddle_proto::status::Level;
use heddle_proto::{Code, Failure};
use heddle_sandbox::Processor;
use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// How often a partition that has nothing is looked at, for news that wakes nobody.
pub(super) const PARTITION_PATIENCE: Duration = Duration::from_secs(1);
/// A small object takes longer to ask for than to read, so several are asked for ahead.
const OBJECTS_AHEAD: usize = 16;
const SMALL_OBJECT_BYTES: u64 = 1 << 20;

pub(super) struct Source {
    splits: Arc<[Split]>,
    current: usize,
    reader: Option<Reader>,
    /// By their splits, the objects that are being fetched for later.
    ahead: BTreeMap<usize, heddle_storage::Source>,
    partition: Option<Box<PartitionReader>>,
    arrivals: Arc<Notify>,
    /// The processor reads opaque splits itself. It has got to this position, and rests until then.
    is_source: bool,
    position: Option<Vec<u8>>,
    rest: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    records_left: usize,
    done_bytes: f64,
    total_bytes: f64,
}

impl Source {
    pub(super) fn new(input: &InputPlan, splits: Arc<[Split]>, is_source: bool) -> Self {
        Self {
            ahead: BTreeMap::new(),
            current: 0,
            reader: None,
            partition: None,
            arrivals: Arc::default(),
            is_source,
            position: None,
            rest: None,
            records_left: input.limit.map_or(usize::MAX, |limit| limit as usize),
            done_bytes: 0.0,
            total_bytes: splits.iter().map(weight).sum(),
            splits,
        }
    }

    pub(super) async fn step(
        &mut self,
        guest: &mut Processor<Ports>,
        mailbox: &mut Mailbox,
    ) -> Step {
        if let Some(rest) = &mut self.rest
            && mailbox.poll_input(|context| rest.as_mut().poll(context)).is_none()
        {
            return Ok(Continue(()));
        }
        self.rest = None;
        let splits = self.splits.clone();
        let is_wanted = self.records_left > 0 && !guest.host().is_shut_down();
        let Some(split) = splits.get(self.current).filter(|_| is_wanted) else {
            return Ok(Break(()));
        };
        let more = self.read(split, guest).await;
        if !more.map_err(|failure| failure.within(format!("reading {split}")))? {
            (self.reader, self.partition, self.position) = (None, None, None);
            self.current += 1;
            self.done_bytes += weight(split);
        }
        Ok(Continue(()))
    }

    /// Returns whether the split may hold more.
    async fn read(&mut self, split: &Split, guest: &mut Processor<Ports>) -> Result<bool, Failure> {
        match split {
            Split::File { path, start, end, version } => {
                let reader = match &mut self.reader {
                    Some(reader) => reader,
                    None => {
                        self.fetch_ahead(guest.host())?;
                        let files = guest.host().files()?;
                        let file = self.ahead.remove(&self.current);
                        let file = file.map_or_else(|| files.open(path, version), Ok)?;
                        let manner =
                            Manner { is_checked: !version.is_empty(), ..Manner::default() };
                        self.reader.insert(files.reader(file, *start..*end, None, manner)?)
                    }
                };
                let count = process_piece(reader, self.records_left, guest).await?;
                self.records_left -= count.unwrap_or(0);
                Ok(count.is_some())
            }
            Split::Opaque { label, bytes } if self.is_source => {
                let reading = guest.read_split(label, bytes, self.position.as_deref()).await?;
                let wait = Duration::from_millis(reading.wait_ms.into());
                self.rest = (!wait.is_zero() && !reading.done).then(|| Box::pin(sleep(wait)) as _);
                self.position = Some(reading.position);
                Ok(!reading.done)
            }
            Split::Opaque { bytes, .. } => {
                self.records_left -= 1;
                process_payload(guest, bytes).await.map(|()| false)
            }
            Split::Partition(partition) => self.read_partition(partition, guest).await,
        }
    }

    fn fetch_ahead(&mut self, ports: &mut Ports) -> Result<(), Failure> {
        for (at, split) in self.splits.iter().enumerate().skip(self.current + 1).take(OBJECTS_AHEAD)
        {
            if let Split::File { path, start: 0, end: end @ ..=SMALL_OBJECT_BYTES, version } = split
                && is_url(path)
                && !self.ahead.contains_key(&at)
            {
                let file = ports.files()?.open(path, version)?;
                file.expect(0..*end);
                self.ahead.insert(at, file);
            }
        }
        Ok(())
    }

    async fn read_partition(
        &mut self,
        partition: &Partition,
        guest: &mut Processor<Ports>,
    ) -> Result<bool, Failure> {
        let arrivals = self.arrivals.clone();
        let reader = match &mut self.partition {
            Some(reader) => reader,
            none => {
                let wake = Arc::new(move || arrivals.notify_one());
                none.insert(Box::new(open_partition(guest.host(), partition, None, false, wake)?))
            }
        };
        match reader.fetch(self.records_left)? {
            Fetched::Records(records, _) => {
                self.records_left -= records.len();
                Ports::process(guest, 0, records, &[]).await?;
            }
            Fetched::Nothing { .. } => {
                let arrivals = self.arrivals.clone();
                let arrival =
                    async move { _ = timeout(PARTITION_PATIENCE, arrivals.notified()).await };
                self.rest = Some(Box::pin(arrival));
            }
            Fetched::Done => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn fraction(&self) -> f32 {
        let within = match (&self.reader, self.splits.get(self.current)) {
            (Some(reader), Some(Split::File { start, .. })) => {
                reader.progress().saturating_sub(*start)
            }
            _ => 0,
        };
        ((self.done_bytes + within as f64) / self.total_bytes.max(1.0)) as f32
    }
}

pub(super) fn open_partition(
    ports: &Ports,
    partition: &Partition,
    next: Option<i64>,
    skips_missing: bool,
    wake: Wake,
) -> Result<PartitionReader, Failure> {
    let stray = || Failure::new(Code::PROTOCOL, "the vertex reads no topic");
    let registry = ports.registry.clone().ok_or_else(stray)?;
    PartitionReader::open(registry, partition, next, skips_missing, wake)
}

/// Gives the guest at most `most` of a file's next records. Returns how many, or nothing at the end.
pub(super) async fn process_piece(
    reader: &mut Reader,
    most: usize,
    guest: &mut Processor<Ports>,
) -> Result<Option<usize>, Failure> {
    log_notes(reader, guest);
    match reader.next(most)? {
        Some(Piece::Records(records)) if records.is_empty() => {
            tokio::task::yield_now().await;
            Ok(Some(0))
        }
        Some(Piece::Records(records)) => {
            let (count, outcome) = (records.len(), Ports::deliver(guest, 0, records, &[]).await);
            let has_failed = outcome.is_err();
            guest
                .host()
                .settle(outcome, |at| Some(reader.place(at, has_failed)))
                .map(|()| Some(count))
        }
        Some(Piece::Malformed { failure, text }) => {
            let value = Cell(Encoding::Bytes, &text);
            let subject = Subject { input: InputPlan::PORT, key: Cell::NONE, value, time: None };
            guest
                .host()
                .dead_letter(subject, Some(reader.place(0, false)), &failure)
                .map(|()| Some(0))
        }
        None => {
            log_notes(reader, guest);
            Ok(None)
        }
    }
}

fn log_notes(reader: &mut Reader, guest: &mut Processor<Ports>) {
    while let Some(note) = reader.take_note() {
        guest.log(Level::Warning, &note);
    }
}

pub(super) async fn process_payload(
    guest: &mut Processor<Ports>,
    payload: &[u8],
) -> Result<(), Failure> {
    let mut record = BatchBuf::new((Encoding::Unit, Encoding::Bytes));
    record.push(&[], payload);
    Ports::process(guest, 0, record.view(), &[]).await
}

fn weight(split: &Split) -> f64 {
    match split {
        Split::File { start, end, .. } => end.saturating_sub(*start) as f64,
        Split::Opaque { .. } | Split::Partition(_) => 1.0,
    }
}
