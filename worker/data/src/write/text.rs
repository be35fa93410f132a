//! A file of text, which may be compressed.

use heddle_proto::plan::Compression;
use heddle_proto::{Code, Failure};
use heddle_storage::{NewFile, failure_in};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

const WRITE_BYTES: usize = 256 << 10;
const GZIP_LEVEL: u32 = 4;

pub(super) struct TextFile {
    packer: Packer,
    /// What has not been written yet.
    pub(super) text: Vec<u8>,
}

enum Packer {
    Plain(NewFile),
    Gzip(flate2::write::GzEncoder<NewFile>),
    Zstd(zstd::Encoder<'static, NewFile>),
}

fn failed(error: io::Error) -> Failure {
    failure_in(&error)
        .unwrap_or_else(|| Failure::new(Code::OUTPUT, format!("cannot write the output: {error}")))
}

impl TextFile {
    pub(super) fn new(target: NewFile, compression: Option<Compression>) -> Result<Self, Failure> {
        let packer = match compression {
            Some(Compression::Gzip) => Packer::Gzip(flate2::write::GzEncoder::new(
                target,
                flate2::Compression::new(GZIP_LEVEL),
            )),
            Some(Compression::Zstd) => {
                let mut encoder =
                    zstd::Encoder::new(target, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(failed)?;
                encoder.include_checksum(true).map_err(failed)?;
                Packer::Zstd(encoder)
            }
            _ => Packer::Plain(target),
        };
        Ok(Self { packer, text: Vec::new() })
    }

    #[inline]
    pub(super) fn size(&self) -> u64 {
        match &self.packer {
            Packer::Plain(target) => target.size() + self.text.len() as u64,
            Packer::Gzip(encoder) => encoder.get_ref().size(),
            Packer::Zstd(encoder) => encoder.get_ref().size(),
        }
    }

    /// Has `put` append records until the file has `size`. Returns the index of the next one.
    #[inline]
    pub(super) fn put_each(
        &mut self,
        records: Range<usize>,
        size: u64,
        put: impl Fn(usize, &mut Vec<u8>) -> Result<(), Failure>,
    ) -> Result<usize, Failure> {
        let mut room = self.room(size);
        for index in records.clone() {
            put(index, &mut self.text)?;
            if self.text.len() >= room {
                self.write_out()?;
                if self.size() >= size {
                    return Ok(index + 1);
                }
                room = self.room(size);
            }
        }
        Ok(records.end)
    }

    /// How long `text` may grow before it must be written, or the file may be full.
    fn room(&self, size: u64) -> usize {
        match &self.packer {
            Packer::Plain(target) => {
                size.saturating_sub(target.size()).min(WRITE_BYTES as u64) as usize
            }
            _ => WRITE_BYTES,
        }
    }

    /// Of a file that is neither compressed nor in a bucket, with all its text so far.
    pub(super) fn readable(&mut self) -> Result<Option<Arc<File>>, Failure> {
        self.write_out()?;
        Ok(if let Packer::Plain(target) = &self.packer { target.readable() } else { None })
    }

    pub(super) fn finish(mut self) -> Result<NewFile, Failure> {
        self.write_out()?;
        match self.packer {
            Packer::Plain(target) => Ok(target),
            Packer::Gzip(encoder) => encoder.finish().map_err(failed),
            Packer::Zstd(encoder) => encoder.finish().map_err(failed),
        }
    }

    fn write_out(&mut self) -> Result<(), Failure> {
        match &mut self.packer {
            Packer::Plain(target) => target.put(&self.text),
            Packer::Gzip(encoder) => encoder.write_all(&self.text).map_err(failed),
            Packer::Zstd(encoder) => encoder.write_all(&self.text).map_err(failed),
        }?;
        self.text.clear();
        Ok(())
    }
}
