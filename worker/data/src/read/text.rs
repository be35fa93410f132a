//! Reads the formats that are text: lines, JSON Lines and CSV.

use super::csv::Table;
use super::decode::Head;
use super::sniff::{check_is_narrow, check_is_text};
use super::window::Window;
use super::{Piece, Position, Request, json, lacking, lines};
use crate::BATCH_BYTES;
use crate::rows::Problem;
use crate::rows::shape::Shape;
use heddle_proto::batch::{Batch, Column, ColumnBuf, Encoding};
use heddle_proto::evidence::Place;
use heddle_proto::plan::Format;
use heddle_proto::{Code, Failure, limits};
use memchr::memmem::Finder;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// Enough to tell an archive from text.
const SNIFFED_BYTES: usize = 512;
/// How much is read to number the line of a row that does not fail the job.
const COUNTED_BYTES: u64 = 256 << 20;
/// After this much of blank rows it gives an empty batch, so that its task can hear its mail.
const BLANK_BYTES: u64 = 1 << 20;

pub(super) struct TextReader {
    window: Window,
    syntax: Syntax,
    /// No record that starts here or later is read.
    end: u64,
    shape: Option<Shape>,
    is_tolerant: bool,
    records: ColumnBuf,
    /// Where each of them starts, or a malformed row. Lines have the first only, until asked for more.
    starts: Vec<u64>,
    row: Vec<u8>,
    shaped: Vec<u8>,
}

enum Syntax {
    Lines,
    Delimited(Box<Finder<'static>>),
    Json,
    Csv(Table),
}

/// What is wrong with a row, and what to do.
pub(super) struct Flaw(pub(super) Problem, pub(super) &'static str);

impl TextReader {
    /// Gives nothing if the range has no records.
    pub(super) fn open(
        request: &Request<'_>,
        format: Format,
        head: &Head,
        shape: Option<Shape>,
    ) -> Result<Option<Self>, Failure> {
        let Some(mut window) = Window::open(request, head)? else { return Ok(None) };
        let (options, start) = (request.format, request.range.start);
        let is_whole = request.manner.is_followed || !window.is_plain();
        let end = if is_whole { u64::MAX } else { request.range.end };
        if request.resume.is_none() || format.is_separated() {
            window.fill_to(SNIFFED_BYTES)?;
            check_is_text(&window.file, window.rest())?;
            if options.encoding.is_none() && options.delimiter.is_none() {
                check_is_narrow(&window.file, window.rest())?;
            }
            window.take(if window.rest().starts_with(BOM) { BOM.len() } else { 0 });
        }
        let syntax = match (format, &options.delimiter) {
            (Format::Csv | Format::Tsv, _) => {
                window.longest = request.sizes.csv_row_bytes;
                let is_first = start == 0 && request.resume.is_none();
                let Some(table) = Table::open(&mut window, format, options, is_first)? else {
                    return Ok(None);
                };
                if let Some(shape) = shape.as_ref().filter(|_| !options.fill_missing) {
                    shape.check_present(table.names()).map_err(lacking(&window.file))?;
                }
                Syntax::Csv(table)
            }
            (Format::Lines, Some(it)) => Syntax::Delimited(Box::new(Finder::new(it).into_owned())),
            (Format::JsonLines, _) => Syntax::Json,
            _ => Syntax::Lines,
        };
        if matches!(syntax, Syntax::Lines | Syntax::Json) && request.resume.is_none() {
            window.fill_to(lines::HEAD_BYTES)?;
            lines::check_ends(&window)?;
        }
        let places = [window.position(), start, end];
        match (&syntax, request.resume) {
            (_, Some(Position { offset, .. })) => {
                window.resume(offset)?;
                if window.is_plain() {
                    window.file.expect(offset..end);
                }
            }
            _ if start <= window.position() => {}
            (Syntax::Csv(table), _) => {
                table.seek(&mut window, places, request.sizes.buffer_bytes)?
            }
            (Syntax::Delimited(delimiter), _) => lines::seek(&mut window, delimiter, places)?,
            _ => lines::seek(&mut window, &Finder::new(b"\n"), places)?,
        }
        let encoding = if format.has_rows() { Encoding::MsgPack } else { Encoding::Bytes };
        let (records, is_tolerant) = (ColumnBuf::new(encoding), request.manner.is_tolerant);
        let (starts, row, shaped) = Default::default();
        Ok(Some(Self { window, syntax, end, shape, is_tolerant, records, starts, row, shaped }))
    }

    pub(super) fn position(&self) -> Position {
        Position { offset: self.window.position(), read: self.window.growing.unwrap_or_default() }
    }

    pub(super) fn progress(&self) -> u64 {
        self.window.progress()
    }

    pub(super) fn place(&mut self, index: usize, is_vital: bool) -> Place {
        if let (Syntax::Lines, &[first]) = (&self.syntax, &self.starts[..]) {
            let ends =
                memchr::memchr_iter(b'\n', self.window.since(first)).take(self.records.len());
            self.starts.extend(ends.map(|end| first + end as u64 + 1));
        }
        let (offset, patience) =
            (self.starts.get(index).copied(), if is_vital { u64::MAX } else { COUNTED_BYTES });
        let line = offset.and_then(|offset| self.window.line_at(offset, patience));
        Place { line, offset: offset.filter(|_| self.window.is_plain()), ..Place::default() }
    }

    pub(super) fn take_note(&mut self) -> Option<String> {
        let Syntax::Csv(table) = &mut self.syntax else { return None };
        table.take_note().map(|note| format!("{} {note}", self.window.file.name()))
    }

    pub(super) fn may_grow(&self) -> bool {
        self.window.growing.is_some()
    }

    pub(super) fn next(&mut self, most: usize) -> Result<Option<Piece<'_>>, Failure> {
        self.records.clear();
        self.starts.clear();
        let (mut malformed, mut is_pausing, began_at) = (None, false, self.window.position());
        while most > 0 && self.window.position() < self.end {
            match self.syntax {
                Syntax::Lines => self.take_lines(most),
                _ => malformed = self.take_records(most)?,
            }
            is_pausing = malformed.is_none() && self.window.position() - began_at > BLANK_BYTES;
            if is_pausing
                || !self.records.is_empty()
                || malformed.is_some()
                || self.window.is_at_end()
            {
                break;
            } else if self.window.position() < self.end {
                self.window.fill()?;
            }
        }
        self.window.note_taken();
        if self.records.is_empty() && !is_pausing {
            return Ok(malformed);
        }
        match Batch::new(Column::unit(self.records.len()), self.records.view()) {
            Ok(records) => Ok(Some(Piece::Records(records))),
            Err(_) => Err(super::unfit(&self.window.file, "has a record over the limit of 64 MiB")),
        }
    }

    fn take_lines(&mut self, most: usize) {
        let window = &mut self.window;
        self.starts.splice(.., [window.position()]);
        let stop = usize::try_from(self.end - window.position()).unwrap_or(usize::MAX);
        window.take(lines::take(window.rest(), window.is_final(), stop, most, &mut self.records));
    }

    /// Stops at a malformed row, and gives it if it is the first.
    fn take_records(&mut self, most: usize) -> Result<Option<Piece<'static>>, Failure> {
        while self.records.len() < most
            && self.records.size() < BATCH_BYTES
            && self.window.position() < self.end
        {
            let (text, is_final) = (self.window.rest(), self.window.is_final());
            let found = match &self.syntax {
                Syntax::Delimited(delimiter) => match delimiter.find(text) {
                    Some(length) => Some((length, length + delimiter.needle().len())),
                    None => (is_final && !text.is_empty()).then_some((text.len(), text.len())),
                },
                Syntax::Csv(table) => match table.first_row(text, is_final) {
                    Ok(found) => found,
                    Err(flaw) => return Err(self.malformed(flaw, u64::MAX)),
                },
                Syntax::Lines | Syntax::Json => lines::first_line(text, is_final),
            };
            let Some((length, with_end)) = found else { break };
            if length > self.window.longest {
                return Err(self.window.too_long());
            }
            match self.take_record(length) {
                Ok(()) => {
                    self.starts.resize(self.records.len(), self.window.position());
                    self.window.take(with_end);
                }
                Err(_) if !self.records.is_empty() => break,
                Err(flaw) => {
                    let patience = if self.is_tolerant { COUNTED_BYTES } else { u64::MAX };
                    let failure = self.malformed(flaw, patience);
                    self.starts.push(self.window.position());
                    let text = self.window.rest()[..length].to_vec();
                    self.window.take(with_end);
                    return Ok(Some(Piece::Malformed { failure, text }));
                }
            }
        }
        Ok(None)
    }

    #[inline]
    fn take_record(&mut self, length: usize) -> Result<(), Flaw> {
        let (text, row) = (&self.window.rest()[..length], &mut self.row);
        row.clear();
        match &mut self.syntax {
            Syntax::Csv(table) => table.read(&self.window, length, row)?,
            Syntax::Json => json::read(text, row)?,
            Syntax::Lines | Syntax::Delimited(_) => {
                self.records.push(text);
                return Ok(());
            }
        }
        let row = match &mut self.shape {
            _ if row.is_empty() => return Ok(()),
            None => &*row,
            Some(shape) => {
                self.shaped.clear();
                let fix = "mend the cell, or change the column's type in `schema`";
                shape.apply(row, &mut self.shaped).map_err(|problem| Flaw(problem, fix))?;
                &self.shaped
            }
        };
        if row.len() > limits::RECORD_BYTES {
            return Err(Flaw("it takes over 64 MiB as a record".into(), "divide it"));
        }
        self.records.push(row);
        Ok(())
    }

    fn malformed(&mut self, Flaw(problem, fix): Flaw, patience: u64) -> Failure {
        let place = self.window.place(patience);
        let message = format!("{}, {place}: {problem}", self.window.file.name());
        Failure::new(Code::MALFORMED_ROW, message).fix(fix).fatal()
    }
}
