//! The workloads, their seeded inputs, and the check of a result.

use super::{Bench, machine};
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Workload {
    pub(super) name: &'static str,
    /// What the peers and the reference program call it.
    pub(super) job: &'static str,
    /// Its folder or job file in `examples`.
    pub(super) example: &'static str,
    /// What the generator calls its input.
    pub(super) data: &'static str,
    /// About how much the generator writes at scale 1.
    pub(super) input_bytes: f64,
}

pub(super) const WORDCOUNT: Workload = Workload::plain("wordcount", 1.08e9);
pub(super) const SORT: Workload = Workload::plain("sort", 1e9);
pub(super) const JOIN: Workload = Workload::plain("join", 0.53e9);
pub(super) const STREAM: Workload = Workload::plain("stream", 1.35e9);
pub(super) const EXAMPLES: [Workload; 4] = [WORDCOUNT, SORT, JOIN, STREAM];

pub(super) const NEXMARK: [Workload; 4] = [
    Workload::query("q1", "nexmark/q1.toml", "nexmark-bids", 0.6e9),
    Workload::query("q3", "nexmark/q3.toml", "nexmark-sellers", 1e9),
    Workload::query("q5", "nexmark/q5.toml", "nexmark-bids", 0.6e9),
    Workload::query("q8", "nexmark/q8.toml", "nexmark-sellers", 1e9),
];

impl Workload {
    const fn plain(name: &'static str, input_bytes: f64) -> Self {
        Self { name, job: name, example: name, data: name, input_bytes }
    }

    const fn query(
        name: &'static str,
        example: &'static str,
        data: &'static str,
        input_bytes: f64,
    ) -> Self {
        Self { example, data, ..Self::plain(name, input_bytes) }
    }

    pub(super) fn is_nexmark(&self) -> bool {
        NEXMARK.contains(self)
    }

    pub(super) fn is_batch(&self) -> bool {
        self.job != STREAM.job && !self.is_nexmark()
    }

    /// A sort's output must be in order, and has the digest of its input.
    fn is_sort(&self) -> bool {
        self.job == SORT.job
    }
}

pub(super) struct Input {
    pub(super) workload: Workload,
    pub(super) folder: PathBuf,
    bytes: u64,
    /// Of the right result.
    digest: String,
}

impl Input {
    /// Generates the input and works out its result, unless an earlier run did.
    pub(super) fn prepare(bench: &Bench, workload: Workload, scale: f64) -> Result<Self> {
        let bytes = (scale * workload.input_bytes) as u64;
        let folder = bench.home.join(format!("data/{}-{scale}", workload.data));
        let native = || Command::new(&bench.native);
        if !folder.exists() {
            step(format_args!("generating {}", folder.display()));
            machine::require_disk(&bench.home, bytes)?;
            // It gets its name only when it is whole.
            let partial = bench.home.join("data/partial");
            files::remove(&partial)?;
            native().args(["gen", workload.data, &scale.to_string()]).arg(&partial).run()?;
            fs::rename(partial, &folder)?;
        }
        // Every engine passes over hidden files.
        let digest_file = folder.join(format!(".{}.digest", workload.job));
        let mut digest = fs::read_to_string(&digest_file).unwrap_or_default();
        if digest.is_empty() {
            let mut reference = folder.clone();
            if !workload.is_sort() {
                reference = bench.fresh_scratch()?;
                native().args(["run", workload.job]).arg(&folder).arg(&reference).run()?;
            }
            digest = native().arg("digest").arg(reference).read()?;
            fs::write(digest_file, &digest)?;
        }
        Ok(Self { workload, folder, bytes, digest })
    }

    /// The disk that an engine may need for its shuffle and for `outputs` results.
    pub(super) fn scratch_bytes(&self, outputs: usize) -> u64 {
        let keeps_every_record = self.workload.is_sort() || self.workload.job == "q1";
        self.bytes * (2 + if keeps_every_record { outputs as u64 } else { 0 })
    }

    /// Checks a result, then removes it.
    pub(super) fn accept(&self, bench: &Bench, output: &Path) -> Result<()> {
        let mut command = Command::new(&bench.native);
        command.arg("digest").arg(output).args(self.workload.is_sort().then_some("--sorted"));
        let (digest, expected) = (command.read()?, &self.digest);
        ensure!(
            digest == *expected,
            "wrong result in {}: digest {digest}, not {expected}",
            output.display()
        );
        files::remove(output)
    }
}
