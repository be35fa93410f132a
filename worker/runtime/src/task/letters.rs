//! Words failed records, for the dead-letter output and for a failure's report.

use base64::Engine as _;
use heddle_data::lines::render;
use heddle_proto::Failure;
use heddle_proto::batch::{Batch, Column, Encoding};
use heddle_proto::evidence::{Culprit, Place};
use heddle_sandbox::Secrets;
use serde_json::{Map, Value};
use std::sync::Arc;

/// How much of a key or value a failure's report shows.
const SHOWN_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a>(pub Encoding, pub &'a [u8]);

/// A record, with the name of its input.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub input: &'a str,
    pub key: Cell<'a>,
    pub value: Cell<'a>,
    pub time: Option<i64>,
}

/// A line of the dead-letter output, which may yet be told its place.
pub(super) struct Letter(Map<String, Value>);

/// What all of a task's letters have in common.
pub(super) struct Letterhead {
    pub vertex: String,
    pub task: u32,
    pub secrets: Arc<Secrets>,
}

impl<'a> Cell<'a> {
    pub(crate) const NONE: Self = Self(Encoding::Unit, &[]);

    pub(crate) fn of(column: Column<'a>, index: usize) -> Self {
        Self(column.encoding(), column.cell(index))
    }

    /// As an output of lines would have it, or else as it is.
    fn rendered(self) -> Option<Vec<u8>> {
        let (Self(encoding, bytes), mut text) = (self, Vec::new());
        let is_rendered = render(encoding, bytes, &mut text).is_ok();
        (encoding != Encoding::Unit).then(|| if is_rendered { text } else { bytes.into() })
    }

    fn shown(self) -> Option<String> {
        let text = self.rendered()?;
        let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
        Some(format!("{start}{}", if text.len() > SHOWN_BYTES { "…" } else { "" }))
    }
}

impl<'a> Subject<'a> {
    pub(crate) fn of(input: &'a str, records: Batch<'a>, index: usize) -> Self {
        Self {
            input,
            key: Cell::of(records.keys(), index),
            value: Cell::of(records.values(), index),
            time: None,
        }
    }

    pub(crate) fn accuse(self, failure: &mut Failure) {
        let (input, key, value) = (self.input.into(), self.key.shown(), self.value.shown());
        let culprit = Culprit { input, key, value, place: None };
        failure.evidence.get_or_insert_default().record = Some(culprit);
    }
}

impl Letterhead {
    pub(super) fn letter(&self, subject: Subject<'_>, failure: &Failure) -> Letter {
        let mut letter = Letter(Map::new());
        letter.set("vertex", &*self.vertex);
        letter.set("task", self.task);
        letter.set("input", subject.input);
        letter.set("code", failure.code.to_string());
        letter.set("error", self.secrets.blank(&failure.message));
        if let Some(traceback) = failure.evidence.as_ref().and_then(|it| it.traceback.as_ref()) {
            letter.set("traceback", self.secrets.blank(traceback));
        }
        subject.time.into_iter().for_each(|time| letter.set("time", time));
        for (name, cell) in [("key", subject.key), ("value", subject.value)] {
            match cell.rendered().map(String::from_utf8) {
                None => {}
                Some(Ok(text)) => letter.set(name, text),
                Some(Err(error)) => {
                    let text = base64::prelude::BASE64_STANDARD.encode(error.as_bytes());
                    letter.set(&format!("{name}_base64"), text);
                }
            }
        }
        letter
    }
}

impl Letter {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }

    pub(super) fn into_line(mut self, place: Option<Place>) -> String {
        if let Some(Place { file, line, row, offset }) = place {
            self.set("file", file);
            for (name, number) in [("line", line), ("row", row), ("offset", offset)] {
                number.into_iter().for_each(|number| self.set(name, number));
            }
        }
        Value::Object(self.0).to_string()
    }
}
