//! Scratch folders and job output.

use anyhow::{Context, Result};
use std::path::Path;
use std::{fs, io};

/// Removes a folder and all it holds, if it exists.
pub(crate) fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// Leaves `folder` existing and empty.
pub(crate) fn recreate(folder: &Path) -> Result<()> {
    remove(folder)?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Writes a file, and makes the folders above it.
#[cfg(target_os = "linux")]
pub(crate) fn write(file: &Path, text: &str) -> Result<()> {
    (file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text)))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// The text of a job's committed files, in name order.
pub(crate) fn committed_text(folder: &Path) -> Result<String> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.to_string_lossy().starts_with(['_', '.']));
    names.sort();
    names.iter().map(|name| Ok(fs::read_to_string(folder.join(name))?)).collect()
}

/// What a folder holds, if it exists.
#[cfg(target_os = "linux")]
pub(crate) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

/// Every file below a folder, if it exists.
#[cfg(target_os = "linux")]
pub(crate) fn below(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = names(folder).into_iter().map(|name| folder.join(name));
    paths.flat_map(|path| if path.is_dir() { below(&path) } else { vec![path] }).collect()
}
