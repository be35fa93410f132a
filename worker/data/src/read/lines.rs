//! Finds lines, which end with LF or CRLF, or with a delimiter of the job's choice.

use super::unfit;
use super::window::Window;
use heddle_proto::Failure;
use heddle_proto::batch::ColumnBuf;
use memchr::memmem::Finder;

/// How much of a file is searched for a line feed.
pub(super) const HEAD_BYTES: usize = 128 << 10;

#[inline]
fn without_cr(text: &[u8], start: usize, end: usize) -> usize {
    end - usize::from(end > start && text[end - 1] == b'\r')
}

/// The length of the first line, and the same with its end.
#[inline]
pub(super) fn first_line(text: &[u8], is_final: bool) -> Option<(usize, usize)> {
    match memchr::memchr(b'\n', text) {
        Some(end) => Some((without_cr(text, 0, end), end + 1)),
        None => {
            (is_final && !text.is_empty()).then(|| (without_cr(text, 0, text.len()), text.len()))
        }
    }
}

/// Takes up to `most` of the lines that start before `stop`. Returns how many bytes they had.
pub(super) fn take(
    text: &[u8],
    is_final: bool,
    stop: usize,
    most: usize,
    lines: &mut ColumnBuf,
) -> usize {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', text) {
        lines.push_from(text, start..without_cr(text, start, end));
        start = end + 1;
        if start >= stop || lines.len() == most {
            return start;
        }
    }
    if is_final && start < text.len() {
        lines.push_from(text, start..without_cr(text, start, text.len()));
        start = text.len();
    }
    start
}

pub(super) fn check_ends(window: &Window) -> Result<(), Failure> {
    // An editor may have ended the last of a file's CR lines with a line feed.
    let body = window.rest().trim_ascii_end();
    if body.contains(&b'\n') || !body.contains(&b'\r') {
        return Ok(());
    }
    let problem = "has carriage returns but no line feed between its lines, so they are ambiguous";
    Err(unfit(&window.file, problem)
        .fix("end its lines with LF, or read it as `lines` with `delimiter = \"\\r\"`"))
}

/// Moves to the first record that starts at `start` or later, or else to `end` or beyond. The text's
/// first record is at `first`, before `start`.
pub(super) fn seek(
    window: &mut Window,
    delimiter: &Finder<'_>,
    [first, start, end]: [u64; 3],
) -> Result<(), Failure> {
    let length = delimiter.needle().len();
    let from = start.saturating_sub(length as u64).max(first);
    window.seek(unstraddled(window, delimiter, first, from)?)?;
    window.file.expect(window.position()..end);
    while window.position() < end {
        match delimiter.find(window.rest()) {
            Some(found) => {
                window.take(found + length);
                if window.position() >= start {
                    break;
                }
            }
            None if window.is_at_end() => {
                return window.seek(window.position() + window.rest().len() as u64);
            }
            None => {
                window.take(window.rest().len().saturating_sub(length - 1));
                window.fill()?;
            }
        }
    }
    Ok(())
}

/// The latest place up to `from` that no copy of the delimiter lies across. In `aaa`, only the start
/// of the run tells which `aa` is a delimiter.
fn unstraddled(
    window: &Window,
    delimiter: &Finder<'_>,
    first: u64,
    mut from: u64,
) -> Result<u64, Failure> {
    let reach = delimiter.needle().len() - 1;
    while reach > 0 && from > first {
        let base = from.saturating_sub(HEAD_BYTES as u64).max(first);
        let text = window.file.read(base..from + reach as u64)?;
        // It goes on for as long as all that could lie across is in `text`.
        while from > first && (base == first || from - base >= reach as u64) {
            let at = (from - base) as usize;
            let around = text.get(at.saturating_sub(reach)..text.len().min(at + reach));
            match around.and_then(|around| delimiter.find(around)) {
                Some(found) => from = base + (at.saturating_sub(reach) + found) as u64,
                None => return Ok(from),
            }
        }
    }
    Ok(from)
}
