//! The header or schema that a task's files share, as its rows so far show it.

use super::csv::Header;
use super::parquet::Inferred;
use crate::rows::{Problem, json};
use heddle_proto::batch::Column;
use heddle_proto::plan::{Format, OutputFormat};

pub(super) enum Layout {
    Lines,
    Json,
    Csv(Header),
    Parquet(Inferred),
}

impl Layout {
    pub(super) fn new(format: &OutputFormat) -> Self {
        match format.format {
            Format::Lines | Format::Whole => Self::Lines,
            Format::JsonLines => Self::Json,
            Format::Csv | Format::Tsv => Self::Csv(Header::new(format)),
            Format::Parquet => Self::Parquet(Inferred::new(&format.columns.schema)),
        }
    }

    /// Widens it to fit all these rows at once. Rows that it has seen before may no longer fit.
    pub(super) fn observe(&mut self, partitions: &[Column<'_>]) -> Result<(), Problem> {
        match self {
            Self::Csv(header) => partitions.iter().try_for_each(|&rows| header.observe(rows)),
            Self::Parquet(inferred) => inferred.observe(partitions),
            Self::Lines | Self::Json => Ok(()),
        }
    }

    /// Rises when it widens.
    pub(super) fn version(&self) -> usize {
        match self {
            Self::Csv(header) => header.width(),
            Self::Parquet(inferred) => inferred.version,
            Self::Lines | Self::Json => 0,
        }
    }

    pub(super) fn put_text(&self, row: &[u8], text: &mut Vec<u8>) -> Result<(), Problem> {
        match self {
            Self::Csv(header) => return header.put_row(row, text),
            Self::Json => json::print(row, json::Stray::Spelled, text)?,
            Self::Lines | Self::Parquet(_) => text.extend_from_slice(row),
        }
        text.push(b'\n');
        Ok(())
    }
}
