//! Gathers all that a job file names: builds its plugins, asks what they offer, hashes its files.

use crate::args::{CommitArgs, JobArgs};
use crate::error::{Error, Result};
use crate::plugin;
use bytes::Bytes;
use heddle_jobfile::{JobFile, Offer, Options, Plugin, PluginSource, Resolved};
use heddle_proto::limits::BLOB_BYTES;
use heddle_proto::plan::JobPlan;
use heddle_proto::units::format_size;
use heddle_proto::{BlobHash, Code, Failure};
use heddle_sandbox::Sandbox;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A job with everything that has to go to the AM.
pub(crate) struct Job {
    file: JobFile,
    resolved: Resolved,
    pub(crate) blobs: BTreeMap<BlobHash, Blob>,
}

pub(crate) enum Blob {
    Plugin(Bytes),
    /// Read again when it is sent, since side files can be large.
    SideFile {
        path: PathBuf,
        size: u64,
    },
}

pub(crate) fn read_file(args: JobArgs, commit: CommitArgs, limit: Option<u64>) -> Result<JobFile> {
    let caller = std::env::current_dir()
        .map_err(|error| Error::usage(format!("cannot find the current folder: {error}")))?;
    let CommitArgs { overwrite, no_sync } = commit;
    Ok(JobFile::load(&args.file, Options { caller, params: args.set, overwrite, limit, no_sync })?)
}

impl Job {
    pub(crate) async fn gather(file: JobFile, sandbox: &Sandbox) -> Result<Self> {
        let (mut resolved, mut blobs) = (Resolved::default(), BTreeMap::new());
        let loads = file.plugins().map(async |(name, source)| {
            let loaded = load_plugin(name, source, sandbox).await;
            loaded.map(|loaded| (name, loaded)).map_err(|failure| file.plugin_error(name, failure))
        });
        for (name, (plugin, bytes)) in futures::future::try_join_all(loads).await? {
            blobs.insert(plugin.component, Blob::Plugin(bytes));
            resolved.plugins.insert(name.to_owned(), plugin);
        }
        for (name, path) in file.side_files() {
            let owned = path.to_owned();
            let (hash, size) = (blocking(move || hash_file(&owned)).await)
                .map_err(|failure| file.side_file_error(name, failure))?;
            blobs.entry(hash).or_insert(Blob::SideFile { path: path.to_owned(), size });
            resolved.side_files.insert(name.to_owned(), hash);
        }
        Ok(Self { file, resolved, blobs })
    }

    /// `stdout_folder` stands in for an output of `-`, where that is allowed.
    pub(crate) fn plan(&mut self, stdout_folder: Option<&str>) -> Result<JobPlan> {
        self.resolved.stdout_folder = stdout_folder.map(str::to_owned);
        Ok(self.file.plan(&self.resolved)?)
    }
}

pub(crate) type Loaded<T> = std::result::Result<T, Failure>;

async fn load_plugin(
    name: &str,
    source: &PluginSource,
    sandbox: &Sandbox,
) -> Loaded<(Plugin, Bytes)> {
    let bytes = plugin::component(name, source).await?;
    let (component, offers) =
        sandbox.describe(&bytes).await.map_err(|it| plugin::unusable(name, it))?;
    let offers = (offers.into_iter())
        .map(|offer| Offer { name: offer.name, kind: offer.kind, traits: offer.traits })
        .collect();
    Ok((Plugin { component, offers }, bytes))
}

fn hash_file(path: &Path) -> Loaded<(BlobHash, u64)> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(open_blob(path)?).map_err(|error| unreadable(path, &error))?;
    Ok((BlobHash(hasher.finalize().into()), hasher.count()))
}

pub(crate) fn open_blob(path: &Path) -> Loaded<impl Read> {
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    let size = file.metadata().map_err(|error| unreadable(path, &error))?.len();
    if size > BLOB_BYTES {
        let (path, most) = (path.display(), format_size(BLOB_BYTES));
        let message = format!("`{path}` is over the limit of {most} for a plugin or side file");
        return Err(Failure::new(Code::LIMIT, message).fix("read large data as an input"));
    }
    Ok(file.take(BLOB_BYTES))
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(Code::INPUT, format!("cannot read `{}`: {error}", path.display()))
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Loaded<T> + Send + 'static,
) -> Loaded<T> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|error| Failure::new(Code::INTERNAL, error.to_string()))?
}
