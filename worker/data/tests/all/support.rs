use heddle_data::lines::render;
use heddle_data::read::{Manner, Piece, Position, Reader, Request, Sizes};
use heddle_data::write::{Part, Writer};
use heddle_proto::batch::{Batch, BatchBuf, Encoding};
use heddle_proto::plan::{InputFormat, OutputFormat};
use heddle_proto::{Code, Failure};
use heddle_storage::Reach;
use std::ops::Range;
use std::path::PathBuf;
use tempfile::TempDir;

/// A file, and how it is read.
pub(crate) struct Sample {
    folder: TempDir,
    pub(crate) name: String,
    pub(crate) format: InputFormat,
    pub(crate) sizes: Sizes,
    pub(crate) manner: Manner,
}

/// As a `lines` output would have it, with bytes that are not UTF-8 spelled out.
fn shown(encoding: Encoding, cell: &[u8]) -> String {
    let mut text = Vec::new();
    render(encoding, cell, &mut text).unwrap();
    String::from_utf8(text).unwrap_or_else(|it| it.as_bytes().escape_ascii().to_string())
}

impl Sample {
    pub(crate) fn new(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let (format, sizes, manner) = Default::default();
        let sample =
            Self { folder: TempDir::new().unwrap(), name: name.into(), format, sizes, manner };
        std::fs::create_dir_all(sample.path().parent().unwrap()).unwrap();
        std::fs::write(sample.path(), bytes).unwrap();
        sample
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut InputFormat)) -> Self {
        change(&mut self.format);
        self
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join(&self.name)
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.path()).unwrap()
    }

    pub(crate) fn open(
        &self,
        range: Range<u64>,
        resume: Option<Position>,
    ) -> Result<Reader, Failure> {
        let root = Reach::of_cluster().input(self.folder.path().to_str().unwrap())?;
        let Self { name: path, format, sizes, manner, .. } = self;
        let file = root.open(path, "")?.unwrap();
        Reader::open(Request { file, path, range, format, resume, manner: *manner, sizes: *sizes })
    }

    /// A malformed row is `!`, and then its message from the line on.
    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<String>, Failure> {
        let (mut reader, mut records) = (self.open(range, None)?, Vec::new());
        while let Some(piece) = reader.next(usize::MAX)? {
            records.extend(self.show(piece));
        }
        Ok(records)
    }

    pub(crate) fn show(&self, piece: Piece<'_>) -> Vec<String> {
        match piece {
            Piece::Records(it) => {
                it.values().cells().map(|cell| shown(it.encodings().1, cell)).collect()
            }
            Piece::Malformed { failure, .. } => {
                vec![format!(
                    "!{}",
                    failure.message.split_once(&format!("{}, ", self.name)).unwrap().1
                )]
            }
        }
    }

    #[track_caller]
    pub(crate) fn all(&self) -> Vec<String> {
        self.read(0..u64::MAX).unwrap()
    }

    /// The message and the fix, which must name the file.
    #[track_caller]
    pub(crate) fn refusal(&self) -> String {
        let failure = self.read(0..u64::MAX).unwrap_err();
        assert!(failure.message.contains(&self.name) && failure.fatal, "{failure}");
        failure.to_string()
    }

    /// With a new reader for each record, from the position of the last.
    pub(crate) fn read_by_resuming(&self) -> Vec<String> {
        let (mut records, mut position) = (Vec::new(), None);
        loop {
            let mut reader = self.open(0..u64::MAX, position).unwrap();
            let Some(piece) = reader.next(1).unwrap() else { return records };
            records.extend(self.show(piece));
            position = reader.position();
        }
    }

    /// Whatever the buffers' size, wherever the file is cut in two or three, and wherever reading resumes.
    #[track_caller]
    pub(crate) fn always_gives(mut self, expected: &[impl AsRef<str>]) {
        let expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
        let (text, size) = (self.bytes().escape_ascii().to_string(), self.bytes().len() as u64);
        for buffer_bytes in [1, 2, 3, 7, 4_096] {
            self.sizes.buffer_bytes = buffer_bytes;
            for cut in 0..=size + 1 {
                let parts =
                    [0..cut, cut..cut + 2, cut + 2..u64::MAX].map(|it| self.read(it).unwrap());
                assert_eq!(
                    parts.concat(),
                    expected,
                    "{text} cut at {cut}, buffers of {buffer_bytes}"
                );
            }
            let bytewise = Vec::from_iter((0..size).flat_map(|at| self.read(at..at + 1).unwrap()));
            assert_eq!(bytewise, expected, "{text} cut everywhere, buffers of {buffer_bytes}");
            assert_eq!(
                self.read_by_resuming(),
                expected,
                "{text} resumed, buffers of {buffer_bytes}"
            );
        }
    }

    /// The records as they are, to be written again.
    pub(crate) fn batches(&self) -> Vec<BatchBuf> {
        let (mut reader, mut batches) = (self.open(0..u64::MAX, None).unwrap(), Vec::new());
        while let Some(piece) = reader.next(usize::MAX).unwrap() {
            match piece {
                Piece::Records(records) => batches.push(records.into()),
                Piece::Malformed { failure, .. } => panic!("{failure}"),
            }
        }
        batches
    }
}

/// A folder, and a writer that numbers its files there.
pub(crate) struct Output {
    folder: TempDir,
    pub(crate) writer: Writer,
}

impl Output {
    pub(crate) fn new(format: &OutputFormat, size: Option<u64>) -> Self {
        let (folder, extension, mut count) = (TempDir::new().unwrap(), format.extension(), 0);
        std::fs::create_dir(folder.path().join("out")).unwrap();
        let root =
            Reach::of_cluster().output(folder.path().to_str().unwrap(), Code::OUTPUT).unwrap();
        let namer = move |partition: &str| {
            count += 1;
            format!("out/{partition}{count}.{extension}")
        };
        Self { writer: Writer::new(root, format, size, false, Box::new(namer)), folder }
    }

    pub(crate) fn write<'a>(
        mut self,
        batches: impl IntoIterator<Item = Batch<'a>>,
    ) -> Result<Vec<Sample>, Failure> {
        batches.into_iter().try_for_each(|records| self.writer.write(records))?;
        self.writer.close_all()?;
        let sample = |Part { path, size, .. }| {
            let bytes = std::fs::read(self.folder.path().join(&path)).unwrap();
            assert_eq!(bytes.len() as u64, size);
            Sample::new(&path, bytes)
        };
        Ok(self.writer.take_closed().into_iter().map(sample).collect())
    }
}

/// The files that a sample's records make.
pub(crate) fn convert(sample: &Sample, format: &OutputFormat) -> Result<Vec<Sample>, Failure> {
    Output::new(format, None).write(sample.batches().iter().map(BatchBuf::view))
}
