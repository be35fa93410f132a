//! One file of the journal: its name, and what it holds.

use crate::sealed::{self, Magic, Problem};
use crate::store::Store;
use bytes::Bytes;
use heddle_am_core::Fact;
use heddle_proto::Failure;
use object_store::path::Path;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(crate) const FOLDER: &str = "journal";
const MAGIC: Magic = *b"HEDLJRNL";

pub(super) struct Segment {
    pub(super) header: Header,
    pub(super) facts: Vec<Fact>,
    pub(super) bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) number: u64,
    /// The segment that this one continues, or 0. Any between the two are torn.
    pub(super) previous: u64,
    pub(super) writer: u64,
    pub(super) epoch: u64,
    pub(super) terms: Terms,
    pub(super) kind: Kind,
}

/// The settings of an AM that its successor must respect.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) lease: Duration,
    pub(crate) heartbeat_timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Kind {
    /// An AM's first segment. It has no facts.
    Opening,
    Batch,
    /// Replaces all earlier segments.
    Snapshot {
        spared: Vec<u64>,
    },
}

pub(super) fn encode(header: &Header, facts: &[Fact]) -> Bytes {
    sealed::encode(MAGIC, &(header, facts))
}

pub(super) fn decode(file: &[u8], number: u64) -> Result<Segment, Problem> {
    let (header, facts): (Header, Vec<Fact>) = sealed::decode(MAGIC, file)?;
    if header.number != number {
        return Err(Problem::Misnumbered(header.number));
    }
    let has_bad_plan =
        |it: &Fact| matches!(it, Fact::Submitted { plan, .. } if plan.check().is_err());
    if header.previous >= number || facts.iter().any(has_bad_plan) {
        return Err(Problem::Unexpected);
    }
    Ok(Segment { header, facts, bytes: file.len() })
}

/// The facts in the file of the segment with this number, unless it is not sound.
pub fn facts_in_segment(file: &[u8], number: u64) -> Option<Vec<Fact>> {
    decode(file, number).ok().map(|segment| segment.facts)
}

pub(super) fn decode_header(file: &[u8]) -> Result<Header, Problem> {
    sealed::decode(MAGIC, file).map(|(header, IgnoredAny)| header)
}

/// In no order. Files that are not named like segments are left alone.
pub(super) async fn numbers(store: &Store) -> Result<Vec<u64>, Failure> {
    let numbers = store.list(FOLDER).await?.into_iter().filter_map(|object| {
        // Signed, so that no name can make the next number overflow.
        let number = object.location.filename()?.parse::<i64>().ok()?.try_into().ok()?;
        (object.location == path(number)).then_some(number)
    });
    Ok(numbers.collect())
}

pub(super) fn path(number: u64) -> Path {
    format!("{FOLDER}/{number:020}").into()
}
