//! The layout that the store's own files share. `docs/cluster.md` describes it.
//!
//! The body is MessagePack, which says how many fields each struct has. So a later release can read
//! it with a type that has more; `docs/development.md` has the rules.

use crate::store::Store;
use bytes::Bytes;
use heddle_proto::Failure;
use object_store::path::Path;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

/// It must rise when a stored type changes, so that an earlier release says why it cannot read it.
const VERSION: u32 = 2;
const OLDEST_VERSION: u32 = 2;

pub(crate) type Magic = [u8; 8];

#[derive(Debug, PartialEq)]
pub(crate) enum Problem {
    Missing,
    /// What a write that was cut off can leave.
    Damaged,
    Version(u32),
    /// Whole, but not what belongs here.
    Unexpected,
    Misnumbered(u64),
}

pub(crate) fn encode(magic: Magic, body: &impl Serialize) -> Bytes {
    let mut file = [&magic[..], &VERSION.to_le_bytes()].concat();
    rmp_serde::encode::write(&mut file, body).expect("plain data always encodes");
    file.extend(xxh3_64(&file).to_le_bytes());
    file.into()
}

pub(crate) fn decode<T: DeserializeOwned>(magic: Magic, file: &[u8]) -> Result<T, Problem> {
    let (covered, checksum) = file.split_last_chunk().ok_or(Problem::Damaged)?;
    if xxh3_64(covered) != u64::from_le_bytes(*checksum) {
        return Err(Problem::Damaged);
    }
    let rest = covered.strip_prefix(&magic).ok_or(Problem::Unexpected)?;
    let (version, body) = rest.split_first_chunk().ok_or(Problem::Unexpected)?;
    let version = u32::from_le_bytes(*version);
    if !(OLDEST_VERSION..=VERSION).contains(&version) {
        return Err(Problem::Version(version));
    }
    rmp_serde::from_slice(body).map_err(|_| Problem::Unexpected)
}

impl Problem {
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Missing => "it is missing from the journal".into(),
            Self::Damaged => "it is damaged".into(),
            Self::Unexpected => "it does not hold what its name says".into(),
            Self::Misnumbered(number) => format!("it holds segment {number}"),
            Self::Version(version) => {
                format!("it has format version {version}, and this release writes {VERSION}")
            }
        }
    }

    pub(crate) fn explain(self, store: &Store, path: &Path) -> Failure {
        let fix = match self {
            Self::Version(_) => {
                "run the release of Heddle that wrote it, or start with an empty store"
            }
            _ => "restore the store from a backup, or start with an empty one",
        };
        store.cannot("read", path, self.cause()).fix(fix).fatal()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use serde::Deserialize;

    /// The file, as a release with another version would have sealed it.
    pub(crate) fn with_version(file: &[u8], version: u32) -> Bytes {
        let mut file = [&file[..8], &version.to_le_bytes(), &file[12..file.len() - 8]].concat();
        file.extend(xxh3_64(&file).to_le_bytes());
        file.into()
    }

    #[test]
    fn a_later_release_reads_a_file_with_more_fields_and_variants_than_wrote_it() {
        #[derive(Serialize)]
        enum Earlier {
            Kept { inner: (u8,), token: u128 },
        }
        #[derive(Debug, PartialEq, Deserialize)]
        struct Inner {
            renamed: u8,
            #[serde(default)]
            added: Option<String>,
        }
        #[derive(Debug, PartialEq, Deserialize)]
        enum Later {
            Added,
            Kept {
                inner: Inner,
                token: u128,
                #[serde(default)]
                added: u32,
            },
        }
        let file = encode(*b"HEDLTEST", &[Earlier::Kept { inner: (7,), token: u128::MAX }]);
        let inner = Inner { renamed: 7, added: None };
        let later = Later::Kept { inner, token: u128::MAX, added: 0 };
        assert_eq!(decode(*b"HEDLTEST", &file), Ok([later]));
    }

    #[test]
    fn a_version_that_is_too_old_or_too_new_is_named() {
        let file = encode(*b"HEDLTEST", &7u8);
        for version in [OLDEST_VERSION - 1, VERSION + 1] {
            let read = decode::<u8>(*b"HEDLTEST", &with_version(&file, version));
            assert_eq!(read, Err(Problem::Version(version)));
        }
    }
}
