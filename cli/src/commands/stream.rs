//! The commands for suspension, savepoints and state.

use super::answer::{print, print_list};
use crate::args::{JobRef, ResumeArgs, SavepointCommand, StateCommand};
use crate::client::unexpected;
use crate::error::Result;
use crate::link::with_client;
use crate::{show, terminal};
use heddle_proto::stream::StreamRequest;

pub(crate) async fn suspend(job: JobRef) -> Result {
    order(StreamRequest::Suspend(job.id), job).await
}

pub(crate) async fn resume(ResumeArgs { job, parallelism: rescale }: ResumeArgs) -> Result {
    // Its plan is unchanged, so whatever state does not fit has been dropped by an earlier request.
    order(StreamRequest::Resume { job: job.id, plan: None, rescale, drop_state: true }, job).await
}

async fn order(request: StreamRequest, JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        client.order(request.clone()).await?;
        print(&client.status(id).await?, args.format, show::headline)
    })
    .await
}

pub(crate) async fn savepoint(command: SavepointCommand) -> Result {
    match command {
        SavepointCommand::Create { job: JobRef { id, client: args }, name } => {
            with_client(&args, async |client| {
                let saved =
                    client.savepoints(StreamRequest::Save { job: id, name: name.clone() }).await?;
                print(saved.first().ok_or_else(unexpected)?, args.format, |_| {
                    show::savepoints(&saved)
                })
            })
            .await
        }
        SavepointCommand::List(args) => {
            with_client(&args, async |client| {
                let all = client.savepoints(StreamRequest::Savepoints).await?;
                print_list("savepoints", &all, args.format, show::savepoints)
            })
            .await
        }
        SavepointCommand::Delete { name, client: args } => {
            with_client(&args, async |client| {
                client.order(StreamRequest::DeleteSavepoint(name.clone())).await?;
                let deleted = serde_json::json!({ "deleted": [name] });
                print(&deleted, args.format, |_| format!("Deleted savepoint {name}"))
            })
            .await
        }
    }
}

pub(crate) async fn state(StateCommand::Get { job, vertex, key }: StateCommand) -> Result {
    with_client(&job.client, async |client| {
        terminal::json(&client.state(job.id, vertex.clone(), key.clone()).await?)
    })
    .await
}
