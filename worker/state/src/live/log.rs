//! The changes to one key group since the last checkpoint.

use crate::Store;
use crate::record::{GONE, Record};
use heddle_proto::Failure;
use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub(crate) struct Log {
    spilled: Vec<Part>,
    recent: Vec<u8>,
    pub bytes: u64,
    pub removals: u64,
}

struct Part {
    file: Arc<SpillFile>,
    offset: u64,
    length: usize,
    checksum: u64,
}

/// A file with no name, which the logs of one task share until its next checkpoint.
struct SpillFile {
    file: File,
    store: Store,
}

pub(super) struct Spill {
    file: Arc<SpillFile>,
    pub length: u64,
}

impl Spill {
    pub(super) fn create(store: &Store) -> Result<Self, Failure> {
        let file = tempfile::tempfile_in(store.folder()?).map_err(|error| store.failed(error))?;
        Ok(Self { file: Arc::new(SpillFile { file, store: store.clone() }), length: 0 })
    }
}

impl Log {
    #[inline]
    pub(super) fn push(&mut self, record: Record) {
        record.append_to(&mut self.recent);
        self.bytes += record.size();
        self.removals += u64::from(record.expires_at == GONE);
    }

    pub(crate) fn memory(&self) -> u64 {
        self.recent.capacity() as u64
    }

    pub(super) fn spill(&mut self, to: &mut Spill) -> Result<(), Failure> {
        if self.recent.is_empty() {
            return Ok(());
        }
        let SpillFile { file, store } = &*to.file;
        file.write_all_at(&self.recent, to.length).map_err(|error| store.failed(error))?;
        let bytes = std::mem::take(&mut self.recent);
        let (length, checksum) = (bytes.len(), xxh3_64(&bytes));
        self.spilled.push(Part { file: to.file.clone(), offset: to.length, length, checksum });
        to.length += length as u64;
        Ok(())
    }

    /// Runs of whole records, oldest first.
    pub(crate) fn parts(&self) -> impl DoubleEndedIterator<Item = Result<Cow<'_, [u8]>, Failure>> {
        let spilled = self.spilled.iter().map(|part| {
            let (SpillFile { file, store }, mut bytes) = (&*part.file, vec![0; part.length]);
            file.read_exact_at(&mut bytes, part.offset).map_err(|error| store.failed(error))?;
            if xxh3_64(&bytes) != part.checksum {
                return Err(store.failed("a file reads back wrong"));
            }
            Ok(bytes.into())
        });
        spilled.chain([Ok(self.recent[..].into())])
    }
}
