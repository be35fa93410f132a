//! Lists an input's partitions, and commits its offsets. Every call blocks.

use crate::client::{POLL_PERIOD, QUESTION_TIMEOUT, Settings, is_passing};
use crate::consumer::Consumer;
use crate::offsets::{Offsets, found, list};
use heddle_proto::control::Partition;
use heddle_proto::plan::{KafkaInput, Mark};
use heddle_proto::{Code, Failure};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

pub struct Steward {
    consumer: Arc<Consumer>,
    input: KafkaInput,
    patience: Duration,
    commits: Mutex<Commits>,
}

#[derive(Default)]
struct Commits {
    offsets: Offsets,
    is_due: bool,
    is_running: bool,
}

enum Setback {
    Away(KafkaError),
    Failed(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<KafkaError> for Setback {
    fn from(error: KafkaError) -> Self {
        if error.rdkafka_error_code().is_some_and(is_passing) {
            return Self::Away(error);
        }
        Failure::new(Code::INPUT, format!("Kafka refuses to tell offsets: {error}")).into()
    }
}

impl Steward {
    pub fn start(settings: &Settings, input: KafkaInput) -> Result<Self, Failure> {
        let consumer = Consumer::start(settings, &input.group)?;
        Ok(Self { consumer, input, patience: settings.patience(), commits: Mutex::default() })
    }

    /// `again` if the job knows its partitions, so that any others are new, and read from their
    /// start. An outage then gives none.
    pub fn list(
        &self,
        again: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Vec<Partition>, Failure> {
        let (began, watch) = (Instant::now(), self.consumer.watch());
        loop {
            let listed =
                self.partitions().and_then(|it| if again { Ok(it) } else { self.bound(it) });
            let error = match listed {
                Ok(partitions) => return Ok(partitions),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Away(error)) => error,
            };
            std::thread::sleep(POLL_PERIOD);
            if again {
                return Ok(Vec::new());
            }
            watch.check()?;
            if began.elapsed() >= self.patience || !is_wanted() {
                return Err(watch.unreachable(&error));
            }
        }
    }

    fn partitions(&self) -> Result<Vec<Partition>, Setback> {
        let mut partitions = Vec::new();
        for topic in &self.input.topics {
            let metadata = self.consumer.client.fetch_metadata(Some(topic), QUESTION_TIMEOUT);
            let unsure = KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable);
            let numbers =
                self.consumer.watch().partitions(topic, &metadata.map_err(Setback::Away)?);
            let mut numbers = numbers?.ok_or(Setback::Away(unsure))?;
            numbers.sort_unstable();
            let whole = |number| Partition { topic: topic.clone(), number, start: None, end: None };
            partitions.extend(numbers.into_iter().map(whole));
        }
        Ok(partitions)
    }

    fn bound(&self, mut partitions: Vec<Partition>) -> Result<Vec<Partition>, Setback> {
        let now_ms = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        if matches!(self.input.end, Some(Mark::Time(end)) if end > now_ms) {
            let failure = Failure::new(Code::INPUT, "the input's `end` is in the future");
            return Err(failure.fix("give a time that has passed, or no `end`").fatal().into());
        }
        let starts = self.offsets_at(self.input.start, &partitions)?;
        let ends = self.input.end.map(|end| self.offsets_at(end, &partitions)).transpose()?;
        for partition in &mut partitions {
            let name = (partition.topic.clone(), partition.number);
            partition.start = starts.get(&name).copied();
            let unsure = KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable);
            partition.end =
                ends.as_ref().map(|it| it.get(&name).copied().ok_or(unsure)).transpose()?;
        }
        Ok(partitions)
    }

    /// Leaves out those that start at their earliest.
    fn offsets_at(&self, mark: Mark, partitions: &[Partition]) -> KafkaResult<Offsets> {
        let client = &self.consumer.client;
        let all_at = |offset| list(partitions.iter().map(|it| (&*it.topic, it.number, offset)));
        let by_time = |time| found(&client.offsets_for_times(all_at(time)?, QUESTION_TIMEOUT)?);
        match mark {
            Mark::Earliest => Ok(Offsets::new()),
            Mark::Committed => {
                found(&client.committed_offsets(all_at(Offset::Invalid)?, QUESTION_TIMEOUT)?)
            }
            Mark::Latest => {
                let latest = by_time(Offset::End)?;
                let unsure = KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable);
                if latest.len() == partitions.len() { Ok(latest) } else { Err(unsure) }
            }
            // The end stands in where no message is that late. It is asked for first, so that none
            // can come between the two answers and be missed.
            Mark::Time(ms) => {
                let mut offsets = self.offsets_at(Mark::Latest, partitions)?;
                offsets.extend(by_time(Offset::Offset(ms))?);
                Ok(offsets)
            }
        }
    }

    /// Replaces what is to be committed. It does not block.
    pub fn note(&self, offsets: impl Iterator<Item = ((String, i32), i64)>) {
        let mut commits = self.commits.lock();
        commits.offsets.extend(offsets);
        commits.is_due = !commits.offsets.is_empty();
    }

    /// Commits what has been noted, unless another thread is at it. A failure is only a warning.
    pub fn commit(&self) {
        let mut commits = self.commits.lock();
        while !commits.is_running && std::mem::take(&mut commits.is_due) {
            let offsets = commits.offsets.iter();
            let offsets = list(offsets.map(|((topic, n), at)| (&**topic, *n, Offset::Offset(*at))));
            commits.is_running = true;
            drop(commits);
            let client = &self.consumer.client;
            if let Err(error) = offsets.and_then(|it| client.commit(&it, CommitMode::Sync)) {
                let group = &self.input.group;
                self.consumer.watch().warn(&format!(
                    "the group `{group}` shows older offsets than the job has reached: {error}"
                ));
            }
            commits = self.commits.lock();
            commits.is_running = false;
        }
    }
}
