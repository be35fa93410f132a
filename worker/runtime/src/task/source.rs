//! Reads the splits that an initializer gave a task.

use super::feed::Step;
use super::ports::Ports;
use heddle_data::lines::LineReader;
use heddle_proto::Failure;
use heddle_proto::batch::{Batch, BatchBuf, Encoding};
use heddle_proto::control::Split;
use heddle_proto::plan::{Format, InputPlan};
use heddle_sandbox::Processor;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

pub(super) struct Source {
    splits: Arc<[Split]>,
    format: Format,
    current: usize,
    reader: Option<LineReader>,
    records_left: usize,
    done_bytes: f64,
    total_bytes: f64,
}

impl Source {
    pub(super) fn new(input: &InputPlan, splits: Arc<[Split]>) -> Self {
        Self {
            format: input.format,
            current: 0,
            reader: None,
            records_left: input.limit.map_or(usize::MAX, |limit| limit as usize),
            done_bytes: 0.0,
            total_bytes: splits.iter().map(weight).sum(),
            splits,
        }
    }

    pub(super) async fn step(&mut self, guest: &mut Processor<Ports>) -> Step {
        let splits = self.splits.clone();
        let Some(split) = splits.get(self.current).filter(|_| self.records_left > 0) else {
            return Ok(Break(()));
        };
        let more = self.read(split, guest).await;
        if !more.map_err(|failure| failure.within(format!("reading {split}")))? {
            self.reader = None;
            self.current += 1;
            self.done_bytes += weight(split);
        }
        Ok(Continue(()))
    }

    /// Returns whether the split may hold more.
    async fn read(&mut self, split: &Split, guest: &mut Processor<Ports>) -> Result<bool, Failure> {
        match split {
            Split::File { path, start, end, version } => {
                let reader = match (&mut self.reader, self.format) {
                    (Some(reader), _) => reader,
                    (none, Format::Lines) => {
                        none.insert(LineReader::open(path.as_ref(), *start..*end, version)?)
                    }
                };
                let Some(records) = reader.next(self.records_left)? else { return Ok(false) };
                self.records_left -= records.len();
                process(guest, 0, records).await.map(|()| true)
            }
            Split::Opaque { bytes, .. } => {
                let mut record = BatchBuf::new((Encoding::Unit, Encoding::Bytes));
                record.push(&[], bytes);
                self.records_left -= 1;
                process(guest, 0, record.view()).await.map(|()| false)
            }
        }
    }

    pub(super) fn fraction(&self) -> f32 {
        let within = match (&self.reader, self.splits.get(self.current)) {
            (Some(reader), Some(Split::File { start, .. })) => {
                reader.position().saturating_sub(*start)
            }
            _ => 0,
        };
        ((self.done_bytes + within as f64) / self.total_bytes.max(1.0)) as f32
    }
}

pub(super) async fn process(
    guest: &mut Processor<Ports>,
    port: u32,
    records: Batch<'_>,
) -> Result<(), Failure> {
    guest.host().count_input(records.len(), records.bytes());
    guest.process(port, records).await
}

fn weight(split: &Split) -> f64 {
    match split {
        Split::File { start, end, .. } => end.saturating_sub(*start) as f64,
        Split::Opaque { .. } => 1.0,
    }
}
