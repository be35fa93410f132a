//! Turns a line of JSON into a row, in one pass.
//!
//! `serde_json` would round a number that no float holds, and here such a one stays a decimal.

use super::text::Flaw;
use crate::rows::{DEPTH, Problem, Token, Typed, excerpt, put_count, put_text, too_deep};

/// A float can be told from its neighbours in this many digits, so more are meant exactly.
const FLOAT_DIGITS: usize = 17;
const FIX: &str = "each line must be one JSON object, as `jq -c` writes them; to read the text as it \
                   is, set `format` to \"lines\" or \"whole\"";

struct Parser<'a> {
    line: &'a str,
    at: usize,
    out: &'a mut Vec<u8>,
}

/// Appends nothing for a blank line.
pub(super) fn read(line: &[u8], out: &mut Vec<u8>) -> Result<(), Flaw> {
    let line = str::from_utf8(line)
        .map_err(|_| Flaw("it is not UTF-8".into(), "give the input its `encoding`"))?;
    // Files that were joined end to end have byte order marks in the middle.
    let mut parser = Parser { line: line.strip_prefix('\u{feff}').unwrap_or(line), at: 0, out };
    let read = match parser.peek() {
        None => Ok(()),
        Some(b'{') => parser.value(0).and_then(|()| match parser.peek() {
            None => Ok(()),
            Some(_) => Err(parser.expected("the end of the line")),
        }),
        Some(_) => Err(parser.expected("an object")),
    };
    read.map_err(|problem| Flaw(problem, FIX))
}

impl Parser<'_> {
    fn rest(&self) -> &[u8] {
        &self.line.as_bytes()[self.at..]
    }

    /// The next byte that is no space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.line.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn accept(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[cold]
    fn expected(&self, what: &str) -> Problem {
        match self.rest() {
            [] => format!("the JSON ends where it needs {what}"),
            rest => format!("the JSON has {} where it needs {what}", excerpt(rest)),
        }
    }

    fn value(&mut self, depth: usize) -> Result<(), Problem> {
        let close = match self.peek() {
            Some(b'"') => return self.string(),
            Some(b'{' | b'[') if depth == DEPTH => return Err(too_deep()),
            Some(b'{') => b'}',
            Some(b'[') => b']',
            Some(b'0'..=b'9') => return self.number(),
            Some(b'-') if !self.rest().starts_with(b"-I") => return self.number(),
            _ => return self.word(),
        };
        let (start, mut count) = (self.out.len(), 0);
        self.at += 1;
        self.out.push(0);
        while !self.accept(close) {
            if count > 0 && !self.accept(b',') {
                return Err(self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" }));
            }
            if close == b'}' {
                if self.peek() != Some(b'"') {
                    return Err(self.expected("a name in double quotes"));
                }
                self.string()?;
                if !self.accept(b':') {
                    return Err(self.expected("`:`"));
                }
            }
            self.value(depth + 1)?;
            count += 1;
        }
        put_count(
            if close == b'}' { Token::Struct(count) } else { Token::List(count) },
            start,
            self.out,
        );
        Ok(())
    }

    /// The last three are no JSON, but Python and DuckDB write them.
    fn word(&mut self) -> Result<(), Problem> {
        const WORDS: [(&str, Token<'_>); 6] = [
            ("null", Token::Null),
            ("true", Token::Bool(true)),
            ("false", Token::Bool(false)),
            ("NaN", Token::Float(f64::NAN)),
            ("Infinity", Token::Float(f64::INFINITY)),
            ("-Infinity", Token::Float(f64::NEG_INFINITY)),
        ];
        let found = WORDS.iter().find(|(word, _)| self.rest().starts_with(word.as_bytes()));
        let (word, token) = found.ok_or_else(|| self.expected("a value"))?;
        self.at += word.len();
        token.put(self.out);
        Ok(())
    }

    #[inline]
    fn string(&mut self) -> Result<(), Problem> {
        let inside = &self.line.as_bytes()[self.at + 1..];
        let stop = inside.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ');
        let Some(length) = stop.filter(|&length| inside[length] == b'"') else {
            return self.escaped_string();
        };
        put_text(&inside[..length], self.out);
        self.at += length + 2;
        Ok(())
    }

    fn escaped_string(&mut self) -> Result<(), Problem> {
        let mut strings =
            serde_json::Deserializer::from_str(&self.line[self.at..]).into_iter::<String>();
        let text =
            strings.next().and_then(Result::ok).ok_or_else(|| self.expected("a valid string"))?;
        put_text(text.as_bytes(), self.out);
        self.at += strings.byte_offset();
        Ok(())
    }

    fn number(&mut self) -> Result<(), Problem> {
        let rest = &self.line.as_bytes()[self.at..];
        let digits =
            |from: usize| rest.iter().skip(from).take_while(|it| it.is_ascii_digit()).count();
        let sign = usize::from(rest[0] == b'-');
        let whole = sign + digits(sign);
        let mut is_valid = whole > sign && (rest[sign] != b'0' || whole == sign + 1);
        let mut plain = whole;
        if rest.get(whole) == Some(&b'.') {
            plain += 1 + digits(whole + 1);
            is_valid &= plain > whole + 1;
        }
        let mut end = plain;
        if matches!(rest.get(plain), Some(b'e' | b'E')) {
            end += 1 + usize::from(matches!(rest.get(plain + 1), Some(b'+' | b'-')));
            is_valid &= digits(end) > 0;
            end += digits(end);
        }
        let text = &self.line[self.at..self.at + end];
        let exact = Token::Typed(Typed::Decimal, text.as_bytes());
        let is_long = || {
            let significant = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit);
            significant.count() > FLOAT_DIGITS
        };
        let token = match () {
            () if !is_valid => None,
            () if text == "-0" => Some(Token::Float(-0.0)),
            () if end == whole => Some(text.parse().map_or(exact, Token::Int)),
            () if end == plain && end > FLOAT_DIGITS && is_long() => Some(exact),
            () => text.parse().ok().filter(|it: &f64| it.is_finite()).map(Token::Float),
        };
        token.ok_or_else(|| self.expected("a valid number"))?.put(self.out);
        self.at += end;
        Ok(())
    }
}
