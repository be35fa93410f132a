//! What the vault does to files, in a folder or in a bucket. Everything here blocks.

use heddle_proto::plan::is_url;
use heddle_proto::{Code, Failure};
use heddle_storage::{Reach, Root};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

pub(super) fn is_in_bucket(path: &Path) -> bool {
    path.to_str().is_some_and(is_url)
}

fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Failure + 'a {
    move |cause| Failure::new(Code::STORE, format!("cannot {verb} {}: {cause}", path.display()))
}

fn open(folder: &Path) -> Result<Root, Failure> {
    Reach::of_cluster().output(&folder.to_string_lossy(), Code::STORE)
}

/// The folder that holds a path, and its last name.
fn parted(path: &Path) -> Result<(Root, String), Failure> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((open(path.parent().unwrap_or(path))?, name))
}

pub(super) fn sync(path: &Path) -> Result<(), Failure> {
    if is_in_bucket(path) {
        return Ok(());
    }
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("sync", path))
}

pub(super) fn remove(path: &Path) -> Result<(), Failure> {
    parted(path).and_then(|(folder, name)| folder.remove(&name))
}

pub(super) fn remove_all(folder: &Path, names: &[String]) -> Result<(), Failure> {
    open(folder)?.remove_all(names)
}

pub(super) fn names_in(folder: &Path) -> Result<Vec<String>, Failure> {
    Ok(open(folder)?.list("", true)?.into_iter().map(|entry| entry.name).collect())
}

pub(super) fn size_of(path: &Path) -> Result<Option<u64>, Failure> {
    Ok(Reach::of_cluster().input(&path.to_string_lossy())?.stat("")?.map(|found| found.size))
}

pub(super) fn read(path: &Path) -> Result<bytes::Bytes, Failure> {
    let (folder, name) = parted(path)?;
    let missing = || cannot("read", path)(ErrorKind::NotFound.into());
    folder.open(&name, "")?.ok_or_else(missing)?.read(0..u64::MAX)
}

pub(super) fn write(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let mut file = parted(path).and_then(|(folder, name)| folder.create(&name))?;
    file.put(bytes).and_then(|()| file.finish(true)).map(drop)
}

/// Only in a folder.
pub(super) fn rename(source: &Path, target: &Path) -> Result<(), Failure> {
    fs::rename(source, target).map_err(cannot("move", source))
}

/// Never makes the `root`, which would start a second store where one is unmounted.
pub(super) fn make(root: &Path, folder: &Path) -> Result<(), Failure> {
    if is_in_bucket(root) {
        return Ok(());
    }
    let parent = folder.parent().unwrap_or(root);
    if fs::create_dir(parent).is_ok() {
        sync(root)?;
    }
    fs::create_dir(folder).map_err(cannot("make", folder))?;
    sync(parent)
}

/// For a file that never changes. Both paths are below `root`.
pub(super) fn duplicate(root: &Path, source: &Path, target: &Path) -> Result<(), Failure> {
    let [source, target] =
        [source, target].map(|it| it.strip_prefix(root).unwrap_or(it).to_string_lossy());
    open(root)?.copy(&source, &target)
}
