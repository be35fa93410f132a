//! `heddle submit`.

use crate::args::SubmitArgs;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::link::Link;
use crate::{follow, sandbox, terminal};

pub(crate) async fn submit(args: SubmitArgs) -> Result {
    let file = job::read_file(args.job, args.commit, None)?;
    let stop = Interrupt::listen()?;
    let mut job = stop.unless_requested(Job::gather(file, &sandbox::open()?)).await?;
    let mut plan = job.plan(None)?;
    plan.policy.priority = args.priority.unwrap_or(plan.policy.priority);
    let origin = args.from.map(|origin| (origin, args.drop_state));
    let format = args.client.format;
    let link = Link::open(&args.client, args.patience.reconnect_timeout);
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
