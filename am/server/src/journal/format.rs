//! The bytes of the journal's files. `docs/cluster.md` describes them.

use crate::store::Store;
use heddle_am_core::{Fact, JOURNAL_VERSION};
use heddle_proto::status::Transition;
use heddle_proto::{Failure, JobId};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const SEGMENT_MAGIC: [u8; 8] = *b"HEDLJRNL";
const TRANSITIONS_MAGIC: [u8; 8] = *b"HEDLEVTS";
/// It must rise when a type in this file changes. [`JOURNAL_VERSION`] covers the facts.
const LAYOUT_VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) number: u64,
    pub(super) epoch: u64,
    pub(super) kind: Kind,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// An AM's first segment. It has no entries.
    Opening,
    Batch,
    /// Replaces all earlier segments.
    Snapshot {
        openings: Vec<u64>,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Entry {
    Fact(Fact),
    Forgotten(JobId),
}

#[derive(Debug, PartialEq)]
pub(super) enum Problem {
    Missing,
    NotOurs,
    Version { layout: u32, facts: u32 },
    Damaged,
    Misnumbered(u64),
}

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

/// `entries` are encoded [`Entry`] values, end to end.
pub(super) fn encode_segment(header: &Header, entries: &[u8]) -> Vec<u8> {
    seal(SEGMENT_MAGIC, &[&encode(header), entries])
}

pub(super) fn decode_segment(file: &[u8], number: u64) -> Result<(Header, Vec<Entry>), Problem> {
    let mut rest = unseal(SEGMENT_MAGIC, file)?;
    let header: Header = take(&mut rest)?;
    if header.number != number {
        return Err(Problem::Misnumbered(header.number));
    }
    let mut entries = Vec::new();
    while !rest.is_empty() {
        entries.push(take(&mut rest)?);
    }
    Ok((header, entries))
}

pub(super) fn encode_transitions(transitions: &[Transition]) -> Vec<u8> {
    seal(TRANSITIONS_MAGIC, &[&encode(transitions)])
}

pub(super) fn decode_transitions(file: &[u8]) -> Result<Vec<Transition>, Problem> {
    take(&mut unseal(TRANSITIONS_MAGIC, file)?)
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Problem> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Problem::Damaged)?;
    *bytes = rest;
    Ok(value)
}

fn seal(magic: [u8; 8], body: &[&[u8]]) -> Vec<u8> {
    let mut file =
        [&magic[..], &LAYOUT_VERSION.to_le_bytes(), &JOURNAL_VERSION.to_le_bytes()].concat();
    file.reserve_exact(body.iter().map(|part| part.len()).sum::<usize>() + size_of::<u64>());
    body.iter().for_each(|part| file.extend_from_slice(part));
    file.extend(xxh3_64(&file).to_le_bytes());
    file
}

fn unseal(magic: [u8; 8], file: &[u8]) -> Result<&[u8], Problem> {
    let (found, rest) = file.split_first_chunk().ok_or(Problem::Damaged)?;
    if *found != magic {
        return Err(Problem::NotOurs);
    }
    let (layout, rest) = rest.split_first_chunk().ok_or(Problem::Damaged)?;
    let (facts, rest) = rest.split_first_chunk().ok_or(Problem::Damaged)?;
    let (layout, facts) = (u32::from_le_bytes(*layout), u32::from_le_bytes(*facts));
    if (layout, facts) != (LAYOUT_VERSION, JOURNAL_VERSION) {
        return Err(Problem::Version { layout, facts });
    }
    let (body, checksum) = rest.split_last_chunk().ok_or(Problem::Damaged)?;
    if xxh3_64(&file[..file.len() - checksum.len()]) != u64::from_le_bytes(*checksum) {
        return Err(Problem::Damaged);
    }
    Ok(body)
}

impl Problem {
    pub(super) fn explain(self, store: &Store, path: &Path) -> Failure {
        const RESTORE: &str = "restore the store from a backup, or start with an empty one";
        let (cause, fix) = match self {
            Self::Missing => ("it is missing from the journal".into(), RESTORE),
            Self::NotOurs => ("it is not a file of Heddle's journal".into(), RESTORE),
            Self::Damaged => ("it is damaged".into(), RESTORE),
            Self::Misnumbered(number) => (format!("it holds segment {number}"), RESTORE),
            Self::Version { layout, facts } => (
                format!(
                    "it has format version {layout}.{facts}, and this release reads \
                     {LAYOUT_VERSION}.{JOURNAL_VERSION}"
                ),
                "run the release of Heddle that wrote it, or start with an empty store",
            ),
        };
        store.cannot("read", path, cause).fix(fix).fatal()
    }
}
