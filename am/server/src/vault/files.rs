//! The folders `checkpoints/JOB` and `savepoints/NAME`. Everything here blocks.

use crate::requests::random;
use crate::sealed::{self, Magic};
use heddle_am_core::Sweep;
use heddle_proto::status::SavepointStatus;
use heddle_proto::stream::{Checkpoint, StoredFile, check_savepoint_name};
use heddle_proto::{Code, Failure, JobId};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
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

fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Failure + 'a {
    move |cause| Failure::new(Code::STORE, format!("cannot {verb} {}: {cause}", path.display()))
}

/// A tenant's savepoint is named `TENANT:NAME`.
fn owner(savepoint: &str) -> Option<&str> {
    Some(savepoint.split_once(':')?.0)
}

fn sync(path: &Path) -> Result<(), Failure> {
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("sync", path))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn remove_folder(folder: &Path) -> Result<(), Failure> {
    unless_missing(fs::remove_dir_all(folder)).map_err(cannot("delete", folder))
}

fn names_in(folder: &Path) -> Result<Vec<String>, Failure> {
    let mut names = Vec::new();
    let listing = fs::read_dir(folder).and_then(|mut entries| {
        entries.try_for_each(|entry| entry.map(|it| names.extend(it.file_name().into_string())))
    });
    unless_missing(listing).map(|()| names).map_err(cannot("list", folder))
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
        self.make(&self.of_job(job))
    }

    /// Gives a new job the files of the checkpoint that it starts from.
    pub(crate) fn seed_job(
        &self,
        job: JobId,
        checkpoint: &Checkpoint,
        from: &Path,
    ) -> Result<(), Failure> {
        self.make_job(job)?;
        link_all(checkpoint, from, &self.of_job(job))
    }

    pub(crate) fn remove_job(&self, job: JobId) -> Result<(), Failure> {
        remove_folder(&self.of_job(job))
    }

    /// Removes what an earlier AM was cut off in the middle of.
    pub(crate) fn remove_strays(&self, known: &BTreeSet<JobId>) -> Result<(), Failure> {
        let jobs = names_in(&self.root.join(CHECKPOINTS))?
            .into_iter()
            .filter_map(|name| name.parse().ok());
        jobs.filter(|job| !known.contains(job)).try_for_each(|job| self.remove_job(job))?;
        let folder = self.root.join(SAVEPOINTS);
        let mut drafts = names_in(&folder)?.into_iter().filter(|name| name.starts_with(DRAFT));
        drafts.try_for_each(|name| remove_folder(&folder.join(name)))
    }

    pub(super) fn sweep(&self, sweep: &Sweep) -> Result<(), Failure> {
        let (folder, is_garbage) = (self.of_job(sweep.job), sweep.garbage());
        let garbage = names_in(&folder)?.into_iter().filter(|name| is_garbage(name));
        garbage.map(|name| folder.join(name)).try_for_each(|path| {
            unless_missing(fs::remove_file(&path)).map_err(cannot("delete", &path))
        })
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<(), Failure> {
        if !self.of_savepoint(name)?.exists() {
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
        let (draft, target) = (self.draft()?, self.of_savepoint(name)?);
        let write_record = |path: &Path| {
            let mut file = File::create_new(path)?;
            file.write_all(&sealed::encode(MAGIC, &(&status, checkpoint)))?;
            file.sync_all()
        };
        let saved = (self.make(&draft))
            .and_then(|()| write_record(&draft.join(RECORD)).map_err(cannot("write in", &draft)))
            .and_then(|()| link_all(checkpoint, &self.of_job(job), &draft))
            .and_then(|()| fs::rename(&draft, &target).map_err(cannot("make", &target)));
        remove_folder(&draft)?;
        saved.and_then(|()| sync(&self.root.join(SAVEPOINTS))).map(|()| status)
    }

    /// Returns its checkpoint, and the folder with that one's files.
    pub(crate) fn load(&self, name: &str) -> Result<(Arc<Checkpoint>, PathBuf), Failure> {
        let (_, checkpoint): (SavepointStatus, _) = self.read(name)?;
        Ok((checkpoint, self.of_savepoint(name)?))
    }

    /// Those of `tenant`, or else all, oldest first. One that cannot be read is left out, with a warning.
    pub(crate) fn savepoints(&self, tenant: Option<&str>) -> Result<Vec<SavepointStatus>, Failure> {
        let names = names_in(&self.root.join(SAVEPOINTS))?.into_iter();
        let names = names.filter(|name| tenant.is_none() || owner(name) == tenant);
        let read = |name: String| {
            let status =
                self.read(&name).inspect_err(|failure| tracing::warn!("{}", failure.message));
            // Its folder may have been renamed.
            Some(SavepointStatus { tenant: owner(&name).map(Into::into), name, ..status.ok()? })
        };
        let mut all: Vec<_> =
            names.filter(|name| !name.starts_with('.')).filter_map(read).collect();
        all.sort_by(|a, b| (a.taken_at_ms, &a.name).cmp(&(b.taken_at_ms, &b.name)));
        Ok(all)
    }

    pub(crate) fn delete(&self, name: &str) -> Result<(), Failure> {
        let (folder, draft) = (self.existing(name)?, self.draft()?);
        fs::rename(&folder, &draft).map_err(cannot("delete", &folder))?;
        sync(&self.root.join(SAVEPOINTS))?;
        remove_folder(&draft)
    }

    fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T, Failure> {
        let path = self.existing(name)?.join(RECORD);
        let bytes = fs::read(&path).map_err(cannot("read", &path))?;
        sealed::decode(MAGIC, &bytes).map_err(|problem| {
            let message = format!("cannot read {}: {}", path.display(), problem.cause());
            Failure::new(Code::CHECKPOINT, message).fix("start from another savepoint").fatal()
        })
    }

    fn existing(&self, name: &str) -> Result<PathBuf, Failure> {
        Some(self.of_savepoint(name)?).filter(|folder| folder.is_dir()).ok_or_else(|| {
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

    /// Never makes the root, which would start a second store where one is unmounted.
    fn make(&self, folder: &Path) -> Result<(), Failure> {
        let parent = folder.parent().unwrap_or(&self.root);
        if fs::create_dir(parent).is_ok() {
            sync(&self.root)?;
        }
        fs::create_dir(folder).map_err(cannot("make", folder))?;
        sync(parent)
    }
}

/// Checkpoint files never change, so links will do where the file system has them.
fn link_all(checkpoint: &Checkpoint, from: &Path, to: &Path) -> Result<(), Failure> {
    for StoredFile { name, size } in BTreeSet::from_iter(checkpoint.files()) {
        let (source, target) = (from.join(name), to.join(name));
        let is_plain = StoredFile::checkpoint_in(name).is_some();
        if !is_plain || !source.metadata().is_ok_and(|found| found.len() == *size) {
            let (path, id) = (source.display(), checkpoint.id);
            let message = format!("the file {path} of checkpoint {id} is missing or damaged");
            let fix = "put the file back, or go on from an older checkpoint or savepoint with \
                       `--from`, which repeats the output committed since that one";
            return Err(Failure::new(Code::CHECKPOINT, message).fix(fix).fatal());
        }
        if fs::hard_link(&source, &target).is_err() {
            fs::copy(&source, &target).map_err(cannot("copy", &source))?;
            sync(&target)?;
        }
    }
    sync(to)
}
