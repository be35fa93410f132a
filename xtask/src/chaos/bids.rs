//! Feeds the `stream` example growing files, and reads its output as it is committed.

use crate::files;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

const FILES: usize = 3;
const WINDOW_MS: u64 = 10_000;
/// Each feeding moves event time on by this much.
const STEP_MS: u64 = 2_000;
const BIDS_PER_STEP: u64 = 40;

pub(super) struct Bids {
    pub(super) input: PathBuf,
    pub(super) output: PathBuf,
    random: Rng,
    /// Each with what has been held back of its last line.
    feeds: Vec<(File, String)>,
    now_ms: u64,
    is_closed: bool,
    /// The count and the highest price, by window and auction.
    expected: BTreeMap<(u64, u64), (u64, u64)>,
    seen: BTreeSet<(u64, u64)>,
    /// The text of each committed file.
    read: BTreeMap<String, String>,
}

impl Bids {
    pub(super) fn create(folder: &Path, seed: u64) -> Result<Self> {
        let input = folder.join("input");
        files::recreate(&input)?;
        let open =
            |number: usize| Ok((File::create(input.join(number.to_string()))?, String::new()));
        Ok(Self {
            feeds: (0..FILES).map(open).collect::<Result<_>>()?,
            input,
            output: folder.join("output"),
            random: Rng::with_seed(seed),
            now_ms: WINDOW_MS,
            is_closed: false,
            expected: BTreeMap::new(),
            seen: BTreeSet::new(),
            read: BTreeMap::new(),
        })
    }

    /// Appends to each file, and mostly stops in the middle of a line.
    pub(super) fn feed(&mut self) -> Result<()> {
        for (file, text) in &mut self.feeds {
            for step in 0..BIDS_PER_STEP {
                let ts = self.now_ms + step * STEP_MS / BIDS_PER_STEP - self.random.u64(..=1_000);
                let (auction, price) = (self.random.u64(..200), self.random.u64(..1_000_000));
                *text += &line(auction, price, ts);
                let total = self.expected.entry((ts - ts % WINDOW_MS, auction)).or_default();
                *total = (total.0 + 1, total.1.max(price));
            }
            let rest = text.split_off(text.len() - self.random.usize(..30));
            file.write_all(std::mem::replace(text, rest).as_bytes())?;
        }
        self.now_ms += STEP_MS;
        Ok(())
    }

    /// Ends each file with a bid that closes every window but its own.
    pub(super) fn close(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_closed, true) {
            let last = line(0, 0, self.now_ms + 3 * WINDOW_MS);
            self.feeds.iter_mut().try_for_each(|(file, text)| write!(file, "{text}{last}"))?;
        }
        Ok(())
    }

    /// Every line must be right, and new, from the moment that it can be seen.
    pub(super) fn read_committed(&mut self) -> Result<()> {
        for name in
            files::names(&self.output).into_iter().filter(|name| !name.starts_with(['_', '.']))
        {
            if !self.read.contains_key(&name) {
                let text = fs::read_to_string(self.output.join(&name))?;
                ensure!(text.ends_with('\n'), "{name} is empty or cut short");
                text.lines().try_for_each(|line| self.accept(line)).context(name.clone())?;
                self.read.insert(name, text);
            }
        }
        Ok(())
    }

    fn accept(&mut self, line: &str) -> Result<()> {
        let fields = line.split('\t').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [start, auction, count, price] = fields[..].try_into()?;
        let expected = self.expected.get(&(start, auction));
        ensure!(expected == Some(&(count, price)), "{line:?} should have {expected:?}");
        ensure!(self.seen.insert((start, auction)), "{line:?} has been committed before");
        Ok(())
    }

    pub(super) fn has_output(&self) -> bool {
        !self.seen.is_empty()
    }

    pub(super) fn is_all_committed(&self) -> bool {
        self.is_closed && self.seen.len() == self.expected.len()
    }

    pub(super) fn committed_lines(&self) -> u64 {
        self.seen.len() as u64
    }

    /// The output must be what was read, unchanged, with nothing beside it.
    pub(super) fn check_at_rest(&self) -> Result<()> {
        let names = files::names(&self.output);
        let unread: Vec<_> = names.iter().filter(|name| !self.read.contains_key(*name)).collect();
        ensure!(unread.is_empty(), "the output also holds {unread:?}");
        let read: String = self.read.values().map(String::as_str).collect();
        ensure!(files::committed_text(&self.output)? == read, "a committed file has changed");
        Ok(())
    }
}

fn line(auction: u64, price: u64, ts: u64) -> String {
    format!("{{\"auction\":{auction},\"bidder\":1,\"price\":{price},\"ts\":{ts}}}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_or_repeated_line_is_refused() {
        let folder = std::env::temp_dir().join(format!("xtask-{:x}", fastrand::u64(..)));
        let mut bids = Bids::create(&folder, 1).unwrap();
        files::remove(&folder).unwrap();
        bids.expected.insert((0, 7), (2, 30));
        let mut problem = |line| bids.accept(line).err().map(|error| error.to_string());
        assert!(problem("0\t7\t1\t30").unwrap().contains("should have"));
        assert_eq!(problem("0\t7\t2\t30"), None);
        assert!(problem("0\t7\t2\t30").unwrap().contains("before"));
    }
}
