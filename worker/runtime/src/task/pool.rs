//! The records that an async task has in hand: which may start, and whose output may leave.
//!
//! It calls no guest and reads no clock but in [`Tries::complete`].

#[cfg(test)]
mod tests;

use super::delivery::Delivery;
use super::sieve::Mark;
use heddle_proto::batch::{Batch, BatchBuf, Encoding};
use heddle_proto::plan::AsyncPolicy;
use heddle_proto::stream::Wish;
use heddle_proto::{Code, Failure, limits};
use heddle_sandbox::{Emitted, Tries};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// With this much output held back, only the oldest record may start.
const CROWDED_BYTES: usize = 32 << 20;
/// What holding an emitted batch costs besides its records.
const HELD_BYTES: usize = 256;

/// A record's place in the task's input.
type Place = u64;

pub(super) struct Pool {
    policy: AsyncPolicy,
    /// A shutdown drops the records that are not yet in hand. Otherwise the job stops around them.
    drops_rest: bool,
    /// Each with the index of its next record.
    backlog: VecDeque<(Arc<Arrival>, usize)>,
    received: Place,
    admitted: Place,
    /// Those in hand, until their output has left.
    records: BTreeMap<Place, Record>,
    /// They have not begun, and need only a slot.
    startable: BTreeSet<Place>,
    /// They have rested after a failure, and still have their slots.
    rested: BTreeSet<Place>,
    slots_taken: usize,
    /// If keys are separated: for each that is busy, the records that wait for it.
    keys: Option<HashMap<Vec<u8>, VecDeque<Place>>>,
    tries: HashMap<u64, Place>,
    tried: u64,
    entered: Option<Place>,
    alarms: BTreeSet<(Instant, Place)>,
    held_bytes: usize,
    /// Each waits for the records before a place.
    watermarks: VecDeque<(Place, i64)>,
    watermark: Option<i64>,
    wishes: Vec<(Place, Wish)>,
    ended_inputs: VecDeque<u32>,
    /// Something waits to run alone, so no more records are taken in hand.
    pub is_held: bool,
    pub is_shut_down: bool,
    /// For the task to write.
    pub released: Vec<Held>,
    /// The latest event time that each record told, by its origin.
    pub seen_times: Vec<(usize, i64)>,
    /// Why records are being tried again.
    pub setbacks: Vec<Failure>,
    /// A record that has had all its tries goes to `rejected`, and does not fail the attempt.
    pub may_reject: bool,
    pub rejected: Vec<(Arrived, Failure)>,
    /// The record that has failed the attempt.
    failed: Option<Place>,
}

/// One record of an arrival.
pub(super) struct Arrived(Arc<Arrival>, usize);

impl Arrived {
    /// Its batch, and its index there.
    pub(super) fn parts(&self) -> (Delivery<'_>, usize) {
        let Arrival { port, records, times, .. } = &*self.0;
        (Delivery { port: *port, records: records.view(), times }, self.1)
    }

    pub(super) fn mark(&self) -> Option<Mark> {
        self.0.mark
    }
}

struct Arrival {
    port: u32,
    /// The split that it was read from, in a checkpointed task.
    origin: Option<usize>,
    /// Present for a suspect, which arrives alone.
    mark: Option<Mark>,
    records: BatchBuf,
    times: Vec<i64>,
}

struct Record {
    arrival: Arc<Arrival>,
    index: usize,
    stage: Stage,
    failures: u32,
    effects: Effects,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Trying { id: u64, until: Instant },
    Resting,
    Done,
}

/// What a try has done, which counts only if it succeeds.
#[derive(Default)]
struct Effects {
    output: Vec<Held>,
    bytes: usize,
    wishes: Vec<Wish>,
    latest_time: Option<i64>,
}

pub(super) struct Held {
    pub port: u32,
    records: BatchBuf,
    partitions: Option<Vec<u32>>,
    times: Option<Vec<i64>>,
}

/// Tries for the guest to begin.
pub(super) struct Start {
    pub port: u32,
    pub tries: Vec<u64>,
    pub records: BatchBuf,
    pub times: Vec<i64>,
}

fn invalid(message: &str) -> Failure {
    Failure::new(Code::BROKEN_CONTRACT, message).fatal()
}

impl Held {
    pub(super) fn emitted(&self) -> Emitted<'_> {
        let (partitions, times) = (self.partitions.as_deref(), self.times.as_deref());
        Emitted { records: self.records.view(), partitions, times }
    }
}

impl Record {
    fn key(&self) -> &[u8] {
        self.arrival.records.view().keys().cell(self.index)
    }

    fn describe(&self) -> String {
        const SHOWN_BYTES: usize = 120;
        let values = self.arrival.records.view().values();
        let value = values.cell(self.index);
        let start = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
        if values.encoding() == Encoding::Bytes {
            format!("the record {start:?}")
        } else {
            "a record".into()
        }
    }
}

impl Pool {
    pub(super) fn new(policy: AsyncPolicy, drops_rest: bool) -> Self {
        Self {
            policy,
            drops_rest,
            backlog: VecDeque::new(),
            received: 0,
            admitted: 0,
            records: BTreeMap::new(),
            startable: BTreeSet::new(),
            rested: BTreeSet::new(),
            slots_taken: 0,
            keys: None,
            tries: HashMap::new(),
            tried: 0,
            entered: None,
            alarms: BTreeSet::new(),
            held_bytes: 0,
            watermarks: VecDeque::new(),
            watermark: None,
            wishes: Vec::new(),
            ended_inputs: VecDeque::new(),
            is_held: false,
            is_shut_down: false,
            released: Vec::new(),
            seen_times: Vec::new(),
            setbacks: Vec::new(),
            may_reject: false,
            rejected: Vec::new(),
            failed: None,
        }
    }

    /// How many more records it would take in hand at once.
    pub(super) fn room(&self) -> usize {
        let is_open = self.backlog.is_empty() && self.ended_inputs.is_empty();
        if is_open { self.policy.capacity() - self.records.len() } else { 0 }
    }

    /// No record is in hand, so a window or a timer may run.
    pub(super) fn is_quiet(&self) -> bool {
        self.records.is_empty()
    }

    /// All that was received is done, so a checkpoint may count it as read.
    pub(super) fn is_empty(&self) -> bool {
        self.is_quiet() && self.room() > 0
    }

    pub(super) fn receive(
        &mut self,
        port: u32,
        (origin, mark): (Option<usize>, Option<Mark>),
        records: Batch<'_>,
        times: &[i64],
    ) {
        let is_dropped = self.is_shut_down && self.drops_rest;
        if !records.is_empty() && !is_dropped {
            self.received += records.len() as u64;
            let arrival =
                Arrival { port, origin, mark, records: records.into(), times: times.into() };
            self.backlog.push_back((Arc::new(arrival), 0));
        }
    }

    pub(super) fn end_input(&mut self, port: u32) {
        self.ended_inputs.push_back(port);
    }

    /// One whose end the guest may now be told.
    pub(super) fn take_ended_input(&mut self) -> Option<u32> {
        if self.has_no_records() { self.ended_inputs.pop_front() } else { None }
    }

    /// Neither in hand nor in the backlog.
    fn has_no_records(&self) -> bool {
        self.is_quiet() && self.backlog.is_empty()
    }

    /// Puts a watermark behind all that has been received. Returns the latest that is through.
    pub(super) fn delay(&mut self, watermark: Option<i64>) -> Option<i64> {
        let latest = self.watermarks.back().map(|&(_, time)| time).or(self.watermark);
        if let Some(time) = watermark.filter(|_| watermark > latest) {
            self.watermarks.pop_back_if(|(place, _)| *place == self.received);
            self.watermarks.push_back((self.received, time));
        }
        let unfinished = self.first_unfinished();
        while let Some((_, time)) = self.watermarks.pop_front_if(|(place, _)| *place <= unfinished)
        {
            self.watermark = Some(time);
        }
        self.watermark
    }

    pub(super) fn take_wishes(&mut self) -> Vec<Wish> {
        let unfinished = self.first_unfinished();
        self.wishes.extract_if(.., |(place, _)| *place <= unfinished).map(|(_, it)| it).collect()
    }

    fn first_unfinished(&self) -> Place {
        self.records.keys().next().copied().unwrap_or(self.admitted)
    }

    /// Whether it has something to do that needs no answer first.
    pub(super) fn can_go_on(&self) -> bool {
        let may_admit = !self.is_held && self.records.len() < self.policy.capacity();
        (may_admit && !self.backlog.is_empty())
            || self.next_to_start().is_some()
            || (self.has_no_records() && !self.ended_inputs.is_empty())
    }

    pub(super) fn admit(&mut self) {
        while !self.is_held
            && self.records.len() < self.policy.capacity()
            && let Some((arrival, index)) = self.backlog.pop_front()
        {
            if index + 1 < arrival.records.len() {
                self.backlog.push_front((arrival.clone(), index + 1));
            }
            let (stage, effects, place) = (Stage::Waiting, Effects::default(), self.admitted);
            let record = Record { arrival, index, stage, failures: 0, effects };
            if let Some(waiting) = self.keys.as_mut().and_then(|keys| keys.get_mut(record.key())) {
                waiting.push_back(place);
            } else {
                if let Some(keys) = &mut self.keys {
                    keys.insert(record.key().into(), VecDeque::new());
                }
                self.startable.insert(place);
            }
            self.records.insert(place, record);
            self.admitted += 1;
        }
    }

    fn next_to_start(&self) -> Option<Place> {
        let has_slot = self.slots_taken < self.policy.max_concurrency as usize;
        let is_welcome =
            |&place: &Place| self.held_bytes < CROWDED_BYTES || place == self.first_unfinished();
        let fresh = self.startable.first().copied().filter(|place| has_slot && is_welcome(place));
        self.rested.first().copied().or(fresh)
    }

    /// As many as may start, and fit one batch.
    pub(super) fn start(&mut self, now: Instant) -> Option<Start> {
        let arrival = self.records[&self.next_to_start()?].arrival.clone();
        let (until, from) =
            (now + Duration::from_millis(self.policy.timeout_ms), arrival.records.view());
        let records = BatchBuf::new(from.encodings());
        let mut start = Start { port: arrival.port, tries: Vec::new(), records, times: Vec::new() };
        while let Some(place) = self.next_to_start()
            && let Some(record) = self.records.get_mut(&place)
            && Arc::ptr_eq(&record.arrival, &arrival)
        {
            if !self.rested.remove(&place) {
                self.startable.remove(&place);
                self.slots_taken += 1;
            }
            self.tried += 1;
            record.stage = Stage::Trying { id: self.tried, until };
            self.tries.insert(self.tried, place);
            self.alarms.insert((until, place));
            start.tries.push(self.tried);
            start.records.push(record.key(), from.values().cell(record.index));
            start.times.extend(arrival.times.get(record.index));
        }
        Some(start)
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|&(at, _)| at)
    }

    /// Returns the tries that have run out of time.
    pub(super) fn expire(&mut self, now: Instant) -> Result<Vec<u64>, Failure> {
        let mut abandoned = Vec::new();
        while let Some(&(at, place)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            let record = &self.records[&place];
            let Stage::Trying { id, .. } = record.stage else {
                self.alarms.remove(&(at, place));
                self.rested.insert(place);
                continue;
            };
            let limit = Duration::from_millis(self.policy.timeout_ms);
            let message = format!("{} was not done within {limit:?}", record.describe());
            let fix = "see what it waits for, or raise the vertex's `async.timeout`";
            self.end_try(id, Err(Failure::new(Code::TIMED_OUT, message).fix(fix)), now)?;
            abandoned.push(id);
        }
        Ok(abandoned)
    }

    /// After a failure: the record that has failed, or that the guest was working on.
    pub(super) fn culprit(&self) -> Option<Arrived> {
        let record = self.records.get(&self.failed.or(self.entered)?)?;
        Some(Arrived(record.arrival.clone(), record.index))
    }

    /// The guest's call has returned.
    pub(super) fn leave(&mut self) {
        self.entered = None;
    }

    /// Returns `false` if no record is in hand, so that the records go straight out.
    pub(super) fn hold(&mut self, port: u32, emitted: Emitted<'_>) -> Result<bool, Failure> {
        if self.is_quiet() && self.released.is_empty() {
            return Ok(false);
        }
        let Emitted { records, partitions, times } = emitted;
        let bytes = HELD_BYTES + records.bytes() + 20 * records.len();
        if self.held_bytes + bytes > limits::BATCH_BYTES {
            return Err(Failure::new(Code::LIMIT, "pending records have emitted over 256 MiB")
                .fix("lower the vertex's `async.max_concurrency`, or emit less for each")
                .fatal());
        }
        let effects =
            self.effects().ok_or_else(|| invalid("the plugin emitted for no pending record"))?;
        let (partitions, times) = (partitions.map(Into::into), times.map(Into::into));
        effects.output.push(Held { port, records: records.into(), partitions, times });
        effects.bytes += bytes;
        self.held_bytes += bytes;
        Ok(true)
    }

    fn effects(&mut self) -> Option<&mut Effects> {
        self.records.get_mut(&self.entered?).map(|record| &mut record.effects)
    }

    fn end_try(
        &mut self,
        id: u64,
        outcome: Result<(), Failure>,
        now: Instant,
    ) -> Result<(), Failure> {
        let place = self.tries.remove(&id);
        let Some((place, record)) = place.and_then(|it| Some((it, self.records.get_mut(&it)?)))
        else {
            return Err(invalid("the plugin completed a record that is not pending"));
        };
        if let Stage::Trying { until, .. } = record.stage {
            self.alarms.remove(&(until, place));
        }
        let Err(failure) = outcome else {
            record.stage = Stage::Done;
            self.succeed(place);
            return Ok(());
        };
        record.stage = Stage::Resting;
        self.held_bytes -= std::mem::take(&mut record.effects).bytes;
        let is_last = failure.fatal || record.failures == self.policy.retries;
        if is_last && self.may_reject {
            record.stage = Stage::Done;
            self.rejected.push((Arrived(record.arrival.clone(), record.index), failure));
            self.succeed(place);
            return Ok(());
        }
        // Its slot stays taken, and its place unfinished, so nothing can be committed past it.
        if is_last {
            self.failed = Some(place);
            return Err(match u64::from(record.failures) + 1 {
                tries if failure.fatal || tries == 1 => failure,
                tries => failure.within(format!("the last of {tries} tries")),
            });
        }
        self.setbacks.push(failure);
        let longest = self.policy.backoff_ms.saturating_mul(1 << record.failures.min(32));
        let longest = Duration::from_millis(longest.min(self.policy.max_backoff_ms));
        // Spread over the later half, so that those that failed together do not return together.
        let share = (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as f64 / 512.0;
        record.failures += 1;
        self.alarms.insert((now + longest.mul_f64(1.0 - share), place));
        Ok(())
    }

    fn succeed(&mut self, place: Place) {
        let Some(record) = self.records.get_mut(&place) else { return };
        self.slots_taken -= 1;
        self.seen_times.extend(record.arrival.origin.zip(record.effects.latest_time));
        if let Some(keys) = &mut self.keys {
            match keys.get_mut(record.key()).and_then(VecDeque::pop_front) {
                Some(next) => _ = self.startable.insert(next),
                None => _ = keys.remove(record.key()),
            }
        }
        for wish in std::mem::take(&mut record.effects.wishes) {
            self.wish(place + 1, wish);
        }
        let mut next = if self.policy.ordered { self.first_unfinished() } else { place };
        while self.records.get(&next).is_some_and(|record| record.stage == Stage::Done)
            && let Some(Record { effects, .. }) = self.records.remove(&next)
        {
            self.held_bytes -= effects.bytes;
            self.released.extend(effects.output);
            next += 1;
        }
    }

    fn wish(&mut self, after: Place, wish: Wish) {
        self.is_shut_down |= wish == Wish::Shutdown;
        if self.is_shut_down && self.drops_rest {
            self.backlog.clear();
            self.received = self.admitted;
        }
        // Records after a slow one may ask without end, and the first and the latest are enough.
        let mut alike = self.wishes.iter_mut().filter(|(_, known)| *known == wish);
        match alike.nth(1) {
            Some((latest, _)) => *latest = after.max(*latest),
            None => self.wishes.push((after, wish)),
        }
    }
}

impl Tries for Pool {
    fn enter(&mut self, id: u64) -> Result<(), Failure> {
        self.entered = self.tries.get(&id).copied();
        self.entered
            .map(drop)
            .ok_or_else(|| invalid("the plugin entered a record that is not pending"))
    }

    fn complete(&mut self, id: u64, outcome: Result<(), Failure>) -> Result<(), Failure> {
        self.leave();
        self.end_try(id, outcome, Instant::now())
    }

    fn ask(&mut self, wish: Wish) -> Result<(), Failure> {
        match self.effects() {
            Some(Effects { wishes, .. }) if wishes.contains(&wish) => {}
            Some(effects) => effects.wishes.push(wish),
            None => self.wish(self.admitted, wish),
        }
        Ok(())
    }

    fn separate_keys(&mut self) -> Result<(), Failure> {
        if self.received > 0 {
            return Err(invalid("the plugin called `separate-keys` after `open`"));
        }
        self.keys = Some(HashMap::new());
        Ok(())
    }

    fn saw_time(&mut self, time: i64) -> bool {
        self.effects().map(|it| it.latest_time = it.latest_time.max(Some(time))).is_some()
    }
}
