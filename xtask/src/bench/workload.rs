//! The workloads, their seeded inputs, and the check of a result.

use super::{Bench, machine};
use crate::process::CommandExt;
use crate::{files, step};
use anyhow::{Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) struct Workload {
    pub(super) name: &'static str,
    /// The name of the example, and of the peers' job.
    pub(super) job: &'static str,
    /// Set for a test of Heddle's memory use, which no peer runs.
    pub(super) buffer_memory: Option<&'static str>,
    /// The generator's scale when `--scale` is 1.
    base_scale: f64,
    /// About how much the generator writes at its scale 1.
    input_bytes: f64,
}

pub(super) static WORKLOADS: [Workload; 5] = [
    Workload::comparison("wordcount", 1.08e9),
    Workload::comparison("sort", 1e9),
    Workload::comparison("join", 0.53e9),
    Workload::comparison("stream", 1.35e9),
    Workload {
        name: "big-sort",
        buffer_memory: Some("256MiB"),
        // The first tenth past 4 GiB.
        base_scale: 4.3,
        ..Workload::comparison("sort", 1e9)
    },
];

impl Workload {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        WORKLOADS.iter().find(|workload| workload.name == name)
    }

    const fn comparison(job: &'static str, input_bytes: f64) -> Self {
        Self { name: job, job, buffer_memory: None, base_scale: 1.0, input_bytes }
    }

    pub(super) fn is_comparison(&self) -> bool {
        self.buffer_memory.is_none()
    }

    /// A sort's output is as large as its input, and must be in order.
    fn is_sort(&self) -> bool {
        self.job == "sort"
    }
}

pub(super) struct Input {
    pub(super) workload: &'static Workload,
    pub(super) folder: PathBuf,
    bytes: u64,
    /// Of the right result.
    digest: String,
}

impl Input {
    /// Generates the input, unless an earlier run did.
    pub(super) fn prepare(bench: &Bench, workload: &'static Workload, scale: f64) -> Result<Self> {
        let scale = scale * workload.base_scale;
        let bytes = (scale * workload.input_bytes) as u64;
        let folder = bench.home.join(format!("data/{}-{scale}", workload.job));
        // Written last, so it also marks the input as complete.
        let digest_file = folder.with_added_extension("digest");
        let mut digest = fs::read_to_string(&digest_file).unwrap_or_default().trim().to_owned();
        if digest.is_empty() || !folder.exists() {
            step(format_args!("generating {}", folder.display()));
            machine::require_disk(&bench.home, bytes)?;
            if digest_file.exists() {
                fs::remove_file(&digest_file)?;
            }
            files::remove(&folder)?;
            let native = || Command::new(&bench.native);
            native().args(["gen", workload.job, &scale.to_string()]).arg(&folder).run()?;
            let reference =
                if workload.is_sort() { folder.clone() } else { bench.fresh_scratch()? };
            if !workload.is_sort() {
                native().args(["run", workload.job]).arg(&folder).arg(&reference).run()?;
            }
            digest = native().arg("digest").arg(reference).read()?;
            fs::write(digest_file, &digest)?;
        }
        Ok(Self { workload, folder, bytes, digest })
    }

    /// The disk that an engine may need for its shuffle and for `outputs` results.
    pub(super) fn scratch_bytes(&self, outputs: usize) -> u64 {
        self.bytes * (2 + if self.workload.is_sort() { outputs as u64 } else { 0 })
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
