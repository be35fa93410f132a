//! How a job's attempts and calls reach its inputs and outputs.

use crate::job::Job;
use crate::{WorkerConfig, secrets};
use heddle_data::read::{Manner, Position, Reader, Request, Sizes};
use heddle_proto::plan::{InputFormat, InputPlan, JobPlan, OutputId};
use heddle_proto::{AttemptId, Code, Failure};
use heddle_storage::{Reach, Reserved, Root, S3Settings, Source};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// The files that a task's splits name.
pub(crate) struct InputFiles {
    reach: Reach,
    /// The folder or file that all of the input is in.
    path: Option<String>,
    root: Option<Root>,
    format: InputFormat,
    has_dead_letters: bool,
}

/// What no job may use: the worker's own, and the `store` and `identity` that its AM named.
pub(crate) fn reserved(config: &WorkerConfig, store: &str, identity: Option<&str>) -> Reserved {
    let mut reserved = Reserved::default();
    let own = config.reserved.iter().chain(&config.secrets).chain([&config.dir]);
    own.for_each(|path| reserved.add(path));
    if !store.is_empty() {
        reserved.add(store);
    }
    let identities = config.identity.path().into_iter().chain(identity.map(AsRef::as_ref));
    identities.for_each(|path| reserved.add_keys(path));
    reserved
}

pub(crate) fn reach(
    plan: &Arc<JobPlan>,
    reserved: Arc<Reserved>,
    folder: Option<PathBuf>,
) -> Reach {
    let job = plan.clone();
    Reach::of_job(plan, reserved, move || {
        let secrets = secrets::resolve(&job, folder.as_deref())?;
        S3Settings::of_job(&job.s3, job.owner.is_some(), |name| secrets.value(name).map(Into::into))
    })
}

impl Job {
    pub(crate) fn reach_until(&self, cancelled: &CancellationToken) -> Reach {
        let cancelled = cancelled.clone();
        self.reach.until(Arc::new(move || cancelled.is_cancelled()))
    }

    /// Its waits end when the attempt is killed.
    pub(crate) fn reach_of(&self, attempt: AttemptId) -> Reach {
        self.reach_until(&self.attempt(attempt).map_or(self.closed.clone(), |it| it.killed))
    }

    pub(crate) fn output_root(&self, reach: &Reach, output: OutputId) -> Result<Root, Failure> {
        reach.output(&self.plan.output(output).path, Code::OUTPUT)
    }
}

impl InputFiles {
    pub(crate) fn new(reach: Reach, input: &InputPlan, has_dead_letters: bool) -> Self {
        Self {
            reach,
            path: input.path.as_ref().map(|path| path.divide().0),
            root: None,
            has_dead_letters,
            format: input.format.clone(),
        }
    }

    /// The root that a split's file is in, and its path from there.
    pub(crate) fn locate<'a>(&mut self, whole: &'a str) -> Result<(Root, &'a str), Failure> {
        if self.root.is_none() {
            self.root = self.path.as_ref().map(|path| self.reach.input(path)).transpose()?;
        }
        match self.root.as_ref().and_then(|root| Some((root.clone(), root.relative(whole)?))) {
            Some(found) => Ok(found),
            // It is from a checkpoint of the job as it was before its input was changed.
            None => Ok((self.reach.input(whole)?, "")),
        }
    }

    pub(crate) fn open(&mut self, whole: &str, version: &str) -> Result<Source, Failure> {
        let (root, path) = self.locate(whole)?;
        root.open(path, version)?.ok_or_else(|| {
            Failure::new(Code::INPUT, format!("cannot read {whole}: it does not exist"))
                .fix("every worker needs to read the input at the same path")
        })
    }

    pub(crate) fn reader(
        &mut self,
        file: Source,
        range: Range<u64>,
        resume: Option<Position>,
        manner: Manner,
    ) -> Result<Reader, Failure> {
        let (_, path) = self.locate(file.name())?;
        let manner = Manner { is_tolerant: self.has_dead_letters, ..manner };
        let (format, sizes) = (&self.format, Sizes::default());
        Reader::open(Request { file: file.clone(), path, range, format, resume, manner, sizes })
    }

    /// A file system that is away must not pass for files that were deleted.
    pub(crate) fn is_there(&self, whole: &str) -> bool {
        let Some(path) = self.path.as_ref().filter(|it| !heddle_proto::plan::is_url(it)) else {
            return true;
        };
        let root = if path == whole { self.reach.folder_of(path) } else { self.reach.input(path) };
        root.and_then(|root| root.stat("")).is_ok_and(|found| found.is_some())
    }
}
