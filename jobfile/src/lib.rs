//! Job files: parsing, checking and planning.
//!
//! A job file becomes a plan in two steps, because plugins must be built and asked what they offer
//! in between, and this crate runs no code. [`JobFile::load`] checks all that the text alone can
//! show. [`JobFile::plan`] checks it against the plugins. `docs/job-files.md` describes the keys.

mod access;
mod asynchrony;
mod dead_letter;
mod error;
mod format;
mod graph;
mod kafka;
mod node;
mod overlap;
mod params;
mod paths;
mod plan;
mod policy;
mod source;
mod spec;
mod stream;
mod suggest;
mod vertex;

pub use access::parse_site;
pub use error::Error;
pub use plan::{Offer, Plugin, Resolved};

use error::Problem;
use heddle_proto::Failure;
use heddle_proto::plan::JobPlan;
use source::Source;
use spec::JobSpec;
use std::path::{Path, PathBuf};

/// The name under which every job can use the plugin that comes with Heddle.
const STOCK: &str = "stock";

/// What the command line adds to a job file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The absolute folder that the job file's own path, and paths in `params`, are relative to.
    pub caller: PathBuf,
    /// Names and values that replace the file's defaults. The last of a name counts.
    pub params: Vec<(String, String)>,
    /// Lets every output replace what is there.
    pub overwrite: bool,
    /// Reads only this many records of each input.
    pub limit: Option<u64>,
    /// Commits without syncing to disk.
    pub no_sync: bool,
}

/// Where a plugin comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PluginSource {
    Stock,
    /// A `.wasm` file.
    Component(PathBuf),
    /// Source code that has to be built.
    Folder(PathBuf),
}

/// A job file that is valid as far as can be told without its plugins.
#[derive(Debug)]
pub struct JobFile {
    source: Source,
    spec: JobSpec,
    options: Options,
}

impl JobFile {
    /// Reads and checks a job file. A folder stands for the `job.toml` in it.
    pub fn load(path: &Path, options: Options) -> Result<Self, Error> {
        let source = Source::read(path, &options.caller)?;
        match JobSpec::parse(&source, &options) {
            Ok(spec) => Ok(Self { source, spec, options }),
            Err(problem) => Err(source.locate(problem)),
        }
    }

    /// The plugins that the job uses, by name.
    pub fn plugins(&self) -> impl Iterator<Item = (&str, &PluginSource)> {
        self.spec.plugins.iter().map(|(name, source)| (name.as_str(), &source.value))
    }

    /// The side files that go with the job, by name.
    pub fn side_files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.spec.side_files.iter().map(|(name, path)| (name.as_str(), path.value.as_path()))
    }

    /// Where the job's outputs are, other than `-`.
    pub fn output_folders(&self) -> impl Iterator<Item = &str> {
        self.spec.outputs.iter().filter_map(|output| output.path.value.as_deref())
    }

    /// Whether an output is `-`, so that [`Resolved::stdout_folder`] is needed.
    pub fn prints(&self) -> bool {
        self.spec.outputs.iter().any(|output| output.path.value.is_none())
    }

    /// Reports, at the line that names it, that one of [`plugins`](Self::plugins) is unusable.
    pub fn plugin_error(&self, name: &str, failure: Failure) -> Error {
        let span = self.spec.plugins.get(name).map(|source| source.span.clone());
        self.source.locate(Problem::from_failure(failure, span))
    }

    /// Reports, at the line that names it, that one of [`side_files`](Self::side_files) is unusable.
    pub fn side_file_error(&self, name: &str, failure: Failure) -> Error {
        let span = self.spec.side_files.get(name).map(|path| path.span.clone());
        self.source.locate(Problem::from_failure(failure, span))
    }

    /// Makes a plan that passes [`JobPlan::check`].
    pub fn plan(&self, resolved: &Resolved) -> Result<JobPlan, Error> {
        plan::build(&self.spec, &self.options, resolved)
            .map_err(|problem| self.source.locate(problem))
    }
}
