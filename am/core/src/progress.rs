//! The latest report of each running attempt, and a regular look at how each is getting on.

use crate::api::Purpose;
use crate::event::{Event, InJob, Outbox};
use crate::limits::INSPECTION_MS;
use crate::vet;
use heddle_proto::control::Progress;
use heddle_proto::status::{Holder, JobStatus, Load};
use heddle_proto::{AttemptId, JobId, WorkerId};
use std::collections::BTreeMap;

/// An attempt's recent load is of between one and two of these.
const LOAD_PERIOD_MS: u64 = 5_000;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ProgressEvent {
    Launched(AttemptId, Watch),
    Report(WorkerId, Vec<(AttemptId, Progress)>),
    Ended(AttemptId),
    Inspect(JobId),
    CloseJob(JobId),
}

/// What to look out for in an attempt.
pub(crate) struct Watch {
    pub(crate) worker: WorkerId,
    pub(crate) stall_timeout_ms: u64,
    pub(crate) may_be_copied: bool,
}

/// An attempt that its job may want to act on.
pub(crate) struct Sighting {
    pub(crate) attempt: AttemptId,
    pub(crate) worker: WorkerId,
    pub(crate) sign: Sign,
}

pub(crate) enum Sign {
    Stalled,
    Waiting,
    /// `left_ms` is a guess.
    Working {
        for_ms: u64,
        left_ms: u64,
    },
}

/// What a profile needs of an attempt's latest report.
pub(crate) struct Reading {
    pub(crate) attempt: AttemptId,
    pub(crate) records: u64,
    pub(crate) whole: Load,
    pub(crate) recent: Load,
    pub(crate) holder: Option<Holder>,
}

struct Entry {
    /// Its load at the start of the last period, and of this one.
    marks: Option<[Load; 2]>,
    watch: Watch,
    latest: Option<Box<Progress>>,
    inspected_at_ms: u64,
    working_ms: u64,
    /// Since it last did any work or said that it waits.
    idle_ms: u64,
    /// Since it last got further through its input.
    unmoved_ms: u64,
}

/// A job is here for as long as an inspection of it is due.
#[derive(Default)]
pub(crate) struct Board {
    jobs: BTreeMap<JobId, BTreeMap<AttemptId, Entry>>,
}

impl Entry {
    fn update(&mut self, progress: Progress) {
        let (steps, fraction) = self.latest.as_ref().map_or((0, 0.0), |it| (it.steps, it.fraction));
        if progress.waiting || progress.steps != steps {
            self.idle_ms = 0;
        }
        if progress.waiting || progress.fraction != fraction {
            self.unmoved_ms = 0;
        }
        let load = Load::of(&progress.metrics);
        self.marks = match self.marks {
            None => (load.running_ms > 0).then_some([load; 2]),
            Some([_, this])
                if load.running_ms.saturating_sub(this.running_ms) >= LOAD_PERIOD_MS =>
            {
                Some([this, load])
            }
            kept => kept,
        };
        self.latest = Some(Box::new(progress));
    }

    fn inspect(&mut self, now_ms: u64) -> Option<Sign> {
        // A pause of the AM itself, during which no report was read, is not held against anyone.
        let passed_ms = now_ms.saturating_sub(self.inspected_at_ms).min(2 * INSPECTION_MS);
        self.inspected_at_ms = now_ms;
        self.idle_ms += passed_ms;
        if self.idle_ms > self.watch.stall_timeout_ms + INSPECTION_MS {
            return Some(Sign::Stalled);
        }
        if self.latest.as_ref().is_some_and(|it| it.waiting) {
            return Some(Sign::Waiting);
        }
        self.working_ms += passed_ms;
        self.unmoved_ms += passed_ms;
        self.watch.may_be_copied.then(|| {
            let done = self.latest.as_ref().map(|it| it.fraction).filter(|&done| done > 0.0);
            let at_this_rate =
                done.map_or(0.0, |done| self.working_ms as f32 * (1.0 - done) / done);
            // One that has stood still is taken to stand still for as long again.
            let left_ms = self.unmoved_ms.max(at_this_rate as u64);
            Sign::Working { for_ms: self.working_ms, left_ms }
        })
    }
}

impl Board {
    pub(crate) fn handle(&mut self, event: ProgressEvent, now_ms: u64, out: &mut Outbox) {
        match event {
            ProgressEvent::Launched(id, watch) => {
                let attempts = self.jobs.entry(id.task.job).or_insert_with(|| {
                    out.start_timer(id.task.job, INSPECTION_MS, Purpose::Inspect);
                    BTreeMap::new()
                });
                let entry = Entry {
                    marks: None,
                    watch,
                    latest: None,
                    inspected_at_ms: now_ms,
                    working_ms: 0,
                    idle_ms: 0,
                    unmoved_ms: 0,
                };
                attempts.insert(id, entry);
            }
            ProgressEvent::Report(worker, reports) => {
                for (id, progress) in reports {
                    let entry = self.jobs.get_mut(&id.task.job).and_then(|job| job.get_mut(&id));
                    if let Some(entry) = entry.filter(|entry| entry.watch.worker == worker) {
                        entry.update(vet::progress(progress));
                    }
                }
            }
            ProgressEvent::Ended(id) => {
                if let Some(job) = self.jobs.get_mut(&id.task.job) {
                    job.remove(&id);
                }
            }
            ProgressEvent::Inspect(job) => self.inspect(job, now_ms, out),
            ProgressEvent::CloseJob(job) => drop(self.jobs.remove(&job)),
        }
    }

    fn inspect(&mut self, job: JobId, now_ms: u64, out: &mut Outbox) {
        let Some(attempts) = self.jobs.get_mut(&job).filter(|attempts| !attempts.is_empty()) else {
            return drop(self.jobs.remove(&job));
        };
        let sightings = attempts.iter_mut().filter_map(|(&attempt, entry)| {
            Some(Sighting { attempt, sign: entry.inspect(now_ms)?, worker: entry.watch.worker })
        });
        let sightings: Vec<_> = sightings.collect();
        if !sightings.is_empty() {
            out.tell(Event::Job(job, InJob::Inspected(sightings)));
        }
        out.start_timer(job, INSPECTION_MS, Purpose::Inspect);
    }

    /// In the order of their ids.
    pub(crate) fn readings(&self, job: JobId) -> Vec<Reading> {
        let readings = self.jobs.get(&job).into_iter().flatten().filter_map(|(&attempt, entry)| {
            let Progress { metrics, holder, .. } = entry.latest.as_deref()?;
            let whole = Load::of(metrics);
            let recent =
                whole.combine(entry.marks.map_or(whole, |[last, _]| last), u64::saturating_sub);
            Some(Reading {
                attempt,
                records: metrics.records_in,
                whole,
                recent,
                holder: holder.clone(),
            })
        });
        readings.collect()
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
        let lags = vertex.input_lag_records.into_iter().chain(progress.lag_records);
        vertex.input_lag_records = lags.reduce(u64::saturating_add);
    }
}
