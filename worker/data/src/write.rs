//! Writes one task's records for one output: in its format, by partition, in files of its size.

mod csv;
mod file;
mod layout;
mod parquet;
mod record;
mod text;

use crate::rows::Problem;
use crate::rows::shape::Shape;
use file::OpenFile;
use heddle_proto::batch::{Batch, Column, ColumnBuf, Encoding};
use heddle_proto::plan::{Format, OutputFormat};
use heddle_proto::{Code, Failure, limits};
use heddle_storage::{NewFile, Root};
use layout::Layout;
use record::Splitter;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

/// Rows wait until they are this many, so that interleaved partitions make few files. It is also the
/// size of a row group.
const HELD_BYTES: usize = 32 << 20;
/// The rows of CSV that decide its header.
const HEADER_BYTES: usize = 4 << 20;
const OPEN_FILES: usize = 64;
/// Each holds its parts in memory.
const OPEN_UPLOADS: usize = 8;
/// With this many uncommitted files, those that are open grow beyond their size.
const ROLLED_FILES: usize = 10_000;

/// Gives a new file's path from its folder, which is empty or ends with `/`.
pub type Namer = Box<dyn FnMut(&str) -> String + Send>;

/// A file that has been closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub path: String,
    pub size: u64,
    pub records: u64,
}

/// A file exists only once there is something in it.
pub struct Writer {
    files: Files,
    shape: Option<Shape>,
    splitter: Splitter,
    /// By folder.
    partitions: BTreeMap<String, Partition>,
    held_bytes: usize,
    /// Counts the times that rows were put in a file.
    clock: u64,
}

/// What the files of all partitions have in common.
struct Files {
    root: Root,
    format: OutputFormat,
    namer: Namer,
    size: Option<u64>,
    sync: bool,
    /// It only widens, and a file that has an older one is closed.
    layout: Layout,
    closed: Vec<Part>,
    /// Those that have been made and not released.
    count: usize,
}

struct Partition {
    /// Rows, or for the format `lines` their text.
    held: ColumnBuf,
    file: Option<OpenFile>,
    written_at: u64,
}

fn unwritable(format: Format) -> impl Fn(Problem) -> Failure {
    move |problem| {
        let message = format!("cannot write a record as {}: {problem}", format.name());
        match format {
            Format::Lines => Failure::new(Code::BROKEN_CONTRACT, message).fatal(),
            _ => Failure::new(Code::UNWRITABLE_ROW, message)
                .fix("check the output's `columns` and `schema` against what the plugin emits")
                .fatal(),
        }
    }
}

impl Writer {
    /// A file is closed once it has `size` bytes, and with `sync` is then on disk.
    pub fn new(
        root: Root,
        format: &OutputFormat,
        size: Option<u64>,
        sync: bool,
        namer: Namer,
    ) -> Self {
        // The columns of the folders must still be there once the others have been picked.
        let mut columns = format.columns.clone();
        if !columns.wanted.is_empty() {
            columns.wanted.extend(format.partition_by.iter().cloned());
        }
        Self {
            shape: Shape::new(&columns, Vec::new()),
            splitter: Splitter::new(&format.partition_by),
            files: Files {
                root,
                format: format.clone(),
                namer,
                size,
                sync,
                layout: Layout::new(format),
                closed: Vec::new(),
                count: 0,
            },
            partitions: BTreeMap::new(),
            held_bytes: 0,
            clock: 0,
        }
    }

    pub fn root(&self) -> &Root {
        &self.files.root
    }

    pub fn write(&mut self, records: Batch<'_>) -> Result<(), Failure> {
        let (format, is_flat) = (self.files.format.format, self.splitter.is_idle());
        if is_flat && format == Format::Lines {
            let file = &mut partition(&mut self.partitions, "")?.file;
            return self.files.fill(file, "", records.len(), |file, _, first, size| {
                file.put_lines(records, first, size)
            });
        }
        let (mut row, mut shaped, mut kept, mut folder) = Default::default();
        for index in 0..records.len() {
            let cell =
                self.prepare(records, index, [&mut row, &mut shaped, &mut kept], &mut folder);
            let cell = cell.map_err(unwritable(format))?;
            let held = &mut partition(&mut self.partitions, &folder)?.held;
            let before = held.size();
            held.push(cell);
            self.held_bytes += held.size() - before;
            while self.held_bytes >= HELD_BYTES {
                let largest = self.partitions.iter().max_by_key(|(_, it)| it.held.size());
                self.flush(&largest.map(|(folder, _)| folder.clone()).unwrap_or_default())?;
            }
        }
        let is_due = format == Format::JsonLines
            || (format.is_separated() && self.held_bytes >= HEADER_BYTES);
        if is_flat && is_due { self.flush("") } else { Ok(()) }
    }

    /// Gives what is to be held of a record, and sets the folder that it goes to.
    fn prepare<'a>(
        &mut self,
        records: Batch<'a>,
        index: usize,
        [made, shaped, kept]: [&'a mut Vec<u8>; 3],
        folder: &mut String,
    ) -> Result<&'a [u8], Problem> {
        let mut row = record::as_row(records, index, made)?;
        if let Some(shape) = &mut self.shape {
            shaped.clear();
            shape.apply(row, shaped)?;
            row = shaped;
        }
        if self.splitter.is_idle() {
            return Ok(row);
        }
        self.splitter.split(row, folder, kept)?;
        if self.files.format.format == Format::Lines {
            kept.clear();
            // The key is left out if its folder says it.
            let keys = if self.splitter.takes(b"key") {
                Column::unit(records.len())
            } else {
                records.keys()
            };
            crate::lines::put_record(&keys, &records.values(), index, kept)?;
        }
        Ok(kept)
    }

    fn flush(&mut self, folder: &str) -> Result<(), Failure> {
        self.make_room(folder)?;
        let Some(Partition { held, file, written_at }) = self.partitions.get_mut(folder) else {
            return Ok(());
        };
        self.held_bytes -= held.size();
        self.clock += 1;
        *written_at = self.clock;
        let rows = held.view();
        self.files.layout.observe(&[rows]).map_err(unwritable(self.files.format.format))?;
        self.files.put(file, folder, rows)?;
        // A partition that may get no more rows keeps no memory.
        if folder.is_empty() {
            held.clear()
        } else {
            *held = ColumnBuf::new(Encoding::Bytes)
        }
        Ok(())
    }

    /// Closes the file that was written to longest ago, if no further one may be open.
    fn make_room(&mut self, folder: &str) -> Result<(), Failure> {
        if self.partitions.get(folder).is_none_or(|it| it.file.is_some()) {
            return Ok(());
        }
        let most = if self.files.root.is_bucket() { OPEN_UPLOADS } else { OPEN_FILES };
        let open = self.partitions.values_mut().filter(|it| it.file.is_some());
        match Vec::from_iter(open) {
            open if open.len() < most => Ok(()),
            open => open
                .into_iter()
                .min_by_key(|it| it.written_at)
                .map_or(Ok(()), |it| self.files.close(&mut it.file)),
        }
    }

    /// Whether it has records that are in no closed file.
    pub fn is_open(&self) -> bool {
        self.partitions.values().any(|it| it.file.is_some() || !it.held.is_empty())
    }

    pub fn close_all(&mut self) -> Result<(), Failure> {
        // All rows count toward the layout before any file is begun with it.
        let rows = Vec::from_iter(self.partitions.values().map(|it| it.held.view()));
        self.files.layout.observe(&rows).map_err(unwritable(self.files.format.format))?;
        while let Some((folder, Partition { held, mut file, .. })) = self.partitions.pop_first() {
            self.files.put(&mut file, &folder, held.view())?;
            self.files.close(&mut file)?;
        }
        self.held_bytes = 0;
        Ok(())
    }

    pub fn take_closed(&mut self) -> Vec<Part> {
        std::mem::take(&mut self.files.closed)
    }

    /// Says that this many files have been committed.
    pub fn release(&mut self, files: usize) {
        self.files.count = self.files.count.saturating_sub(files);
    }

    /// The open file as far as it has got, of an output that [can stay open].
    ///
    /// [can stay open]: heddle_proto::plan::OutputPlan::can_stay_open
    pub fn tail(&mut self) -> Result<Option<(Part, Arc<File>)>, Failure> {
        let file = self.partitions.get_mut("").and_then(|partition| partition.file.as_mut());
        file.map_or(Ok(None), OpenFile::tail)
    }

    /// Goes on with a [`tail`](Self::tail) of so many records, whose bytes `fill` writes.
    pub fn adopt(
        &mut self,
        records: u64,
        fill: impl FnOnce(&mut NewFile) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.close_all()?;
        let (path, mut target) = self.files.create("")?;
        fill(&mut target)?;
        let mut file = OpenFile::new(path, target, &self.files.format, &self.files.layout)?;
        file.records = records;
        partition(&mut self.partitions, "")?.file = Some(file);
        Ok(())
    }

    /// The paths of all files that have not been taken, finished or not.
    pub fn abandon(&mut self) -> Vec<String> {
        let open = std::mem::take(&mut self.partitions).into_values().filter_map(|it| it.file);
        open.map(|file| file.path).chain(self.take_closed().into_iter().map(|it| it.path)).collect()
    }
}

fn too_many_files() -> Failure {
    let message = format!("a task would write over {} files for one output", limits::STAGED_FILES);
    Failure::new(Code::LIMIT, message)
        .fix("partition by a column with fewer values, or send each value to one task with a `hash` edge")
        .fatal()
}

fn partition<'a>(
    all: &'a mut BTreeMap<String, Partition>,
    folder: &str,
) -> Result<&'a mut Partition, Failure> {
    if !all.contains_key(folder) && all.len() < limits::STAGED_FILES {
        let held = ColumnBuf::new(Encoding::Bytes);
        all.insert(folder.into(), Partition { held, file: None, written_at: 0 });
    }
    all.get_mut(folder).ok_or_else(too_many_files)
}

impl Files {
    fn create(&mut self, folder: &str) -> Result<(String, NewFile), Failure> {
        if self.count >= limits::STAGED_FILES {
            return Err(too_many_files());
        }
        self.count += 1;
        let path = (self.namer)(folder);
        self.root.create(&path).map(|target| (path, target))
    }

    /// For rows that the layout has observed.
    fn put(
        &mut self,
        file: &mut Option<OpenFile>,
        folder: &str,
        rows: Column<'_>,
    ) -> Result<(), Failure> {
        if !rows.is_empty() && file.as_ref().is_some_and(|it| it.version != self.layout.version()) {
            self.close(file)?;
        }
        self.fill(file, folder, rows.len(), |file, layout, first, size| {
            file.put_rows(layout, rows, first, size)
        })
    }

    /// `put` writes from a record on until its file has a size, and returns the next record's index.
    fn fill(
        &mut self,
        file: &mut Option<OpenFile>,
        folder: &str,
        records: usize,
        put: impl Fn(&mut OpenFile, &Layout, usize, u64) -> Result<usize, Failure>,
    ) -> Result<(), Failure> {
        let mut next = 0;
        while next < records {
            let open = match file {
                Some(open) => open,
                None => {
                    let (path, target) = self.create(folder)?;
                    file.insert(OpenFile::new(path, target, &self.format, &self.layout)?)
                }
            };
            let size = self.size.filter(|_| self.count <= ROLLED_FILES).unwrap_or(u64::MAX);
            let first = next;
            next = put(open, &self.layout, first, size)?;
            open.records += (next - first) as u64;
            if open.size() >= size || next < records {
                self.close(file)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, file: &mut Option<OpenFile>) -> Result<(), Failure> {
        self.closed.extend(file.take().map(|file| file.finish(self.sync)).transpose()?);
        Ok(())
    }
}
