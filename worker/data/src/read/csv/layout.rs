//! Works out from a file's first rows how its cells are separated and where its table starts.
//!
//! Where two readings are likely it stops, and names the key that settles it.

use super::syntax::{State, Syntax};
use crate::rows::excerpt;
use heddle_proto::plan::{Format, Header, InputFormat};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLED_ROWS: usize = 50;
const MOST_TITLE_ROWS: usize = 10;

pub(super) struct Layout {
    pub(super) syntax: Syntax,
    /// Of the header, or of the first row in a file that has none.
    pub(super) cells: Vec<Vec<u8>>,
    /// Where the header starts. In a file that has none, it is the same as `start`.
    pub(super) header_start: usize,
    /// Where the rows of data start.
    pub(super) start: usize,
    /// What the job's log should say, to follow the file's name.
    pub(super) notes: Vec<String>,
}

pub(super) enum Doubt {
    /// The text ends before its first row does.
    Short,
    /// What is unclear, to follow the file's name, and what to do.
    Unclear(String, String),
}

/// The first bytes of a file.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub(super) text: &'a [u8],
    pub(super) is_final: bool,
    /// Only the first row may count, or the answer could change as the file grows.
    pub(super) may_grow: bool,
}

struct Row {
    start: usize,
    end: usize,
    cells: Vec<Vec<u8>>,
    is_sound: bool,
    follows_blank: bool,
}

fn is_number(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    cell.iter().any(u8::is_ascii_digit) && cell.iter().all(|it| b"0123456789.,-+/:% ".contains(it))
}

fn is_empty(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

impl Row {
    /// Without the empty cells at its end.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !is_empty(cell)).map_or(0, |last| last + 1)
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    /// A cell that is likelier a value than a name. Successive years, after a first name, are names.
    fn value(&self) -> Option<&[u8]> {
        let numbers = Vec::from_iter(self.cells.iter().filter(|cell| is_number(cell)));
        let year = |cell: &[u8]| {
            let year = str::from_utf8(cell).ok()?.trim().parse::<u16>().ok();
            year.filter(|year| (1800..2200).contains(year))
        };
        let are_years = numbers.len() > 1
            && numbers
                .windows(2)
                .all(|it| year(it[0]).zip(year(it[1])).is_some_and(|(a, b)| a + 1 == b));
        numbers.first().filter(|_| !are_years || is_number(&self.cells[0])).map(|it| &it[..])
    }
}

/// The first row, if it has no number, but has text where all the others have numbers.
fn units(data: &[Row]) -> Option<&Row> {
    let (first, rest) = data.split_first().filter(|it| !it.0.has_number() && it.1.len() > 1)?;
    let is_numeric =
        |at| rest.iter().all(|row| row.cells.get(at).is_some_and(|it: &Vec<u8>| is_number(it)));
    (0..first.cells.len()).any(|at| !is_empty(&first.cells[at]) && is_numeric(at)).then_some(first)
}

/// Where the text goes on after its first line.
fn after_line(text: &[u8], is_final: bool) -> Option<usize> {
    match memchr::memchr2(b'\n', b'\r', text) {
        Some(at) => Some(at + 1 + usize::from(text[at..].starts_with(b"\r\n"))),
        None => is_final.then_some(text.len()),
    }
}

impl Sample<'_> {
    /// The first that are not blank, from `start` on.
    fn rows(self, mut start: usize, syntax: Syntax) -> Vec<Row> {
        let (mut rows, mut follows_blank) = (Vec::new(), false);
        while start < self.text.len() && rows.len() < if self.may_grow { 1 } else { SAMPLED_ROWS } {
            let rest = &self.text[start..];
            let length = syntax.scan(&mut State::Opening, rest, true);
            let Some(length) = length.or(self.is_final.then_some(rest.len())) else { break };
            let end = start + length + after_line(&rest[length..], true).unwrap_or(0);
            if rest[..length].iter().all(|&it| it == syntax.separator || it.is_ascii_whitespace()) {
                follows_blank = true;
            } else {
                let mut cells = Vec::new();
                let add = |cell: &[u8]| {
                    cells.extend((cells.len() <= super::MOST_COLUMNS).then(|| cell.to_vec()))
                };
                let is_sound = syntax.each_cell(&rest[..length], &mut Vec::new(), add).is_ok();
                let follows_blank = std::mem::take(&mut follows_blank);
                rows.push(Row { start, end, cells, is_sound, follows_blank });
            }
            start = end;
        }
        rows
    }

    /// The separator that makes a table of the rows, and that does so from the earliest row on.
    fn separator(self, start: usize, has_quotes: bool) -> Result<u8, Doubt> {
        let mut fits = Vec::from_iter(SEPARATORS.into_iter().filter_map(|separator| {
            let rows = self.rows(start, Syntax { separator, has_quotes, is_spaced: false });
            let ranks = rows.iter().enumerate().take(MOST_TITLE_ROWS).filter_map(|(top, first)| {
                let later = &rows[top + 1..];
                let is_like = |row: &&Row| {
                    row.is_sound
                        && (row.cells.len() == first.cells.len() || row.width() == first.width())
                };
                let alike = later.iter().filter(is_like).count();
                let is_table = 2 * alike > later.len() || (top == 0 && later.is_empty());
                let unlike = 100 * (later.len() - alike) / later.len().max(1);
                // A first row with separators is better than none, even above a ragged table.
                (first.is_sound && first.cells.len() > 1 && (is_table || top == 0))
                    .then_some((!is_table, top, unlike))
            });
            Some((ranks.min()?, separator))
        }));
        fits.sort_by_key(|&(rank, _)| rank);
        match fits[..] {
            [(best, first), (next, second), ..] if best == next => {
                let [first, second] = [first, second].map(|it| excerpt(&[it]));
                Err(Doubt::Unclear(
                    format!("could have either {first} or {second} between its cells"),
                    format!("set the input's `separator`, as in `separator = {first}`"),
                ))
            }
            [(_, best), ..] => Ok(best),
            [] => Ok(b','),
        }
    }

    /// A table with another separator would be read as one column.
    fn check_has_tabs(self, start: usize, has_quotes: bool) -> Result<(), Doubt> {
        let widths = |separator: u8| {
            let rows = self.rows(start, Syntax { separator, has_quotes, is_spaced: false });
            Vec::from_iter(rows.iter().map(|row| row.cells.len()))
        };
        if widths(b'\t').iter().any(|&width| width > 1) {
            return Ok(());
        }
        let makes_table = |separator: &u8| {
            let widths = widths(*separator);
            widths.len() > 1 && widths.iter().all(|&width| width > 1 && width == widths[0])
        };
        let Some(other) = SEPARATORS.into_iter().find(makes_table) else { return Ok(()) };
        let other = excerpt(&[other]);
        Err(Doubt::Unclear(
            format!("has no tabs, and could have {other} between its cells"),
            format!("set the input's `separator` to {other}, or to \"\\t\" for one column"),
        ))
    }

    /// Whether a space follows each separator of the first row, and the first separator of every other.
    fn is_spaced(self, start: usize, syntax: Syntax) -> bool {
        let rows = self.rows(start, syntax);
        let mut written =
            rows.iter().filter(|row| row.cells.len() > 1).map(|row| &self.text[row.start..row.end]);
        let is_spaced = |row: &[u8], count: usize| {
            let pairs = row.windows(2).filter(|pair| pair[0] == syntax.separator);
            pairs.take(count).all(|pair| b" \r\n".contains(&pair[1]))
        };
        written.next().is_some_and(|first| {
            is_spaced(first, usize::MAX)
                && first.windows(2).any(|pair| pair == [syntax.separator, b' '])
        }) && written.all(|row| is_spaced(row, 1))
    }

    /// The number of the line that starts at `offset`.
    fn line(self, offset: usize) -> usize {
        let before = &self.text[..offset];
        let count = |byte| memchr::memchr_iter(byte, before).count();
        1 + count(b'\n').max(count(b'\r'))
    }

    /// Gives nothing for a file without rows.
    pub(super) fn layout(
        self,
        format: Format,
        options: &InputFormat,
    ) -> Result<Option<Layout>, Doubt> {
        let (mut start, has_quotes) = (0, !options.ignores_quotes);
        for _ in 0..options.skip_lines.unwrap_or(0) {
            start += after_line(&self.text[start..], self.is_final).ok_or(Doubt::Short)?;
        }
        // Excel reads the separator from such a line.
        let declared = match self.text[start..] {
            [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..]
                if separator.is_ascii() && separator != b'"' =>
            {
                start += after_line(&self.text[start..], true).unwrap_or(0);
                Some(separator)
            }
            _ => None,
        };
        let stated = options.separator.or(declared).or((format == Format::Tsv).then_some(b'\t'));
        let separator = stated.map_or_else(|| self.separator(start, has_quotes), Ok)?;
        if format == Format::Tsv && options.separator.or(declared).is_none() {
            self.check_has_tabs(start, has_quotes)?;
        }
        let plain = Syntax { separator, has_quotes, is_spaced: false };
        let syntax =
            Syntax { is_spaced: separator != b' ' && self.is_spaced(start, plain), ..plain };
        let mut rows = self.rows(start, syntax);
        if rows.is_empty() {
            return if self.is_final { Ok(None) } else { Err(Doubt::Short) };
        } else if matches!(options.header, Header::Absent(_)) {
            let cells = rows.swap_remove(0).cells;
            return Ok(Some(Layout {
                syntax,
                cells,
                header_start: start,
                start,
                notes: Vec::new(),
            }));
        }
        // Those who separate with commas leave other separators unquoted in a table of one column.
        let is_guessed = stated.is_none() && separator != b',';
        let top =
            if options.skip_lines.is_some() { 0 } else { self.header_among(&rows, is_guessed)? };
        let (header, line) = (&rows[top], self.line(rows[top].start));
        if !header.is_sound {
            let problem = format!("has a quote out of place in its header, at line {line}");
            return Err(Doubt::Unclear(problem, super::QUOTE_FIX.into()));
        } else if let Some(number) = header.value().filter(|_| options.header == Header::Likely) {
            return Err(Doubt::Unclear(
                format!(
                    "has {} among its first cells, at line {line}, so it may have no header",
                    excerpt(number)
                ),
                "set the input's `header` to true, to false, or to a list of names".into(),
            ));
        }
        let widest = rows[top..].iter().map(Row::width).max().unwrap_or(0);
        let title = (top > 0).then(|| {
            format!(
                "has the title {} above its header, which is skipped",
                excerpt(&rows[0].cells[0])
            )
        });
        let units = units(&rows[top + 1..]).map(|row| {
            format!("may have units at line {}, which is read as data", self.line(row.start))
        });
        let notes = Vec::from_iter(title.into_iter().chain(units));
        let (header_start, start) = (header.start, header.end);
        let mut cells = rows.swap_remove(top).cells;
        // A separator at the end of every line makes no column.
        cells.truncate(widest.max(1));
        Ok(Some(Layout { syntax, cells, header_start, start, notes }))
    }

    /// Passes over titles: rows with a first cell only, above a wider table.
    fn header_among(self, rows: &[Row], is_guessed: bool) -> Result<usize, Doubt> {
        let top = rows.iter().position(|row| row.width() > 1).unwrap_or(0);
        let (header, data) = (&rows[top], &rows[top + 1..]);
        let is_table = |row: &&Row| row.cells.len() >= header.width();
        if top > 0
            && 2 * data.iter().filter(is_table).count() <= data.len()
            && rows[0].cells.len() == 1
        {
            // It is one column, and a row of it is malformed.
            return Ok(0);
        }
        let may_be_one_column = is_guessed && rows[0].cells.len() == 1;
        let is_sure = top < MOST_TITLE_ROWS
            && !header.has_number()
            && (header.follows_blank || (!may_be_one_column && data.iter().any(Row::has_number)));
        // A row that is filled out with separators to the width of the next.
        let is_padded = |next: &&Row| {
            header.width() < next.width()
                && next.width() <= header.cells.len()
                && !next.has_number()
        };
        // A title may be as wide as the table. Then a gap sets it off from names that stand over numbers.
        let is_set_off = |at: &usize| {
            let (next, below) = (&data[*at], &data[at + 1..]);
            next.follows_blank
                && !next.has_number()
                && !data[..*at].iter().any(Row::has_number)
                && below.first().is_some_and(|it| !it.follows_blank && it.has_number())
        };
        let set_off = (0..data.len().min(MOST_TITLE_ROWS)).find(is_set_off).map(|at| &data[at]);
        // Headings that span columns leave gaps above the names.
        let is_spanned = |next: &&Row| {
            header.cells.iter().take(header.width()).skip(1).any(|cell| is_empty(cell))
                && !next.cells.iter().any(|cell| is_empty(cell) || is_number(cell))
                && data.get(1).is_some_and(Row::has_number)
        };
        let next = data.first().filter(|next| is_padded(next) || is_spanned(next));
        let likely = match next.or(set_off) {
            Some(next) => next,
            None if top > 0 && !is_sure => header,
            None => return Ok(top),
        };
        let (first, line) = (self.line(rows[0].start), self.line(likely.start));
        Err(Doubt::Unclear(
            format!("could have its header at line {first}, or at line {line} below a title"),
            format!(
                "set the input's `skip_lines` to {} for the first, or to {} for the second",
                first - 1,
                line - 1
            ),
        ))
    }
}
