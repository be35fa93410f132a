//! The checkpointed tasks of a job: where each is, and what it has given the present checkpoint.

use super::super::{Context, Layout};
use super::fit;
use super::splits::Splits;
use crate::footprint::Footprint;
use heddle_proto::control::{Split, StagedFile, ToWorker};
use heddle_proto::plan::OutputId;
use heddle_proto::stream::{
    Checkpoint, CheckpointId, StoredFile, TaskSnapshot, ToStream, VertexState,
};
use heddle_proto::{AttemptId, VertexId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
enum Stage {
    #[default]
    Away,
    Running {
        attempt: AttemptId,
        worker: WorkerId,
        is_ready: bool,
    },
    Finished(Box<TaskSnapshot>),
}

#[derive(Default)]
struct Seat {
    stage: Stage,
    answer: Option<Box<TaskSnapshot>>,
    /// The attempt's files that are tagged with less than this have been committed.
    committed_below: CheckpointId,
    /// What that will be if the present checkpoint completes.
    drafted_below: CheckpointId,
    /// Of the latest snapshot that it gave.
    footprint: usize,
}

pub(super) struct Member {
    /// Absent until the vertex has its parallelism.
    seats: Option<Vec<Seat>>,
    pub(super) splits: Splits,
    /// Its tasks in the latest checkpoint, if that has the vertex.
    pub(super) saved: Option<Vec<Arc<TaskSnapshot>>>,
}

pub(super) struct Cast {
    pub(super) members: BTreeMap<VertexId, Member>,
    /// Vertices with no parallelism yet, and tasks that are neither ready nor finished.
    absent: usize,
    /// Tasks that the present checkpoint waits for.
    awaited: BTreeSet<(VertexId, u32)>,
    latest_to_answer: Option<(VertexId, u32)>,
    /// Tasks that may have spent some of their budgets since the latest checkpoint.
    restarted: BTreeSet<(VertexId, u32)>,
    /// Of all seats.
    pub(super) footprint: usize,
}

/// A gang's position in the plan's, and an index. The gang's tasks of that index run together.
pub(crate) type Slot = (usize, u32);

/// One of the tasks of a slot.
pub(super) struct Part<'a> {
    pub(super) vertex: VertexId,
    pub(super) name: &'a str,
    pub(super) task: u32,
    pub(super) tasks: u32,
    /// Absent unless the latest checkpoint has as many tasks of the vertex.
    pub(super) saved: Option<&'a TaskSnapshot>,
}

/// As `VERTEX/TASK`.
pub(super) fn name(vertex: VertexId, task: u32, layout: &Layout) -> String {
    format!("{}/{task}", layout.plan.vertex(vertex).name)
}

impl Seat {
    fn is_present(&self) -> bool {
        matches!(self.stage, Stage::Running { is_ready: true, .. } | Stage::Finished(_))
    }

    fn last(&self) -> Option<&TaskSnapshot> {
        if let Stage::Finished(last) = &self.stage { Some(last) } else { None }
    }
}

impl Member {
    pub(super) fn tasks(&self) -> Option<u32> {
        self.seats.as_ref().map(|seats| seats.len() as u32)
    }

    pub(super) fn has_finished(&self, task: u32) -> bool {
        let seat = self.seats.as_ref().and_then(|seats| seats.get(task as usize));
        seat.is_some_and(|seat| seat.last().is_some())
    }
}

impl Cast {
    pub(super) fn new(layout: &Layout, latest: Option<&Arc<Checkpoint>>) -> Self {
        let member = |vertex| {
            let state = latest.and_then(|checkpoint| fit::state_for(vertex, layout, checkpoint));
            let splits = Splits::new(layout.follows(vertex), state.as_ref());
            (vertex, Member { seats: None, splits, saved: state.map(|state| state.tasks) })
        };
        let members: BTreeMap<_, _> = layout.checkpointed().map(member).collect();
        Self {
            absent: members.len(),
            members,
            awaited: BTreeSet::new(),
            latest_to_answer: None,
            restarted: BTreeSet::new(),
            footprint: 0,
        }
    }

    /// Whether every task can take a checkpoint.
    pub(super) fn is_whole(&self) -> bool {
        self.absent == 0
    }

    pub(super) fn has_finished(&self) -> bool {
        self.is_whole() && self.seats().all(|seat| seat.last().is_some())
    }

    pub(super) fn size(&mut self, vertex: VertexId, tasks: u32) {
        let Some(member) = self.members.get_mut(&vertex) else { return };
        member.seats = Some((0..tasks).map(|_| Seat::default()).collect());
        member.splits.share_among(tasks);
        self.absent = self.absent - 1 + tasks as usize;
    }

    pub(super) fn list(&mut self, vertex: VertexId, listed: Vec<Split>, cx: &mut Context) {
        let Some(Member { seats: Some(seats), splits, .. }) = self.members.get_mut(&vertex) else {
            return;
        };
        let found = splits.take_listing(listed);
        let found = match cx.layout.check_splits(splits.footprint()).and(found) {
            Ok(found) => found,
            Err(failure) => {
                let name = &cx.layout.plan.vertex(vertex).name;
                return cx.fail_job(failure.within(format!("the input of vertex `{name}`")));
            }
        };
        for (task, splits) in found {
            if let Stage::Running { attempt, worker, .. } = seats[task as usize].stage {
                let message = ToStream::Splits { attempt, splits };
                cx.send(worker, ToWorker::Stream { job: cx.job, message });
            }
        }
    }

    pub(super) fn seat(&mut self, attempt: AttemptId, worker: WorkerId) {
        let (vertex, task) = (attempt.task.vertex, attempt.task.index);
        let stage = Stage::Running { attempt, worker, is_ready: false };
        self.edit(vertex, task, |seat| *seat = Seat { stage, ..Seat::default() });
        self.restarted.extend((attempt.number > 0).then_some((vertex, task)));
    }

    pub(super) fn ready(&mut self, vertex: VertexId, task: u32) {
        self.edit(vertex, task, |seat| {
            if let Stage::Running { is_ready, .. } = &mut seat.stage {
                *is_ready = true;
            }
        });
    }

    pub(super) fn finish(&mut self, vertex: VertexId, task: u32, last: TaskSnapshot) {
        self.edit(vertex, task, |seat| {
            seat.footprint = last.footprint();
            seat.stage = Stage::Finished(Box::new(last));
        });
        self.hear_from(vertex, task);
    }

    pub(super) fn unseat(&mut self, vertex: VertexId, task: u32) {
        self.edit(vertex, task, |seat| *seat = Seat::default());
    }

    /// Begins a checkpoint.
    pub(super) fn ask(&mut self) {
        (self.awaited, self.latest_to_answer) = (BTreeSet::new(), None);
        for (&vertex, member) in &mut self.members {
            for (task, seat) in (0..).zip(member.seats.iter_mut().flatten()) {
                seat.answer = None;
                self.awaited.extend(seat.last().is_none().then_some((vertex, task)));
            }
        }
    }

    pub(super) fn answer(&mut self, vertex: VertexId, task: u32, snapshot: TaskSnapshot) {
        if self.hear_from(vertex, task) {
            self.edit(vertex, task, |seat| {
                seat.footprint = snapshot.footprint();
                seat.answer = Some(Box::new(snapshot));
            });
        }
    }

    /// Returns whether the task was awaited.
    fn hear_from(&mut self, vertex: VertexId, task: u32) -> bool {
        let was_awaited = self.awaited.remove(&(vertex, task));
        self.latest_to_answer = was_awaited.then_some((vertex, task)).or(self.latest_to_answer);
        was_awaited
    }

    pub(super) fn has_answered(&self) -> bool {
        self.awaited.is_empty()
    }

    /// The first in plan order, which the others may only be waiting for.
    pub(super) fn awaited(&self, layout: &Layout) -> Option<String> {
        self.awaited.first().map(|&(vertex, task)| name(vertex, task, layout))
    }

    pub(super) fn awaits_a_topic(&self, layout: &Layout) -> bool {
        self.awaited.iter().any(|&(vertex, _)| !layout.plan.vertex(vertex).topics.is_empty())
    }

    pub(super) fn slowest(&self, layout: &Layout) -> Option<String> {
        let latest = || self.latest_to_answer.map(|(vertex, task)| name(vertex, task, layout));
        self.awaited(layout).or_else(latest)
    }

    /// What stands for each task so far, and whether it is new to the store.
    pub(super) fn shares(&self) -> impl Iterator<Item = (&TaskSnapshot, bool)> {
        self.seats().filter_map(|seat| {
            let is_new = seat.committed_below != CheckpointId::MAX;
            Some((seat.answer.as_deref().or(seat.last())?, is_new))
        })
    }

    /// Turns the answers into the checkpoint's vertices, and the files that it is to commit.
    pub(super) fn draft(
        &mut self,
        id: CheckpointId,
        layout: &Layout,
    ) -> (Vec<VertexState>, Vec<(OutputId, StagedFile)>) {
        let (mut vertices, mut staged) = (Vec::new(), Vec::new());
        for (&vertex, member) in &mut self.members {
            let mut tasks = Vec::new();
            for seat in member.seats.iter_mut().flatten() {
                seat.drafted_below = if seat.answer.is_some() { id } else { CheckpointId::MAX };
                let answer = seat.answer.take().map(|answer| *answer);
                let mut snapshot = answer.or_else(|| seat.last().cloned()).unwrap_or_default();
                let files = snapshot.staged.drain(..).filter(|it| it.0 >= seat.committed_below);
                staged.extend(files.map(|(_, output, file)| (output, file)));
                tasks.push(snapshot);
            }
            let (waiting, read) = member.splits.draft(&mut tasks);
            let planned = layout.plan.vertex(vertex);
            vertices.push(VertexState {
                name: planned.name.clone(),
                source: fit::source_of(planned),
                tasks: tasks.into_iter().map(Arc::new).collect(),
                waiting,
                read,
            });
        }
        (vertices, staged)
    }

    /// The checkpoint that was drafted last is durable.
    pub(super) fn adopt(&mut self, checkpoint: &Checkpoint) {
        for (member, state) in self.members.values_mut().zip(&checkpoint.vertices) {
            member.splits.advance(&state.tasks);
            member.saved = Some(state.tasks.clone());
            for seat in member.seats.iter_mut().flatten() {
                seat.committed_below = seat.drafted_below;
            }
        }
    }

    /// The slots in which some task runs, each with its worker.
    pub(super) fn running(&self, layout: &Layout) -> BTreeMap<Slot, WorkerId> {
        let mut slots = BTreeMap::new();
        for (&vertex, member) in &self.members {
            for (task, seat) in (0..).zip(member.seats.iter().flatten()) {
                if let Stage::Running { worker, .. } = seat.stage {
                    slots.insert((layout.gangs.index_of(vertex), task), worker);
                }
            }
        }
        slots
    }

    pub(super) fn parts<'a>(
        &'a self,
        (gang, task): Slot,
        layout: &'a Layout,
    ) -> impl Iterator<Item = Part<'a>> {
        layout.gangs.all[gang].vertices.iter().filter_map(move |&vertex| {
            let member = self.members.get(&vertex)?;
            let tasks = member.tasks().filter(|&tasks| task < tasks)?;
            let saved = member.saved.as_ref().filter(|saved| saved.len() == tasks as usize);
            let saved = saved.map(|saved| &*saved[task as usize]);
            Some(Part { vertex, name: &layout.plan.vertex(vertex).name, task, tasks, saved })
        })
    }

    pub(super) fn take_restarted(&mut self) -> BTreeSet<(VertexId, u32)> {
        std::mem::take(&mut self.restarted)
    }

    pub(super) fn files_of_finished(&self) -> Vec<StoredFile> {
        self.seats().filter_map(Seat::last).flat_map(|last| last.files.iter().cloned()).collect()
    }

    fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.members.values().flat_map(|member| member.seats.iter().flatten())
    }

    fn edit(&mut self, vertex: VertexId, task: u32, change: impl FnOnce(&mut Seat)) {
        let seats = self.members.get_mut(&vertex).and_then(|member| member.seats.as_mut());
        if let Some(seat) = seats.and_then(|seats| seats.get_mut(task as usize)) {
            self.absent += usize::from(seat.is_present());
            self.footprint -= seat.footprint;
            change(seat);
            self.footprint += seat.footprint;
            self.absent -= usize::from(seat.is_present());
        }
    }
}
