//! Reads the row groups of a Parquet file that start within a range, and only the wanted columns.

mod cells;
mod cost;
mod limits;
mod pages;

use super::{Piece, Request, lacking, unfit};
use crate::BATCH_BYTES;
use crate::rows::names::Names;
use crate::rows::shape::Shape;
use crate::rows::{DEPTH, Problem, json};
use arrow_schema::Fields;
use bytes::Bytes;
use cells::Cells;
use heddle_proto::batch::{Batch, Column, ColumnBuf, Encoding};
use heddle_proto::plan::MOST_COLUMNS;
use heddle_proto::{Code, Failure};
use heddle_storage::Source;
use pages::{Budget, Group};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

const FOOTER_BYTES: u64 = 128 << 20;
/// What a footer may take once it is loaded.
const METADATA_BYTES: u64 = 1 << 30;
/// A row group of up to this size is fetched from a bucket whole, and a larger one page by page.
const FETCHED_BYTES: u64 = 256 << 20;
const DECODED_BYTES: u64 = 4 << 20;
const DECODED_ROWS: u64 = 1_024;
/// A list takes two levels of a schema.
const SCHEMA_DEPTH: usize = DEPTH / 2;

pub(super) struct ParquetReader {
    file: Source,
    metadata: ParquetMetaData,
    mask: ProjectionMask,
    levels: FieldLevels,
    shape: Option<Shape>,
    /// Those still to be begun, with the number of each one's first row.
    groups: VecDeque<(usize, u64)>,
    /// With the number of the next row that it gives.
    group: Option<(ParquetRecordBatchReader, Arc<Budget>, u64)>,
    decoded: Option<(Cells, Range<usize>)>,
    /// The number, in the file, of the next.
    row: u64,
    progress: u64,
    records: ColumnBuf,
}

fn damaged(file: &Source, cause: impl std::fmt::Display) -> Failure {
    unfit(file, format_args!("is truncated or damaged, or is not Parquet: {cause}"))
        .fix("copy it again, and move it into place only once it is whole")
}

/// The `parquet` crate panics on some damage. A failure to read that passed through it is kept as it was.
fn guarded<T, E: std::fmt::Display>(
    file: &Source,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its parts do not fit together".into(),
    };
    Err(UNREAD.take().unwrap_or_else(|| damaged(file, cause)))
}

thread_local! {
    /// Arrow's errors keep only the text of their cause, which loses whether a retry could help.
    static UNREAD: std::cell::Cell<Option<Failure>> = const { std::cell::Cell::new(None) };
}

fn passed_on(failure: Failure) -> io::Error {
    let error = io::Error::other(failure.message.clone());
    UNREAD.set(Some(failure));
    error
}

fn read_footer(file: &Source) -> Result<Bytes, Failure> {
    let tail_start = file.size().saturating_sub(8);
    let length = match *file.read(tail_start..file.size())? {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [.., b'P', b'A', b'R', b'E'] => {
            return Err(unfit(file, "is encrypted").fix("decrypt it first"));
        }
        _ => return Err(damaged(file, "it does not end with PAR1")),
    };
    let start =
        tail_start.checked_sub(length).ok_or_else(|| damaged(file, "its footer is cut off"))?;
    if length > FOOTER_BYTES {
        return Err(
            unfit(file, "has a footer of over 128 MiB").fix("write it with fewer row groups")
        );
    }
    let footer = file.read(start..tail_start)?;
    let extent =
        limits::extent(&footer).ok_or_else(|| damaged(file, "its footer cannot be read"))?;
    if extent.depth > SCHEMA_DEPTH {
        Err(unfit(file, format_args!("has a schema that is nested over {SCHEMA_DEPTH} deep")))
    } else if extent.fields > MOST_COLUMNS + 1 {
        Err(unfit(file, format_args!("has over {MOST_COLUMNS} columns")))
    } else if extent.bytes > METADATA_BYTES {
        Err(unfit(file, "has a footer that would take over 1 GiB to load")
            .fix("write it with fewer row groups"))
    } else {
        Ok(footer)
    }
}

/// How the wanted columns are to be decoded.
fn levels(schema: &SchemaDescriptor, mask: ProjectionMask) -> Result<FieldLevels, ParquetError> {
    // What Arrow noted for itself would only bring more types for the same values.
    let (plain, mut leaves) = (parquet_to_arrow_schema(schema, None)?, schema.columns().iter());
    let fields = Fields::from_iter(plain.fields().iter().map(|it| cells::adapt(it, &mut leaves)));
    parquet_to_arrow_field_levels(schema, mask, Some(&fields))
}

impl ParquetReader {
    pub(super) fn open(request: &Request<'_>, shape: Option<Shape>) -> Result<Self, Failure> {
        let (file, row) = (request.file.clone(), request.resume.unwrap_or_default().offset);
        let footer = read_footer(&file)?;
        let metadata = guarded(&file, || ParquetMetaDataReader::decode_metadata(&footer))?;
        let schema = metadata.file_metadata().schema_descr();
        let fields = schema.root_schema().get_fields();
        if let Some(shape) = shape.as_ref().filter(|_| !request.format.fill_missing) {
            shape
                .check_present(&Names::from_iter(fields.iter().map(|it| it.name())))
                .map_err(lacking(&file))?;
        }
        let is_wanted =
            |&at: &usize| shape.as_ref().is_none_or(|it| it.wants(fields[at].name().as_bytes()));
        let mask = ProjectionMask::roots(schema, (0..fields.len()).filter(is_wanted));
        let levels = guarded(&file, || levels(schema, mask.clone()))?;
        let end = if request.manner.is_followed { u64::MAX } else { request.range.end };
        let (mut groups, mut first_row) = (VecDeque::new(), 0_u64);
        for (index, group) in metadata.row_groups().iter().enumerate() {
            let rows = u64::try_from(group.num_rows()).map_err(|error| damaged(&file, error))?;
            let start = guarded(&file, || {
                Ok::<_, Problem>(group.columns().first().map(|it| it.byte_range().0))
            })?;
            // Whatever a damaged footer says, some split must come upon the group.
            let start = start.unwrap_or(0).min(file.size() - 1);
            let next_row = first_row.saturating_add(rows);
            if (request.range.start..end).contains(&start) && next_row > row.max(first_row) {
                groups.push_back((index, first_row));
            }
            first_row = next_row;
        }
        let (records, progress) = (ColumnBuf::new(Encoding::MsgPack), request.range.start);
        Ok(Self {
            file,
            metadata,
            mask,
            levels,
            shape,
            groups,
            group: None,
            decoded: None,
            row,
            progress,
            records,
        })
    }

    pub(super) fn row(&self) -> u64 {
        self.row
    }

    /// From 1, of a record of the last batch or of a malformed row.
    pub(super) fn number_of(&self, index: usize) -> u64 {
        self.row + index as u64 + 1 - self.records.len().max(1) as u64
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress
    }

    pub(super) fn next(&mut self, most: usize) -> Result<Option<Piece<'_>>, Failure> {
        self.records.clear();
        while self.decoded.as_ref().is_none_or(|(_, rows)| rows.is_empty()) {
            if !self.decode()? {
                return Ok(None);
            }
        }
        let (mut row, mut shaped) = (Vec::new(), Vec::new());
        while let Some((cells, rows)) = &mut self.decoded
            && rows.start < rows.end
            && self.records.len() < most
            && self.records.size() < BATCH_BYTES
        {
            row.clear();
            shaped.clear();
            let read = cells(rows.start, &mut row).and_then(|()| match &mut self.shape {
                Some(shape) => shape.apply(&row, &mut shaped).map(|()| &shaped),
                None => Ok(&row),
            });
            if read.is_err() && !self.records.is_empty() {
                break;
            }
            (rows.start, self.row) = (rows.start + 1, self.row + 1);
            match read {
                Ok(row) => self.records.push(row),
                Err(problem) => {
                    let message = format!("{}, row {}: {problem}", self.file.name(), self.row);
                    let fix = "leave the column out of `columns`, or check its type in `schema`";
                    let failure = Failure::new(Code::MALFORMED_ROW, message).fix(fix).fatal();
                    let mut text = Vec::new();
                    // As much of it as could be read.
                    let _ = json::print(&row, json::Stray::Spelled, &mut text);
                    return Ok(Some(Piece::Malformed { failure, text }));
                }
            }
        }
        let records = Batch::new(Column::unit(self.records.len()), self.records.view());
        let records =
            records.map_err(|_| unfit(&self.file, "has a row over the limit of 64 MiB"))?;
        Ok((!records.is_empty()).then_some(Piece::Records(records)))
    }

    /// Returns whether there was more to do.
    fn decode(&mut self) -> Result<bool, Failure> {
        self.decoded = None;
        let Some(&(index, first_row)) = self.groups.front() else { return Ok(false) };
        let Some((group, budget, next_row)) = &mut self.group else {
            self.row = self.row.max(first_row);
            let budget = Budget::new(self.file.clone());
            self.group = Some((self.begin(index, budget.clone())?, budget, first_row));
            return Ok(true);
        };
        budget.begin_batch();
        let batch = guarded(&self.file, || group.next().transpose())?;
        let start = *next_row;
        *next_row = start.saturating_add(batch.as_ref().map_or(0, |it| it.num_rows() as u64));
        let end = first_row.saturating_add(self.metadata.row_group(index).num_rows() as u64);
        if *next_row > end || (batch.is_none() && *next_row < end) {
            return Err(damaged(&self.file, "a row group has another number of rows than it says"));
        }
        let Some(batch) = batch else {
            (self.group, _) = (None, self.groups.pop_front());
            return Ok(true);
        };
        let cells =
            cells::of_struct(batch.schema_ref().fields(), batch.columns()).map_err(|problem| {
                unfit(&self.file, format_args!("cannot be read: {problem}"))
                    .fix("list the other columns in `columns`")
            })?;
        // A reader that resumes passes over the rows before its position.
        self.decoded = Some((cells, (self.row - start) as usize..batch.num_rows()));
        Ok(true)
    }

    fn begin(
        &mut self,
        index: usize,
        budget: Arc<Budget>,
    ) -> Result<ParquetRecordBatchReader, Failure> {
        let (file, group) = (&self.file, self.metadata.row_group(index));
        let wanted =
            group.columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf));
        let (mut leaves, mut ranges, mut row_bytes) = (Vec::new(), Vec::new(), 1_u64);
        for (leaf, column) in wanted {
            if let codec @ (Compression::BROTLI(_) | Compression::LZO) = column.compression() {
                let name = if codec == Compression::LZO { "LZO" } else { "Brotli" };
                return Err(unfit(file, format_args!("is compressed with {name}"))
                    .fix("write it with Snappy, zstd, gzip or LZ4"));
            }
            let (start, length) = guarded(file, || Ok::<_, Problem>(column.byte_range()))?;
            ranges.push(start..start.saturating_add(length));
            leaves.push(leaf);
            let stored = column.uncompressed_size().max(0) / group.num_rows().max(1);
            row_bytes =
                row_bytes.saturating_add(stored as u64 + cost::value_bytes(column.column_descr()));
        }
        let packed = ranges.iter().fold(0, |sum: u64, it| sum.saturating_add(it.end - it.start));
        if packed > file.size() || ranges.iter().any(|range| range.end > file.size()) {
            return Err(damaged(file, "a column lies past its end"));
        }
        self.progress = ranges.first().map_or(self.progress, |range| range.start);
        let is_fetched = file.is_object() && packed <= FETCHED_BYTES;
        let mut fetched = if is_fetched { file.read_all(&ranges)? } else { Vec::new() }.into_iter();
        let chunks = leaves.into_iter().zip(ranges).map(|(leaf, at)| (leaf, (at, fetched.next())));
        let (metadata, batch_rows) =
            (&self.metadata, (DECODED_BYTES / row_bytes).clamp(1, DECODED_ROWS));
        let group = Group { metadata, index, chunks: chunks.collect(), batch_rows, budget };
        guarded(file, || {
            let (levels, rows) = (&self.levels, batch_rows as usize);
            ParquetRecordBatchReader::try_new_with_row_groups(levels, &group, rows, None)
        })
    }
}
