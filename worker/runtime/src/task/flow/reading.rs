//! Reads one split of a checkpointed task, a batch at a time, from a position that can be saved.

use super::super::ports::Ports;
use super::super::source::{PARTITION_PATIENCE, open_partition, process_payload, process_piece};
use crate::files::InputFiles;
use crate::topics;
use heddle_data::read::{self, Position, Reader};
use heddle_kafka::{Fetched, PartitionReader, Wake};
use heddle_proto::control::Split;
use heddle_proto::plan::InputPlan;
use heddle_proto::stream::SavedSplit;
use heddle_proto::{Code, Failure};
use heddle_sandbox::{Processor, TaskHost};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// The first byte of a file's saved position.
const POSITION_VERSION: u8 = 2;
/// How often a followed object that has been read is looked for, since that takes a request.
const OBJECT_POLL: Duration = Duration::from_secs(60);

/// What all of a task's splits are read by.
pub(super) struct Manner {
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
    reader: Option<Reader>,
    /// The file's version when a followed one was last opened.
    opened_version: Option<String>,
    looked_at: Option<Instant>,
    partition: Option<Box<PartitionReader>>,
    wake: Wake,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct FilePosition {
    /// Absent until something has been read.
    next: Option<Position>,
    /// About which byte of the file that is.
    offset: u64,
    /// The longest that a followed file has been seen to be.
    length: u64,
    /// The version of a followed file that cannot grow, and whether all of it has been read.
    fixed: Option<(String, bool)>,
}

pub(super) enum Yield {
    Records,
    /// Records, and the plugin wants no more to be asked for until this has passed.
    Paced(Duration),
    /// Nothing for now. The plugin says for how long, and otherwise the caller chooses.
    Dry(Option<Duration>),
    /// Nothing for now, though there may be more already. It is not idle.
    Behind(Duration),
    /// Nothing, ever again, though the split stays until its file is gone.
    Spent,
    Done,
    /// Done, though this many bytes were never read.
    Vanished(u64),
}

impl Manner {
    pub(super) fn new(input: &InputPlan, is_source: bool) -> Self {
        Self {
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
        Ok(Self {
            saved,
            file,
            reader: None,
            opened_version: None,
            looked_at: None,
            partition: None,
            wake,
        })
    }

    pub(super) fn split(&self) -> &Split {
        &self.saved.split
    }

    pub(super) fn label(&self) -> String {
        let mut label = self.saved.split.to_string();
        label.truncate(label.floor_char_boundary(1024));
        label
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

    pub(super) fn lag(&self) -> Option<u64> {
        self.partition.as_ref()?.lag()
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
        let is_more = process_piece(reader, guest.host().appetite(), guest).await?.is_some();
        self.file.next = reader.position().or(self.file.next);
        self.file.offset = self.file.offset.max(reader.progress());
        if is_more {
            return Ok(Yield::Records);
        }
        self.reader = None;
        if let Some((_, is_read)) = &mut self.file.fixed {
            (*is_read, self.file.offset) = (true, self.file.length);
        }
        Ok(if manner.followed { Yield::Dry(None) } else { Yield::Done })
    }

    /// Says why, if there is nothing to open.
    fn open(&mut self, manner: &Manner, files: &mut InputFiles) -> Result<Option<Yield>, Failure> {
        let Split::File { path: whole, start, end, version } = &self.saved.split else {
            return Ok(None);
        };
        let (is_followed, is_checked) = (manner.followed, !version.is_empty());
        let reading = read::Manner { is_followed, is_checked, ..read::Manner::default() };
        if !is_followed {
            let file = files.open(whole, version)?;
            self.reader = Some(files.reader(file, *start..*end, self.file.next, reading)?);
            return Ok(None);
        }
        let (root, path) = files.locate(whole)?;
        let is_read = matches!(self.file.fixed, Some((_, true)));
        if is_read && root.is_bucket() {
            if self.looked_at.get_or_insert_with(Instant::now).elapsed() < OBJECT_POLL {
                return Ok(Some(Yield::Spent));
            }
            self.looked_at = None;
        }
        match (root.stat(path)?.map(|found| found.version), &self.file.fixed) {
            (Some(found), Some((version, _))) if found != *version => return Err(rewritten()),
            (Some(_), _) if is_read => return Ok(Some(Yield::Spent)),
            (Some(found), _) if Some(&found) == self.opened_version.as_ref() => {
                return Ok(Some(Yield::Dry(None)));
            }
            _ => {}
        }
        let file =
            match root.open(path, self.file.fixed.as_ref().map_or("", |(version, _)| version))? {
                Some(file) => file,
                None if files.is_there(whole) => return self.vanished(manner).map(Some),
                None => files.open(whole, "")?,
            };
        let version = file.version().to_owned();
        self.file.length = file.size();
        let reader = files.reader(file, *start..u64::MAX, self.file.next, reading)?;
        self.file.fixed = (!reader.may_grow()).then(|| (version.clone(), false));
        (self.opened_version, self.reader) = (Some(version), Some(reader));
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

fn rewritten() -> Failure {
    Failure::new(Code::INPUT, "the followed file has changed, and only plain text on a file system may grow")
        .fix("put the old one back, or rename this one so that it is read as new; then go on from the job's last checkpoint")
        .fatal()
}

fn unknown_position(split: &Split) -> Failure {
    Failure::new(
        Code::STATE_MISMATCH,
        format!("the saved position in {split} is of an unknown format"),
    )
    .fix("use the release of Heddle that took the checkpoint")
    .fatal()
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::control::Partition;
    use std::sync::Arc;

    #[test]
    fn a_position_of_a_later_release_is_refused() {
        let open = |saved| Cursor::new(saved, Arc::new(|| {})).map_err(|failure| failure.code);
        let file = Split::File { path: "/a".into(), start: 0, end: 9, version: String::new() };
        let partition = Partition { topic: "a".into(), number: 0, start: None, end: None };
        let position = Some(topics::position(5));
        let of_partition = SavedSplit { position, ..Split::Partition(partition).into() };
        for mut saved in [open(file.into()).unwrap().save(None, false), of_partition] {
            assert_eq!(open(saved.clone()).err(), None);
            saved.position.as_mut().unwrap()[0] += 1;
            assert_eq!(open(saved).err(), Some(Code::STATE_MISMATCH));
        }
    }
}
