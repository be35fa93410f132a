//! All access to a job's checkpoint folder: files that are written once, and read in ranges.

use heddle_proto::stream::StoredFile;
use heddle_proto::{Code, Failure};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const BUFFER: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Folder(Arc<Path>);

pub(super) struct Upload {
    file: BufWriter<File>,
    path: PathBuf,
}

pub(super) struct Download {
    file: BufReader<File>,
    path: PathBuf,
}

fn failed(doing: &str, path: &Path, error: io::Error) -> Failure {
    let message = format!("cannot {doing} the checkpoint file {}: {error}", path.display());
    Failure::new(Code::CHECKPOINT, message)
        .fix("see that the AM's store has room, and that every worker reaches it at the same path")
}

/// `problem` follows "the checkpoint file NAME".
fn unusable(path: &Path, problem: impl Display) -> Failure {
    Failure::new(Code::CHECKPOINT, format!("the checkpoint file {} {problem}", path.display()))
        .fix(
            "put the file back, or go on from an older checkpoint with `--from`, which repeats the \
             output committed since that one",
        )
        .fatal()
}

impl Folder {
    pub(super) fn new(path: &str) -> Self {
        Self(Path::new(path).into())
    }

    pub(super) fn unusable(&self, name: &str, problem: impl Display) -> Failure {
        unusable(&self.0.join(name), problem)
    }

    pub(super) fn create(&self, name: &str) -> Result<Upload, Failure> {
        let path = self.0.join(name);
        let file = File::create_new(&path).map_err(|error| failed("create", &path, error))?;
        Ok(Upload { file: BufWriter::with_capacity(BUFFER, file), path })
    }

    /// Makes the names of finished files durable.
    pub(super) fn sync(&self, name: &str) -> Result<(), Failure> {
        let synced = File::open(&self.0).and_then(|folder| folder.sync_all());
        synced.map_err(|error| failed("sync", &self.0.join(name), error))
    }

    /// The AM sweeps up whatever this leaves.
    pub(super) fn discard(&self, name: &str) {
        std::fs::remove_file(self.0.join(name)).ok();
    }

    pub(super) fn open(&self, stored: &StoredFile) -> Result<Download, Failure> {
        let path = self.0.join(&stored.name);
        let (size, file) = match File::open(&path).and_then(|it| Ok((it.metadata()?.len(), it))) {
            Ok(opened) => opened,
            // With no folder at all, the fault is more likely this worker's mount.
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.0.is_dir() => {
                return Err(unusable(&path, "is missing"));
            }
            Err(error) => return Err(failed("read", &path, error)),
        };
        if size != stored.size {
            let problem = format!("is damaged: it has {size} bytes, not {}", stored.size);
            return Err(unusable(&path, problem));
        }
        Ok(Download { file: BufReader::new(file), path })
    }
}

impl Upload {
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.file.write_all(bytes).map_err(|error| failed("write", &self.path, error))
    }

    pub(super) fn finish(mut self) -> Result<(), Failure> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_data());
        synced.map_err(|error| failed("write", &self.path, error))
    }
}

impl Download {
    pub(super) fn seek(&mut self, offset: u64) -> Result<(), Failure> {
        let moved = self.file.seek(SeekFrom::Start(offset));
        moved.map(drop).map_err(|error| failed("read", &self.path, error))
    }

    pub(super) fn read(&mut self, into: &mut [u8]) -> Result<(), Failure> {
        self.file.read_exact(into).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => unusable(&self.path, "is damaged: it ends early"),
            _ => failed("read", &self.path, error),
        })
    }
}
