//! Where rows and cells end.
//!
//! A quote opens only at the start of a cell, and is text anywhere else. Outside quotes, both CR and
//! LF end a row, so CRLF leaves an empty one.

use memchr::{memchr, memchr2, memchr3};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Syntax {
    pub(super) separator: u8,
    pub(super) has_quotes: bool,
    /// Spaces at the start of a cell belong to the separator.
    pub(super) is_spaced: bool,
}

/// All that the text before a place means for the text after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// At the start of a cell, or after a closing quote, where a quote is the second of a pair.
    Opening,
    Bare,
    Quoted,
}

/// A cell has something after its closing quote.
pub(super) struct TextAfterQuote;

impl Syntax {
    fn after(self, byte: u8) -> State {
        if byte == self.separator || byte == b'\n' || byte == b'\r' {
            State::Opening
        } else {
            State::Bare
        }
    }

    /// Moves `state` over the text, but with `stops` only past the first end of a row, whose index it gives.
    #[inline]
    pub(super) fn scan(self, state: &mut State, text: &[u8], stops: bool) -> Option<usize> {
        let mut at = 0;
        while at < text.len() {
            let rest = &text[at..];
            if *state == State::Quoted {
                at += memchr(b'"', rest)? + 1;
                *state = State::Opening;
                continue;
            }
            let found = match (stops, self.has_quotes) {
                (true, true) => memchr3(b'"', b'\n', b'\r', rest),
                (true, false) => memchr2(b'\n', b'\r', rest),
                (false, true) => memchr(b'"', rest),
                (false, false) => None,
            };
            let mut passed = rest[..found.unwrap_or(rest.len())].iter();
            if let Some(&before) = passed.rfind(|&&byte| byte != b' ' || !self.is_spaced) {
                *state = self.after(before);
            }
            at += found?;
            if text[at] != b'"' {
                *state = State::Opening;
                return Some(at);
            }
            *state = if *state == State::Opening { State::Quoted } else { State::Bare };
            at += 1;
        }
        None
    }

    /// Calls `cell` for each of a whole row's. `unquoted` is room to work in.
    #[inline]
    pub(super) fn each_cell(
        self,
        mut row: &[u8],
        unquoted: &mut Vec<u8>,
        mut cell: impl FnMut(&[u8]),
    ) -> Result<(), TextAfterQuote> {
        loop {
            while self.is_spaced && row.first() == Some(&b' ') {
                row = &row[1..];
            }
            if self.has_quotes && row.first() == Some(&b'"') {
                row = unquote(&row[1..], unquoted).ok_or(TextAfterQuote)?;
                cell(unquoted);
            } else {
                let length =
                    row.iter().position(|&byte| byte == self.separator).unwrap_or(row.len());
                cell(&row[..length]);
                row = &row[length..];
            }
            match row.split_off_first() {
                None => return Ok(()),
                Some(&next) if next == self.separator => {}
                Some(_) => return Err(TextAfterQuote),
            }
        }
    }
}

/// Returns what follows the closing quote.
fn unquote<'a>(mut inside: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    text.clear();
    loop {
        let quote = memchr(b'"', inside)?;
        let is_doubled = inside.get(quote + 1) == Some(&b'"');
        text.extend_from_slice(&inside[..quote + usize::from(is_doubled)]);
        inside = &inside[quote + 1 + usize::from(is_doubled)..];
        if !is_doubled {
            return Some(inside);
        }
    }
}
