//! Jobs' logs. They are kept in memory, and the oldest lines make room for new ones.

use crate::engine::now_ms;
use heddle_proto::JobId;
use heddle_proto::limits::LOG_LINE_BYTES;
use heddle_proto::status::{Level, LogLine};
use heddle_proto::tenancy::TenantName;
use std::collections::{HashMap, VecDeque};

const JOB_BYTES: usize = 8 << 20;
const TOTAL_BYTES: usize = 128 << 20;
const SOURCE_BYTES: usize = 512;
/// About how much one read copies.
const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Logs {
    by_job: HashMap<JobId, Log>,
    /// Room is made in the largest, so that no tenant's lines push another's out.
    accounts: HashMap<Option<TenantName>, Account>,
    bytes: usize,
}

#[derive(Default)]
struct Account {
    /// The jobs that have lines, in the order in which they got their first.
    oldest_first: VecDeque<JobId>,
    bytes: usize,
}

#[derive(Default)]
struct Log {
    tenant: Option<TenantName>,
    lines: VecDeque<LogLine>,
    /// How many came before `lines`.
    dropped: u64,
    bytes: usize,
}

impl Logs {
    pub(crate) fn open(&mut self, job: JobId, tenant: Option<&TenantName>) {
        self.by_job.entry(job).or_insert_with(|| Log { tenant: tenant.cloned(), ..Log::default() });
    }

    pub(crate) fn note_restart(&mut self, job: JobId) {
        self.append(job, vec![notice(now_ms(), "the AM restarted; earlier lines are gone".into())]);
    }

    pub(crate) fn remove(&mut self, job: JobId) {
        self.clear(job);
        self.by_job.remove(&job);
    }

    /// Lines for a job that is not open are dropped.
    pub(crate) fn append(&mut self, job: JobId, lines: Vec<LogLine>) {
        let Some(log) = self.by_job.get_mut(&job) else { return };
        let account = self.accounts.entry(log.tenant.clone()).or_default();
        if log.lines.is_empty() && !lines.is_empty() {
            account.oldest_first.push_back(job);
        }
        let before = log.bytes;
        lines.into_iter().for_each(|line| log.push(line));
        account.bytes = account.bytes - before + log.bytes;
        self.bytes = self.bytes - before + log.bytes;

        while self.bytes > TOTAL_BYTES
            && let Some(largest) = self.accounts.values().max_by_key(|account| account.bytes)
            && let Some(&oldest) = largest.oldest_first.front()
        {
            self.clear(oldest);
        }
    }

    fn clear(&mut self, job: JobId) {
        let Some(log) = self.by_job.get_mut(&job) else { return };
        if let Some(account) = self.accounts.get_mut(&log.tenant) {
            account.oldest_first.retain(|other| *other != job);
            account.bytes -= log.bytes;
        }
        self.bytes -= log.bytes;
        *log = Log { tenant: log.tenant.take(), dropped: log.end(), ..Log::default() };
    }

    pub(crate) fn end(&self, job: JobId) -> u64 {
        self.by_job.get(&job).map_or(0, Log::end)
    }

    pub(crate) fn read(&self, job: JobId, position: &mut u64) -> Vec<LogLine> {
        let Some(log) = self.by_job.get(&job) else { return Vec::new() };
        let missed = log.dropped.saturating_sub(*position);
        let gap = (missed > 0).then(|| {
            let at_ms = log.lines.front().map_or_else(now_ms, |line| line.at_ms);
            notice(at_ms, format!("{missed} earlier lines were dropped to make room"))
        });
        *position += missed;
        let mut room = READ_BYTES;
        let lines = log.lines.iter().skip((*position - log.dropped) as usize).take_while(|line| {
            let fits = room > 0;
            room = room.saturating_sub(weight(line));
            fits
        });
        gap.into_iter().chain(lines.inspect(|_| *position += 1).cloned()).collect()
    }
}

impl Log {
    fn push(&mut self, mut line: LogLine) {
        clip(&mut line.message, LOG_LINE_BYTES);
        clip(&mut line.source, SOURCE_BYTES);
        self.bytes += weight(&line);
        self.lines.push_back(line);
        while self.bytes > JOB_BYTES
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= weight(&oldest);
            self.dropped += 1;
        }
    }

    fn end(&self) -> u64 {
        self.dropped + self.lines.len() as u64
    }
}

fn clip(text: &mut String, most: usize) {
    text.truncate(text.floor_char_boundary(most));
    text.shrink_to_fit();
}

fn weight(line: &LogLine) -> usize {
    size_of::<LogLine>() + line.source.len() + line.message.len()
}

fn notice(at_ms: u64, message: String) -> LogLine {
    LogLine { at_ms, level: Level::Warning, source: "AM".into(), message }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId(0);

    /// Numbered lines of the greatest length.
    fn lines(numbers: std::ops::Range<u64>) -> Vec<LogLine> {
        numbers.map(|number| notice(number, "x".repeat(LOG_LINE_BYTES))).collect()
    }

    fn rest(logs: &Logs, job: JobId, position: &mut u64) -> Vec<LogLine> {
        let reads = std::iter::repeat_with(|| logs.read(job, position));
        reads.take_while(|lines| !lines.is_empty()).flatten().collect()
    }

    #[test]
    fn a_reader_gets_each_line_once_and_is_told_how_many_it_missed() {
        let (mut logs, mut position) = (Logs::default(), 0);
        logs.open(JOB, None);
        logs.append(JOB, lines(0..3));
        assert_eq!(logs.read(JOB, &mut position), lines(0..3));
        logs.append(JOB, lines(3..4));
        assert_eq!(logs.read(JOB, &mut position), lines(3..4));

        logs.append(JOB, lines(4..2_000));
        let read = rest(&logs, JOB, &mut position);
        let first_kept = read[1].at_ms;
        assert!(read[0].message.starts_with(&format!("{} earlier lines", first_kept - 4)));
        assert!(read[1..] == lines(first_kept..2_000) && logs.bytes <= JOB_BYTES);
        assert_eq!(logs.read(JOB, &mut position), []);
    }

    #[test]
    fn the_oldest_logs_of_the_tenant_with_the_most_make_room() {
        let mut logs = Logs::default();
        for job in (0..20).map(JobId) {
            logs.open(job, (job != JOB).then(|| "noisy".into()).as_ref());
            logs.append(job, lines(0..1_000));
        }
        assert!(logs.bytes <= TOTAL_BYTES);
        assert_eq!([0, 1, 19].map(|job| rest(&logs, JobId(job), &mut 0).len()), [1_000, 1, 1_000]);
        (0..20).for_each(|job| logs.remove(JobId(job)));
        logs.append(JOB, lines(0..1));
        assert_eq!((logs.bytes, logs.by_job.len()), (0, 0));
        assert!(logs.accounts.values().all(|it| it.bytes == 0 && it.oldest_first.is_empty()));
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let mut logs = Logs::default();
        logs.open(JOB, None);
        logs.append(JOB, vec![notice(0, "€".repeat(LOG_LINE_BYTES))]);
        assert_eq!(logs.read(JOB, &mut 0)[0].message, "€".repeat(LOG_LINE_BYTES / 3));
    }
}
