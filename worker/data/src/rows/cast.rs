//! Gives a cell the type that a `schema` asks for, or says why it cannot have it.

use super::calendar::Moment;
use super::{Problem, Token, Typed, excerpt, json};
use heddle_proto::plan::ColumnType;

/// A decimal, without the zeros before it.
#[derive(Clone, Copy)]
pub(crate) struct Digits<'a> {
    is_negative: bool,
    pub(crate) whole: &'a [u8],
    pub(crate) fraction: &'a [u8],
}

impl<'a> Digits<'a> {
    pub(crate) fn parse(text: &'a [u8]) -> Result<Self, Problem> {
        let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
        let (whole, fraction) = match memchr::memchr(b'.', unsigned) {
            Some(point) => (&unsigned[..point], &unsigned[point + 1..]),
            None => (unsigned, &[][..]),
        };
        if whole.len() + fraction.len() == 0
            || !whole.iter().chain(fraction).all(u8::is_ascii_digit)
        {
            return Err(format!("{} is not a decimal such as -12.50", excerpt(text)));
        }
        let zeros = whole.iter().take_while(|&&digit| digit == b'0').count();
        Ok(Self { is_negative: text[0] == b'-', whole: &whole[zeros..], fraction })
    }

    pub(crate) fn print(self, out: &mut Vec<u8>) {
        out.extend(self.is_negative.then_some(b'-'));
        out.extend_from_slice(if self.whole.is_empty() { b"0" } else { self.whole });
        out.extend((!self.fraction.is_empty()).then_some(b'.'));
        out.extend_from_slice(self.fraction);
    }

    /// The number times ten to the `scale`, if that is whole and has at most `precision` digits.
    pub(crate) fn scaled(self, precision: u8, scale: u8) -> Option<i128> {
        let (kept, cut) = self.fraction.split_at(self.fraction.len().min(scale.into()));
        if self.whole.len() > usize::from(precision - scale) || cut.iter().any(|&it| it != b'0') {
            return None;
        }
        let digits = self.whole.iter().chain(kept);
        let value = digits.fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
        let value = value * 10_i128.pow(u32::from(scale) - kept.len() as u32);
        Some(if self.is_negative { -value } else { value })
    }
}

/// Appends the decimal that is `unscaled`, a whole number as text, divided by ten to the `scale`.
pub(crate) fn put_decimal(unscaled: &str, scale: usize, out: &mut Vec<u8>) {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    let text = match scale {
        0 => unscaled.to_owned(),
        _ => format!("{sign}{whole:0>1}.{fraction:0>scale$}"),
    };
    Token::Typed(Typed::Decimal, text.as_bytes()).put(out);
}

/// The text of a number, without an exponent.
pub(crate) fn number_text<'a>(token: Token<'a>, scratch: &'a mut String) -> Option<&'a [u8]> {
    *scratch = match token {
        Token::Typed(Typed::Decimal, text) => return Some(text),
        Token::Int(value) => value.to_string(),
        Token::Single(value) => value.to_string(),
        Token::Float(value) => value.to_string(),
        _ => return None,
    };
    Some(scratch.as_bytes())
}

pub(crate) fn cast(cell: &[u8], kind: ColumnType, out: &mut Vec<u8>) -> Result<(), Problem> {
    let (token, mut scratch) = (Token::first(cell)?, String::new());
    let text = match (token, kind) {
        (Token::Null, _)
        | (Token::Text(_), ColumnType::Text)
        | (Token::Bool(_), ColumnType::Bool)
        | (Token::Float(_), ColumnType::Float) => {
            out.extend_from_slice(cell);
            return Ok(());
        }
        (_, ColumnType::Text) => {
            let mut text = Vec::new();
            return json::print_bare(cell, &mut text).map(|()| Token::Text(&text).put(out));
        }
        (Token::Text(text) | Token::Bytes(text) | Token::Typed(_, text), _) => text.trim_ascii(),
        _ => number_text(token, &mut scratch)
            .ok_or_else(|| format!("{} cannot become `{kind}`", token.kind()))?,
    };
    let unfit = |what: &str| format!("{} is not {what}", excerpt(text));
    let moment = |kind, out: &mut Vec<u8>| Moment::parse(kind, text)?.put(kind, out);
    match kind {
        _ if text.is_empty() => Token::Null.put(out),
        ColumnType::Text => Token::Text(text).put(out),
        ColumnType::Bool => match &*text.to_ascii_lowercase() {
            b"true" | b"1" => Token::Bool(true).put(out),
            b"false" | b"0" => Token::Bool(false).put(out),
            _ => return Err(unfit("true or false")),
        },
        ColumnType::Int => {
            // `12.000` may well mean twelve thousand.
            let is_plain =
                |it: &Digits<'_>| it.fraction.len() != 3 || !matches!(token, Token::Text(_));
            let whole = Digits::parse(text).ok().filter(is_plain).and_then(|it| it.scaled(19, 0));
            let fitting = whole.filter(|&value| i64::try_from(value).is_ok());
            Token::Int(fitting.ok_or_else(|| unfit("a whole number of 64 bits, such as -1200"))?)
                .put(out);
        }
        ColumnType::Float => {
            let value = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
            // Digits that are too large would parse as an infinity.
            let value = value.filter(|it| it.is_finite() || !text.iter().any(u8::is_ascii_digit));
            Token::Float(value.ok_or_else(|| unfit("a number such as -1200.5"))?).put(out);
        }
        ColumnType::Decimal(None) => {
            let mut tidy = Vec::new();
            Digits::parse(text)?.print(&mut tidy);
            Token::Typed(Typed::Decimal, &tidy).put(out);
        }
        ColumnType::Decimal(Some((precision, scale))) => {
            let value = Digits::parse(text)?.scaled(precision, scale);
            let value = value.ok_or_else(|| format!("{} does not fit `{kind}`", excerpt(text)))?;
            put_decimal(itoa::Buffer::new().format(value), scale.into(), out);
        }
        ColumnType::Date => moment(Typed::Date, out)?,
        ColumnType::Time => moment(Typed::Time, out)?,
        ColumnType::Timestamp => moment(Typed::Timestamp, out)?,
    }
    Ok(())
}
