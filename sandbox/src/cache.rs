//! Native code on disk, by the hash of its component and of the compiler's settings.

use crate::compile::bad_plugin;
use heddle_proto::{BlobHash, Failure};
use std::cmp::Reverse;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use wasmtime::Engine;
use wasmtime::component::Component;

const EXTENSION: &str = "cwasm";
/// Past this, the files that were compiled longest ago are deleted.
const CAPACITY_BYTES: u64 = 4 << 30;
/// What a file counts for at the least, which bounds how many there are.
const LEAST_FILE_BYTES: u64 = 256 << 10;

pub(crate) struct Cache {
    dir: PathBuf,
    engine: Engine,
    settings: u64,
}

impl Cache {
    pub(crate) fn new(dir: PathBuf, engine: Engine) -> Self {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        Self { dir, engine, settings: settings.finish() }
    }

    pub(crate) fn get(&self, hash: BlobHash) -> Option<Component> {
        let path = self.path(hash);
        check_private(&self.dir).and_then(|()| check_private(&path)).ok()?;
        // SAFETY: only this user can have written the file. `save` puts nothing there but our
        // compiler's whole output, and replaces files instead of changing them.
        unsafe { Component::deserialize_file(&self.engine, path) }.ok()
    }

    /// `code` must be the output of our own compiler.
    pub(crate) fn put(&self, hash: BlobHash, code: &[u8]) -> Result<Component, Failure> {
        if let Err(error) = self.save(hash, code) {
            tracing::warn!("cannot cache a compiled plugin in {}: {error}", self.dir.display());
        }
        if let Some(component) = self.get(hash) {
            return Ok(component);
        }
        // SAFETY: the code came straight from the compiler, which is this same program.
        unsafe { Component::deserialize(&self.engine, code) }
            .map_err(|error| bad_plugin(format!("its compiled code does not load: {error:#}")))
    }

    fn path(&self, hash: BlobHash) -> PathBuf {
        self.dir.join(format!("{hash}-{:016x}.{EXTENSION}", self.settings))
    }

    fn save(&self, hash: BlobHash, code: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        check_private(&self.dir)?;
        // One that a crash leaves behind is trimmed like any other.
        let mut file = tempfile::NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), &self.dir)?;
        file.write_all(code)?;
        // A crash must not leave half of the code under its final name.
        file.as_file().sync_data()?;
        file.persist(self.path(hash))?;
        self.trim(CAPACITY_BYTES)
    }

    fn trim(&self, capacity_bytes: u64) -> io::Result<()> {
        let mut files: Vec<_> = (fs::read_dir(&self.dir)?.flatten())
            .filter(|entry| entry.path().extension().is_some_and(|found| found == EXTENSION))
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        files.sort_by_key(|(metadata, _)| Reverse(metadata.mtime()));
        let mut kept = 0;
        for (metadata, path) in files {
            kept += metadata.len().max(LEAST_FILE_BYTES);
            if kept > capacity_bytes {
                // Another process may be trimming too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// Native code is trusted only where nobody else could have put it.
fn check_private(path: &Path) -> io::Result<()> {
    let found = path.metadata()?;
    let problem = if found.uid() != rustix::process::geteuid().as_raw() {
        "it belongs to another user, so every run compiles again; set HEDDLE_CACHE to a folder of \
         your own"
    } else if found.mode() & 0o022 != 0 {
        "other users can write to it, so every run compiles again; run `chmod go-w` on it"
    } else {
        return Ok(());
    };
    Err(io::Error::other(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used_and_the_reason_is_given() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path().into(), crate::engine::new().unwrap());
        let save = |mode| {
            fs::set_permissions(&dir, fs::Permissions::from_mode(mode)).unwrap();
            cache.save(BlobHash::of(b"plugin"), b"code")
        };
        for mode in [0o775, 0o757] {
            assert!(save(mode).unwrap_err().to_string().contains("`chmod go-w`"));
            assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        }
        save(0o755).unwrap();
    }

    #[test]
    fn the_oldest_code_goes_when_the_folder_is_full() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path().into(), crate::engine::new().unwrap());
        let paths = [1_u8, 2, 3].map(|age| {
            let path = cache.path(BlobHash::of(&[age]));
            let made = std::time::UNIX_EPOCH + std::time::Duration::from_secs(9 - u64::from(age));
            fs::File::create(&path).unwrap().set_modified(made).unwrap();
            path
        });
        cache.trim(2 * LEAST_FILE_BYTES).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, true, false]);
    }
}
