//! Fields that may be in double quotes. CSV crates accept a quote that is never closed, but here
//! it means that a row has been cut in two at a line break, so it must be an error.

use heddle::{Error, Result};
use memchr::memchr;
use std::borrow::Cow;

/// The field at `index`, without its quotes. The whole line is checked.
pub(crate) fn field(line: &[u8], separator: u8, index: usize) -> Result<Option<Cow<'_, [u8]>>> {
    let (mut rest, mut found) = (line, None);
    for at in 0.. {
        let (text, after) = match rest {
            [b'"', inside @ ..] => unquote(inside)?,
            _ => {
                let (text, after) = rest.split_at(memchr(separator, rest).unwrap_or(rest.len()));
                (text.into(), after)
            }
        };
        if at == index {
            found = Some(text);
        }
        match after {
            [] => break,
            [next, after @ ..] if *next == separator => rest = after,
            _ => return Err(malformed("has text after its closing quote")),
        }
    }
    Ok(found)
}

/// The text up to the closing quote, with each `""` made one, and what follows that quote.
fn unquote(mut inside: &[u8]) -> Result<(Cow<'_, [u8]>, &[u8])> {
    let mut text = Vec::new();
    loop {
        let quote = memchr(b'"', inside)
            .ok_or_else(|| malformed("is not closed, and cannot go on in the next line"))?;
        let (before, after) = (&inside[..quote], &inside[quote + 1..]);
        match after {
            [b'"', rest @ ..] => {
                text.extend_from_slice(&inside[..=quote]);
                inside = rest;
            }
            _ if text.is_empty() => return Ok((before.into(), after)),
            _ => return Ok(([&text, before].concat().into(), after)),
        }
    }
}

fn malformed(problem: &str) -> Error {
    Error::fatal(format_args!(
        "a quoted field {problem}; if quotes are plain text here, set `quotes = false` in `config`"
    ))
}
