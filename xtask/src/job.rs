//! Jobs that last long enough for a fault to meet them, each with the result that it must have.

mod data;
mod shape;

pub(crate) use shape::{Commit, Pace, Shape, WORKLOADS, Workload, declare_plugin};

use crate::files;
use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::{Result, bail, ensure};
use data::Data;
use std::fs;
use std::path::{Path, PathBuf};

const MARKER: &str = "_SUCCESS";
const EARLIER_PART: &str = "part-00000-earlier.txt";
const EARLIER_TEXT: &str = "from an earlier job\n";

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
