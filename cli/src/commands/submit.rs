//! `heddle submit` and `heddle upgrade`, which send a job file to a cluster.

use super::query::print;
use crate::args::{JobRef, SubmitArgs, UpgradeArgs};
use crate::client::Token;
use crate::error::{Error, Exit, Result, means_no_leader};
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::link::{Link, with_link};
use crate::{follow, sandbox, show, terminal};
use heddle_jobfile::JobFile;
use heddle_proto::plan::JobPlan;

pub(crate) async fn submit(args: SubmitArgs) -> Result {
    let file = job::read_file(args.job, args.sending.commit, None)?;
    let stop = Interrupt::listen()?;
    let (job, plan) = stop.unless_requested(prepare(file, args.sending.priority)).await?;
    let origin = args.from.map(|origin| (origin, args.drop_state));
    let format = args.client.format;
    let link = Link::open(&args.client, args.sending.patience.reconnect_timeout);
    let link = stop.unless_requested(link).await?;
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

async fn prepare(file: JobFile, priority: Option<i32>) -> Result<(Job, JobPlan)> {
    let mut job = Job::gather(file, &sandbox::open()?).await?;
    let mut plan = job.plan(None)?;
    plan.policy.priority = priority.unwrap_or(plan.policy.priority);
    Ok((job, plan))
}
