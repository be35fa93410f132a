//! Checks that ask the core what it believes, and compare that with the truth.

use crate::network::Link;
use crate::violation::{Verdict, breach, ensure};
use crate::world::World;
use heddle_am_core::{Core, Input};
use heddle_proto::status::JobStatus;
use heddle_proto::{TaskId, WorkerId};
use std::collections::BTreeSet;

impl World {
    /// For an AM whose lanes all sleep, so that it has taken in all that it was given.
    pub(crate) fn audit_views(&self, am: usize) -> Verdict {
        let Some(core) = &self.ams[am].core else { return Ok(()) };
        ensure!(core.is_idle(), Liveness, "am{am} has events on a lane that it did not wake");
        let shown = core.workers();
        for link in self.ams[am].links.iter().map(|&link| &self.links[link]) {
            let busy_slots = shown.iter().find(|it| it.id == link.id).map(|it| it.busy_slots);
            ensure!(
                busy_slots == link.open_at_am.then_some(self.busy_slots(link) as u32),
                Slots,
                "am{am} counts {busy_slots:?} busy slots on {}, which runs {:?}",
                link.id,
                link.busy
            );
        }
        core.jobs().iter().try_for_each(|status| self.audit_counts(am, status))
    }

    /// The tasks of a gang that have one index share a slot, and so do the attempts of a convoy.
    pub(crate) fn busy_slots(&self, link: &Link) -> usize {
        let slots = link.busy.iter().map(|&attempt| {
            let TaskId { job, vertex, index } = attempt.task;
            let shape = &self.jobs[job.0 as usize].shape;
            let shared = (shape.gangs.index_of(vertex), index);
            let own = (shared, (!shape.is_ganged(vertex)).then_some(attempt.number));
            (job, link.convoys.get(&attempt).ok_or(own))
        });
        BTreeSet::from_iter(slots).len()
    }

    fn audit_counts(&self, am: usize, status: &JobStatus) -> Verdict {
        let (id, truth) = (status.id, &self.jobs[status.id.0 as usize]);
        ensure!(truth.submitted, Replay, "job {id} shows before it is durable");
        if status.state.has_ended() {
            ensure!(
                truth.ended.as_ref() == Some(status),
                Replay,
                "job {id} shows an end that the journal lacks"
            );
            return Ok(());
        }
        let links = self.ams[am].links.iter().map(|&link| &self.links[link]);
        let busy = links.filter(|link| link.open_at_am).flat_map(|link| &link.busy);
        let running: Vec<_> = busy.map(|it| it.task).filter(|task| task.job == id).collect();
        for (vertex, shown) in (0..).zip(&status.vertices) {
            let mut tasks: Vec<_> = running.iter().filter(|task| task.vertex == vertex).collect();
            let attempts = tasks.len();
            tasks.sort_unstable();
            tasks.dedup();
            let (succeeded, records) =
                (u64::from(shown.succeeded_tasks), shown.metrics.records_out);
            let right = (tasks.len()..=attempts).contains(&(shown.running_tasks as usize))
                && shown.succeeded_tasks <= shown.parallelism.unwrap_or(0)
                && ((succeeded..=succeeded + tasks.len() as u64).contains(&records)
                    || truth.plan().stream.is_some())
                && (0.0..=1.0).contains(&shown.progress);
            ensure!(
                right,
                Status,
                "job {id} runs {attempts} attempts of {} tasks in {shown:?}",
                tasks.len()
            );
        }
        Ok(())
    }

    /// An AM must do the same whether it reads the whole journal or a snapshot and the rest.
    pub(crate) fn audit_replay(&self) -> Verdict {
        let kept = self.store.all_facts().filter(|it| !self.jobs[it.job().0 as usize].forgotten);
        let whole = Core::new(self.next_config(), kept.cloned());
        let short = Core::new(self.next_config(), self.store.facts_from_snapshot());
        for job in self.jobs.iter().filter(|job| job.ended.is_some()) {
            let shown = short.status(job.id);
            let is_right = shown.is_none() || (shown == job.ended && !job.forgotten);
            ensure!(is_right, Replay, "job {} had ended, and is recovered as {shown:?}", job.id);
        }
        let now_ms = self.now_ms();
        let [from_whole, from_short] = [&whole, &short].map(|core| {
            for (number, worker) in self.workers.iter().enumerate() {
                core.push(Input::WorkerJoined {
                    worker: WorkerId(number as u32),
                    info: worker.info(number),
                });
            }
            (core.run_all(|| now_ms), core.jobs())
        });
        ensure!(
            from_whole == from_short,
            Replay,
            "the journal gives {from_whole:?}\nbut its snapshot {from_short:?}"
        );
        for job in self.jobs.iter().filter(|job| job.is_live()) {
            ensure!(short.status(job.id).is_some(), Replay, "job {} is not recovered", job.id);
        }
        Ok(())
    }

    pub(crate) fn audit_end(&self) -> Verdict {
        let Some((am, core)) = self.leader().and_then(|am| Some((am, self.ams[am].core.as_ref()?)))
        else {
            breach!(Liveness, "no AM leads");
        };
        self.audit_views(am)?;
        self.audit_replay()?;
        ensure!(self.ams[am].requests.is_empty(), Protocol, "a request was never answered");
        for job in self.jobs.iter().filter(|job| job.submitted) {
            let shown = core.status(job.id);
            let expected = job.ended.as_ref().filter(|_| !job.forgotten);
            ensure!(
                shown.as_ref() == expected,
                Replay,
                "job {} shows as {shown:?}, and is stored as {expected:?}",
                job.id
            );
        }
        for (number, worker) in self.workers.iter().enumerate() {
            ensure!(worker.attempts.is_empty(), Slots, "host{number} still runs an attempt");
            let open = worker.link.and_then(|link| self.links[link].open_jobs.first());
            let kept = worker.edge_data.keys().next().map(|(attempt, _)| &attempt.task.job);
            if let Some(job) = open.or(kept) {
                breach!(Cleanup, "host{number} was never told to close job {job}");
            }
        }
        Ok(())
    }

    pub(crate) fn describe_unfinished(&self) -> String {
        let Some(job) = self.jobs.iter().find(|job| job.is_live()) else {
            return "a submission was never accepted".into();
        };
        let status = self.ams.last().and_then(|am| am.core.as_ref()?.status(job.id));
        let Some(JobStatus { id, state, waiting_for, vertices, .. }) = status else {
            return format!("job {} is unknown to the AM", job.id);
        };
        let vertices = vertices.iter().map(|it| {
            let (done, running, tasks) = (it.succeeded_tasks, it.running_tasks, it.parallelism);
            format!(
                "{} is {} ({done} done and {running} running of {tasks:?})",
                it.name,
                it.state.name()
            )
        });
        let vertices = vertices.collect::<Vec<_>>().join(", ");
        format!("job {id} is still {}, waiting for {waiting_for:?}: {vertices}", state.name())
    }
}
