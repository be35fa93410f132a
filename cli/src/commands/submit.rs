//! `heddle submit`.

use crate::args::SubmitArgs;
use crate::client::Client;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::{follow, sandbox, terminal};

pub(crate) async fn submit(args: SubmitArgs) -> Result {
    let file = job::read_file(args.job, args.commit, None)?;
    let stop = Interrupt::listen()?;
    let mut job = stop.unless_requested(Job::gather(file, &sandbox::open()?)).await?;
    let plan = job.plan(None)?;
    let format = args.client.format;
    let client = stop.unless_requested(Client::open(&args.client)).await?;
    let submitting = async {
        stop.unless_requested(client.upload(&job.blobs)).await?;
        // Not interruptible: the job could start without this command learning its id.
        let id = client.submit(plan).await?;
        match (args.detach, format.json) {
            (true, true) => terminal::json(&client.status(id).await?),
            (true, false) => terminal::result(&id.to_string()),
            (false, _) => {
                terminal::note(&format!("Submitted job {id}"));
                follow::conclude(&follow::attend(&client, id, &stop).await?, format)
            }
        }
    };
    let result = submitting.await;
    client.close().await;
    result
}
