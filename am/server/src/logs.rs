//! Jobs' logs. They are kept in memory, and the oldest lines make room for new ones.

use crate::engine::now_ms;
use heddle_proto::JobId;
use heddle_proto::limits::LOG_LINE_BYTES;
use heddle_proto::status::{Level, LogLine};
use std::collections::{HashMap, VecDeque};

const JOB_BYTES: usize = 8 << 20;
const TOTAL_BYTES: usize = 128 << 20;
const SOURCE_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Logs {
    by_job: HashMap<JobId, Log>,
    /// The jobs that have lines, in the order in which they got their first.
    oldest_first: VecDeque<JobId>,
    bytes: usize,
}

#[derive(Default)]
struct Log {
    lines: VecDeque<LogLine>,
    /// How many came before `lines`.
    dropped: u64,
    bytes: usize,
}

impl Logs {
    pub(crate) fn open(&mut self, job: JobId) {
        self.by_job.entry(job).or_default();
    }

    pub(crate) fn open_after_restart(&mut self, job: JobId) {
        self.open(job);
        self.append(job, vec![notice(now_ms(), "the AM restarted; earlier lines are gone".into())]);
    }

    pub(crate) fn remove(&mut self, job: JobId) {
        if let Some(log) = self.by_job.remove(&job) {
            self.bytes -= log.bytes;
            self.oldest_first.retain(|other| *other != job);
        }
    }

    /// Lines for a job that is not open are dropped.
    pub(crate) fn append(&mut self, job: JobId, lines: Vec<LogLine>) {
        let Some(log) = self.by_job.get_mut(&job) else { return };
        if log.lines.is_empty() && !lines.is_empty() {
            self.oldest_first.push_back(job);
        }
        self.bytes -= log.bytes;
        lines.into_iter().for_each(|line| log.push(line));
        self.bytes += log.bytes;

        while self.bytes > TOTAL_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some(log) = self.by_job.get_mut(&oldest)
        {
            self.bytes -= log.bytes;
            *log = Log { dropped: log.end(), ..Log::default() };
        }
    }

    pub(crate) fn read(&self, job: JobId, position: &mut u64) -> Vec<LogLine> {
        let Some(log) = self.by_job.get(&job) else { return Vec::new() };
        let missed = log.dropped.saturating_sub(*position);
        let gap = (missed > 0).then(|| {
            let at_ms = log.lines.front().map_or_else(now_ms, |line| line.at_ms);
            notice(at_ms, format!("{missed} earlier lines were dropped to make room"))
        });
        let seen = position.saturating_sub(log.dropped) as usize;
        *position = log.end();
        gap.into_iter().chain(log.lines.iter().skip(seen).cloned()).collect()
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

    #[test]
    fn a_reader_gets_each_line_once_and_is_told_how_many_it_missed() {
        let (mut logs, mut position) = (Logs::default(), 0);
        logs.open(JOB);
        logs.append(JOB, lines(0..3));
        assert_eq!(logs.read(JOB, &mut position), lines(0..3));
        logs.append(JOB, lines(3..4));
        assert_eq!(logs.read(JOB, &mut position), lines(3..4));

        logs.append(JOB, lines(4..2_000));
        let read = logs.read(JOB, &mut position);
        let first_kept = read[1].at_ms;
        assert!(read[0].message.starts_with(&format!("{} earlier lines", first_kept - 4)));
        assert!(read[1..] == lines(first_kept..2_000) && logs.bytes <= JOB_BYTES);
        assert_eq!(logs.read(JOB, &mut position), []);
    }

    #[test]
    fn the_oldest_logs_make_room_when_all_together_are_too_large() {
        let mut logs = Logs::default();
        for job in (0..20).map(JobId) {
            logs.open(job);
            logs.append(job, lines(0..1_000));
        }
        assert!(logs.bytes <= TOTAL_BYTES);
        assert_eq!([0, 19].map(|job| logs.read(JobId(job), &mut 0).len()), [1, 1_000]);
        (0..20).for_each(|job| logs.remove(JobId(job)));
        logs.append(JOB, lines(0..1));
        assert_eq!((logs.bytes, logs.by_job.len(), logs.oldest_first.len()), (0, 0, 0));
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let mut logs = Logs::default();
        logs.open(JOB);
        logs.append(JOB, vec![notice(0, "€".repeat(LOG_LINE_BYTES))]);
        assert_eq!(logs.read(JOB, &mut 0)[0].message, "€".repeat(LOG_LINE_BYTES / 3));
    }
}
