//! The command line of `cargo xtask bench`.

use super::parts::Part;
use crate::flags;
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;

pub(crate) const USAGE: &str = "\
usage: cargo xtask bench [WORKLOAD...] [OPTION...]

WORKLOAD is wordcount, sort, join or stream; q1, q3, q5 or q8 of Nexmark; or noop, tiny, cold,
growth or skew. The default is all of those. big-sort runs only when it is named.
It can also be a trial of Heddle alone: takeover, straggler or neighbours, which ignore --scale, or
rescale, latency, big-state, soak, enrich, standby or shares, which ignore --runs.

  --runs N        timed runs of each engine, from 1 to 100 (default 3)
  --scale X       multiplies the size of the inputs, from 0.00001 to 100 (default 1)
  --no-peers      run only Heddle
  --only-peers    run only the other engines
  --heddle FILE   time this binary instead of building one

Packages, data and results are kept in HEDDLE_BENCH_DIR, by default `bench` in the target directory.";

/// A measurement of Heddle alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    Takeover,
    Straggler,
    Rescale,
    Latency,
    BigState,
    Soak,
    Shares,
    Neighbours,
    Enrich,
    Standby,
}

pub(crate) struct Options {
    pub(super) parts: Vec<Part>,
    pub(super) trials: Vec<Trial>,
    pub(super) runs: usize,
    pub(super) scale: f64,
    pub(super) with_peers: bool,
    pub(super) with_heddle: bool,
    pub(super) binary: Option<PathBuf>,
}

impl Options {
    pub(crate) fn parse(arguments: &[&str]) -> Result<Self> {
        let mut options = Self {
            parts: Vec::new(),
            trials: Vec::new(),
            runs: 3,
            scale: 1.0,
            with_peers: true,
            with_heddle: true,
            binary: None,
        };
        let mut words = flags::words(arguments);
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match word {
                "--runs" => options.runs = flags::number(word, value()?, 1..=100)?,
                "--scale" => options.scale = flags::number(word, value()?, 0.00001..=100.0)?,
                "takeover" => options.trials.push(Trial::Takeover),
                "straggler" => options.trials.push(Trial::Straggler),
                "rescale" => options.trials.push(Trial::Rescale),
                "latency" => options.trials.push(Trial::Latency),
                "big-state" => options.trials.push(Trial::BigState),
                "shares" => options.trials.push(Trial::Shares),
                "neighbours" => options.trials.push(Trial::Neighbours),
                "soak" => options.trials.push(Trial::Soak),
                "enrich" => options.trials.push(Trial::Enrich),
                "standby" => options.trials.push(Trial::Standby),
                "--no-peers" => options.with_peers = false,
                "--only-peers" => options.with_heddle = false,
                "--heddle" => options.binary = Some(std::path::absolute(value()?)?),
                _ => match Part::named(word) {
                    Some(part) => options.parts.push(part),
                    None => bail!("{word:?} is neither a workload nor an option"),
                },
            }
        }
        ensure!(
            options.with_peers || options.with_heddle,
            "--no-peers and --only-peers leave nothing to run"
        );
        ensure!(
            options.with_heddle || options.trials.is_empty(),
            "no peer runs a trial; leave out --only-peers"
        );
        if options.parts.is_empty() && options.trials.is_empty() {
            options.parts = Part::defaults();
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        Options::parse(&line.split_whitespace().collect::<Vec<_>>())
    }

    fn names(options: &Options) -> Vec<&str> {
        options.parts.iter().map(|part| part.name()).collect()
    }

    #[test]
    fn the_big_sort_runs_only_when_named() {
        let defaults = "wordcount sort join stream q1 q3 q5 q8 noop tiny cold growth skew";
        assert_eq!(names(&parse("").unwrap()).join(" "), defaults);
        let options = parse("--runs 5 big-sort --scale=0.5").unwrap();
        assert_eq!((names(&options), options.runs, options.scale), (vec!["big-sort"], 5, 0.5));
    }

    #[test]
    fn a_trial_runs_without_the_default_workloads() {
        let options = parse("straggler").unwrap();
        assert_eq!((names(&options), &options.trials[..]), (vec![], &[Trial::Straggler][..]));
    }

    #[test]
    fn a_bad_argument_is_named() {
        for (line, named) in [
            ("--runs 0", "--runs"),
            ("--runs", "--runs"),
            ("--scale NaN", "--scale"),
            ("srot", "srot"),
            ("takeover --only-peers", "--only-peers"),
            ("--no-peers --only-peers", "nothing to run"),
        ] {
            assert!(parse(line).err().unwrap().to_string().contains(named), "{line}");
        }
    }
}
