//! The commands that ask a cluster about its jobs and workers.

use crate::args::{ClientArgs, Format, JobRef};
use crate::client::with_client;
use crate::error::Result;
use crate::{follow, show, terminal};
use serde::Serialize;

pub(crate) async fn jobs(args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        print(&client.jobs().await?, args.format, |jobs| show::jobs(jobs))
    })
    .await
}

pub(crate) async fn workers(args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        print(&client.workers().await?, args.format, |workers| show::workers(workers))
    })
    .await
}

pub(crate) async fn status(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        print(&client.status(id).await?, args.format, |status| match &status.failure {
            Some(failure) => format!("{}\n\n{}", show::job(status), show::failure(failure)),
            None => show::job(status),
        })
    })
    .await
}

pub(crate) async fn wait(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        follow::conclude(&follow::watch(client, id).await?, args.format)
    })
    .await
}

pub(crate) async fn cancel(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        client.cancel(id).await?;
        print(&client.status(id).await?, args.format, show::headline)
    })
    .await
}

pub(crate) async fn logs(JobRef { id, client: args }: JobRef, follow: bool) -> Result {
    with_client(&args, async |client| {
        client.logs(id, follow, |lines| print_each(lines, args.format, show::log_line)).await
    })
    .await
}

pub(crate) async fn events(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        client.events(id, |events| print_each(events, args.format, show::transition)).await
    })
    .await
}

fn print<T: Serialize>(value: &T, format: Format, as_text: impl Fn(&T) -> String) -> Result {
    if format.json { terminal::json(value) } else { terminal::result(&as_text(value)) }
}

fn print_each<T: Serialize>(values: &[T], format: Format, as_text: fn(&T) -> String) -> Result {
    match values {
        [] => Ok(()),
        _ if format.json => terminal::json_lines(values),
        _ => terminal::result(&values.iter().map(as_text).collect::<Vec<_>>().join("\n")),
    }
}
