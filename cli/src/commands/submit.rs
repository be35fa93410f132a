//! `heddle submit` and `heddle upgrade`, which send a job file to a cluster.

use super::answer::print;
use crate::args::{JobRef, SubmitArgs, UpgradeArgs};
use crate::client::Token;
use crate::error::{Error, Exit, Result, means_no_leader};
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::link::{Link, with_link};
use crate::{follow, sandbox, show, terminal};
use futures::future::OptionFuture;
use heddle_jobfile::JobFile;
use heddle_proto::plan::JobPlan;
use std::pin::pin;
use std::time::Duration;
use tokio::time::timeout;

/// A connection is not kept through a build that takes longer.
const IDLE_LINK: Duration = Duration::from_secs(1);

pub(crate) async fn submit(args: SubmitArgs) -> Result {
    let file = job::read_file(args.job, args.sending.commit, None)?;
    let stop = Interrupt::listen()?;
    let connect = || Link::open(&args.client, args.sending.patience.reconnect_timeout);
    let preparing = connect_during(connect, prepare(file, args.sending.priority));
    let (link, (job, plan)) = stop.unless_requested(preparing).await?;
    let origin = args.from.map(|origin| (origin, args.drop_state));
    let format = args.client.format;
    let submitting = async {
        let id = follow::submit(&link, &job, &plan, origin, &stop).await?;
        match (args.detach, format.json) {
            (true, true) => {
                let advice = format!("the job was submitted, and its id is {id}");
                let status = link.persist(&advice, async |client| Ok(client.status(id).await?));
                terminal::json(&status.await?)
            }
            (true, false) => terminal::result(&id.to_string()),
            (false, _) => {
                terminal::note(&format!("Submitted job {id}"));
                follow::conclude(&follow::attend(&link, id, &stop).await?, format)
            }
        }
    };
    let result = submitting.await;
    link.close().await;
    result
}

pub(crate) async fn upgrade(args: UpgradeArgs) -> Result {
    let file = job::read_file(args.job, args.sending.commit, None)?;
    let (job, plan) = prepare(file, args.sending.priority).await?;
    let (JobRef { id, client }, token) = (args.running, Token::new()?);
    with_link(&client, args.sending.patience.reconnect_timeout, async |link| {
        let advice = format!("once an AM leads, `heddle status {id}` shows how it went");
        let upgrading = link.persist(&advice, async |client| {
            client.upload(&job.blobs).await?;
            match client.upgrade(id, token, &plan, args.drop_state).await {
                // Its text may be the new plugin's.
                Err(failure) if !means_no_leader(&failure) => {
                    Err(Error::new(Exit::Failed, show::failure(&failure)))
                }
                result => Ok(result.and(client.status(id).await)?),
            }
        });
        print(&upgrading.await?, client.format, show::headline)
    })
    .await
}

/// The handshake would otherwise be a good part of a short job's time. An error of `work` comes first.
async fn connect_during<T, F: Future<Output = Result<Link>>>(
    connect: impl Fn() -> F,
    work: impl Future<Output = Result<T>>,
) -> Result<(Link, T)> {
    let (mut work, mut connecting) = (pin!(work), pin!(connect()));
    let early = tokio::select! {
        biased;
        link = &mut connecting => link.ok(),
        done = &mut work => {
            let done = done?;
            return Ok((connecting.await?, done));
        }
    };
    let done = timeout(IDLE_LINK, &mut work).await.ok();
    let done = match (early, done) {
        (Some(link), Some(Ok(done))) => return Ok((link, done)),
        (link, done) => {
            OptionFuture::from(link.map(Link::close)).await;
            if let Some(done) = done { done? } else { work.await? }
        }
    };
    Ok((connect().await?, done))
}

async fn prepare(file: JobFile, priority: Option<i32>) -> Result<(Job, JobPlan)> {
    let mut job = Job::gather(file, &sandbox::open()?).await?;
    let mut plan = job.plan(None)?;
    plan.policy.priority = priority.unwrap_or(plan.policy.priority);
    Ok((job, plan))
}
