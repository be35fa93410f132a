//! Publishing an output once, or not at all.

use crate::services::{flag_fact, number_fact};
use crate::{Result, Storage, bail, host};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Publishes the files that tasks staged.
///
/// Each step runs in a fresh instance, on any worker, and again if that worker is lost. So the
/// steps share nothing but storage and [`Prepared`](Self::Prepared), and each must be safe to repeat.
pub trait Committer {
    /// What must stay the same when `commit` is repeated, such as the old files to delete.
    type Prepared: Serialize + DeserializeOwned;

    /// Set this if the committer heeds [`Destination::is_last`] and [`Destination::is_continuing`], and
    /// gives each checkpoint's files new names. Streaming jobs can use no other.
    const STREAMS: bool = false;

    /// Set this if the committer moves each file that has a [`bound_name`](StagedFile::bound_name) to
    /// just that name. Files in a bucket are then published without being copied.
    const KEEPS_BOUND_NAMES: bool = false;

    /// Runs before any task. Refuse here an output that must not be written.
    fn setup(output: &Destination) -> Result;

    /// Checks that `files`, ordered by vertex and then task, can be published. It must change
    /// nothing that readers see: the job can still be aborted.
    fn prepare(output: &Destination, files: &[StagedFile]) -> Result<Self::Prepared>;

    /// Publishes `files`, finishing whatever an earlier call began. The [last](Destination::is_last)
    /// commit also removes the staging folder.
    fn commit(output: &Destination, files: &[StagedFile], prepared: Self::Prepared) -> Result;

    /// Removes the staging folder, leaving alone all that was there before the job.
    fn abort(output: &Destination) -> Result {
        output.storage().remove(&output.staging())
    }
}

/// The output that a committer serves.
#[derive(Debug)]
pub struct Destination(Storage);

impl Destination {
    /// The files below the output's path.
    pub fn storage(&self) -> &Storage {
        &self.0
    }

    /// The output's path, for messages.
    pub fn path(&self) -> String {
        host::fact("path").unwrap_or_default()
    }

    /// The output's format, such as `lines`.
    pub fn format(&self) -> String {
        host::fact("format").unwrap_or_default()
    }

    /// What its files' names should end with after a dot, such as `txt` or `csv.gz`.
    pub fn extension(&self) -> String {
        host::fact("extension").unwrap_or_else(|| "txt".into())
    }

    /// Whether the job file allows existing output to be replaced.
    pub fn overwrite(&self) -> bool {
        flag_fact("overwrite")
    }

    /// Whether the job streams. `prepare` and `commit` are then called for each checkpoint that
    /// brings files, and for the last.
    pub fn is_streaming(&self) -> bool {
        flag_fact("streaming")
    }

    /// In a streaming job's `prepare` and `commit`, the checkpoint's id. Later ones have higher ids.
    pub fn checkpoint(&self) -> Option<u64> {
        number_fact("checkpoint")
    }

    /// Whether no commit will follow this one. Only then may the staging folder be removed.
    pub fn is_last(&self) -> bool {
        flag_fact("last") || !self.is_streaming()
    }

    /// Whether the output holds what this job, or the one that it goes on from, has committed.
    /// That must be neither refused nor replaced.
    pub fn is_continuing(&self) -> bool {
        flag_fact("continuing")
    }

    /// The hidden folder where this job's attempts write.
    pub fn staging(&self) -> String {
        host::fact("staging").unwrap_or_default()
    }

    /// Moves a staged file to `target`, unless an earlier call already has.
    ///
    /// # Errors
    ///
    /// If the file is in neither place, or cannot be moved.
    pub fn publish(&self, file: &StagedFile, target: &str) -> Result {
        if self.0.exists(file.path())? {
            return self.0.rename(file.path(), target);
        }
        if self.0.stat(target)?.is_none_or(|published| published.size() != file.size()) {
            bail!("the staged file `{}` is gone from `{}`", file.path(), self.path());
        }
        Ok(())
    }
}

/// What a task's winning attempt wrote. A task without records writes no file.
#[derive(Clone, Debug)]
pub struct StagedFile(host::StagedFile);

impl StagedFile {
    /// Its path from the output's root.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// The folders that `partition_by` gives it, each followed by `/`, as in `day=mon/`.
    pub fn partition(&self) -> &str {
        let below = self.path().split_once('/').map_or("", |(_staging, below)| below);
        &below[..below.rfind('/').map_or(0, |at| at + 1)]
    }

    /// The one name, in its [`partition`](Self::partition), that it can be moved to. Only a
    /// committer that sets [`Committer::KEEPS_BOUND_NAMES`] gets such files. They cannot be read.
    pub fn bound_name(&self) -> Option<&str> {
        Some(self.path().rsplit('/').next()?.split_once('@')?.1)
    }

    /// The vertex that wrote it.
    pub fn vertex(&self) -> &str {
        &self.0.vertex
    }

    /// The task that wrote it.
    pub fn task(&self) -> u32 {
        self.0.task
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// How many records it holds.
    pub fn records(&self) -> u64 {
        self.0.records
    }
}

/// A [`Committer`] of any type.
pub(crate) struct Steps {
    pub(crate) streams: bool,
    pub(crate) keeps_bound_names: bool,
    setup: fn(&Destination) -> Result,
    prepare: fn(&Destination, &[StagedFile]) -> Result<Vec<u8>>,
    commit: fn(&Destination, &[StagedFile], &[u8]) -> Result,
    abort: fn(&Destination) -> Result,
}

const OUTPUT: &Destination = &Destination(Storage(()));

impl Steps {
    pub(crate) const fn of<C: Committer>() -> Self {
        Self {
            streams: C::STREAMS,
            keeps_bound_names: C::KEEPS_BOUND_NAMES,
            setup: C::setup,
            prepare: |output, files| Ok(rmp_serde::to_vec_named(&C::prepare(output, files)?)?),
            commit: |output, files, bytes| C::commit(output, files, rmp_serde::from_slice(bytes)?),
            abort: C::abort,
        }
    }

    pub(crate) fn setup(&self) -> Result {
        (self.setup)(OUTPUT)
    }

    pub(crate) fn prepare(&self, files: Vec<host::StagedFile>) -> Result<Vec<u8>> {
        (self.prepare)(OUTPUT, &wrap(files))
    }

    pub(crate) fn commit(&self, files: Vec<host::StagedFile>, prepared: &[u8]) -> Result {
        (self.commit)(OUTPUT, &wrap(files), prepared)
    }

    pub(crate) fn abort(&self) -> Result {
        (self.abort)(OUTPUT)
    }
}

fn wrap(files: Vec<host::StagedFile>) -> Vec<StagedFile> {
    files.into_iter().map(StagedFile).collect()
}
