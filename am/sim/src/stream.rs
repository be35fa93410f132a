//! What is really true of a streaming job: its records, its stored state and its committed files.
//!
//! Every vertex passes each record to each of its edges and sinks, and keeps a sum of all that it
//! has passed on. So in a checkpoint that loses or repeats nothing, those sums add up.

use crate::data::{self, Work};
use crate::job::{self, Job};
use crate::violation::{Verdict, Violation, breach, ensure};
use heddle_am_core::{Sweep, Taken};
use heddle_proto::VertexId;
use heddle_proto::control::{Split, StagedFile};
use heddle_proto::plan::OutputId;
use heddle_proto::status::{JobStatus, State};
use heddle_proto::stream::{Checkpoint, CheckpointId, SavedSplit, TaskSnapshot, VertexState};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

/// Of each checkpointed input, once all have been found.
pub(crate) const SPLITS: u8 = 4;

/// Stands for a multiset of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Records {
    pub count: u64,
    sum: u64,
}

/// What a task's file in a checkpoint holds.
#[derive(Clone)]
pub(crate) struct Saved {
    pub records: Records,
    /// What it read of its blocking edges, unless it was restored.
    pub prelude: Option<Rc<Work>>,
}

#[derive(Default)]
pub(crate) struct Stream {
    /// The checkpoint folder.
    pub stored: BTreeMap<String, Saved>,
    /// By output and path.
    pub staged: BTreeMap<(OutputId, String), Records>,
    pub published: BTreeSet<(OutputId, String)>,
    /// The AM that gave each id to a checkpoint.
    pub triggered: BTreeMap<CheckpointId, usize>,
    /// The rest follow the journal.
    pub latest: Option<Arc<Checkpoint>>,
    pub decided: BTreeMap<(OutputId, String), (CheckpointId, Records)>,
    is_over: bool,
    positions: BTreeMap<(VertexId, u8), u8>,
}

impl Records {
    pub(crate) fn of(vertex: VertexId, split: u8, offsets: std::ops::Range<u8>) -> Self {
        offsets.map(|at| Self { count: 1, sum: data::digest((vertex, split, at)) }).sum()
    }
}

impl std::iter::Sum for Records {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            count: all.count + part.count,
            sum: all.sum.wrapping_add(part.sum),
        })
    }
}

impl std::ops::AddAssign for Records {
    fn add_assign(&mut self, other: Self) {
        *self = [*self, other].into_iter().sum();
    }
}

pub(crate) fn split(number: u8) -> Split {
    Split::Opaque { label: number.to_string(), bytes: vec![number] }
}

pub(crate) fn length_of(split: u8) -> u8 {
    [9, 0, 30, 4][usize::from(split)]
}

/// A split's number, and how many of its records have been read.
pub(crate) fn place_in(saved: &SavedSplit) -> (u8, u8) {
    let Split::Opaque { bytes, .. } = &saved.split else { unreachable!("no file is ever listed") };
    (bytes[0], saved.position.as_ref().map_or(0, |position| position[0]))
}

impl Stream {
    pub(crate) fn load(&self, snapshot: &TaskSnapshot) -> Option<&Saved> {
        self.stored.get(&snapshot.files.first()?.name)
    }

    fn state_of(&self, vertex: &VertexState) -> Result<Records, Violation> {
        let saved = vertex.tasks.iter().map(|task| Some(self.load(task)?.records));
        match saved.sum::<Option<_>>() {
            Some(records) => Ok(records),
            None => breach!(ExactResult, "a file of {} in the checkpoint is gone", vertex.name),
        }
    }

    pub(crate) fn sweep(&mut self, sweep: &Sweep) -> Verdict {
        let is_garbage = sweep.garbage();
        self.stored.retain(|name, _| !is_garbage(name));
        let mut vertices = self.latest.iter().flat_map(|checkpoint| &checkpoint.vertices);
        vertices.try_for_each(|vertex| self.state_of(vertex).map(drop))
    }

    /// Returns whether the commit was a repeated one.
    pub(crate) fn publish(&mut self, output: OutputId, files: &[StagedFile]) -> bool {
        let keys = files.iter().map(|file| (output, file.path.clone()));
        keys.fold(false, |repeated, key| repeated | !self.published.insert(key))
    }

    pub(crate) fn is_published(&self) -> bool {
        self.decided.keys().all(|file| self.published.contains(file))
    }
}

impl Job {
    fn checkpointed(&self) -> impl Iterator<Item = VertexId> {
        (0..self.plan().vertices.len() as u32).filter(|&it| self.shape.is_checkpointed(it))
    }

    /// Whether the latest checkpoint holds every record that there will ever be.
    pub(crate) fn has_read_everything(&self) -> bool {
        let sources = self.checkpointed().filter(|&it| self.plan().vertex(it).input.is_some());
        let mut splits = sources.flat_map(|vertex| (0..SPLITS).map(move |split| (vertex, split)));
        splits.all(|key| self.stream.positions.get(&key) == Some(&length_of(key.1)))
    }

    /// The checkpoint has become durable, so it must be right.
    pub(crate) fn complete(&mut self, taken: &Taken) -> Verdict {
        let (job, checkpoint, stream) = (self.id, &taken.checkpoint, &self.stream);
        let id = checkpoint.id;
        let is_next = stream.latest.as_ref().is_none_or(|it| it.id < id) && !stream.is_over;
        ensure!(is_next, Fencing, "checkpoint {id} of job {job} is out of order");
        ensure!(!self.cancel_granted, CommitOnce, "job {job} checkpoints after it was cancelled");
        ensure!(stream.is_published(), CommitOnce, "checkpoint {id} overtook an earlier commit");

        let states = self.check_states(checkpoint)?;
        for decision in &taken.decisions {
            let is_prepared = decision.prepared == job::prepared(&decision.files);
            ensure!(is_prepared, CommitOnce, "checkpoint {id} decides what was not prepared");
            for file in &decision.files {
                let key = (decision.output, file.path.clone());
                let Some(records) = self.stream.staged.remove(&key) else {
                    breach!(CommitOnce, "checkpoint {id} decides {key:?}, which is not staged");
                };
                self.stream.decided.insert(key, (id, records));
            }
        }
        for output in 0..self.outputs.len() as u32 {
            let files = self.stream.decided.iter().filter(|((of, _), _)| *of == output);
            let written: Records = files.map(|(_, &(_, records))| records).sum();
            let owed = states.iter().flat_map(|(&vertex, &records)| {
                let sinks = self.plan().vertex(vertex).sinks.iter();
                sinks.filter(|sink| sink.output == output).map(move |_| records)
            });
            let owed: Records = owed.sum();
            ensure!(
                written == owed,
                ExactResult,
                "by checkpoint {id}, output {output} of job {job} has {written:?} for {owed:?}"
            );
        }
        let is_early = taken.last && !self.has_read_everything();
        ensure!(!is_early, ExactResult, "job {job} takes its last checkpoint with input unread");
        (self.stream.latest, self.stream.is_over) = (Some(checkpoint.clone()), taken.last);
        Ok(())
    }

    /// Each vertex must hold what it has read of its splits, and all that its producers hold.
    fn check_states(
        &mut self,
        checkpoint: &Checkpoint,
    ) -> Result<BTreeMap<VertexId, Records>, Violation> {
        let (id, vertices) = (checkpoint.id, Vec::from_iter(self.checkpointed()));
        ensure!(vertices.len() == checkpoint.vertices.len(), Protocol, "{id} lacks a vertex");
        let mut states = BTreeMap::new();
        for (vertex, state) in vertices.into_iter().zip(&checkpoint.vertices) {
            let splits = state.tasks.iter().flat_map(|task| &task.splits).chain(&state.waiting);
            let places = splits.map(place_in).map(|(split, at)| ((vertex, split), at));
            self.stream.positions.extend(places);
            let own = self.stream.positions.range((vertex, 0)..(vertex + 1, 0));
            let own = own.map(|(&(_, split), &at)| Records::of(vertex, split, 0..at));
            let piped = self.plan().edges_into(vertex).filter(|(_, edge)| edge.pipelined);
            let owed: Records = own.chain(piped.map(|(_, edge)| states[&edge.from])).sum();
            let held = self.stream.state_of(state)?;
            ensure!(
                held == owed,
                ExactResult,
                "in checkpoint {id} of job {}, v{vertex} holds {held:?} for {owed:?}",
                self.id
            );
            states.insert(vertex, held);
        }
        if self.stream.latest.is_none() {
            let tasks = checkpoint.vertices.iter().flat_map(|vertex| &vertex.tasks);
            let preludes = tasks.filter_map(|task| self.stream.load(task)?.prelude.as_deref());
            data::check_exact(preludes, self)?;
        }
        Ok(states)
    }

    pub(crate) fn check_stream_end(&self, status: &JobStatus, gave_up_commit: bool) -> Verdict {
        let (id, stream) = (self.id, &self.stream);
        let is_published = stream.is_published() || gave_up_commit;
        ensure!(is_published, CommitOnce, "job {id} has ended with a checkpoint uncommitted");
        let is_tidy = |it: &job::Output| it.published || it.abort_sent || !it.set_up;
        let is_tidy = self.outputs.iter().all(is_tidy) || gave_up_commit;
        ensure!(is_tidy, Cleanup, "an output of job {id} was neither finished nor aborted");
        let Some(last) = stream.latest.as_ref().filter(|_| status.state == State::Succeeded) else {
            ensure!(status.state != State::Succeeded, Outcome, "job {id} took no checkpoint");
            return Ok(());
        };
        let is_whole = stream.is_over && self.outputs.iter().all(|output| output.published);
        ensure!(is_whole && !self.cancel_granted, Outcome, "job {id} succeeded too early");
        for (vertex, state) in self.checkpointed().zip(&last.vertices) {
            let (held, shown) = (stream.state_of(state)?.count, &status.vertices[vertex as usize]);
            ensure!(shown.metrics.records_in == held, Status, "{held} records passed {shown:?}");
        }
        Ok(())
    }
}
