//! Writes what `run --profile` has sampled.

use crate::error::{Error, Result};
use crate::job::{Blob, Job};
use crate::terminal;
use heddle_proto::plan::JobPlan;
use heddle_proto::{Code, Failure};
use heddle_sandbox::Sandbox;
use std::path::Path;

/// Before the job runs, so that a bad folder costs no run.
pub(crate) fn start(folder: &Path, sandbox: &Sandbox) -> Result {
    std::fs::create_dir_all(folder).map_err(|error| Error::usage(unwritable(folder, &error)))?;
    sandbox.start_profiling();
    Ok(())
}

pub(crate) async fn write(folder: &Path, job: &Job, plan: &JobPlan, sandbox: &Sandbox) -> Result {
    for vertex in &plan.vertices {
        let Some(Blob::Plugin(component)) = job.blobs.get(&vertex.processor.component) else {
            continue;
        };
        let stacks = sandbox.take_profile(&vertex.name, component).await;
        let path = folder.join(format!("{}.folded", vertex.name));
        std::fs::write(&path, &stacks).map_err(|error| unwritable(&path, &error))?;
        let remark = if stacks.is_empty() { ", empty: the plugin ran too briefly" } else { "" };
        terminal::note(&format!("Wrote the profile {}{remark}", path.display()));
    }
    Ok(())
}

fn unwritable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::new(Code::OUTPUT, format!("cannot write a profile to {}: {error}", path.display()))
}
