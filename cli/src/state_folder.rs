//! The state folder of `heddle run`: an AM's store, whose latest job the next run goes on with.

use crate::client::Start;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::job::Job;
use crate::link::Link;
use crate::{follow, terminal};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{JobStatus, State};
use heddle_proto::stream::{CheckpointId, Origin, StreamRequest};
use heddle_proto::{Code, Failure, JobId};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

const LOCK: &str = "heddle-run.lock";
const ADVICE: &str = "run this again";

pub(crate) struct StateFolder {
    path: PathBuf,
    from: Option<CheckpointId>,
    drop_state: bool,
    _lock: File,
}

impl StateFolder {
    pub(crate) fn open(
        path: &Path,
        from: Option<CheckpointId>,
        drop_state: bool,
        plan: &JobPlan,
    ) -> Result<Self> {
        let refuse = |problem: String, fix: &str| {
            let message = format!("cannot use {} as a state folder: {problem}", path.display());
            Error::usage(Failure::new(Code::STORE, message).fix(fix))
        };
        let own = "give --state a folder of its own, which this user can write";
        let existed = path.exists();
        let real = fs::create_dir_all(path).and_then(|()| path.canonicalize());
        let real = real.map_err(|error| refuse(error.to_string(), own))?;
        let is_foreign = !real.join(LOCK).exists()
            && fs::read_dir(&real).is_ok_and(|mut it| it.next().is_some());
        let problem =
            overlap(&real, plan).or(is_foreign.then(|| "it holds other files".to_owned()));
        if let Some(problem) = problem {
            // It fails for a folder that holds anything.
            let _ = (!existed).then(|| fs::remove_dir(&real));
            return Err(refuse(problem, own));
        }
        let lock = File::create(real.join(LOCK)).map_err(|error| refuse(error.to_string(), own))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: real, from, drop_state, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(refuse("another run is using it".into(), "wait for that run to end"))
            }
            Err(TryLockError::Error(error)) => Err(refuse(error.to_string(), own)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps the job that an earlier run left from going on with its old plan. That may take workers.
    pub(crate) async fn halt_latest(&self, link: &Link, plan: &JobPlan) -> Result {
        let Some(latest) = jobs(link).await?.pop() else { return Ok(()) };
        if !latest.state.has_ended() && !follow::suspend(link, latest.id).await? {
            follow::watch(link, latest.id).await?;
        }
        if latest.name != plan.name {
            let message =
                format!("{} holds the state of the job {:?}", self.path.display(), latest.name);
            let fix = "give each job a state folder of its own";
            return Err(Error::usage(Failure::new(Code::STATE_MISMATCH, message).fix(fix)));
        }
        Ok(())
    }

    /// Returns the job that now runs, or that has already succeeded.
    pub(crate) async fn go_on(
        &self,
        link: &Link,
        job: &Job,
        plan: &JobPlan,
        stop: &Interrupt,
    ) -> Result<JobId> {
        let jobs = jobs(link).await?;
        let start = match (jobs.last(), self.from) {
            (latest, Some(id)) => {
                let origin = self.find(id, &jobs)?;
                if let Some(latest) = latest.filter(|latest| !latest.state.has_ended()) {
                    follow::cancel(link, latest.id).await?;
                    follow::watch(link, latest.id).await?;
                }
                Some(origin)
            }
            (Some(latest), None) if latest.state == State::Succeeded => {
                let path = self.path.display();
                terminal::note(&format!(
                    "The job has already succeeded. Remove {path} to run it afresh."
                ));
                return Ok(latest.id);
            }
            (Some(latest), None) if !latest.state.has_ended() => {
                return stop.unless_requested(self.resume(link, latest, job, plan)).await;
            }
            (Some(latest), None) => {
                let has_saved = latest
                    .stream
                    .as_ref()
                    .is_some_and(|it| it.committing.is_some() || !it.retained.is_empty());
                has_saved.then_some(Origin::Checkpoint { job: latest.id, id: None })
            }
            (None, None) => None,
        };
        let start: Start = start.map(|origin| (origin, self.drop_state));
        let goes_on = start.is_some();
        let id = follow::submit(link, job, plan, start, stop).await?;
        if goes_on {
            announce(&link.persist(ADVICE, async |client| Ok(client.status(id).await?)).await?);
        }
        Ok(id)
    }

    async fn resume(
        &self,
        link: &Link,
        latest: &JobStatus,
        job: &Job,
        plan: &JobPlan,
    ) -> Result<JobId> {
        let (plan, drop_state) = (Some(Box::new(plan.clone())), self.drop_state);
        let request =
            StreamRequest::Resume { job: latest.id, plan, rescale: Vec::new(), drop_state };
        let resuming = link.persist(ADVICE, async |client| {
            client.upload(&job.blobs).await?;
            Ok(client.order(request.clone()).await?)
        });
        resuming.await?;
        announce(latest);
        Ok(latest.id)
    }

    fn find(&self, id: CheckpointId, jobs: &[JobStatus]) -> Result<Origin> {
        let kept = || {
            jobs.iter().rev().flat_map(|job| {
                job.stream.iter().flat_map(|it| &it.retained).map(|&id| (job.id, id))
            })
        };
        let (job, _) = kept().find(|&(_, kept)| kept == id).ok_or_else(|| {
            let ids = std::collections::BTreeSet::from_iter(kept().map(|(_, id)| id));
            let ids = Vec::from_iter(ids.iter().map(u64::to_string)).join(", ");
            let message = format!("{} holds no checkpoint {id}", self.path.display());
            let fix = if ids.is_empty() {
                "leave out --from".to_owned()
            } else {
                format!("it holds {ids}")
            };
            Failure::new(Code::UNKNOWN_SAVEPOINT, message).fix(fix)
        })?;
        Ok(Origin::Checkpoint { job, id: Some(id) })
    }
}

async fn jobs(link: &Link) -> Result<Vec<JobStatus>> {
    link.persist(ADVICE, async |client| Ok(client.jobs().await?)).await
}

fn announce(job: &JobStatus) {
    match job.stream.as_ref().and_then(|stream| stream.retained.last()) {
        Some(id) => terminal::note(&format!("Going on from checkpoint {id}")),
        None => terminal::note("Going on with the job that an earlier run began"),
    }
}

/// Its files must be neither overwritten nor read as input. Hidden names are spared both.
fn overlap(folder: &Path, plan: &JobPlan) -> Option<String> {
    let outputs = plan.outputs.iter().map(|output| ("output", PathBuf::from(&output.path)));
    let paths = plan.vertices.iter().filter_map(|vertex| vertex.input.as_ref()?.path.as_ref());
    let inputs = paths.filter_map(|it| {
        Some(("input", Path::new(&it.base).join(&it.written).canonicalize().ok()?))
    });
    let is_hidden = |below: &Path| {
        below.iter().any(|name| heddle_proto::plan::is_hidden(name.as_encoded_bytes()))
    };
    let (kind, path) = outputs.chain(inputs).find(|(kind, path)| {
        let is_inside =
            folder.strip_prefix(path).is_ok_and(|below| *kind == "output" || !is_hidden(below));
        is_inside || path.starts_with(folder)
    })?;
    Some(format!("it overlaps the {kind} {}", path.display()))
}
