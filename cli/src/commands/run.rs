//! `heddle run`.

use super::bundles;
use crate::args::{Capacity, Format, RunArgs};
use crate::claim::Claim;
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::job::{self, Job};
use crate::link::Link;
use crate::local::LocalCluster;
use crate::state_folder::StateFolder;
use crate::{follow, print, profile, sandbox, scratch, show, terminal, watch};
use heddle_proto::client::Ticket;
use heddle_proto::plan::{JobPlan, is_url};
use heddle_proto::status::{JobStatus, Level, LogLine, State};
use heddle_proto::{Code, Failure, JobId};
use heddle_sandbox::Sandbox;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// No worker will join, so tasks that run together and find too few slots never will.
const SLOT_TIMEOUT_MS: u64 = 30_000;
/// How often a streaming job's output of `-` is looked at.
const PRINT_PERIOD: Duration = Duration::from_millis(50);

struct Run {
    job: Job,
    plan: JobPlan,
    state: Option<StateFolder>,
    stop: Interrupt,
    secrets: Option<PathBuf>,
    /// The folder that stands in for an output of `-`, in a job that commits as it goes.
    streamed: Option<PathBuf>,
    has_ui: bool,
}

pub(crate) async fn run(args: RunArgs) -> Result {
    let stop = Interrupt::listen()?;
    stop.include_hangups()?;
    if args.watch { watch::watch(args, stop).await } else { run_once(args, stop).await }
}

pub(crate) async fn run_once(args: RunArgs, stop: Interrupt) -> Result {
    let file = job::read_file(args.job, args.commit, args.limit)?;
    let prints = file.prints();
    if prints && args.format.json {
        return Err(Error::usage(
            "--json and an output of `-` would both write to stdout\n  fix: leave one of them out",
        ));
    }
    if prints && args.state.is_some() {
        return Err(Error::usage(
            "--state cannot keep track of an output of `-`\n  fix: write to a folder",
        ));
    }
    let sandbox = sandbox::open()?;
    let mut job = stop.unless_requested(Job::gather(file, &sandbox)).await?;

    let scratch = scratch::make(&args.dir.unwrap_or_else(env::temp_dir))?;
    stop.guard_scratch(scratch.path().to_owned());
    let stdout_folder = scratch.path().join("stdout").to_string_lossy().into_owned();
    let mut plan = job.plan(Some(&stdout_folder))?;
    // What is deleted in a moment is not worth syncing.
    plan.sync &= plan.outputs.iter().any(|output| output.path != stdout_folder);
    if plan.stream.is_some() || plan.edges.iter().any(|edge| edge.pipelined) {
        plan.policy.slot_timeout_ms.get_or_insert(SLOT_TIMEOUT_MS);
    }
    let capacity = args.capacity.fitted(args.workers, plan.slots_needed())?;
    let open = |path| StateFolder::open(path, args.from, args.drop_state, &plan);
    let state = args.state.as_deref().map(open).transpose()?;
    let outputs = plan.outputs.iter().filter(|it| it.path != stdout_folder && !is_url(&it.path));
    let claim = Claim::take(outputs.map(|output| Path::new(&output.path)), plan.sync)?;

    let streamed = (prints && plan.stream.is_some()).then(|| stdout_folder.clone().into());
    let run =
        Run { job, plan, state, stop, secrets: args.secrets, streamed, has_ui: args.ui.is_some() };
    args.profile.iter().try_for_each(|folder| profile::start(folder, &sandbox))?;
    let store = run.state.as_ref().map(StateFolder::path);
    let mut cluster = LocalCluster::start(store, scratch.path(), args.ui).await?;
    let ended = run.on(&mut cluster, args.workers, capacity, scratch.path(), &sandbox).await;
    let stdout_folder = prints.then_some(stdout_folder);
    let lingers = run.has_ui && ended.is_ok() && !run.stop.is_requested();
    let concluding = async {
        let status = ended?;
        if let Some(folder) = &args.profile {
            profile::write(folder, &run.job, &run.plan, &sandbox).await?;
        }
        run.conclude(status, stdout_folder, args.format).await
    };
    if !lingers {
        cluster.stop().await;
        drop(claim);
        return concluding.await;
    }
    drop(claim);
    let concluded = concluding.await.map_err(|error| Error::already_told(error.report()));
    terminal::note("The web UI stays up until you press Ctrl-C.");
    run.stop.requested().await;
    cluster.stop().await;
    concluded
}

impl Run {
    async fn conclude(
        &self,
        mut status: JobStatus,
        stdout_folder: Option<String>,
        format: Format,
    ) -> Result {
        let Some(stdout_folder) = stdout_folder else { return follow::conclude(&status, format) };
        status.outputs.retain(|output| output.path != stdout_folder);
        if self.streamed.is_some() {
            print_output(stdout_folder.into(), true).await?;
        } else if follow::verdict(&status).is_ok() {
            self.stop.unless_requested(print_output(stdout_folder.into(), false)).await?;
        }
        terminal::note(&show::job(&status));
        follow::verdict(&status)
    }

    async fn on(
        &self,
        cluster: &mut LocalCluster,
        workers: u32,
        capacity: Capacity,
        scratch: &Path,
        sandbox: &Sandbox,
    ) -> Result<JobStatus> {
        let connecting = cluster.connect();
        let halting = async {
            let link = connecting.await?;
            if let Some(state) = &self.state {
                state.halt_latest(&link, &self.plan).await?;
            }
            Ok(link)
        };
        let starting = async {
            let secrets = self.secrets.as_deref();
            tokio::try_join!(
                halting,
                cluster.add_workers(workers, capacity, scratch, secrets, sandbox)
            )
        };
        let (link, ()) = self.stop.unless_requested(starting).await?;
        let mut ended = tokio::select! {
            ended = self.with(&link) => ended,
            failure = cluster.failed() => Err(Error::new(Exit::Failed, failure)),
        };
        if let Ok(status) = &mut ended {
            bundles::keep(&link, status).await;
        }
        // The last offsets are still to be committed to Kafka.
        if self.plan.stream.is_some() && ended.as_ref().is_ok_and(|it| it.state.has_ended()) {
            cluster.settle().await;
        }
        link.close().await;
        ended
    }

    async fn with(&self, link: &Link) -> Result<JobStatus> {
        let Self { job, plan, stop, .. } = self;
        let id = match &self.state {
            Some(state) => state.go_on(link, job, plan, stop).await?,
            None => follow::submit(link, job, plan, None, stop).await?,
        };
        if self.has_ui {
            let signing_in = link.persist("run this again", async |client| {
                Ok(client.sign_in(Ticket::LONGEST).await?)
            });
            terminal::note(&format!("Web UI: {}", signing_in.await?.link(&format!("jobs/{id}"))));
        }
        let show_debug = tracing::enabled!(tracing::Level::DEBUG);
        let logs = follow::logs(link, id, true, |lines| {
            let shown = |line: &&LogLine| show_debug || line.level > Level::Debug;
            let lines: Vec<_> = lines.iter().filter(shown).map(show::brief_log_line).collect();
            if !lines.is_empty() {
                terminal::note(&lines.join("\n"));
            }
            Ok(())
        });
        if self.state.is_none() && plan.stream.is_none() {
            return Ok(tokio::try_join!(follow::attend(link, id, stop), logs)?.0);
        }
        let ending =
            async { tokio::try_join!(follow::watch(link, id), logs).map(|(status, ())| status) };
        let suspended = tokio::select! {
            status = self.printing(ending) => return status,
            Some(status) = async { self.stop_when_asked(link, id).await.transpose() } => return status,
            Some(status) = self.until_it_stops_itself(link, id) => status?,
        };
        if self.state.is_some() {
            terminal::note("A plugin has stopped the job. Run the same command again to go on.");
        } else {
            terminal::note("A plugin has stopped the job.");
            // This tidies its outputs.
            follow::cancel(link, id).await?;
            follow::watch(link, id).await?;
        }
        Ok(suspended)
    }

    async fn until_it_stops_itself(&self, link: &Link, id: JobId) -> Option<Result<JobStatus>> {
        let suspended = link.persist("run this again", async |client| {
            let mut changes = client.watch(id).await?;
            loop {
                match changes.status().await? {
                    status if status.state == State::Suspended => return Ok(Some(status)),
                    status if status.state.has_ended() => return Ok(None),
                    _ => {}
                }
            }
        });
        tokio::select! {
            biased;
            () = self.stop.requested() => None,
            suspended = suspended => suspended.transpose(),
        }
    }

    /// Returns the job if it is left suspended, and will therefore not end.
    async fn stop_when_asked(&self, link: &Link, id: JobId) -> Result<Option<JobStatus>> {
        self.stop.requested().await;
        let doing = if self.state.is_some() {
            "Suspending the job"
        } else {
            "Committing what is done, and stopping"
        };
        terminal::note(&format!("{doing}. Press Ctrl-C again to exit without waiting."));
        if !follow::suspend(link, id).await? {
            return Ok(None);
        }
        if self.state.is_none() {
            return follow::cancel(link, id).await.map(|()| None);
        }
        terminal::note("Run the same command again to go on.");
        link.persist("run this again", async |client| Ok(Some(client.status(id).await?))).await
    }

    /// Prints what is committed until `ending` is over. It never stops in the middle of a file.
    async fn printing(&self, ending: impl Future<Output = Result<JobStatus>>) -> Result<JobStatus> {
        let Some(folder) = &self.streamed else { return ending.await };
        let mut ending = std::pin::pin!(ending);
        loop {
            match tokio::time::timeout(PRINT_PERIOD, &mut ending).await {
                Ok(status) => return status,
                Err(_) => print_output(folder.clone(), true).await?,
            }
        }
    }
}

/// On a thread of its own, so that Ctrl-C works while the reader is not reading.
async fn print_output(folder: PathBuf, remove: bool) -> Result {
    let printed = tokio::task::spawn_blocking(move || print::committed(&folder, remove)).await;
    printed.map_err(|error| Failure::new(Code::INTERNAL, error.to_string()))?
}
