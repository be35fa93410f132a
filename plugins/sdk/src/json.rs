//! Picks fields out of a line of JSON, without building anything.

use crate::block::{BLOCK, Block};
use crate::error::excerpt;
use crate::{Error, Result, text};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// The text of one field's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a>(&'a [u8]);

impl<'a> Field<'a> {
    /// As it is written, so a string has its quotes.
    #[inline]
    pub fn text(self) -> &'a [u8] {
        self.0
    }

    /// # Errors
    ///
    /// If it is not a whole number that fits.
    #[inline(always)]
    pub fn u64(self) -> Result<u64> {
        text::parse_u64(self.0)
    }

    /// # Errors
    ///
    /// If it is not a whole number that fits.
    #[inline(always)]
    pub fn i64(self) -> Result<i64> {
        text::parse_i64(self.0)
    }

    /// Reads it as any type. Use `Cow<str>` or `String` for text that may hold escapes.
    ///
    /// # Errors
    ///
    /// If it is not a `T`.
    pub fn read<T: Deserialize<'a>>(self) -> Result<T> {
        serde_json::from_slice(self.0).map_err(|error| {
            let name = std::any::type_name::<T>();
            Error::fatal(format_args!("{} is not a `{name}`: {error}", excerpt(self.0)))
        })
    }
}

/// Finds these fields of an object, in any order and among any others. Where a name is repeated, the
/// last counts. The values of other fields may go unchecked.
///
/// ```
/// let [id, ts] = heddle::json::fields(br#"{"ts": 17, "tags": [], "id": "a7"}"#, ["id", "ts"])?;
/// assert_eq!((id.read::<&str>()?, ts.i64()?), ("a7", 17));
/// # heddle::Result::<()>::Ok(())
/// ```
///
/// # Errors
///
/// If the line is not one object, or lacks one of the fields.
#[inline(always)]
pub fn fields<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Result<[Field<'a>; N]> {
    match flat_fields(line, names) {
        Some(found) => Ok(found),
        None => any_fields(line, names),
    }
}

/// For the usual line: no nesting, no escapes, and no space but one after a colon or comma.
#[inline(always)]
fn flat_fields<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Option<[Field<'a>; N]> {
    let (mut found, mut at) = ([Field(&[]); N], 0);
    let past_space = |at: usize| at + usize::from(line.get(at) == Some(&b' '));
    let string_end = |start| find(line, start, [b'"', b'\\']).filter(|&end| line[end] == b'"');
    (line.first() == Some(&b'{')).then_some(())?;
    loop {
        let opening = past_space(at + 1);
        (line.get(opening) == Some(&b'"')).then_some(())?;
        let closing = string_end(opening + 1)?;
        (line.get(closing + 1) == Some(&b':')).then_some(())?;
        let start = past_space(closing + 2);
        at = match *line.get(start)? {
            b'"' => string_end(start + 1)? + 1,
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => {
                find(line, start, [b',', b'}']).filter(|&end| line[end - 1] > b' ')?
            }
            _ => return None,
        };
        let name = &line[opening + 1..closing];
        for (field, wanted) in found.iter_mut().zip(names) {
            if name == wanted.as_bytes() {
                *field = Field(&line[start..at]);
            }
        }
        match line.get(at)? {
            b',' => {}
            b'}' if at + 1 == line.len() => {
                return found.iter().all(|it| !it.0.is_empty()).then_some(found);
            }
            _ => return None,
        }
    }
}

/// The first of either byte, from `at` on.
#[inline(always)]
fn find(line: &[u8], mut at: usize, [one, other]: [u8; 2]) -> Option<usize> {
    while at < line.len() {
        let block = Block::load(line, at);
        match block.find(one) | block.find(other) {
            0 => at += BLOCK,
            found => {
                return Some(at + found.trailing_zeros() as usize).filter(|&at| at < line.len());
            }
        }
    }
    None
}

#[inline(never)]
fn any_fields<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Result<[Field<'a>; N]> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    struct Name<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);

    let object: BTreeMap<Name<'a>, &'a RawValue> = serde_json::from_slice(line)
        .map_err(|error| Error::fatal(format_args!("the line is not a JSON object: {error}")))?;
    let mut found = [Field(&[]); N];
    for (field, name) in found.iter_mut().zip(names) {
        let (_, &value) = (object.iter().find(|(known, _)| known.0 == name))
            .ok_or_else(|| Error::fatal(format_args!("the JSON object has no field `{name}`")))?;
        *field = Field(value.get().as_bytes());
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::with_readable;

    #[test]
    fn the_quick_reading_of_any_valid_object_agrees_with_the_thorough_one() {
        let names = ["a", "ab", "", "a\\u0062", "a long name, with } and : in it", "b"];
        let values = [
            "1",
            "-20",
            "1.5e3",
            "true",
            "null",
            "\"\"",
            "\"x,}\"",
            "\"\\\"b\\\":1,\"",
            "[1,2]",
            "{\"b\":7}",
        ];
        let (mut random, mut quick) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..20_000 {
            let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
            let fields = (0..4).map(|_| {
                let [before, after, end] =
                    [(); 3].map(|()| pick(&["", "", "", "", "", "", " ", " \t"]));
                format!("{before}\"{}\":{after}{}{end}", pick(&names), pick(&values))
            });
            let line = format!("{{{}}}", Vec::from_iter(fields).join(","));
            let batch = [line.as_bytes(), b",}\",}\",}\",}\",}\",}\""].concat();
            let line = &batch[..line.len()];
            if let Some(found) = with_readable(&batch, || flat_fields(line, ["ab", "b"])) {
                assert_eq!(Some(found), any_fields(line, ["ab", "b"]).ok());
                quick += 1;
            }
        }
        assert!(quick > 100, "{quick}");
    }

    #[test]
    fn a_line_that_is_cut_short_or_runs_on_is_refused() {
        let whole = br#"{"a":12,"b":"x"}"#;
        for length in 0..whole.len() {
            assert!(with_readable(whole, || fields(&whole[..length], ["a"])).is_err(), "{length}");
        }
        assert!(fields(br#"{"a":1}{"a":2}"#, ["a"]).is_err());
        assert_eq!(
            fields(whole, ["c"]).unwrap_err().to_string(),
            "the JSON object has no field `c`"
        );
    }
}
