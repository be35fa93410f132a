//! All access to a job's checkpoint folder: files that are written once, and read in ranges.

use heddle_proto::stream::StoredFile;
use heddle_proto::{Code, Failure};
use heddle_storage::{NewFile, Reach, Root, Source};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

const BUFFER: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Folder(Arc<str>);

pub(super) struct Upload {
    file: NewFile,
    buffer: Vec<u8>,
}

pub(super) struct Download {
    file: Source,
    offset: u64,
}

fn failed(failure: Failure) -> Failure {
    Failure::new(Code::CHECKPOINT, failure.message).fix(match failure.code {
        Code::S3_SETTINGS => "give every worker the variables for S3 that the AM has",
        _ => "see that the AM's store has room, and that every worker reaches it at the same path",
    })
}

/// `problem` follows "the checkpoint file NAME".
fn unusable(path: &str, problem: impl Display) -> Failure {
    Failure::new(Code::CHECKPOINT, format!("the checkpoint file {path} {problem}"))
        .fix(
            "put the file back, or go on from an older checkpoint with `--from`, which repeats the \
             output committed since that one",
        )
        .fatal()
}

impl Folder {
    pub(super) fn new(path: &str) -> Self {
        Self(path.into())
    }

    fn root(&self) -> Result<Root, Failure> {
        Reach::of_cluster().output(&self.0, Code::CHECKPOINT).map_err(failed)
    }

    pub(super) fn unusable(&self, name: &str, problem: impl Display) -> Failure {
        unusable(&format!("{}/{name}", self.0), problem)
    }

    pub(super) fn create(&self, name: &str) -> Result<Upload, Failure> {
        Ok(Upload { file: self.root()?.create(name).map_err(failed)?, buffer: Vec::new() })
    }

    /// Makes the names of finished files durable.
    pub(super) fn sync(&self) -> Result<(), Failure> {
        self.root()?.sync("").map_err(failed)
    }

    /// The AM sweeps up whatever this leaves, and a bucket may be slow to answer.
    pub(super) fn discard(&self, name: &str) {
        let _ = self.root().map(|root| root.is_bucket() || root.remove(name).is_ok());
    }

    pub(super) fn open(&self, stored: &StoredFile) -> Result<Download, Failure> {
        let root = self.root()?;
        let Some(file) = root.open(&stored.name, "").map_err(failed)? else {
            // With no folder at all, the fault is more likely this worker's mount.
            let away = Failure::new(
                Code::CHECKPOINT,
                format!("cannot read {}: it does not exist", self.0),
            );
            return Err(match root.is_bucket() || root.stat("").is_ok_and(|it| it.is_some()) {
                true => self.unusable(&stored.name, "is missing"),
                false => failed(away),
            });
        };
        if file.size() != stored.size {
            let problem = format!("is damaged: it has {} bytes, not {}", file.size(), stored.size);
            return Err(unusable(file.name(), problem));
        }
        Ok(Download { file, offset: 0 })
    }
}

impl Upload {
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if self.buffer.len() + bytes.len() < BUFFER {
            self.buffer.extend_from_slice(bytes);
            return Ok(());
        }
        self.file.put(&self.buffer).and_then(|()| self.file.put(bytes)).map_err(failed)?;
        self.buffer.clear();
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<(), Failure> {
        self.file.put(&self.buffer).and_then(|()| self.file.finish(true)).map(drop).map_err(failed)
    }
}

impl Download {
    /// To the start of a range that will be read in order.
    pub(super) fn seek(&mut self, range: Range<u64>) {
        self.offset = range.start;
        self.file.expect(range);
    }

    pub(super) fn read(&mut self, into: &mut [u8]) -> Result<(), Failure> {
        if self.file.read_at(into, self.offset).map_err(failed)? < into.len() {
            return Err(unusable(self.file.name(), "is damaged: it ends early"));
        }
        self.offset += into.len() as u64;
        Ok(())
    }
}
