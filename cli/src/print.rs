//! Copies a committed output to stdout, for an output of `-`.

use crate::error::{Error, Result};
use crate::job::unreadable;
use crate::terminal::{escape_lines, stdout_error};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};

const READ_BYTES: usize = 256 << 10;

/// Writes the committed files in name order. A pipe or file gets their exact bytes.
/// With `remove`, each is then deleted, so that a later call writes only what is new.
pub(crate) fn committed(folder: &Path, remove: bool) -> Result {
    let mut stdout = io::stdout().lock();
    let escaping = stdout.is_terminal();
    let mut pending = Vec::from_iter(folder.exists().then(|| folder.to_owned()));
    while let Some(path) = pending.pop() {
        let failed = |error| Error::from(unreadable(&path, &error));
        if path.is_dir() {
            pending.extend(visible_entries(&path).map_err(failed)?.into_iter().rev());
            continue;
        }
        let mut file = BufReader::with_capacity(READ_BYTES, File::open(&path).map_err(failed)?);
        while let Some(piece) = next_piece(&mut file, escaping).map_err(failed)? {
            stdout.write_all(&piece).map_err(stdout_error)?;
        }
        if remove {
            fs::remove_file(&path).map_err(failed)?;
        }
    }
    stdout.flush().map_err(stdout_error)
}

fn next_piece(file: &mut impl BufRead, escaping: bool) -> io::Result<Option<Vec<u8>>> {
    let mut piece = file.fill_buf()?.to_vec();
    file.consume(piece.len());
    if escaping {
        // Whole lines, so that no character is cut in two.
        file.read_until(b'\n', &mut piece)?;
        piece = escape_lines(&String::from_utf8_lossy(&piece)).into_bytes();
    }
    Ok(Some(piece).filter(|piece| !piece.is_empty()))
}

fn visible_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !matches!(entry.file_name().as_encoded_bytes(), [b'_' | b'.', ..]) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
