//! Reads the options of a task.

use anyhow::{Context, Result};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The arguments, with `--flag=value` as two words.
pub(crate) fn words<'a>(arguments: &[&'a str]) -> impl Iterator<Item = &'a str> {
    arguments.iter().flat_map(|argument| match argument.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => vec![flag, value],
        _ => vec![*argument],
    })
}

pub(crate) fn number<T>(flag: &str, value: &str, range: RangeInclusive<T>) -> Result<T>
where
    T: FromStr + PartialOrd + Display,
{
    (value.parse().ok().filter(|number| range.contains(number)))
        .with_context(|| format!("{flag} takes a number from {} to {}", range.start(), range.end()))
}
