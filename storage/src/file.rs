//! One file that is being read or written, in a folder or a bucket.

use crate::bucket::{Download, Upload};
use crate::folder::version_of;
use crate::{Label, Result};
use bytes::Bytes;
use heddle_proto::{Code, Failure};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// An open file. Clones share it.
#[derive(Clone)]
pub struct Source(Arc<Opened>);

struct Opened {
    label: Label,
    size: u64,
    version: String,
    bytes: Contents,
}

pub(crate) enum Contents {
    File(File),
    Object(Download),
}

/// A file being written. In a bucket, nothing of it is left unless it is finished.
pub struct NewFile {
    label: Label,
    target: Target,
    size: u64,
}

pub(crate) enum Target {
    File(Arc<File>),
    Object(Box<Upload>),
}

pub(crate) fn changed(whole: &str) -> Failure {
    Failure::new(Code::INPUT, format!("the file {whole} changed after the job had listed it"))
        .fix("run the job again once nothing is writing to its input")
        .fatal()
}

impl Source {
    pub(crate) fn new(label: Label, size: u64, version: String, bytes: Contents) -> Self {
        Self(Arc::new(Opened { label, size, version, bytes }))
    }

    pub fn name(&self) -> &str {
        &self.0.label.name
    }

    /// When it was opened.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// Such a file never grows, and each read of it takes a request.
    pub fn is_object(&self) -> bool {
        matches!(self.0.bytes, Contents::Object(_))
    }

    /// Says that this range is about to be read in order, so that it can be fetched ahead.
    pub fn expect(&self, range: Range<u64>) {
        if let Contents::Object(download) = &self.0.bytes {
            download.expect(range);
        }
    }

    /// Fills the buffer, unless the file ends first. Returns how many bytes it read.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let (rest, offset) = (&mut buffer[filled..], offset.saturating_add(filled as u64));
            let count = match &self.0.bytes {
                Contents::Object(download) => download.read_at(rest, offset)?,
                Contents::File(file) => match file.read_at(rest, offset) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map_err(|error| self.0.label.cannot("read", "", error))?,
                },
            };
            if count == 0 {
                break;
            }
            filled += count;
        }
        Ok(filled)
    }

    /// As much of the range as the file had when it was opened.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; range.end.min(self.size()).saturating_sub(range.start) as usize];
        let count = self.read_at(&mut bytes, range.start)?;
        bytes.truncate(count);
        Ok(bytes.into())
    }

    /// Like [`read`](Self::read) for each, but from a bucket several at a time.
    pub fn read_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match &self.0.bytes {
            Contents::Object(download) => download.read_all(ranges),
            Contents::File(_) => ranges.iter().map(|range| self.read(range.clone())).collect(),
        }
    }

    /// Each read of an object checks this for itself.
    pub fn check_unchanged(&self) -> Result<()> {
        let Contents::File(file) = &self.0.bytes else { return Ok(()) };
        let found = rustix::fs::fstat(file).map_err(|it| self.0.label.cannot("read", "", it))?;
        if version_of(&found) == self.version() { Ok(()) } else { Err(changed(self.name())) }
    }
}

impl NewFile {
    pub(crate) fn new(label: Label, target: Target) -> Self {
        Self { label, target, size: 0 }
    }

    /// Of all that has been written.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// A handle that can read what has been written, unless the file is in a bucket.
    pub fn readable(&self) -> Option<Arc<File>> {
        if let Target::File(file) = &self.target { Some(file.clone()) } else { None }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.target {
            Target::File(file) => file.write_all(bytes).map_err(|error| self.unwritable(&error)),
            Target::Object(upload) => upload.put(bytes),
        }?;
        self.size += bytes.len() as u64;
        Ok(())
    }

    /// Returns its size.
    pub fn finish(mut self, sync: bool) -> Result<u64> {
        match &mut self.target {
            Target::File(file) if sync => file.sync_data().map_err(|error| self.unwritable(&error)),
            Target::File(_) => Ok(()),
            Target::Object(upload) => upload.finish(self.size),
        }?;
        Ok(self.size)
    }

    fn unwritable(&self, error: &io::Error) -> Failure {
        (self.label.cannot("write", "", error))
            .fix("every worker needs to write at the same path, with room to spare")
    }
}

/// [`failure_in`](crate::failure_in) gives an error's failure back.
impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
