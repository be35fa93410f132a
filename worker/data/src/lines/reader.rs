//! Reads the lines that start within a range of a file's bytes.

use super::Fingerprint;
use super::places::{self, Places};
use crate::BATCH_BYTES;
use heddle_proto::batch::{Batch, Column, ColumnBuf, Encoding};
use heddle_proto::evidence::Place;
use heddle_proto::{Code, Failure, limits};
use heddle_storage::Source;
use std::ops::Range;

const BOM: &[u8] = b"\xef\xbb\xbf";

pub struct LineReader {
    file: Source,
    is_checked: bool,
    /// The first `filled` bytes are the file's from `offset` on, of which `taken` are dealt with.
    buffer: Vec<u8>,
    offset: u64,
    taken: usize,
    filled: usize,
    at_file_end: bool,
    /// No line that starts here or later is read.
    end: u64,
    /// Present if the file may still grow, so that a last line without its end must wait.
    growing: Option<Fingerprint>,
    lines: ColumnBuf,
    places: Places,
}

impl LineReader {
    /// With `is_checked`, it fails at the end if the file has changed meanwhile.
    pub fn open(file: Source, range: Range<u64>, is_checked: bool) -> Result<Self, Failure> {
        Self::open_as(file, range, is_checked, None)
    }

    /// Reads the whole lines from `start` on, of a file that must still hold what was `read`.
    /// Once [`next`](Self::next) gives nothing, only a new reader sees more.
    pub fn follow(file: Source, start: u64, read: Fingerprint) -> Result<Self, Failure> {
        Self::open_as(file, start..u64::MAX, false, Some(read))
    }

    /// Of all that has been returned from a followed file.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.growing
    }

    fn open_as(
        file: Source,
        range: Range<u64>,
        is_checked: bool,
        growing: Option<Fingerprint>,
    ) -> Result<Self, Failure> {
        file.expect(range.start.saturating_sub(1)..range.end);
        let left = file.size().saturating_sub(range.start.saturating_sub(1));
        let mut reader = Self {
            file,
            is_checked,
            growing,
            buffer: vec![0; left.clamp(4 << 10, BATCH_BYTES as u64 - 1) as usize + 1],
            offset: range.start.saturating_sub(1),
            taken: 0,
            filled: 0,
            at_file_end: false,
            end: if range.is_empty() { 0 } else { range.end },
            lines: ColumnBuf::new(Encoding::Bytes),
            places: Places::new(range.start == 0),
        };
        if range.start > 0 {
            reader.skip_line()?;
        } else if !range.is_empty() {
            reader.read_head()?;
        }
        Ok(reader)
    }

    /// The offset of the first byte that has not been returned yet.
    pub fn position(&self) -> u64 {
        self.offset + self.taken as u64
    }

    /// Returns the next lines as values, at most `most` of them, or nothing at the end.
    pub fn next(&mut self, most: usize) -> Result<Option<Batch<'_>>, Failure> {
        self.places.pass(self.lines.len());
        self.lines.clear();
        while self.lines.is_empty() {
            let exhausted = self.at_file_end && self.taken == self.filled;
            if exhausted || most == 0 || self.position() >= self.end {
                if self.is_checked {
                    self.file.check_unchanged()?;
                }
                return Ok(None);
            }
            self.places.begin(self.taken);
            self.take_lines(most);
            if self.lines.is_empty() && self.at_file_end {
                return Ok(None);
            } else if self.lines.is_empty() {
                self.fill()?;
            }
        }
        if let Some(fingerprint) = &mut self.growing {
            fingerprint.extend(self.offset, &self.buffer[..self.taken]);
        }
        let batch = Batch::new(Column::unit(self.lines.len()), self.lines.view());
        batch.map(Some).map_err(|_| self.too_long())
    }

    /// Of a line of the last batch, in the file at `path`. Its number is known if the reader began at
    /// the start, or with `reads_back`, which reads the file up to it.
    pub fn place(&mut self, path: &str, index: usize, reads_back: bool) -> Place {
        let place = self.places.find(index, &self.buffer[..self.taken], self.offset);
        let read =
            |part: &mut [u8], at| self.file.read_at(part, at).is_ok_and(|it| it == part.len());
        let line = place.line.or_else(|| places::count(place.offset.filter(|_| reads_back)?, read));
        Place { file: path.into(), line, ..place }
    }

    fn take_lines(&mut self, most: usize) {
        let text = &self.buffer[..self.filled];
        let stop = usize::try_from(self.end - self.offset).unwrap_or(usize::MAX);
        let without_cr = |start, end| end - usize::from(end > start && text[end - 1] == b'\r');
        let mut start = self.taken;
        for found in memchr::memchr_iter(b'\n', &text[self.taken..]) {
            let end = self.taken + found;
            self.lines.push_from(text, start..without_cr(start, end));
            start = end + 1;
            if start >= stop || self.lines.len() == most {
                self.taken = start;
                return;
            }
        }
        if self.at_file_end && start < text.len() && self.growing.is_none() {
            self.lines.push_from(text, start..without_cr(start, text.len()));
            start = text.len();
        }
        self.taken = start;
    }

    /// Passes over the line that began before the range, which is the previous split's.
    fn skip_line(&mut self) -> Result<(), Failure> {
        while !self.at_file_end && self.position() < self.end {
            self.fill()?;
            if let Some(found) = memchr::memchr(b'\n', &self.buffer[..self.filled]) {
                self.taken = found + 1;
                break;
            }
            self.taken = self.filled;
        }
        Ok(())
    }

    fn read_head(&mut self) -> Result<(), Failure> {
        self.fill()?;
        let head = &self.buffer[..self.filled];
        check_is_text(head)?;
        if head.starts_with(BOM) {
            self.taken = BOM.len();
            // The mark is part of the first line, which therefore starts in this range.
            self.end = self.end.max(BOM.len() as u64 + 1);
        }
        Ok(())
    }

    /// Drops what has been taken and reads until the buffer is full, growing it if it already is.
    fn fill(&mut self) -> Result<(), Failure> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.offset += self.taken as u64;
        self.filled -= self.taken;
        self.taken = 0;
        if self.filled == self.buffer.len() {
            let longest = limits::RECORD_BYTES + b"\r\n".len();
            if self.filled >= longest {
                return Err(self.too_long());
            }
            self.buffer.resize(longest.min(self.filled * 2), 0);
        }
        if !self.at_file_end {
            let offset = self.offset + self.filled as u64;
            self.filled += self.file.read_at(&mut self.buffer[self.filled..], offset)?;
            self.at_file_end = self.filled < self.buffer.len();
        }
        // After the read, so that what it brought is known to continue the same file.
        self.growing.map_or(Ok(()), |read| read.check(&self.file))
    }

    fn too_long(&self) -> Failure {
        let message = format!("the line at byte {} is over the limit of 64 MiB", self.offset);
        Failure::new(Code::INPUT, message).fix("check that the file is lines of text").fatal()
    }
}

/// Refuses files that would otherwise be misread without a word.
fn check_is_text(head: &[u8]) -> Result<(), Failure> {
    let unpack = "unpack it first";
    let export = "export it as lines of text, such as CSV or JSON Lines";
    let is_binary = |bytes: &[u8]| bytes.iter().take(8).any(|byte| matches!(byte, 0 | 0x0e..0x1b));
    // An editor may have ended the last of a file's CR lines with a line feed.
    let body = head.trim_ascii_end();
    let (what, fix) = match head {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => ("is UTF-32 text", "save it as UTF-8"),
        [0xff, 0xfe, rest @ ..] | [0xfe, 0xff, rest @ ..] if rest.contains(&0) => {
            ("is UTF-16 text", "save it as UTF-8, for example with `iconv -f UTF-16 -t UTF-8`")
        }
        [0x1f, 0x8b, 8, ..] => ("is compressed with gzip", unpack),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("is compressed with zstd", unpack),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => ("is compressed with xz", unpack),
        [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
            if rest.starts_with(b"1AY&SY") || is_binary(rest) =>
        {
            ("is compressed with bzip2", unpack)
        }
        [4, 0x22, 0x4d, 0x18, ..] => ("is compressed with LZ4", unpack),
        [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => ("is a 7z archive", unpack),
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[256] == 0 => {
            ("is a tar archive", unpack)
        }
        [b'P', b'A', b'R', b'1', rest @ ..] if is_binary(rest) => ("is a Parquet file", export),
        [b'O', b'b', b'j', 1, ..] => ("is an Avro file", export),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => ("is an Arrow file", export),
        [b'P', b'K', 3, 4, ..] => ("is a zip archive or an office document", unpack),
        _ if !body.contains(&b'\n') && body.contains(&b'\r') => (
            "has carriage returns but no line feed between its lines, so they are ambiguous",
            "end its lines with LF or CRLF, for example with `tr '\\r' '\\n'`",
        ),
        _ => return Ok(()),
    };
    Err(Failure::new(Code::INPUT, format!("the input file {what}")).fix(fix).fatal())
}
