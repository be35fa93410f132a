//! A job's bounded log of transitions. Text is made only when someone asks for it.

use crate::machine::Detail;
use crate::vet::shorten;
use heddle_proto::VertexId;
use heddle_proto::plan::{JobPlan, OutputId};
use heddle_proto::status::Transition;
use std::collections::VecDeque;

const TEXT_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub(super) enum Entity {
    Job,
    Vertex(VertexId),
    Task(VertexId, u32),
    Attempt(VertexId, u32, u32),
    Output(OutputId),
}

pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) cause: Option<u64>,
    pub(super) at_ms: u64,
    pub(super) entity: Entity,
    pub(super) event: &'static str,
    pub(super) from: &'static str,
    pub(super) to: &'static str,
    pub(super) detail: Option<Detail>,
}

pub(super) struct History {
    /// Of the job, its vertices and its outputs.
    outline: VecDeque<Entry>,
    /// Of tasks and attempts.
    particulars: VecDeque<Entry>,
    /// From under earlier plans, whose ids mean nothing now.
    frozen: Vec<Transition>,
    capacity: usize,
}

impl Entity {
    pub(super) fn describe(self, plan: &JobPlan) -> String {
        let name = |vertex| &plan.vertex(vertex).name;
        let mut text = match self {
            Self::Job => "job".to_owned(),
            Self::Vertex(vertex) => format!("vertex {}", name(vertex)),
            Self::Task(vertex, index) => format!("task {}/{index}", name(vertex)),
            Self::Attempt(vertex, task, number) => {
                format!("attempt {}/{task}.{number}", name(vertex))
            }
            Self::Output(output) => format!("output {}", plan.output(output).path),
        };
        shorten(&mut text, TEXT_BYTES);
        text
    }
}

impl History {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            outline: VecDeque::new(),
            particulars: VecDeque::new(),
            frozen: Vec::new(),
            capacity,
        }
    }

    /// Before `plan` is replaced.
    pub(super) fn freeze(&mut self, plan: &JobPlan) {
        let mut frozen = self.transitions(plan);
        frozen.drain(..frozen.len().saturating_sub(self.capacity / 2));
        *self = Self { frozen, ..Self::new(self.capacity) };
    }

    pub(super) fn add(&mut self, mut entry: Entry) {
        if let Some(Detail::Text(text)) = &mut entry.detail {
            shorten(text, TEXT_BYTES);
        }
        match entry.entity {
            Entity::Job | Entity::Vertex(_) | Entity::Output(_) => self.outline.push_back(entry),
            Entity::Task(..) | Entity::Attempt(..) => self.particulars.push_back(entry),
        }
        if self.frozen.len() + self.outline.len() + self.particulars.len() > self.capacity {
            self.particulars.pop_front().or_else(|| self.outline.pop_front());
        }
    }

    pub(super) fn transitions(&self, plan: &JobPlan) -> Vec<Transition> {
        let mut entries: Vec<_> = self.outline.iter().chain(&self.particulars).collect();
        entries.sort_by_key(|entry| entry.id);
        let transition = |entry: &Entry| Transition {
            id: entry.id,
            cause: entry.cause,
            at_ms: entry.at_ms,
            entity: entry.entity.describe(plan),
            event: entry.event.to_owned(),
            from: entry.from.to_owned(),
            to: entry.to.to_owned(),
            detail: entry.detail.as_ref().map(|detail| match detail {
                Detail::Worker(worker) => format!("on {worker}"),
                Detail::Text(text) => text.clone(),
            }),
        };
        self.frozen.iter().cloned().chain(entries.into_iter().map(transition)).collect()
    }
}
