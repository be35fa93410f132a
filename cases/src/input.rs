//! Turns what a case gives a vertex into records, with the reader that a worker would use.

use crate::file::{Input, Lines, faulty};
use crate::ports::Chunk;
use heddle_data::read::{Manner, Piece, Reader, Request, Sizes};
use heddle_proto::Failure;
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_proto::plan::{Format, InputFormat, InputPlan};
use heddle_storage::Reach;
use std::fs;
use std::path::Path;

const FILE_RECORD_BYTES: usize = 256 << 20;

/// A file is relative to `folder`.
pub(crate) fn read(given: &Input, plan: &InputPlan, folder: &Path) -> Result<Vec<Chunk>, Failure> {
    let lines = match given {
        Input::File(path) => return read_file(&folder.join(path), &plan.format),
        Input::Lines(Lines(lines)) => lines,
    };
    let by_extension = || Format::of_path(&plan.path.as_ref()?.written).0;
    match plan.format.format.or_else(by_extension).unwrap_or_default() {
        Format::Lines if plan.format.expects_rows() => {
            Err(faulty("its input has rows, of a format that only their files' names tell")
                .fix("give the job's input a `format`, or write `{ file = \"PATH\" }` here"))
        }
        Format::Lines => {
            let mut records = BatchBuf::new((Encoding::Unit, Encoding::Bytes));
            lines.iter().for_each(|line| records.push(&[], line.as_bytes()));
            Ok(vec![Chunk { records, times: Vec::new() }])
        }
        Format::Parquet => Err(faulty("its input is Parquet, which cannot be given as lines")
            .fix("write `{ file = \"PATH\" }`")),
        format => {
            let unwritable = |error| faulty(format!("cannot write a scratch file: {error}"));
            let scratch = tempfile::tempdir().map_err(unwritable)?;
            let file = scratch.path().join("input");
            fs::write(&file, lines.join("\n")).map_err(unwritable)?;
            let format =
                InputFormat { format: Some(format), encoding: None, ..plan.format.clone() };
            read_file(&file, &format)
        }
    }
}

fn read_file(path: &Path, format: &InputFormat) -> Result<Vec<Chunk>, Failure> {
    let missing = || faulty(format!("there is no file `{}`", path.display()));
    let real = path.canonicalize().map_err(|_| missing())?;
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let folder = Reach::of_cluster().folder_of(&real.to_string_lossy())?;
    let file = folder.open(&name, "")?.ok_or_else(missing)?;
    let (range, manner, sizes) = (0..file.size(), Manner::default(), Sizes::default());
    let request = Request { file, path: &name, range, format, resume: None, manner, sizes };
    let (mut reader, mut chunks, mut bytes) = (Reader::open(request)?, Vec::new(), 0);
    while let Some(piece) = reader.next(usize::MAX)? {
        let records: BatchBuf = match piece {
            Piece::Records(records) => records.into(),
            Piece::Malformed { failure, .. } => return Err(failure),
        };
        bytes += records.size();
        if bytes > FILE_RECORD_BYTES {
            return Err(faulty(format!("`{name}` has over 256 MiB of records, a case's limit")));
        }
        chunks.push(Chunk { records, times: Vec::new() });
    }
    Ok(chunks)
}
