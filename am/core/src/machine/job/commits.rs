//! The job's side of the commit protocol: when each output is prepared, and the decision.
//!
//! It is part of the job's machine, because a decision and a stop must never both happen.

use super::super::{Context, Illegal, Layout, OutputEvent};
use crate::api::Subject;
use crate::{Decision, Fact, limits};
use heddle_proto::control::StagedFile;
use heddle_proto::plan::{CommitMode, OutputId};
use heddle_proto::{Code, Failure, VertexId};
use std::collections::{BTreeMap, BTreeSet};

/// The most that a staged file takes in a message, besides its path.
const FILE_OVERHEAD_BYTES: usize = 32;

enum Stage {
    /// With the files of each writer that has succeeded.
    Writing(BTreeMap<VertexId, Vec<StagedFile>>),
    Preparing,
    Prepared(Box<Decision>),
    /// The decision has gone to the journal.
    Deciding(Box<Decision>),
    Decided,
    Halted,
    Aborted,
}

pub(super) struct Commits {
    stages: Vec<Stage>,
    writers: Vec<usize>,
}

impl Stage {
    fn is_decided(&self) -> bool {
        matches!(self, Self::Deciding(_) | Self::Decided)
    }
}

impl Commits {
    pub(super) fn new(layout: &Layout) -> Self {
        let mut writers = vec![0; layout.plan.outputs.len()];
        for vertex in 0..layout.plan.vertices.len() as u32 {
            outputs_of(vertex, layout).for_each(|output| writers[output as usize] += 1);
        }
        Self { stages: writers.iter().map(|_| Stage::Writing(BTreeMap::new())).collect(), writers }
    }

    pub(super) fn all_decided(&self) -> bool {
        self.stages.iter().all(Stage::is_decided)
    }

    /// Whether it is too late for some vertex to run again.
    pub(super) fn have_begun(&self) -> bool {
        !self.stages.iter().all(|stage| matches!(stage, Stage::Writing(_)))
    }

    pub(super) fn set_decided(&mut self, output: OutputId) {
        self.stages[output as usize] = Stage::Decided;
    }

    pub(super) fn add_writer(
        &mut self,
        vertex: VertexId,
        staged: Vec<(OutputId, StagedFile)>,
        layout: &Layout,
    ) {
        let mut files: BTreeMap<_, _> =
            outputs_of(vertex, layout).map(|id| (id, Vec::new())).collect();
        for (output, file) in staged {
            files.entry(output).or_default().push(file);
        }
        for (output, files) in files {
            if let Stage::Writing(written) = &mut self.stages[output as usize] {
                written.insert(vertex, files);
            }
        }
    }

    /// Takes back what a vertex had staged, unless it is too late for that.
    pub(super) fn remove_writer(
        &mut self,
        vertex: VertexId,
        layout: &Layout,
    ) -> Result<(), Failure> {
        for output in outputs_of(vertex, layout) {
            let Stage::Writing(written) = &mut self.stages[output as usize] else {
                let (name, path) =
                    (&layout.plan.vertex(vertex).name, &layout.plan.output(output).path);
                return Err(cannot_rerun(format!(
                    "data was lost and vertex `{name}` must run again, but its output `{path}` has \
                     begun to commit"
                )));
            };
            written.remove(&vertex);
        }
        Ok(())
    }

    pub(super) fn set_prepared(&mut self, decision: Box<Decision>) -> Result<(), Illegal> {
        let stage = self.stages.get_mut(decision.output as usize);
        *stage.filter(|stage| matches!(stage, Stage::Preparing)).ok_or(Illegal)? =
            Stage::Prepared(decision);
        Ok(())
    }

    /// Prepares and decides whatever the commit mode now allows.
    pub(super) fn go_on(
        &mut self,
        unfinished: &BTreeSet<VertexId>,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let together = cx.layout.plan.commit == CommitMode::Job;
        if together && !unfinished.is_empty() {
            return Ok(());
        }
        let revocable = after_unfinished_regions(unfinished, cx.layout);
        for ((output, stage), &writers) in (0..).zip(&mut self.stages).zip(&self.writers) {
            if let Stage::Writing(written) = stage
                && written.len() == writers
                && !written.keys().any(|&writer| revocable[writer as usize])
            {
                let files: Vec<_> = std::mem::take(written).into_values().flatten().collect();
                check_size(&files, &cx.layout.plan.output(output).path)?;
                cx.tell_output(output, OutputEvent::Prepare(files));
                *stage = Stage::Preparing;
            }
        }
        if !together {
            (0..self.stages.len() as u32).for_each(|output| self.decide(Some(output), cx));
        } else if self.stages.iter().all(|stage| matches!(stage, Stage::Prepared(_))) {
            self.decide(None, cx);
        }
        Ok(())
    }

    fn decide(&mut self, which: Option<OutputId>, cx: &mut Context) {
        let mut decisions = Vec::new();
        for (_, stage) in self.select(which) {
            if let Stage::Prepared(decision) = stage {
                decisions.push(Decision::clone(decision));
                *stage = Stage::Deciding(decision.clone());
            }
        }
        if !decisions.is_empty() {
            cx.journal(Subject::Decision(which), Fact::Decided { job: cx.job, decisions });
        }
    }

    pub(super) fn decision_recorded(
        &mut self,
        which: Option<OutputId>,
        durable: bool,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        for (output, stage) in self.select(which) {
            let next = if durable { Stage::Decided } else { Stage::Halted };
            let Stage::Deciding(decision) = std::mem::replace(stage, next) else {
                return Err(Illegal);
            };
            cx.tell_output(
                output,
                if durable { OutputEvent::Commit(decision) } else { OutputEvent::Halt },
            );
        }
        Ok(())
    }

    pub(super) fn halt_undecided(&mut self, cx: &mut Context) {
        for (output, stage) in self.select(None) {
            if matches!(stage, Stage::Writing(_) | Stage::Preparing | Stage::Prepared(_)) {
                *stage = Stage::Halted;
                cx.tell_output(output, OutputEvent::Halt);
            }
        }
    }

    pub(super) fn abort_halted(&mut self, cx: &mut Context) {
        for (output, stage) in self.select(None) {
            if matches!(stage, Stage::Halted) {
                *stage = Stage::Aborted;
                cx.tell_output(output, OutputEvent::Abort);
            }
        }
    }

    /// One output, or all of them.
    fn select(&mut self, which: Option<OutputId>) -> impl Iterator<Item = (OutputId, &mut Stage)> {
        let (first, count) = which.map_or((0, usize::MAX), |output| (output, 1));
        (first..).zip(self.stages.iter_mut().skip(first as usize)).take(count)
    }
}

fn cannot_rerun(message: String) -> Failure {
    Failure::new(Code::OUTPUT, message)
        .fix("run the job again with `overwrite`; with `commit = \"job\"` it can recover by itself")
}

/// For each vertex, whether its work would be undone if some unfinished region started again.
fn after_unfinished_regions(unfinished: &BTreeSet<VertexId>, layout: &Layout) -> Vec<bool> {
    let mut revocable = Vec::new();
    for vertex in 0..layout.plan.vertices.len() as u32 {
        let mut sources = layout.edges_into(vertex).iter().map(|&edge| layout.plan.edge(edge).from);
        let is_open = layout.is_ganged(vertex) && unfinished.contains(&vertex);
        revocable.push(is_open || sources.any(|source| revocable[source as usize]));
    }
    revocable
}

/// Each one once, though a vertex may write it through several sinks.
fn outputs_of(vertex: VertexId, layout: &Layout) -> impl Iterator<Item = OutputId> + use<> {
    let sinks = layout.plan.vertex(vertex).sinks.iter();
    sinks.map(|sink| sink.output).collect::<BTreeSet<_>>().into_iter()
}

fn check_size(files: &[StagedFile], path: &str) -> Result<(), Failure> {
    let bytes: usize = files.iter().map(|file| file.path.len() + FILE_OVERHEAD_BYTES).sum();
    if bytes <= limits::STAGED_LIST_BYTES {
        return Ok(());
    }
    let (count, most_mib) = (files.len(), limits::STAGED_LIST_BYTES >> 20);
    let message =
        format!("the list of the {count} files of the output `{path}` is over {most_mib} MiB");
    Err(Failure::new(Code::LIMIT, message).fix("write it from a vertex with fewer tasks"))
}
