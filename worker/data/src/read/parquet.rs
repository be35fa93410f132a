//! Reads the row groups of a Parquet file that start within a range, and only the wanted columns.

mod cells;
mod limits;

use super::{Piece, Request, lacking, unfit};
use crate::BATCH_BYTES;
use crate::rows::names::Names;
use crate::rows::shape::Shape;
use crate::rows::{DEPTH, Problem, json};
use arrow_schema::Schema;
use bytes::Bytes;
use cells::Cells;
use heddle_proto::batch::{Batch, Column, ColumnBuf, Encoding};
use heddle_proto::plan::MOST_COLUMNS;
use heddle_proto::{Code, Failure};
use heddle_storage::Source;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

const FOOTER_BYTES: u64 = 128 << 20;
const PAGE_BYTES: i64 = 512 << 20;
/// Of the wanted columns of one row group, unpacked.
const GROUP_BYTES: u64 = 4 << 30;
/// A row group of up to this size is fetched from a bucket whole, and a larger one page by page.
const FETCHED_BYTES: u64 = 256 << 20;
const DECODED_BYTES: u64 = 1 << 20;
const DECODED_ROWS: u64 = 1_024;
/// A list takes two levels of a schema.
const SCHEMA_DEPTH: usize = DEPTH / 2;

pub(super) struct ParquetReader {
    file: Source,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    shape: Option<Shape>,
    /// Those still to be begun, with the number of each one's first row.
    groups: VecDeque<(usize, u64)>,
    group: Option<ParquetRecordBatchReader>,
    decoded: Option<(Cells, Range<usize>)>,
    /// The number, in the file, of the next.
    row: u64,
    progress: u64,
    records: ColumnBuf,
}

/// The column chunks of one row group.
#[derive(Clone)]
struct Chunks {
    file: Source,
    /// By their place in the file, with how large a page may be and perhaps their bytes.
    chunks: Arc<[Chunk]>,
}

type Chunk = (Range<u64>, i64, Option<Bytes>);

/// The header of a page. The `parquet` crate also asks for one that it has already, and then reads nothing.
struct Header {
    chunks: Chunks,
    offset: u64,
    is_checked: bool,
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
    match limits::schema_size(&footer).ok_or_else(|| damaged(file, "its footer cannot be read"))? {
        (_, depth) if depth > SCHEMA_DEPTH => {
            Err(unfit(file, format_args!("has a schema that is nested over {SCHEMA_DEPTH} deep")))
        }
        (fields, _) if fields > MOST_COLUMNS + 1 => {
            Err(unfit(file, format_args!("has over {MOST_COLUMNS} columns")))
        }
        _ => Ok(footer),
    }
}

fn load(footer: &[u8]) -> Result<ArrowReaderMetadata, ParquetError> {
    let metadata = Arc::new(ParquetMetaDataReader::decode_metadata(footer)?);
    // What Arrow noted for itself would only bring more types for the same values.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(metadata.clone(), options.clone())?;
    let mut leaves = plain.parquet_schema().columns().iter();
    let fields =
        Vec::from_iter(plain.schema().fields().iter().map(|it| cells::adapt(it, &mut leaves)));
    match fields[..] == plain.schema().fields()[..] {
        true => Ok(plain),
        false => ArrowReaderMetadata::try_new(
            metadata,
            options.with_schema(Arc::new(Schema::new(fields))),
        ),
    }
}

impl ParquetReader {
    pub(super) fn open(request: &Request<'_>, shape: Option<Shape>) -> Result<Self, Failure> {
        let (file, row) = (request.file.clone(), request.resume.unwrap_or_default().offset);
        let footer = read_footer(&file)?;
        let metadata = guarded(&file, || load(&footer))?;
        let fields = metadata.parquet_schema().root_schema().get_fields();
        if let Some(shape) = shape.as_ref().filter(|_| !request.format.fill_missing) {
            shape
                .check_present(&Names::from_iter(fields.iter().map(|it| it.name())))
                .map_err(lacking(&file))?;
        }
        let is_wanted =
            |&at: &usize| shape.as_ref().is_none_or(|it| it.wants(fields[at].name().as_bytes()));
        let mask =
            ProjectionMask::roots(metadata.parquet_schema(), (0..fields.len()).filter(is_wanted));
        let end = if request.manner.is_followed { u64::MAX } else { request.range.end };
        let (mut groups, mut first_row) = (VecDeque::new(), 0_u64);
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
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
        let Some(group) = &mut self.group else {
            let Some((index, first_row)) = self.groups.front().copied() else { return Ok(false) };
            self.row = self.row.max(first_row);
            self.group = Some(self.begin(index, (self.row - first_row) as usize)?);
            return Ok(true);
        };
        let Some(batch) = guarded(&self.file, || group.next().transpose())? else {
            self.group = None;
            let rows_in = |index| self.metadata.metadata().row_group(index).num_rows() as u64;
            return match self.groups.pop_front() {
                Some((index, first_row))
                    if first_row.saturating_add(rows_in(index)) != self.row =>
                {
                    Err(damaged(&self.file, "a row group has another number of rows than it says"))
                }
                _ => Ok(true),
            };
        };
        let cells =
            cells::of_struct(batch.schema_ref().fields(), batch.columns()).map_err(|problem| {
                unfit(&self.file, format_args!("cannot be read: {problem}"))
                    .fix("list the other columns in `columns`")
            })?;
        self.decoded = Some((cells, 0..batch.num_rows()));
        Ok(true)
    }

    fn begin(&mut self, index: usize, skipped: usize) -> Result<ParquetRecordBatchReader, Failure> {
        let (file, group) = (&self.file, self.metadata.metadata().row_group(index));
        let wanted =
            group.columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf));
        let (mut ranges, mut sizes) = (Vec::new(), Vec::new());
        for (_, column) in wanted {
            if let codec @ (Compression::BROTLI(_) | Compression::LZO) = column.compression() {
                let name = if codec == Compression::LZO { "LZO" } else { "Brotli" };
                return Err(unfit(file, format_args!("is compressed with {name}"))
                    .fix("write it with Snappy, zstd, gzip or LZ4"));
            }
            let (start, length) = guarded(file, || Ok::<_, Problem>(column.byte_range()))?;
            ranges.push(start..start.saturating_add(length));
            sizes.push(column.uncompressed_size().max(0));
        }
        let unpacked = sizes.iter().fold(0, |sum: u64, &size| sum.saturating_add(size as u64));
        let packed = ranges.iter().fold(0, |sum: u64, it| sum.saturating_add(it.end - it.start));
        if packed > file.size() || ranges.iter().any(|range| range.end > file.size()) {
            return Err(damaged(file, "a column lies past its end"));
        } else if unpacked > GROUP_BYTES {
            return Err(unfit(file, "has a row group that unpacks to over 4 GiB")
                .fix("write it with smaller row groups, or read fewer `columns`"));
        }
        self.progress = ranges.first().map_or(self.progress, |range| range.start);
        let is_fetched = file.is_object() && packed <= FETCHED_BYTES;
        let mut fetched = if is_fetched { file.read_all(&ranges)? } else { Vec::new() }.into_iter();
        let mut chunks = Vec::from_iter(
            ranges.into_iter().zip(sizes).map(|(at, size)| (at, size, fetched.next())),
        );
        chunks.sort_by_key(|(range, ..)| (range.start, range.end));
        let chunks = Chunks { file: file.clone(), chunks: chunks.into() };
        let row_bytes = unpacked / (group.num_rows() as u64).max(1) + 1;
        guarded(file, || {
            ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.metadata.clone())
                .with_row_groups(vec![index])
                .with_projection(self.mask.clone())
                .with_batch_size((DECODED_BYTES / row_bytes).clamp(1, DECODED_ROWS) as usize)
                .with_offset(skipped)
                .build()
        })
    }
}

impl Chunks {
    fn around(&self, offset: u64) -> Option<&Chunk> {
        let after = self.chunks.partition_point(|(range, ..)| range.start <= offset);
        self.chunks[..after].last().filter(|(range, ..)| range.contains(&offset))
    }

    /// No further than its chunk goes.
    fn slice(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let Some((range, _, fetched)) = self.around(start) else { return Ok(Bytes::new()) };
        let end = range.end.min(start.saturating_add(length as u64));
        match fetched {
            Some(bytes) => {
                Ok(bytes.slice((start - range.start) as usize..(end - range.start) as usize))
            }
            None => self.file.read(start..end).map_err(passed_on),
        }
    }
}

impl Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.chunks.slice(self.offset, buffer.len())?;
        if !std::mem::replace(&mut self.is_checked, true) {
            self.check(&bytes)?;
        }
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Header {
    fn check(&self, start: &[u8]) -> io::Result<()> {
        // Some writers leave a little out of a chunk's size.
        let room = |size: i64| size.saturating_mul(2).saturating_add(1 << 16);
        let most = self.chunks.around(self.offset).map_or(0, |&(_, size, _)| room(size));
        match limits::page_bytes(start) {
            Some(bytes) if bytes > PAGE_BYTES => {
                let failure = unfit(&self.chunks.file, "has a page that unpacks to over 512 MiB");
                Err(passed_on(failure.fix("write it with smaller pages")))
            }
            Some(bytes) if bytes <= most => Ok(()),
            _ => Err(io::Error::other("the header of a page is wrong")),
        }
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Header>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(
            1 << 10,
            Header { chunks: self.clone(), offset, is_checked: false },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = Some(self.slice(start, length)?).filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| ParquetError::EOF("a page is cut off".into()))
    }
}
