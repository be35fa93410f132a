//! Reads the records that start within a range of a file's bytes, in any format.

mod csv;
mod decode;
mod growing;
mod json;
mod lines;
mod parquet;
mod sniff;
mod text;
mod window;

pub use growing::Fingerprint;

use crate::BATCH_BYTES;
use crate::rows::folders;
use crate::rows::shape::Shape;
use decode::Head;
use heddle_proto::batch::{Batch, BatchBuf, Encoding};
use heddle_proto::evidence::Place;
use heddle_proto::plan::{Format, InputFormat};
use heddle_proto::{Code, Failure, limits};
use heddle_storage::Source;
use parquet::ParquetReader;
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::ops::Range;
use text::TextReader;

/// What to read, and how.
pub struct Request<'a> {
    pub file: Source,
    /// From the input's root. Its folders may give columns.
    pub path: &'a str,
    pub range: Range<u64>,
    pub format: &'a InputFormat,
    /// Where an earlier reader of this range had got to.
    pub resume: Option<Position>,
    pub manner: Manner,
    pub sizes: Sizes,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// It fails at the end if the file has changed meanwhile.
    pub is_checked: bool,
    /// It reads on past the range. Once it gives nothing, only a new reader sees more.
    pub is_followed: bool,
    /// The caller goes on after a malformed row, so finding its line is not worth much reading.
    pub is_tolerant: bool,
}

/// Small ones put a seam in every place.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub buffer_bytes: usize,
    /// The longest row of CSV, and so how far back a split of a file without quotes must look.
    pub csv_row_bytes: usize,
}

/// Checkpoints store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Of the next record: a byte of the text once it is decoded, or a row of Parquet.
    offset: u64,
    read: Fingerprint,
}

pub enum Piece<'a> {
    Records(Batch<'a>),
    /// A row that cannot be read. The reader can go on after it.
    Malformed {
        failure: Failure,
        text: Vec<u8>,
    },
}

pub struct Reader {
    file: Source,
    is_checked: bool,
    kind: Kind,
}

enum Kind {
    Text(Box<TextReader>),
    Parquet(Box<ParquetReader>),
    Whole {
        record: BatchBuf,
        is_read: bool,
    },
    /// No record starts in the range.
    Nothing,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { buffer_bytes: BATCH_BYTES, csv_row_bytes: 16 << 20 }
    }
}

/// `problem` follows the file's name.
fn unfit(file: &Source, problem: impl std::fmt::Display) -> Failure {
    Failure::new(Code::INPUT, format!("{} {problem}", file.name())).fatal()
}

fn lacking(file: &Source) -> impl Fn(String) -> Failure {
    move |problem| {
        unfit(file, problem).fix("check the name, or set `fill_missing = true` to read it as null")
    }
}

impl Reader {
    pub fn open(request: Request<'_>) -> Result<Self, Failure> {
        let file = request.file.clone();
        let kind = match request.range.is_empty() || file.size() == 0 && !request.manner.is_followed
        {
            true => Kind::Nothing,
            false => Kind::open(&request)?,
        };
        let reader = Self { file, is_checked: request.manner.is_checked, kind };
        Ok(Self { is_checked: reader.is_checked && !reader.may_grow(), ..reader })
    }

    /// Gives at most `most` records, or nothing at the end.
    pub fn next(&mut self, most: usize) -> Result<Option<Piece<'_>>, Failure> {
        let piece = match &mut self.kind {
            Kind::Text(reader) => reader.next(most),
            Kind::Parquet(reader) => reader.next(most),
            Kind::Whole { record, is_read } if most > 0 => {
                Ok((!std::mem::replace(is_read, true)).then(|| Piece::Records(record.view())))
            }
            Kind::Whole { .. } | Kind::Nothing => Ok(None),
        };
        // A change would explain whatever else went wrong.
        if self.is_checked && !matches!(piece, Ok(Some(Piece::Records(_)))) {
            self.file.check_unchanged()?;
        }
        piece
    }

    /// After all that has been given. There is none until a followed file has a start to go by.
    pub fn position(&self) -> Option<Position> {
        let at = |offset| Some(Position { offset, ..Position::default() });
        match &self.kind {
            Kind::Text(reader) => Some(reader.position()).filter(|it| it.offset > 0),
            Kind::Parquet(reader) => at(reader.row()),
            Kind::Whole { is_read, .. } => at((*is_read).into()),
            Kind::Nothing => None,
        }
    }

    /// Of a record of the last piece. A line far into the file is numbered only if that `is_vital`.
    pub fn place(&mut self, index: usize, is_vital: bool) -> Place {
        let place = match &mut self.kind {
            Kind::Text(reader) => reader.place(index, is_vital),
            Kind::Parquet(reader) => {
                Place { row: Some(reader.number_of(index)), ..Place::default() }
            }
            Kind::Whole { .. } | Kind::Nothing => Place::default(),
        };
        Place { file: self.file.name().into(), ..place }
    }

    /// About which byte of the file it has got to.
    pub fn progress(&self) -> u64 {
        match &self.kind {
            Kind::Text(reader) => reader.progress(),
            Kind::Parquet(reader) => reader.progress(),
            Kind::Whole { is_read: true, .. } => self.file.size(),
            Kind::Whole { .. } | Kind::Nothing => 0,
        }
    }

    /// Whether more may be added to a followed file. Only plain text on a file system can grow.
    pub fn may_grow(&self) -> bool {
        match &self.kind {
            Kind::Text(reader) => reader.may_grow(),
            Kind::Nothing => true,
            Kind::Parquet(_) | Kind::Whole { .. } => false,
        }
    }

    /// For the job's log. There may be more after each piece, and after the end.
    pub fn take_note(&mut self) -> Option<String> {
        if let Kind::Text(reader) = &mut self.kind { reader.take_note() } else { None }
    }
}

impl Kind {
    fn open(request: &Request<'_>) -> Result<Self, Failure> {
        let Request { file, range, format: options, .. } = request;
        let (named, compression) = Format::of_path(file.name());
        let stated = options.format.or(named);
        if range.start == 0 && request.resume.is_none() && stated != Some(Format::Parquet) {
            file.expect(range.clone());
        }
        let head = Head::read(file)?;
        let format =
            stated.unwrap_or(if head.is_parquet() { Format::Parquet } else { Format::Lines });
        if options.format.is_none() && !format.has_rows() && options.expects_rows() {
            return Err(unfit(file, "has no extension that names a format with columns")
                .fix("give the input a `format`, such as \"csv\""));
        }
        let shape = || Shape::new(&options.columns, folders::columns_of(request.path));
        Ok(match format {
            Format::Parquet => Self::Parquet(Box::new(ParquetReader::open(request, shape())?)),
            Format::Whole if range.start > 0 => Self::Nothing,
            Format::Whole => {
                let bytes = match compression {
                    Some(_) => head.unpacked(file)?.0,
                    None => Box::new(decode::Sequence::new(file.clone())),
                };
                let is_read = request.resume.is_some_and(|position| position.offset > 0);
                Self::Whole { record: whole(file, bytes)?, is_read }
            }
            _ => {
                let shape = format.has_rows().then(shape).flatten();
                let reader = TextReader::open(request, format, &head, shape)?;
                reader.map_or(Self::Nothing, |reader| Self::Text(Box::new(reader)))
            }
        })
    }
}

fn whole(file: &Source, from: impl Read) -> Result<BatchBuf, Failure> {
    let (most, mut bytes) = (limits::RECORD_BYTES.saturating_sub(file.name().len()), Vec::new());
    if file.size() <= most as u64 {
        from.take(most as u64 + 1).read_to_end(&mut bytes).map_err(decode::damaged(file))?;
    }
    if file.size().max(bytes.len() as u64) > most as u64 {
        return Err(unfit(file, "is over the limit of 64 MiB for one record")
            .fix("read it in a format that divides it"));
    }
    let mut record = BatchBuf::new((Encoding::Bytes, Encoding::Bytes));
    record.push(file.name().as_bytes(), &bytes);
    Ok(record)
}
