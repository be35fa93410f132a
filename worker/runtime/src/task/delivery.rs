//! Gives records to the guest, less those that are known to fail it, and sees to those that do.

use super::letters::{Cell, Letter, Letterhead, Subject};
use super::ports::Ports;
use super::sieve::{self, Finding, Mark, Sieve, Verdict};
use super::ungrouped;
use crate::job::Job;
use heddle_proto::batch::{Batch, BatchBuf, Column, ColumnBuf, Encoding, Groups, Side};
use heddle_proto::control::{FromWorker, Launch};
use heddle_proto::evidence::{Leads, Place};
use heddle_proto::stream::{CheckpointId, FromStream};
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Processor, Rejection, TaskHost};
use std::ops::Range;
use std::sync::Arc;

/// Stands for all the sorted inputs in a key's hash.
const SORTED: u32 = u32::MAX;

type Guest = Processor<Ports>;

/// An attempt's dealings with records that fail.
pub(super) struct Triage {
    job: Arc<Job>,
    attempt: AttemptId,
    pub sieve: Sieve,
    letterhead: Letterhead,
    /// Present if the vertex has a dead-letter output.
    budget: Option<u64>,
    /// Each with its record's index in the batch being delivered.
    unsent: Vec<(usize, Letter)>,
    /// The index in that batch of the record that the guest has failed on.
    culprit: Option<usize>,
    finding: Option<Finding>,
    /// The guest itself has named the record.
    is_blamed: bool,
    /// The guest has said that no record is at fault.
    pub is_absolved: bool,
}

/// Records of one input. `times` is empty, or has one for each.
#[derive(Clone, Copy)]
pub(super) struct Delivery<'a> {
    pub port: u32,
    pub records: Batch<'a>,
    pub times: &'a [i64],
}

/// What is done with a run of a batch's records, or of its keys.
enum Piece {
    Give(Range<usize>, Option<Mark>),
    SetAside(usize, Failure),
}

impl Triage {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch) -> Result<Self, Failure> {
        let task = launch.attempt.task;
        let (vertex, leads) = (job.plan.vertex(task.vertex), launch.leads.as_deref().cloned());
        let checkpoint = launch.restore.as_ref().and_then(|restore| restore.checkpoint);
        let (name, secrets) = (vertex.name.clone(), job.secrets()?);
        Ok(Self {
            job: job.clone(),
            attempt: launch.attempt,
            sieve: Sieve::new(leads.unwrap_or_default(), checkpoint),
            letterhead: Letterhead { vertex: name, task: task.index, secrets },
            budget: vertex.policy.max_dead_letters,
            unsent: Vec::new(),
            culprit: None,
            finding: None,
            is_blamed: false,
            is_absolved: false,
        })
    }

    /// The AM is told now, since an attempt that is killed with its region hands nothing on.
    pub(super) fn snapshot(&mut self, checkpoint: CheckpointId) {
        self.sieve.snapshot(checkpoint).into_iter().for_each(|leads| self.hand_on(leads));
    }

    /// For a stream that has got well past its failure.
    pub(super) fn stand_down(&mut self) {
        if self.sieve.is_watching() {
            self.sieve = Sieve::default();
            self.hand_on(Leads::default());
        }
    }

    fn hand_on(&self, leads: Leads) {
        self.job.tell_am(FromWorker::Stream(FromStream::Leads(self.attempt, Arc::new(leads))));
    }

    /// Returns the leads for the next attempt, and whether this one has helped to set a record aside.
    pub(super) fn conclude(&mut self, failure: &mut Failure) -> (Leads, bool) {
        let objection = match failure.code {
            _ if self.is_absolved => Err("no record is at fault"),
            Code::OUT_OF_MEMORY => Err("what earlier records left may have filled the memory"),
            _ => Ok(()),
        };
        let may_set_aside =
            self.budget.is_some() && objection.is_ok() && (self.is_blamed || !failure.fatal);
        let learned = self.finding.take().map(|it| self.sieve.learn(it, failure, may_set_aside));
        if let (Some(_), Err(reason)) = (self.budget, objection.and(learned.unwrap_or(Ok(())))) {
            let fix = failure.fix.take().unwrap_or("mend the plugin or the job file".into());
            failure.fix = Some(format!("{fix}; `dead_letter` cannot help, since {reason}"));
        }
        (self.sieve.leads(), may_set_aside && learned == Some(Ok(())))
    }

    fn cut(&mut self, hashes: impl ExactSizeIterator<Item = u64>) -> Vec<Piece> {
        let (mut pieces, mut start, count) = (Vec::new(), 0, hashes.len());
        for (index, hash) in hashes.enumerate() {
            let Some(verdict) = self.sieve.judge(hash) else { continue };
            pieces.extend((start < index).then_some(Piece::Give(start..index, None)));
            start = index + 1;
            pieces.push(match verdict {
                Verdict::Suspect(mark) => Piece::Give(index..start, Some(mark)),
                Verdict::Poison(failure) => Piece::SetAside(index, failure),
            });
        }
        pieces.extend((start < count).then_some(Piece::Give(start..count, None)));
        pieces
    }

    /// Notes which of a failed call's records are suspect, and returns the culprit if it is known.
    fn suspect(
        &mut self,
        failure: &Failure,
        (blamed, mark): (Option<usize>, Option<Mark>),
        count: usize,
        hash: impl Fn(usize) -> u64,
    ) -> Option<usize> {
        // Other failures may come of what an earlier record emitted.
        let causes =
            [Code::PLUGIN_FAILED, Code::PLUGIN_PANICKED, Code::OUT_OF_MEMORY, Code::TIMED_OUT];
        causes.contains(&failure.code).then_some(())?;
        let blamed = blamed.filter(|&index| index < count);
        if self.is_absolved {
            return blamed;
        }
        let suspects = blamed.map_or(0..count, |index| index..index + 1);
        let among = || Finding::Among(suspects.clone().map(hash).collect());
        (self.finding, self.is_blamed) =
            (Some(mark.map_or_else(among, Finding::Alone)), blamed.is_some());
        (suspects.len() == 1).then_some(suspects.start)
    }
}

impl Delivery<'_> {
    fn hash(self, index: usize) -> u64 {
        let (key, value) = (self.records.keys().cell(index), self.records.values().cell(index));
        sieve::hash(self.port, key, value, self.times.get(index).copied())
    }
}

fn key_hash(keys: Column<'_>, index: usize) -> u64 {
    sieve::hash(SORTED, keys.cell(index), &[], None)
}

fn refusal(Rejection { message, traceback, .. }: Rejection) -> Failure {
    let mut failure = Failure::new(Code::PLUGIN_FAILED, message);
    failure.evidence.get_or_insert_default().traceback = traceback;
    failure
}

impl Ports {
    /// `times` is empty, or has one for each record. An async processor gets them later.
    pub(super) async fn process(
        guest: &mut Guest,
        port: u32,
        records: Batch<'_>,
        times: &[i64],
    ) -> Result<(), Failure> {
        let outcome = Self::deliver(guest, port, records, times).await;
        guest.host().settle(outcome, |_| None)
    }

    /// The first half of [`process`](Self::process), for a reader that knows where records are.
    pub(super) async fn deliver(
        guest: &mut Guest,
        port: u32,
        records: Batch<'_>,
        times: &[i64],
    ) -> Result<(), Failure> {
        guest.host().count_input(records.len(), records.bytes());
        Self::sift(guest, Delivery { port, records, times }).await
    }

    /// As [`deliver`](Self::deliver), for records that have been counted.
    pub(super) async fn sift(guest: &mut Guest, all: Delivery<'_>) -> Result<(), Failure> {
        let (triage, Delivery { port, records, times }) = (&mut guest.host().triage, all);
        if !triage.sieve.is_watching() {
            return give(guest, all, (0, None)).await;
        }
        for piece in triage.cut((0..records.len()).map(|at| all.hash(at))) {
            match piece {
                Piece::Give(range, mark) if range.len() == records.len() => {
                    give(guest, all, (0, mark)).await?;
                }
                Piece::Give(range, mark) => {
                    let mut part = BatchBuf::new(records.encodings());
                    let (keys, values) = (records.keys(), records.values());
                    range.clone().for_each(|at| part.push(keys.cell(at), values.cell(at)));
                    let times = times.get(range.clone()).unwrap_or_default();
                    let part = Delivery { port, records: part.view(), times };
                    give(guest, part, (range.start, mark)).await?;
                }
                Piece::SetAside(index, failure) => {
                    guest.host().set_aside(index, (all, index), &failure)?;
                }
            }
        }
        Ok(())
    }

    /// The second half. `place` is given a record's index in the batch.
    pub(super) fn settle(
        &mut self,
        mut outcome: Result<(), Failure>,
        mut place: impl FnMut(usize) -> Option<Place>,
    ) -> Result<(), Failure> {
        if let Err(Failure { evidence: Some(evidence), .. }) = &mut outcome
            && let Some((record, index)) = evidence.record.as_mut().zip(self.triage.culprit.take())
        {
            record.place = place(index);
        }
        outcome?;
        for (index, letter) in std::mem::take(&mut self.triage.unsent) {
            self.outputs.write_dead_letter(&letter.into_line(place(index)))?;
        }
        Ok(())
    }

    /// Sends a record to the dead-letter output. Without one, it fails the attempt with `failure`.
    pub(super) fn dead_letter(
        &mut self,
        subject: Subject<'_>,
        place: Option<Place>,
        failure: &Failure,
    ) -> Result<(), Failure> {
        let outcome = self.word(0, subject, failure);
        self.settle(outcome, |_| place.clone())
    }

    fn set_aside(
        &mut self,
        position: usize,
        (Delivery { port, records, times }, index): (Delivery<'_>, usize),
        failure: &Failure,
    ) -> Result<(), Failure> {
        let input = self.inputs()[port as usize].name.clone();
        let time = times.get(index).copied();
        self.word(position, Subject { time, ..Subject::of(&input, records, index) }, failure)
    }

    fn word(
        &mut self,
        index: usize,
        subject: Subject<'_>,
        failure: &Failure,
    ) -> Result<(), Failure> {
        let mut ending = match self.triage.budget {
            Some(budget) if self.read.dead_letters < budget => {
                self.read.dead_letters += 1;
                self.triage.unsent.push((index, self.triage.letterhead.letter(subject, failure)));
                return Ok(());
            }
            Some(budget) => Failure::over_dead_letter_budget(budget, Some(failure)),
            None => failure.clone(),
        };
        subject.accuse(&mut ending);
        self.triage.culprit = Some(index);
        Err(ending)
    }

    /// Sends on the async records that have used up their tries.
    pub(super) fn send_rejected(&mut self) -> Result<(), Failure> {
        let rejected = self.pool.as_mut().map(|pool| std::mem::take(&mut pool.rejected));
        for (record, failure) in rejected.into_iter().flatten() {
            let outcome = self.set_aside(0, record.parts(), &failure);
            self.settle(outcome, |_| None)?;
        }
        Ok(())
    }

    /// Names the async record, if there is one, that the attempt's failure is of.
    pub(super) fn accuse_pending(&mut self, failure: &mut Failure) {
        let Some(record) = self.pool.as_ref().and_then(|pool| pool.culprit()) else { return };
        let (all @ Delivery { port, records, .. }, index) = record.parts();
        let suspect = self.triage.suspect(failure, (None, record.mark()), 1, |_| all.hash(index));
        if suspect.is_some() || self.triage.is_absolved {
            Subject::of(&self.inputs()[port as usize].name, records, index).accuse(failure);
        }
    }

    pub(super) async fn process_groups(guest: &mut Guest, groups: &Groups) -> Result<(), Failure> {
        let (triage, keys) = (&mut guest.host().triage, groups.keys.view());
        if triage.sieve.is_ungrouped() {
            return Box::pin(ungrouped::process(guest, groups)).await;
        }
        if !triage.sieve.is_watching() {
            return give_groups(guest, groups, None).await;
        }
        for piece in triage.cut((0..keys.len()).map(|at| key_hash(keys, at))) {
            match piece {
                Piece::Give(range, mark) => give_groups(guest, &slice(groups, range), mark).await?,
                Piece::SetAside(at, failure) => {
                    guest.host().set_group_aside(groups, at, &failure)?
                }
            }
        }
        Ok(())
    }

    fn set_group_aside(
        &mut self,
        groups: &Groups,
        at: usize,
        failure: &Failure,
    ) -> Result<(), Failure> {
        let key = Cell::of(groups.keys.view(), at);
        for Side { input, mut values, unfinished, .. } in slice(groups, at..at + 1).sides {
            let name = self.inputs()[input as usize].name.clone();
            while !values.is_empty() {
                for index in 0..values.len() {
                    let value = Cell::of(values.view(), index);
                    let subject = Subject { input: &name, key, value, time: None };
                    self.dead_letter(subject, None, failure)?;
                }
                values = match unfinished {
                    true => self.more_values(input).map(|more| cells(more, 0..more.len()))?,
                    false => ColumnBuf::new(Encoding::Unit),
                };
            }
        }
        Ok(())
    }
}

/// `first` is the index, in the batch being delivered, of the first of these records.
async fn give(
    guest: &mut Guest,
    all @ Delivery { port, records, times }: Delivery<'_>,
    (first, mark): (usize, Option<Mark>),
) -> Result<(), Failure> {
    let ports = guest.host();
    let outcome = match &mut ports.pool {
        Some(pool) => {
            pool.receive(port, (ports.origin, mark), records, times);
            return Ok(());
        }
        None if times.is_empty() => guest.process(port, records).await,
        None => guest.process_at(port, records, times).await,
    };
    if let Err(mut failure) = outcome {
        let (blamed, ports) = (hear(guest), guest.host());
        let hash = |index| all.hash(index);
        if let Some(index) = ports.triage.suspect(&failure, (blamed, mark), records.len(), hash) {
            Subject::of(&ports.inputs()[port as usize].name, records, index).accuse(&mut failure);
            ports.triage.culprit = Some(first + index);
        }
        return Err(failure);
    }
    guest.take_rejections().into_iter().try_for_each(|rejection| {
        let index = rejection.index;
        guest.host().set_aside(first + index, (all, index), &refusal(rejection))
    })
}

async fn give_groups(
    guest: &mut Guest,
    groups: &Groups,
    mark: Option<Mark>,
) -> Result<(), Failure> {
    if let Err(mut failure) = guest.process_groups(groups).await {
        let (blamed, is_ungrouped) = (hear(guest), guest.is_ungrouped());
        let (ports, keys) = (guest.host(), groups.keys.view());
        let hash = |index| key_hash(keys, index);
        if let Some(index) = ports.triage.suspect(&failure, (blamed, mark), keys.len(), hash) {
            let names = groups.sides.iter().map(|side| &*ports.inputs()[side.input as usize].name);
            let input = &Vec::from_iter(names).join(", ");
            let key = Cell::of(keys, index);
            Subject { input, key, value: Cell::NONE, time: None }.accuse(&mut failure);
        }
        if let Some(finding) = ports.triage.finding.as_mut().filter(|_| is_ungrouped) {
            *finding = Finding::Grouped;
        }
        return Err(failure);
    }
    guest.take_rejections().into_iter().try_for_each(|rejection| {
        guest.host().set_group_aside(groups, rejection.index, &refusal(rejection))
    })
}

/// Takes what the guest has said of its failed call. Returns the index that it blames.
pub(super) fn hear(guest: &mut Guest) -> Option<usize> {
    guest.host().triage.is_absolved = guest.is_absolved();
    guest.blamed()
}

pub(super) fn cells(column: Column<'_>, range: Range<usize>) -> ColumnBuf {
    let mut part = ColumnBuf::new(column.encoding());
    range.for_each(|index| part.push(column.cell(index)));
    part
}

fn slice(groups: &Groups, keys: Range<usize>) -> Groups {
    let side = |side: &Side| {
        let start = keys.start.checked_sub(1).map_or(0, |before| side.ends[before]);
        let ends = &side.ends[keys.clone()];
        Side {
            input: side.input,
            values: cells(side.values.view(), start as usize..side.ends[keys.end - 1] as usize),
            ends: ends.iter().map(|end| end - start).collect(),
            unfinished: side.unfinished && keys.end == groups.keys.len(),
        }
    };
    Groups { sides: groups.sides.iter().map(side).collect(), keys: cells(groups.keys.view(), keys) }
}
