//! Writes records as lines to a file that exists only once there is something in it.

use super::render::render;
use heddle_proto::batch::{Batch, Column, Encoding, append_span};
use heddle_proto::{Code, Failure};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

const WRITE_BYTES: usize = 256 << 10;

pub struct LineWriter {
    path: PathBuf,
    file: Option<File>,
    text: Vec<u8>,
    size: u64,
    records: u64,
}

impl LineWriter {
    /// The file's folder must exist, and the file must not.
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, text: Vec::new(), size: 0, records: 0 }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Goes on with a file that already holds these many bytes and records.
    pub fn resume(path: PathBuf, file: File, size: u64, records: u64) -> Self {
        Self { path, file: Some(file), text: Vec::new(), size, records }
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

    /// Puts what is buffered in the file.
    pub fn write_out(&mut self) -> Result<(), Failure> {
        self.flush().map_err(|error| self.unwritable(&error))
    }

    /// Returns the file's size, which is 0 if there were no records and so there is no file.
    pub fn finish(&mut self, sync: bool) -> Result<u64, Failure> {
        let finished = self.flush().and_then(|()| match self.file.take() {
            Some(file) if sync => file.sync_data(),
            _ => Ok(()),
        });
        finished.map(|()| self.size).map_err(|error| self.unwritable(&error))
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

    fn flush(&mut self) -> io::Result<()> {
        if self.text.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create_new(&self.path)?),
        };
        file.write_all(&self.text)?;
        self.size += self.text.len() as u64;
        self.text.clear();
        Ok(())
    }

    pub fn unwritable(&self, error: &io::Error) -> Failure {
        Failure::new(Code::OUTPUT, format!("cannot write the output: {error}"))
            .within(format!("writing {}", self.path.display()))
            .fix("every worker needs to write the output at the same path, with room to spare")
    }
}
