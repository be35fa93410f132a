//! `heddle run`.

use crate::args::RunArgs;
use crate::claim::Claim;
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::link::Link;
use crate::local::LocalCluster;
use crate::scratch::Scratch;
use crate::{follow, print, sandbox, show, terminal};
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{JobStatus, Level, LogLine};
use heddle_proto::{Code, Failure};
use std::env;
use std::path::{Path, PathBuf};

pub(crate) async fn run(args: RunArgs) -> Result {
    let file = job::read_file(args.job, args.commit, args.limit)?;
    let prints = file.prints();
    if prints && args.format.json {
        return Err(Error::usage(
            "--json and an output of `-` would both write to stdout\n  fix: leave one of them out",
        ));
    }
    let stop = Interrupt::listen()?;
    stop.include_hangups()?;
    let sandbox = sandbox::open()?;
    let mut job = stop.unless_requested(Job::gather(file, &sandbox)).await?;

    let scratch = Scratch::make(&args.dir.unwrap_or_else(env::temp_dir))?;
    stop.guard_scratch(scratch.path().to_owned());
    let stdout_folder = scratch.path().join("stdout").to_string_lossy().into_owned();
    let mut plan = job.plan(Some(&stdout_folder))?;
    // What is deleted in a moment is not worth syncing.
    plan.sync &= plan.outputs.iter().any(|output| output.path != stdout_folder);
    let outputs = plan.outputs.iter().filter(|output| output.path != stdout_folder);
    let claim = Claim::take(outputs.map(|output| Path::new(&output.path)), plan.sync)?;

    let cluster =
        LocalCluster::start(args.workers, args.capacity, scratch.path(), &sandbox).await?;
    let ended = tokio::select! {
        ended = run_on(&cluster, &job, plan, &stop) => ended,
        failure = cluster.failed() => Err(Error::new(Exit::Failed, failure)),
    };
    cluster.stop().await;
    drop(claim);
    let mut status = ended?;

    if !prints {
        return follow::conclude(&status, args.format);
    }
    status.outputs.retain(|output| output.path != stdout_folder);
    if follow::verdict(&status).is_ok() {
        stop.unless_requested(print_output(stdout_folder.into())).await?;
    }
    terminal::note(&show::job(&status));
    follow::verdict(&status)
}

async fn run_on(
    cluster: &LocalCluster,
    job: &Job,
    plan: JobPlan,
    stop: &Interrupt,
) -> Result<JobStatus> {
    let link = stop.unless_requested(cluster.connect()).await?;
    let ended = run_with(&link, job, &plan, stop).await;
    link.close().await;
    ended
}

async fn run_with(link: &Link, job: &Job, plan: &JobPlan, stop: &Interrupt) -> Result<JobStatus> {
    let id = follow::submit(link, job, plan, stop).await?;
    let show_debug = tracing::enabled!(tracing::Level::DEBUG);
    let logs = follow::logs(link, id, true, |lines| {
        let shown = |line: &&LogLine| show_debug || line.level > Level::Debug;
        let lines: Vec<_> = lines.iter().filter(shown).map(show::brief_log_line).collect();
        if !lines.is_empty() {
            terminal::note(&lines.join("\n"));
        }
        Ok(())
    });
    Ok(tokio::try_join!(follow::attend(link, id, stop), logs)?.0)
}

/// On a thread of its own, so that Ctrl-C works while the reader is not reading.
async fn print_output(folder: PathBuf) -> Result {
    let printed = tokio::task::spawn_blocking(move || print::committed(&folder)).await;
    printed.map_err(|error| Failure::new(Code::INTERNAL, error.to_string()))?
}
