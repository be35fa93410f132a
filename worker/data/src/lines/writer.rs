//! Writes records as lines to a file that exists only once there is something in it.

use super::render::render;
use heddle_proto::batch::{Batch, Column, Encoding, append_span};
use heddle_proto::{Code, Failure};
use heddle_storage::{NewFile, Root};
use std::fs::File;
use std::sync::Arc;

const WRITE_BYTES: usize = 256 << 10;

pub struct LineWriter {
    root: Root,
    path: String,
    file: Option<NewFile>,
    text: Vec<u8>,
    size: u64,
    records: u64,
}

impl LineWriter {
    /// The file's folder must exist, and the file must not.
    pub fn new(root: Root, path: String) -> Self {
        Self { root, path, file: None, text: Vec::new(), size: 0, records: 0 }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Goes on with a file that already holds these many records.
    pub fn resume(self, file: NewFile, records: u64) -> Self {
        Self { size: file.size(), file: Some(file), records, ..self }
    }

    pub fn readable(&self) -> Option<Arc<File>> {
        self.file.as_ref()?.readable()
    }

    /// Counting what is still buffered.
    pub fn size(&self) -> u64 {
        self.size + self.text.len() as u64
    }

    pub fn write(&mut self, records: Batch<'_>) -> Result<(), Failure> {
        self.write_until(records, 0, u64::MAX).map(drop)
    }

    /// Writes records from `first` on until the file reaches `size`. Returns the next one's index.
    pub fn write_until(
        &mut self,
        records: Batch<'_>,
        first: usize,
        size: u64,
    ) -> Result<usize, Failure> {
        let (keys, values) = (records.keys(), records.values());
        let separated = keys.encoding() != Encoding::Unit && values.encoding() != Encoding::Unit;
        let mut index = first;
        while index < records.len() && self.size() < size {
            self.cell(&keys, index)?;
            if separated {
                self.text.push(b'\t');
            }
            self.cell(&values, index)?;
            self.text.push(b'\n');
            if self.text.len() >= WRITE_BYTES {
                self.write_out()?;
            }
            index += 1;
        }
        self.records += (index - first) as u64;
        Ok(index)
    }

    /// Returns the file's size, which is 0 if there were no records and so there is no file.
    pub fn finish(&mut self, sync: bool) -> Result<u64, Failure> {
        self.write_out()?;
        self.file.take().map_or(Ok(0), |file| file.finish(sync))
    }

    #[inline(always)]
    fn cell(&mut self, column: &Column<'_>, index: usize) -> Result<(), Failure> {
        match column.encoding() {
            Encoding::Unit => {}
            Encoding::Bytes => append_span(&mut self.text, column.data(), column.span(index)),
            encoding => render(encoding, column.cell(index), &mut self.text).map_err(|cause| {
                let name = encoding.name();
                let message = format!("cannot write a cell of encoding `{name}` as text: {cause}");
                Failure::new(Code::BROKEN_CONTRACT, message).fatal()
            })?,
        }
        Ok(())
    }

    /// Puts what is buffered in the file.
    pub fn write_out(&mut self) -> Result<(), Failure> {
        if self.text.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.root.create(&self.path)?),
        };
        file.put(&self.text)?;
        self.size += self.text.len() as u64;
        self.text.clear();
        Ok(())
    }
}
