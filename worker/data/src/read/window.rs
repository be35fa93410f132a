//! A stretch of a file's text in memory, which moves forward and grows to hold the longest record.

use super::decode::{Head, Stream, Taken, damaged};
use super::{Fingerprint, Request, unfit};
use heddle_proto::units::format_size;
use heddle_proto::{Failure, limits};
use heddle_storage::Source;
use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;

const LEAST_BUFFER_BYTES: u64 = 4 << 10;
const COUNTING_BYTES: usize = 1 << 20;

pub(super) struct Window {
    pub(super) file: Source,
    /// Present if the text is not the file's own bytes, and so can only be read in order.
    stream: Option<(Stream, Taken)>,
    /// The first `filled` bytes are the text's from `offset` on, of which `taken` are dealt with.
    buffer: Vec<u8>,
    offset: u64,
    taken: usize,
    filled: usize,
    at_end: bool,
    /// The byte before the buffer.
    before: u8,
    /// The most bytes of one record.
    pub(super) longest: usize,
    /// Present if the file may still grow, so that a last record without its end must wait.
    pub(super) growing: Option<Fingerprint>,
    /// What is counted to number the lines.
    pub(super) line_end: u8,
    /// An offset, and how many lines end before it.
    counted: (u64, u64),
}

impl Window {
    /// At the start of the text. Gives nothing for a later part of a file that cannot be divided.
    pub(super) fn open(request: &Request<'_>, head: &Head) -> Result<Option<Self>, Failure> {
        let (file, label) = (&request.file, request.format.encoding.as_deref());
        let stream = match head.is_plain(file, label)? {
            true => None,
            false if request.range.start > 0 => return Ok(None),
            false => Some(head.text(file, label)?),
        };
        let grows = request.manner.is_followed && stream.is_none() && !file.is_object();
        let left = file.size().saturating_sub(request.resume.map_or(0, |position| position.offset));
        let wanted = if stream.is_some() { u64::MAX } else { left.max(LEAST_BUFFER_BYTES) + 1 };
        Ok(Some(Self {
            file: file.clone(),
            stream,
            buffer: vec![0; wanted.min(request.sizes.buffer_bytes as u64) as usize],
            offset: 0,
            taken: 0,
            filled: 0,
            at_end: false,
            before: 0,
            longest: limits::RECORD_BYTES,
            growing: grows.then(|| request.resume.unwrap_or_default().read),
            line_end: b'\n',
            counted: (0, 0),
        }))
    }

    pub(super) fn is_plain(&self) -> bool {
        self.stream.is_none()
    }

    /// The offset of the first byte that has not been taken.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.offset + self.taken as u64
    }

    pub(super) fn progress(&self) -> u64 {
        self.stream.as_ref().map_or(self.position(), |(_, taken)| taken.load(Relaxed))
    }

    #[inline]
    pub(super) fn rest(&self) -> &[u8] {
        &self.buffer[self.taken..self.filled]
    }

    #[inline]
    pub(super) fn take(&mut self, count: usize) {
        self.taken += count;
    }

    fn last_taken(&self) -> u8 {
        self.buffer[..self.taken].last().copied().unwrap_or(self.before)
    }

    /// Whether the position is between a CR and an LF, once it has been moved by [`take`](Self::take)
    /// or [`resume`](Self::resume).
    pub(super) fn is_within_crlf(&self) -> bool {
        self.last_taken() == b'\r' && self.rest().starts_with(b"\n")
    }

    /// Whether [`rest`](Self::rest) is all that there is, for now.
    pub(super) fn is_at_end(&self) -> bool {
        self.at_end
    }

    /// Whether the end of [`rest`](Self::rest) ends a record.
    pub(super) fn is_final(&self) -> bool {
        self.at_end && self.growing.is_none()
    }

    /// Adds what has been taken to the fingerprint.
    pub(super) fn note_taken(&mut self) {
        if let Some(fingerprint) = self.growing.as_mut().filter(|_| self.taken > 0) {
            fingerprint.extend(self.offset, &self.buffer[..self.taken]);
        }
    }

    /// Only plain text can go back.
    pub(super) fn seek(&mut self, position: u64) -> Result<(), Failure> {
        while self.stream.is_some() && self.offset + (self.filled as u64) < position {
            if self.at_end {
                return Err(unfit(&self.file, "has become shorter since a checkpoint"));
            }
            self.taken = self.filled;
            self.fill()?;
        }
        match position.checked_sub(self.offset).filter(|&within| within <= self.filled as u64) {
            Some(within) => self.taken = within as usize,
            None => (self.offset, self.taken, self.filled, self.at_end) = (position, 0, 0, false),
        }
        Ok(())
    }

    /// Like [`seek`](Self::seek), and learns the byte before the position.
    pub(super) fn resume(&mut self, position: u64) -> Result<(), Failure> {
        self.seek(position)?;
        if self.is_plain() && self.taken == 0 && position > 0 {
            self.file.read_at(std::slice::from_mut(&mut self.before), position - 1)?;
        }
        Ok(())
    }

    /// Until [`rest`](Self::rest) has this many bytes, or all that there are.
    pub(super) fn fill_to(&mut self, length: usize) -> Result<(), Failure> {
        while self.rest().len() < length && !self.at_end {
            self.fill()?;
        }
        Ok(())
    }

    /// Drops what has been taken and reads until the buffer is full, growing it if it already is.
    pub(super) fn fill(&mut self) -> Result<(), Failure> {
        if self.stream.is_some() {
            self.count_to(self.position());
        }
        self.before = self.last_taken();
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.offset += self.taken as u64;
        self.filled -= self.taken;
        self.taken = 0;
        if self.filled == self.buffer.len() {
            // With room for the longest delimiter.
            let most = self.longest + 64;
            if self.filled >= most {
                return Err(self.too_long());
            }
            self.buffer.resize(most.min(self.filled * 2), 0);
        }
        while self.filled < self.buffer.len() && !self.at_end {
            let (room, offset) =
                (&mut self.buffer[self.filled..], self.offset + self.filled as u64);
            let count = match &mut self.stream {
                Some((stream, _)) => stream.read(room).map_err(damaged(&self.file))?,
                None => self.file.read_at(room, offset)?,
            };
            self.at_end = count == 0 || (self.stream.is_none() && count < room.len());
            self.filled += count;
        }
        // After the read, so that what it brought is known to continue the same file.
        self.growing.map_or(Ok(()), |read| read.check(&self.file))
    }

    pub(super) fn too_long(&mut self) -> Failure {
        let (place, most) = (self.place(u64::MAX), format_size(self.longest as u64));
        unfit(&self.file, format_args!("has a record of over {most} at {place}"))
            .fix("check the file's format, and look for a quote that is never closed")
    }

    /// Names the position's line, unless over `patience` bytes would have to be read to find it.
    pub(super) fn place(&mut self, patience: u64) -> String {
        let position = self.position();
        self.line_at(position, patience)
            .map_or(format!("byte {position}"), |it| format!("line {it}"))
    }

    /// For an offset that is still in memory.
    pub(super) fn line_at(&mut self, offset: u64, patience: u64) -> Option<u64> {
        if self.counted.0 > self.offset + self.filled as u64 {
            self.counted = (0, 0);
        }
        let is_near = self.offset.saturating_sub(self.counted.0) <= patience;
        (is_near && self.count_unbuffered().is_ok()).then(|| self.count_to(offset) + 1)
    }

    /// What is in memory from this offset on, taken or not.
    pub(super) fn since(&self, offset: u64) -> &[u8] {
        &self.buffer[(offset - self.offset) as usize..self.filled]
    }

    fn count_to(&mut self, offset: u64) -> u64 {
        let (known, lines) = self.counted;
        let between = &self.since(known.min(offset))[..known.abs_diff(offset) as usize];
        let count = memchr::memchr_iter(self.line_end, between).count() as u64;
        self.counted = (offset, if offset < known { lines - count } else { lines + count });
        self.counted.1
    }

    fn count_unbuffered(&mut self) -> Result<(), Failure> {
        while self.counted.0 < self.offset {
            let mut bytes =
                vec![0; (self.offset - self.counted.0).min(COUNTING_BYTES as u64) as usize];
            self.file.read_at(&mut bytes, self.counted.0)?;
            self.counted.0 += bytes.len() as u64;
            self.counted.1 += memchr::memchr_iter(self.line_end, &bytes).count() as u64;
        }
        Ok(())
    }
}
