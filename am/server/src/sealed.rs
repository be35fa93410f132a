//! The layout that the store's own files share. `docs/cluster.md` describes it.

use crate::store::Store;
use bytes::Bytes;
use heddle_am_core::JOURNAL_VERSION;
use heddle_proto::Failure;
use object_store::path::Path;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

/// It must rise when a type that this crate stores changes. [`JOURNAL_VERSION`] covers the facts.
const LAYOUT_VERSION: u32 = 1;

pub(crate) type Magic = [u8; 8];

#[derive(Debug, PartialEq)]
pub(crate) enum Problem {
    Missing,
    /// What a write that was cut off can leave.
    Damaged,
    Version {
        layout: u32,
        facts: u32,
    },
    /// Whole, but not what belongs here.
    Unexpected,
    Misnumbered(u64),
}

pub(crate) fn encode(magic: Magic, body: &impl Serialize) -> Bytes {
    let start =
        [&magic[..], &LAYOUT_VERSION.to_le_bytes(), &JOURNAL_VERSION.to_le_bytes()].concat();
    let mut file = postcard::to_extend(body, start).expect("plain data always encodes");
    file.extend(xxh3_64(&file).to_le_bytes());
    file.into()
}

/// `T` may be only the first part of the body.
pub(crate) fn decode<T: DeserializeOwned>(magic: Magic, file: &[u8]) -> Result<T, Problem> {
    let (covered, checksum) = file.split_last_chunk().ok_or(Problem::Damaged)?;
    if xxh3_64(covered) != u64::from_le_bytes(*checksum) {
        return Err(Problem::Damaged);
    }
    let rest = covered.strip_prefix(&magic).ok_or(Problem::Unexpected)?;
    let (layout, rest) = rest.split_first_chunk().ok_or(Problem::Unexpected)?;
    let (facts, body) = rest.split_first_chunk().ok_or(Problem::Unexpected)?;
    let (layout, facts) = (u32::from_le_bytes(*layout), u32::from_le_bytes(*facts));
    if (layout, facts) != (LAYOUT_VERSION, JOURNAL_VERSION) {
        return Err(Problem::Version { layout, facts });
    }
    postcard::from_bytes(body).map_err(|_| Problem::Unexpected)
}

impl Problem {
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Missing => "it is missing from the journal".into(),
            Self::Damaged => "it is damaged".into(),
            Self::Unexpected => "it does not hold what its name says".into(),
            Self::Misnumbered(number) => format!("it holds segment {number}"),
            Self::Version { layout, facts } => format!(
                "it has format version {layout}.{facts}, and this release reads \
                 {LAYOUT_VERSION}.{JOURNAL_VERSION}"
            ),
        }
    }

    pub(crate) fn explain(self, store: &Store, path: &Path) -> Failure {
        let fix = match self {
            Self::Version { .. } => {
                "run the release of Heddle that wrote it, or start with an empty store"
            }
            _ => "restore the store from a backup, or start with an empty one",
        };
        store.cannot("read", path, self.cause()).fix(fix).fatal()
    }
}
