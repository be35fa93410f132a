//! Rows as Parquet, with a schema that is worked out from them.

mod arrays;
mod kind;

use super::unwritable;
use crate::rows::Problem;
use crate::rows::names::Names;
use arrow_schema::{DataType, Fields, Schema};
use heddle_proto::batch::Column;
use heddle_proto::plan::{ColumnType, Compression, Format};
use heddle_proto::{Code, Failure};
use heddle_storage::{NewFile, failure_in};
use kind::Kind;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use std::sync::Arc;

/// How many are turned into columns at a time.
const ROWS: usize = 1_024;

pub(super) struct Inferred {
    row: Kind,
    columns: usize,
    stated: Vec<(String, ColumnType)>,
    /// Rises when `row` changes.
    pub(super) version: usize,
}

pub(super) struct ParquetFile {
    writer: ArrowWriter<NewFile>,
    fields: Fields,
}

fn failed(error: ParquetError) -> Failure {
    let passed_on = match &error {
        ParquetError::External(cause) => cause.downcast_ref().and_then(failure_in),
        _ => None,
    };
    passed_on
        .unwrap_or_else(|| Failure::new(Code::OUTPUT, format!("cannot write Parquet: {error}")))
}

impl Inferred {
    pub(super) fn new(stated: &[(String, ColumnType)]) -> Self {
        let row = Kind::Struct(Names::default(), Vec::new());
        Self { row, columns: 0, stated: stated.into(), version: 0 }
    }

    pub(super) fn observe(&mut self, partitions: &[Column<'_>]) -> Result<(), Problem> {
        loop {
            let before = self.row.clone();
            for mut row in partitions.iter().copied().flat_map(Column::cells) {
                self.row.observe(&mut row, 0, &mut self.columns)?;
            }
            if self.row == before {
                return Ok(());
            } else if self.version == 0 {
                self.apply_stated();
            }
            self.version += 1;
        }
    }

    /// The values have these types already, but may all be null, and do not show their precision.
    fn apply_stated(&mut self) {
        let Kind::Struct(names, kinds) = &mut self.row else { return };
        for (name, stated) in &self.stated {
            names.find(name.as_bytes(), &mut 0).inspect(|&at| kinds[at] = (*stated).into());
        }
    }
}

impl ParquetFile {
    pub(super) fn new(
        target: NewFile,
        inferred: &Inferred,
        compression: Option<Compression>,
    ) -> Result<Self, Failure> {
        let DataType::Struct(fields) = inferred.row.data_type() else {
            return Err(unwritable(Format::Parquet)(
                "it has no columns, or only those of `partition_by`".into(),
            ));
        };
        let codec = match compression {
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
            Some(Compression::Snappy) | None => Codec::SNAPPY,
        };
        let properties = WriterProperties::builder().set_compression(codec).build();
        let writer =
            ArrowWriter::try_new(target, Arc::new(Schema::new(fields.clone())), Some(properties));
        Ok(Self { writer: writer.map_err(failed)?, fields })
    }

    pub(super) fn size(&self) -> u64 {
        (self.writer.bytes_written() + self.writer.in_progress_size()) as u64
    }

    /// Writes one row group, from `first` on until the file has `size`. Returns the next row's index.
    pub(super) fn put(
        &mut self,
        rows: Column<'_>,
        first: usize,
        size: u64,
    ) -> Result<usize, Failure> {
        let mut next = first;
        while next < rows.len() && (next == first || self.size() < size) {
            let cells = Vec::from_iter((next..rows.len()).take(ROWS).map(|index| rows.cell(index)));
            let columns =
                arrays::of_struct(&self.fields, &cells).map_err(unwritable(Format::Parquet))?;
            self.writer.write(&columns.into()).map_err(failed)?;
            next += cells.len();
        }
        self.writer.flush().map(|()| next).map_err(failed)
    }

    pub(super) fn finish(self) -> Result<NewFile, Failure> {
        self.writer.into_inner().map_err(failed)
    }
}
