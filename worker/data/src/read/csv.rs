//! Turns rows of CSV into rows of text cells, named by the file's own header.
//!
//! CSV crates accept a quote that is never closed, and cannot start in the middle of a file.

mod layout;
mod seek;
mod syntax;

use super::text::Flaw;
use super::unfit;
use super::window::Window;
use crate::rows::names::Names;
use crate::rows::{NULL, Token, excerpt, put_text};
use heddle_proto::Failure;
use heddle_proto::plan::{Format, Header, InputFormat, MOST_COLUMNS};
use layout::{Doubt, Layout, Sample};
use syntax::{State, Syntax};

/// What the layout is judged by, unless the first row is longer. It never depends on the split.
const SAMPLE_BYTES: usize = 64 << 10;
/// Labels of a last row that would double any sum, and how much blank text may follow it.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const LAST_ROW_BYTES: usize = 64;
const QUOTE_FIX: &str = "write a quote inside quotes twice; or, if quotes are plain text in this \
                         file, set `quotes = false`";
const ENCODING_FIX: &str =
    "give the input its `encoding`, such as \"windows-1252\" or \"utf-16le\"";
const WIDTH_FIX: &str = "mend the row; or set `skip_lines` if the header is further down, \
                         `separator` if that is another, or `fill_missing = true` for short rows";

pub(super) struct Table {
    syntax: Syntax,
    names: Names,
    /// Each name, encoded.
    keys: Vec<Vec<u8>>,
    /// Without the spaces at its end. A row that equals it is from another file that was joined on.
    header: Option<Vec<u8>>,
    fills_missing: bool,
    keeps_empty: Option<bool>,
    /// For the job's log, to follow the file's name.
    notes: Vec<String>,
    unquoted: Vec<u8>,
}

/// Trimmed, and made distinct by a number.
fn names_from(cells: &[Vec<u8>]) -> Names {
    let trimmed = cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
    let trimmed = Vec::from_iter(trimmed);
    let (written, mut names) = (Names::from_iter(&trimmed), Names::default());
    let mut copies = std::collections::HashMap::new();
    for (number, name) in (1..).zip(&trimmed) {
        let base = if name.is_empty() { format!("column_{number}") } else { name.clone() };
        let (mut unique, copy) = (base.clone(), copies.entry(base.clone()).or_insert(1));
        while names.contains(unique.as_bytes())
            || (unique != *name && written.contains(unique.as_bytes()))
        {
            *copy += 1;
            unique = format!("{base}_{copy}");
        }
        names.add(unique.as_bytes());
    }
    names
}

impl Table {
    /// Takes all that is above the rows of data. Gives nothing if there is no first row, or none yet.
    /// Only the reader that `is_first` in its file tells of its layout.
    pub(super) fn open(
        window: &mut Window,
        format: Format,
        options: &InputFormat,
        is_first: bool,
    ) -> Result<Option<Self>, Failure> {
        let mut wanted = SAMPLE_BYTES.min(window.longest);
        let layout = loop {
            window.fill_to(wanted + 1)?;
            let text = &window.rest()[..wanted.min(window.rest().len())];
            let (is_all, may_grow) = (text.len() == window.rest().len(), window.growing.is_some());
            if memchr::memchr(0, &text[..text.len().min(4)]).is_some() {
                return Err(
                    unfit(&window.file, "has NUL bytes, so it may be UTF-16").fix(ENCODING_FIX)
                );
            }
            match (Sample { text, is_final: is_all && !may_grow, may_grow }).layout(format, options)
            {
                Ok(Some(layout)) => break layout,
                Ok(None) => return Ok(None),
                Err(Doubt::Short) if is_all => return Ok(None),
                Err(Doubt::Short) if wanted == window.longest => return Err(window.too_long()),
                Err(Doubt::Short) => wanted = window.longest.min(4 * wanted),
                Err(Doubt::Unclear(problem, fix)) => {
                    return Err(unfit(&window.file, problem).fix(fix));
                }
            }
        };
        let Layout { syntax, cells, header_start, start, notes } = layout;
        let head = &window.rest()[..wanted.min(window.rest().len())];
        let is_of_old_mac = head.contains(&b'\r') && !head.contains(&b'\n');
        let names = match &options.header {
            _ if cells.len() > MOST_COLUMNS => {
                return Err(unfit(&window.file, format_args!("has over {MOST_COLUMNS} columns")));
            }
            Header::Absent(names) if names.is_empty() => names_from(&vec![Vec::new(); cells.len()]),
            Header::Absent(names) => Names::from_iter(names),
            _ if cells.iter().any(|cell| str::from_utf8(cell).is_err()) => {
                return Err(unfit(&window.file, "has a header that is not UTF-8").fix(ENCODING_FIX));
            }
            _ => names_from(&cells),
        };
        let header = (options.header == Header::Likely && names.len() > 1)
            .then(|| window.rest()[header_start..start].trim_ascii_end().to_vec());
        window.line_end = if is_of_old_mac { b'\r' } else { b'\n' };
        window.take(start);
        let encoded = |name| {
            let mut key = Vec::new();
            put_text(name, &mut key);
            key
        };
        let (keys, fills_missing) = (names.iter().map(encoded).collect(), options.fill_missing);
        let notes = if is_first { notes } else { Vec::new() };
        let (keeps_empty, unquoted) = (options.keep_empty_rows, Vec::new());
        Ok(Some(Self { syntax, names, keys, header, fills_missing, keeps_empty, notes, unquoted }))
    }

    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    pub(super) fn take_note(&mut self) -> Option<String> {
        self.notes.pop()
    }

    pub(super) fn seek(
        &self,
        window: &mut Window,
        places: [u64; 3],
        step: usize,
    ) -> Result<(), Failure> {
        seek::seek(window, self.syntax, places, step)
    }

    /// The length of the first row, and the same with its end.
    #[inline]
    pub(super) fn first_row(
        &self,
        text: &[u8],
        is_final: bool,
    ) -> Result<Option<(usize, usize)>, Flaw> {
        let mut state = State::Opening;
        match self.syntax.scan(&mut state, text, true) {
            Some(length) => Ok(Some((length, length + 1))),
            None if !is_final || text.is_empty() => Ok(None),
            None if state != State::Quoted => Ok(Some((text.len(), text.len()))),
            None => {
                Err(Flaw("a quote is never closed, or the file is cut short".into(), QUOTE_FIX))
            }
        }
    }

    /// Whether a blank row is to be read. One with just the table's cells is how databases write a
    /// row of nulls, and how spreadsheets write a gap.
    #[cold]
    fn keeps(&mut self, row: &[u8]) -> bool {
        let separators = row.iter().filter(|&&byte| byte == self.syntax.separator).count();
        if self.keeps_empty == Some(false) || separators + 1 != self.keys.len() {
            return false;
        }
        if self.keeps_empty.is_none() {
            self.keeps_empty = Some(false);
            let note = "has rows whose cells are all empty, which are skipped; set the input's \
                        `keep_empty_rows` to true to read them, or to false if that is right";
            self.notes.push(note.into());
        }
        self.keeps_empty == Some(true)
    }

    #[cold]
    fn note_total(&mut self, row: &[u8], after: &[u8]) {
        let separator = self.syntax.separator;
        let first = row.split(|&byte| byte == separator).find(|cell| !cell.is_empty());
        let label = String::from_utf8_lossy(first.unwrap_or_default()).to_lowercase();
        if TOTALS.contains(&label.trim_matches(['"', ' ', ':']))
            && after.iter().all(|&byte| byte == separator || byte.is_ascii_whitespace())
        {
            self.notes.push(format!("ends with {}, which is read as data", excerpt(row)));
        }
    }

    /// Reads the row at the window's position. Appends nothing for one that is skipped.
    #[inline]
    pub(super) fn read(
        &mut self,
        window: &Window,
        length: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Flaw> {
        let (row, separator, width) =
            (&window.rest()[..length], self.syntax.separator, self.keys.len());
        let is_blank = |&byte: &u8| byte == separator || (width > 1 && byte.is_ascii_whitespace());
        if (length == 0 && (width > 1 || window.is_within_crlf()))
            || (row.iter().all(is_blank) && !self.keeps(row))
        {
            return Ok(());
        } else if !row.is_ascii() && str::from_utf8(row).is_err() {
            return Err(Flaw("it is not UTF-8".into(), ENCODING_FIX));
        } else if self.header.as_deref()
            == Some(row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row).trim_ascii_end())
        {
            let fix = "keep joined files apart, or set `header = true` to read the row as data";
            return Err(Flaw("it repeats the header".into(), fix));
        }
        if window.rest().len() - length <= LAST_ROW_BYTES && window.is_final() {
            self.note_total(row, &window.rest()[length..]);
        }
        let (mut count, mut has_extra) = (0, false);
        Token::Struct(width).put(out);
        let read = self.syntax.each_cell(row, &mut self.unquoted, |cell| {
            match self.keys.get(count) {
                Some(key) => {
                    out.extend_from_slice(key);
                    put_text(cell, out);
                }
                None => has_extra |= !cell.trim_ascii().is_empty(),
            }
            count += 1;
        });
        if read.is_err() {
            return Err(Flaw("a cell has text after its closing quote".into(), QUOTE_FIX));
        } else if has_extra || (count < width && !self.fills_missing) {
            let cells = if count == 1 { "cell" } else { "cells" };
            return Err(Flaw(
                format!("it has {count} {cells}, where the table has {width}"),
                WIDTH_FIX,
            ));
        }
        self.keys.iter().skip(count).for_each(|key| out.extend(key.iter().chain(NULL)));
        Ok(())
    }
}
