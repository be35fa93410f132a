//! A small job with a shuffle. It uses only the stock plugin, so it needs no compiler.

use crate::files;
use anyhow::{Result, ensure};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const JOB: &str = r#"
[vertex.read]
processor = "stock.key"
input = { path = "in", format = "lines" }

[vertex.sort]
processor = "stock.pass"
parallelism = 4
from.read = { route = "range" }
output = { path = "out", format = "lines" }
"#;
const FILES: usize = 4;
const LINES: usize = 4_000;

fn line(number: usize) -> String {
    format!("{number:04}\tline\n")
}

/// Returns the job file. Any user can then write its output.
pub(crate) fn write(folder: &Path) -> Result<PathBuf> {
    for file in 0..FILES {
        let text: String = (file..LINES).step_by(FILES).rev().map(line).collect();
        files::write(&folder.join(format!("in/{file}")), &text)?;
    }
    let job = folder.join("job.toml");
    files::write(&job, JOB)?;
    files::remove(&folder.join("out"))?;
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777))?;
    Ok(job)
}

pub(crate) fn check(folder: &Path) -> Result<()> {
    let (output, sorted) = (folder.join("out"), (0..LINES).map(line).collect::<String>());
    let written = files::committed_text(&output)?;
    ensure!(written == sorted, "{} is not the sorted input", output.display());
    Ok(())
}
