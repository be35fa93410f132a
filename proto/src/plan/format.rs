//! How the files of an input are read, and those of an output written.

use super::check::require;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

/// Of a row, with those that are nested in others.
pub const MOST_COLUMNS: usize = 20_000;
const NAME_BYTES: usize = 1_024;
const DELIMITER_BYTES: usize = 64;
const PARTITION_COLUMNS: usize = 8;
const MOST_SKIPPED_LINES: u32 = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Lines,
    Csv,
    Tsv,
    JsonLines,
    Parquet,
    /// Each file is one record. It can only be read.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// Only inside Parquet.
    Snappy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    Text,
    Bool,
    Int,
    Float,
    /// With its precision and scale, if they are stated.
    Decimal(Option<(u8, u8)>),
    Date,
    Time,
    Timestamp,
}

/// Which columns a row is to have, and of which types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columns {
    /// In order. With none, it has all.
    pub wanted: Vec<String>,
    pub schema: Vec<(String, ColumnType)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Header {
    /// The first row of the table, unless that looks like data.
    #[default]
    Likely,
    Present,
    /// The columns have these names, or with none are numbered.
    Absent(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFormat {
    /// Otherwise each file's extension tells.
    pub format: Option<Format>,
    pub columns: Columns,
    /// What ends a line, in place of LF and CRLF.
    pub delimiter: Option<String>,
    /// A label of the Encoding Standard.
    pub encoding: Option<String>,
    pub separator: Option<u8>,
    /// Double quotes are text like any other.
    pub ignores_quotes: bool,
    pub header: Header,
    pub skip_lines: Option<u32>,
    /// Cells that a row lacks, and columns that a file lacks, are null.
    pub fill_missing: bool,
    /// Whether rows of CSV whose cells are all empty are read. If it is open, they go with a warning.
    #[serde(default)]
    pub keep_empty_rows: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFormat {
    pub format: Format,
    /// By default none, but for Parquet's Snappy.
    pub compression: Option<Compression>,
    pub columns: Columns,
    pub partition_by: Vec<String>,
    pub separator: Option<u8>,
    pub omits_header: bool,
    pub spreadsheet: bool,
}

/// Whether listings leave out a file or folder. `_day=mon` is how other engines write a column `_day`.
pub fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") || (name.starts_with(b"_") && !name.contains(&b'='))
}

impl Format {
    pub const ALL: [Self; 6] =
        [Self::Lines, Self::Csv, Self::Tsv, Self::JsonLines, Self::Parquet, Self::Whole];

    pub fn name(self) -> &'static str {
        ["lines", "csv", "tsv", "jsonl", "parquet", "whole"][self as usize]
    }

    pub fn has_rows(self) -> bool {
        !matches!(self, Self::Lines | Self::Whole)
    }

    pub fn is_separated(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }

    /// What the extensions of a path say, as in `a.csv.gz`.
    pub fn of_path(path: &str) -> (Option<Self>, Option<Compression>) {
        let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
        let mut extensions =
            name.split('.').skip(1).collect::<Vec<_>>().into_iter().rev().peekable();
        let compression = extensions.next_if_map(|extension| match extension {
            "gz" | "gzip" => Ok(Compression::Gzip),
            "zst" | "zstd" => Ok(Compression::Zstd),
            other => Err(other),
        });
        let format = extensions.next().and_then(|extension| match extension {
            "txt" => Some(Self::Lines),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            _ => None,
        });
        (format, compression)
    }
}

impl Compression {
    pub const ALL: [Self; 4] = [Self::None, Self::Gzip, Self::Zstd, Self::Snappy];

    pub fn name(self) -> &'static str {
        ["none", "gzip", "zstd", "snappy"][self as usize]
    }
}

impl ColumnType {
    pub const DECIMAL_DIGITS: u8 = 38;
    const PLAIN: [Self; 8] = [
        Self::Text,
        Self::Bool,
        Self::Int,
        Self::Float,
        Self::Decimal(None),
        Self::Date,
        Self::Time,
        Self::Timestamp,
    ];

    pub fn parse(text: &str) -> Option<Self> {
        let Some(sizes) = text.strip_prefix("decimal(") else {
            return Self::PLAIN.into_iter().find(|kind| kind.to_string() == text);
        };
        let (precision, scale) = sizes.strip_suffix(')')?.split_once(',')?;
        let sizes = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        Some(Self::Decimal(Some(sizes))).filter(|kind| kind.is_sound())
    }

    fn is_sound(self) -> bool {
        let Self::Decimal(Some((precision, scale))) = self else { return true };
        (1..=Self::DECIMAL_DIGITS).contains(&precision) && scale <= precision
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::Decimal(None) => "decimal",
            Self::Decimal(Some((precision, scale))) => {
                return write!(f, "decimal({precision},{scale})");
            }
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp => "timestamp",
        })
    }
}

fn check_names<'a>(key: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        require!(
            (1..=NAME_BYTES).contains(&name.len()),
            "a name in `{key}` has 1 to {NAME_BYTES} bytes"
        );
        require!(seen.insert(name), "`{key}` has {name:?} twice");
    }
    require!(seen.len() <= MOST_COLUMNS, "`{key}` has over {MOST_COLUMNS} names");
    Ok(())
}

fn check_separator(separator: Option<u8>) -> Result<(), String> {
    require!(
        separator.is_none_or(|it| it.is_ascii() && !b"\"\r\n".contains(&it)),
        "the `separator` is one ASCII character, other than a quote or a line's end"
    );
    Ok(())
}

/// Each key comes with whether it is given, and whether the format heeds it.
fn check_heeded(format: Format, keys: &[(&str, bool, bool)]) -> Result<(), String> {
    match keys.iter().find(|(_, is_given, is_heeded)| *is_given && !is_heeded) {
        Some((key, ..)) => Err(format!("`{key}` does not apply to the format {}", format.name())),
        None => Ok(()),
    }
}

impl Columns {
    fn check(&self, format: Option<Format>) -> Result<(), String> {
        check_names("columns", &self.wanted)?;
        check_names("schema", self.schema.iter().map(|(name, _)| name))?;
        require!(
            self.schema.iter().all(|(_, it)| it.is_sound()),
            "a decimal in `schema` is faulty"
        );
        let wanted = BTreeSet::from_iter(&self.wanted);
        if let Some((name, _)) = self.schema.iter().find(|(name, _)| !wanted.contains(name)) {
            require!(wanted.is_empty(), "`schema` has {name:?}, which `columns` leaves out");
        }
        let Some(format) = format else { return Ok(()) };
        let given = [("columns", !self.wanted.is_empty()), ("schema", !self.schema.is_empty())];
        check_heeded(format, &given.map(|(key, is_given)| (key, is_given, format.has_rows())))
    }
}

impl InputFormat {
    pub fn name(&self) -> &'static str {
        self.format.map_or("auto", Format::name)
    }

    pub fn check(&self) -> Result<(), String> {
        self.columns.check(self.format)?;
        check_separator(self.separator)?;
        if let Header::Absent(names) = &self.header {
            check_names("header", names)?;
        }
        require!(
            self.delimiter.iter().all(|it| (1..=DELIMITER_BYTES).contains(&it.len())),
            "the `delimiter` has 1 to {DELIMITER_BYTES} bytes"
        );
        require!(
            self.encoding.iter().all(|it| it.len() <= NAME_BYTES),
            "the `encoding` is unknown"
        );
        require!(
            self.skip_lines.is_none_or(|lines| lines <= MOST_SKIPPED_LINES),
            "`skip_lines` is at most {MOST_SKIPPED_LINES}"
        );
        self.format.map_or(Ok(()), |format| self.check_heeded_by(format))
    }

    /// Refuses a key that would be without effect.
    pub fn check_heeded_by(&self, format: Format) -> Result<(), String> {
        let (is_csv, is_text) =
            (format.is_separated(), !matches!(format, Format::Parquet | Format::Whole));
        check_heeded(
            format,
            &[
                ("delimiter", self.delimiter.is_some(), format == Format::Lines),
                ("encoding", self.encoding.is_some(), is_text),
                ("separator", self.separator.is_some(), is_csv),
                ("quotes", self.ignores_quotes, is_csv),
                ("header", self.header != Header::Likely, is_csv),
                ("skip_lines", self.skip_lines.is_some(), is_csv),
                ("keep_empty_rows", self.keep_empty_rows.is_some(), is_csv),
                ("fill_missing", self.fill_missing, format.has_rows()),
            ],
        )
    }

    /// Whether it has a key that only rows heed.
    pub fn expects_rows(&self) -> bool {
        self.columns != Columns::default() || self.check_heeded_by(Format::Lines).is_err()
    }
}

impl OutputFormat {
    /// Of its files, as in `csv.gz`.
    pub fn extension(&self) -> String {
        let plain = if self.format == Format::Lines { "txt" } else { self.format.name() };
        match self.compression.filter(|_| self.format != Format::Parquet) {
            Some(Compression::Gzip) => format!("{plain}.gz"),
            Some(Compression::Zstd) => format!("{plain}.zst"),
            _ => plain.into(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let format = self.format;
        require!(format != Format::Whole, "the `format` whole can only be read");
        require!(
            self.compression != Some(Compression::Snappy) || format == Format::Parquet,
            "the `compression` snappy is only for Parquet"
        );
        self.columns.check(Some(format))?;
        check_separator(self.separator)?;
        check_names("partition_by", &self.partition_by)?;
        require!(
            self.partition_by.len() <= PARTITION_COLUMNS,
            "`partition_by` has at most {PARTITION_COLUMNS} columns"
        );
        let is_csv = format.is_separated();
        check_heeded(
            format,
            &[
                ("separator", self.separator.is_some(), is_csv),
                ("header", self.omits_header, is_csv),
                ("spreadsheet", self.spreadsheet, is_csv),
            ],
        )
    }
}

impl super::OutputPlan {
    /// Whether a checkpoint can hold an open file's bytes, for another attempt to go on with.
    pub fn can_stay_open(&self) -> bool {
        let OutputFormat { format, compression, partition_by, .. } = &self.format;
        matches!(format, Format::Lines | Format::JsonLines)
            && matches!(compression, None | Some(Compression::None))
            && partition_by.is_empty()
            && !super::is_url(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_give_the_format_and_the_compression() {
        for (path, format, compression) in [
            ("in/A.CSV", Some(Format::Csv), None),
            ("a.b.ndjson.zst", Some(Format::JsonLines), Some(Compression::Zstd)),
            ("part-0.snappy.parquet", Some(Format::Parquet), None),
            ("a.csv/log.gz", None, Some(Compression::Gzip)),
            ("csv", None, None),
            ("a.csv.bak", None, None),
        ] {
            assert_eq!(Format::of_path(path), (format, compression), "{path}");
        }
    }
}
