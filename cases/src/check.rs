//! Compares what vertices did with what a case expects.

use crate::ports::Chunk;
use crate::script::{Expectation, ExpectedCount, Script};
use crate::task::Yield;
use heddle_data::lines::render;
use heddle_proto::batch::Encoding;
use heddle_proto::{Code, Failure};
use similar::{Algorithm, ChangeTag, capture_diff_slices_deadline, group_diff_ops};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Lines that are the same, shown on each side of those that differ.
const CONTEXT_LINES: usize = 3;
const DIFF_LINES: usize = 60;
/// After this, a diff is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub enum Problem {
    /// Its first line says where. It may quote what a plugin emitted, with newlines escaped.
    Differs(String),
    Failed(Failure),
}

pub(crate) fn failure(expected: Option<&str>, failure: Option<Failure>) -> Option<Problem> {
    match (expected, failure) {
        (Some(text), Some(failure)) if failure.to_string().contains(text) => None,
        (Some(text), Some(failure)) => {
            Some(Problem::Failed(failure.fix(format!("the case expects an error with {text:?}"))))
        }
        (None, failure) => failure.map(Problem::Failed),
        (Some(text), None) => Some(Problem::Differs(format!(
            "nothing failed, but an error with {text:?} is expected"
        ))),
    }
}

pub(crate) fn results(script: &Script, yields: &[Yield], ordered: bool) -> Vec<Problem> {
    let (mut problems, mut unchecked_from) = (Vec::new(), BTreeMap::new());
    for (at, moment) in script.moments.iter().enumerate() {
        for Expectation { vertex, output, label, lines } in &moment.expectations {
            let from = unchecked_from.insert((vertex, output), at + 1).unwrap_or(0);
            let moments = &yields[*vertex as usize].emitted[from..at + 1];
            let emitted = match as_lines(moments.iter().flat_map(|outputs| &outputs[*output])) {
                Ok(emitted) => emitted,
                Err(cause) => {
                    let message =
                        format!("`{label}` emits what cannot be written as text: {cause}");
                    problems.push(Problem::Failed(Failure::new(Code::OUTPUT, message)));
                    continue;
                }
            };
            let is_last = at + 1 == script.moments.len();
            let when = if is_last { String::new() } else { format!(" in step {at}") };
            problems.extend(diff(lines.clone(), emitted, ordered).map(|diff| {
                Problem::Differs(format!(
                    "`{label}` differs{when} (- expected, + emitted):\n{diff}"
                ))
            }));
        }
    }
    for ExpectedCount { vertex, label, counter, count } in &script.counts {
        let counted = yields[*vertex as usize].counters.get(counter).unwrap_or(&0);
        problems.extend((counted != count).then(|| {
            Problem::Differs(format!("`{label}` counts {counted} {counter:?}, not {count}"))
        }));
    }
    problems
}

/// As a `lines` output would have them.
fn as_lines<'a>(chunks: impl Iterator<Item = &'a Chunk>) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    for records in chunks.map(|chunk| chunk.records.view()) {
        let (keys, values) = records.encodings();
        for (key, value) in records.records() {
            let mut line = Vec::new();
            render(keys, key, &mut line)?;
            line.extend((keys != Encoding::Unit && values != Encoding::Unit).then_some(b'\t'));
            render(values, value, &mut line)?;
            lines.push(String::from_utf8_lossy(&line).into_owned());
        }
    }
    Ok(lines)
}

/// Each line is quoted as a case would write it, so that tabs and spaces can be told apart.
fn diff(mut expected: Vec<String>, mut emitted: Vec<String>, ordered: bool) -> Option<String> {
    if !ordered {
        expected.sort();
        emitted.sort();
    }
    if expected == emitted {
        return None;
    }
    let deadline = Some(Instant::now() + DIFF_TIME);
    let edits = capture_diff_slices_deadline(Algorithm::Myers, &expected, &emitted, deadline);
    let mut shown = Vec::new();
    for hunk in group_diff_ops(edits, CONTEXT_LINES) {
        shown.extend((!shown.is_empty()).then(|| "  ...".to_owned()));
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&expected, &emitted)) {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            shown.push(format!("{sign} {}", serde_json::Value::from(change.value())));
        }
    }
    if shown.len() > DIFF_LINES {
        let more = shown.drain(DIFF_LINES..).count();
        shown.push(format!("  and {more} more lines"));
    }
    Some(shown.join("\n"))
}
