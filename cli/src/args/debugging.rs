//! The flags of `logs` and `replay`.

use super::Format;
use clap::Args;
use heddle_proto::status::{Level, LogLine};
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// A bundle's file, or the id of a job on a cluster to fetch one from
    #[arg(value_name = "BUNDLE|ID")]
    pub(crate) bundle: PathBuf,
    /// Run this component, or source folder, in place of the plugin that failed
    #[arg(long, value_name = "FILE")]
    pub(crate) plugin: Option<PathBuf>,
    /// Fetch this task's bundle [default: that of the job's failure]
    #[arg(long, value_name = "VERTEX/TASK")]
    pub(crate) task: Option<String>,
    /// Where to save what is fetched [default: in the cache folder]
    #[arg(long, value_name = "FILE")]
    pub(crate) save: Option<PathBuf>,
    /// The AM's address, or several with commas between
    #[arg(long, env = "HEDDLE_AM", value_name = "ADDR", value_delimiter = ',')]
    #[arg(value_parser = super::host_and_port, hide_env_values = true)]
    pub(crate) am: Vec<String>,
    /// The identity file, such as admin.pem
    #[arg(long, env = "HEDDLE_IDENTITY", value_name = "FILE", hide_env_values = true)]
    pub(crate) identity: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct LogFilter {
    /// Only the lines of this vertex's tasks, of one task, or of one attempt
    #[arg(long, value_name = "VERTEX[/TASK[.ATTEMPT]]")]
    source: Option<String>,
    /// Only lines of this level or a higher one: debug, info, warning or error
    #[arg(long, value_parser = level)]
    level: Option<Level>,
    /// Only lines that contain this text
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
}

impl LogFilter {
    pub(crate) fn admits(&self, LogLine { level, source, message, .. }: &LogLine) -> bool {
        let is_within = |wanted: &String| {
            source
                .strip_prefix(wanted)
                .is_some_and(|it| it.is_empty() || it.starts_with(['/', '.']))
        };
        self.source.as_ref().is_none_or(is_within)
            && self.level.is_none_or(|least| *level >= least)
            && self.grep.as_ref().is_none_or(|text| message.contains(text))
    }
}

fn level(text: &str) -> Result<Level, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "expected debug, info, warning or error")
}
