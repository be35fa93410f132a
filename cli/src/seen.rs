//! Keeps a log from repeating when it has to be asked for again.
//!
//! The next AM may hold all, some or none of the lines that the last one sent, and workers' clocks
//! differ. So lines are told apart by content, not by position or time.

use heddle_proto::status::LogLine;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

/// More than an AM keeps of one job's log.
const REMEMBERED_LINES: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct SeenLines {
    hasher: RandomState,
    /// Hashes of the lines that were let through, oldest first.
    shown: VecDeque<u64>,
    /// How often each may still come again since the last rewind.
    repeats: HashMap<u64, u32>,
}

impl SeenLines {
    /// The log is about to be read from its start.
    pub(crate) fn rewind(&mut self) {
        self.repeats.clear();
        self.shown.iter().for_each(|&hash| *self.repeats.entry(hash).or_default() += 1);
    }

    pub(crate) fn fresh(&mut self, mut lines: Vec<LogLine>) -> Vec<LogLine> {
        lines.retain(|line| self.is_fresh(line));
        lines
    }

    fn is_fresh(&mut self, line: &LogLine) -> bool {
        let hash =
            self.hasher.hash_one((line.at_ms, line.level as u8, &line.source, &line.message));
        if let Some(left @ 1..) = self.repeats.get_mut(&hash) {
            *left -= 1;
            return false;
        }
        if self.shown.len() == REMEMBERED_LINES {
            self.shown.pop_front();
        }
        self.shown.push_back(hash);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::status::Level;

    #[test]
    fn a_log_that_is_read_again_gives_only_what_is_new() {
        let line = |letter: char| LogLine {
            at_ms: 7,
            level: Level::Info,
            source: "work/0.0".into(),
            message: letter.into(),
        };
        let mut seen = SeenLines::default();
        // The same AM with more, one that kept only the end, one that kept nothing.
        for (sent, expected) in [("aab", "aab"), ("aabac", "ac"), ("cd", "d"), ("ee", "ee")] {
            seen.rewind();
            let fresh = seen.fresh(sent.chars().map(line).collect());
            assert_eq!(String::from_iter(fresh.into_iter().map(|line| line.message)), expected);
        }
    }
}
