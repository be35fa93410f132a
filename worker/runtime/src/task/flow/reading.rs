//! Reads one split of a checkpointed task, a batch at a time, from a position that can be saved.

use super::super::ports::Ports;
use super::super::source::{PARTITION_PATIENCE, open_partition, process_payload};
use crate::files::InputFiles;
use crate::topics;
use heddle_data::lines::{Fingerprint, LineReader};
use heddle_kafka::{Fetched, PartitionReader, Wake};
use heddle_proto::control::Split;
use heddle_proto::plan::{Format, InputPlan};
use heddle_proto::stream::SavedSplit;
use heddle_proto::{Code, Failure};
use heddle_sandbox::{Processor, TaskHost};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The first byte of a file's saved position.
const POSITION_VERSION: u8 = 1;

/// What all of a task's splits are read by.
pub(super) struct Manner {
    format: Format,
    followed: bool,
    skip_missing: bool,
    /// The processor reads opaque splits itself.
    is_source: bool,
    /// Kafka's timestamps make the watermark, whatever times the processor emits.
    pub has_own_times: bool,
}

pub(super) struct Cursor {
    saved: SavedSplit,
    file: FilePosition,
    reader: Option<LineReader>,
    /// The file's version when a followed one was last opened.
    opened_version: Option<String>,
    partition: Option<Box<PartitionReader>>,
    wake: Wake,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct FilePosition {
    /// Of the next line.
    offset: u64,
    /// The longest that a followed file has been seen to be.
    length: u64,
    read: Fingerprint,
}

pub(super) enum Yield {
    Records,
    /// Records, and the plugin wants no more to be asked for until this has passed.
    Paced(Duration),
    /// Nothing for now. The plugin says for how long, and otherwise the caller chooses.
    Dry(Option<Duration>),
    /// Nothing for now, though there may be more already. It is not idle.
    Behind(Duration),
    Done,
    /// Done, though this many bytes were never read.
    Vanished(u64),
}

impl Manner {
    pub(super) fn new(input: &InputPlan, is_source: bool) -> Self {
        Self {
            format: input.format,
            followed: input.source.follow,
            skip_missing: input.source.skip_missing,
            is_source,
            has_own_times: input.kafka().is_some_and(|kafka| kafka.timestamps),
        }
    }
}

impl Cursor {
    /// It may call `wake` when it has something, after it had nothing.
    pub(super) fn new(saved: SavedSplit, wake: Wake) -> Result<Self, Failure> {
        let file = match (&saved.split, saved.position.as_deref()) {
            (Split::File { start, end, .. }, None) => {
                FilePosition { offset: *start, length: *end, ..FilePosition::default() }
            }
            (Split::File { .. }, Some([POSITION_VERSION, position @ ..])) => {
                postcard::from_bytes(position).map_err(|_| unknown_position(&saved.split))?
            }
            (Split::File { .. }, Some(_)) => return Err(unknown_position(&saved.split)),
            (Split::Partition(_), Some(position)) if topics::offset_in(position).is_none() => {
                return Err(unknown_position(&saved.split));
            }
            (Split::Opaque { .. } | Split::Partition(_), _) => FilePosition::default(),
        };
        Ok(Self { saved, file, reader: None, opened_version: None, partition: None, wake })
    }

    pub(super) fn split(&self) -> &Split {
        &self.saved.split
    }

    pub(super) fn save(&self, watermark: Option<i64>, done: bool) -> SavedSplit {
        let mut saved = SavedSplit { watermark, done, ..self.saved.clone() };
        if let Split::File { .. } = saved.split {
            saved.position = postcard::to_extend(&self.file, vec![POSITION_VERSION]).ok();
        }
        if let Some(reader) = &self.partition {
            saved.position = reader.position().map(topics::position);
        }
        saved
    }

    /// How much of the split has been read, and its whole size.
    pub(super) fn extent(&self) -> (u64, u64) {
        let Split::File { start, end, .. } = self.saved.split else { return (0, 1) };
        let size = end.saturating_sub(start);
        (self.file.offset.saturating_sub(start).min(size), size)
    }

    pub(super) fn holds_a_file(&self) -> bool {
        self.reader.is_some()
    }

    pub(super) fn close_file(&mut self) {
        (self.reader, self.opened_version) = (None, None);
    }

    pub(super) async fn read(
        &mut self,
        manner: &Manner,
        guest: &mut Processor<Ports>,
    ) -> Result<Yield, Failure> {
        let read = match &self.saved.split {
            Split::File { .. } => self.read_file(manner, guest).await,
            Split::Partition(_) => self.read_partition(manner, guest).await,
            Split::Opaque { bytes, .. } if !manner.is_source => {
                process_payload(guest, bytes).await.map(|()| Yield::Done)
            }
            Split::Opaque { label, bytes } => {
                let reading = guest.read_split(label, bytes, self.saved.position.as_deref()).await;
                reading.map(|reading| {
                    let has_moved = self.saved.position.as_ref() != Some(&reading.position);
                    self.saved.position = Some(reading.position);
                    match reading.wait_ms {
                        _ if reading.done => Yield::Done,
                        0 => Yield::Records,
                        ms if has_moved => Yield::Paced(Duration::from_millis(ms.into())),
                        ms => Yield::Dry(Some(Duration::from_millis(ms.into()))),
                    }
                })
            }
        };
        read.map_err(|failure| match &self.saved.split {
            Split::File { path, .. } if manner.followed => {
                failure.within(format!("following {path}"))
            }
            split => failure.within(format!("reading {split}")),
        })
    }

    async fn read_partition(
        &mut self,
        manner: &Manner,
        guest: &mut Processor<Ports>,
    ) -> Result<Yield, Failure> {
        if let (None, Split::Partition(partition)) = (&self.partition, &self.saved.split) {
            let next = self.saved.position.as_deref().and_then(topics::offset_in);
            let (skips, wake) = (manner.skip_missing, self.wake.clone());
            self.partition =
                Some(Box::new(open_partition(guest.host(), partition, next, skips, wake)?));
        }
        let Some(reader) = &mut self.partition else { return Ok(Yield::Done) };
        Ok(match reader.fetch(guest.host().appetite())? {
            Fetched::Records(records, times) if manner.has_own_times => {
                Ports::process(guest, 0, records, times).await?;
                guest.host().stream().latest_time = times.iter().copied().max();
                Yield::Records
            }
            Fetched::Records(records, _) => {
                Ports::process(guest, 0, records, &[]).await.map(|()| Yield::Records)?
            }
            Fetched::Nothing { is_caught_up: true } => Yield::Dry(Some(PARTITION_PATIENCE)),
            Fetched::Nothing { is_caught_up: false } => Yield::Behind(PARTITION_PATIENCE),
            Fetched::Done => Yield::Done,
        })
    }

    async fn read_file(
        &mut self,
        manner: &Manner,
        guest: &mut Processor<Ports>,
    ) -> Result<Yield, Failure> {
        if self.reader.is_none()
            && let Some(nothing) = self.open(manner, guest.host().files()?)?
        {
            return Ok(nothing);
        }
        let Some(reader) = &mut self.reader else { return Ok(Yield::Done) };
        let Some(records) = reader.next(guest.host().appetite())? else {
            self.reader = None;
            return Ok(if manner.followed { Yield::Dry(None) } else { Yield::Done });
        };
        let outcome = Ports::deliver(guest, 0, records, &[]).await;
        let Split::File { path, .. } = &self.saved.split else { return Ok(Yield::Done) };
        let has_failed = outcome.is_err();
        guest.host().settle(outcome, |at| Some(reader.place(path, at, has_failed)))?;
        self.file.offset = reader.position();
        self.file.read = reader.fingerprint().unwrap_or_default();
        Ok(Yield::Records)
    }

    /// Says why, if there is nothing to open.
    fn open(&mut self, manner: &Manner, files: &mut InputFiles) -> Result<Option<Yield>, Failure> {
        let Split::File { path: whole, end, version, .. } = &self.saved.split else {
            return Ok(None);
        };
        let FilePosition { offset, read, .. } = self.file;
        let Format::Lines = manner.format;
        if !manner.followed {
            let file = files.open(whole, version)?;
            self.reader = Some(LineReader::open(file, offset..*end, !version.is_empty())?);
            return Ok(None);
        }
        let (root, path) = files.locate(whole)?;
        let found = root.stat(path)?;
        if found.is_some_and(|found| Some(found.version) == self.opened_version) {
            return Ok(Some(Yield::Dry(None)));
        }
        let file = match root.open(path, "")? {
            Some(file) => file,
            None if files.is_there(whole) => return self.vanished(manner).map(Some),
            None => files.open(whole, "")?,
        };
        (self.opened_version, self.file.length) = (Some(file.version().into()), file.size());
        self.reader = Some(LineReader::follow(file, offset, read)?);
        Ok(None)
    }

    fn vanished(&self, manner: &Manner) -> Result<Yield, Failure> {
        match self.file.length.saturating_sub(self.file.offset) {
            0 => Ok(Yield::Done),
            unread if manner.skip_missing => Ok(Yield::Vanished(unread)),
            unread => {
                let message =
                    format!("the followed file is gone, with {unread} bytes of it unread");
                let fix = "put it back, or set the input's `skip_missing = true` to go on without \
                           them; then go on from the job's last checkpoint";
                Err(Failure::new(Code::INPUT, message).fix(fix).fatal())
            }
        }
    }
}

fn unknown_position(split: &Split) -> Failure {
    Failure::new(
        Code::STATE_MISMATCH,
        format!("the saved position in {split} is of an unknown format"),
    )
    .fix("use the release of Heddle that took the checkpoint")
    .fatal()
}
