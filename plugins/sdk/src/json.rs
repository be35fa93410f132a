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
    pub fn raw(self) -> &'a [u8] {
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
    match quick_fields(line, names) {
        Some(found) => Ok(found),
        None => any_fields(line, names),
    }
}

/// For the usual line: no escapes in names, and no space but one after a colon or comma.
#[inline(always)]
fn quick_fields<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Option<[Field<'a>; N]> {
    let ([b'{', b'"', .., b'}'], last) = (line, line.len().wrapping_sub(1)) else { return None };
    let (mut found, mut name_start) = ([Field(&[]); N], 2);
    loop {
        // One load serves both searches, so that the second need not wait for the first.
        let [low, high] = Block::load_run(line, name_start);
        let ends = u32::from(low.find_any(*b",}")) | u32::from(high.find_any(*b",}")) << BLOCK;
        let name_end = match low.find_any(*b"\"\\") {
            0 => first_of_far(line, name_start + BLOCK, *b"\"\\"),
            found => name_start + found.trailing_zeros() as usize,
        };
        let (name, [b'"', b':', first, ..]) =
            line.get(name_start..)?.split_at_checked(name_end - name_start)?
        else {
            return None;
        };
        let start = name_end + 2 + usize::from(*first == b' ');
        let end = match *line.get(start)? {
            b'"' => string_end(line, start)?,
            b'[' | b'{' => nested_end(line, start)?,
            ..=b' ' => return None,
            _ => {
                let end = match ends & u32::MAX.unbounded_shl((name_end - name_start) as u32) {
                    0 => first_of_far(line, start, *b",}"),
                    found => name_start + found.trailing_zeros() as usize,
                };
                (line.get(end - 1) > Some(&b' ')).then_some(end)?
            }
        };
        let (value, rest) = line.get(start..)?.split_at_checked(end - start)?;
        for (field, wanted) in found.iter_mut().zip(names) {
            if name == wanted.as_bytes() {
                *field = Field(value);
            }
        }
        name_start = match rest {
            [b',', b'"', ..] => end + 2,
            [b',', b' ', b'"', ..] => end + 3,
            _ => return (end == last && found.iter().all(|it| !it.0.is_empty())).then_some(found),
        };
    }
}

/// Where the first of these bytes is from `at` on. Without one, it is at or past the line's end.
#[inline(always)]
fn first_of<const N: usize>(line: &[u8], at: usize, bytes: [u8; N]) -> usize {
    match Block::load(line, at).find_any(bytes) {
        0 => first_of_far(line, at + BLOCK, bytes),
        found => at + found.trailing_zeros() as usize,
    }
}

#[inline(never)]
fn first_of_far<const N: usize>(line: &[u8], mut at: usize, bytes: [u8; N]) -> usize {
    while at < line.len() {
        match Block::load(line, at).find_any(bytes) {
            0 => at += BLOCK,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    at
}

/// Just past the string whose quote is at `start`.
#[inline(always)]
fn string_end(line: &[u8], start: usize) -> Option<usize> {
    let mut at = first_of(line, start + 1, [b'"', b'\\']);
    while *line.get(at)? == b'\\' {
        at = first_of_far(line, at + 2, [b'"', b'\\']);
    }
    Some(at + 1)
}

/// Just past the array or object that opens at `at`.
#[inline(never)]
fn nested_end(line: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        match *line.get(at)? {
            b'"' => at = string_end(line, at)? - 1,
            b'[' | b'{' => depth += 1,
            _ if depth == 1 => return Some(at + 1),
            _ => depth -= 1,
        }
        at = first_of(line, at + 1, *b"\"[]{}");
    }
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
            r#"[{"b":["]}\\"]},[],"a string that is longer than a block \"}"]"#,
            "123456789012345678901234567890",
        ];
        let (mut random, mut quick) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..60_000 {
            let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
            let fields = (0..4).map(|_| {
                let [before, after, end] =
                    [(); 3].map(|()| pick(&["", "", "", "", "", "", " ", " \t"]));
                format!("{before}\"{}\":{after}{}{end}", pick(&names), pick(&values))
            });
            let line = format!("{{{}}}", Vec::from_iter(fields).join(","));
            let batch = [line.as_bytes(), b",}\",}\",}\",}\",}\",}\""].concat();
            let line = &batch[..line.len()];
            if let Some(found) = with_readable([&batch, &[]], || quick_fields(line, ["ab", "b"])) {
                assert_eq!(Some(found), any_fields(line, ["ab", "b"]).ok());
                quick += 1;
            }
        }
        assert!(quick > 100, "{quick}");
    }

    #[test]
    fn a_line_that_is_cut_short_or_runs_on_is_refused() {
        let whole = br#"{"a":12,"c1":{"d":{}},"b":"x}"}"#;
        for length in 0..whole.len() {
            assert!(
                with_readable([whole, &[]], || fields(&whole[..length], ["a"])).is_err(),
                "{length}"
            );
        }
        assert!(fields(br#"{"a":1}{"a":2}"#, ["a"]).is_err());
        assert_eq!(
            fields(whole, ["c"]).unwrap_err().to_string(),
            "the JSON object has no field `c`"
        );
    }
}
