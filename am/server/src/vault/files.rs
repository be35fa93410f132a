//! The folders `checkpoints/JOB` and `savepoints/NAME`. Everything here blocks.
//!
//! A savepoint appears, and goes, in one step: in a folder by a rename, and in a bucket with its record.

use super::medium::{self, is_in_bucket, names_in, remove, size_of, sync};
use crate::requests::random;
use crate::sealed::{self, Magic, Problem};
use heddle_am_core::Sweep;
use heddle_proto::status::SavepointStatus;
use heddle_proto::stream::{Checkpoint, StoredFile, check_savepoint_name};
use heddle_proto::{Code, Failure, JobId};
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const CHECKPOINTS: &str = "checkpoints";
const SAVEPOINTS: &str = "savepoints";
/// In a savepoint's folder, beside its checkpoint's files.
const RECORD: &str = "savepoint";
const MAGIC: Magic = *b"HEDLSAVE";
/// Starts the name of a savepoint that is being made or deleted.
const DRAFT: &str = ".draft-";

pub(crate) struct Files {
    root: PathBuf,
}

/// A tenant's savepoint is named `TENANT:NAME`.
fn owner(savepoint: &str) -> Option<&str> {
    Some(savepoint.split_once(':')?.0)
}

impl Files {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// For [`Config::checkpoints`](heddle_am_core::Config::checkpoints).
    pub(crate) fn checkpoints_in(root: &Path) -> String {
        root.join(CHECKPOINTS).to_string_lossy().into_owned()
    }

    pub(crate) fn of_job(&self, job: JobId) -> PathBuf {
        self.root.join(CHECKPOINTS).join(job.to_string())
    }

    pub(crate) fn make_job(&self, job: JobId) -> Result<(), Failure> {
        medium::make(&self.root, &self.of_job(job))
    }

    /// Gives a new job the files of the checkpoint that it starts from.
    pub(crate) fn seed_job(
        &self,
        job: JobId,
        checkpoint: &Checkpoint,
        from: &Path,
    ) -> Result<(), Failure> {
        self.make_job(job)?;
        self.link_all(checkpoint, from, &self.of_job(job))
    }

    pub(crate) fn remove_job(&self, job: JobId) -> Result<(), Failure> {
        remove(&self.of_job(job))
    }

    /// Removes what an earlier AM was cut off in the middle of.
    pub(crate) fn remove_strays(&self, known: &BTreeSet<JobId>) -> Result<(), Failure> {
        let jobs = names_in(&self.root.join(CHECKPOINTS))?
            .into_iter()
            .filter_map(|name| name.parse().ok());
        jobs.filter(|job| !known.contains(job)).try_for_each(|job| self.remove_job(job))?;
        let folder = self.root.join(SAVEPOINTS);
        names_in(&folder)?.into_iter().try_for_each(|name| {
            let is_cut_off =
                is_in_bucket(&folder) && self.of_savepoint(&name).is_ok() && !self.exists(&name)?;
            if is_cut_off || name.starts_with(DRAFT) { remove(&folder.join(name)) } else { Ok(()) }
        })
    }

    pub(super) fn sweep(&self, sweep: &Sweep) -> Result<(), Failure> {
        let (folder, is_garbage) = (self.of_job(sweep.job), sweep.garbage());
        let garbage = names_in(&folder)?.into_iter().filter(|name| is_garbage(name));
        medium::remove_all(&folder, &Vec::from_iter(garbage))
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<(), Failure> {
        if !self.exists(name)? {
            return Ok(());
        }
        let fix = format!("choose another name, or run `heddle savepoint delete {name}`");
        Err(Failure::new(Code::WRONG_STATE, format!("there is already a savepoint `{name}`"))
            .fix(fix)
            .fatal())
    }

    /// It appears whole or not at all.
    pub(crate) fn save(
        &self,
        name: &str,
        job: JobId,
        checkpoint: &Checkpoint,
    ) -> Result<SavepointStatus, Failure> {
        self.check_free(name)?;
        let files: BTreeSet<_> = checkpoint.files().collect();
        let status = SavepointStatus {
            name: name.to_owned(),
            tenant: owner(name).map(Into::into),
            job,
            job_name: checkpoint.job_name.clone(),
            checkpoint: checkpoint.id,
            taken_at_ms: checkpoint.taken_at_ms,
            bytes: files.iter().fold(0, |bytes, file| bytes.saturating_add(file.size)),
        };
        let target = self.of_savepoint(name)?;
        let draft = if is_in_bucket(&target) { target.clone() } else { self.draft()? };
        let record = sealed::encode(MAGIC, &(&status, checkpoint));
        let saved = medium::make(&self.root, &draft)
            .and_then(|()| self.link_all(checkpoint, &self.of_job(job), &draft))
            .and_then(|()| medium::write(&draft.join(RECORD), &record))
            .and_then(|()| sync(&draft))
            .and_then(|()| if draft == target { Ok(()) } else { medium::rename(&draft, &target) });
        if saved.is_err() {
            remove(&draft.join(RECORD)).and_then(|()| remove(&draft))?;
        }
        saved.and_then(|()| sync(&self.root.join(SAVEPOINTS))).map(|()| status)
    }

    /// Returns its checkpoint, and the folder with that one's files.
    pub(crate) fn load(&self, name: &str) -> Result<(Arc<Checkpoint>, PathBuf), Failure> {
        let (_, checkpoint) = self.read(name)?;
        Ok((checkpoint, self.of_savepoint(name)?))
    }

    /// Those of `tenant`, or else all, oldest first. One that cannot be read is left out, with a warning.
    pub(crate) fn savepoints(&self, tenant: Option<&str>) -> Result<Vec<SavepointStatus>, Failure> {
        let names = names_in(&self.root.join(SAVEPOINTS))?.into_iter();
        let names = names.filter(|name| tenant.is_none() || owner(name) == tenant);
        let read = |name: String| {
            let record = self.read::<IgnoredAny>(&name);
            let (status, _) = record.inspect_err(|it| tracing::warn!("{}", it.message)).ok()?;
            // Its folder may have been renamed.
            Some(SavepointStatus { tenant: owner(&name).map(Into::into), name, ..status })
        };
        let mut all: Vec<_> =
            names.filter(|name| !name.starts_with('.')).filter_map(read).collect();
        all.sort_by(|a, b| (a.taken_at_ms, &a.name).cmp(&(b.taken_at_ms, &b.name)));
        Ok(all)
    }

    pub(crate) fn delete(&self, name: &str) -> Result<(), Failure> {
        let (folder, draft) = (self.existing(name)?, self.draft()?);
        if is_in_bucket(&folder) {
            return remove(&folder.join(RECORD)).and_then(|()| remove(&folder));
        }
        medium::rename(&folder, &draft)?;
        sync(&self.root.join(SAVEPOINTS))?;
        remove(&draft)
    }

    /// `T` stands for its checkpoint.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<(SavepointStatus, T), Failure> {
        let path = self.existing(name)?.join(RECORD);
        let bytes = medium::read(&path)?;
        sealed::decode(MAGIC, &bytes).map_err(|problem| {
            let message = format!("cannot read {}: {}", path.display(), problem.cause());
            let fix = match problem {
                Problem::Version(_) => "run the release of Heddle that wrote it",
                _ => "start from another savepoint",
            };
            Failure::new(Code::CHECKPOINT, message).fix(fix).fatal()
        })
    }

    fn exists(&self, name: &str) -> Result<bool, Failure> {
        let folder = self.of_savepoint(name)?;
        Ok(size_of(&if is_in_bucket(&folder) { folder.join(RECORD) } else { folder })?.is_some())
    }

    fn existing(&self, name: &str) -> Result<PathBuf, Failure> {
        let exists = self.exists(name)?;
        Some(self.of_savepoint(name)?).filter(|_| exists).ok_or_else(|| {
            Failure::new(Code::UNKNOWN_SAVEPOINT, format!("there is no savepoint `{name}`"))
                .fix("`heddle savepoint list` lists them")
                .fatal()
        })
    }

    fn of_savepoint(&self, name: &str) -> Result<PathBuf, Failure> {
        check_savepoint_name(name).map_err(|rule| Failure::new(Code::BAD_JOB, rule).fatal())?;
        Ok(self.root.join(SAVEPOINTS).join(name))
    }

    fn draft(&self) -> Result<PathBuf, Failure> {
        Ok(self.root.join(SAVEPOINTS).join(format!("{DRAFT}{:016x}", random()?)))
    }

    fn link_all(&self, checkpoint: &Checkpoint, from: &Path, to: &Path) -> Result<(), Failure> {
        for StoredFile { name, size } in BTreeSet::from_iter(checkpoint.files()) {
            let (source, target) = (from.join(name), to.join(name));
            let is_plain = StoredFile::checkpoint_in(name).is_some();
            if !is_plain || size_of(&source)? != Some(*size) {
                let (path, id) = (source.display(), checkpoint.id);
                let message = format!("the file {path} of checkpoint {id} is missing or damaged");
                let fix = "put the file back, or go on from an older checkpoint or savepoint with \
                       `--from`, which repeats the output committed since that one";
                return Err(Failure::new(Code::CHECKPOINT, message).fix(fix).fatal());
            }
            medium::duplicate(&self.root, &source, &target)?;
        }
        sync(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_savepoint_of_a_later_release_is_refused_by_its_version() {
        let root = tempfile::tempdir().unwrap();
        let files = Files::new(root.path().into());
        let (job_name, vertices, outputs) = Default::default();
        let checkpoint =
            Checkpoint { id: 3, job_name, taken_at_ms: 1, key_groups: 8, vertices, outputs };
        let saved = files.save("kept", JobId(1), &checkpoint).unwrap();
        assert_eq!(files.savepoints(None).unwrap(), [saved]);
        let (loaded, folder) = files.load("kept").unwrap();
        assert_eq!(*loaded, checkpoint);

        let record = std::fs::read(folder.join(RECORD)).unwrap();
        std::fs::write(folder.join(RECORD), sealed::tests::with_version(&record, 9)).unwrap();
        let refusal = files.load("kept").unwrap_err().to_string();
        assert!(refusal.contains("format version 9") && refusal.contains("release"), "{refusal}");
    }
}
