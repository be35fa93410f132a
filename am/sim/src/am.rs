//! An AM's shell around the real core, which checks each effect as it carries it out.

use crate::Seen;
use crate::client::Request;
use crate::journal::Writer;
use crate::network::HEARTBEAT_TIMEOUT_MS;
use crate::trace::{self, note};
use crate::violation::{Verdict, breach, ensure};
use crate::worker::suspects_of;
use crate::world::{Event, World};
use heddle_am_core::{Config, Core, Effect, Fact, Input, Lane, Lanes, RequestId, Timer, Warning};
use heddle_proto::control::{Call, Launch, ToWorker};
use heddle_proto::stream::{Barrier, StreamCall, ToStream};
use heddle_proto::{Code, JobId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};

/// How long a standby waits for a silent leader.
pub(crate) const LEASE_MS: u64 = 3_000;

pub(crate) enum AmEvent {
    Run(Lane),
    Timer(Timer),
    /// Writes the facts that were in no hurry.
    Flush,
    /// It hears that its write is durable.
    Written,
    /// It finds that another has taken over.
    Exit,
}

pub(crate) struct Am {
    /// Absent once the process has ended.
    pub core: Option<Core>,
    pub frozen_until_ms: u64,
    /// By worker id.
    pub links: Vec<usize>,
    pub requests: BTreeMap<RequestId, Request>,
    pub requests_made: u64,
    pub writer: Writer,
    /// A lane runs only when the core has asked for it.
    awake: BTreeSet<Lane>,
}

impl Am {
    pub(crate) fn is_at_rest(&self) -> bool {
        self.core.is_none() || (self.awake.is_empty() && self.writer.is_idle())
    }
}

impl World {
    pub(crate) fn leader(&self) -> Option<usize> {
        self.ams.last().filter(|am| am.core.is_some()).map(|_| self.ams.len() - 1)
    }

    pub(crate) fn reachable_am(&self) -> Option<usize> {
        self.leader().filter(|&am| self.ams[am].frozen_until_ms <= self.now_ms())
    }

    pub(crate) fn owns_store(&self, am: usize) -> bool {
        am + 1 == self.ams.len()
    }

    /// That of the AM that starts next.
    pub(crate) fn next_config(&self) -> Config {
        Config { epoch: self.ams.len() as u64 + 1, ..self.config.clone() }
    }

    pub(crate) fn start_am(&mut self) -> Verdict {
        let am = self.ams.len();
        note!(self, "am{am} takes over the store");
        if am > 0 {
            self.upsets.endangered_data |= self.config.reattach_ms <= HEARTBEAT_TIMEOUT_MS;
            self.lose_staged_files();
            self.audit_replay()?;
            self.invite_fault();
        }
        let core = Core::new(self.next_config(), self.store.facts_from_snapshot());
        let lanes = core.lanes();
        self.ams.push(Am {
            core: Some(core),
            frozen_until_ms: 0,
            links: Vec::new(),
            requests: BTreeMap::new(),
            requests_made: 0,
            writer: Writer::default(),
            awake: BTreeSet::new(),
        });
        self.wake(am, lanes);
        Ok(())
    }

    pub(crate) fn stop_am(&mut self, am: usize) {
        note!(self, "am{am} is gone");
        self.ams[am].core = None;
        for link in self.ams[am].links.clone() {
            self.links[link].open_at_am = false;
            self.break_link(link);
        }
    }

    pub(crate) fn push(&mut self, am: usize, input: Input) {
        let lanes = self.ams[am].core.as_ref().map(|core| core.push(input));
        self.wake(am, lanes.unwrap_or_default());
    }

    fn wake(&mut self, am: usize, lanes: Lanes) {
        for lane in lanes {
            if self.ams[am].awake.insert(lane) {
                self.soon(self.weather.latency_ms / 2, Event::Am(am, AmEvent::Run(lane)));
            }
        }
    }

    pub(crate) fn am_event(&mut self, am: usize, event: AmEvent) -> Verdict {
        let now_ms = self.now_ms();
        let Some(core) = &self.ams[am].core else { return Ok(()) };
        match event {
            AmEvent::Run(lane) => {
                let turn = core.run(lane, || now_ms);
                self.ams[am].awake.remove(&lane);
                self.wake(am, turn.wake);
                turn.effects
                    .into_iter()
                    .try_for_each(|effect| self.carry_out_effect(am, effect))?;
                if self.ams[am].awake.is_empty() && self.rng.u8(..16) == 0 {
                    self.audit_views(am)?;
                }
            }
            AmEvent::Timer(timer) => {
                note!(self, "am{am} <- {timer:?}");
                self.push(am, Input::Timer(timer));
            }
            AmEvent::Flush => self.begin_write(am),
            AmEvent::Written => self.acknowledge_write(am),
            AmEvent::Exit => self.stop_am(am),
        }
        Ok(())
    }

    fn carry_out_effect(&mut self, am: usize, effect: Effect) -> Verdict {
        match effect {
            Effect::Send { worker, message } => return self.send(am, worker, message),
            Effect::Reply { request, result } => return self.reply(am, request, result),
            Effect::Journal { fact, receipt } => self.queue_write(am, fact, receipt),
            Effect::JobForgotten(job) => self.queue_write(am, Fact::Deleted { job }, None),
            Effect::StartTimer { after_ms, timer } => {
                let late_ms = self.rng.u64(..3);
                self.agenda.after(after_ms + late_ms, Event::Am(am, AmEvent::Timer(timer)));
            }
            Effect::JobEnded(job) => {
                note!(self, "am{am}: job {job} has ended");
                ensure!(
                    self.job(job).ended.is_some(),
                    Replay,
                    "the end of job {job} showed before it was durable"
                );
            }
            Effect::Save { request, checkpoint, .. } => return self.save(am, request, &checkpoint),
            Effect::Sweep(sweep) => return self.job(sweep.job).stream.sweep(&sweep),
            Effect::JobChanged(..) => {}
            Effect::Warn(warning) => {
                note!(self, "am{am} warns: {warning}");
                let is_fault = matches!(&warning, Warning::Job { failure, .. } if failure.code == Code::INTERNAL);
                ensure!(!is_fault, NoPanic, "{warning}");
            }
        }
        Ok(())
    }

    fn send(&mut self, am: usize, id: WorkerId, message: ToWorker) -> Verdict {
        let Some(&number) = self.ams[am].links.get(id.0 as usize) else {
            breach!(
                Fencing,
                "am{am} sent to {id}, which never joined it: {}",
                trace::to_worker(&message)
            );
        };
        note!(self, "am{am} -> host{}: {}", self.links[number].worker, trace::to_worker(&message));
        let link = &mut self.links[number];
        if !link.open_at_am {
            return Ok(());
        }
        let needs_open = match &message {
            ToWorker::OpenJob { job, .. } => {
                link.open_jobs.insert(*job);
                None
            }
            ToWorker::CloseJob(job) => {
                link.open_jobs.remove(job);
                link.busy.retain(|attempt| attempt.task.job != *job);
                None
            }
            ToWorker::Launch(launch) => {
                self.check_launch(am, number, launch)?;
                Some(launch.attempt.task.job)
            }
            ToWorker::Call { id, call } => {
                self.check_call(am, id.job, call)?;
                Some(id.job)
            }
            ToWorker::Locations { job, .. } => Some(*job),
            ToWorker::Stream { job, message: ToStream::Trigger(Barrier { checkpoint, .. }) } => {
                let first = *self.job(*job).stream.triggered.entry(*checkpoint).or_insert(am);
                ensure!(first == am, Fencing, "two AMs took a checkpoint {checkpoint} of {job}");
                Some(*job)
            }
            ToWorker::Stream { job, message: ToStream::Stand(standbys) } => {
                let mut tasks = standbys.iter().map(|it| (*job, it.vertex, it.task));
                let runs = |task| {
                    link.busy.iter().any(|it| (it.task.job, it.task.vertex, it.task.index) == task)
                };
                ensure!(!tasks.any(runs), Protocol, "{id} is to stand by for a task that it runs");
                Some(*job)
            }
            ToWorker::Release { .. }
            | ToWorker::DropCopies(_)
            | ToWorker::Drain(_)
            | ToWorker::Compile { .. }
            | ToWorker::Peers(_)
            | ToWorker::Kill(_)
            | ToWorker::CommitAnswer { .. }
            | ToWorker::CancelCall(_)
            | ToWorker::Stream { .. }
            | ToWorker::HeartbeatAnswer { .. } => None,
        };
        let is_open = needs_open.is_none_or(|job| self.links[number].open_jobs.contains(&job));
        ensure!(is_open, Protocol, "{id} lacks the job of {}", trace::to_worker(&message));
        self.tally.add(Seen::MessageFromDeposedAm, !self.owns_store(am));
        self.send_to_worker(number, message);
        Ok(())
    }

    fn check_launch(&mut self, am: usize, number: usize, launch: &Launch) -> Verdict {
        let id = launch.attempt;
        let link = &mut self.links[number];
        link.busy.insert(id);
        link.convoys.remove(&id);
        if let Some(convoy) = launch.convoy {
            let is_fellow = |other| link.convoys.get(other) == Some(&convoy);
            self.tally.add(Seen::SharedSlot, link.busy.iter().any(is_fellow));
            link.convoys.insert(id, convoy);
        }
        let link = &self.links[number];
        let slots = self.workers[link.worker].slots as usize;
        ensure!(
            self.busy_slots(link) <= slots,
            Slots,
            "{id} overbooks {}, which has {slots} slots",
            link.id
        );
        self.tally.saw(Seen::Launch);
        self.tally.add(Seen::MergedPartitions, launch.partitions.len() > 1);
        self.tally.add(Seen::LeadsHandedOn, launch.leads.is_some());
        let are_own = launch.leads.iter().all(|leads| leads.suspects == suspects_of(id.task));
        ensure!(are_own, Protocol, "{id} was given another task's leads");

        let (job, vertex) = (&mut self.jobs[id.task.job.0 as usize], id.task.vertex);
        let is_fresh =
            launch.fence.epoch == am as u64 + 1 && job.launched.insert((launch.fence, id));
        ensure!(is_fresh, Fencing, "am{am} launched {id} again under {:?}", launch.fence);
        ensure!(
            !job.must_keep(id.task, am, self.upsets),
            KeptWork,
            "{id} repeats work that an earlier AM recorded"
        );
        job.sizes.insert((vertex, launch.parallelism));
        let plan = job.plan();
        let fits = id.task.index < launch.parallelism
            && launch.producers.len() == plan.edges_into(vertex).count()
            && launch.consumers.len() == plan.edges_from(vertex).count()
            && !launch.consumers.contains(&0);
        ensure!(fits, Protocol, "the launch of {id} does not fit its plan");
        let is_set_up =
            plan.vertex(vertex).sinks.iter().all(|it| job.outputs[it.output as usize].set_up);
        ensure!(is_set_up, Protocol, "{id} was launched before its outputs were set up");
        let is_released = plan.vertex(vertex).manager.is_none()
            || job.released.get(&vertex).is_some_and(|&released| id.task.index < released);
        ensure!(is_released, Protocol, "{id} was launched before its manager released it");
        Ok(())
    }

    fn check_call(&mut self, am: usize, id: JobId, call: &Call) -> Verdict {
        let leads = self.owns_store(am);
        match call {
            Call::Initialize { .. } | Call::Manage { .. } | Call::Recover { .. } => return Ok(()),
            Call::Stream(StreamCall::Commit { output, checkpoint, files, .. }) => {
                let decided = self.job(id).stream.decided.iter();
                let decided = decided.filter(|(key, it)| (key.0, it.0) == (*output, *checkpoint));
                let paths = BTreeSet::from_iter(files.iter().map(|file| &file.path));
                let agrees = decided.map(|((_, path), _)| path).eq(paths);
                ensure!(agrees, CommitOnce, "job {id} has no durable decision for {call:?}");
            }
            Call::Stream(_) => return Ok(()),
            Call::Commit { output, files, prepared } => {
                let decided = self.job(id).output(*output).decided.as_ref();
                let agrees =
                    decided.is_some_and(|(it, _)| (&it.files, &it.prepared) == (files, prepared));
                ensure!(
                    agrees,
                    CommitOnce,
                    "output {output} of job {id} is committed without a durable decision on those files"
                );
            }
            Call::Setup(number) | Call::Prepare { output: number, .. } | Call::Abort(number) => {
                let is_early = matches!(call, Call::Abort(_)) && !self.job(id).stopping;
                ensure!(!is_early, Replay, "job {id} aborts before its stop is durable");
                let output = self.job(id).output(*number);
                ensure!(
                    !leads || output.decided.is_none(),
                    CommitOnce,
                    "job {id} calls {call:?} after the decision"
                );
                output.abort_sent |= matches!(call, Call::Abort(_));
            }
        }
        if !matches!(call, Call::Setup(_)) {
            self.invite_fault();
        }
        Ok(())
    }
}
