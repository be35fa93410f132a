//! Where the lines of a reader's last batch are in their file.

use heddle_proto::evidence::Place;

/// Past this offset, a line's number is not worth reading the file up to it for.
const COUNTED_BYTES: u64 = 1 << 30;

pub(super) struct Places {
    /// How many lines came before the batch, if reading began at the file's start.
    lines_before: Option<u64>,
    /// Where the batch starts in the reader's buffer.
    start: usize,
    /// The index and start of the line that was last looked for.
    latest: (usize, usize),
}

impl Places {
    pub(super) fn new(is_from_start: bool) -> Self {
        Self { lines_before: is_from_start.then_some(0), start: 0, latest: (0, 0) }
    }

    pub(super) fn pass(&mut self, lines: usize) {
        self.lines_before = self.lines_before.map(|before| before + lines as u64);
    }

    pub(super) fn begin(&mut self, start: usize) {
        (self.start, self.latest) = (start, (0, start));
    }

    /// `buffer` holds the file's bytes from `offset` on.
    pub(super) fn find(&mut self, index: usize, buffer: &[u8], offset: u64) -> Place {
        let (known, from) = if self.latest.0 <= index { self.latest } else { (0, self.start) };
        let last_end = memchr::memchr_iter(b'\n', &buffer[from..]).take(index - known).last();
        self.latest = (index, last_end.map_or(from, |end| from + end + 1));
        let line = self.lines_before.map(|before| before + index as u64 + 1);
        Place { line, offset: Some(offset + self.latest.1 as u64), ..Place::default() }
    }
}

/// The number of the line that starts at `offset`. `read` fills a buffer from an offset.
pub(super) fn count(offset: u64, mut read: impl FnMut(&mut [u8], u64) -> bool) -> Option<u64> {
    let (mut buffer, mut line) = (vec![0; crate::BATCH_BYTES], 1);
    (offset <= COUNTED_BYTES).then_some(())?;
    for at in (0..offset).step_by(buffer.len()) {
        let part = &mut buffer[..(offset - at).min(crate::BATCH_BYTES as u64) as usize];
        read(part, at).then_some(())?;
        line += memchr::memchr_iter(b'\n', part).count() as u64;
    }
    Some(line)
}
