//! The steps of the commit protocol, and the folders that the host makes for them.

use super::Facts;
use super::folder::Folder;
use crate::job::Job;
use heddle_proto::control::StagedFile;
use heddle_proto::plan::{OutputId, OutputPlan};
use heddle_proto::{Code, Failure};
use heddle_sandbox::CommitStep;
use heddle_storage::{Reach, Root, bound_path};
use std::collections::BTreeSet;
use std::sync::Arc;

/// In the staging folder: how many folders the job made to reach its output, for `abort` to remove.
const MADE_FOLDERS: &str = "_made-folders";

pub(super) struct Output<'a> {
    job: &'a Arc<Job>,
    plan: &'a OutputPlan,
    root: Root,
}

impl<'a> Output<'a> {
    pub(super) fn open(job: &'a Arc<Job>, reach: &Reach, id: OutputId) -> Result<Self, Failure> {
        Ok(Self { job, plan: job.plan.output(id), root: job.output_root(reach, id)? })
    }

    pub(super) async fn setup(&self, facts: Facts) -> Result<(), Failure> {
        if self.root.stat("")?.is_some_and(|found| !found.is_folder) {
            let message = format!("the output {} is a file", self.root.name());
            return Err(Failure::new(Code::OUTPUT, message)
                .fix("an output is a folder of files")
                .fatal());
        }
        check_current(self.job)?;
        let made = self.root.make(&self.job.staging(), self.job.plan.sync)?;
        // In a bucket it shows, before any task has run, that the job can write there.
        if made > 0 || self.root.is_bucket() {
            self.root.write(&self.made_folders(), made.to_string().as_bytes())?;
        }
        self.call(CommitStep::Setup, &[], facts).await.map(drop)
    }

    /// The positions of the files that are gone, or not of the size that was reported.
    pub(super) fn missing(&self, files: &[StagedFile]) -> Result<Vec<u32>, Failure> {
        let found = self.root.stat_all(&Vec::from_iter(files.iter().map(|file| &*file.path)))?;
        let sizes = found.into_iter().map(|found| found.map(|found| found.size));
        let missing = (0..).zip(sizes.zip(files)).filter(|(_, (size, it))| *size != Some(it.size));
        Ok(missing.map(|(position, _)| position).collect())
    }

    pub(super) async fn prepare(
        &self,
        files: &[StagedFile],
        facts: Facts,
    ) -> Result<Vec<u8>, Failure> {
        if self.job.plan.sync {
            // The decision that follows must not outlive the names of the files that it publishes.
            let paths = files.iter().map(|file| &file.path);
            let folders = paths.flat_map(|it| it.match_indices('/').map(|(at, _)| &it[..at]));
            let staging = self.job.staging();
            let folders = BTreeSet::from_iter(folders.chain([&*staging]));
            folders.into_iter().rev().try_for_each(|folder| self.root.sync(folder))?;
        }
        self.call(CommitStep::Prepare { files: &for_guest(self.job, files) }, files, facts).await
    }

    pub(super) async fn commit(
        &self,
        files: &[StagedFile],
        prepared: &[u8],
        facts: Facts,
    ) -> Result<(), Failure> {
        let step = CommitStep::Commit { files: &for_guest(self.job, files), prepared };
        self.call(step, files, facts).await.map(drop)
    }

    pub(super) async fn abort(&self) -> Result<(), Failure> {
        let note = self.root.open(&self.made_folders(), "").ok().flatten();
        let made = note.and_then(|file| str::from_utf8(&file.read(0..8).ok()?).ok()?.parse().ok());
        let aborted = self.call(CommitStep::Abort, &[], Facts::new()).await;
        check_current(self.job)?;
        // Even a committer that cannot run leaves nothing behind. Only empty folders can go.
        let _ = self.root.remove(&self.job.staging());
        self.root.unmake(made.unwrap_or(0));
        aborted.map(drop)
    }

    fn made_folders(&self) -> String {
        format!("{}/{MADE_FOLDERS}", self.job.staging())
    }

    async fn call(
        &self,
        step: CommitStep<'_>,
        files: &[StagedFile],
        mut facts: Facts,
    ) -> Result<Vec<u8>, Failure> {
        let (job, output) = (self.job, self.plan);
        facts.extend([
            ("streaming", job.plan.stream.is_some().to_string()),
            ("path", output.path.clone()),
            ("format", output.format.format.name().into()),
            ("extension", output.format.extension()),
            ("overwrite", output.overwrite.to_string()),
            ("staging", job.staging()),
        ]);
        let committer = &output.committer;
        let source = format!("committer {}.{}", committer.plugin, committer.offer);
        let (plugin, context) = job.load(committer, source, facts).await?;
        let owner = job.clone();
        let permit = Box::new(move || check_current(&owner).map_err(|failure| failure.message));
        let mut folder = Folder::writable(self.root.clone(), job.plan.sync, permit);
        folder.meter = job.meter.clone();
        let is_commit = matches!(step, CommitStep::Commit { .. });
        let targets = files.iter().filter(|_| is_commit).filter_map(|file| bound_path(&file.path));
        let targets = Vec::from_iter(targets);
        let paths = files.iter().map(|file| &file.path).chain(&targets);
        folder.look_ahead(&Vec::from_iter(paths.map(String::as_str)))?;
        plugin.commit(&committer.offer, context, Box::new(folder), step).await
    }
}

/// Fences a worker that wakes from a freeze in the middle of a call.
fn check_current(job: &Job) -> Result<(), Failure> {
    if job.session.is_current() && !job.closed.is_cancelled() {
        return Ok(());
    }
    Err(Failure::new(Code::WORKER_LOST, "this worker no longer works for the job"))
}

fn for_guest(job: &Job, files: &[StagedFile]) -> Vec<heddle_sandbox::StagedFile> {
    let convert = |file: &StagedFile| heddle_sandbox::StagedFile {
        path: file.path.clone(),
        vertex: job.plan.vertex(file.vertex).name.clone(),
        task: file.task,
        size: file.size,
        records: file.records,
    };
    files.iter().map(convert).collect()
}
