//! Native code on disk, by the hash of its component and of the compiler's settings.

use crate::compile::bad_plugin;
use heddle_proto::{BlobHash, Failure};
use std::cmp::Reverse;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use wasmtime::Engine;
use wasmtime::component::Component;

const EXTENSION: &str = "cwasm";
/// Past this, the files that were compiled longest ago are deleted.
const CAPACITY_BYTES: u64 = 4 << 30;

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
        let user = rustix::process::geteuid().as_raw();
        let private = |found: fs::Metadata| found.uid() == user && found.mode() & 0o022 == 0;
        if !self.dir.metadata().is_ok_and(private) || !path.metadata().is_ok_and(private) {
            return None;
        }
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
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(code)?;
        // A crash must not leave half of the code under its final name.
        file.as_file().sync_data()?;
        file.persist(self.path(hash))?;
        self.trim()
    }

    fn trim(&self) -> io::Result<()> {
        let mut files: Vec<_> = (fs::read_dir(&self.dir)?.flatten())
            .filter(|entry| entry.path().extension().is_some_and(|found| found == EXTENSION))
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        files.sort_by_key(|(metadata, _)| Reverse(metadata.mtime()));
        let mut kept = 0;
        for (metadata, path) in files {
            kept += metadata.len();
            if kept > CAPACITY_BYTES {
                // Another process may be trimming too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
