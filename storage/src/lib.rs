//! Folders and buckets, confined to what a job may reach.
//!
//! A [`Reach`] gives a job a [`Root`] for each input and output, and every path is relative to one.
//! All calls block.

mod bucket;
mod file;
mod folder;
mod reach;
mod reserved;

pub use bucket::{S3Settings, bound_path};
pub use file::{NewFile, Source};
pub use reach::{Cancelled, Reach};
pub use reserved::Reserved;

use heddle_proto::limits::PATH_BYTES;
use heddle_proto::plan::is_hidden;
use heddle_proto::{Code, Failure};
use std::fmt::Display;
use std::io;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    /// Changes when the file does.
    pub version: String,
}

/// A folder, or a prefix in a bucket. Paths below it have `/` between names, and the empty path is
/// the root itself.
#[derive(Clone)]
pub struct Root {
    label: Label,
    place: Arc<dyn Place>,
    is_writable: bool,
}

/// How a root and its failures are named to users.
#[derive(Clone)]
struct Label {
    name: Arc<str>,
    code: Code,
}

/// Every path has passed [`check_relative`]. [`Root`] describes the methods.
trait Place: Send + Sync {
    fn stat_all(&self, paths: &[&str]) -> Result<Vec<Option<Entry>>>;
    fn list(&self, folder: &str, hidden: bool) -> Result<Vec<Entry>>;
    fn open(&self, path: &str, version: &str) -> Result<Option<Source>>;
    fn create(&self, path: &str) -> Result<NewFile>;
    fn write(&self, path: &str, bytes: &[u8]) -> Result<()>;
    fn append(&self, path: &str, bytes: &[u8]) -> Result<()>;
    fn rename_all(&self, moves: &[(String, String)]) -> Result<()>;
    fn remove_all(&self, paths: &[String]) -> Result<()>;

    fn copy(&self, source: &str, target: &str) -> Result<()>;

    fn list_all(&self, folders: &[&str], hidden: bool) -> Result<Vec<Vec<Entry>>> {
        folders.iter().map(|folder| self.list(folder, hidden)).collect()
    }

    // A bucket has no folders of its own, and no change to it is delayed.

    fn make(&self, _folder: &str, _sync: bool) -> Result<usize> {
        Ok(0)
    }

    fn unmake(&self, _count: usize) {}

    fn remove_if_empty(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    fn check_removable(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    fn sync(&self, _path: &str) -> Result<()> {
        Ok(())
    }
}

/// Refuses a path that could name anything but what is below a root.
pub fn check_relative(path: &str) -> std::result::Result<(), String> {
    if path.len() > PATH_BYTES {
        return Err(format!("a path of {} bytes is over the limit of {PATH_BYTES}", path.len()));
    }
    if !path.is_empty() && path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        return Err(format!("the path {path:?} must be relative, with no `.`, `..` or empty name"));
    }
    Ok(())
}

/// The failure that a [`NewFile`] or a [`Source`] passed through [`std::io`], if it is one.
pub fn failure_in(error: &io::Error) -> Option<Failure> {
    error.get_ref()?.downcast_ref().cloned()
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Label {
    fn whole(&self, path: &str) -> String {
        match path {
            "" => self.name.to_string(),
            _ => format!("{}/{path}", self.name.trim_end_matches('/')),
        }
    }

    /// That of a file in this root.
    fn of_file(&self, path: &str) -> Self {
        Self { name: self.whole(path).into(), code: self.code }
    }

    fn cannot(&self, verb: &str, path: &str, cause: impl Display) -> Failure {
        Failure::new(self.code, format!("cannot {verb} {}: {cause}", self.whole(path)))
    }
}

impl Root {
    /// As the job spells it.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The root's name and the path together.
    pub fn whole(&self, path: &str) -> String {
        self.label.whole(path)
    }

    /// The reverse of [`whole`](Self::whole).
    pub fn relative<'a>(&self, whole: &'a str) -> Option<&'a str> {
        let rest = whole.strip_prefix(self.name().trim_end_matches('/'))?;
        rest.strip_prefix('/').or(rest.is_empty().then_some(rest))
    }

    pub fn is_bucket(&self) -> bool {
        heddle_proto::plan::is_url(self.name())
    }

    /// An input's links are followed, within what the job may read. An output's are files.
    pub fn stat(&self, path: &str) -> Result<Option<Entry>> {
        self.stat_all(&[path]).map(|mut found| found.pop().flatten())
    }

    pub fn stat_all(&self, paths: &[&str]) -> Result<Vec<Option<Entry>>> {
        paths.iter().try_for_each(|path| self.reading(path))?;
        self.place.stat_all(paths)
    }

    /// In name order. What cannot be used is listed as empty, and using its path says why.
    pub fn list(&self, folder: &str, hidden: bool) -> Result<Vec<Entry>> {
        self.reading(folder).and_then(|()| self.place.list(folder, hidden))
    }

    /// Like [`list`](Self::list) for each, but in a bucket several at a time.
    pub fn list_all(&self, folders: &[&str], hidden: bool) -> Result<Vec<Vec<Entry>>> {
        folders.iter().try_for_each(|folder| self.reading(folder))?;
        self.place.list_all(folders, hidden)
    }

    /// Gives nothing for a missing file. Unless `version` is empty, the file must still have it.
    pub fn open(&self, path: &str, version: &str) -> Result<Option<Source>> {
        self.reading(path).and_then(|()| self.place.open(path, version))
    }

    /// The file must not exist. The first folder of its path must, and the others are made.
    pub fn create(&self, path: &str) -> Result<NewFile> {
        self.changing(path).and_then(|()| self.place.create(path))
    }

    /// Creates or replaces a file, with any missing folders above it.
    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.changing(path).and_then(|()| self.place.write(path, bytes))
    }

    pub fn append(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.changing(path).and_then(|()| self.place.append(path, bytes))
    }

    /// Moves each source to its target, in any order.
    pub fn rename_all(&self, moves: &[(String, String)]) -> Result<()> {
        moves.iter().flat_map(|(from, to)| [from, to]).try_for_each(|path| self.changing(path))?;
        self.place.rename_all(moves)
    }

    /// For a file that never changes. A bucket does it by itself, for an object of up to 5 GiB.
    pub fn copy(&self, source: &str, target: &str) -> Result<()> {
        self.reading(source).and_then(|()| self.changing(target))?;
        self.place.copy(source, target)
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        self.remove_all(&[path.into()])
    }

    /// Removes files, and folders with all that they hold. A missing one is no error.
    pub fn remove_all(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| self.changing(path))?;
        self.place.remove_all(paths)
    }

    pub fn remove_if_empty(&self, folder: &str) -> Result<()> {
        self.changing(folder).and_then(|()| self.place.remove_if_empty(folder))
    }

    /// Fails as removing this file, or this folder once it is empty, would.
    pub fn check_removable(&self, path: &str) -> Result<()> {
        self.changing(path).and_then(|()| self.place.check_removable(path))
    }

    /// Makes the root and this folder in it. Returns how many of the root and the folders above it
    /// were missing.
    pub fn make(&self, folder: &str, sync: bool) -> Result<usize> {
        self.changing(folder).and_then(|()| self.place.make(folder, sync))
    }

    /// Removes this many of the root and the folders above it, as far as they are empty.
    pub fn unmake(&self, count: usize) {
        if self.is_writable {
            self.place.unmake(count);
        }
    }

    /// Waits until a file's contents, or a folder's names, are on disk. A missing one is no error.
    pub fn sync(&self, path: &str) -> Result<()> {
        self.reading(path).and_then(|()| self.place.sync(path))
    }

    fn reading(&self, path: &str) -> Result<()> {
        check_relative(path).map_err(|problem| Failure::new(Code::NOT_GRANTED, problem).fatal())
    }

    fn changing(&self, path: &str) -> Result<()> {
        let problem = match path {
            _ if !self.is_writable => "an input can only be read".to_owned(),
            "" => format!("{} itself cannot be changed", self.name()),
            _ => return self.reading(path),
        };
        Err(Failure::new(Code::NOT_GRANTED, problem).fatal())
    }
}
