//! Starts a job, follows it to its end through any change of AM, and reports that end.

use crate::args::Format;
use crate::client::{Client, Start, Token};
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::job::Job;
use crate::link::Link;
use crate::seen::SeenLines;
use crate::show::progress::Progress;
use crate::{show, terminal};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{JobStatus, LogLine, State};
use heddle_proto::stream::StreamRequest;
use heddle_proto::{Code, JobId};
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// Progress is shown on a timer, so a job that ends before the first tick shows none.
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Uploads a job's files and submits it. However often the AM is lost, one job starts.
pub(crate) async fn submit(
    link: &Link,
    job: &Job,
    plan: &JobPlan,
    start: Start,
    stop: &Interrupt,
) -> Result<JobId> {
    let advice = "the job has not started; submit it again once an AM leads";
    let uploading = link.persist(advice, async |client| client.upload(&job.blobs).await);
    stop.unless_requested(uploading).await?;

    let (token, mut retried) = (Token::new()?, false);
    let advice = "the job may have started; once an AM leads, look for it with `heddle jobs`";
    let mut submitting = pin!(link.persist(advice, async |client| {
        // Files that no job uses yet are not kept for ever.
        if std::mem::replace(&mut retried, true) {
            client.upload(&job.blobs).await?;
        }
        client.submit(token, plan, start.clone()).await
    }));
    // Not interruptible: the job could start without this command learning its id.
    tokio::select! {
        id = &mut submitting => return id,
        () = stop.requested() => {}
    }
    terminal::note(
        "Finding out whether the job started. Press Ctrl-C again to exit without waiting.",
    );
    submitting.await
}

/// Shows progress until the job has ended.
pub(crate) async fn watch(link: &Link, job: JobId) -> Result<JobStatus> {
    let mut progress = Progress::new();
    let advice = format!("the job is not cancelled; once an AM leads, run `heddle wait {job}`");
    link.persist(&advice, async |client| watch_on(client, job, &mut progress).await).await
}

async fn watch_on(client: &Client, job: JobId, progress: &mut Progress) -> Result<JobStatus> {
    let mut changes = client.watch(job).await?;
    let mut status = changes.status().await?;
    let mut redraws = interval_at(Instant::now() + REDRAW_INTERVAL, REDRAW_INTERVAL);
    redraws.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !status.state.has_ended() {
        tokio::select! {
            changed = changes.status() => status = changed?,
            _ = redraws.tick() => progress.show(&status),
        }
    }
    Ok(status)
}

/// Like [`watch`], but an interrupt cancels the job.
pub(crate) async fn attend(link: &Link, job: JobId, stop: &Interrupt) -> Result<JobStatus> {
    tokio::select! {
        status = watch(link, job) => status,
        Err(error) = cancel_when_asked(link, job, stop) => Err(error),
    }
}

async fn cancel_when_asked(link: &Link, job: JobId, stop: &Interrupt) -> Result {
    stop.requested().await;
    terminal::note("Cancelling the job. Press Ctrl-C again to exit without waiting.");
    cancel(link, job).await
}

pub(crate) async fn cancel(link: &Link, job: JobId) -> Result {
    let advice = format!("once an AM leads, run `heddle cancel {job}`");
    link.persist(&advice, async |client| match client.cancel(job).await {
        Err(failure) if failure.code == Code::TOO_LATE => {
            terminal::note(&failure.message);
            Ok(())
        }
        other => Ok(other?),
    })
    .await
}

/// Returns false if it is too late, since the job is ending anyway.
pub(crate) async fn suspend(link: &Link, job: JobId) -> Result<bool> {
    link.persist("run this again", async |client| {
        match client.order(StreamRequest::Suspend(job)).await {
            Err(failure) if failure.code == Code::TOO_LATE => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    })
    .await
}

/// Gives each line of the job's log once: those so far, or with `follow` all until it ends.
pub(crate) async fn logs(
    link: &Link,
    job: JobId,
    follow: bool,
    mut each: impl FnMut(&[LogLine]) -> Result,
) -> Result {
    let mut seen = SeenLines::default();
    link.persist("run this again once an AM leads", async |client| {
        seen.rewind();
        client.logs(job, follow, |lines| each(&seen.fresh(lines))).await
    })
    .await
}

/// Prints the summary of a job that has ended or is suspended, and fails if the job has.
pub(crate) fn conclude(status: &JobStatus, format: Format) -> Result {
    let printed =
        if format.json { terminal::json(status) } else { terminal::result(&show::job(status)) };
    verdict(status).and(printed)
}

pub(crate) fn verdict(status: &JobStatus) -> Result {
    match (status.state, &status.failure) {
        (State::Succeeded | State::Suspended, _) => Ok(()),
        (_, Some(failure)) => Err(Error::new(Exit::Failed, show::failure_of(status, failure))),
        (state, None) => Err(Error::new(Exit::Failed, format!("the job is {}", state.name()))),
    }
}
