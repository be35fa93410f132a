//! Follows a job to its end, and reports that end.

use crate::args::Format;
use crate::client::Client;
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::show::progress::Progress;
use crate::{show, terminal};
use heddle_proto::status::{JobStatus, State};
use heddle_proto::{Code, Failure, JobId};
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// Progress is shown on a timer, so a job that ends before the first tick shows none.
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Shows progress until the job has ended.
pub(crate) async fn watch(client: &Client, job: JobId) -> Result<JobStatus> {
    let mut changes = client.watch(job).await?;
    let mut status = changes.status().await?;
    let mut progress = Progress::new();
    let mut redraws = interval_at(Instant::now() + REDRAW_INTERVAL, REDRAW_INTERVAL);
    redraws.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !status.state.has_ended() {
        tokio::select! {
            changed = changes.status() => status = changed.map_err(|cause| lost_sight(job, cause))?,
            _ = redraws.tick() => progress.show(&status),
        }
    }
    Ok(status)
}

fn lost_sight(job: JobId, cause: Failure) -> Failure {
    if cause.code != Code::UNREACHABLE {
        return cause;
    }
    cause.fix(format!("the job is not cancelled; once the AM is back, run `heddle wait {job}`"))
}

/// Like [`watch`], but an interrupt cancels the job.
pub(crate) async fn attend(client: &Client, job: JobId, stop: &Interrupt) -> Result<JobStatus> {
    let mut ended = pin!(watch(client, job));
    tokio::select! {
        status = &mut ended => return status,
        () = stop.requested() => {}
    }
    terminal::note("Cancelling the job. Press Ctrl-C again to exit without waiting.");
    match client.cancel(job).await {
        Err(failure) if failure.code == Code::TOO_LATE => terminal::note(&failure.message),
        other => other?,
    }
    ended.await
}

/// Prints the summary of a job that has ended, and fails unless it succeeded.
pub(crate) fn conclude(status: &JobStatus, format: Format) -> Result {
    let printed =
        if format.json { terminal::json(status) } else { terminal::result(&show::job(status)) };
    verdict(status).and(printed)
}

pub(crate) fn verdict(status: &JobStatus) -> Result {
    match (status.state, &status.failure) {
        (State::Succeeded, _) => Ok(()),
        (_, Some(failure)) => Err(Error::new(Exit::Failed, show::failure(failure))),
        (state, None) => Err(Error::new(Exit::Failed, format!("the job is {}", state.name()))),
    }
}
