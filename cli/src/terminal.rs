//! All writing to stdout and stderr. Text is escaped here, so none can drive a terminal.

use crate::error::{Error, Exit, Result};
use indicatif::MultiProgress;
use serde::Serialize;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::sync::LazyLock;

/// The progress bars, which are hidden unless stderr is a terminal. Other text goes above them.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes lines to stderr.
pub(crate) fn note(text: &str) {
    if !crate::logging::takes_note(text) {
        write_stderr(&(escape_lines(text) + "\n"));
    }
}

/// Writes a line of JSON to stderr.
pub(crate) fn json_note(json: &str) {
    let mut line = String::new();
    push_json_line(&mut line, json);
    write_stderr(&line);
}

fn write_stderr(text: &str) {
    // With stderr gone there is nowhere to say so, and the work itself can go on.
    BARS.suspend(|| drop(io::stderr().write_all(text.as_bytes())));
}

/// Writes lines to stdout.
pub(crate) fn result(text: &str) -> Result {
    write_stdout(&(escape_lines(text) + "\n"))
}

/// Writes each value to stdout as JSON, on a line of its own.
pub(crate) fn json_lines<T: Serialize>(values: &[T]) -> Result {
    let mut text = String::new();
    for value in values {
        let json = serde_json::to_string(value).map_err(|error| Error::new(Exit::Failed, error))?;
        push_json_line(&mut text, &json);
    }
    write_stdout(&text)
}

fn push_json_line(text: &mut String, json: &str) {
    // JSON's own escaping leaves some of these. They can only be inside strings.
    for character in json.chars() {
        if is_unsafe(character) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text.push('\n');
}

pub(crate) fn json(value: &impl Serialize) -> Result {
    json_lines(&[value])
}

fn write_stdout(text: &str) -> Result {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(stdout_error)
}

pub(crate) fn stdout_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::reader_left(),
        _ => Error::new(Exit::Failed, format!("cannot write to stdout: {error}")),
    }
}

/// Escapes text that must stay on one line.
pub(crate) fn escape(text: &str) -> String {
    escape_except(text, &[])
}

pub(crate) fn escape_lines(text: &str) -> String {
    escape_except(text, &['\n', '\t'])
}

/// Indents every line but the first, so that none can pass for the start of another entry.
pub(crate) fn hanging(text: &str) -> String {
    text.trim_end().replace('\n', "\n    ")
}

fn escape_except(text: &str, kept: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !kept.contains(&character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_characters_that_drive_a_terminal_are_escaped() {
        let text = "é\"\\\t\n\r\x1b[2J\u{9b}\u{202e}";
        assert_eq!(escape(text), r#"é"\\t\n\r\u{1b}[2J\u{9b}\u{202e}"#);
        assert_eq!(escape_lines(text), "é\"\\\t\n\\r\\u{1b}[2J\\u{9b}\\u{202e}");
    }
}
