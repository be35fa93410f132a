//! Prints a command's result, as text or as JSON.

use crate::args::Format;
use crate::error::Result;
use crate::terminal;
use serde::Serialize;
use std::collections::BTreeMap;

pub(super) fn print<T: Serialize>(
    value: &T,
    format: Format,
    as_text: impl Fn(&T) -> String,
) -> Result {
    if format.json { terminal::json(value) } else { terminal::result(&as_text(value)) }
}

/// In JSON a list is the field `name` of an object, which can gain others.
pub(super) fn print_list<T: Serialize>(
    name: &str,
    values: &[T],
    format: Format,
    as_text: fn(&[T]) -> String,
) -> Result {
    print(&BTreeMap::from([(name, values)]), format, |_| as_text(values))
}

pub(super) fn print_each<T: Serialize>(
    values: &[T],
    format: Format,
    as_text: fn(&T) -> String,
) -> Result {
    match values {
        [] => Ok(()),
        _ if format.json => terminal::json_lines(values),
        _ => terminal::result(&values.iter().map(as_text).collect::<Vec<_>>().join("\n")),
    }
}
