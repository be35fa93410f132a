//! The text of a job file.

use crate::error::{Error, Excerpt, NOWHERE, Problem, quoted};
use crate::paths;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Source {
    /// The path as the user gave it.
    shown: String,
    /// Absolute, with links above the file followed.
    pub(crate) path: PathBuf,
    pub(crate) folder: PathBuf,
    pub(crate) text: String,
}

impl Source {
    pub(crate) fn read(given: &Path, caller: &Path) -> Result<Self, Error> {
        let given = if caller.join(given).is_dir() { &given.join("job.toml") } else { given };
        let shown = given.display().to_string();
        let path = caller.join(given);
        let refuse = |cause: &str| {
            Problem::new(NOWHERE, format!("cannot read the job file {}: {cause}", quoted(&shown)))
        };

        let bytes = read_start(&path).map_err(|error| {
            refuse(&paths::cause(&error)).help(paths::advice_for_missing(&path)).shown_at(None)
        })?;
        if bytes.len() as u64 > MOST_BYTES {
            let help = "put large tables in side files, listed under `files`";
            return Err(refuse("it is over 1 MiB").help(help).shown_at(None));
        }
        let text = decode(&bytes)
            .map_err(|cause| refuse(&cause).help("save it as UTF-8 text").shown_at(None))?;

        let folder = paths::real(path.parent().unwrap_or(caller));
        let path = folder.join(path.file_name().unwrap_or_default());
        Ok(Self { shown, path, folder, text })
    }

    pub(crate) fn locate(&self, problem: Problem) -> Error {
        if problem.span == NOWHERE {
            return problem.shown_at(None);
        }
        let text = self.text.trim_end();
        let start = text.floor_char_boundary(problem.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let within_line = |offset: usize| line.floor_char_boundary(offset.max(start) - line_start);
        let excerpt = Excerpt {
            path: self.shown.clone(),
            number: 1 + text[..line_start].matches('\n').count(),
            line: line.to_owned(),
            marked: within_line(start)..within_line(problem.span.end),
        };
        problem.shown_at(Some(excerpt))
    }
}

/// Reads just enough to tell that a file is too long, so that an endless one is no trouble.
fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err("it is saved as UTF-16".into());
    }
    match str::from_utf8(bytes) {
        // Multi-line strings then mean the same wherever the file was saved.
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Err(format!("line {line} is not valid UTF-8"))
        }
    }
}
