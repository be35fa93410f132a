//! The last component built from a folder, with the state its sources were in.
//!
//! Both are in one file, a line of JSON and then the component. It is replaced by renaming,
//! so readers need no lock.

use super::{BuildError, BuildOptions, Built, cannot, name_for};
use crate::MissingCompiler;
use bytes::Bytes;
use memmap2::Mmap;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Size and modification time, or nothing for a path that does not exist.
type Stamp = Option<(u64, SystemTime)>;
type Header = (String, Vec<(PathBuf, Stamp)>);

pub(super) struct Cache {
    file: PathBuf,
    /// All that decides the result, other than the sources.
    recipe: String,
}

/// The sole right to build in a target directory. It lasts until dropped.
struct Lock {
    _file: File,
    /// By the file system's clock, which is the one that stamps the sources.
    taken_at: SystemTime,
}

impl Cache {
    pub(super) fn new(target_dir: &Path, folder: &Path, recipe: impl Display) -> Self {
        Self {
            file: target_dir.join("components").join(name_for(folder)),
            recipe: format!("{} {folder:?} {recipe}", env!("CARGO_PKG_VERSION")),
        }
    }

    /// `build` gives a component, and the paths whose change or appearance calls for another.
    pub(super) fn get_or_build<Tool>(
        &self,
        options: &BuildOptions,
        find: impl FnOnce() -> Result<Tool, MissingCompiler>,
        build: impl FnOnce(Tool) -> Result<(Vec<u8>, BTreeSet<PathBuf>), BuildError>,
    ) -> Result<Built, BuildError> {
        if let Some(built) = self.load() {
            return Ok(built);
        }
        let tool = find()?;
        if let Some(on_build) = options.on_build {
            on_build();
        }
        let lock = self.lock().map_err(cannot("write beside", &self.file))?;
        // Whoever held the lock may have built this very plugin.
        if let Some(built) = self.load() {
            return Ok(built);
        }
        let (component, watched) = build(tool)?;
        self.store(&lock, watched, component).map_err(cannot("write", &self.file))
    }

    /// What the stored component was made from, whether or not that has changed since.
    pub(super) fn sources(&self) -> Option<Vec<PathBuf>> {
        let line = BufReader::new(File::open(&self.file).ok()?).lines().next()?.ok()?;
        let (_, stamps): Header = serde_json::from_str(&line).ok()?;
        Some(stamps.into_iter().map(|(path, _)| path).collect())
    }

    /// The stored component, if none of its sources has changed.
    fn load(&self) -> Option<Built> {
        // SAFETY: the file is only ever replaced, and never changed.
        let bytes = Bytes::from_owner(unsafe { Mmap::map(&File::open(&self.file).ok()?) }.ok()?);
        let header_end = bytes.iter().position(|&byte| byte == b'\n')?;
        let (recipe, stamps): Header = serde_json::from_slice(&bytes[..header_end]).ok()?;
        let fresh = recipe == self.recipe && stamps.iter().all(|(path, was)| stamp(path) == *was);
        fresh.then(|| built(bytes.slice(header_end + 1..), stamps))
    }

    fn lock(&self) -> io::Result<Lock> {
        let path = self.file.with_file_name("lock");
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().create(true).write(true).truncate(false).open(path)?;
        file.lock()?;
        file.write_all(b"\n")?;
        Ok(Lock { taken_at: file.metadata()?.modified()?, _file: file })
    }

    fn store(
        &self,
        lock: &Lock,
        watched: BTreeSet<PathBuf>,
        component: Vec<u8>,
    ) -> io::Result<Built> {
        let stamps: Vec<_> = (watched.into_iter())
            .map(|path| {
                let stamp = stamp(&path);
                (path, stamp)
            })
            .collect();
        // The compiler may have missed an edit made while it ran. Cargo.lock is cargo's own to write.
        let edited_meanwhile = stamps.iter().any(|(path, stamp)| {
            !path.ends_with("Cargo.lock") && stamp.is_some_and(|(_, at)| at > lock.taken_at)
        });
        // JSON cannot hold a path that is not UTF-8; cargo is then asked every time.
        if !edited_meanwhile && let Ok(header) = serde_json::to_vec(&(&self.recipe, &stamps)) {
            let pending = self.file.with_extension("pending");
            let mut file = File::create(&pending)?;
            [&header[..], b"\n", &component].iter().try_for_each(|part| file.write_all(part))?;
            file.sync_data()?;
            fs::rename(pending, &self.file)?;
        }
        Ok(built(component.into(), stamps))
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// Leaves out paths that do not exist, for which cargo would rerun a build script every time.
fn built(component: Bytes, stamps: Vec<(PathBuf, Stamp)>) -> Built {
    let sources = stamps.into_iter().filter_map(|(path, stamp)| stamp.map(|_| path)).collect();
    Built { component, sources }
}
