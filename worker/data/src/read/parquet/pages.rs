//! Hands the `parquet` crate the pages of one row group, as long as they fit a budget of memory.

use super::{cost, limits, passed_on, unfit};
use bytes::Bytes;
use heddle_storage::Source;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// For the pages of all columns that one batch of rows comes from, and that batch.
const BUDGET_BYTES: u64 = 1 << 30;
/// How much of a page is read for its header, at first and if it has long statistics.
const HEADER_BYTES: [usize; 3] = [1 << 10, 64 << 10, 16 << 20];
const LZ4_EXPANSION: u64 = 255;

pub(super) struct Group<'a> {
    pub(super) metadata: &'a ParquetMetaData,
    pub(super) index: usize,
    /// By the numbers of the wanted columns, where each is in the file, and perhaps its bytes.
    pub(super) chunks: HashMap<usize, (Range<u64>, Option<Bytes>)>,
    pub(super) batch_rows: u64,
    pub(super) budget: Arc<Budget>,
}

pub(super) struct Budget {
    file: Source,
    used: AtomicU64,
    /// The part of that for pages that have been read to their end.
    passed: AtomicU64,
}

/// The bytes of one column.
#[derive(Clone)]
struct Chunk {
    range: Range<u64>,
    fetched: Option<Bytes>,
    budget: Arc<Budget>,
    /// How many times its size a page may grow to, whatever its header says.
    expansion: u64,
    /// The size that the latest header gave its page.
    unpacked: Arc<AtomicU64>,
}

/// The header of a page. The crate also asks for one that it has already, and then reads nothing.
struct Header {
    chunk: Chunk,
    offset: u64,
    is_checked: bool,
}

struct Pages {
    reader: SerializedPageReader<Chunk>,
    chunk: Chunk,
    column: ColumnDescPtr,
    batch_rows: u64,
    /// The crate would unpack gzip without a limit, so it is told that there is nothing to unpack.
    is_gzip: bool,
    /// What the latest page of data was charged.
    charged: u64,
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Budget {
    pub(super) fn new(file: Source) -> Arc<Self> {
        Arc::new(Self { file, used: 0.into(), passed: 0.into() })
    }

    /// Says that the last batch has been dropped.
    pub(super) fn begin_batch(&self) {
        self.used.fetch_sub(self.passed.swap(0, Relaxed), Relaxed);
    }

    fn check(&self, more: u64) -> io::Result<()> {
        if more <= BUDGET_BYTES - self.used.load(Relaxed) {
            return Ok(());
        }
        let failure = unfit(&self.file, "has pages that would take over 1 GiB to decode");
        Err(passed_on(failure.fix("read fewer `columns`, or write it with smaller pages and rows")))
    }
}

impl RowGroups for Group<'_> {
    fn num_rows(&self) -> usize {
        self.metadata.row_group(self.index).num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let mut stated = self.metadata.row_group(self.index).column(leaf).clone();
        let is_gzip = matches!(stated.compression(), Compression::GZIP(_));
        if is_gzip {
            stated = stated.into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        }
        // For this old codec the crate falls back on a format that it unpacks without a limit.
        let expansion = if stated.compression() == Compression::LZ4 { LZ4_EXPANSION } else { 0 };
        let ((range, fetched), budget) =
            (self.chunks.get(&leaf).cloned().unwrap_or_default(), self.budget.clone());
        let chunk = Chunk { range, fetched, budget, expansion, unpacked: Arc::default() };
        let reader =
            SerializedPageReader::new(Arc::new(chunk.clone()), &stated, self.num_rows(), None)?;
        let (column, batch_rows) = (stated.column_descr_ptr(), self.batch_rows);
        let pages = Pages { reader, chunk, column, batch_rows, is_gzip, charged: 0 };
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata.row_group(self.index)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

fn wrong(what: &str) -> io::Error {
    io::Error::other(format!("{what} is wrong"))
}

fn gunzip(page: &mut Page, size: u64) -> io::Result<()> {
    let (bytes, levels) = match page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let (levels, packed) = bytes.split_at_checked(levels).ok_or_else(|| wrong("a page"))?;
    let mut unpacked = Vec::with_capacity(size as usize);
    unpacked.extend_from_slice(levels);
    if let Some(left @ 1..) = size.checked_sub(levels.len() as u64) {
        flate2::bufread::MultiGzDecoder::new(packed).take(left + 1).read_to_end(&mut unpacked)?;
    }
    *bytes = unpacked.into();
    if bytes.len() as u64 == size { Ok(()) } else { Err(wrong("the size of a page")) }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.reader.get_next_page()? else { return Ok(None) };
        if self.is_gzip {
            gunzip(&mut page, self.chunk.unpacked.load(Relaxed))?;
        }
        let cost = cost::of(&page, &self.column, self.batch_rows).ok_or_else(|| wrong("a page"))?;
        let budget = &self.chunk.budget;
        budget.check(cost)?;
        budget.used.fetch_add(cost, Relaxed);
        if !matches!(page, Page::DictionaryPage { .. }) {
            budget.passed.fetch_add(std::mem::replace(&mut self.charged, cost), Relaxed);
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.reader.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.reader.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl Chunk {
    /// No further than the column goes.
    fn slice(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let (first, end) =
            (self.range.start, self.range.end.min(start.saturating_add(length as u64)));
        match &self.fetched {
            _ if !self.range.contains(&start) => Ok(Bytes::new()),
            Some(bytes) => Ok(bytes.slice((start - first) as usize..(end - first) as usize)),
            None => self.budget.file.read(start..end).map_err(passed_on),
        }
    }

    fn check_header(&self, offset: u64) -> io::Result<()> {
        for length in HEADER_BYTES {
            if let Some(size) = limits::page_bytes(&self.slice(offset, length)?) {
                self.unpacked.store(size, Relaxed);
                return Ok(());
            }
        }
        Err(wrong("the header of a page"))
    }
}

impl Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.is_checked, true) {
            self.chunk.check_header(self.offset)?;
        }
        let bytes = self.chunk.slice(self.offset, buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.budget.file.size()
    }
}

impl ChunkReader for Chunk {
    type T = BufReader<Header>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        let header = Header { chunk: self.clone(), offset, is_checked: false };
        Ok(BufReader::with_capacity(HEADER_BYTES[0], header))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let unpacked = self.unpacked.load(Relaxed).max(self.expansion * length as u64);
        self.budget.check(length as u64 + unpacked)?;
        let bytes = Some(self.slice(start, length)?).filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| ParquetError::EOF("a page is cut off".into()))
    }
}
