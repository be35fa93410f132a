//! The commands that ask a cluster about its jobs and workers.

use super::answer::{print, print_each, print_list};
use crate::args::{AuditArgs, ClientArgs, JobRef, LogFilter, Patience, UiArgs, WhyArgs};
use crate::error::{Error, Exit, Result, means_no_leader};
use crate::link::{with_client, with_link};
use crate::{follow, show, terminal};
use heddle_proto::JobId;

pub(crate) async fn jobs(args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        print_list("jobs", &client.jobs().await?, args.format, show::jobs)
    })
    .await
}

pub(crate) async fn workers(args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        print_list("workers", &client.workers().await?, args.format, show::workers)
    })
    .await
}

pub(crate) async fn usage(args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        print_list("usage", &client.usage().await?, args.format, show::tenancy::usage)
    })
    .await
}

pub(crate) async fn audit(AuditArgs { tenant, last, client: args }: AuditArgs) -> Result {
    with_client(&args, async |client| {
        print_each(&client.audit(tenant, last).await?, args.format, show::tenancy::audit_entry)
    })
    .await
}

pub(crate) async fn status(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        print(&client.status(id).await?, args.format, |status| match &status.failure {
            Some(failure) => {
                format!("{}\n\n{}", show::job(status), show::failure_of(status, failure))
            }
            None => show::job(status),
        })
    })
    .await
}

pub(crate) async fn why(
    WhyArgs { job: JobRef { id, client: args }, transition }: WhyArgs,
) -> Result {
    with_client(&args, async |client| {
        let (why, job) = (client.why(id, transition).await?, client.status(id).await?);
        print(&why, args.format, |why| match transition {
            Some(_) => show::chain(why),
            None => {
                let (headline, findings) = (show::headline(&job), show::findings(&why.findings));
                format!("{headline}\n\n{findings}\n\nWhat led to its state:\n{}", show::chain(why))
            }
        })
    })
    .await
}

pub(crate) async fn ui(UiArgs { valid_for, token, client: args }: UiArgs) -> Result {
    with_client(&args, async |client| {
        let ticket = client.sign_in(valid_for).await?;
        let link = ticket.link("");
        let mut json = serde_json::json!(ticket);
        json["link"] = link.clone().into();
        print(&json, args.format, |_| if token { ticket.token.clone() } else { link.clone() })
    })
    .await
}

pub(crate) async fn wait(JobRef { id, client: args }: JobRef, patience: Patience) -> Result {
    with_link(&args, patience.reconnect_timeout, async |link| {
        follow::conclude(&follow::watch(link, id).await?, args.format)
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

pub(crate) async fn restart(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        client.restart(id).await?;
        print(&client.status(id).await?, args.format, show::headline)
    })
    .await
}

/// A job that cannot be deleted does not spare the ones after it.
pub(crate) async fn delete(ids: &[JobId], args: ClientArgs) -> Result {
    with_client(&args, async |client| {
        let (mut deleted, mut outcome) = (Vec::new(), Ok(()));
        for &id in ids {
            match client.delete(id).await {
                Ok(()) => deleted.push(id),
                Err(failure) if means_no_leader(&failure) => {
                    outcome = Err(failure.into());
                    break;
                }
                Err(failure) => {
                    Error::from(failure).report();
                    outcome = Err(Error::already_told(Exit::Failed));
                }
            }
        }
        let printed = match args.format.json {
            true => terminal::json(&serde_json::json!({ "deleted": deleted })),
            false => print_each(&deleted, args.format, |id| format!("Deleted job {id}")),
        };
        outcome.and(printed)
    })
    .await
}

pub(crate) async fn attempts(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        print_list("attempts", &client.attempts(id).await?, args.format, show::attempts)
    })
    .await
}

pub(crate) async fn logs(
    JobRef { id, client: args }: JobRef,
    follow: bool,
    filter: &LogFilter,
    patience: Patience,
) -> Result {
    with_link(&args, patience.reconnect_timeout, async |link| {
        follow::logs(link, id, follow, |lines| {
            let lines: Vec<_> = lines.iter().filter(|line| filter.admits(line)).cloned().collect();
            print_each(&lines, args.format, show::log_line)
        })
        .await
    })
    .await
}

pub(crate) async fn events(JobRef { id, client: args }: JobRef) -> Result {
    with_client(&args, async |client| {
        client.events(id, |events| print_each(events, args.format, show::transition)).await
    })
    .await
}
