//! Jobs that last long enough for a fault to meet them, each with the result that it must have.

mod data;

use crate::files;
use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::{Result, bail, ensure};
use data::Data;
use serde_json::json;
use std::fs;
use std::path::{Path, PathBuf};

const MARKER: &str = "_SUCCESS";
const EARLIER_PART: &str = "part-00000-earlier.txt";
const EARLIER_TEXT: &str = "from an earlier job\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Workload {
    WordCount,
    Sort,
    Join,
    /// Each attempt partitions in its own way, so a mix of two attempts' outputs is wrong.
    RandomPartitions,
}

pub(crate) const WORKLOADS: [Workload; 4] =
    [Workload::WordCount, Workload::Sort, Workload::Join, Workload::RandomPartitions];

/// What draws out each task of a vertex.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    Unhindered,
    /// Costs no CPU, so many such jobs can share a machine.
    Sleep {
        when: &'static str,
        millis: u64,
    },
    /// A fixed amount of work for each record, which takes longer on a slow worker.
    Burn {
        rounds: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Commit {
    Plain,
    /// Over an earlier output. The stock committer deletes those files last, so many draw it out.
    Overwrite {
        files: u32,
    },
    /// By a committer that sleeps once its first file is published.
    Paused {
        millis: u64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) workload: Workload,
    pub(crate) input_bytes: usize,
    pub(crate) readers: u32,
    pub(crate) reading: Pace,
    /// The tasks of each vertex after a shuffle.
    pub(crate) writers: u32,
    pub(crate) writing: Pace,
    pub(crate) speculation: bool,
    pub(crate) commit: Commit,
}

pub(crate) struct Job {
    pub(crate) file: PathBuf,
    pub(crate) output: PathBuf,
    ordered: bool,
    /// Sorted.
    expected: Vec<String>,
}

/// Builds and compiles every plugin now, since that takes long and may need the network.
pub(crate) fn prepare_plugins(project: &Project, heddle: &Path, scratch: &Path) -> Result<()> {
    step("building the jobs' plugins");
    for workload in WORKLOADS {
        let folder = scratch.join("plugins");
        files::recreate(&folder)?;
        let shape = Shape::plain(workload, 1000, 1);
        let job = Job::create(project, &folder, &shape, 0)?;
        project.command(heddle).arg("check").arg(job.file).read()?;
        files::remove(&folder)?;
    }
    project.command(heddle).arg("check").arg(project.root.join("examples/stream")).read().map(drop)
}

/// A line of a job file.
pub(crate) fn declare_plugin(name: &str, folder: &Path) -> String {
    // A JSON string is also a TOML string.
    format!("plugins.{name} = {}\n", json!(folder.to_string_lossy().replace("${", "$${")))
}

impl Job {
    /// Writes the job file and a seeded input into `folder`, and an earlier output to overwrite.
    pub(crate) fn create(
        project: &Project,
        folder: &Path,
        shape: &Shape,
        seed: u64,
    ) -> Result<Self> {
        let Data { inputs, mut expected } = Data::generate(shape.workload, shape.input_bytes, seed);
        expected.sort_unstable();
        let job = Self {
            file: folder.join("job.toml"),
            output: folder.join("output"),
            ordered: shape.workload == Workload::Sort,
            expected,
        };
        files::write(&job.file, &shape.job_file(&project.root))?;
        for (name, text) in inputs {
            files::write(&folder.join(name), &text)?;
        }
        if let Commit::Overwrite { files } = shape.commit {
            files::write(&job.output.join(MARKER), "")?;
            files::write(&job.output.join(EARLIER_PART), EARLIER_TEXT)?;
            let nested = job.output.join("earlier");
            fs::create_dir(&nested)?;
            for number in 0..files {
                fs::hard_link(job.output.join(EARLIER_PART), nested.join(number.to_string()))?;
            }
        }
        Ok(job)
    }

    /// From the set-up of the output until its commit is all but done.
    pub(crate) fn is_under_way(&self) -> bool {
        self.output_names().iter().any(|name| name.starts_with("_staging-"))
    }

    /// Some of the new output is published, and the rest is not.
    pub(crate) fn is_half_committed(&self) -> bool {
        let is_new = |name: &String| name.starts_with("part-") && name != EARLIER_PART;
        self.output_names().iter().any(is_new) && self.is_under_way()
    }

    /// Requires the exact result, marked as complete, with nothing beside it.
    pub(crate) fn check_output(&self) -> Result<()> {
        let names = self.output_names();
        ensure!(names.iter().any(|name| name == MARKER), "the output has no {MARKER}: {names:?}");
        let is_leftover = |name: &&String| *name != MARKER && !name.starts_with("part-");
        let leftovers: Vec<_> = names.iter().filter(is_leftover).collect();
        ensure!(leftovers.is_empty(), "the output still holds {leftovers:?}");

        let text = files::committed_text(&self.output)?;
        let mut lines: Vec<_> = text.split_inclusive('\n').collect();
        if !self.ordered {
            lines.sort_unstable();
        }
        let (found, wanted) = (lines.len(), self.expected.len());
        let wanted_at = |index: usize| self.expected.get(index).map(String::as_str);
        match (0..found.max(wanted)).find(|&index| lines.get(index).copied() != wanted_at(index)) {
            None => Ok(()),
            Some(index) => bail!(
                "the output is wrong: it has {found} lines and should have {wanted}; \
                 in order, line {} is {:?} and should be {:?}",
                index + 1,
                lines.get(index).unwrap_or(&""),
                wanted_at(index).unwrap_or("")
            ),
        }
    }

    fn output_names(&self) -> Vec<String> {
        files::names(&self.output)
    }
}

impl Shape {
    pub(crate) fn plain(workload: Workload, input_bytes: usize, tasks: u32) -> Self {
        Self {
            workload,
            input_bytes,
            readers: tasks,
            reading: Pace::Unhindered,
            writers: tasks,
            writing: Pace::Unhindered,
            speculation: false,
            commit: Commit::Plain,
        }
    }

    /// The example's own vertices, between a paced `read` and a paced vertex near the end.
    fn job_file(&self, root: &Path) -> String {
        let Self { readers, writers, speculation, .. } = self;
        let vertex = |name: &str, processor: &str, keys: &str| {
            format!("\n[vertex.{name}]\nprocessor = \"{processor}\"\n{keys}\n")
        };
        let paced = |name: &str, pace: Pace, keys: &str| {
            let (processor, config) = pace.processor();
            vertex(name, processor, &format!("config = {{ {config} }}\n{keys}"))
        };
        let input = |path: &str| format!("input.path = \"{path}\"\nparallelism = {readers}");
        let after = |source: &str| format!("from.{source}.route = \"forward\"");
        let shuffled = |source: &str, route: &str| {
            format!("from.{source}.route = \"{route}\"\nparallelism = {writers}")
        };
        let (example, middle) = match self.workload {
            Workload::WordCount => (
                Some("wordcount"),
                vertex("split", "example.split", &after("read"))
                    + &vertex("count", "example.count", &shuffled("split", "hash"))
                    + &paced("write", self.writing, &after("count")),
            ),
            Workload::Sort => (
                Some("sort"),
                vertex("key", "example.key", &after("read"))
                    + &paced("merge", self.writing, &shuffled("key", "range"))
                    + &vertex("write", "example.write", &after("merge")),
            ),
            Workload::Join => (
                Some("join"),
                vertex("orders", "example.orders", &after("read"))
                    + &vertex("customers", "example.customers", &input("customers"))
                    + &vertex("join", "example.join", &shuffled("orders", "hash"))
                    + "from.customers.route = \"hash\"\n"
                    + &vertex("total", "example.total", &shuffled("join", "hash"))
                    + &paced("write", self.writing, &after("total")),
            ),
            Workload::RandomPartitions => (
                None,
                vertex("deal", "testing.spray", &after("read"))
                    + &paced("write", self.writing, &shuffled("deal", "plugin")),
            ),
        };

        let plugin = |name: &str, folder: &str| declare_plugin(name, &root.join(folder));
        let mut text = format!("speculation = {speculation}\n");
        text += &plugin("testing", "plugins/testing");
        text.extend(example.map(|name| plugin("example", &format!("examples/{name}"))));
        text += &paced("read", self.reading, &input("input"));
        text += &middle;
        text += "output.path = \"output\"\n";
        match self.commit {
            Commit::Plain => text,
            Commit::Overwrite { .. } => text + "output.overwrite = true\n",
            Commit::Paused { millis } => {
                let config = format!(r#"step = "commit", how = "sleep", millis = {millis}"#);
                text + &format!(
                    "output.committer = \"testing.misbehave\"\noutput.config = {{ {config} }}\n"
                )
            }
        }
    }
}

impl Pace {
    /// A processor that passes records on, and its config.
    fn processor(self) -> (&'static str, String) {
        match self {
            Self::Unhindered => ("stock.pass", String::new()),
            Self::Sleep { when, millis } => (
                "testing.misbehave",
                format!(r#"how = "sleep", when = "{when}", millis = {millis}"#),
            ),
            Self::Burn { rounds } => ("testing.burn", format!("rounds = {rounds}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The problem with an output of these files, where `a` then `b` is right.
    fn problem(ordered: bool, published: &[(&str, &str)]) -> Option<String> {
        let output = std::env::temp_dir().join(format!("xtask-{:x}", fastrand::u64(..)));
        for (name, text) in published {
            files::write(&output.join(name), text).unwrap();
        }
        let expected = vec!["a\n".into(), "b\n".into()];
        let job = Job { file: PathBuf::new(), output, ordered, expected };
        let outcome = job.check_output();
        files::remove(&job.output).unwrap();
        outcome.err().map(|error| error.to_string())
    }

    #[test]
    fn order_counts_only_for_a_sort() {
        let swapped = [(MARKER, ""), ("part-0", "b\n"), ("part-1", "a\n")];
        assert_eq!(problem(false, &swapped), None);
        assert!(problem(true, &swapped).unwrap().contains("line 1"));
    }

    #[test]
    fn anything_but_the_exact_result_is_refused() {
        let (marker, right) = ((MARKER, ""), ("part-1", "a\nb\n"));
        for (published, named) in [
            (&[right][..], "no _SUCCESS"),
            (&[marker, ("part-1", "a\n")], "has 1 lines"),
            (&[marker, ("part-1", "a\nb")], "line 2"),
            (&[marker, right, ("part-2", "b\n")], "has 3 lines"),
            (&[marker, right, ("_staging-1/file", "")], "_staging-1"),
            (&[marker, right, (EARLIER_PART, EARLIER_TEXT)], "has 3 lines"),
            (&[marker, right, ("earlier/0", EARLIER_TEXT)], "earlier"),
        ] {
            assert!(problem(false, published).unwrap().contains(named), "{published:?}");
        }
    }
}
