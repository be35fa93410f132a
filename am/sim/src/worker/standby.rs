//! A worker's copies of keyed state, and its draining.

use super::WorkerEvent;
use crate::Seen;
use crate::shape::pick;
use crate::trace::note;
use crate::world::{Event, World};
use heddle_proto::control::{FromWorker, Launch};
use heddle_proto::status::Duty;
use heddle_proto::stream::{FromStream, Holding, Standby};
use heddle_proto::{JobId, VertexId};
use std::collections::BTreeMap;

const DRAIN_CHECK_MS: u64 = 100;

/// By vertex and task.
pub(super) type Copies = BTreeMap<JobId, BTreeMap<(VertexId, u32), Holding>>;

impl World {
    pub(super) fn stand_by(&mut self, number: usize, job: JobId, standbys: Vec<Standby>) {
        for Standby { vertex, task, tasks, checkpoint, .. } in standbys {
            let name = self.job(job).plan().vertex(vertex).name.clone();
            let holding = Holding { vertex: name, task, tasks, checkpoint, was_active: false };
            let event = WorkerEvent::CaughtUp(job, vertex, Box::new(holding));
            self.soon(400, Event::Worker(number, event));
        }
    }

    pub(super) fn caught_up(&mut self, number: usize, job: JobId, vertex: VertexId, it: Holding) {
        if self.workers[number].link.is_some_and(|link| self.links[link].open_jobs.contains(&job)) {
            self.tally.saw(Seen::Standby);
            self.workers[number]
                .copies
                .entry(job)
                .or_default()
                .insert((vertex, it.task), it.clone());
            self.send_to_am(number, FromWorker::Stream(FromStream::Holds(job, it)));
        }
    }

    pub(super) fn claim_copy(&mut self, number: usize, launch: &Launch) {
        let task = launch.attempt.task;
        let copies = self.workers[number].copies.get_mut(&task.job);
        if let Some(copy) = copies.and_then(|copies| copies.get_mut(&(task.vertex, task.index))) {
            self.tally.add(Seen::Promotion, !std::mem::replace(&mut copy.was_active, true));
        }
    }

    /// As `heddle drain` or SIGTERM would. Either is over in a while.
    pub(crate) fn drain(&mut self, number: usize) {
        if self.workers[number].duty == Duty::Serving {
            let duty = pick(&mut self.rng, &[Duty::Draining, Duty::Leaving]);
            note!(self, "host{number} is {}", duty.name());
            self.set_duty(number, duty);
            let until_ms = self.now_ms() + pick(&mut self.rng, &[300, 3_000, 10_000]);
            let event = WorkerEvent::Drain { until_ms, leaves: duty == Duty::Leaving };
            self.agenda.after(DRAIN_CHECK_MS, Event::Worker(number, event));
            self.invite_fault();
        }
    }

    pub(super) fn go_on_draining(&mut self, number: usize, until_ms: u64, leaves: bool) {
        let worker = &self.workers[number];
        let is_idle =
            worker.attempts.is_empty() && worker.calls.is_empty() && worker.edge_data.is_empty();
        let is_over = self.now_ms() >= until_ms;
        if worker.duty == Duty::Serving {
        } else if leaves && (is_idle || is_over) {
            self.tally.add(Seen::Departure, is_idle);
            self.upsets.endangered_data = true;
            self.crash_worker(number);
        } else if is_over {
            self.set_duty(number, Duty::Serving);
        } else {
            if !leaves {
                self.tally.add(Seen::Drained, is_idle);
                self.set_duty(number, if is_idle { Duty::Drained } else { Duty::Draining });
            }
            let event = WorkerEvent::Drain { until_ms, leaves };
            self.agenda.after(DRAIN_CHECK_MS, Event::Worker(number, event));
        }
    }

    fn set_duty(&mut self, number: usize, duty: Duty) {
        if std::mem::replace(&mut self.workers[number].duty, duty) != duty {
            self.send_to_am(number, FromWorker::Duty(duty));
        }
    }
}
