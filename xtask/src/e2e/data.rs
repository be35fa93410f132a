//! Trades files with DuckDB and PyArrow, and runs a cluster whose only shared storage is MinIO.

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, step};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

const MINIO: &str = "minio-server=2025.01.20.14.49.07";

fn python_folder(project: &Project) -> PathBuf {
    project.target.join("data-venv")
}

fn minio(project: &Project) -> PathBuf {
    project.target.join("minio/bin/minio")
}

/// Does all that needs the network.
pub(super) fn prepare(project: &Project, heddle: &Path) -> Result<()> {
    project.command(heddle).args(["check", "examples/stream/job.toml"]).read()?;
    project.python(&python_folder(project), "xtask/data-requirements.txt")?;
    for conda in ["micromamba", "mamba", "conda"] {
        if !minio(project).exists() {
            step(format_args!("installing MinIO with {conda}"));
            let mut install = project.command(conda);
            install
                .args(["create", "--yes", "--quiet", "--prefix"])
                .arg(project.target.join("minio"));
            // The next one may be there.
            let _ = install.args(["--override-channels", "--channel", "conda-forge", MINIO]).run();
        }
    }
    ensure!(minio(project).exists(), "cannot install MinIO; install micromamba first");
    Ok(())
}

pub(super) fn trades_files(project: &Project, scratch: &Path) -> Result<()> {
    check(project, "formats_check.py", &scratch.join("formats"), None)
}

pub(super) fn survives_faults_on_s3(project: &Project, scratch: &Path) -> Result<()> {
    check(project, "s3_check.py", &scratch.join("s3"), Some(minio(project)))
}

fn check(project: &Project, script: &str, folder: &Path, minio: Option<PathBuf>) -> Result<()> {
    files::recreate(folder)?;
    let mut check = project.command(python_folder(project).join("bin/python"));
    check.arg(Path::new("xtask").join(script)).arg(project.heddle(Profile::Dev)).arg(folder);
    check.args(minio).limited("15m").run()
}
