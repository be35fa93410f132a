//! The command line. The doc comments here are the `--help` text.

mod authoring;
mod capacity;
mod debugging;
mod monitoring;
mod server;
mod tenant;

pub(crate) use authoring::{BuildArgs, InspectArgs, NewArgs, TestArgs};
pub(crate) use capacity::Capacity;
pub(crate) use debugging::{LogFilter, ReplayArgs};
pub(crate) use monitoring::{UiArgs, WhyArgs};
pub(crate) use server::{AmArgs, LogFormat, ServerArgs, WorkerArgs};
pub(crate) use tenant::{AuditArgs, GrantArgs, QuotaArgs, TenantCommand, TenantRef, Terms};

use clap::{Arg, Args, Parser, Subcommand, value_parser};
use heddle_proto::JobId;
use heddle_proto::stream::{CheckpointId, Origin, Rescale, check_savepoint_name};
use heddle_proto::units::parse_duration;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

const MOST_LOCAL_WORKERS: i64 = 64;

const AFTER_HELP: &str = "\
Exit codes: 0 done, 1 the job or request failed, 2 bad usage or job file, 3 cluster unreachable.

Environment:
  HEDDLE_AM, HEDDLE_IDENTITY  Defaults for --am and --identity in client commands
  HEDDLE_CACHE                The folder for compiled plugins
  HEDDLE_LOG                  How much Heddle logs: off, error, warn, info, debug or trace
  HEDDLE_SECRET_NAME          The value of the secret NAME, for workers and `run`";

/// Runs dataflow jobs whose code is sandboxed WebAssembly
#[derive(Parser)]
#[command(name = "heddle", version, after_help = AFTER_HELP)]
pub(crate) enum Cli {
    #[command(flatten)]
    Public(Box<Command>),
    #[command(hide = true)]
    CompilePlugin,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a job on this machine
    Run(RunArgs),
    /// Check a job file and print its plan
    Check(CheckArgs),
    /// Start a project: a plugin, a job, sample data and tests
    New(NewArgs),
    /// Build a plugin's source folder into a component
    Build(BuildArgs),
    /// Run a project's test cases in the sandbox
    Test(TestArgs),
    /// Show what a component offers, imports and needs
    Inspect(InspectArgs),
    /// Set up a cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Let others submit jobs, each within its grants and quotas
    #[command(subcommand)]
    Tenant(Box<TenantCommand>),
    /// Show each tenant's CPU time, memory and bytes
    Usage(ClientArgs),
    /// Print who did what
    Audit(AuditArgs),
    /// Serve as a cluster's AM (application master)
    Am(AmArgs),
    /// Serve as a worker
    Worker(WorkerArgs),
    /// Print a script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Run a job on a cluster
    Submit(SubmitArgs),
    /// List a cluster's jobs
    Jobs(ClientArgs),
    /// List a cluster's workers
    Workers(ClientArgs),
    /// Move a worker's work to others, and wait until it can be stopped at no cost
    Drain(DrainArgs),
    /// Show a job's state and counters
    Status(JobRef),
    /// Say why a job waits, is slow or has failed
    Why(WhyArgs),
    /// Print a link that signs you in to the web UI
    Ui(UiArgs),
    /// Wait for a job to end, and fail unless it succeeds
    Wait {
        #[command(flatten)]
        job: JobRef,
        #[command(flatten)]
        patience: Patience,
    },
    /// Stop a job, and drop whatever output it has not committed
    Cancel(JobRef),
    /// Make a running job start all its tasks again
    Restart(JobRef),
    /// Stop a job so that it can go on later; a streaming job first takes a checkpoint
    Suspend(JobRef),
    /// Let a suspended job go on
    Resume(ResumeArgs),
    /// Change a running streaming job to a new job file, keeping its state
    Upgrade(UpgradeArgs),
    /// Keep a streaming job's state under a name, for other jobs to start from
    #[command(subcommand)]
    Savepoint(SavepointCommand),
    /// Look at a running job's keyed state
    #[command(subcommand)]
    State(StateCommand),
    /// Forget jobs that have ended; their output stays
    Delete {
        /// The jobs' ids
        #[arg(value_name = "ID", required = true)]
        ids: Vec<JobId>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List a job's attempts, with their workers and times
    Attempts(JobRef),
    /// Print what a job's plugins logged
    Logs {
        #[command(flatten)]
        job: JobRef,
        /// Keep printing until the job ends
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        filter: LogFilter,
        #[command(flatten)]
        patience: Patience,
    },
    /// Run a failed attempt again on this machine, from its bundle
    Replay(ReplayArgs),
    /// Print a job's changes of state, each with its cause
    Events(JobRef),
}

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Write a new cluster's keys: ca.key, am.pem, worker.pem and admin.pem
    Init {
        /// The folder to write them to
        dir: PathBuf,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub(crate) enum SavepointCommand {
    /// Save a new checkpoint of a running job, or the latest of any other
    Create {
        #[command(flatten)]
        job: JobRef,
        #[arg(value_parser = savepoint_name)]
        name: String,
    },
    /// List the savepoints, oldest first
    List(ClientArgs),
    /// Delete a savepoint; jobs that started from it do not need it
    Delete {
        #[arg(value_parser = savepoint_name)]
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Print, as JSON, what each of a vertex's tables holds for a key
    Get {
        #[command(flatten)]
        job: JobRef,
        vertex: String,
        /// Text or a number as it is, and a tuple as a JSON array
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
}

#[derive(Args)]
pub(crate) struct ResumeArgs {
    #[command(flatten)]
    pub(crate) job: JobRef,
    /// Change a streaming job's number of tasks: in every vertex, or in the one named
    #[arg(long, value_name = "[VERTEX=]N", value_parser = rescale)]
    pub(crate) parallelism: Vec<Rescale>,
}

#[derive(Args)]
pub(crate) struct UpgradeArgs {
    #[command(flatten)]
    pub(crate) running: JobRef,
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Go on without the state that does not fit the new job file
    #[arg(long)]
    pub(crate) drop_state: bool,
    #[command(flatten)]
    pub(crate) sending: SendArgs,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct SendArgs {
    /// Replace the job file's priority; free slots go to the highest
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) priority: Option<i32>,
    #[command(flatten)]
    pub(crate) patience: Patience,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
pub(crate) struct DrainArgs {
    /// The worker's id, address or host, as `workers` prints them
    pub(crate) worker: String,
    /// Let it take work again
    #[arg(long)]
    pub(crate) undo: bool,
    /// Return without waiting
    #[arg(long)]
    pub(crate) detach: bool,
    #[command(flatten)]
    pub(crate) patience: Patience,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args, Clone)]
pub(crate) struct JobArgs {
    /// The job file, or a folder with a job.toml
    #[arg(value_name = "JOB.toml")]
    pub(crate) file: PathBuf,
    /// Give a parameter a value; a path is relative to the current folder
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub(crate) set: Vec<(String, String)>,
}

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct CommitArgs {
    /// Replace output that already exists
    #[arg(long)]
    pub(crate) overwrite: bool,
    /// Commit output without syncing it to disk
    #[arg(long)]
    pub(crate) no_sync: bool,
}

#[derive(Args, Clone)]
#[command(mut_arg("file", here_by_default))]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Read only the first N records of each input
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
    /// Run again whenever the job file or a plugin's source is saved
    #[arg(long, conflicts_with = "state")]
    pub(crate) watch: bool,
    /// How many workers to start
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_LOCAL_WORKERS))]
    pub(crate) workers: u32,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
    /// Keep the job's progress in this folder, and go on from there after Ctrl-C or a crash
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// Go on from this older checkpoint in the state folder, which repeats the output since then
    #[arg(long, value_name = "CHECKPOINT", requires = "state")]
    pub(crate) from: Option<CheckpointId>,
    /// Go on without the saved state that no longer fits the job
    #[arg(long, requires = "state")]
    pub(crate) drop_state: bool,
    /// Write a profile of each vertex's plugin to this folder, as folded stacks
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "profile")]
    pub(crate) profile: Option<PathBuf>,
    /// Serve the web UI, by default on a free port of loopback, and keep it up after the job has ended
    #[arg(long, value_name = "[HOST:]PORT", value_parser = monitoring::tcp_address)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    pub(crate) ui: Option<SocketAddr>,
    /// Where to make the scratch folder [default: the temporary folder]
    #[arg(long)]
    pub(crate) dir: Option<PathBuf>,
    /// A folder with a file for each secret, which is otherwise read from HEDDLE_SECRET_NAME
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub(crate) secrets: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
#[command(mut_arg("file", here_by_default))]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Print the plan for Graphviz
    #[arg(long, conflicts_with = "json")]
    pub(crate) dot: bool,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct ClientArgs {
    /// The AMs' addresses; the one that leads is used
    #[arg(long, env = "HEDDLE_AM", value_name = "ADDR", required = true, value_delimiter = ',')]
    #[arg(value_parser = host_and_port, hide_env_values = true)]
    pub(crate) am: Vec<String>,
    /// Your .pem file: the cluster's admin.pem, or a tenant's
    #[arg(long, env = "HEDDLE_IDENTITY", value_name = "FILE", hide_env_values = true)]
    pub(crate) identity: PathBuf,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Patience {
    /// How long to wait for an AM to lead again after one is lost; 0s gives up at once
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    pub(crate) reconnect_timeout: Duration,
}

#[derive(Args)]
pub(crate) struct SubmitArgs {
    #[command(flatten)]
    pub(crate) job: JobArgs,
    /// Print the job's id and return without waiting
    #[arg(long)]
    pub(crate) detach: bool,
    /// Start from a savepoint, or from a checkpoint of another job: by default its latest
    #[arg(long, value_name = "NAME|ID[@CHECKPOINT]", value_parser = origin)]
    pub(crate) from: Option<Origin>,
    /// Start without the saved state that does not fit the job
    #[arg(long, requires = "from")]
    pub(crate) drop_state: bool,
    #[command(flatten)]
    pub(crate) sending: SendArgs,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct JobRef {
    /// The job's id, as `submit` and `jobs` print it
    pub(crate) id: JobId,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

fn here_by_default(job_file: Arg) -> Arg {
    job_file.required(false).default_value(".")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn savepoint_name(text: &str) -> Result<String, String> {
    check_savepoint_name(text).map(|()| text.to_owned())
}

fn origin(text: &str) -> Result<Origin, String> {
    let Some((job, id)) = text.split_once('@') else {
        let latest = text.parse().map(|job| Origin::Checkpoint { job, id: None });
        return latest.or_else(|_| savepoint_name(text).map(Origin::Savepoint));
    };
    let job = job.parse::<JobId>().map_err(|error| error.to_string())?;
    let id = id.parse().map_err(|_| "a checkpoint is a number; `heddle status` lists them")?;
    Ok(Origin::Checkpoint { job, id: Some(id) })
}

fn rescale(text: &str) -> Result<Rescale, &'static str> {
    let (vertex, tasks) =
        text.split_once('=').map_or((None, text), |(name, tasks)| (Some(name), tasks));
    let tasks = tasks.parse().ok().filter(|&tasks| tasks > 0);
    let tasks = tasks.ok_or("write it as N or VERTEX=N, with an N of 1 or more")?;
    Ok(Rescale { vertex: vertex.map(str::to_owned), tasks })
}

/// Checks only the shape, since a name need not resolve until it is dialled.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && is_host(host) => Ok(text.to_owned()),
        _ => Err("write it as HOST:PORT, such as 127.0.0.1:7700"),
    }
}

fn is_host(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c == '/' || c.is_whitespace())
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let mut found = host_and_port(text)?.to_socket_addrs().map_err(|error| error.to_string())?;
    found.next().ok_or_else(|| "that host has no address".into())
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("there is no such folder")
}
