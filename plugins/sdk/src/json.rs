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

/// For the usual line: no nesting, no escapes, and no space but one after a colon or comma. Its
/// quotes alone say where each name and value is.
#[inline(always)]
fn flat_fields<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Option<[Field<'a>; N]> {
    let ([b'{', .., b'}'], last) = (line, line.len().wrapping_sub(1)) else { return None };
    let (mut found, mut quotes) = ([Field(&[]); N], Quotes::of(line));
    let mut opening = quotes.next();
    (opening == 1).then_some(())?;
    while opening < last {
        let closing = quotes.next();
        (line.get(closing + 1) == Some(&b':')).then_some(())?;
        let start = closing + 2 + usize::from(line.get(closing + 2) == Some(&b' '));
        let (name, first) = (line.get(opening + 1..closing)?, *line.get(start)?);
        opening = quotes.next();
        let mut string_end = None;
        if first == b'"' {
            string_end = Some(quotes.next() + 1);
            opening = quotes.next();
        }
        let mut end = last;
        if opening < last {
            end = opening - 1 - usize::from(line[opening - 1] == b' ');
            (line[end] == b',').then_some(())?;
        }
        let value = line.get(start..end)?;
        // In ASCII, `[` and `{` differ by one bit.
        let is_plain = || first > b' ' && first | 0x20 != b'{' && value.last() > Some(&b' ');
        string_end.map_or_else(is_plain, |string_end| string_end == end).then_some(())?;
        for (field, wanted) in found.iter_mut().zip(names) {
            if name == wanted.as_bytes() {
                *field = Field(value);
            }
        }
    }
    (!quotes.has_escapes && found.iter().all(|it| !it.0.is_empty())).then_some(found)
}

/// Finds a line's quotes, 64 bytes at a time.
struct Quotes<'a> {
    line: &'a [u8],
    /// Where the next 64 bytes start. `unseen` is of those before them.
    scanned: usize,
    unseen: u64,
    has_escapes: bool,
}

impl<'a> Quotes<'a> {
    #[inline(always)]
    fn of(line: &'a [u8]) -> Self {
        Self { line, scanned: 0, unseen: 0, has_escapes: false }
    }

    /// The line's length if there is no further one.
    #[inline(always)]
    fn next(&mut self) -> usize {
        if self.unseen == 0 && !self.scan() {
            return self.line.len();
        }
        let at = self.scanned - 64 + self.unseen.trailing_zeros() as usize;
        self.unseen &= self.unseen - 1;
        at
    }

    /// Returns whether it found any.
    #[inline(always)]
    fn scan(&mut self) -> bool {
        while self.scanned < self.line.len() {
            let (mut quotes, mut escapes) = (0, 0);
            for at in [0, BLOCK, 2 * BLOCK, 3 * BLOCK] {
                let block = Block::load(self.line, self.scanned + at);
                quotes |= u64::from(block.find(b'"')) << at;
                escapes |= u64::from(block.find(b'\\')) << at;
            }
            let inside = u64::MAX >> 64_usize.saturating_sub(self.line.len() - self.scanned);
            self.has_escapes |= escapes & inside != 0;
            (self.unseen, self.scanned) = (quotes & inside, self.scanned + 64);
            if self.unseen != 0 {
                return true;
            }
        }
        false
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
            if let Some(found) = with_readable([&batch, &[]], || flat_fields(line, ["ab", "b"])) {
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
