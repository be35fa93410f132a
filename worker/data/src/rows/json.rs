//! Writes values as JSON, and as the text of one cell.

use super::cast::Digits;
use super::{DEPTH, Problem, Token, Typed, too_deep};
use std::io::Write;

/// What becomes of bytes that are not UTF-8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stray {
    Kept,
    /// As the four characters `\xFF`.
    Spelled,
}

/// Appends a whole value as JSON.
pub(crate) fn print(mut value: &[u8], stray: Stray, out: &mut Vec<u8>) -> Result<(), Problem> {
    print_next(&mut value, stray, 0, out)?;
    if value.is_empty() { Ok(()) } else { Err("bytes follow the value".into()) }
}

/// Appends text without quotes, nothing for null, and JSON for the rest.
pub(crate) fn print_bare(value: &[u8], out: &mut Vec<u8>) -> Result<(), Problem> {
    match Token::first(value)? {
        Token::Null => {}
        Token::Text(text) | Token::Bytes(text) | Token::Typed(_, text) => {
            for chunk in text.utf8_chunks() {
                out.extend_from_slice(chunk.valid().as_bytes());
                chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\x{byte:02X}"));
            }
        }
        Token::Float(value) if !value.is_finite() => _ = write!(out, "{value}"),
        Token::Single(value) if !value.is_finite() => _ = write!(out, "{value}"),
        _ => print(value, Stray::Spelled, out)?,
    }
    Ok(())
}

#[inline]
pub(crate) fn print_integer(value: i128, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let text = match i64::try_from(value) {
        Ok(small) => digits.format(small),
        Err(_) => digits.format(value),
    };
    out.extend_from_slice(text.as_bytes());
}

fn print_next(
    rest: &mut &[u8],
    stray: Stray,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), Problem> {
    // A vector takes any write.
    match Token::read(rest)? {
        Token::Null => out.extend(b"null"),
        Token::Bool(value) => _ = write!(out, "{value}"),
        Token::Int(value) => print_integer(value, out),
        Token::Single(value) => _ = serde_json::to_writer(out, &value),
        Token::Float(value) => _ = serde_json::to_writer(out, &value),
        Token::Typed(Typed::Decimal, text) => Digits::parse(text)?.print(out),
        Token::Text(text) | Token::Bytes(text) | Token::Typed(_, text) => string(text, stray, out),
        _ if depth == DEPTH => return Err(too_deep()),
        Token::List(count) => {
            out.push(b'[');
            for index in 0..count {
                out.extend((index > 0).then_some(b','));
                print_next(rest, stray, depth + 1, out)?;
            }
            out.push(b']');
        }
        Token::Struct(count) | Token::Map(count) => {
            out.push(b'{');
            for index in 0..count {
                out.extend((index > 0).then_some(b','));
                key(rest, stray, out)?;
                out.push(b':');
                print_next(rest, stray, depth + 1, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn key(rest: &mut &[u8], stray: Stray, out: &mut Vec<u8>) -> Result<(), Problem> {
    let start = *rest;
    match Token::read(rest)? {
        Token::Text(text) | Token::Bytes(text) | Token::Typed(_, text) => string(text, stray, out),
        key @ (Token::List(_) | Token::Struct(_) | Token::Map(_)) => {
            return Err(format!("a key in JSON cannot be {}", key.kind()));
        }
        _ => {
            out.push(b'"');
            print(&start[..start.len() - rest.len()], stray, out)?;
            out.push(b'"');
        }
    }
    Ok(())
}

#[inline]
fn string(text: &[u8], stray: Stray, out: &mut Vec<u8>) {
    // No early exit, so that the loop is vectorised.
    let is_plain = |byte: u8| (b' '..0x80).contains(&byte) & (byte != b'"') & (byte != b'\\');
    out.push(b'"');
    if text.iter().fold(true, |plain, &byte| plain & is_plain(byte)) {
        out.extend_from_slice(text);
    } else {
        escape(text, stray, out);
    }
    out.push(b'"');
}

fn escape(text: &[u8], stray: Stray, out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        let start = out.len();
        _ = serde_json::to_writer(&mut *out, chunk.valid());
        out.pop();
        out.remove(start);
        match stray {
            Stray::Kept => out.extend_from_slice(chunk.invalid()),
            Stray::Spelled => {
                chunk.invalid().iter().for_each(|it| _ = write!(out, "\\\\x{it:02X}"))
            }
        }
    }
}
