//! Rows as CSV, quoted as RFC 4180 says.

use crate::rows::names::Names;
use crate::rows::{Fields, NULL, Problem, Token, in_column, json};
use heddle_proto::batch::Column;
use heddle_proto::plan::{Format, MOST_COLUMNS, OutputFormat};

pub(super) struct Header {
    /// In the order in which they were first seen.
    names: Names,
    separator: u8,
    /// In CSV, any separator that a reader may try, so that none can find other cells than these.
    quoted: &'static [u8],
    is_written: bool,
    is_for_spreadsheet: bool,
}

/// Whether a spreadsheet could take it for a formula.
fn is_formula(text: &[u8]) -> bool {
    let is_number =
        || str::from_utf8(text).is_ok_and(|it| it.parse::<f64>().is_ok_and(f64::is_finite));
    matches!(text, [b'\t' | b'\r' | b'\n', ..])
        || (matches!(text.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..]) && !is_number())
}

impl Header {
    pub(super) fn new(format: &OutputFormat) -> Self {
        Self {
            names: Names::default(),
            separator: format.separator.unwrap_or(if format.format == Format::Tsv {
                b'\t'
            } else {
                b','
            }),
            quoted: if format.format == Format::Tsv { b"\"\r\n\t" } else { b"\"\r\n\t,;|" },
            is_written: !format.omits_header,
            is_for_spreadsheet: format.spreadsheet,
        }
    }

    pub(super) fn width(&self) -> usize {
        self.names.len()
    }

    pub(super) fn observe(&mut self, rows: Column<'_>) -> Result<(), Problem> {
        for row in rows.cells() {
            let (mut fields, mut next) = (Fields::of(row)?, 0);
            while let Some((name, _)) = fields.next()? {
                if self.names.find(name, &mut next).is_none()
                    && self.names.add(name) == MOST_COLUMNS
                {
                    return Err(format!("the rows have over {MOST_COLUMNS} columns"));
                }
            }
        }
        if self.names.len() == 0 && !rows.is_empty() {
            Err("it has no columns, or only those of `partition_by`".into())
        } else {
            Ok(())
        }
    }

    pub(super) fn put_heading(&self, text: &mut Vec<u8>) {
        if self.is_for_spreadsheet {
            // Without it, Excel reads UTF-8 as the system's own encoding.
            text.extend_from_slice("\u{feff}".as_bytes());
        }
        if self.is_written {
            let start = text.len();
            for name in self.names.iter() {
                let cell = text.len();
                text.extend_from_slice(String::from_utf8_lossy(name).as_bytes());
                self.end_cell(cell, text);
            }
            self.end_row(start, text);
        }
    }

    pub(super) fn put_row(&self, row: &[u8], text: &mut Vec<u8>) -> Result<(), Problem> {
        let (mut fields, mut next, mut cells) = (Fields::of(row)?, 0, vec![NULL; self.names.len()]);
        while let Some((name, cell)) = fields.next()? {
            self.names.find(name, &mut next).inspect(|&at| cells[at] = cell);
        }
        let start = text.len();
        for (name, cell) in self.names.iter().zip(cells) {
            let cell_start = text.len();
            match Token::first(cell)? {
                Token::Text(plain) if plain.is_ascii() => text.extend_from_slice(plain),
                _ => json::print_bare(cell, text).map_err(in_column(name))?,
            }
            self.end_cell(cell_start, text);
        }
        self.end_row(start, text);
        Ok(())
    }

    /// Makes safe what has been appended from `start` on.
    fn end_cell(&self, start: usize, text: &mut Vec<u8>) {
        if self.is_for_spreadsheet && is_formula(&text[start..]) {
            text.insert(start, b'\'');
        }
        let is_special = |byte: u8| byte == self.separator || self.quoted.contains(&byte);
        let cell = &text[start..];
        let is_padded = cell.first().is_some_and(u8::is_ascii_whitespace);
        if is_padded
            || cell.starts_with("\u{feff}".as_bytes())
            || cell.iter().copied().any(is_special)
        {
            let cell = text.split_off(start);
            text.push(b'"');
            cell.into_iter().for_each(|byte| {
                text.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')))
            });
            text.push(b'"');
        }
        text.push(self.separator);
    }

    fn end_row(&self, start: usize, text: &mut Vec<u8>) {
        text.pop();
        if text.len() - start < self.names.len() {
            // Readers skip a row of nothing but separators.
            text.splice(start..start, *b"\"\"");
        }
        text.extend_from_slice(if self.is_for_spreadsheet { b"\r\n" } else { b"\n" });
    }
}
