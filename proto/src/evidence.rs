//! What is known of a plugin's failure besides its message. It is part of the `--json` output.

use crate::{BlobHash, Code};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How many frames the text of a failure shows.
const FRAMES_SHOWN: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub record: Option<Culprit>,
    /// Innermost first. Empty if there is a `traceback`.
    pub backtrace: Vec<Frame>,
    /// As the plugin's language prints it.
    pub traceback: Option<String>,
    /// The last lines that the plugin logged or printed.
    pub log: Vec<String>,
    /// The `VERTEX/TASK` whose bundle `heddle replay` can fetch.
    pub bundle: Option<String>,
    /// The component that the frames' offsets are in, until the worker has looked them up.
    #[serde(skip)]
    pub component: Option<BlobHash>,
}

/// The record that a plugin failed on. Only the start of each text is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub input: String,
    pub key: Option<String>,
    /// Absent for a group, which fails as a whole.
    pub value: Option<String>,
    pub place: Option<Place>,
}

/// Where a record is in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    /// From 1.
    pub line: Option<u64>,
    /// From 1.
    pub row: Option<u64>,
    /// Of its first byte.
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Of the instruction, in the component.
    pub offset: Option<u32>,
}

/// What a task's failed attempts have found out, for its next. The AM only hands it on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leads {
    /// The low bits of the hashes of records that were in a call that failed, in order.
    pub suspects: Vec<u32>,
    /// How many attempts have added to those since a poison was last found.
    pub searches: u32,
    pub poisons: Vec<Poison>,
    /// The sorted inputs are to be given as single records.
    pub is_ungrouped: bool,
}

/// A record that has failed alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Poison {
    pub hash: u64,
    /// For each checkpoint that an attempt may begin at, how many equal records then come before it.
    pub turns: Vec<(Option<u64>, u64)>,
    pub code: Code,
    pub message: String,
}

impl Evidence {
    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let record = self.record.iter_mut().flat_map(|Culprit { input, key, value, place }| {
            let file = place.as_mut().map(|place| &mut place.file);
            [Some(input), key.as_mut(), value.as_mut(), file].into_iter().flatten()
        });
        let frames = (self.backtrace.iter_mut())
            .flat_map(|frame| frame.file.iter_mut().chain([&mut frame.function]));
        record.chain(frames).chain(&mut self.traceback).chain(&mut self.log).chain(&mut self.bundle)
    }
}

/// Each line starts with a line feed. Only a traceback may hold any of its own.
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Culprit { key, value, place, .. }) = &self.record {
            key.iter().try_for_each(|key| write!(f, "\n  key: {key:?}"))?;
            value.iter().try_for_each(|value| write!(f, "\n  record: {value:?}"))?;
            place.iter().try_for_each(|place| write!(f, "\n  from: {place}"))?;
        }
        let mut section = |title, lines: Vec<String>| {
            lines.first().iter().try_for_each(|_| write!(f, "\n  {title}:"))?;
            lines.iter().try_for_each(|line| write!(f, "\n    {}", line.replace('\n', "\\n")))
        };
        let frames = self.backtrace.iter().take(FRAMES_SHOWN).map(Frame::to_string);
        let more = self.backtrace.len().saturating_sub(FRAMES_SHOWN);
        let more = (more > 0).then(|| format!("and {more} more"));
        section("backtrace", frames.chain(more).collect())?;
        let traceback = self.traceback.iter().flat_map(|text| text.lines());
        section("traceback", traceback.map(Into::into).collect())?;
        section("last log lines", self.log.clone())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file.replace('\n', "\\n"))?;
        [("line", self.line), ("row", self.row), ("byte", self.offset)]
            .into_iter()
            .try_for_each(|(unit, at)| at.map_or(Ok(()), |at| write!(f, ", {unit} {at}")))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.file.iter().try_for_each(|file| write!(f, " at {file}"))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}
