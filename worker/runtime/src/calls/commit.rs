//! The steps of the commit protocol, and the folders that the host makes for them.

use super::Facts;
use super::folder::{Folder, below};
use crate::job::Job;
use heddle_proto::control::StagedFile;
use heddle_proto::plan::OutputId;
use heddle_proto::{Code, Failure};
use heddle_sandbox::CommitStep;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

/// In the staging folder: how many folders the job made to reach its output, for `abort` to remove.
const MADE_FOLDERS: &str = "_made-folders";

pub(super) async fn setup(job: &Arc<Job>, output: OutputId, facts: Facts) -> Result<(), Failure> {
    let root = Path::new(&job.plan.output(output).path);
    if root.exists() && !root.is_dir() {
        let message = format!("the output {} is a file", root.display());
        return Err(Failure::new(Code::OUTPUT, message)
            .fix("an output is a folder of files")
            .fatal());
    }
    check_current(job)?;
    make_staging(root, &job.staging(), job.plan.sync).map_err(|error| {
        Failure::new(Code::OUTPUT, format!("cannot write to {}: {error}", root.display()))
    })?;
    call(job, output, CommitStep::Setup, facts).await.map(drop)
}

fn make_staging(root: &Path, staging: &str, sync: bool) -> io::Result<()> {
    let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(root.join(staging))?;
    if missing > 0 {
        fs::write(root.join(staging).join(MADE_FOLDERS), missing.to_string())?;
    }
    let changed = root.ancestors().take(if sync { missing + 1 } else { 0 });
    changed.into_iter().try_for_each(|folder| File::open(folder)?.sync_all())
}

/// The positions of the files that are gone, or not of the size that was reported.
pub(super) fn missing(
    job: &Job,
    output: OutputId,
    files: &[StagedFile],
) -> Result<Vec<u32>, Failure> {
    let root = Path::new(&job.plan.output(output).path);
    let mut missing = Vec::new();
    for (position, file) in (0..).zip(files) {
        let path = below(root, &file.path).map_err(|cause| Failure::new(Code::PROTOCOL, cause))?;
        if !path.metadata().is_ok_and(|found| found.len() == file.size) {
            missing.push(position);
        }
    }
    Ok(missing)
}

/// Fences a worker that wakes from a freeze in the middle of a call.
fn check_current(job: &Job) -> Result<(), Failure> {
    if job.session.is_current() && !job.closed.is_cancelled() {
        return Ok(());
    }
    Err(Failure::new(Code::WORKER_LOST, "this worker no longer works for the job"))
}

pub(super) async fn prepare(
    job: &Arc<Job>,
    output: OutputId,
    files: &[StagedFile],
    facts: Facts,
) -> Result<Vec<u8>, Failure> {
    if job.plan.sync {
        // The decision that follows must not outlive the names of the files that it publishes.
        let staging = Path::new(&job.plan.output(output).path).join(job.staging());
        File::open(&staging).and_then(|folder| folder.sync_all()).map_err(|error| {
            Failure::new(Code::OUTPUT, format!("cannot sync {}: {error}", staging.display()))
        })?;
    }
    call(job, output, CommitStep::Prepare { files: &for_guest(job, files) }, facts).await
}

pub(super) async fn commit(
    job: &Arc<Job>,
    output: OutputId,
    files: &[StagedFile],
    prepared: &[u8],
    facts: Facts,
) -> Result<(), Failure> {
    call(job, output, CommitStep::Commit { files: &for_guest(job, files), prepared }, facts)
        .await
        .map(drop)
}

pub(super) async fn abort(job: &Arc<Job>, output: OutputId) -> Result<(), Failure> {
    let root = Path::new(&job.plan.output(output).path);
    let staging = root.join(job.staging());
    let made = fs::read_to_string(staging.join(MADE_FOLDERS)).ok();
    let aborted = call(job, output, CommitStep::Abort, Facts::new()).await;
    check_current(job)?;
    // Even a committer that cannot run leaves nothing behind. Only empty folders can go.
    let _ = fs::remove_dir_all(staging);
    let made = made.and_then(|count| count.parse().ok()).unwrap_or(0);
    let _ = root.ancestors().take(made).try_for_each(fs::remove_dir);
    aborted.map(drop)
}

async fn call(
    job: &Arc<Job>,
    output: OutputId,
    step: CommitStep<'_>,
    mut facts: Facts,
) -> Result<Vec<u8>, Failure> {
    let output = job.plan.output(output);
    facts.extend([
        ("streaming", job.plan.stream.is_some().to_string()),
        ("path", output.path.clone()),
        ("format", output.format.name().into()),
        ("overwrite", output.overwrite.to_string()),
        ("staging", job.staging()),
    ]);
    let committer = &output.committer;
    let source = format!("committer {}.{}", committer.plugin, committer.offer);
    let (plugin, context) = job.load(committer, source, facts).await?;
    let owner = job.clone();
    let permit = Box::new(move || check_current(&owner).map_err(|failure| failure.message));
    let folder = Folder::writable(output.path.clone().into(), job.plan.sync, permit);
    plugin.commit(&committer.offer, context, Box::new(folder), step).await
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
