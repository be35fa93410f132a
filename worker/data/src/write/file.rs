//! One open file of an output.

use super::layout::Layout;
use super::parquet::ParquetFile;
use super::text::TextFile;
use super::{Part, unwritable};
use heddle_proto::Failure;
use heddle_proto::batch::{Batch, Column};
use heddle_proto::plan::{Format, OutputFormat};
use heddle_storage::NewFile;
use std::fs::File;
use std::sync::Arc;

pub(super) struct OpenFile {
    pub(super) path: String,
    pub(super) records: u64,
    /// Of the layout that it was begun with.
    pub(super) version: usize,
    format: Format,
    body: Body,
}

enum Body {
    Text(Box<TextFile>),
    Parquet(Box<ParquetFile>),
}

impl OpenFile {
    pub(super) fn new(
        path: String,
        target: NewFile,
        format: &OutputFormat,
        layout: &Layout,
    ) -> Result<Self, Failure> {
        let body = match layout {
            Layout::Parquet(inferred) => {
                Body::Parquet(Box::new(ParquetFile::new(target, inferred, format.compression)?))
            }
            _ => {
                let mut file = TextFile::new(target, format.compression)?;
                if let Layout::Csv(header) = layout {
                    header.put_heading(&mut file.text);
                }
                Body::Text(Box::new(file))
            }
        };
        Ok(Self { path, records: 0, version: layout.version(), format: format.format, body })
    }

    /// Counting what is still buffered, where that can be known.
    pub(super) fn size(&self) -> u64 {
        match &self.body {
            Body::Text(file) => file.size(),
            Body::Parquet(file) => file.size(),
        }
    }

    /// Writes at least one record from `first` on, until the file has `size`. Returns the next one's index.
    pub(super) fn put_lines(
        &mut self,
        records: Batch<'_>,
        first: usize,
        size: u64,
    ) -> Result<usize, Failure> {
        let Body::Text(file) = &mut self.body else { unreachable!("lines are text") };
        let (keys, values) = (records.keys(), records.values());
        file.put_each(first..records.len(), size, |index, text| {
            crate::lines::put_record(&keys, &values, index, text)
                .map_err(unwritable(Format::Lines))?;
            text.push(b'\n');
            Ok(())
        })
    }

    /// Like [`put_lines`](Self::put_lines).
    pub(super) fn put_rows(
        &mut self,
        layout: &Layout,
        rows: Column<'_>,
        first: usize,
        size: u64,
    ) -> Result<usize, Failure> {
        match &mut self.body {
            Body::Parquet(file) => file.put(rows, first, size),
            Body::Text(file) => file.put_each(first..rows.len(), size, |index, text| {
                layout.put_text(rows.cell(index), text).map_err(unwritable(self.format))
            }),
        }
    }

    pub(super) fn tail(&mut self) -> Result<Option<(Part, Arc<File>)>, Failure> {
        let Body::Text(file) = &mut self.body else { return Ok(None) };
        let readable = file.readable()?;
        Ok(readable.map(|it| {
            (Part { path: self.path.clone(), size: file.size(), records: self.records }, it)
        }))
    }

    pub(super) fn finish(self, sync: bool) -> Result<Part, Failure> {
        let target = match self.body {
            Body::Text(file) => file.finish(),
            Body::Parquet(file) => file.finish(),
        };
        Ok(Part { path: self.path, size: target?.finish(sync)?, records: self.records })
    }
}
