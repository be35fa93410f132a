//! `heddle drain`.

use super::answer::print;
use crate::args::DrainArgs;
use crate::client::Client;
use crate::error::{Error, Exit, Result};
use crate::link::with_link;
use crate::{show, terminal};
use heddle_proto::status::{Duty, WorkerStatus};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL_PERIOD: Duration = Duration::from_millis(50);
const WARNING_PERIOD: Duration = Duration::from_secs(1);
/// A worker that is gone for less may only be joining a new AM.
const REJOIN_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) async fn drain(args: DrainArgs) -> Result {
    with_link(&args.client, args.patience.reconnect_timeout, async |link| {
        let advice = "run this again once an AM leads";
        let workers = link.persist(advice, async |client| Ok(client.workers().await?)).await?;
        // Its id changes whenever it joins.
        let address = find(&workers, &args.worker)?.address.clone();
        let worker =
            link.persist(advice, async |client| see_through(client, &address, &args).await);
        print(&worker.await?, args.client.format, |worker| {
            format!(
                "Worker {} ({}): {}",
                worker.id,
                terminal::escape(&address),
                worker.state.name()
            )
        })
    })
    .await
}

fn find<'a>(workers: &'a [WorkerStatus], name: &str) -> Result<&'a WorkerStatus> {
    let is_meant =
        |it: &&WorkerStatus| [&it.id.to_string(), &it.address, &it.host].contains(&&name.into());
    let problem = match Vec::from_iter(workers.iter().filter(is_meant))[..] {
        [worker] => return Ok(worker),
        [] => "there is no worker",
        _ => "several workers are on the host",
    };
    let (name, all) = (terminal::escape(name), show::workers(workers));
    Err(Error::new(
        Exit::Failed,
        format!("{problem} `{name}`\n  fix: give one of these ids\n{all}"),
    ))
}

async fn see_through(client: &Client, address: &str, args: &DrainArgs) -> Result<WorkerStatus> {
    let (mut told, mut seen_at, mut warned_at) = (None, Instant::now(), Instant::now());
    let mut warnings = BTreeSet::new();
    while seen_at.elapsed() < REJOIN_PATIENCE {
        if let Some(worker) = client.workers().await?.into_iter().find(|it| it.address == address) {
            seen_at = Instant::now();
            if told.replace(worker.id) != Some(worker.id) {
                client.drain(worker.id, args.undo).await?;
            }
            let is_done = match worker.state {
                Duty::Serving => args.undo,
                Duty::Draining | Duty::Leaving => args.detach && !args.undo,
                Duty::Drained => !args.undo,
            };
            if is_done {
                return Ok(worker);
            }
        }
        if warned_at.elapsed() >= WARNING_PERIOD {
            warned_at = Instant::now();
            for job in client.jobs().await? {
                for warning in job.stream.into_iter().flat_map(|stream| stream.warnings) {
                    let line = format!("warning: job {}: {}", job.id, terminal::escape(&warning));
                    warnings.insert(line.clone()).then(|| terminal::note(&line));
                }
            }
        }
        sleep(POLL_PERIOD).await;
    }
    let problem = format!("the worker at {} has left the cluster", terminal::escape(address));
    Err(Error::new(Exit::Failed, problem))
}
