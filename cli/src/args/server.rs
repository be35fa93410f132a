//! The arguments of `am` and `worker`.

use super::monitoring::{HttpArgs, MetricsArgs};
use super::{Capacity, folder, host_and_port, is_host, socket_address};
use crate::logging;
use clap::{Args, ValueEnum};
use heddle_proto::units::parse_duration;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tracing_subscriber::filter::Targets;

const AM_SETTINGS: &str = "\
Each flag is also a variable and a key of the config file: --retain-jobs is HEDDLE_AM_RETAIN_JOBS
and retain_jobs. A flag wins over a variable, and a variable over the file.";

const WORKER_SETTINGS: &str = "\
Each flag is also a variable and a key of the config file: --state-memory is
HEDDLE_WORKER_STATE_MEMORY and state_memory. A flag wins over a variable, and a variable over the file.";

#[derive(Args)]
#[command(after_help = AM_SETTINGS)]
pub(crate) struct AmArgs {
    /// The cluster's am.pem
    #[arg(long, value_name = "FILE")]
    pub(crate) identity: PathBuf,
    /// The UDP address to serve on, such as 0.0.0.0:7700; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(crate) listen: SocketAddr,
    /// The folder or s3:// URL that keeps the jobs, their plugins and their checkpoints
    #[arg(long, value_name = "DIR|URL", value_parser = store_folder)]
    pub(crate) store: PathBuf,
    /// How many threads handle jobs' events
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) lanes: usize,
    /// How long a worker may be silent before it counts as lost [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) heartbeat_timeout: Option<Duration>,
    /// How long the leader may be silent before a standby takes over [default: 3s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) lease: Option<Duration>,
    /// How many ended jobs to keep [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) retain_jobs: Option<usize>,
    /// How long to keep a job after it has ended, such as 7d [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) retain_for: Option<Duration>,
    #[command(flatten)]
    pub(crate) http: HttpArgs,
    #[command(flatten)]
    pub(crate) monitoring: MetricsArgs,
    #[command(flatten)]
    pub(crate) server: ServerArgs,
}

#[derive(Args)]
#[command(after_help = WORKER_SETTINGS)]
pub(crate) struct WorkerArgs {
    /// The cluster's worker.pem, or a tenant's NAME.worker.pem
    #[arg(long, value_name = "FILE")]
    pub(crate) identity: PathBuf,
    /// The AMs' addresses; the one that leads is used
    #[arg(long, value_name = "ADDR", required = true, value_delimiter = ',')]
    #[arg(value_parser = host_and_port)]
    pub(crate) am: Vec<String>,
    /// The UDP address to serve shuffle data on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub(crate) listen: SocketAddr,
    /// The folder for shuffle data and keyed state
    #[arg(long)]
    pub(crate) dir: PathBuf,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
    /// Where other workers reach this one, if that is not --listen
    #[arg(long, value_name = "HOST[:PORT]", value_parser = advertised)]
    pub(crate) advertise: Option<String>,
    /// The name that inputs' locality hints are matched against [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub(crate) host: Option<String>,
    /// The rack or data centre that it may fail with; standbys go to other zones
    #[arg(long, value_name = "NAME")]
    pub(crate) zone: Option<String>,
    /// How long it drains after SIGTERM before it exits anyway
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = parse_duration)]
    pub(crate) drain_timeout: Duration,
    #[command(flatten)]
    pub(crate) monitoring: MetricsArgs,
    /// The CPU time that compiling one plugin may take [default: 30s, and 30s for each MiB]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) compile_time: Option<Duration>,
    /// A folder with a file for each secret, which is otherwise read from HEDDLE_SECRET_NAME
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub(crate) secrets: Option<PathBuf>,
    /// The folder for compiled plugins [default: heddle in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR")]
    pub(crate) cache: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) server: ServerArgs,
}

#[derive(Args)]
pub(crate) struct ServerArgs {
    /// A TOML file of settings, each named as its flag is
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How much to log: off, error, warn, info, debug or trace, or levels by module
    #[arg(long, value_name = "LEVELS", default_value = "error,heddle=info")]
    #[arg(value_parser = logging::levels)]
    pub(crate) log: Targets,
    /// How to write the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn advertised(text: &str) -> Result<String, &'static str> {
    if is_host(text) { Ok(text.to_owned()) } else { Err("write it as HOST or HOST:PORT") }
}

fn store_folder(text: &str) -> Result<PathBuf, &'static str> {
    match text.split_once("://") {
        None if text.is_empty() => Err("name a folder"),
        None => Ok(text.into()),
        Some(("file", path)) if path.starts_with('/') => Ok(path.into()),
        Some(("s3", _)) => Ok(text.into()),
        Some(_) => Err("the store must be a folder, or a file:/// or s3:// URL"),
    }
}
