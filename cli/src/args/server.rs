//! The arguments that `am` and `worker` share.

use crate::logging;
use clap::{Args, ValueEnum};
use std::path::PathBuf;
use tracing_subscriber::filter::Targets;

pub(super) const AM_SETTINGS: &str = "\
Each flag is also a variable and a key of the config file: --retain-jobs is HEDDLE_AM_RETAIN_JOBS
and retain_jobs. A flag wins over a variable, and a variable over the file.";

pub(super) const WORKER_SETTINGS: &str = "\
Each flag is also a variable and a key of the config file: --state-memory is
HEDDLE_WORKER_STATE_MEMORY and state_memory. A flag wins over a variable, and a variable over the file.";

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
