//! A checkpointed attempt: it reads splits and channels, aligns barriers and answers checkpoints.

use crate::Seen;
use crate::data::Work;
use crate::shape::one_in;
use crate::stream::{self, Records, Saved};
use crate::world::World;
use heddle_proto::control::{EdgeSummary, FromWorker, Launch, Outcome, Produced, StagedFile};
use heddle_proto::plan::{EdgeId, OutputId, Route};
use heddle_proto::status::Metrics;
use heddle_proto::stream::{
    CheckpointId, FromStream, SavedSplit, StoredFile, TaskSnapshot, ToStream,
};
use heddle_proto::{Code, Failure, Fence, JobId, TaskId};
use std::rc::Rc;

/// A start of a region, an edge, and the tasks at its two ends.
pub(crate) type Channel = (JobId, Fence, u64, EdgeId, u32, u32);

pub(crate) enum Item {
    Records(Records),
    Barrier(CheckpointId),
    End,
}

struct Inlet {
    /// Absent for the task's own splits.
    channel: Option<Channel>,
    /// The barrier that it has given.
    blocked_by: Option<CheckpointId>,
    has_ended: bool,
}

pub(crate) struct Flow {
    launch: Launch,
    state: Saved,
    metrics: Metrics,
    splits: Vec<SavedSplit>,
    /// The names of the splits that the latest snapshot listed as done.
    told_done: Vec<String>,
    inlets: Vec<Inlet>,
    outlets: Vec<Vec<Channel>>,
    /// In no closed file yet.
    unfiled: Records,
    staged: Vec<(CheckpointId, OutputId, StagedFile)>,
    snapshotted: CheckpointId,
    /// Barriers up to this one are ignored.
    settled: CheckpointId,
    highest: CheckpointId,
    /// Having taken this checkpoint, it does nothing until it is told to proceed.
    halts_at: Option<CheckpointId>,
}

impl Flow {
    pub(super) fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    pub(super) fn hear(&mut self, message: &ToStream) {
        match *message {
            ToStream::Trigger(barrier) => {
                let own = self.inlets.iter().position(|inlet| inlet.channel.is_none());
                own.into_iter().for_each(|inlet| self.meet_barrier(inlet, barrier.checkpoint));
                self.highest = self.highest.max(barrier.checkpoint);
                self.halts_at = self.halts_at.max(barrier.halt.then_some(barrier.checkpoint));
            }
            ToStream::Proceed(id) => _ = self.halts_at.take_if(|halts_at| *halts_at <= id),
            ToStream::Aborted(id) => self.settle(id),
            ToStream::Completed(id) if id == self.snapshotted => {
                self.staged.retain(|(after, ..)| *after >= id);
                let done = std::mem::take(&mut self.told_done);
                self.splits.retain(|saved| !done.contains(&saved.split.name()));
            }
            ToStream::Splits { attempt, ref splits } if attempt == self.launch.attempt => {
                self.splits.extend(splits.iter().cloned());
            }
            ToStream::Completed(_)
            | ToStream::Stand(_)
            | ToStream::Splits { .. }
            | ToStream::ReadState { .. }
            | ToStream::Acknowledge { .. } => {}
        }
    }

    fn meet_barrier(&mut self, inlet: usize, id: CheckpointId) {
        if id > self.settled {
            self.settle(id - 1);
            (self.inlets[inlet].blocked_by, self.highest) = (Some(id), self.highest.max(id));
        }
    }

    fn settle(&mut self, id: CheckpointId) {
        (self.settled, self.highest) = (self.settled.max(id), self.highest.max(id));
        self.inlets.iter_mut().for_each(|inlet| _ = inlet.blocked_by.take_if(|it| *it <= id));
    }

    fn aligned(&self) -> Option<CheckpointId> {
        let all_wait = self.inlets.iter().all(|it| it.has_ended || it.blocked_by.is_some());
        self.inlets.iter().find_map(|inlet| inlet.blocked_by).filter(|_| all_wait)
    }

    fn read_split(&mut self, inlet: usize, most: u8) -> Records {
        let more = self.launch.restore.as_ref().is_some_and(|restore| restore.more_splits);
        let Some(saved) = self.splits.iter_mut().find(|saved| !saved.done) else {
            self.inlets[inlet].has_ended = !more;
            return Records::default();
        };
        let (split, from) = stream::place_in(saved);
        let to = stream::length_of(split).min(from + most);
        (saved.position, saved.done) = (Some(vec![to]), to == stream::length_of(split));
        Records::of(self.launch.attempt.task.vertex, split, from..to)
    }
}

impl World {
    /// Absent if a file is gone, as it may be for an attempt that no AM counts on any more.
    pub(super) fn restore(&mut self, launch: &Launch) -> Option<Flow> {
        let (restore, TaskId { job, vertex, index }) =
            (launch.restore.as_ref()?, launch.attempt.task);
        let (shape, stream) = (self.job(job).shape.clone(), &self.jobs[job.0 as usize].stream);
        let (mut records, mut metrics) = (Records::default(), Metrics::default());
        let is_rescaled = restore.tasks != launch.parallelism;
        for (earlier, snapshot) in (0..).zip(&restore.snapshots) {
            if !is_rescaled || earlier % launch.parallelism == index {
                records += stream.load(snapshot)?.records;
                metrics.add(&snapshot.metrics);
            }
        }
        self.tally.add(Seen::Restore, restore.tasks > 0);
        self.tally.add(Seen::Rescale, restore.tasks > 0 && is_rescaled);

        let number = launch.deployment.as_ref().map_or(0, |deployment| deployment.number);
        let peers =
            |route, tasks| if route == Route::Forward { index..index + 1 } else { 0..tasks };
        let mut channels = Vec::from_iter(shape.plan.vertex(vertex).input.iter().map(|_| None));
        for ((id, edge), &tasks) in shape.plan.edges_into(vertex).zip(&launch.producers) {
            let producers = peers(edge.route, tasks).filter(|_| edge.pipelined);
            channels.extend(producers.map(|it| Some((job, launch.fence, number, id, it, index))));
        }
        let outlets =
            shape.plan.edges_from(vertex).zip(&launch.consumers).map(|((id, edge), &n)| {
                peers(edge.route, n).map(|to| (job, launch.fence, number, id, index, to)).collect()
            });
        let inlet = |channel| Inlet { channel, blocked_by: None, has_ended: false };
        let from = restore.checkpoint.unwrap_or(0);
        Some(Flow {
            launch: launch.clone(),
            state: Saved { records, prelude: None },
            metrics,
            splits: restore.splits.clone(),
            told_done: Vec::new(),
            inlets: channels.into_iter().map(inlet).collect(),
            outlets: outlets.collect(),
            unfiled: Records::default(),
            staged: Vec::new(),
            snapshotted: 0,
            settled: from,
            highest: from,
            halts_at: None,
        })
    }

    pub(super) fn begin_flow(
        &mut self,
        worker: usize,
        flow: &mut Flow,
        read: Vec<(EdgeId, Rc<Work>)>,
    ) {
        let id = flow.launch.attempt;
        let work = Work::new(flow.launch.clone(), read, 0, self.job(id.task.job));
        flow.state.prelude = Some(Rc::new(work));
        self.send_to_am(worker, FromWorker::Stream(FromStream::Ready(id)));
    }

    /// Returns the attempt's outcome, once it has one.
    pub(super) fn step_flow(&mut self, worker: usize, flow: &mut Flow) -> Option<Outcome> {
        if !self.may_change_outputs(worker) {
            return None;
        }
        if flow.halts_at == Some(flow.snapshotted) {
            self.tally.saw(Seen::Halt);
            return None;
        }
        for inlet in 0..flow.inlets.len() {
            self.drain_inlet(flow, inlet);
        }
        if let Some(checkpoint) = flow.aligned() {
            flow.settle(checkpoint);
            self.send_down(flow, || Item::Barrier(checkpoint));
            let (attempt, snapshot) = (flow.launch.attempt, self.snapshot(flow, checkpoint));
            flow.snapshotted = checkpoint;
            let declines = self.befalls(self.weather.call_failures * 3);
            self.tally.add(Seen::DeclinedCheckpoint, declines);
            self.job(attempt.task.job).excuses.declined_checkpoint |= declines;
            let failure = || Failure::new(Code::CHECKPOINT, "the state cannot be stored");
            let result = if declines { Err(failure()) } else { Ok(Box::new(snapshot)) };
            let answer = FromStream::Answer { attempt, checkpoint, result };
            self.send_to_am(worker, FromWorker::Stream(answer));
        }
        if !flow.inlets.iter().all(|inlet| inlet.has_ended) {
            return None;
        }
        self.send_down(flow, || Item::End);
        let last = TaskSnapshot { finished: true, ..self.snapshot(flow, flow.highest + 1) };
        let task = flow.launch.attempt.task;
        let edges = self.job(task.job).plan().edges_from(task.vertex);
        Some(Outcome::Succeeded(Box::new(Produced {
            metrics: flow.metrics(),
            edges: edges.map(|(edge, _)| EdgeSummary { edge, ..EdgeSummary::default() }).collect(),
            last: Some(Box::new(last)),
            ..Produced::default()
        })))
    }

    fn drain_inlet(&mut self, flow: &mut Flow, inlet: usize) {
        while let Inlet { channel, blocked_by: None, has_ended: false } = flow.inlets[inlet] {
            let item = match channel {
                Some(channel) => self.channels.get_mut(&channel).and_then(|it| it.pop_front()),
                None => Some(Item::Records(flow.read_split(inlet, self.rng.u8(..3)))),
            };
            match item {
                Some(Item::Records(records)) if records.count > 0 => self.pass_on(flow, records),
                Some(Item::Barrier(id)) => flow.meet_barrier(inlet, id),
                Some(Item::End) => flow.inlets[inlet].has_ended = true,
                Some(Item::Records(_)) | None => return,
            }
            if channel.is_none() || one_in(&mut self.rng, 12) {
                return;
            }
        }
    }

    fn pass_on(&mut self, flow: &mut Flow, records: Records) {
        flow.state.records += records;
        flow.unfiled += records;
        flow.metrics.records_in += records.count;
        for channels in &flow.outlets {
            let channel = channels[self.rng.usize(..channels.len())];
            self.channels.entry(channel).or_default().push_back(Item::Records(records));
        }
    }

    fn send_down(&mut self, flow: &Flow, item: impl Fn() -> Item) {
        for &channel in flow.outlets.iter().flatten() {
            self.channels.entry(channel).or_default().push_back(item());
        }
    }

    fn snapshot(&mut self, flow: &mut Flow, id: CheckpointId) -> TaskSnapshot {
        let Launch { attempt, fence: Fence { epoch, version }, .. } = flow.launch;
        let TaskId { job, vertex, index: task } = attempt.task;
        let name = format!("{id}-e{epoch}.{version}-{attempt}");
        let (shape, unfiled) = (self.job(job).shape.clone(), std::mem::take(&mut flow.unfiled));
        let stream = &mut self.job(job).stream;
        stream.stored.insert(name.clone(), flow.state.clone());
        let sinks = shape.plan.vertex(vertex).sinks.iter().filter(|_| unfiled.count > 0);
        for (port, sink) in sinks.enumerate() {
            let path = format!("{name}-p{port}");
            stream.staged.insert((sink.output, path.clone()), unfiled);
            let file = StagedFile { path, vertex, task, size: 1, records: unfiled.count };
            flow.staged.push((flow.snapshotted, sink.output, file));
        }
        let done = flow.splits.iter().filter(|saved| saved.done).map(|saved| saved.split.name());
        flow.told_done = done.collect();
        TaskSnapshot {
            files: vec![StoredFile { name, size: 1 }],
            splits: flow.splits.clone(),
            staged: flow.staged.clone(),
            metrics: flow.metrics(),
            ..TaskSnapshot::default()
        }
    }
}
