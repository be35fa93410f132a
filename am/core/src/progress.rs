//! The latest report of each running attempt.

use crate::vet;
use heddle_proto::control::Progress;
use heddle_proto::status::JobStatus;
use heddle_proto::{AttemptId, JobId, WorkerId};
use std::collections::BTreeMap;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ProgressEvent {
    Launched(AttemptId, WorkerId),
    Report(WorkerId, Vec<(AttemptId, Progress)>),
    Ended(AttemptId),
    CloseJob(JobId),
}

struct Entry {
    worker: WorkerId,
    latest: Option<Box<Progress>>,
}

#[derive(Default)]
pub(crate) struct Board {
    jobs: BTreeMap<JobId, BTreeMap<AttemptId, Entry>>,
}

impl Board {
    pub(crate) fn handle(&mut self, event: ProgressEvent) {
        match event {
            ProgressEvent::Launched(id, worker) => {
                self.jobs
                    .entry(id.task.job)
                    .or_default()
                    .insert(id, Entry { worker, latest: None });
            }
            ProgressEvent::Report(worker, reports) => {
                for (id, progress) in reports {
                    let entry = self.jobs.get_mut(&id.task.job).and_then(|job| job.get_mut(&id));
                    if let Some(entry) = entry.filter(|entry| entry.worker == worker) {
                        entry.latest = Some(Box::new(vet::progress(progress)));
                    }
                }
            }
            ProgressEvent::Ended(id) => {
                if let Some(job) = self.jobs.get_mut(&id.task.job) {
                    job.remove(&id);
                }
            }
            ProgressEvent::CloseJob(job) => drop(self.jobs.remove(&job)),
        }
    }

    /// In the order of their ids.
    pub(crate) fn reports(&self, job: JobId) -> Vec<(AttemptId, Progress)> {
        let entries = self.jobs.get(&job).into_iter().flatten();
        entries.filter_map(|(&id, entry)| Some((id, *entry.latest.clone()?))).collect()
    }
}

/// Adds one running attempt of each task to a status that counts only winners.
pub(crate) fn add_to(status: &mut JobStatus, reports: &[(AttemptId, Progress)]) {
    for siblings in reports.chunk_by(|(a, _), (b, _)| a.task == b.task) {
        let (id, progress) = &siblings[0];
        let vertex = &mut status.vertices[id.task.vertex as usize];
        let share = progress.fraction / vertex.parallelism.unwrap_or(1) as f32;
        vertex.progress = (vertex.progress + share).min(1.0);
        vertex.metrics.add(&progress.metrics);
    }
}
