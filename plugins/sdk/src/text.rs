//! Splitting and parsing lines, sixteen bytes at a time where the build has `simd128`.
//!
//! These work on bytes, so text that is not UTF-8 passes through.

use crate::block::{BLOCK, Block};
use crate::error::excerpt;
use crate::{Error, Result};

/// The runs of bytes between ASCII whitespace: space, tab, line feed, vertical tab, form feed and
/// carriage return.
///
/// ```
/// let words: Vec<&[u8]> = heddle::text::words(b" warp\tand  weft").collect();
/// assert_eq!(words, [&b"warp"[..], b"and", b"weft"]);
/// ```
#[inline]
pub fn words(text: &[u8]) -> Words<'_> {
    Words { text, window: 0, resume: 0, edges: 0 }
}

/// The iterator that [`words`] returns.
#[derive(Clone, Debug)]
pub struct Words<'a> {
    text: &'a [u8],
    /// Where the 64 bytes that `edges` describes start.
    window: usize,
    /// Where the next window starts, never inside a word.
    resume: usize,
    /// A bit at the start of each word still to give, and one just past its end.
    edges: u64,
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.edges == 0 {
            let (text, window) = (self.text, self.resume);
            if window >= text.len() {
                return None;
            }
            let blocks: [Block; 4] = Block::load_run(text, window);
            let blanks = |index: usize| u64::from(blocks[index].find_whitespace());
            let past_end = u64::MAX.unbounded_shl((text.len() - window).min(64) as u32);
            let letters =
                !(blanks(0) | blanks(1) << 16 | blanks(2) << 32 | blanks(3) << 48 | past_end);
            if letters == u64::MAX {
                let word = long_word(&text[window..]);
                self.resume += word.len();
                return Some(word);
            }
            // A word that reaches the end of the window is left for the next.
            let unfinished = letters.leading_ones();
            let letters = letters & u64::MAX >> unfinished;
            self.edges = letters ^ letters << 1;
            self.window = window;
            self.resume = window + 64 - unfinished as usize;
        }
        let start = self.window + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        let end = self.window + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges.wrapping_sub(1);
        Some(&self.text[start..end])
    }
}

#[cold]
fn long_word(text: &[u8]) -> &[u8] {
    text.split(|byte| matches!(byte, b'\t'..=b'\r' | b' ')).next().unwrap_or(text)
}

/// The pieces between each `separator`, empty ones included. Quotes mean nothing.
#[inline]
pub fn split(text: &[u8], separator: u8) -> Split<'_> {
    Split { text, separator, start: 0, window: 0, found: find(text, 0, separator) }
}

/// The iterator that [`split`] returns.
#[derive(Clone, Debug)]
pub struct Split<'a> {
    text: &'a [u8],
    separator: u8,
    /// Where the next piece starts: past the end of the text after the last.
    start: usize,
    /// Where the 32 bytes that `found` describes start.
    window: usize,
    /// A bit for each separator not yet passed.
    found: u32,
}

impl<'a> Split<'a> {
    /// The next piece, if a separator follows it.
    #[inline(always)]
    fn next_terminated(&mut self) -> Option<&'a [u8]> {
        while self.found == 0 {
            if self.window + 32 >= self.text.len() {
                return None;
            }
            self.window += 32;
            self.found = find(self.text, self.window, self.separator);
        }
        let end = self.window + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(&self.text[std::mem::replace(&mut self.start, end + 1)..end])
    }
}

impl<'a> Iterator for Split<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        match self.next_terminated() {
            None => self.text.get(std::mem::replace(&mut self.start, usize::MAX)..),
            piece => piece,
        }
    }
}

#[inline(always)]
fn find(text: &[u8], window: usize, byte: u8) -> u32 {
    let [low, high] = Block::load_run(text, window);
    let past_end = u32::MAX.unbounded_shl((text.len() - window).min(32) as u32);
    (u32::from(low.find_any([byte])) | u32::from(high.find_any([byte])) << 16) & !past_end
}

/// Divides a line into `N` fields. The last takes the rest of the line, separators and all.
///
/// ```
/// let [id, note] = heddle::text::fields(b"7,wool, dyed", b',')?;
/// assert_eq!((id, note), (&b"7"[..], &b"wool, dyed"[..]));
/// # heddle::Result::<()>::Ok(())
/// ```
///
/// # Errors
///
/// If the line has fewer fields.
#[inline(always)]
pub fn fields<const N: usize>(line: &[u8], separator: u8) -> Result<[&[u8]; N]> {
    const { assert!(N > 0, "a line has at least one field") };
    let mut pieces = split(line, separator);
    let mut fields = [line; N];
    for (index, field) in fields[..N - 1].iter_mut().enumerate() {
        match pieces.next_terminated() {
            Some(piece) => *field = piece,
            None => return Err(too_few_fields(N, index + 1, separator)),
        }
    }
    fields[N - 1] = &line[pieces.start..];
    Ok(fields)
}

#[cold]
fn too_few_fields(wanted: usize, found: usize, separator: u8) -> Error {
    let separator = excerpt(&[separator]);
    Error::fatal(format_args!("expected {wanted} fields with {separator} between, found {found}"))
}

/// Reads decimal digits, with an optional `+` before them.
///
/// # Errors
///
/// If there is anything else, spaces included, or the number is too large.
#[inline(always)]
pub fn parse_u64(text: &[u8]) -> Result<u64> {
    match short_decimal(text) {
        Some(number) => Ok(number),
        None => parse_slowly(text, "a whole number from 0 to 2^64 - 1"),
    }
}

/// Reads decimal digits, with an optional `+` or `-` before them.
///
/// # Errors
///
/// If there is anything else, spaces included, or the number is too large.
#[inline(always)]
pub fn parse_i64(text: &[u8]) -> Result<i64> {
    let negative = text.first() == Some(&b'-');
    match short_decimal(&text[usize::from(negative)..]) {
        Some(number) => Ok(if negative { -(number as i64) } else { number as i64 }),
        None => parse_slowly(text, "a whole number from -2^63 to 2^63 - 1"),
    }
}

/// Reads a number as [`f64::from_str`](std::str::FromStr::from_str) does.
///
/// # Errors
///
/// If it is not one.
pub fn parse_f64(text: &[u8]) -> Result<f64> {
    parse_slowly(text, "a number")
}

#[inline(always)]
fn short_decimal(text: &[u8]) -> Option<u64> {
    if (1..=BLOCK).contains(&text.len()) { Block::load(text, 0).decimal(text.len()) } else { None }
}

#[inline(never)]
fn parse_slowly<T: std::str::FromStr>(text: &[u8], expected: &str) -> Result<T> {
    let number = std::str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::fatal(format_args!("{} is not {expected}", excerpt(text))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::with_readable;

    /// Checks lines that stand alone, and the same lines with other bytes readable after them.
    fn for_random_lines(alphabet: &[u8], max_run: usize, max_len: usize, check: impl Fn(&[u8])) {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut batch = Vec::new();
            while batch.len() < max_len + 64 {
                let run = if random.u8(..20) == 0 { random.usize(1..=max_run) } else { 1 };
                batch.resize(batch.len() + run, alphabet[random.usize(..alphabet.len())]);
            }
            let line = &batch[..random.usize(..=max_len)];
            check(line);
            with_readable([&batch, &[]], || check(line));
        }
    }

    #[test]
    fn words_are_what_lies_between_whitespace() {
        for_random_lines(b"abc\0\x08\x0e\x1f!\x89\xa0\xff  \t\n\x0b\x0c\r", 150, 300, |line| {
            let pieces = line.split(|byte| b" \t\n\x0b\x0c\r".contains(byte));
            assert!(words(line).eq(pieces.filter(|piece| !piece.is_empty())), "{line:?}");
        });
    }

    #[test]
    fn splitting_agrees_with_the_standard_library() {
        for_random_lines(b"ab-+\xac\xff\0,", 80, 100, |line| {
            for separator in [b',', 0, 0xff] {
                let is_separator = |byte: &u8| *byte == separator;
                assert!(split(line, separator).eq(line.split(is_separator)), "{line:?}");
                let expected = <[_; 3]>::try_from(line.splitn(3, is_separator).collect::<Vec<_>>());
                assert_eq!(fields::<3>(line, separator).ok(), expected.ok());
            }
        });
    }

    #[test]
    fn parsing_agrees_with_the_standard_library() {
        let check = |text: &[u8]| {
            let written = std::str::from_utf8(text).unwrap();
            assert_eq!(parse_u64(text).ok(), written.parse().ok(), "{written}");
            assert_eq!(parse_i64(text).ok(), written.parse().ok(), "{written}");
        };
        for_random_lines(b"012345678901234567890123456789-+/: ", 20, 22, check);
        for edge in [u64::MAX.into(), i64::MAX.into(), i128::from(i64::MIN)] {
            (edge - 1..=edge + 1).for_each(|number| check(number.to_string().as_bytes()));
        }
    }

    #[test]
    fn errors_show_what_was_found() {
        let few = fields::<3>(b"a\tb", b'\t').unwrap_err();
        assert_eq!(few.to_string(), r#"expected 3 fields with "\t" between, found 2"#);
        let word = parse_u64(b"ten\x1b").unwrap_err();
        assert!(word.to_string().starts_with(r#""ten\u{1b}" is not a whole number"#));
    }
}
