//! The command line of `cargo xtask chaos`.

use crate::flags;
use anyhow::{Context, Result, bail};

pub(crate) const USAGE: &str = "\
usage: cargo xtask chaos [OPTION...]

  --rounds N      how many rounds, from 1 to 1000000 (default 20)
  --seed S        the first round's seed; each next round has the next (default 0)
  --jobs J        rounds at once, from 1 to 64 (default 3 for each CPU)
  --heddle FILE   test this binary instead of building one in release

Seeds from 1000000000 on run a streaming job.
A round that fails keeps its files in `chaos/seed-S` in the target directory.";

const MAX_JOBS: usize = 64;

pub(crate) struct Options {
    pub(super) rounds: u64,
    pub(super) seed: u64,
    pub(super) jobs: usize,
    pub(super) binary: Option<String>,
}

impl Options {
    pub(crate) fn parse(arguments: &[&str]) -> Result<Self> {
        // A round mostly waits for timeouts.
        let jobs = 3 * std::thread::available_parallelism().map_or(1, usize::from);
        let mut options = Self { rounds: 20, seed: 0, jobs: jobs.min(MAX_JOBS), binary: None };
        let mut words = flags::words(arguments);
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match word {
                "--rounds" => options.rounds = flags::number(word, value()?, 1..=1_000_000)?,
                "--seed" => options.seed = flags::number(word, value()?, 0..=u64::MAX / 2)?,
                "--jobs" => options.jobs = flags::number(word, value()?, 1..=MAX_JOBS)?,
                "--heddle" => options.binary = Some(value()?.into()),
                _ => bail!("{word:?} is not an option"),
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_argument_is_named() {
        for arguments in [&["--rounds=0"][..], &["--seed", "-1"], &["--jobs"], &["--round", "1"]] {
            let flag = arguments[0].split('=').next().unwrap();
            assert!(Options::parse(arguments).err().unwrap().to_string().contains(flag));
        }
    }
}
