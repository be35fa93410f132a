//! The files of the input or output being served.

use crate::host::storage;
use crate::services::{into_text, read_range};
use crate::{Context, Error, Result, bail};

/// How many folders deep [`Storage::walk`] goes.
const MAX_DEPTH: usize = 64;

/// The files below an input's or output's root, and no others. An initializer can only read.
///
/// Paths are relative to the root, with `/` between names; the empty path is the root itself.
/// A name is hidden if it starts with `.`, or with `_` and has no `=`. Every error names the path and
/// the cause.
#[derive(Debug)]
pub struct Storage(pub(crate) ());

/// A file or folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    path: String,
    is_folder: bool,
    size: u64,
    pub(crate) version: String,
}

impl Entry {
    fn new(path: String, entry: crate::host::Entry) -> Self {
        Self { path, is_folder: entry.is_folder, size: entry.size, version: entry.version }
    }

    /// Its path from the root.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The last name of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Its size in bytes; 0 for a folder.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Storage {
    /// Describes what is at `path`, if anything is.
    pub fn stat(&self, path: &str) -> Result<Option<Entry>> {
        Ok(storage::stat(path).map_err(Error::new)?.map(|entry| Entry::new(path.into(), entry)))
    }

    /// Whether anything is at `path`.
    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.stat(path)?.is_some())
    }

    /// What a folder holds, in name order, without hidden names. A missing folder holds nothing.
    ///
    /// In an input, a broken link or a file whose name is not UTF-8 is listed with size 0, and
    /// [`stat`](Self::stat) on it gives the cause as an error.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        list(folder, false)
    }

    /// Like [`list`](Self::list), with hidden names.
    pub fn list_all(&self, folder: &str) -> Result<Vec<Entry>> {
        list(folder, true)
    }

    /// Every file and folder below `folder`, up to 64 deep, without hidden names or what is below
    /// them. They are in name order, each folder before what it holds.
    pub fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        let mut open = vec![self.list(folder)?.into_iter()];
        while let Some(entries) = open.last_mut() {
            let Some(entry) = entries.next() else {
                open.pop();
                continue;
            };
            if entry.is_folder {
                if open.len() > MAX_DEPTH {
                    bail!(
                        "`{}` is over {MAX_DEPTH} folders deep; is a link in a loop?",
                        entry.path
                    );
                }
                open.push(self.list(&entry.path)?.into_iter());
            }
            found.push(entry);
        }
        Ok(found)
    }

    /// Reads a whole file.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.read_range(path, 0..u64::MAX)
    }

    /// Reads a whole file as UTF-8, without a byte order mark.
    pub fn read_text(&self, path: &str) -> Result<String> {
        into_text(self.read(path)?, path)
    }

    /// Reads as much of `range` as the file has.
    pub fn read_range(&self, path: &str, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        let file = self.stat(path)?.filter(|entry| !entry.is_folder);
        let size = file.context(format_args!("there is no file `{path}`"))?.size;
        read_range(range.start..range.end.min(size), |offset, len| storage::read(path, offset, len))
    }

    /// Creates or replaces a file, and any folders above it. Readers may see it half written: to
    /// avoid that, write it in the staging folder and [`rename`](Self::rename) it.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result {
        storage::write(path, bytes.as_ref()).map_err(Error::new)
    }

    /// Adds to the end of a file that [`write`](Self::write) made.
    pub fn append(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result {
        storage::append(path, bytes.as_ref()).map_err(Error::new)
    }

    /// Moves a file in one step, replacing what is at `target` and making folders as needed.
    pub fn rename(&self, source: &str, target: &str) -> Result {
        storage::rename(source, target).map_err(Error::new)
    }

    /// Removes a file, or a folder with all that it holds. A missing path is no error.
    pub fn remove(&self, path: &str) -> Result {
        storage::remove(path).map_err(Error::new)
    }

    /// Removes a folder if it holds nothing.
    pub fn remove_if_empty(&self, folder: &str) -> Result {
        storage::remove_if_empty(folder).map_err(Error::new)
    }

    /// Fails as removing this file, or this folder once it is empty, would. It changes nothing.
    pub fn check_removable(&self, path: &str) -> Result {
        storage::check_removable(path).map_err(Error::new)
    }

    /// Waits until every change so far is on disk, so that no later one can overtake it.
    pub fn sync(&self) -> Result {
        storage::sync().map_err(Error::new)
    }
}

fn list(folder: &str, hidden: bool) -> Result<Vec<Entry>> {
    let slash = if folder.is_empty() { "" } else { "/" };
    let entries = storage::list_folder(folder, hidden).map_err(Error::new)?.into_iter();
    Ok(entries.map(|entry| Entry::new(format!("{folder}{slash}{}", entry.name), entry)).collect())
}
