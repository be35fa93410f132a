//! Gathers the runs of a task's sorted edges, merges them, and gives the guest their groups.

use super::edge::Incoming;
use super::feed::Step;
use super::ports::Ports;
use super::{Mailbox, Stop};
use crate::job::Job;
use crate::shuffle::Piece;
use heddle_data::shuffle::{Cogroup, MergeError, Merger, Narrowing, Run, Spool};
use heddle_proto::batch::{Encoding, Encodings, Groups};
use heddle_proto::control::KeyRange;
use heddle_proto::shuffle::Part;
use heddle_proto::{Code, Failure};
use heddle_sandbox::Processor;
use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};

/// Each edge in turn is gathered and then narrowed. Once all are, they are merged together.
pub(super) struct SortedEdges {
    waiting: VecDeque<Incoming>,
    /// Of the first that is waiting.
    runs: Vec<Run>,
    encodings: Option<Encodings>,
    narrowing: Option<(u32, Narrowing)>,
    ready: Vec<(u32, Merger)>,
    /// With the name of the edge that first had it.
    key_encoding: Option<(Encoding, String)>,
    spool: Spool,
    memory_bytes: usize,
    groups: Groups,
    total_blocks: usize,
}

impl From<Box<MergeError>> for Stop {
    fn from(error: Box<MergeError>) -> Self {
        match error.producer {
            Some(producer) => Self::lost(producer, error.failure),
            None => error.failure.into(),
        }
    }
}

impl SortedEdges {
    pub(super) fn new(job: &Job, edges: Vec<Incoming>) -> Self {
        let buffers = &job.node().buffers;
        Self {
            memory_bytes: buffers.working_bytes() / edges.len(),
            waiting: edges.into(),
            runs: Vec::new(),
            encodings: None,
            narrowing: None,
            ready: Vec::new(),
            key_encoding: None,
            spool: Spool::new(buffers.clone(), job.meter.spill.clone()),
            groups: Groups::default(),
            total_blocks: 0,
        }
    }

    pub(super) async fn step(
        &mut self,
        guest: &mut Processor<Ports>,
        mailbox: &mut Mailbox,
    ) -> Step {
        let ports = guest.host();
        if let Some((port, narrowing)) = &mut self.narrowing {
            if let Some(merger) = narrowing.step(&mut self.spool)? {
                self.ready.push((*port, merger));
                self.narrowing = None;
            }
        } else if let Some(incoming) = self.waiting.front_mut() {
            if let Some(piece) = incoming.next(mailbox, ports) {
                self.gather(piece)?;
            }
        } else if !self.ready.is_empty() {
            let keys = self.key_encoding.take().map(|(keys, _)| keys).unwrap_or_default();
            let cogroup = ports.cogroup.insert(Cogroup::new(std::mem::take(&mut self.ready), keys));
            (self.groups, self.total_blocks) = (cogroup.groups(), cogroup.unread_blocks());
        } else {
            return self.deliver(guest).await;
        }
        ports.read.spilled_bytes = self.spool.spilled_bytes();
        Ok(Continue(()))
    }

    fn gather(&mut self, piece: Piece) -> Result<(), Failure> {
        let incoming = &self.waiting[0];
        let producer = incoming.producer;
        match piece {
            Piece::Producer(_, None) => {}
            Piece::Producer(_, Some(encodings)) => self.agree_on(encodings)?,
            Piece::LocalRun(blocks) => self.runs.push(Run { producer, blocks }),
            Piece::RemoteRun => self.runs.push(Run { producer, blocks: Vec::new() }),
            Piece::Frame(frame) => {
                let run = self.runs.last_mut().expect("a run begins before its frames");
                run.blocks.push(self.spool.put_frame(frame)?);
            }
            Piece::End => {
                let keys = match &incoming.part {
                    Part::Keys(keys) => keys.clone(),
                    Part::Partitions(_) => KeyRange::default(),
                };
                let (runs, encodings) = (std::mem::take(&mut self.runs), self.encodings.take());
                let narrowing =
                    Narrowing::new(runs, encodings.unwrap_or_default(), keys, self.memory_bytes);
                self.narrowing = Some((incoming.port, narrowing));
                self.waiting.pop_front();
            }
        }
        Ok(())
    }

    /// Bytes of different encodings would merge without complaint, and equal keys would not meet.
    fn agree_on(&mut self, (keys, values): Encodings) -> Result<(), Failure> {
        let edge = self.waiting[0].name();
        let (first_keys, first_edge) = self.key_encoding.get_or_insert_with(|| (keys, edge.into()));
        let (_, first_values) = *self.encodings.get_or_insert((keys, values));
        let message = if keys != *first_keys {
            let (first, other) = (first_keys.name(), keys.name());
            format!("keys from `{first_edge}` are `{first}`, but keys from `{edge}` are `{other}`")
        } else if values != first_values {
            let (first, other) = (first_values.name(), values.name());
            format!("some values from `{edge}` are `{first}`, and others are `{other}`")
        } else {
            return Ok(());
        };
        let fix =
            "emit one type of key to all sorted inputs of a vertex, and one type of value to each";
        Err(Failure::new(Code::BROKEN_CONTRACT, message).fix(fix).fatal())
    }

    async fn deliver(&mut self, guest: &mut Processor<Ports>) -> Step {
        let (ports, groups) = (guest.host(), &mut self.groups);
        let cogroup = ports.cogroup.as_mut().expect("made once every edge was ready");
        if !cogroup.next(groups)? {
            ports.cogroup = None;
            return Ok(Break(()));
        }
        ports.count_input(0, groups.keys.view().data().len());
        for side in &groups.sides {
            ports.count_input(side.values.len(), side.values.view().data().len());
        }
        match (Ports::process_groups(guest, groups).await, guest.host().lost) {
            (Ok(()), _) => Ok(Continue(())),
            (Err(failure), Some(producer)) => Err(Stop::lost(producer, failure)),
            (Err(failure), None) => Err(failure.into()),
        }
    }

    pub(super) fn fraction(&self, ports: &Ports) -> f32 {
        let unread = ports.cogroup.as_ref().map(Cogroup::unread_blocks);
        unread.map_or(0.0, |unread| {
            (self.total_blocks - unread) as f32 / self.total_blocks.max(1) as f32
        })
    }
}
