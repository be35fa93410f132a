//! `cargo xtask demo`: from a fresh clone to a finished job.

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, step};
use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;

const WORDS_SHOWN: usize = 10;

pub(crate) fn run(project: &Project) -> Result<()> {
    let heddle = project.build_heddle(Profile::Dev)?;
    let output = project.target.join("demo");
    files::remove(&output)?;

    let mut job = project.command(heddle);
    job.arg("run").args(project.example("wordcount", None, &output));
    step(job.line());
    job.run()?;

    let text = files::committed_text(&output)?;
    let mut counts = (text.lines())
        .map(|line| {
            let (word, count) = line.split_once('\t')?;
            Some((Reverse(count.parse::<u64>().ok()?), word))
        })
        .collect::<Option<Vec<_>>>()
        .context("the output has a line that is not a word, a tab and a count")?;
    ensure!(!counts.is_empty(), "the job counted no words");
    counts.sort_unstable();

    println!("\nThe commonest of the {} words in {}:", counts.len(), output.display());
    for (Reverse(count), word) in counts.iter().take(WORDS_SHOWN) {
        println!("{count:>8}  {word}");
    }
    Ok(())
}
